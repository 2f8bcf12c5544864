"""From each system's scores by column to fused results, with their measures and intervals.

A fusion, and the choice of its phones, are fitted without the speakers whom they score.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property

import numpy as np

from idiophone.backend.fusion import FusionKind, fit_neural_fusion
from idiophone.core.arrays import Cache, digest
from idiophone.core.errors import InputError
from idiophone.core.workers import thread_map
from idiophone.corpus.protocol import Fold, halves_of, make_folds
from idiophone.experiments.design import TrialList
from idiophone.experiments.recipe import ExperimentRecipe, Result, ResultPair
from idiophone.io.text import located, some
from idiophone.metrics.contrast import undecided_because
from idiophone.metrics.detection import Detection
from idiophone.metrics.intervals import Interval, intervals, paired_intervals


@dataclass(frozen=True, eq=False)
class ColumnScores:
    columns: tuple[str, ...]
    scores: np.ndarray  # (n_trials, n_columns)

    def only(self, kept: Sequence[str]) -> "ColumnScores":
        return ColumnScores(tuple(kept), self.scores[:, [self.columns.index(name) for name in kept]])


@dataclass(frozen=True, eq=False)
class Measured:
    """One result in one condition. Minimum DCF is normalised, as `evaluate` gives it."""

    scores: np.ndarray  # (n_trials,) not calibrated
    eer: Interval
    min_dcf: Interval
    n_inputs: int  # that were fused
    by_column: Mapping[str, tuple[float, float]]  # the EER and minimum DCF of each phone, where they were asked for


@dataclass(frozen=True)
class Contrast:
    """A comparison in one condition: the first result's figures over the second's."""

    comparison: ResultPair
    condition: str
    eer_ratio: Interval
    min_dcf_ratio: Interval
    undecided_because: tuple[str, ...]  # empty if the trials decide which has the lower EER

    @property
    def verdict(self) -> str:
        """What the EERs show, against the direction of the published ones if there are any."""
        first_is_better, published = self.eer_ratio.estimate < 1, self.comparison.published
        if self.undecided_because:
            return "undecided"
        if published is None or published[0] == published[1]:
            return "first is better" if first_is_better else "second is better"
        return "holds" if first_is_better == (published[0] < published[1]) else "reversed"


def rank_columns(scores: np.ndarray, targets: np.ndarray, folds: Sequence[Fold]) -> np.ndarray:
    """Order the columns of (n_trials, n_columns) by rising EER on each fold's training trials: (n_folds, n_columns)."""

    def ranking(fold: Fold) -> np.ndarray:
        eers = [Detection(column, targets[fold.training]).hull().eer for column in scores[fold.training].T]
        return np.argsort(eers, kind="stable")

    return np.array(list(thread_map(ranking, folds)))


def fuse(
    kind: FusionKind, scores: np.ndarray, targets: np.ndarray, folds: Sequence[Fold], inputs: np.ndarray, seed: int = 0
) -> np.ndarray:
    """Fuse (n_trials, n_columns) into (n_trials,), where each fold uses the columns in its row of `inputs`."""

    def fused(number: int) -> np.ndarray:
        fold, chosen = folds[number], scores[:, inputs[number]].astype(np.float64)
        return fit_neural_fusion(kind, chosen[fold.training], targets[fold.training], seed)(chosen[fold.scored])

    result = np.empty(len(scores))
    for fold, found in zip(folds, thread_map(fused, range(len(folds))), strict=True):
        result[fold.scored] = found
    return result


