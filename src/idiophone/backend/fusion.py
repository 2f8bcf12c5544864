"""Linear fusion and calibration that know how much speech there was, and how clean.

    log ratio = bias(q) + sum over systems s of gain_s(q) * (sum over columns c of weight_sc * score_sc)

Here q is the trial's `conditions`, the bias is linear in q, and so is the log of each gain. Given q the ratio is a
sum, so the parts that users see add up to it exactly.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from idiophone.features.quality import Quality
from idiophone.systems.base import Pairs

Scores = Mapping[str, np.ndarray]  # for each system, (n_trials, n_columns)
USUAL_SECONDS, USUAL_CONTRAST_DB = 5.0, 8.0  # products of conditions are taken about these
MOST_USEFUL_SNR_DB = 40.0
CONDITION_RIDGE = 1e-4
WEIGHT_RIDGE = 3e-3


def _numbers(quality: Quality) -> tuple[float, ...]:
    snr_db = min(quality.snr_db, MOST_USEFUL_SNR_DB)
    return quality.speech_seconds, snr_db, quality.contrast_db, quality.band == "narrow"


def conditions(known: Sequence[Quality], questioned: Sequence[Quality], pairs: Pairs) -> np.ndarray:
    """(n_trials, n_conditions): how much speech the two sides have, how clean it is, and how they differ in that."""
    first, second = (np.array([_numbers(each) for each in side]) for side in (known, questioned))
    seconds, snrs, contrasts, narrow = np.stack([first[pairs[0]], second[pairs[1]]]).transpose(2, 0, 1)
    amount, contrast = -np.log((1 / seconds).sum(axis=0) * USUAL_SECONDS), contrasts.min(axis=0) - USUAL_CONTRAST_DB
    gaps = np.ptp([np.log(seconds), snrs, contrasts, narrow], axis=1)
    return np.column_stack([amount, amount**2, snrs.min(axis=0), contrast, amount * contrast, *gaps])


@dataclass(frozen=True, eq=False)
class Fusion:
    weights: Mapping[str, np.ndarray]  # for each system, (n_columns,)
    coefficients: np.ndarray  # (n_systems + 1, n_conditions + 1): each log gain, then the bias
    condition_range: np.ndarray  # (2, n_conditions) what training covered; nothing is extrapolated past it
    bounds: tuple[float, float] = (-np.inf, np.inf)  # the natural-log ratios that the training trials support

    def parts(self, scores: Scores, conditions: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """What each of `scores` adds to the natural-log ratio, and the (n_trials,) bias."""
        terms = _design(conditions, self.condition_range) @ self.coefficients.T
        gains = np.exp(terms[:, :-1, None])
        parts = {name: gains[:, i] * scores[name] * weights for i, (name, weights) in enumerate(self.weights.items())}
        return parts, terms[:, -1]

    def unbounded(self, scores: Scores, conditions: np.ndarray) -> np.ndarray:
        """(n_trials,) natural-log ratios, for ranking. Clip them to `bounds` before reporting them."""
        parts, bias = self.parts(scores, conditions)
        return bias + sum(part.sum(axis=1) for part in parts.values())


def _design(conditions: np.ndarray, condition_range: np.ndarray) -> np.ndarray:
    """(n_trials, n_conditions + 1): 1, then each condition scaled from -1 to 1."""
    low, high = condition_range
    scaled = (2 * np.clip(conditions, low, high) - low - high) / np.maximum(high - low, 1e-9)
    return np.column_stack([np.ones(len(conditions)), scaled])


def fit_fusion(scores: Scores, conditions: np.ndarray, targets: np.ndarray, importance: np.ndarray) -> Fusion:
    """Minimise Cllr over (n_trials,) trials, each counted by its `importance`, with column weights held near 1."""
    from scipy.optimize import minimize
    from scipy.special import expit

    condition_range = np.percentile(conditions, [0.2, 99.8], axis=0)
    design = _design(conditions, condition_range)
    shares = importance / np.where(targets, importance[targets].sum(), importance[~targets].sum()) / 2
    signs = np.where(targets, -1.0, 1.0)
    spreads = [max(each.sum(axis=1)[~targets].std(), 1e-9) for each in scores.values()]
    tables = [(each / spread).astype(np.float32) for each, spread in zip(scores.values(), spreads, strict=True)]
    shape = (len(tables) + 1, design.shape[1])
    edges = np.cumsum([shape[0] * shape[1], *(table.shape[1] for table in tables)])
    ridge = np.full(edges[-1], WEIGHT_RIDGE)
    ridge[: edges[0]] = np.tile([1e-4, *[CONDITION_RIDGE] * (shape[1] - 1)], shape[0])

    def unpack(values: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        coefficients, *changes = np.split(values, edges[:-1])
        return coefficients.reshape(shape), [1 + change for change in changes]

    def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
        coefficients, weights = unpack(values)
        terms = coefficients @ design.T
        gains = np.exp(np.minimum(terms[:-1], 20))
        totals = gains * [table @ each.astype(np.float32) for table, each in zip(tables, weights, strict=True)]
        errors = signs * (totals.sum(axis=0) + terms[-1])
        slopes = shares * signs * expit(errors)
        gradient = [(np.vstack([totals * slopes, slopes]) @ design).ravel()]
        gradient += [(slopes * gain).astype(np.float32) @ table for gain, table in zip(gains, tables, strict=True)]
        return shares @ np.logaddexp(0, errors) + ridge @ values**2 / 2, np.concatenate(gradient) + ridge * values

    best = minimize(cost, np.zeros(edges[-1]), jac=True, method="L-BFGS-B", options={"maxiter": 300, "ftol": 1e-8})
    coefficients, weights = unpack(best.x)
    coefficients[:-1, 0] -= np.log(spreads)
    return Fusion(dict(zip(scores, weights, strict=True)), coefficients, condition_range)
