"""Fusion and calibration: from the systems' scores to a natural-log likelihood ratio (LLR), by minimising Cllr.

    LLR = bias(q) + sum over systems s of gain_s(q) * (sum over columns c of weight_sc * score_sc - centre_s(q))

Here q is the trial's conditions. The bias, the centres and the log of each gain are linear in q. Gains and weights are
positive, so at given q the LLR rises with every score. It is a sum, so the parts that users see add up to it exactly.

`fit_fusion` fits all of that, as one regression. `fit_scales` recalibrates it on a few speakers, and
`fit_neural_fusion` fits the papers' fusions, which know no conditions.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import pairwise
from typing import Literal

import numpy as np

from idiophone.systems.base import batches

Scores = Mapping[str, np.ndarray]  # for each system, (n_trials, n_columns)
# From a cost's (n_trials,) first and second derivatives in the LLRs to its gradient and Hessian in the parameters.
ChainRule = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
LlrModel = Callable[[np.ndarray], tuple[np.ndarray, ChainRule]]  # from parameters to (n_trials,) LLRs
# The deviations of the normal priors: on a gain's log or the bias, and on what a condition or a column does to those.
LEVEL_DEVIATION, EFFECT_DEVIATION = 3.0, 1.0
CENTRE_DEVIATION = 1.0  # in deviations of the non-targets' scores
MAX_LOG_GAIN = 20  # so that a wild step cannot overflow
GRADIENT_TOLERANCE = 1e-9
MIN_CURVATURE = 1e-15  # less would give subnormal floats, which are slow
HESSIAN_BLOCK = 2048  # trials at a time, whose Jacobian fits the processor's cache

MIN_SCALE = 1e-3
SCALE_DEVIATION, OFFSET_DEVIATION = 1.0, 5.0  # of the priors, which decide when no trial is in doubt

FusionKind = Literal["perceptron", "network", "sum"]
N_HIDDEN = 7
NEURAL_RIDGES = {"perceptron": 1e-2, "network": 1e-3}  # beside the mean loss; a few hundred targets are soon overfitted
MAX_NEURAL_STEPS = 100


@dataclass(frozen=True, eq=False)
class Fusion:
    weights: Mapping[str, np.ndarray]  # for each system, (n_columns,)
    coefficients: np.ndarray  # (n_systems + 1, n_conditions + 1): each log gain, then the bias
    centres: np.ndarray  # (n_systems, n_conditions + 1): what the conditions alone add to each system's total
    condition_range: np.ndarray  # (2, n_conditions) what training covered; nothing is extrapolated past it
    bounds: tuple[float, float] = (-np.inf, np.inf)  # the LLRs that the training trials support

    def parts(self, scores: Scores, conditions: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Return what each system's (n_trials, n_columns) scores add to the LLR, and the (n_trials,) offset."""
        design = design_matrix(conditions, self.condition_range)
        gains = np.exp(design @ self.coefficients[:-1].T)
        parts = {name: gains[:, [i]] * scores[name] * weights for i, (name, weights) in enumerate(self.weights.items())}
        return parts, design @ self.coefficients[-1] - np.vecdot(gains, design @ self.centres.T)

    def unbounded(self, scores: Scores, conditions: np.ndarray) -> np.ndarray:
        """Compute (n_trials,) LLRs, for ranking. Clip them to `bounds` before reporting them."""
        parts, offset = self.parts(scores, conditions)
        return offset + sum(part.sum(axis=1) for part in parts.values())


def design_matrix(conditions: np.ndarray, condition_range: np.ndarray) -> np.ndarray:
    """Make (n_trials, n_conditions + 1): a constant 1, then each condition scaled from -1 to 1."""
    low, high = condition_range
    places = (2 * np.clip(conditions, low, high) - low - high) / np.maximum(high - low, 1e-9)
    return np.column_stack([np.ones(len(conditions)), places])


def cllr_weights(targets: np.ndarray, importance: np.ndarray) -> np.ndarray:
    """Weigh (n_trials,) by their importance, so that targets and non-targets each add up to a half."""
    return importance / np.where(targets, importance[targets].sum(), importance[~targets].sum()) / 2


def _as_speakers(targets: np.ndarray, importance: np.ndarray, n_speakers: int) -> np.ndarray:
    """Weigh trials against a prior. However many they are, they are only as much evidence as their speakers."""
    return 4 * n_speakers * cllr_weights(targets, importance)


