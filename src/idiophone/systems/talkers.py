"""Whether the parts of a recording clearly come from different people."""

from dataclasses import dataclass

import numpy as np

from idiophone.core.errors import InputError
from idiophone.systems.cosine import unit_rows

WINDOW_FRAMES = 150  # of speech
FEWEST_WINDOWS = 3  # of each talker
LEAST_SHARE = 0.12
MOST_WINDOWS = 2000


class SeveralTalkers(InputError):
    """A recording's parts clearly come from different people."""


@dataclass(frozen=True)
class Split:
    likeness: float  # of the two groups: near 1 for one voice, and near 0 for unrelated ones
    typical_tokens: tuple[int, int]  # where each group is heard most clearly


def best_split(token_vectors: np.ndarray, token_frames: np.ndarray) -> Split | None:
    """Sort a recording's windows into the two groups that differ most, if both would be big enough to judge.

    `token_vectors` (n_tokens, n_features) add up to the embedding, and `token_frames` (n_tokens,) are their lengths.
    """
    ends = token_frames.cumsum()
    size = max(WINDOW_FRAMES, int(ends[-1]) // MOST_WINDOWS)
    firsts = np.unique(np.searchsorted(ends, np.arange(0, ends[-1] - size // 2, size), side="right"))
    if len(firsts) < 2 * FEWEST_WINDOWS:
        return None
    windows = unit_rows(np.add.reduceat(token_vectors, firsts))
    groups = _two_means(windows)
    if min(groups.sum(axis=1)) < max(FEWEST_WINDOWS, LEAST_SHARE * len(windows)):
        return None
    sums, sizes = groups @ windows, groups.sum(axis=1)
    # Mean cosines across and within the groups. A window's own noise drops out of their ratio.
    within = np.maximum((np.vecdot(sums, sums) - sizes) / (sizes * (sizes - 1)), 1e-3)
    likeness = sums[0] @ sums[1] / sizes.prod() / np.sqrt(within.prod())
    first, second = sorted(firsts[(windows @ (sums[0] / sizes[0] - sums[1] / sizes[1])).argsort()[[0, -1]]])
    return Split(float(likeness), (int(first), int(second)))


def _two_means(windows: np.ndarray) -> np.ndarray:
    """(2, n_windows) of ones and zeros, starting from a cut across the windows' main direction."""
    centred = windows - windows.mean(axis=0)
    direction = centred[np.vecdot(centred, centred).argmax()]
    for _ in range(8):
        direction = unit_rows((centred @ direction @ centred)[None])[0]
    side = centred @ direction > 0
    for _ in range(4):
        means = unit_rows(np.stack([side, ~side]).astype(np.float32) @ windows)
        side = windows @ (means[0] - means[1]) > 0
    return np.stack([side, ~side]).astype(np.float32)
