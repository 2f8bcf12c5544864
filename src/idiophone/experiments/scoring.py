"""Scores for every condition's trials, from a system that is trained on a background, or from a saved model.

Each stage is cached.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain

import msgspec
import numpy as np

from idiophone.backend.channels import uses_channels
from idiophone.backend.normalisation import NormalisedSystem, with_cohort
from idiophone.backend.quality import SideInfo
from idiophone.core.arrays import Arrays, Cache, LazyList, digest
from idiophone.core.errors import InputError
from idiophone.core.records import Recording, to_frames
from idiophone.core.workers import Shared, Workers
from idiophone.corpus.extract import Label, Outcome, Stored, extract, from_json_array, json_array, without_failures
from idiophone.corpus.protocol import balanced_by_sex, in_turn
from idiophone.corpus.scoring import ListScores, SystemScorer, score_recordings, score_trials
from idiophone.experiments.design import TrialList
from idiophone.experiments.recipe import Cohort
from idiophone.experiments.segments import Segment, SegmentView, SessionChannels, first_seconds, has_speech, sound_key
from idiophone.features.fbank import Band
from idiophone.io.audio import read_audios
from idiophone.model.folder import system_from_arrays, system_to_arrays
from idiophone.model.model import Model
from idiophone.model.voiceprint import Voiceprint
from idiophone.systems import code_version
from idiophone.systems.base import Pairs, System, batches, merge

PIECE_SECONDS = 30.0  # of the background, for session compensation and an SVM's impostors
MAX_PIECES, MAX_PIECES_OF_A_RECORDING = 3000, 3
MODEL_BYTES = 2**30  # of speaker models in hand at once
MAX_BLOCK_MODELS = 512
BATCH_SEGMENTS = 48  # that one task extracts
MIN_REST_SECONDS = 2.0  # of an enrolment's last recording, for a saved model to be given it

Enrolment = tuple[Segment, ...]


def choose_cohort(segments: Sequence[Segment], cohort: Cohort, seed: int) -> list[Enrolment]:
    """Choose as many women as men, taking first the speakers who have most of the speech that is asked for."""
    by_speaker: dict[str | None, list[Segment]] = {}
    for segment in sorted(segments, key=lambda segment: -segment.n_speech_frames):
        by_speaker.setdefault(segment.recording.speaker, []).append(segment)
    models = [first_seconds(own[: cohort.n_recordings], cohort.seconds) for own in by_speaker.values()]
    models = [model for model in models if has_speech(model)]
    models = balanced_by_sex(models, [model[0].recording.sex for model in models], np.random.default_rng(seed))
    models.sort(key=lambda model: -sum(segment.n_frames for segment in model))
    return in_turn(models, lambda model: model[0].recording.sex)[: cohort.n_models]


def _keys(segments: Iterable[Segment]) -> str:
    return digest([segment.key for segment in segments])


@dataclass(frozen=True, eq=False)
class PartData:
    """The speech and the trials that all the systems of one part share."""

    model: Model  # untrained: the recipe, inventory and networks
    band: Band
    background: Sequence[Segment]
    cohort: Sequence[Enrolment]
    enrolments: Sequence[Enrolment]
    tests: Sequence[Segment]
    pairs: Pairs
    trials: Mapping[str, np.ndarray]  # that the pairs are, by condition in order


@dataclass(frozen=True)
class _SegmentSource:
    """Segments that one system represents. No fusion of an experiment knows a trial's side information."""

    key: str
    systems: Shared[Mapping[str, NormalisedSystem]]
    band: Band
    with_samples: bool
    segments: Sequence[Segment]
    as_tests: bool  # with their cohort statistics, which every block of models then uses

    def voiceprints(self) -> Iterator[Outcome]:
        ((name, normalised),) = self.systems().items()
        represent = normalised.system.represent_questioned if self.as_tests else normalised.system.represent
        made = [represent(SegmentView(segment, self.band, self.with_samples)) for segment in self.segments]
        if self.as_tests:
            made = normalised.with_moments(made)
        for segment, own in zip(self.segments, made, strict=True):
            yield Voiceprint(segment.recording.id, segment.quality, SideInfo(), {self.band: {name: own}}), Label(), ()


