"""Scores measured against those of a cohort of other speakers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from idiophone.core.arrays import Arrays
from idiophone.systems.base import Pairs, PairScorer, System, stacked

LEAST_DEVIATION = 1e-6


def all_pairs(n_enrolments: int, n_probes: int) -> Pairs:
    """Every pair, in the order that reshapes to (n_enrolments, n_probes)."""
    return np.repeat(np.arange(n_enrolments), n_probes), np.tile(np.arange(n_probes), n_enrolments)


def column_moments(scores: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Each column's mean and 1 / deviation over the cohort members that have it: (n_probes, 2, n_columns).

    `scores` is (n_cohort, n_probes, n_columns) and `present` is (n_cohort, n_columns). A column with no spread, as
    when the probe lacks the phone, gets a scale of 0.
    """
    weights = (present / np.maximum(present.sum(axis=0), 1))[:, None]
    mean = (weights * scores).sum(axis=0)
    deviation = np.sqrt((weights * (scores - mean) ** 2).sum(axis=0))
    return np.stack([mean, (deviation > LEAST_DEVIATION) / np.maximum(deviation, LEAST_DEVIATION)], axis=1)


def closest_moments(scores: np.ndarray, n_closest: int) -> np.ndarray:
    """(n_probes, 2): the mean and 1 / deviation of the best totals in (n_cohort, n_probes, n_columns)."""
    closest = np.sort(scores.sum(axis=2), axis=0)[-n_closest:]
    return column_moments(closest[:, :, None], np.ones((len(closest), 1)))[:, :, 0]


@dataclass(frozen=True, eq=False)
class NormalisedSystem:
    """A system with its cohort. Its scores are (n_pairs, n_columns).

    t-norm treats each column alone. Adaptive s-norm measures the total against the closest of the cohort, from
    both sides. It scales a trial's columns alike, and takes the cohort's mean from each by its share of the
    questioned speech, so a column is positive only if it beats what similar voices reach.
    """

    system: System
    cohort: Sequence[Arrays]  # speaker models, each with its "amounts"

    @property
    def kind(self) -> str:
        settings = self.system.settings
        return settings.normalisation or ("s" if settings.scoring == "compensated" else "t")

    @cached_property
    def _against_cohort(self) -> PairScorer:
        return self.system.against(self.cohort)

    def _moments(self, probes: Sequence[Arrays]) -> np.ndarray:
        scores = self._against_cohort(probes, all_pairs(len(self.cohort), len(probes)))
        scores = scores.reshape(len(self.cohort), len(probes), -1)
        if self.kind == "s":
            return closest_moments(scores, self.system.settings.n_closest)
        return column_moments(scores, stacked(self.cohort, "amounts") > 0)

    def enrolments(self, representations: Sequence[Arrays]) -> list[Arrays]:
        enrolments = self.system.enrolments(representations)
        if self.kind != "s":
            return enrolments
        moments = self._moments(self.system.probes(representations))
        return [{**enrolment, "moments": each} for enrolment, each in zip(enrolments, moments, strict=True)]

    def against(self, enrolments: Sequence[Arrays]) -> PairScorer:
        """A scorer that takes the questioned recordings' representations."""
        raw_scores = self.system.against(enrolments)
        enrolled_moments = stacked(enrolments, "moments") if self.kind == "s" else np.empty(0)

        def score(representations: Sequence[Arrays], pairs: Pairs) -> np.ndarray:
            probes = self.system.probes(representations)
            scores = raw_scores(probes, pairs).astype(np.float64)
            if self.kind == "t":
                moments = self._moments(probes)[pairs[1]]
                scores = (scores - moments[:, 0]) * moments[:, 1]
            elif self.kind == "s":
                sides = np.stack([enrolled_moments[pairs[0]], self._moments(probes)[pairs[1]]])
                scores *= sides[:, :, 1:].mean(axis=0)
                amounts = stacked(representations, "amounts")
                shares = amounts / np.maximum(amounts.sum(axis=1, keepdims=True), 1)
                scores -= sides.prod(axis=2).mean(axis=0)[:, None] * shares[pairs[1]]
            return scores

        return score
