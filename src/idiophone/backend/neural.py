"""The papers' fusions: standardised scores into a perceptron, or into a network with seven hidden nodes."""

import warnings
from dataclasses import dataclass
from typing import Literal

import numpy as np

FusionKind = Literal["perceptron", "network", "sum"]
N_HIDDEN = 7
RIDGE = {"perceptron": 1e-2, "network": 1e-3}  # beside the mean loss; a few hundred targets are soon overfitted
MOST_STEPS = 100


@dataclass(frozen=True, eq=False)
class Fuser:
    mean: np.ndarray  # (n_inputs,)
    scale: np.ndarray  # (n_inputs,) 1 / deviation
    layers: tuple[tuple[np.ndarray, np.ndarray], ...]  # weights (n_in, n_out) and biases (n_out,)

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        """(n_trials,) from (n_trials, n_inputs). It stops before the last sigmoid, whose rounding would make ties."""
        values = (scores - self.mean) * self.scale
        for weights, biases in self.layers[:-1]:
            values = 0.5 + 0.5 * np.tanh(0.5 * (values @ weights + biases))
        return (values @ self.layers[-1][0] + self.layers[-1][1])[:, 0]


def fit_fuser(kind: FusionKind, scores: np.ndarray, targets: np.ndarray, seed: int = 0) -> Fuser:
    """Minimise cross-entropy on (n_trials, n_inputs), with both kinds of trial weighing the same. "sum" only adds."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.neural_network import MLPClassifier

    n_inputs = scores.shape[1]
    if kind == "sum":
        return Fuser(np.zeros(n_inputs), np.ones(n_inputs), ((np.ones((n_inputs, 1)), np.zeros(1)),))
    mean, deviation = scores.mean(axis=0), scores.std(axis=0)
    scale = (deviation > 1e-9) / np.maximum(deviation, 1e-9)
    inputs, shares = (scores - mean) * scale, 0.5 / np.where(targets, targets.sum(), (~targets).sum())
    if kind == "perceptron":
        line = LogisticRegression(solver="newton-cholesky").fit(inputs, targets, shares / RIDGE[kind])
        return Fuser(mean, scale, ((line.coef_.T, line.intercept_),))
    network = MLPClassifier(
        (N_HIDDEN,), "logistic", solver="lbfgs", alpha=RIDGE[kind], max_iter=MOST_STEPS, random_state=abs(seed)
    )
    warnings.filterwarnings("ignore", category=ConvergenceWarning, module="sklearn.neural_network")
    network.fit(inputs, targets, shares)
    return Fuser(mean, scale, tuple(zip(network.coefs_, network.intercepts_, strict=True)))
