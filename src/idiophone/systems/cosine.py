"""Session compensation, and cosines that split by column."""

from collections.abc import Iterator, Sequence

import numpy as np

from idiophone.core.arrays import Arrays
from idiophone.systems.base import Pairs, PairScorer, stacked

BYTE_LEVELS = 127
BLOCK_NUMBERS = 2**17  # packed vectors are widened this many at a time, which stay in the cache


def to_bytes(vectors: np.ndarray) -> np.ndarray:
    """The direction of each vector along the last axis, as int8. It moves a cosine by about 1e-4."""
    peaks = np.maximum(np.abs(vectors).max(axis=-1, keepdims=True, initial=0), 1e-30)
    return np.rint(vectors * (BYTE_LEVELS / peaks)).astype(np.int8)


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """(n, n_features) float32 of length 1. Float32 input is scaled in place."""
    vectors = vectors.astype(np.float32, copy=False)
    vectors /= np.maximum(np.sqrt(np.vecdot(vectors, vectors)), 1e-20)[:, None]
    return vectors


def within_speaker_deviations(vectors: np.ndarray, speakers: np.ndarray) -> np.ndarray:
    """(n, n_features): each vector less the mean of its speaker's."""
    deviations = np.empty_like(vectors)
    for speaker in np.unique(speakers):
        rows = np.flatnonzero(speakers == speaker)
        deviations[rows] = vectors[rows] - vectors[rows].mean(axis=0)
    return deviations


def whitening_of(deviations: np.ndarray, floor: float) -> np.ndarray:
    """(n_features, n_features), which gives (n, n_features) `deviations` the same spread in every direction.

    `floor`, a share of the mean variance, is added to each direction's. It grows when the deviations are few.
    """
    variances, axes = np.linalg.eigh((deviations.T @ deviations).astype(np.float64))
    floor += (deviations.shape[1] / len(deviations)) ** 2
    return (axes / np.sqrt(np.maximum(variances, 0) / max(variances.mean(), 1e-12) + floor)).astype(np.float32)


def needed_rows(enrolled: np.ndarray, pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
    """The rows of `enrolled` to multiply, and each pair's row among them. Only a sparse list is worth a copy."""
    needed, positions = np.unique(pairs[0], return_inverse=True)
    return (enrolled[needed], positions) if 4 * len(needed) < len(enrolled) else (enrolled, pairs[0])


def _widened(vectors: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """(n, n_features) as float32, a few rows at a time."""
    size = max(BLOCK_NUMBERS // max(vectors.shape[1], 1), 64)
    for start in range(0, len(vectors), size):
        yield slice(start, start + size), vectors[start : start + size].astype(np.float32, copy=False)


def column_cosines(enrolled: np.ndarray, probes: Sequence[Arrays], pairs: Pairs, edges: np.ndarray) -> np.ndarray:
    """(n_pairs, n_columns): the part of each dot product that lies between neighbouring `edges`."""
    known, rows = needed_rows(enrolled, pairs)
    questioned = stacked(probes, "vector")
    places, table = rows * len(questioned) + pairs[1], np.empty((len(known), len(questioned)), np.float32)
    parts = np.empty((len(edges) - 1, len(places)), np.float32)
    for part, start, end in zip(parts, edges, edges[1:], strict=False):
        for block, vectors in _widened(known[:, start:end]):
            np.matmul(vectors, questioned[:, start:end].T, out=table[block])
        table.take(places, out=part)
    return parts.T


def cosines_against(enrolments: Sequence[Arrays], edges: np.ndarray) -> PairScorer:
    """For probes of length 1, and enrolled vectors of any length. Those packed as bytes stay so."""
    enrolled = stacked(enrolments, "vector")
    lengths = np.sqrt(np.concatenate([np.vecdot(vectors, vectors) for _, vectors in _widened(enrolled)]))
    scales = 1 / np.maximum(lengths, 1e-20)[:, None]
    return lambda probes, pairs: column_cosines(enrolled, probes, pairs, edges) * scales[pairs[0]]
