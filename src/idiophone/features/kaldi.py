"""Kaldi's log mel filterbank, without dither, as pretrained speaker networks expect it."""

from functools import cache
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from idiophone.core.frames import SAMPLE_RATE
from idiophone.features.htk import Filterbank

Window = Literal["hamming", "povey"]
LOW_HZ = 20.0
BLOCK_FRAMES = 128  # a block's spectra stay in cache
LEAST_ENERGY = np.finfo(np.float32).eps


def kaldi_bank(n_channels: int) -> Filterbank:
    """Kaldi frames the audio and spaces its triangles as HTK does."""
    return Filterbank(n_channels, low_hz=LOW_HZ, power=True)


@cache
def _triangles(bank: Filterbank) -> np.ndarray:
    """(n_bins, n_channels). Unlike HTK's, they use every bin that lies under them."""
    bins, corners = (np.log1p(hz / 700) for hz in (np.fft.rfftfreq(bank.n_fft, 1 / SAMPLE_RATE), bank.corners_hz()))
    weights = [np.interp(bins, corners[c : c + 3], [0, 1, 0]) for c in range(bank.n_channels)]
    return np.column_stack(weights).astype(np.float32)


def log_filterbank(samples: np.ndarray, n_channels: int, window: Window) -> np.ndarray:
    """(n_frames, n_channels) from (n_samples,) at 16 kHz, on whatever scale the samples have."""
    from scipy import fft

    bank = kaldi_bank(n_channels)
    taper = (np.hamming(bank.window) if window == "hamming" else np.hanning(bank.window) ** 0.85).astype(np.float32)
    energies = np.empty((bank.n_frames(len(samples)), n_channels), np.float32)
    for start in range(0, len(energies), BLOCK_FRAMES):
        frames = sliding_window_view(samples, bank.window)[:: bank.shift][start : start + BLOCK_FRAMES]
        frames = frames - frames.mean(axis=1, keepdims=True)
        frames -= np.float32(bank.preemphasis) * np.column_stack([frames[:, 0], frames[:, :-1]])
        energies[start : start + BLOCK_FRAMES] = np.abs(fft.rfft(frames * taper, bank.n_fft)) ** 2 @ _triangles(bank)
    return np.log(np.maximum(energies, LEAST_ENERGY))