class SystemRun:
    """One system on one part. `cache` keeps the trained system and its scores, and `scratch` the voiceprints."""

    def __init__(self, part: PartData, name: str, cache: Cache, scratch: Cache, workers: Workers) -> None:
        self.part, self.name, self.choice = part, name, part.model.recipe.systems[name]
        self._cache, self._scratch, self._workers = cache, scratch, workers
        self._stored: dict[tuple[str, str], Stored] = {}  # by use and by the segment's key
        settings, networks = self.choice.settings, [part.model.networks[key].onnx for key in self.choice.network_names]
        # Systems that differ only in their normalisation are trained once.
        trained_by = msgspec.structs.replace(settings, normalisation=None, n_closest=1), uses_channels(settings)
        kind = self.choice.kind + code_version(self.choice.kind)
        self._key = digest("system", kind, trained_by, part.band, _keys(part.background), *networks)

    @cached_property
    def system(self) -> System:
        model = self.part.model
        return system_from_arrays(model.recipe, self.name, self._cache.get(self._key, self._train), model.networks)

    def _train(self) -> Arrays:
        part = self.part
        views = LazyList(partial(SegmentView, band=part.band), part.background)
        system = self.choice.train(views, part.model.networks, self._cache)
        if system.needs_speakers:
            pieces = _pieces(part.background)
            speakers = np.unique([str(piece.recording.speaker) for piece in pieces], return_inverse=True)[1]
            system = system.with_speakers(
                self._statistics(system, [(piece,) for piece in pieces], "background"), speakers
            )
        return system_to_arrays(system)

    def _shared(self, normalised: NormalisedSystem) -> SystemScorer:
        return SystemScorer(self._workers.share_value("system", {self.name: normalised}), self.part.band)

    def _extract(self, scorer: SystemScorer, groups: Sequence[Enrolment], use: str) -> list[list[Stored]]:
        """Return the voiceprints of groups of segments. Each is extracted once for each `use`."""
        new = list({s.key: s for group in groups for s in group if (use, s.key) not in self._stored}.values())
        with_samples = self.choice.needs_samples and bool(self.choice.network_names)
        sources = [
            _SegmentSource(digest(use, _keys(own)), scorer.systems, scorer.band, with_samples, own, use == "tests")
            for own in (new[rows] for rows in batches(len(new), BATCH_SEGMENTS))
        ]
        found = chain.from_iterable(extract(sources, self._scratch, self._workers, f"{self.name}: reading the {use}"))
        for item, segment in zip(without_failures(found), new, strict=True):
            self._stored[use, segment.key] = item.stored
        return [[self._stored[use, segment.key] for segment in group] for group in groups]

    def _statistics(self, system: System, groups: Sequence[Enrolment], use: str) -> Sequence[Arrays]:
        found = self._extract(self._shared(NormalisedSystem(system, [])), groups, use)
        return LazyList(lambda group: merge([stored.statistics(self.part.band, self.name) for stored in group]), found)

    @cached_property
    def _scorer(self) -> SystemScorer:
        if (plain := NormalisedSystem(self.system, [])).kind == "none":
            return self._shared(plain)
        if len(self.part.cohort) < 2:
            raise InputError(f"{self.name} is normalised, which needs a cohort of at least two speakers")
        return self._shared(with_cohort(self.system, list(self._statistics(self.system, self.part.cohort, "cohort"))))

    def scores(self) -> np.ndarray:
        """Compute (n_pairs, n_columns) normalised scores, for one block of models at a time."""
        part, (enrolled, tested) = self.part, self.part.pairs
        key = digest(self._key, self.choice.settings, [_keys(member) for member in part.cohort])
        model_bytes = self.system.parameters.get("means", np.empty(2**18)).nbytes
        scores = np.zeros((len(enrolled), len(self.system.columns)), np.float32)
        for rows in batches(len(part.enrolments), min(max(MODEL_BYTES // model_bytes, 16), MAX_BLOCK_MODELS)):
            trials = np.flatnonzero((enrolled >= rows.start) & (enrolled < rows.stop))
            needed, positions = np.unique(tested[trials], return_inverse=True)
            models, tests = part.enrolments[rows], [part.tests[index] for index in needed]
            pairs = enrolled[trials] - rows.start, positions
            block = digest(key, [_keys(model) for model in models], _keys(tests), *(side.tobytes() for side in pairs))
            scores[trials] = self._cache.get(block, partial(self._score, models, tests, pairs))["scores"]
        return scores

    def _score(self, models: Sequence[Enrolment], tests: Sequence[Segment], pairs: Pairs) -> Arrays:
        known = self._extract(self._scorer, models, "enrolments")
        (questioned,) = self._extract(self._scorer, [tuple(tests)], "tests")
        found = score_trials(self._scorer, known, questioned, pairs, self._workers, f"{self.name}: scoring")
        return {"scores": found[self.name].astype(np.float32)}

    def facts(self) -> Mapping[str, np.ndarray]:
        return self.system.column_facts(LazyList(lambda segment: segment.alignment, self.part.background))


def _pieces(segments: Sequence[Segment]) -> list[Segment]:
    """Cut the first piece of every recording, then the second, and so on."""
    frames = to_frames(PIECE_SECONDS)
    pieces = [
        segment.cut(start, start + frames)
        for start in range(0, MAX_PIECES_OF_A_RECORDING * frames, frames)
        for segment in segments[:: len(segments) // MAX_PIECES + 1]
        if start == 0 or segment.n_frames - start > frames / 2
    ]
    return [piece for piece in pieces if has_speech([piece])][:MAX_PIECES]


def model_scores(
    model: Model,
    system: str | None,
    listed: TrialList,
    seconds: float | None,
    channels: SessionChannels,
    cache: Cache,
    workers: Workers,
) -> ListScores:
    """Score a condition's trials with a saved model as `score` does, enrolling only the first `seconds` if given."""
    pairs = listed.trials.enrolments, listed.trials.tests

    def compute() -> Arrays:
        enrolled = listed.enrolled
        if seconds is not None:
            enrolled = list(workers.map(partial(_first_rows, seconds), enrolled, "Cutting enrolments"))
        found = score_recordings(
            model, system, enrolled, listed.tests, pairs, workers, channels if channels.channels else None
        )
        return {"llrs": found.llrs, "notes": json_array([found.failures, found.warnings])}

    transcribed = model.recipe.alignment == "transcript"
    rows = [
        [(row.id, sound_key(row, transcribed), dict(row.columns), channels.key(row)) for row in group]
        for group in (*listed.enrolled, listed.tests)
    ]
    code = [code_version(choice.kind) for choice in model.recipe.systems.values()]
    saved = cache.get(digest(model.digest, code, system, seconds, rows, *(side.tobytes() for side in pairs)), compute)
    return ListScores(saved["llrs"], *from_json_array(saved["notes"], tuple[dict[str, str], list[str]]))


def _first_rows(seconds: float, recordings: Sequence[Recording]) -> list[Recording]:
    """Select the first seconds of some recordings that are taken end to end. One that cannot be read is kept."""
    kept: list[Recording] = []
    for recording, audio in zip(recordings, read_audios(recordings), strict=True):
        if isinstance(audio, InputError) or audio.seconds <= seconds:
            kept.append(recording)
        else:
            spans, wanted = [], seconds
            for start, end in audio.spans or ((0.0, audio.seconds),):
                if wanted > 0:
                    spans.append((start, min(end, start + wanted)))
                wanted -= end - start
            kept.append(replace(recording, spans=tuple(spans)))
        seconds -= 0 if isinstance(audio, InputError) else audio.seconds
        if seconds < MIN_REST_SECONDS:
            break
    return kept
