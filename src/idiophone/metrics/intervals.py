"""Bootstrap confidence intervals for the measures, from resampling speakers.

Trials that share a speaker are not independent, so resampling trials would give intervals that are too narrow. Here
speakers are drawn with replacement. A trial within one speaker counts as often as that speaker was drawn, and a trial
between two counts the product of their draws.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from idiophone.core.errors import InputError
from idiophone.core.terminal import track
from idiophone.core.workers import thread_map
from idiophone.metrics.detection import DEFAULT_COSTS, Costs, Detection, Measures, measure

FIGURES = ("eer", "min_dcf", "actual_dcf", "cllr", "min_cllr", "misleading_targets", "misleading_nontargets")


@dataclass(frozen=True)
class Interval:
    """A figure on the trials as they are, and the percentile interval of its resamples."""

    estimate: float
    lower: float
    upper: float


def intervals(
    scores: ArrayLike,
    targets: ArrayLike,
    enrolment_speakers: ArrayLike,
    test_speakers: ArrayLike,
    *,
    costs: Costs = DEFAULT_COSTS,
    level: float = 0.95,
    n_resamples: int = 1000,
    seed: int = 0,
) -> dict[str, Interval]:
    """Bootstrap an interval for each of `FIGURES`. All four arrays are (n_trials,); speakers are names or numbers."""
    _check_level(level)
    speakers = enrolment_speakers, test_speakers
    return _summarise(_resample([Detection(scores, targets)], speakers, costs, n_resamples, seed)[:, 0], level)


def paired_intervals(
    first_scores: ArrayLike,
    second_scores: ArrayLike,
    targets: ArrayLike,
    enrolment_speakers: ArrayLike,
    test_speakers: ArrayLike,
    *,
    ratio: bool = False,
    costs: Costs = DEFAULT_COSTS,
    level: float = 0.95,
    n_resamples: int = 1000,
    seed: int = 0,
) -> dict[str, Interval]:
    """Bootstrap the first system's figures less the second's, or with `ratio` over them, on the same resamples.

    Equal figures differ by 0 and have a ratio of 1, even when both are 0 or infinite.
    """
    _check_level(level)
    systems = [Detection(first_scores, targets), Detection(second_scores, targets)]
    first, second = _resample(systems, (enrolment_speakers, test_speakers), costs, n_resamples, seed).swapaxes(0, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        contrasts = first / second if ratio else first - second
    return _summarise(np.where(first == second, float(ratio), contrasts), level)


def validation_intervals(log_lrs: np.ndarray, speakers: np.ndarray) -> dict[str, Interval]:
    """Bootstrap 95% intervals from (2, n_trials) speakers, and raise their upper ends to the `unseen_errors`."""
    found, limits = intervals(log_lrs, speakers[0] == speakers[1], *speakers), unseen_errors(speakers)
    return {name: replace(own, upper=max(own.upper, limits.get(name, 0))) for name, own in found.items()}


def unseen_errors(speakers: np.ndarray, level: float = 0.95) -> dict[str, float]:
    """Compute the figures that so few people cannot rule out, even if none of their (2, n_trials) trials went wrong.

    Resampling finds no error that the sample lacks. So this takes the exact binomial limit for no failure among the
    speakers, and that among the pairs of speakers, and measures a system that fails for just those shares.
    """
    codes = np.unique(speakers, return_inverse=True)[1].reshape(2, -1)
    first, second = np.unique(np.sort(codes, axis=0), axis=1)
    misses, false_accepts = 1 - ((1 - level) / 2) ** (1 / np.array([np.sum(first == second), np.sum(first != second)]))
    weights = [misses, 1 - misses, 1 - false_accepts, false_accepts]
    failing = measure([-1, 1, -1, 1], [True, True, False, False], weights=weights)
    names = ("eer", "min_cllr", "misleading_targets", "misleading_nontargets")
    return {name: getattr(failing, name) for name in names} | {"cllr": failing.min_cllr}


def _check_level(level: float) -> None:
    if not 0 < level < 1:
        raise InputError(f"an interval's level must lie between 0 and 1, not {level}")


def _resample(
    systems: Sequence[Detection], speakers: tuple[ArrayLike, ArrayLike], costs: Costs, n_resamples: int, seed: int
) -> np.ndarray:
    """Return (1 + n_usable_resamples, n_systems, n_figures). The first row is of the trials as they are."""
    if n_resamples < 1:
        raise InputError(f"an interval needs at least one resample, not {n_resamples}")
    n_trials = sum(len(side.trials) for side in systems[0].sides)
    if any(np.shape(names) != (n_trials,) for names in speakers):
        raise InputError(f"each of the {n_trials} trials needs one enrolment speaker and one test speaker")
    names, numbers = np.unique(np.concatenate(speakers), return_inverse=True)
    n_speakers = len(names)
    if n_speakers < 3:
        raise InputError(f"resampling needs at least 3 speakers, but the trials have {n_speakers}")
    enrolled, tested = numbers.reshape(2, n_trials)
    tested = np.where(tested == enrolled, n_speakers, tested)  # an extra speaker, who is always drawn once
    pairs = [[(enrolled[side.trials], tested[side.trials]) for side in system.sides] for system in systems]

    def figures(draws: np.ndarray) -> list[list[float]] | None:
        draws = np.append(draws, 1.0)
        rows = []
        for system, sides in zip(systems, pairs, strict=True):
            same, different = (draws.take(one) * draws.take(other) for one, other in sides)
            if not same.any() or not different.any():
                return None
            rows.append(_figures(system.reweigh(same, different, costs)))
        return rows

    random = np.random.default_rng(seed)
    draws = (
        np.bincount(random.integers(n_speakers, size=n_speakers), minlength=n_speakers) for _ in range(n_resamples)
    )
    estimates = [_figures(system.measure(costs)) for system in systems]
    usable = [rows for rows in track(thread_map(figures, draws), "Resampling speakers", n_resamples) if rows]
    if 2 * len(usable) < n_resamples:
        raise InputError("too few speakers have both kinds of trial: most resamples lack one kind")
    return np.array([estimates, *usable])


def _figures(measures: Measures) -> list[float]:
    return [getattr(measures, name) for name in FIGURES]


def _summarise(figures: np.ndarray, level: float) -> dict[str, Interval]:
    # Taking the nearest resample outwards, and not interpolating, keeps infinite figures from turning into NaN.
    lower = np.quantile(figures[1:], (1 - level) / 2, axis=0, method="lower")
    upper = np.quantile(figures[1:], (1 + level) / 2, axis=0, method="higher")
    rows = np.column_stack([figures[0], lower, upper]).tolist()
    return {name: Interval(*row) for name, row in zip(FIGURES, rows, strict=True)}
