"""Each recording, analysed once and kept on disk under the hash of its content and of the settings."""

import hashlib
import json
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import Literal

import numpy as np

from idiophone.core.alignment import Alignment
from idiophone.core.arrays import Arrays
from idiophone.core.cache import Cache, digest
from idiophone.core.errors import InputError
from idiophone.core.frames import SAMPLE_RATE
from idiophone.core.parallel import thread_map
from idiophone.core.progress import track
from idiophone.core.recording import Audio, Recording
from idiophone.features.front_end import FrontEnd, htk_outputs
from idiophone.features.quality import Quality
from idiophone.features.spectrogram import Band, spectrogram
from idiophone.formats.audio import read_audio, read_audios
from idiophone.model.model import Model, batches
from idiophone.model.recipe import Channel
from idiophone.phones.analysis import Analysis, TooLittleSpeech, analyse
from idiophone.training.excerpts import Sound
from idiophone.units.view import View, labelled

SimulatedChannel = Channel | Literal["original"]
MOST_PIECES_OF_A_FILE = 16  # decoded together


@dataclass(frozen=True, eq=False)
class Side:
    """A recording that has been analysed, or a run of its frames. Its spectra stay on disk until they are used."""

    recording: Recording
    key: str  # of all that its features and phones depend on
    alignment: Alignment
    quality: Quality  # of the whole recording
    channel_type: str | None
    spectra: Callable[[Band | None], np.ndarray]  # HTK's filter outputs in a band, or with None the spectrogram
    first_frame: int = 0

    def cut(self, start: int, end: int) -> "Side":
        if start == 0 and end >= self.alignment.n_frames:
            return self
        key, alignment = digest(self.key, start, end), self.alignment.cut(start, end)
        return replace(self, key=key, alignment=alignment, first_frame=self.first_frame + start)

    def outputs(self, band: Band | None) -> np.ndarray:
        return self.spectra(band)[self.first_frame : self.first_frame + self.alignment.n_frames]


class SideView(View):
    """Holds no spectra, so a background of any size can be in hand at once."""

    def __init__(self, side: Side, band: Band) -> None:
        hollow = Analysis(side.recording.id, np.empty(0), side.alignment, side.quality)
        super().__init__(labelled(hollow, speaker=side.recording.speaker, channel_type=side.channel_type), band)
        self.side = side

    @property
    def analysis(self) -> Analysis:
        return replace(super().analysis, energies=self.side.outputs(None))

    def filter_outputs(self, front_end: FrontEnd) -> np.ndarray:
        return self.side.outputs(self.band) if front_end.needs_samples else super().filter_outputs(front_end)


@cache
def _content(path: Path, *stamp: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def content_of(path: Path) -> str:
    """The SHA-256 of a file, which is read only once while it stays the same."""
    try:
        return _content(path, path.stat().st_size, path.stat().st_mtime_ns)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}") from error


