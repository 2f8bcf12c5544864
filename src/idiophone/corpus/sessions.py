"""A corpus as sessions, and their sound, which can be cut and augmented."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from idiophone.augmentation import Channel
from idiophone.augmentation.channels import through_channel
from idiophone.augmentation.noises import SIMULATED, Surroundings
from idiophone.core.arrays import digest
from idiophone.core.errors import InputError
from idiophone.core.records import FRAMES_PER_SECOND, SAMPLES_PER_FRAME, Alignment, Audio, Recording, to_frames
from idiophone.io.audio import read_audios
from idiophone.io.text import quoted, some
from idiophone.model.model import Model
from idiophone.phones.frontend import Analysis, TooLittleSpeech

Role = Literal["known", "questioned"]
ROLES: tuple[Role, ...] = ("known", "questioned")
MAX_SESSION_SECONDS = 600.0  # later recordings of a longer session are not read
N_SHARED_SETUPS = 8  # simulated channels of each kind that the speakers of one corpus and sex go through


@dataclass(frozen=True)
class Session:
    """One speaker on one occasion. Nothing drawn from it may form a same-speaker trial with anything else from it."""

    speaker: str
    name: str
    sex: str | None
    recordings: tuple[Recording, ...]
    half: int | None = None  # of a session that stands for two, in a corpus where nobody has two

    @property
    def key(self) -> str:
        return self.occasion if self.half is None else f"{self.occasion}/half {self.half}"

    @property
    def occasion(self) -> str:
        return f"{self.speaker}/{self.name}"

    def column(self, name: str) -> str:
        return self.recordings[0].columns.get(name, "") if self.recordings else ""

    @property
    def corpus(self) -> str:
        return self.column("corpus")

    @property
    def only_calibrates(self) -> bool:
        return self.column("use") == "calibration"

    def halves(self) -> list["Session"]:
        return [replace(self, recordings=self.recordings[half::2], half=half) for half in (0, 1)]

    def rng(self, seed: int) -> np.random.Generator:
        return np.random.default_rng([seed, zlib.crc32(self.key.encode())])


def session_name(recording: Recording) -> str:
    """Name a row's session. Rows with none are one session for each file."""
    return recording.session or str(recording.path)


def sessions_of(recordings: Sequence[Recording], corpus: str) -> list[Session]:
    """Group a corpus's rows by speaker and session. `corpus` is what messages call it."""
    if unlabelled := [row.id for row in recordings if row.speaker is None]:
        raise InputError(f"{corpus}: every row needs a speaker, and {len(unlabelled)} have none: {some(unlabelled)}")
    groups: dict[tuple[str, str], list[Recording]] = {}
    for row in recordings:
        groups.setdefault((str(row.speaker), session_name(row)), []).append(row)
    return [Session(speaker, name, rows[0].sex, tuple(rows)) for (speaker, name), rows in sorted(groups.items())]


def roles_of(recording: Recording) -> tuple[Role, ...]:
    """Return the sides of a trial that a row's `role` allows it. An empty one allows both."""
    if not (value := recording.columns.get("role", "").strip().lower()):
        return ROLES
    if found := tuple(role for role in ROLES if value.removesuffix("like").rstrip("-_ ") == role):
        return found
    raise InputError(f"the role of {quoted(recording.id)} is {quoted(value)}; write known-like or questioned-like")


def sessions_by_role(recordings: Sequence[Recording], corpus: str) -> list[Session]:
    """Group rows as `sessions_of` does, but keep the roles apart.

    An occasion that was recorded in both ways gives two sessions with one key, which never meet in a trial.
    """
    groups: dict[tuple[Role, ...], list[Recording]] = {}
    for row in recordings:
        try:
            groups.setdefault(roles_of(row), []).append(row)
        except InputError as error:
            raise InputError(f"{corpus}: {error}") from None
    return [session for roles in sorted(groups) for session in sessions_of(groups[roles], corpus)]


@dataclass(frozen=True)
class Augmentation:
    """What was done to an excerpt."""

    channel: Channel | None = None
    setup: int | None = None  # of a channel that other sessions went through too


def stable_hash(text: str) -> int:
    """Hash a text to a number below 2 ** 32, which is the same in every session and process."""
    return int(digest(text)[:8], 16)


