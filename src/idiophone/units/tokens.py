"""One long vector for each phone token: its three states, each warped to a set length, end to end."""

from collections.abc import Iterable

import numpy as np

from idiophone.core.alignment import N_STATES, Alignment
from idiophone.units.view import Units, sort_into_columns
from idiophone.units.warps import Warp, warp_runs


def mean_state_lengths(alignments: Iterable[Alignment], n_phones: int) -> np.ndarray:
    """(n_phones, 3) each state's mean length in frames, rounded, and at least 1."""
    frames, tokens = np.zeros((n_phones, N_STATES)), np.zeros((n_phones, 1))
    for alignment in alignments:
        np.add.at(frames, alignment.phones, np.diff(alignment.bounds))
        np.add.at(tokens, alignment.phones, 1)
    return np.maximum(np.floor(frames / np.maximum(tokens, 1) + 0.5), 1).astype(np.int32)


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
