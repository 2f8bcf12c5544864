"""Scored trials among speakers whom the systems never met, and the fusions and bounds that are fitted on them."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from idiophone.backend.fusion import (
    Fusion,
    Scores,
    combine_fusions,
    fit_fusion,
    fit_scales,
    gaussian_fusion,
    restrict_fusion,
)
from idiophone.backend.normalisation import NormalisedSystem
from idiophone.backend.quality import QualityMeasures
from idiophone.core.terminal import track
from idiophone.core.workers import Workers, thread_map
from idiophone.corpus.extract import Example
from idiophone.corpus.protocol import WeightedTrials, draw_trials, fold_pairs
from idiophone.corpus.scoring import SystemScorer, score_trials
from idiophone.features.fbank import Band
from idiophone.metrics.detection import elub_bounds
from idiophone.model.model import FUSED

N_BOUND_DRAWS = 25
MAX_WEIGHTED_AMOUNT = 2.0  # which two sides of 44 s have


@dataclass(frozen=True, eq=False)
class BandTrials:
    """Trials among examples in one band, with their quality measures and the scores of any systems."""

    band: Band
    examples: Sequence[Example]
    owners: np.ndarray  # (n_examples,) the name of each one's speaker
    trials: WeightedTrials
    conditions: np.ndarray  # (n_trials, n_conditions)
    scores: Scores

    @classmethod
    def drawn(
        cls,
        examples: Sequence[Example],
        measures: QualityMeasures,
        allowed: Callable[[np.ndarray], np.ndarray],
        rng: np.random.Generator,
    ) -> Self:
        """Draw trials as `draw_trials` does, in the band of `measures`. They have no scores yet."""
        owners = np.array([example.speaker for example in examples], str)
        if not examples:
            empty = np.empty(0, int)
            nothing = WeightedTrials((empty, empty), empty.astype(bool), empty, empty, empty.astype(bool))
            return cls(measures.band, examples, owners, nothing, empty, {})
        trials, sides = draw_trials(examples, allowed, rng), [example.voiceprint for example in examples]
        return cls(measures.band, examples, owners, trials, measures.against(sides)(sides, trials.pairs), {})

    def __len__(self) -> int:
        return len(self.trials.targets)

    @property
    def has_both_kinds(self) -> bool:
        return bool(self.trials.targets.any() and not self.trials.targets.all())

    @property
    def speakers(self) -> np.ndarray:
        """(2, n_trials) the names of the known and of the questioned speakers."""
        return self.owners[np.array(self.trials.pairs)]

    @property
    def n_paired(self) -> int:
        """The number of speakers who have a target trial."""
        return len(np.unique(self.owners[self.trials.pairs[0][self.trials.targets]]))

    def where(self, rows: np.ndarray) -> Self:
        scores = {name: table[rows] for name, table in self.scores.items()}
        return replace(self, trials=self.trials.where(rows), conditions=self.conditions[rows], scores=scores)

    def without(self, speakers: Collection[str]) -> Self:
        absent = np.isin(self.owners, list(speakers))
        return self.where(~absent[self.trials.pairs[0]] & ~absent[self.trials.pairs[1]])

    def scored(self, systems: Mapping[str, NormalisedSystem]) -> Self:
        """Add the scores of these systems."""
        if not systems or not len(self):
            return self
        scorer, stored = SystemScorer(lambda: systems, self.band), [example.stored for example in self.examples]
        known = [[voiceprint] for voiceprint in stored]
        found = score_trials(scorer, known, stored, self.trials.pairs, Workers(), "Scoring held-out trials")
        return replace(self, scores={**self.scores, **found})

    def log_ratios(self, fusion: Fusion) -> np.ndarray:
        """Compute (n_trials,) unbounded LLRs."""
        return fusion.unbounded(self.scores, self.conditions)

    def folds(self, speakers: Sequence[str], n_splits: int) -> Iterator[tuple[set[str], np.ndarray]]:
        """Yield sets of `speakers`, who are those of the trials, to leave out, each with the trials that it tests."""
        splits = {speaker: index % n_splits for index, speaker in enumerate(speakers)}
        sides = np.array([splits.get(owner, -1) for owner in self.owners])[np.array(self.trials.pairs)]
        for left_out, rows in fold_pairs(sides, n_splits):
            yield {speaker for speaker in speakers if splits[speaker] in left_out}, rows


def refit_fusions(trials: BandTrials, names: Sequence[str], earlier: Mapping[str, Fusion]) -> dict[str, Fusion]:
    """Fit a fusion for each of `names`, which is FUSED or one system. Any `earlier` fusions are their priors."""
    # Long trials are few and seldom wrong, so they would otherwise have little say in their own ratios.
    weighted, amounts = trials.trials, trials.conditions[:, QualityMeasures.names.index("amount")]
    importance = weighted.importance * np.exp(amounts.clip(0, MAX_WEIGHTED_AMOUNT))

    def fit(name: str) -> Fusion:
        scores = trials.scores if name == FUSED else {name: trials.scores[name]}
        prior = earlier.get(name, earlier.get(FUSED))
        return fit_fusion(scores, trials.conditions, weighted.targets, importance, trials.n_paired, prior)

    return dict(zip(names, track(thread_map(fit, names), "Calibrating", len(names)), strict=True))


def rescale_fusions(
    trials: BandTrials, names: Sequence[str], earlier: Mapping[str, Fusion], new_system: str | None = None
) -> dict[str, Fusion]:
    """Give each of the `earlier` fusions in `names` just a scale and an offset. A `new_system` joins them."""
    weighted, fusions = trials.trials, {}
    for name in names:
        systems = list(trials.scores) if name == FUSED else [name]
        kept = [system for system in systems if system != new_system]
        starts = [restrict_fusion(earlier[name], kept)] if kept else []
        if new_system and new_system in systems:
            starts.append(gaussian_fusion(new_system, trials.scores[new_system], weighted.targets, earlier[FUSED]))
        log_ratios = np.column_stack([trials.log_ratios(fusion) for fusion in starts])
        scales, offset = fit_scales(log_ratios, weighted.targets, weighted.importance, trials.n_paired)
        fusions[name] = combine_fusions(starts, scales, offset)
    return fusions


def counted_by_speakers(trials: BandTrials) -> BandTrials:
    """Make bounds count each pair of speakers once, since more sessions of a few people are no more people."""
    speakers = np.unique(trials.owners, return_inverse=True)[1]
    first, second = np.sort(speakers[np.array(trials.trials.pairs)], axis=0)
    return replace(trials, trials=replace(trials.trials, session_pairs=first * len(speakers) + second))


def with_bounds(fusions: Mapping[str, Fusion], trials: BandTrials) -> dict[str, Fusion]:
    """Bound each fusion to what these trials support."""
    return {
        name: replace(fusion, bounds=supported_bounds(trials.log_ratios(fusion), trials.trials))
        for name, fusion in fusions.items()
    }


def supported_bounds(log_ratios: np.ndarray, trials: WeightedTrials) -> tuple[float, float]:
    """Find ELUB bounds from one trial for each pair of sessions, since more pieces and copies are no more evidence.

    Easy target trials say nothing of how low a true speaker can score, so the lower bound leaves them out.
    """
    rng, draws = np.random.default_rng(0), []
    for _ in range(N_BOUND_DRAWS):
        order = rng.permutation(len(log_ratios))
        chosen = order[np.unique(trials.session_pairs[order], return_index=True)[1]]
        hard = chosen[~trials.easy[chosen]]
        (lower, _), (_, upper) = (elub_bounds(log_ratios[rows], trials.targets[rows]) for rows in (hard, chosen))
        draws.append((lower, upper))
    lower, upper = np.median(draws, axis=0)
    return float(lower), float(upper)
