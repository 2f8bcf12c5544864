"""One system, trained on a background and scored on every condition's trials. Each stage is cached."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np

from idiophone.backend.channels import uses_channels
from idiophone.backend.normalisation import NormalisedSystem, with_cohort
from idiophone.core.arrays import Arrays
from idiophone.core.cache import Cache, digest
from idiophone.core.errors import InputError
from idiophone.core.frames import to_frames, to_seconds
from idiophone.core.parallel import thread_map
from idiophone.core.progress import track
from idiophone.experiments.recipe import Cohort
from idiophone.experiments.speech import Side, SideView
from idiophone.features.spectrogram import Band
from idiophone.model.folder import system_from_arrays, system_to_arrays
from idiophone.model.model import Model, batches
from idiophone.phones.analysis import LEAST_SPEECH_SECONDS
from idiophone.systems.base import Pairs, System, merge
from idiophone.systems.mixtures import shared_backgrounds
from idiophone.training.splits import balanced_by_sex

Enrolment = tuple[Side, ...]
PIECE_SECONDS = 30.0  # of the background, for session compensation and an SVM's impostors
MOST_PIECES, MOST_PIECES_OF_A_SIDE = 3000, 3
MODEL_BYTES = 2**30  # of speaker models in hand at once
MOST_MODELS, ENROLMENT_BATCH, TEST_BATCH = 512, 48, 96


def has_speech(sides: Iterable[Side]) -> bool:
    return to_seconds(sum(side.alignment.n_speech_frames for side in sides)) >= LEAST_SPEECH_SECONDS


def first_seconds(sides: Sequence[Side], seconds: float | None) -> Enrolment:
    """The start of some recordings that are taken end to end."""
    if seconds is None:
        return tuple(sides)
    kept, wanted = [], to_frames(seconds)
    for side in sides:
        if wanted > 0 and len((cut := side.cut(0, wanted)).alignment.phones):
            kept.append(cut)
        wanted -= side.alignment.n_frames
    return tuple(kept)


def choose_cohort(sides: Sequence[Side], cohort: Cohort, seed: int) -> list[Enrolment]:
    """A model for each of as many women as men, taking first the speakers who have most of the speech asked for."""
    by_speaker: dict[str | None, list[Side]] = {}
    for side in sorted(sides, key=lambda each: -each.alignment.n_speech_frames):
        by_speaker.setdefault(side.recording.speaker, []).append(side)
    models = [first_seconds(own[: cohort.n_recordings], cohort.seconds) for own in by_speaker.values()]
    models = [model for model in models if has_speech(model)]
    models = balanced_by_sex(models, [model[0].recording.sex for model in models], np.random.default_rng(seed))
    models.sort(key=lambda model: -sum(side.alignment.n_frames for side in model))
    sexes = np.array([str(model[0].recording.sex) for model in models])
    turns = [np.count_nonzero(sexes[:place] == sex) for place, sex in enumerate(sexes)]
    return [models[index] for index in np.argsort(turns, kind="stable")[: cohort.n_models]]


def _keys(sides: Iterable[Side]) -> str:
    return digest([(side.key, side.recording.speaker, side.channel_type) for side in sides])


@dataclass(frozen=True, eq=False)
class Bench:
    """What all the systems of one part share."""

    model: Model  # untrained: the recipe, inventory and networks
    band: Band
    store: Cache
    background: Sequence[Side]
    cohort: Sequence[Enrolment]
    enrolments: Sequence[Enrolment]
    tests: Sequence[Side]
    pairs: Pairs


class SystemRun:
    def __init__(self, bench: Bench, name: str) -> None:
        self.bench, self.name, self.choice = bench, name, bench.model.recipe.systems[name]
        settings = self.choice.settings
        networks = [bench.model.networks[each].onnx for each in self.choice.system_class.network_names(settings)]
        # Systems that differ only in their normalisation are trained once.
        trained_by = msgspec.structs.replace(settings, normalisation=None, n_closest=1), uses_channels(settings)
        self._key = digest("system", self.choice.kind, trained_by, bench.band, _keys(bench.background), *networks)
        self._moments: dict[int, np.ndarray] = {}  # by test, which several batches of models may meet

    @cached_property
    def system(self) -> System:
        model = self.bench.model
        return system_from_arrays(model.recipe, self.name, self.bench.store.get(self._key, self._train), model.networks)

    def _train(self) -> Arrays:
        bench = self.bench
        before = shared_backgrounds.set(bench.store)
        try:
            views = [SideView(side, bench.band) for side in bench.background]
            system = self.choice.system_class.train(self.choice.settings, views, bench.model.networks)
        finally:
            shared_backgrounds.reset(before)
        if system.needs_speakers:
            pieces = _pieces(bench.background)
            speakers = np.unique([str(each.recording.speaker) for each in pieces], return_inverse=True)[1]
            system = system.with_speakers(self._represent(system, [(each,) for each in pieces]), speakers)
        return system_to_arrays(system)

    def _merged(self, system: System, sides: Enrolment) -> Arrays:
        return merge([system.represent(SideView(side, self.bench.band)) for side in sides])

    def _represent(self, system: System, enrolments: Sequence[Enrolment]) -> list[Arrays]:
        found = thread_map(lambda sides: self._merged(system, sides), enrolments)
        return list(track(found, f"{self.name}: gathering statistics", len(enrolments)))

    @cached_property
    def _normalised(self) -> NormalisedSystem:
        if (bare := NormalisedSystem(self.system, [])).kind == "none":
            return bare
        if len(self.bench.cohort) < 2:
            raise InputError(f"{self.name} is normalised, which needs a cohort of at least two speakers")
        return with_cohort(self.system, self._represent(self.system, self.bench.cohort))

    def scores(self) -> np.ndarray:
        """(n_pairs, n_columns) normalised scores."""
        bench, (enrolled, tested) = self.bench, self.bench.pairs
        key = digest(self._key, self.choice.settings, [_keys(each) for each in bench.cohort])
        model_bytes = self.system.parameters.get("means", np.empty(2**18)).nbytes
        scores = np.zeros((len(enrolled), len(self.system.columns)), np.float32)
        for models in batches(len(bench.enrolments), min(max(MODEL_BYTES // model_bytes, 16), MOST_MODELS)):
            trials = np.flatnonzero((enrolled >= models.start) & (enrolled < models.stop))
            scores[trials] = self._cached(
                key, bench.enrolments[models], (enrolled[trials] - models.start, tested[trials])
            )
        return scores

    def _cached(self, key: str, enrolments: Sequence[Enrolment], pairs: Pairs) -> np.ndarray:
        needed, positions = np.unique(pairs[1], return_inverse=True)
        sides = [_keys(each) for each in enrolments], _keys(self.bench.tests[index] for index in needed)
        key = digest(key, sides, pairs[0].tobytes(), positions.tobytes())
        return self.bench.store.get(key, lambda: {"scores": self._score(enrolments, pairs)})["scores"]

    def _score(self, enrolments: Sequence[Enrolment], pairs: Pairs) -> np.ndarray:
        normalised, needed = self._normalised, np.unique(pairs[1])

        def enrol(rows: slice) -> list[Arrays]:
            return normalised.enrolments([self._merged(self.system, sides) for sides in enrolments[rows]])

        parts = batches(len(enrolments), ENROLMENT_BATCH)
        enrolled = track(thread_map(enrol, parts), f"{self.name}: enrolling", len(parts))
        scorer = normalised.against([each for part in enrolled for each in part])

        def score(tests: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            trials = np.flatnonzero(np.isin(pairs[1], tests))
            return trials, scorer(self._questioned(tests), (pairs[0][trials], np.searchsorted(tests, pairs[1][trials])))

        groups = np.array_split(needed, -(-len(needed) // TEST_BATCH))
        scores = np.zeros((len(pairs[0]), len(self.system.columns)), np.float32)
        for trials, found in track(thread_map(score, groups), f"{self.name}: scoring", len(groups)):
            scores[trials] = found
        return scores

    def _questioned(self, tests: np.ndarray) -> list[Arrays]:
        views = {index: SideView(self.bench.tests[index], self.bench.band) for index in tests.tolist()}
        found = {index: self.system.represent_questioned(view) for index, view in views.items()}
        if new := [index for index in found if index not in self._moments]:
            self._moments.update(zip(new, self._normalised.cohort_moments([found[i] for i in new]), strict=True))
        return [each | {"moments": self._moments[index]} for index, each in found.items()]

    def facts(self) -> Mapping[str, np.ndarray]:
        return self.system.column_facts([side.alignment for side in self.bench.background])


def _pieces(sides: Sequence[Side]) -> list[Side]:
    """The first piece of every side, then the second, and so on."""
    frames = to_frames(PIECE_SECONDS)
    pieces = [
        side.cut(start, start + frames)
        for start in range(0, MOST_PIECES_OF_A_SIDE * frames, frames)
        for side in sides[:: len(sides) // MOST_PIECES + 1]
        if start == 0 or side.alignment.n_frames - start > frames / 2
    ]
    return [each for each in pieces if has_speech([each])][:MOST_PIECES]