def minimise_cllr(
    model: LlrModel,
    targets: np.ndarray,
    shares: np.ndarray,
    prior: np.ndarray,
    ridges: np.ndarray | float,
    minima: np.ndarray | None = None,
) -> np.ndarray:
    """Find the parameters with the least cross-entropy over (n_trials,) trials, each weighed by its share.

    They start at (n_parameters,) `prior`, and `ridges` pull them back to it. None goes below its `minima`.
    Newton's method is needed: the cost is so flat in some directions that L-BFGS stops wherever rounding takes it.
    """
    from scipy.optimize import Bounds, minimize
    from scipy.special import expit

    signs = np.where(targets, -1.0, 1.0)

    @lru_cache(maxsize=1)  # SciPy asks for the Hessian apart from the rest
    def evaluate(*values: float) -> tuple[float, np.ndarray, np.ndarray]:
        llrs, chain_rule = model(np.array(values))
        errors, moves = expit(signs * llrs), values - prior
        gradient, hessian = chain_rule(
            shares * signs * errors, shares * np.maximum(errors * (1 - errors), MIN_CURVATURE)
        )
        loss = shares @ np.logaddexp(0, signs * llrs) + ridges * moves @ moves / 2
        return loss, gradient + ridges * moves, hessian + ridges * np.eye(len(prior))

    options = {"gtol": GRADIENT_TOLERANCE}
    if minima is None:
        solver = {"method": "trust-exact", "hess": lambda values: evaluate(*values)[2], "options": options}
    else:  # SciPy's Newton methods take no bounds, and the few parameters that have them do not need one
        solver = {"method": "L-BFGS-B", "bounds": Bounds(minima), "options": options | {"ftol": 0}}
    return minimize(lambda values: evaluate(*values)[:2], prior, jac=True, **solver).x


