"""Scoring trials among extracted voiceprints, and among recordings, in memory that does not grow with their number."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise, product

import numpy as np
from numpy.typing import ArrayLike

from idiophone.backend.fusion import Scores
from idiophone.backend.normalisation import NormalisedSystem
from idiophone.core.arrays import Cache, LazyList, digest
from idiophone.core.errors import InputError
from idiophone.core.records import Audio, Recording
from idiophone.core.workers import Shared, Workers
from idiophone.corpus.extract import Excerpt, ExcerptSource, Extracted, Stored, by_file, extract
from idiophone.features.fbank import BANDS, Band
from idiophone.io.audio import read_audios
from idiophone.model.model import FUSED, Model
from idiophone.model.scorer import BandScorer, Enrolments, Scorer, enrol
from idiophone.model.voiceprint import Voiceprint, merge_voiceprints
from idiophone.systems.base import Pairs, batches

BLOCK_BYTES = 2**28  # of the voiceprints of the speaker models that are laid out together
BATCH_MODELS, BATCH_TESTS, BATCH_TRIALS = 16, 48, 2**15  # in one task
MIN_ROUND_TESTS = 2048  # recordings whose voiceprints are in the scratch cache at once

BatchScorer = Callable[[Sequence[Voiceprint], Pairs], Scores]
AudioFilter = Callable[[Recording, Audio], Audio]


@dataclass(frozen=True)
class SystemScorer:
    """Gives each system's (n_trials, n_columns) normalised scores in one band."""

    systems: Shared[Mapping[str, NormalisedSystem]]
    band: Band

    def against(self, known: Sequence[Voiceprint], enrolments: Enrolments) -> BatchScorer:
        return BandScorer(self.systems(), self.band, enrolments).scores


@dataclass(frozen=True)
class RatioScorer:
    """Gives a model's (n_trials, 2) bounded and unbounded LLRs in one band, as `FUSED`. A `system` is used alone."""

    model: Shared[Model]
    system: str | None
    band: Band

    def systems(self) -> Mapping[str, NormalisedSystem]:
        model = self.model()
        return {name: model.bands[self.band].systems[name] for name in model.system_names(self.system)}

    def against(self, known: Sequence[Voiceprint], enrolments: Enrolments) -> BatchScorer:
        scorer = Scorer(self.model(), known, self.system)
        scorer.use_enrolments(self.band, enrolments)
        return lambda questioned, pairs: {FUSED: np.column_stack(scorer.log_ratios(questioned, pairs))}


def score_trials(
    scorer: SystemScorer | RatioScorer,
    known: Sequence[Sequence[Stored]],
    tests: Sequence[Stored],
    pairs: Pairs,
    workers: Workers,
    description: str = "Scoring",
) -> Scores:
    """Score one or more pairs of a known speaker, who has some voiceprints, and a test.

    The speakers who take part are all laid out at once, so split a long list with `model_blocks` first.
    """
    used, rows = np.unique(pairs[0], return_inverse=True)
    groups = [[known[index] for index in used[part]] for part in batches(len(used), BATCH_MODELS)]
    parts = list(workers.map(partial(_enrol_batch, scorer), groups, "Preparing speakers"))
    headers = [header for own, _ in parts for header in own]
    enrolments = {name: [model for _, own in parts for model in own[name]] for name in parts[0][1]}
    laid_out = workers.share("speakers", partial(scorer.against, headers, enrolments))
    del parts, enrolments  # the layout is a copy
    order, tasks = np.argsort(pairs[1], kind="stable"), []
    for part in _test_batches(pairs[1][order]):
        needed, positions = np.unique(pairs[1][order[part]], return_inverse=True)
        tasks.append(([tests[index] for index in needed], (rows[order[part]], positions)))
    scored = list(workers.map(partial(_score_batch, scorer, laid_out), tasks, description))
    places = np.argsort(order)
    return {name: np.concatenate([batch[name] for batch in scored])[places] for name in scored[0]}