@dataclass(frozen=True, eq=False)
class Sound:
    """Audio, with the user's own alignment of it if there is one."""

    audio: Audio
    alignment: Alignment | None
    speaker: str | None = None
    channel_type: str | None = None
    peers: str = ""  # names the speakers with whom it may share a simulated channel

    def cut(self, seconds: float, rng: np.random.Generator) -> "Sound":
        """Cut out a random stretch, or return all of it if it is no longer."""
        spare = len(self.audio.samples) // SAMPLES_PER_FRAME - to_frames(seconds)
        if spare <= 0:
            return self
        start = int(rng.integers(spare + 1))
        end = start + to_frames(seconds)
        samples = self.audio.samples[start * SAMPLES_PER_FRAME : end * SAMPLES_PER_FRAME]
        alignment = self.alignment and self.alignment.cut(start, end)
        return replace(self, audio=replace(self.audio, samples=samples), alignment=alignment)

    def pieces(self, edges: Sequence[float], rng: np.random.Generator) -> list["Sound"]:
        """Cut a stretch of a length between each two `edges`, in seconds, where that is shorter than the whole."""
        seconds = np.exp(rng.uniform(np.log(edges[:-1]), np.log(edges[1:])))
        return [self.cut(length, rng) for length in seconds if length < self.audio.seconds]

    def shared_channel(self, kind: Channel) -> Augmentation:
        """Choose one of the few channels of this kind that other sessions get too."""
        place = stable_hash(f"{self.speaker or ''} {kind}") % N_SHARED_SETUPS
        return Augmentation(kind, N_SHARED_SETUPS * stable_hash(self.peers) + place)

    def some_channel(self, kind: Channel, rng: np.random.Generator) -> Augmentation:
        """Choose a channel of this kind, which half the time is a shared one."""
        return self.shared_channel(kind) if rng.random() < 0.5 else Augmentation(kind)

    def through(
        self,
        channel: Channel | None,
        rng: np.random.Generator,
        surroundings: Surroundings = SIMULATED,
        setup: int | None = None,
    ) -> "Sound":
        """Send it through a channel of this kind: a new one from `rng`, or else the shared `setup`."""
        if channel is None:
            return self
        codec_place = None
        if setup is not None:
            # So few setups are spread evenly over the codecs, since a draw could miss all the common ones.
            rng = np.random.default_rng(list(f"{channel} {setup}".encode()))
            codec_place = setup % N_SHARED_SETUPS / N_SHARED_SETUPS
        samples = through_channel(self.audio.samples, channel, rng, surroundings, codec_place)
        return replace(self, audio=replace(self.audio, samples=samples))

    def analysed(self, model: Model) -> list[Analysis]:
        """Return its analysis, or none if it happens to hold too little speech."""
        try:
            if self.alignment is None:
                return [model.analyse(self.audio)]
            return [model.frontend.analyse_with(self.audio, self.alignment)]
        except TooLittleSpeech:
            return []


def read_session(session: Session, model: Model) -> Sound:
    """Read a session's recordings end to end. Their own alignments are used if they all have one."""
    parts, alignments, n_frames, lowest_rate = [], [], 0, 10**9
    aligned = model.recipe.alignment != "phones" or all(row.alignment for row in session.recordings)
    for recording, audio in zip(session.recordings, read_audios(session.recordings), strict=True):
        if isinstance(audio, InputError):
            raise audio
        if aligned and isinstance(own := model.frontend.phones_for(audio, recording), Alignment):
            words = tuple((word, start + n_frames, end + n_frames) for word, start, end in own.words)
            alignments.append(replace(own, bounds=own.bounds + n_frames, words=words))
        parts.append(audio.samples[: len(audio.samples) // SAMPLES_PER_FRAME * SAMPLES_PER_FRAME])
        n_frames += len(parts[-1]) // SAMPLES_PER_FRAME
        lowest_rate = min(lowest_rate, audio.source_rate)
        if n_frames > MAX_SESSION_SECONDS * FRAMES_PER_SECOND:
            break
    joined = Audio(np.concatenate(parts), str(session.recordings[0].path), lowest_rate)
    labels = session.speaker, session.column("channel_type") or None, f"{session.corpus} {session.sex}"
    if not aligned:
        return Sound(joined, None, *labels)
    phones, bounds = (np.concatenate([getattr(part, name) for part in alignments]) for name in ("phones", "bounds"))
    words = sum((part.words for part in alignments), ())
    return Sound(joined, Alignment(model.inventory, phones, bounds, n_frames, words), *labels)
