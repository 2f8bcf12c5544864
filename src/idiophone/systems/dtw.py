"""Dynamic time warping from each of some tokens to the nearest in each of many sets.

The distance of an n-frame token from an m-frame one is the least sum of Euclidean distances along a path from their
first frames to their last, over n + m. A step that advances both counts twice, so every path has that total weight
(the symmetric form of Sakoe and Chiba 1978).
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from idiophone.core.kernels import kernel

Tokens = tuple[np.ndarray, np.ndarray]  # frames end to end (n_frames, n_features), and lengths (n_tokens,)
LANES = 64  # reference tokens of like length that are warped side by side
BLOCK_FRAMES = 256  # so that a block of distances stays in the cache


def nearest_distances(tokens: Tokens, sets: Sequence[Tokens]) -> np.ndarray:
    """(n_tokens, n_sets) the distance to the nearest token of each set, which is infinite for an empty set."""
    frames, lengths = tokens[0].astype(np.float32), tokens[1].astype(np.int64)
    nearest = np.full((len(lengths), len(sets)), np.inf, np.float32)
    if not len(lengths):
        return nearest
    # |x - y|² is the product of [x, |x|², 1] and [-2y, 1, |y|²].
    expanded = np.column_stack([frames, np.vecdot(frames, frames), np.ones(len(frames), np.float32)])
    edges = np.concatenate([[0], lengths.cumsum()])
    cuts = np.unique([*np.searchsorted(edges, range(0, edges[-1], BLOCK_FRAMES)), len(lengths)]).tolist()
    for references, own_lengths, owners in _side_by_side(sets):
        table = np.empty((3, len(references) + LANES), np.float32)
        for first, end in pairwise(cuts):
            squares = expanded[edges[first] : edges[end]] @ references.T
            _warp(squares, lengths[first:end], own_lengths, owners, table, nearest[first:end])
    return nearest


def _side_by_side(sets: Sequence[Tokens]) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield up to LANES tokens: their frames (longest * LANES, n_features + 2), their lengths and their sets."""
    frames = np.concatenate([each[0] for each in sets], dtype=np.float32)
    lengths = np.concatenate([each[1] for each in sets], dtype=np.int64)
    owners = np.repeat(np.arange(len(sets)), [len(each[1]) for each in sets])
    expanded = np.column_stack([-2 * frames, np.ones(len(frames), np.float32), np.vecdot(frames, frames)])
    starts, order = lengths.cumsum() - lengths, np.argsort(lengths, kind="stable")
    for first in range(0, len(order), LANES):
        chosen = order[first : first + LANES]
        lanes = np.resize(chosen, LANES)
        rows = starts[lanes] + np.minimum(np.arange(lengths[chosen[-1]])[:, None], lengths[lanes] - 1)
        yield expanded.take(rows.ravel(), axis=0), lengths[chosen], owners[chosen]


@kernel
def _warp(
    squares: np.ndarray,
    lengths: np.ndarray,
    own_lengths: np.ndarray,
    owners: np.ndarray,
    table: np.ndarray,
    nearest: np.ndarray,
) -> None:
    """Lower `nearest` by the references whose squared distances are (n_frames, longest * LANES)."""
    size, zero = squares.shape[1], np.float32(0)
    # Each row of the table starts with a step that lies before the references' first frame.
    before, now, costs, frame = table[0], table[1], table[2], 0
    for token in range(len(lengths)):
        before[:LANES], before[LANES:] = 0, np.inf
        for _ in range(lengths[token]):
            row = squares[frame]
            now[:LANES] = np.inf
            for at in range(size):
                cost = np.sqrt(max(row[at], zero))
                costs[at] = cost
                now[at + LANES] = cost + min(before[at + LANES], before[at] + cost)
            for at in range(size):
                now[at + LANES] = min(now[at + LANES], now[at] + costs[at])
            before, now, frame = now, before, frame + 1
        for lane in range(len(owners)):
            distance = before[own_lengths[lane] * LANES + lane] / (lengths[token] + own_lengths[lane])
            nearest[token, owners[lane]] = min(nearest[token, owners[lane]], distance)
