"""Scoring a list of trials."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice

import numpy as np

from idiophone.core.errors import InputError
from idiophone.core.files import PathLike
from idiophone.core.parallel import thread_map
from idiophone.core.progress import tell, track
from idiophone.core.recording import Audio, Recording
from idiophone.features.spectrogram import Band
from idiophone.formats.audio import read_audio, read_audios
from idiophone.formats.text import located, some
from idiophone.formats.trial_ids import read_enrolments, resolve_trials
from idiophone.formats.trials import Trials, read_trials
from idiophone.jobs.corpora import read_recordings
from idiophone.model.folder import load_model
from idiophone.model.lineup import Lineup
from idiophone.model.model import Model
from idiophone.model.voiceprint import Representations, Voiceprint, merge_voiceprints
from idiophone.phones.analysis import Analysis
from idiophone.systems.talkers import SeveralTalkers

TEST_BATCH = 64
MOST_PIECES_OF_A_FILE = 32  # decoded together


@dataclass(frozen=True, eq=False)
class ScoredTrials:
    trials: Trials
    scores: np.ndarray  # (n_trials,) natural-log likelihood ratios; NaN where a recording failed
    failures: Mapping[str, str]  # the cause, by recording id


def score(
    corpus: PathLike | Sequence[Recording],
    trials: PathLike | Trials,
    *,
    model: PathLike | Model | None = None,
    system: str | None = None,
    enrolments: PathLike | None = None,
) -> ScoredTrials:
    """Score every trial, going on past any recording that cannot be used.

    `system` scores with that system alone. `enrolments` is a list of models, each with its recordings.
    """
    loaded = load_model(model)
    loaded.system_names(system)
    listed = trials if isinstance(trials, Trials) else read_trials(trials)
    recordings, groups = read_recordings(corpus)[1], None if enrolments is None else read_enrolments(enrolments)
    with located("the trials" if isinstance(trials, Trials) else trials):
        enrolled, tests = resolve_trials(listed, recordings, groups)
    enrolment_recordings = list({each.id: each for group in enrolled for each in group}.values())
    _name_training_speakers(loaded, [*enrolment_recordings, *tests])

    reader = _Reader(loaded, system)
    found = dict(reader.voiceprints(enrolment_recordings, "Enrolling", lambda _: False))
    by_id = {enrolment_recordings[index].id: voiceprint for index, voiceprint in found.items()}
    usable = np.array([all(each.id in by_id for each in group) for group in enrolled], bool)
    known = [merge_voiceprints([by_id[each.id] for each in enrolled[index]]) for index in np.flatnonzero(usable)]
    scores = np.full(len(listed.tests), np.nan)
    if known:
        _score_tests(Lineup(loaded, known, system), reader, tests, listed, usable, scores)
    return ScoredTrials(listed, scores, reader.failures)


def _name_training_speakers(model: Model, recordings: Sequence[Recording]) -> None:
    trained = {*model.provenance.speakers, *model.provenance.calibration_speakers}
    if shared := sorted({each.speaker for each in recordings if each.speaker in trained and each.speaker}):
        tell(
            f"{model.name} was trained on speakers named as {len(shared)} in these trials are: {some(shared)}. "
            "If they are the same people, their scores are too good."
        )


class _Reader:
    """Turns recordings into voiceprints that hold no audio, and notes those that fail."""

    def __init__(self, model: Model, system: str | None) -> None:
        self.model, self.system = model, system
        self.failures: dict[str, str] = {}

    def voiceprints(
        self, recordings: Sequence[Recording], description: str, meets_narrow: Callable[[int], bool]
    ) -> Iterator[tuple[int, Voiceprint]]:
        """Yield each usable recording's index and voiceprint, a file at a time."""
        order = sorted(range(len(recordings)), key=lambda index: recordings[index].path)
        files = [list(indices) for _, indices in groupby(order, lambda index: recordings[index].path)]
        tasks = [
            file[n : n + MOST_PIECES_OF_A_FILE] for file in files for n in range(0, len(file), MOST_PIECES_OF_A_FILE)
        ]

        def read(indices: list[int]) -> list[tuple[int, Voiceprint]]:
            found = []
            for index, audio in zip(indices, read_audios(recordings[index] for index in indices), strict=True):
                try:
                    found.append((index, self._voiceprint(recordings[index], audio, meets_narrow(index))))
                except InputError as error:
                    self.failures[recordings[index].id] = str(error)
            return found

        for found in track(thread_map(read, tasks), description, len(tasks)):
            yield from found

    def _voiceprint(self, recording: Recording, audio: Audio | InputError, also_narrow: bool) -> Voiceprint:
        if isinstance(audio, InputError):
            raise audio
        analysis = self.model.analyse(audio, recording)
        try:
            whole = self.model.voiceprint(analysis, self.system)
        except SeveralTalkers as doubt:
            # A row states that it is one speaker's, and a reader who acts out a character must not lose their trials.
            tell(f"{recording.id} is scored as one speaker, as the manifest has it, but check it: {doubt}")
            whole = self._unchecked(analysis)
        bands: list[Band] = [self.model.band_for([whole]), "narrow"]
        ready = {band: whole.in_band(band) for band in (bands if also_narrow else bands[:1])}

        def in_band(band: Band) -> Representations:
            if band in ready:
                return ready[band]
            # Only a wide-band enrolment that turns out to meet a telephone call is read twice.
            return self._unchecked(self.model.analyse(read_audio(recording), recording)).in_band(band)

        return Voiceprint(whole.name, whole.quality, in_band)

    def _unchecked(self, analysis: Analysis) -> Voiceprint:
        return self.model.voiceprint(replace(analysis, one_talker=True), self.system)


def _score_tests(
    lineup: Lineup, reader: _Reader, tests: Sequence[Recording], listed: Trials, usable: np.ndarray, scores: np.ndarray
) -> None:
    """Fill in `scores` for the trials of the (n_enrolments,) `usable` enrolments, holding only a batch of tests."""
    trials = np.flatnonzero(usable[listed.enrolments])
    trials = trials[np.argsort(listed.tests[trials], kind="stable")]
    edges = np.searchsorted(listed.tests[trials], np.arange(len(tests) + 1))
    rows = (np.cumsum(usable) - 1)[listed.enrolments]
    stream = reader.voiceprints(tests, "Scoring", lambda i: lineup.narrow[rows[trials[edges[i] : edges[i + 1]]]].any())
    while batch := list(islice(stream, TEST_BATCH)):
        parts = [trials[edges[index] : edges[index + 1]] for index, _ in batch]
        if len(wanted := np.concatenate(parts)):
            positions = np.repeat(np.arange(len(batch)), [len(part) for part in parts])
            scores[wanted] = lineup.log_ratios([each for _, each in batch], (rows[wanted], positions))[0]