class Analyser:
    """`model` finds the phones. Each session goes through one of the `channels`, if there are any."""

    def __init__(self, model: Model, store: Cache, channels: Sequence[SimulatedChannel] = (), seed: int = 0) -> None:
        self.model, self.store, self.channels, self.seed = model, store, channels, seed
        self.failures: dict[str, str] = {}  # the cause, by recording id
        self.quiet: set[str] = set()  # the ids of those whose cause is too little speech
        recogniser = model.networks["phones"].onnx if model.recogniser else None
        self._key = digest("analysis", recogniser, model.inventory, model.recipe.alignment)

    def sides(self, recordings: Iterable[Recording], most_seconds: float | None = None) -> dict[Recording, Side]:
        """The recordings that can be used, each no longer than `most_seconds`. The others join `failures`."""
        ordered = sorted(dict.fromkeys(recordings), key=lambda each: each.path)
        files = [list(pieces) for _, pieces in groupby(ordered, lambda each: each.path)]
        tasks = [file[rows] for file in files for rows in batches(len(file), MOST_PIECES_OF_A_FILE)]
        found = track(thread_map(partial(self._file, most_seconds), tasks), "Analysing speech", len(tasks))
        return {side.recording: side for sides in found for side in sides}

    def _file(self, most_seconds: float | None, recordings: list[Recording]) -> list[Side]:
        decoded = cache(lambda: dict(zip(recordings, read_audios(recordings), strict=True)))
        sides = []
        for recording in recordings:
            try:
                sides.append(self._side(recording, most_seconds, lambda each: decoded()[each]))
            except InputError as error:
                self.failures[recording.id] = str(error)
                if isinstance(error, TooLittleSpeech):
                    self.quiet.add(recording.id)
        return sides

    def _channel_seed(self, recording: Recording) -> int:
        session = f"{self.seed} {recording.speaker} {recording.session or content_of(recording.path)}"
        return zlib.crc32(session.encode(errors="replace"))

    def _simulated(self, recording: Recording) -> SimulatedChannel | None:
        rng = np.random.default_rng(self._channel_seed(recording))
        return self.channels[int(rng.integers(len(self.channels)))] if self.channels else None

    def _heard(self, recording: Recording, audio: Audio, most_seconds: float | None) -> Audio:
        if most_seconds:
            audio = replace(audio, samples=audio.samples[: int(most_seconds * SAMPLE_RATE)])
        channel, rng = self._simulated(recording), np.random.default_rng([self._channel_seed(recording), 1])
        return Sound(audio, None).through(None if channel == "original" else channel, rng, ()).audio

    def _side(
        self, recording: Recording, most_seconds: float | None, read: Callable[[Recording], Audio | InputError]
    ) -> Side:
        simulated = self._simulated(recording)
        key = digest(
            *(self._key, content_of(recording.path), recording.channel, recording.spans, most_seconds),
            recording.text if self.model.recipe.alignment == "transcript" else None,
            recording.alignment and (content_of(recording.alignment), recording.id, recording.speaker, recording.tier),
            simulated not in (None, "original") and (simulated, self._channel_seed(recording)),
        )

        def spectra(band: Band | None) -> np.ndarray:
            def compute() -> Arrays:
                samples = self._heard(recording, read_audio(recording), most_seconds).samples
                return {"outputs": htk_outputs(samples, band) if band else spectrogram(samples)}

            return self.store.get(digest(key, band), compute)["outputs"]

        saved = self.store.get(key, lambda: self._analyse(key, recording, read(recording), most_seconds))
        alignment, quality = _from_arrays(saved, self.model.inventory)
        return Side(recording, key, alignment, quality, simulated or recording.columns.get("channel_type"), spectra)

    def _analyse(self, key: str, recording: Recording, audio: Audio | InputError, most_seconds: float | None) -> Arrays:
        """Also saves, while the audio is in hand, the spectra that the systems will most likely ask for."""
        if isinstance(audio, InputError):
            raise audio
        phones, heard = self.model.phones_for(audio, recording), self._heard(recording, audio, most_seconds)
        analysis = analyse(heard, phones)
        band, choices = analysis.quality.band, self.model.recipe.systems.values()
        own_spectra = {each.system_class.needs_samples(each.settings) for each in choices}
        if True in own_spectra:
            self.store.get(digest(key, band), lambda: {"outputs": htk_outputs(heard.samples, band)})
        if False in own_spectra:
            self.store.get(digest(key, None), lambda: {"outputs": analysis.energies})
        return _to_arrays(replace(analysis.alignment, n_frames=len(analysis.energies)), analysis.quality)


def _to_arrays(alignment: Alignment, quality: Quality) -> Arrays:
    rest = (alignment.n_frames, alignment.words, vars(quality))
    text = json.dumps(rest, default=np.generic.item).encode()
    return {"phones": alignment.phones, "bounds": alignment.bounds, "rest": np.frombuffer(text, np.uint8)}


def _from_arrays(arrays: Arrays, inventory: tuple[str, ...]) -> tuple[Alignment, Quality]:
    n_frames, words, quality = json.loads(arrays["rest"].tobytes())
    return Alignment(inventory, arrays["phones"], arrays["bounds"], n_frames, tuple(map(tuple, words))), Quality(
        **quality
    )