def gained_sum(tables: Sequence[np.ndarray], design: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, ChainRule]:
    """Compute the fusion as an `LlrModel`, for (n_trials, n_columns) tables and an (n_trials, n_terms) design.

    `values` are the (n_tables + 1, n_terms) coefficients of the log gains and the bias. Then come, for each table,
    the logs of its (n_columns,) weights and the (n_terms,) coefficients of its centre.
    """
    n_terms, n_coefficients = design.shape[1], (len(tables) + 1) * design.shape[1]
    edges = np.cumsum([n_coefficients, *(table.shape[1] + n_terms for table in tables)])
    insides = [slice(start, end) for start, end in pairwise(edges)]
    terms = values[:n_coefficients].reshape(-1, n_terms) @ design.T
    gains = np.exp(np.minimum(terms[:-1], MAX_LOG_GAIN))
    log_weights, centres = zip(*(np.split(values[own], [-n_terms]) for own in insides), strict=True)
    tables = [table * np.exp(np.minimum(own, MAX_LOG_GAIN)) for table, own in zip(tables, log_weights, strict=True)]
    totals = gains * ([table.sum(axis=1) for table in tables] - np.array(centres) @ design.T)

    def chain_rule(slopes: np.ndarray, curvatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gradient, hessian = np.zeros(len(values)), np.zeros((len(values), len(values)))
        for rows in batches(len(design), HESSIAN_BLOCK):
            by_gain = [total[rows, None] * design[rows] for total in totals]
            by_inside = [
                gain[rows, None] * np.hstack([table[rows], -design[rows]])
                for gain, table in zip(gains, tables, strict=True)
            ]
            jacobian, sloped = np.hstack([*by_gain, design[rows], *by_inside]), design[rows].T * slopes[rows]
            gradient += slopes[rows] @ jacobian
            # Rounding in the Hessian changes the path, and not where it ends.
            weighed = np.multiply(jacobian, np.sqrt(curvatures[rows, None]), dtype=np.float32)
            hessian += weighed.T @ weighed
            for index, own in enumerate(insides):  # the LLR's own second derivatives
                gain, mixed = slice(index * n_terms, (index + 1) * n_terms), sloped @ by_inside[index]
                hessian[gain, gain] += sloped @ by_gain[index]
                weights = np.arange(own.start, own.stop - n_terms)
                hessian[weights, weights] += mixed[0, :-n_terms]  # the design's first term is 1
                hessian[gain, own] += mixed
                hessian[own, gain] += mixed.T
        return gradient, hessian

    return totals.sum(axis=0) + terms[-1], chain_rule


def fit_fusion(
    scores: Scores,
    conditions: np.ndarray,
    targets: np.ndarray,
    importance: np.ndarray,
    n_speakers: int,
    earlier: Fusion | None = None,
) -> Fusion:
    """Minimise Cllr over (n_trials,) trials among `n_speakers`, each counted by its `importance`.

    Priors hold the columns' weights near 1, and what the conditions do near 0. With an `earlier` fusion, the conditions
    are held near what they do there. So a population that never shares its words, say, keeps that allowance.
    """
    condition_range = np.percentile(conditions, [0, 100], axis=0) if earlier is None else earlier.condition_range
    design = design_matrix(conditions, condition_range)
    spreads = [max(table.sum(axis=1)[~targets].std(), 1e-9) for table in scores.values()]
    tables = [
        np.divide(table, spread, dtype=np.float64) for table, spread in zip(scores.values(), spreads, strict=True)
    ]
    start, centres = np.zeros((len(tables) + 1, n_terms := design.shape[1])), np.zeros((len(tables), n_terms))
    if earlier is not None:
        # Centres are in deviations of the scores, so a system that is new can take the others' mean of those too.
        known = dict(zip(earlier.weights, np.stack([earlier.coefficients[:-1], earlier.centres], axis=1), strict=True))
        usual: np.ndarray = np.mean([*known.values()], axis=0)
        gains, centres = np.stack([known.get(name, usual) for name in scores], axis=1)
        for row, (name, spread) in enumerate(zip(scores, spreads, strict=True)):
            if name in known:  # its scores keep their scale, though these trials may spread less
                centres[row] /= earlier.weights[name].mean() * spread
        start[:, 1:] = np.vstack([gains, earlier.coefficients[-1]])[:, 1:]
    outside = np.full(start.shape, EFFECT_DEVIATION)
    outside[:, 0] = LEVEL_DEVIATION
    priors, deviations = [start.ravel()], [outside.ravel()]
    for table, centre in zip(tables, centres, strict=True):
        priors += [np.zeros(table.shape[1]), centre]
        deviations += [np.full(table.shape[1], EFFECT_DEVIATION), np.full(n_terms, CENTRE_DEVIATION)]
    ridges = np.concatenate(deviations) ** -2 / _as_speakers(targets, importance, n_speakers).sum()
    model, shares = partial(gained_sum, tables, design), cllr_weights(targets, importance)
    best = minimise_cllr(model, targets, shares, np.concatenate(priors), ridges)
    coefficients, *insides = np.split(best, np.cumsum([len(part) for part in priors[:-1]]))
    coefficients = coefficients.reshape(start.shape)
    # The gains take over the weights' means, so that each total, like its centre, is in the non-targets' deviations.
    weights = [np.exp(own) for own in insides[::2]]
    means = np.array([own.mean() for own in weights])
    coefficients[:-1, 0] += np.log(means)
    scaled = {name: own / own.mean() / spread for name, own, spread in zip(scores, weights, spreads, strict=True)}
    return Fusion(scaled, coefficients, np.array(insides[1::2]) / means[:, None], condition_range)


def fit_scales(
    llrs: np.ndarray, targets: np.ndarray, importance: np.ndarray, n_speakers: int
) -> tuple[np.ndarray, float]:
    """Fit the (n_fusions,) scales and the offset that minimise the Cllr of a sum of (n_trials, n_fusions) LLRs.

    A few speakers are often separated perfectly, and plain logistic regression then sends the scale to infinity. So
    priors hold the result near the mean of the inputs, against trials that weigh as much as their speakers do.
    """
    n_fusions = llrs.shape[1]
    design = np.column_stack([llrs, np.ones(len(targets))])
    shares = _as_speakers(targets, importance, n_speakers)
    prior = np.r_[np.full(n_fusions, 1 / n_fusions), 0]
    precisions = np.r_[np.full(n_fusions, SCALE_DEVIATION), OFFSET_DEVIATION] ** -2

    def chain_rule(slopes: np.ndarray, curvatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return slopes @ design, design.T * curvatures @ design

    minima = np.r_[np.full(n_fusions, MIN_SCALE), -np.inf]
    best = minimise_cllr(lambda values: (design @ values, chain_rule), targets, shares, prior, precisions, minima)
    return best[:-1], float(best[-1])


def combine_fusions(fusions: Sequence[Fusion], scales: np.ndarray, offset: float) -> Fusion:
    """Make the unbounded fusion whose LLR is `offset` plus each scale times that of its fusion.

    The fusions must be of different systems, and share a range of conditions.
    """
    gains = [fusion.coefficients[:-1].copy() for fusion in fusions]
    for gain, scale in zip(gains, scales, strict=True):
        gain[:, 0] += np.log(scale)
    bias = scales @ np.array([fusion.coefficients[-1] for fusion in fusions])
    bias[0] += offset
    weights = {name: own for fusion in fusions for name, own in fusion.weights.items()}
    arrays = {"coefficients": np.vstack([*gains, bias]), "centres": np.vstack([fusion.centres for fusion in fusions])}
    return replace(fusions[0], weights=weights, bounds=Fusion.bounds, **arrays)


def restrict_fusion(fusion: Fusion, names: Sequence[str]) -> Fusion:
    """Drop from a fusion the systems that are not in `names`."""
    rows = [row for row, name in enumerate(fusion.weights) if name in names]
    weights = {name: own for name, own in fusion.weights.items() if name in names}
    return replace(fusion, weights=weights, coefficients=fusion.coefficients[[*rows, -1]], centres=fusion.centres[rows])


def gaussian_fusion(name: str, scores: np.ndarray, targets: np.ndarray, like: Fusion) -> Fusion:
    """Calibrate a new system's (n_trials, n_columns) scores roughly, as two normals with one variance.

    It ignores the conditions, but has those of `like`, so that the two can be combined.
    """
    same, different = scores[targets].sum(axis=1), scores[~targets].sum(axis=1)
    gain = max((same.mean() - different.mean()) / max((same.var() + different.var()) / 2, 1e-12), MIN_SCALE)
    coefficients = np.zeros((2, like.coefficients.shape[1]))
    coefficients[:, 0] = np.log(gain), -gain * (same.mean() + different.mean()) / 2
    return Fusion({name: np.ones(scores.shape[1])}, coefficients, np.zeros_like(coefficients[:1]), like.condition_range)


@dataclass(frozen=True, eq=False)
class NeuralFusion:
    mean: np.ndarray  # (n_inputs,)
    scale: np.ndarray  # (n_inputs,) 1 / deviation
    layers: tuple[tuple[np.ndarray, np.ndarray], ...]  # weights (n_in, n_out) and biases (n_out,)

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        """Fuse (n_trials, n_inputs) to (n_trials,), before the last sigmoid, whose rounding would make ties."""
        values = (scores - self.mean) * self.scale
        for weights, biases in self.layers[:-1]:
            values = 0.5 + 0.5 * np.tanh(0.5 * (values @ weights + biases))
        return (values @ self.layers[-1][0] + self.layers[-1][1])[:, 0]


def fit_neural_fusion(kind: FusionKind, scores: np.ndarray, targets: np.ndarray, seed: int = 0) -> NeuralFusion:
    """Minimise cross-entropy on (n_trials, n_inputs), with both kinds of trial weighing the same. "sum" only adds."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.neural_network import MLPClassifier

    n_inputs = scores.shape[1]
    if kind == "sum":
        return NeuralFusion(np.zeros(n_inputs), np.ones(n_inputs), ((np.ones((n_inputs, 1)), np.zeros(1)),))
    mean, deviation = scores.mean(axis=0), scores.std(axis=0)
    scale = (deviation > 1e-9) / np.maximum(deviation, 1e-9)
    inputs, shares = (scores - mean) * scale, 0.5 / np.where(targets, targets.sum(), (~targets).sum())
    if kind == "perceptron":
        line = LogisticRegression(solver="newton-cholesky").fit(inputs, targets, shares / NEURAL_RIDGES[kind])
        return NeuralFusion(mean, scale, ((line.coef_.T, line.intercept_),))
    network = MLPClassifier(
        (N_HIDDEN,),
        "logistic",
        solver="lbfgs",
        alpha=NEURAL_RIDGES[kind],
        max_iter=MAX_NEURAL_STEPS,
        random_state=abs(seed),
    )
    warnings.filterwarnings("ignore", category=ConvergenceWarning, module="sklearn.neural_network")
    network.fit(inputs, targets, shares)
    return NeuralFusion(mean, scale, tuple(zip(network.coefs_, network.intercepts_, strict=True)))
