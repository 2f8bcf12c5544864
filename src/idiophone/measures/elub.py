"""How large and how small a likelihood ratio the validation trials can support."""

import numpy as np
from numpy.typing import ArrayLike

from idiophone.measures.ranking import rank


def elub_bounds(log_lrs: ArrayLike, targets: ArrayLike) -> tuple[float, float]:
    """The empirical lower and upper bounds (Vergeer et al. 2016) of (n_trials,) natural-log ratios, as natural logs.

    One utterly misleading trial of each kind is added. Each bound is then the threshold, going out from 0, at which
    deciding by the ratios first costs more than ignoring them. So lower <= 0 <= upper, and n trials of one kind
    never support more than about n to 1 against that kind.
    """
    same, different = rank(log_lrs, targets)
    return 0.0 - _upper_bound(-different.scores[::-1], -same.scores[::-1]), _upper_bound(same.scores, different.scores)


def _upper_bound(supported: np.ndarray, opposed: np.ndarray) -> float:
    """Take the rising scores of the trials that high scores should support, and of those that they should not."""
    starts = np.unique(np.r_[0.0, supported[supported > 0], opposed[opposed > 0]])
    hits = (len(supported) - np.searchsorted(supported, starts, side="right")) / (len(supported) + 1)
    false_accepts = (len(opposed) - np.searchsorted(opposed, starts, side="right") + 1) / (len(opposed) + 1)
    # The rates hold from one start to the next. At threshold t the ratios cost 1 - hits + exp(t) * false_accepts,
    # and ignoring them costs 1.
    with np.errstate(divide="ignore"):
        failures = np.maximum(np.log(hits / false_accepts), starts)
    return float(failures[np.argmax(np.r_[failures[:-1] < starts[1:], True])])
