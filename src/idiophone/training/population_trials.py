"""The scored trials among a user's speakers in one band, and folds that leave both speakers of a trial out."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self

import numpy as np

from idiophone.backend.conditions import Sides, conditions
from idiophone.backend.fusion import Fusion, Scores
from idiophone.backend.normalisation import NormalisedSystem
from idiophone.features.spectrogram import Band
from idiophone.model.voiceprint import Voiceprint
from idiophone.training.calibration import FAMILY_WEIGHTS, TrialSet, make_trials, score_trials
from idiophone.training.case_excerpts import Excerpt
from idiophone.training.survey import ROLES


@dataclass(frozen=True, eq=False)
class PopulationTrials:
    band: Band
    voiceprints: Sequence[Voiceprint]
    owners: np.ndarray  # (n_voiceprints,) the name of each one's speaker
    trials: TrialSet
    conditions: np.ndarray  # (n_trials, n_conditions)
    scores: Scores

    def __len__(self) -> int:
        return len(self.trials.targets)

    @property
    def has_both_kinds(self) -> bool:
        return bool(self.trials.targets.any() and not self.trials.targets.all())

    @property
    def speakers(self) -> np.ndarray:
        """(2, n_trials) the names of the known and of the questioned speakers."""
        return self.owners[np.array(self.trials.pairs)]

    def where(self, rows: np.ndarray) -> Self:
        scores = {name: each[rows] for name, each in self.scores.items()}
        return replace(self, trials=self.trials.where(rows), conditions=self.conditions[rows], scores=scores)

    def without(self, speakers: Collection[str]) -> Self:
        absent = np.isin(self.owners, list(speakers))
        return self.where(~absent[self.trials.pairs[0]] & ~absent[self.trials.pairs[1]])

    def scored(self, systems: Mapping[str, NormalisedSystem]) -> Self:
        """With the scores of these systems too."""
        if not systems or not len(self):
            return self
        found = score_trials(systems, self.band, self.voiceprints, self.trials.pairs)
        return replace(self, scores={**self.scores, **found})

    def log_ratios(self, fusion: Fusion) -> np.ndarray:
        """(n_trials,) unbounded."""
        return fusion.unbounded(self.scores, self.conditions)

    def folds(self, speakers: Sequence[str], n_folds: int) -> Iterator[tuple[set[str], np.ndarray]]:
        """Sets of `speakers` to leave out, each with the trials that lie among them. Every trial is in just one.

        A trial within one fold also leaves out the next. Otherwise the same-speaker trials would all be fitted on
        more speakers than most others are, and so would be scored differently for their label.
        """
        fold_of = {speaker: index % n_folds for index, speaker in enumerate(speakers)}
        first, second = np.array([fold_of.get(each, -1) for each in self.owners])[np.array(self.trials.pairs)]
        second = np.where(first == second, (first + 1) % n_folds, second)
        for pair in combinations(range(n_folds), 2):
            rows = np.flatnonzero((np.minimum(first, second) == pair[0]) & (np.maximum(first, second) == pair[1]))
            if len(rows):
                yield {speaker for speaker in speakers if fold_of[speaker] in pair}, rows


def population_trials(excerpts: Sequence[Excerpt], band: Band, is_only_band: bool) -> PopulationTrials:
    """The trials that would be compared in this band, of a known-like excerpt against a questioned-like one."""
    usable = [each for each in excerpts if band in each.example.bands]
    examples = [each.example for each in usable]
    qualities = [each.voiceprint.quality for each in examples]
    own = np.array([is_only_band or each.band == band for each in qualities], bool)
    known, questioned = (np.array([role in each.roles for each in usable], bool) for role in ROLES)
    allowed = (own[:, None] | own) & known[:, None] & questioned
    # Where two excerpts could swap sides, that is one trial: either way round, but not both.
    rng = np.random.default_rng(0)
    rank = rng.permutation(len(usable))
    allowed &= ~allowed.T | (rank[:, None] < rank)
    owners = np.array([each.speaker for each in usable], str)
    voiceprints = [each.voiceprint for each in examples]
    if not allowed.any():
        empty = np.empty(0, int)
        nothing = TrialSet((empty, empty), empty.astype(bool), empty, empty, empty.astype(bool))
        return PopulationTrials(band, voiceprints, owners, nothing, empty, {})
    # Lookalikes are simulated here only for a pretrained network.
    trials, sides = make_trials(examples, FAMILY_WEIGHTS[band, True], allowed, rng), Sides(voiceprints)
    return PopulationTrials(band, voiceprints, owners, trials, conditions(sides, sides, trials.pairs), {})