class ConditionResults:
    """Fuses and measures the scores of one condition."""

    def __init__(
        self,
        recipe: ExperimentRecipe,
        name: str,
        listed: TrialList,
        splits: Mapping[str, int],
        tables: Mapping[str, ColumnScores],
        cache: Cache,
    ) -> None:
        self.recipe, self.name, self.targets, self.speakers = recipe, name, listed.targets, listed.speakers
        self.tables = {**tables, **{key: ColumnScores((key,), s[:, None]) for key, s in listed.outside.items()}}
        self.splits, self.cache = halves_of(splits) if recipe.fusion.round_robin == "halves" else splits, cache
        self._key = digest("results", self.targets.tobytes(), self.speakers.tobytes(), self.splits, recipe.seed)

    def _cached(self, compute: Callable[[], object], *depends_on: object) -> np.ndarray:
        parts = [part.tobytes() if isinstance(part, np.ndarray) else part for part in depends_on]
        return self.cache.get(digest(self._key, *parts), lambda: {"values": np.array(compute())})["values"]

    @cached_property
    def folds(self) -> list[Fold]:
        with located(f"{self.recipe.where}: [conditions.{self.name}]"):
            return make_folds(self.speakers, self.splits, self.targets)

    def _offered(self, name: str, result: Result) -> list[ColumnScores]:
        """Select each system's columns that the result may use. A system of one column always gives it."""
        offered = []
        for system in result.systems:
            table = self.tables[system]
            if len(table.columns) > 1:
                if unknown := [phone for phone in result.phones if phone not in table.columns]:
                    raise InputError(f"{self.recipe.where}: [results.{name}]: {system} has no phone {some(unknown)}")
                table = table.only(result.phones or [c for c in table.columns if c not in self.recipe.fusion.without])
            if not table.columns:
                raise InputError(f"{self.recipe.where}: [fusion] `without` leaves {system} no phone")
            offered.append(table)
        return offered

    def _fused(self, result: Result, tables: Sequence[np.ndarray]) -> tuple[np.ndarray, int]:
        """Fuse several (n_trials, n_columns) into (n_trials,), and count the inputs that were used."""
        scores, kind = np.hstack(tables), result.fusion or self.recipe.fusion.kind
        ranked = result.best is not None and any(table.shape[1] > result.best for table in tables)
        if scores.shape[1] == 1 or (kind == "sum" and not ranked):
            return scores.sum(axis=1, dtype=np.float64), scores.shape[1]
        inputs = np.tile(np.arange(scores.shape[1]), (len(self.folds), 1))
        if ranked:
            firsts = np.cumsum([0, *(table.shape[1] for table in tables[:-1])])
            inputs = np.hstack([a + self._ranking(t)[:, : result.best] for a, t in zip(firsts, tables, strict=True)])
        arguments = (kind, scores, self.targets, self.folds, inputs, self.recipe.seed)
        return self._cached(lambda: fuse(*arguments), "fusion", kind, scores, inputs), inputs.shape[1]

    def _ranking(self, scores: np.ndarray) -> np.ndarray:
        return self._cached(lambda: rank_columns(scores, self.targets, self.folds), "ranking", scores)

    def _by_column(self, result: Result, offered: Sequence[ColumnScores]) -> dict[str, tuple[float, float]]:
        if result.each_phone:
            shared = [c for c in offered[0].columns if all(c in table.columns for table in offered)]
            columns = {c: self._fused(result, [table.only([c]).scores for table in offered])[0] for c in shared}
        elif result == Result(result.systems[:1]) and len((table := self.tables[result.systems[0]]).columns) > 1:
            columns = dict(zip(table.columns, table.scores.T, strict=True))
        else:
            return {}
        found = thread_map(lambda scores: Detection(scores, self.targets).measure(), columns.values())
        return {column: (measures.eer, measures.min_dcf) for column, measures in zip(columns, found, strict=True)}

    def _resampled(
        self, resample: Callable[..., dict[str, Interval]], *scores: np.ndarray, **options: bool
    ) -> np.ndarray:
        """Resample the EER and the normalised minimum DCF, each as an Interval's fields: (2, 3)."""
        n_resamples, seed = self.recipe.n_resamples, self.recipe.seed

        def compute() -> list[tuple[float, ...]]:
            found = resample(*scores, self.targets, *self.speakers, n_resamples=n_resamples, seed=seed, **options)
            return [astuple(found[figure]) for figure in ("eer", "min_dcf")]

        with located(f"{self.recipe.where}: [conditions.{self.name}]"):
            return self._cached(compute, "intervals", n_resamples, *scores)

    def measure(self, name: str) -> Measured:
        result = self.recipe.results[name]
        offered = self._offered(name, result)
        scores, n_inputs = self._fused(result, [table.scores for table in offered])
        eer, min_dcf = self._resampled(intervals, scores).tolist()
        return Measured(scores, Interval(*eer), Interval(*min_dcf), n_inputs, self._by_column(result, offered))

    def contrast(self, comparison: ResultPair, measured: Mapping[str, Measured]) -> Contrast:
        first, second = measured[comparison.first].scores, measured[comparison.second].scores
        eer, min_dcf = self._resampled(paired_intervals, first, second, ratio=True).tolist()
        doubts = undecided_because(first, second, self.targets, self.speakers, Interval(*eer), ratio=True)
        return Contrast(comparison, self.name, Interval(*eer), Interval(*min_dcf), doubts)
