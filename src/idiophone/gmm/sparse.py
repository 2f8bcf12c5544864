"""Compiled accumulation for large mixtures, where only a few components have any share of a frame.

Every density is still computed. The product is done here, and not by BLAS, because the model then stays in the layout
that the product needs, and each frame's peak is found while its densities are still in registers.
"""

import math
from collections.abc import Iterable

import numpy as np
from llvmlite.binding import get_host_cpu_features

from idiophone.core.kernels import kernel
from idiophone.gmm.lanes import add_scaled, bits_from, greater, greatest, loader, lowest_bit, store

REACH_NATS = 14.0  # on speech, all components further below a frame's best hold under 1e-5 of it between them
GROUP = 6  # frames; their densities under one panel of components fill the processor's vector registers
PANEL = 64 if get_host_cpu_features().get("avx512f") else 16
BATCH = 8 * GROUP  # frames that meet a panel while it is in the nearest cache
LINE = 16  # float32 values in a cache line

load_panel, load_line = loader(PANEL), loader(LINE)


def to_panels(packed: np.ndarray) -> np.ndarray:
    """Lay a packed model out as (n_panels, n_columns, PANEL), filled up with components that no frame can reach."""
    n_components, n_columns = packed.shape
    filled = np.zeros((_round_up(n_components, PANEL), n_columns), np.float32)
    filled[:n_components] = packed
    filled[n_components:, -1] = np.finfo(np.float32).min
    panels = _aligned(len(filled) // PANEL, n_columns, PANEL)
    panels[:] = filled.reshape(-1, PANEL, n_columns).swapaxes(1, 2)
    return panels


def sparse_moments(
    panels: np.ndarray, blocks: Iterable[tuple[slice, np.ndarray]], weights: np.ndarray
) -> tuple[np.ndarray, float]:
    """Each component's weighted sum of the expanded frames, (n_panels * PANEL, n_columns), and the log-likelihood."""
    n_panels, n_columns, _ = panels.shape
    n_components, width = n_panels * PANEL, _round_up(n_columns, LINE)
    batch, block_moments = _aligned(BATCH, width), _aligned(n_components, width)
    batch[:] = 0
    terms, lane_peaks = _aligned(n_panels, BATCH, PANEL), _aligned(BATCH, PANEL)
    kept, shares = np.empty((BATCH * n_components, 2), np.uint32), np.empty(BATCH * n_components, np.float32)
    queue = np.empty((BATCH * PANEL + 1, 2), np.int64)
    scratch = batch, terms, lane_peaks, queue, kept, shares, *np.empty((2, BATCH), np.float32)
    moments, log_likelihood = np.zeros((n_components, width)), 0.0
    for rows, expanded in blocks:
        block_moments[:] = 0
        log_likelihood += _add_block(panels, expanded, weights[rows].astype(np.float32), block_moments, *scratch)
        moments += block_moments
    return moments[:, :n_columns], log_likelihood


def _round_up(number: int, step: int) -> int:
    return -(-number // step) * step


def _aligned(*shape: int) -> np.ndarray:
    """An empty float32 array that starts on a cache line."""
    size = math.prod(shape)
    memory = np.empty(size + LINE, np.float32)
    start = -memory.ctypes.data // 4 % LINE
    return memory[start : start + size].reshape(shape)


@kernel
def _log_terms(panels: np.ndarray, batch: np.ndarray, n_frames: int, terms: np.ndarray, lane_peaks: np.ndarray) -> None:
    """Fill `terms`, (n_panels, BATCH, PANEL), and its maximum over the panels, for whole groups of frames."""
    n_panels, n_columns, _ = panels.shape
    for panel in range(n_panels):
        model = panel * n_columns * PANEL
        for first in range(0, n_frames, GROUP):
            a = b = c = d = e = f = load_panel(panels, model + (n_columns - 1) * PANEL)
            for column in range(n_columns - 1):
                lanes = load_panel(panels, model + column * PANEL)
                a = add_scaled(a, batch[first, column], lanes)
                b = add_scaled(b, batch[first + 1, column], lanes)
                c = add_scaled(c, batch[first + 2, column], lanes)
                d = add_scaled(d, batch[first + 3, column], lanes)
                e = add_scaled(e, batch[first + 4, column], lanes)
                f = add_scaled(f, batch[first + 5, column], lanes)
            place = first * PANEL
            for lanes in (a, b, c, d, e, f):
                store(terms, panel * BATCH * PANEL + place, lanes)
                store(lane_peaks, place, greater(lanes, load_panel(lane_peaks, place)) if panel else lanes)
                place += PANEL


@kernel
def _keep_near_peaks(
    terms: np.ndarray, peaks: np.ndarray, n_frames: int, queue: np.ndarray, kept: np.ndarray, shares: np.ndarray
) -> int:
    """List each frame and component within reach of the frame's peak, and its log share of that peak. Count them.

    A frame gives up one component at a time, and rejoins the queue if it has more: no branch depends on the data.
    """
    n_kept = 0
    for panel in range(len(terms)):
        head = tail = 0
        for frame in range(n_frames):
            bits = bits_from(load_panel(terms, (panel * BATCH + frame) * PANEL), peaks[frame] - np.float32(REACH_NATS))
            queue[tail, 0], queue[tail, 1] = frame, bits
            tail += bits != 0
        while head < tail:
            for place in range(head, tail):
                frame, bits = queue[place, 0], queue[place, 1]
                lane = lowest_bit(bits)
                kept[n_kept, 0], kept[n_kept, 1] = frame, panel * PANEL + lane
                shares[n_kept] = terms[panel, frame, lane] - peaks[frame]
                bits &= bits - 1
                queue[tail, 0], queue[tail, 1] = frame, bits
                head, tail, n_kept = head + 1, tail + (bits != 0), n_kept + 1
    return n_kept


@kernel
def _exponentiate(values: np.ndarray, n_values: int) -> None:
    """Overwrite values from -REACH_NATS to 0 with exp(value / 16) ** 16, by a series that compiles to vectors."""
    one = np.float32(1)
    for place in range(n_values):
        power = one
        for order in range(7, 0, -1):
            power = one + power * (values[place] * np.float32(1 / (16 * order)))
        for _ in range(4):
            power *= power
        values[place] = power


@kernel
def _add_block(
    panels: np.ndarray,
    expanded: np.ndarray,
    weights: np.ndarray,
    moments: np.ndarray,
    batch: np.ndarray,
    terms: np.ndarray,
    lane_peaks: np.ndarray,
    queue: np.ndarray,
    kept: np.ndarray,
    shares: np.ndarray,
    peaks: np.ndarray,
    totals: np.ndarray,
) -> float:
    """Add the expanded frames to `moments`, and return their log-likelihood. The other arrays are scratch space."""
    width, log_likelihood = batch.shape[1], 0.0
    for start in range(0, len(expanded), BATCH):
        n_frames = BATCH if start + BATCH < len(expanded) else len(expanded) - start
        for frame in range(n_frames):
            for column in range(expanded.shape[1]):
                batch[frame, column] = expanded[start + frame, column]
        _log_terms(panels, batch, n_frames, terms, lane_peaks)
        for frame in range(n_frames):
            peaks[frame], totals[frame] = greatest(load_panel(lane_peaks, frame * PANEL)), 0
        n_kept = _keep_near_peaks(terms, peaks, n_frames, queue, kept, shares)
        _exponentiate(shares, n_kept)
        for pair in range(n_kept):
            totals[kept[pair, 0]] += shares[pair]
        for frame in range(n_frames):
            log_likelihood += weights[start + frame] * (peaks[frame] + math.log(np.float64(totals[frame])))
            totals[frame] = weights[start + frame] / totals[frame]
        for pair in range(n_kept):
            source, target = kept[pair, 0] * width, kept[pair, 1] * width
            share = shares[pair] * totals[kept[pair, 0]]
            for column in range(0, width, LINE):
                total = add_scaled(load_line(moments, target + column), share, load_line(batch, source + column))
                store(moments, target + column, total)
    return log_likelihood
