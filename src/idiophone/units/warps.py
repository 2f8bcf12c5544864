"""Stretching or squeezing a run of frames to a set length, one coefficient at a time."""

from functools import lru_cache
from typing import Literal

import numpy as np

from idiophone.core.kernels import kernel

Warp = Literal["linear", "sinc", "average", "spline"]


@lru_cache(maxsize=4096)
def warp_matrix(warp: Warp, n_in: int, n_out: int) -> np.ndarray:
    """(n_out, n_in): samples at evenly spaced points from the first frame to the last, or once in the middle."""
    points = np.linspace(0, n_in - 1, n_out) if n_out > 1 else np.array([(n_in - 1) / 2])
    distances = points[:, None] - np.arange(n_in)
    if warp == "average" or n_in == 1:
        weights = np.full((n_out, n_in), 1 / n_in)
    elif warp == "linear":
        weights = np.maximum(0, 1 - np.abs(distances))
    elif warp == "sinc":
        weights = np.sinc(distances)
    else:
        from scipy.interpolate import CubicSpline

        weights = CubicSpline(np.arange(n_in), np.eye(n_in), bc_type="natural")(points)
    return weights.astype(np.float32)


def warp_runs(
    features: np.ndarray, starts: np.ndarray, lengths: np.ndarray, targets: np.ndarray, warp: Warp
) -> np.ndarray:
    """Warp run i, `lengths[i]` frames from `starts[i]`, to `targets[i]` frames: (sum of targets, n_features)."""
    warped = np.zeros((int(targets.sum()), features.shape[1]), np.float32)
    if not len(starts):
        return warped
    if lengths.min() < 1 or starts.min() < 0 or (starts + lengths).max() > len(features):
        raise ValueError("every run needs at least one frame, inside the features")
    base = int(targets.max()) + 1
    shapes, which = np.unique(lengths.astype(np.int64) * base + targets, return_inverse=True)
    matrices = [warp_matrix(warp, *divmod(shape, base)).ravel() for shape in shapes.tolist()]
    offsets = np.cumsum([0, *map(len, matrices)])[which]
    runs = np.column_stack([starts, lengths, targets, offsets]).astype(np.int64)
    _apply(np.ascontiguousarray(features, np.float32), runs, np.concatenate(matrices), warped)
    return warped


@kernel
def _apply(features: np.ndarray, runs: np.ndarray, weights: np.ndarray, warped: np.ndarray) -> None:
    row = 0
    for run in range(runs.shape[0]):
        start, length, at = runs[run, 0], runs[run, 1], runs[run, 3]
        for _ in range(runs[run, 2]):
            for frame in range(start, start + length):
                weight = weights[at]
                at += 1
                if weight != 0:
                    for feature in range(features.shape[1]):
                        warped[row, feature] += weight * features[frame, feature]
            row += 1