def model_blocks(known: Sequence[Sequence[Stored]], models: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the indices of trials, given (n_trials,) their `models`, in groups whose models fit in memory together."""
    used, places = np.unique(models, return_inverse=True)
    blocks = np.cumsum([max(stored.n_bytes for stored in known[index]) for index in used]) // BLOCK_BYTES
    return (np.flatnonzero(blocks[places] == block) for block in np.unique(blocks))


def _enrol_batch(
    scorer: SystemScorer | RatioScorer, speakers: Sequence[Sequence[Stored]]
) -> tuple[list[Voiceprint], Enrolments]:
    systems = scorer.systems()
    known = [merge_voiceprints([stored.load(scorer.band, systems) for stored in group]) for group in speakers]
    return [replace(voiceprint, statistics={}) for voiceprint in known], enrol(systems, scorer.band, known)


def _score_batch(
    scorer: SystemScorer | RatioScorer, laid_out: Shared[BatchScorer], batch: tuple[Sequence[Stored], Pairs]
) -> Scores:
    (tests, pairs), systems = batch, scorer.systems()
    return laid_out()([stored.load(scorer.band, systems) for stored in tests], pairs)


def _test_batches(tests: np.ndarray) -> list[slice]:
    """Split trials into runs for one task each, given (n_trials,) their tests in rising order."""
    firsts = np.flatnonzero(np.diff(tests, prepend=-1))[::BATCH_TESTS].tolist()
    edges = [edge for start, end in pairwise([*firsts, len(tests)]) for edge in range(start, end, BATCH_TRIALS)]
    return [slice(start, end) for start, end in pairwise([*edges, len(tests)])]


@dataclass(frozen=True, eq=False)
class ListScores:
    """A model's scores for a list of trials."""

    llrs: np.ndarray  # (n_trials, 2) natural logs, bounded and then unbounded; NaN where a recording failed
    failures: dict[str, str]  # the cause, by recording id
    warnings: list[str]


def score_recordings(
    model: Model,
    system: str | None,
    enrolled: Sequence[Sequence[Recording]],
    tests: Sequence[Recording],
    pairs: Pairs,
    workers: Workers,
    audio_filter: AudioFilter | None = None,
) -> ListScores:
    """Score pairs of a speaker, who has some recordings, and a test, going on past any that cannot be used.

    The enrolled recordings' voiceprints are kept throughout, while those of the other tests come and go in rounds.
    `audio_filter` changes each recording's sound before it is analysed.
    """
    known = dict.fromkeys(row for group in enrolled for row in group)
    recordings = list(known | dict.fromkeys(sorted(tests, key=lambda row: row.path)))
    numbers = {row: number for number, row in enumerate(recordings)}
    members = [[numbers[row] for row in group] for group in enrolled]
    models, tested = pairs[0], np.array([numbers[row] for row in tests], int)[pairs[1]]
    # Every round lays the models out afresh, which is cheap beside reading as many tests.
    rounds = np.maximum(tested - len(known), 0) // max(MIN_ROUND_TESTS, len(members))
    result = ListScores(np.full((len(models), 2), np.nan), {}, [])
    with workers.scratch() as kept:
        run = _ListRun(
            workers.share_value("model", model), system, audio_filter, recordings, members, workers, kept, result
        )
        run.read(kept, np.arange(len(known)), "Enrolling")
        for number in range(n_rounds := rounds.max(initial=-1) + 1):
            trials, step = np.flatnonzero(rounds == number), f" ({number + 1} of {n_rounds})" * int(n_rounds > 1)
            new = np.unique(tested[trials][tested[trials] >= len(known)])
            with workers.scratch() as passing:
                meeting_calls = tested[trials][run.narrow_models()[models[trials]]]
                run.read(passing, new, f"Reading tests{step}", meeting_calls)
                result.llrs[trials] = run.llrs(models[trials], tested[trials])
                run.forget(new)
    return result


@dataclass
class _ListRun:
    """The voiceprints that `score_recordings` has in hand, by the numbers of their recordings."""

    model: Shared[Model]
    system: str | None
    audio_filter: AudioFilter | None
    recordings: Sequence[Recording]
    members: Sequence[Sequence[int]]  # of each speaker model
    workers: Workers
    kept: Cache  # for the enrolled recordings
    result: ListScores
    stored: dict[Band, dict[int, Stored]] = field(default_factory=lambda: {band: {} for band in BANDS})

    def read(self, cache: Cache, numbers: np.ndarray, description: str, narrow: ArrayLike = ()) -> None:
        """Extract recordings in their own band if they are new, and in the narrow one if they are among `narrow`."""
        flags = (~np.isin(numbers, self._usable())).tolist(), np.isin(numbers, narrow).tolist()
        pieces = list(zip([self.recordings[number] for number in numbers], *flags, strict=True))
        files, sources = by_file([piece[0] for piece in pieces]), []
        for file in files:
            excerpts = partial(_whole_recordings, [pieces[index] for index in file], self.audio_filter)
            sources.append(
                ExcerptSource(
                    digest(numbers[file].tolist(), description), self.model, excerpts, self.system, checks=True
                )
            )
        for found, file in zip(extract(sources, cache, self.workers, description), files, strict=True):
            for item, number in zip(found, numbers[file].tolist(), strict=True):
                self._keep(number, item)

    def _keep(self, number: int, item: Extracted | InputError) -> None:
        name = self.recordings[number].id
        if isinstance(item, InputError):
            self.result.failures[name] = str(item)
            self.forget([number])
            return
        for band in item.stored.bands:
            self.stored[band][number] = item.stored
        for doubt in item.doubts:
            self.result.warnings.append(
                f"{name} is scored as one speaker, as the manifest has it, but check it: {doubt}"
            )

    def forget(self, numbers: Iterable[int]) -> None:
        for number, band in product(numbers, BANDS):
            self.stored[band].pop(number, None)

    def _usable(self) -> list[int]:
        return [*self.stored["wide"], *self.stored["narrow"]]

    def _models_among(self, numbers: Iterable[int]) -> np.ndarray:
        """Test whether all of each model's recordings are among these: (n_models,)."""
        present = set(numbers)
        return np.array([present.issuperset(group) for group in self.members], bool)

    def narrow_models(self) -> np.ndarray:
        """Test whether each model can be used, but only in the narrow band: (n_models,)."""
        return self._models_among(self._usable()) & ~self._models_among(self.stored["wide"])

    def _usable_trials(self, models: np.ndarray, tests: np.ndarray) -> np.ndarray:
        return self._models_among(self._usable())[models] & np.isin(tests, self._usable())

    def llrs(self, models: np.ndarray, tests: np.ndarray) -> np.ndarray:
        """Score trials whose recordings have been read, each in the band that it needs: (n_trials, 2)."""
        narrow = self.narrow_models()[models] | ~np.isin(tests, list(self.stored["wide"]))
        # Only a wide-band enrolment that turns out to meet a telephone call is read twice.
        met = narrow & self._usable_trials(models, tests)
        wanted = np.concatenate([tests[met], *(self.members[index] for index in np.unique(models[met]))])
        lacking = np.setdiff1d(wanted, list(self.stored["narrow"]))
        self.read(self.kept, lacking, "Enrolling in the telephone band", lacking)
        llrs, usable = np.full((len(models), 2), np.nan), self._usable_trials(models, tests)
        for band, stored in self.stored.items():
            scorer, trials = (
                RatioScorer(self.model, self.system, band),
                np.flatnonzero(usable & (narrow == (band == "narrow"))),
            )
            known = [[stored[number] for number in group if number in stored] for group in self.members]
            questioned = LazyList(stored.__getitem__, range(len(self.recordings)))
            for block in model_blocks(known, models[trials]):
                pairs = models[trials[block]], tests[trials[block]]
                llrs[trials[block]] = score_trials(scorer, known, questioned, pairs, self.workers)[FUSED]
        return llrs


def _whole_recordings(
    pieces: Sequence[tuple[Recording, bool, bool]], audio_filter: AudioFilter | None, model: Model
) -> Iterator[Excerpt | InputError]:
    """Analyse recordings from one file. Each comes with whether it is wanted in its own band, and in the narrow."""
    for audio, (recording, own, narrow) in zip(read_audios(piece[0] for piece in pieces), pieces, strict=True):
        if isinstance(audio, InputError):
            yield audio
            continue
        try:
            heard = audio_filter(recording, audio) if audio_filter else audio
            analysis = model.analyse(heard if own else replace(heard, one_talker=True), recording)
            wanted = {model.band_for([analysis]) if own else None, "narrow" if narrow else None}
            yield Excerpt(analysis, tuple(band for band in BANDS if band in wanted))
        except InputError as error:
            yield error
