"""Scores checked and sorted once, for every measure, curve and resample."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from idiophone.core.errors import InputError


@dataclass(frozen=True, eq=False)
class Side:
    """The target trials, or the non-target trials, in rising order of score."""

    scores: np.ndarray  # (n,) float64
    trials: np.ndarray  # (n,) the place of each in the caller's arrays
    sign: int  # 1 for targets, which should score high, and -1 for non-targets

    @cached_property
    def losses(self) -> np.ndarray:
        """(n,) each trial's part of Cllr, in bits."""
        return log_loss(self.sign * self.scores)

    def share_below(self, thresholds: ArrayLike) -> np.ndarray:
        """The share of these trials that each threshold rejects. A score equal to it is accepted."""
        return np.searchsorted(self.scores, thresholds) / len(self.scores)


def log_loss(log_odds: np.ndarray) -> np.ndarray:
    """Bits lost by giving the truth these natural-log odds."""
    return np.logaddexp(0, -log_odds) / np.log(2)


def rank(scores: ArrayLike, targets: ArrayLike) -> tuple[Side, Side]:
    """The target side and the non-target side of (n_trials,) scores, where `targets` is true for the same speaker."""
    values, labels = np.asarray(scores, np.float64), np.asarray(targets)
    if values.ndim != 1 or labels.shape != values.shape:
        raise InputError(
            f"each trial needs one score and one label, but their shapes are {values.shape} and {labels.shape}"
        )
    if labels.dtype != bool and not np.isin(labels, (0, 1)).all():
        raise InputError("labels must be true or 1 for a target trial, and false or 0 for a non-target trial")
    if (missing := np.flatnonzero(np.isnan(values))).size:
        raise InputError(f"{len(missing)} of {len(values)} scores are NaN, the first in trial {missing[0] + 1}")
    same, different = np.flatnonzero(labels), np.flatnonzero(labels == 0)
    if not len(same) or not len(different):
        raise InputError(
            f"measuring needs both kinds of trial, not {len(same)} target and {len(different)} non-target trials"
        )
    same, different = same[np.argsort(values[same])], different[np.argsort(values[different])]
    return Side(values[same], same, 1), Side(values[different], different, -1)
