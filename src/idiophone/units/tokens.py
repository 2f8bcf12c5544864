"""One long vector for each phone token: its three states, each warped to a set length, end to end."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from idiophone.core.alignment import Alignment
from idiophone.units.view import Units, sort_into_columns
from idiophone.units.warps import Warp, warp_runs

Lengths = Literal["mean", "equal", "longest"]
LONGEST_STATE_FRAMES = 50  # one drawn-out token must not make every vector of its phone enormous


def target_lengths(alignments: Sequence[Alignment], n_phones: int, rule: Lengths) -> np.ndarray:
    """(n_phones, n_states) frames: each state's rounded mean, that mean over all phones, or its longest."""
    phones = np.concatenate([each.phones for each in alignments])
    lengths = np.concatenate([np.diff(each.bounds) for each in alignments])
    targets = np.zeros((n_phones, lengths.shape[1]))
    if rule == "longest":
        np.maximum.at(targets, phones, np.minimum(lengths, LONGEST_STATE_FRAMES))
    elif rule == "equal":
        targets[:] = lengths.mean(axis=0)
    else:
        targets[:] = np.transpose([np.bincount(phones, state, n_phones) for state in lengths.T])
        targets /= np.maximum(np.bincount(phones, minlength=n_phones), 1)[:, None]
    return np.maximum(np.floor(targets + 0.5), 1).astype(np.int32)


def token_vectors(features: np.ndarray, alignment: Alignment, state_lengths: np.ndarray, warp: Warp) -> Units:
    """A column for each phone p, whose vectors have `state_lengths[p].sum() * n_features` numbers."""
    order, columns = sort_into_columns(alignment.phones, len(state_lengths))
    bounds = alignment.bounds[order]
    # An empty state, in a token of under three frames, borrows the nearest frame of that token.
    starts, lengths = np.minimum(bounds[:, :-1], bounds[:, -1:] - 1), np.maximum(np.diff(bounds), 1)
    targets = state_lengths[alignment.phones[order]]
    warped = warp_runs(features, starts.ravel(), lengths.ravel(), targets.ravel(), warp)
    edges = np.concatenate([[0], targets.sum(axis=1).cumsum()])
    widths = state_lengths.sum(axis=1) * features.shape[1]
    vectors = [
        warped[edges[rows.start] : edges[rows.stop]].reshape(-1, width)
        for rows, width in zip(columns, widths, strict=True)
    ]
    return Units(vectors, [order[rows] for rows in columns])
