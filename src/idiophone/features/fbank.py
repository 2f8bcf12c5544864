"""The one mel filterbank (fbank): as HTK computes it, as Kaldi does, and as our networks read it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from idiophone.core.records import FRAMES_PER_SECOND, SAMPLE_RATE

Band = Literal["wide", "narrow"]
BANDS: tuple[Band, ...] = ("wide", "narrow")
Window = Literal["hamming", "povey"]
INT16_SCALE = 32768.0  # HTK floors energies at 1 on this scale
BLOCK_FRAMES = 128  # a block's spectra stay in cache


@dataclass(frozen=True)
class Filterbank:
    """HCopy's analysis settings. The comments give its names for them."""

    n_channels: int = 26  # NUMCHANS
    low_hz: float = 0.0  # LOFREQ
    high_hz: float = SAMPLE_RATE / 2  # HIFREQ
    power: bool = False  # USEPOWER
    preemphasis: float = 0.97  # PREEMCOEF
    window_seconds: float = 0.025  # WINDOWSIZE
    rate: int = SAMPLE_RATE
    warp: tuple[float, float, float] | None = None  # WARPFREQ, WARPLCUTOFF, WARPUCUTOFF
    taper: Window = "hamming"
    kaldi: bool = False  # remove each frame's mean, and use the bins at the band's edges too

    @property
    def window(self) -> int:
        return int(self.window_seconds * self.rate + 1e-6)

    @property
    def shift(self) -> int:
        return self.rate // FRAMES_PER_SECOND

    @property
    def n_fft(self) -> int:
        return 1 << (self.window - 1).bit_length()

    def n_frames(self, n_samples: int) -> int:
        return max(0, 1 + (n_samples - self.window) // self.shift)

    def corners_hz(self) -> np.ndarray:
        """Return (n_channels + 2,): the lower edge, each triangle's peak, and the upper edge."""
        corners = 700 * np.expm1(np.linspace(_mel(self.low_hz), _mel(self.high_hz), self.n_channels + 2) / 1127)
        if self.warp is None:
            return corners
        scale = 1 / self.warp[0]
        knees = np.array(self.warp[1:]) * 2 / (1 + scale)
        return np.interp(corners, [self.low_hz, *knees, self.high_hz], [self.low_hz, *knees * scale, self.high_hz])

    def triangles(self) -> np.ndarray:
        """Return (n_channels, n_fft / 2 + 1): each bin's weight, linear in mel and of peak 1."""
        bins, bin_hz = np.arange(self.n_fft // 2 + 1), self.rate / self.n_fft
        corners = _mel(self.corners_hz())
        weights = [np.interp(_mel(bins * bin_hz), corners[c : c + 3], [0, 1, 0]) for c in range(self.n_channels)]
        used = (bins >= int(self.low_hz / bin_hz + 1.5)) & (bins < min(int(self.high_hz / bin_hz + 0.5), bins[-1]))
        return np.array(weights) if self.kaldi else weights * used


def _mel(hz: float | np.ndarray) -> np.ndarray:
    return 1127 * np.log1p(np.asarray(hz) / 700)


@cache
def _bin_weights(bank: Filterbank) -> np.ndarray:
    return np.ascontiguousarray(bank.triangles().T, np.float32)


def _windowed_frames(samples: np.ndarray, bank: Filterbank, scale: float) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield each block's rows, and its pre-emphasised, tapered and zero-padded frames (n, n_fft) in one buffer."""
    n_frames, width, shift = bank.n_frames(len(samples)), bank.window, bank.shift
    taper = (scale * (np.hamming(width) if bank.taper == "hamming" else np.hanning(width) ** 0.85)).astype(np.float32)
    padded = np.zeros((min(n_frames, BLOCK_FRAMES), bank.n_fft), np.float32)
    emphasised = np.zeros(len(padded) * shift + width, np.float32)
    overlapping = sliding_window_view(emphasised, width)[::shift]
    for first in range(0, n_frames, BLOCK_FRAMES):
        size = min(BLOCK_FRAMES, n_frames - first)
        piece = samples[first * shift : (first + size - 1) * shift + width].astype(np.float32, copy=False)
        np.subtract(piece[1:], bank.preemphasis * piece[:-1], out=emphasised[1 : len(piece)])
        frames = np.einsum("ij,j->ij", overlapping[:size], taper, out=padded[:size, :width])  # faster than multiply
        # Each frame is emphasised alone, so its first sample stands in for the one before it.
        frames[:, 0] = piece[: size * shift : shift] * ((1 - bank.preemphasis) * taper[0])
        if bank.kaldi:
            frames -= np.outer(sliding_window_view(piece, width)[::shift].mean(axis=1), (1 - bank.preemphasis) * taper)
        yield slice(first, first + size), padded[:size]


def mel_energies(samples: np.ndarray, bank: Filterbank, scale: float = INT16_SCALE) -> np.ndarray:
    """Compute (n_frames, n_channels) filter outputs, before the logarithm, of (n_samples,) times `scale`."""
    energies = np.empty((bank.n_frames(len(samples)), bank.n_channels), np.float32)
    # NumPy's transform stays in float32 only when it normalises, so the scale makes up for that.
    for rows, frames in _windowed_frames(samples, bank, scale * bank.n_fft):
        spectra = np.abs(np.fft.rfft(frames, norm="forward"))
        if bank.power:
            spectra *= spectra
        np.matmul(spectra, _bin_weights(bank), out=energies[rows])
    return energies


def log_energy(samples: np.ndarray, bank: Filterbank, *, raw: bool = True) -> np.ndarray:
    """Compute HTK's `_E`, unnormalised, as (n_frames,). `raw` takes it before pre-emphasis and windowing."""
    energy = np.empty(bank.n_frames(len(samples)), np.float32)
    if raw and len(energy):
        frames = sliding_window_view(samples, bank.window)[:: bank.shift]
        energy[:] = np.vecdot(frames, frames) * INT16_SCALE**2
    else:
        for rows, frames in _windowed_frames(samples, bank, INT16_SCALE):
            energy[rows] = np.vecdot(frames, frames)
    return np.log(np.maximum(energy, 1))


def kaldi_bank(n_channels: int, window: Window = "povey", rate: int = SAMPLE_RATE) -> Filterbank:
    """Return Kaldi's default settings, less its dither."""
    return Filterbank(n_channels, low_hz=20.0, high_hz=rate / 2, power=True, rate=rate, taper=window, kaldi=True)


def kaldi_fbank(samples: np.ndarray, n_channels: int, window: Window, rate: int = SAMPLE_RATE) -> np.ndarray:
    """Compute the (n_frames, n_channels) log energies that pretrained networks expect, on the samples' own scale."""
    energies = mel_energies(samples, kaldi_bank(n_channels, window, rate), scale=1.0)
    return np.log(np.maximum(energies, np.finfo(np.float32).eps))


# The spectrogram that our networks and the default cepstra share.

BANK = Filterbank(n_channels=64, low_hz=40, high_hz=7600, power=True)
N_NARROW_CHANNELS = int((BANK.corners_hz()[2:] <= 3800).sum())
MEAN_ENERGY = 1e9  # far above HTK's floor, which then touches digital silence alone

LEVEL_STEP = 20  # frames between updates of the running level
LEVEL_REACH = 15  # steps either side: 6 s in all
DEAD_CHANNEL = 1e-3  # of the mean magnitude; keeps an empty channel from being amplified
FLOOR = 0.02  # of a channel's running level; hides how quiet the pauses are
NETWORK_BLOCK = 2000  # frames; a multiple of LEVEL_STEP and of the networks' strides


def spectrogram(samples: np.ndarray) -> np.ndarray:
    """Compute (n_frames, 64) mel energies from 16 kHz samples, scaled so that gain makes no difference."""
    energies = mel_energies(samples, BANK)
    if total := (energies @ np.ones(BANK.n_channels, np.float32)).sum(dtype=np.float64):
        energies *= np.float32(MEAN_ENERGY * energies.size / total)
    return energies


def network_blocks(energies: np.ndarray, band: Band, context: int = 0) -> Iterator[tuple[np.ndarray, slice]]:
    """Yield the networks' input, a block at a time: the log of each channel's magnitude over its running level.

    Dividing by the level removes gain and any steady filter. Each is (n, 64), with up to `context` frames either
    side, and the rows of it that are the block itself. A narrow band has zeros above 3.8 kHz.
    """
    n_frames, n_used = len(energies), N_NARROW_CHANNELS if band == "narrow" else BANK.n_channels
    if energies.shape[1:] != (BANK.n_channels,):
        raise ValueError(f"a spectrogram has shape (n_frames, {BANK.n_channels}), not {energies.shape}")
    if not n_frames:
        return
    inverse_levels = np.zeros((-(-n_frames // LEVEL_STEP), 1, BANK.n_channels), np.float32)
    inverse_levels[:, 0, :n_used] = 1 / _running_levels(energies, n_used)
    for start in range(0, n_frames, NETWORK_BLOCK):
        first, end = max(0, start - context), min(n_frames, start + NETWORK_BLOCK + context)
        first_step, skipped = divmod(first, LEVEL_STEP)
        steps = _magnitudes_by_step(energies[first - skipped : end])
        steps *= inverse_levels[first_step : first_step + len(steps)]
        block = steps.reshape(-1, BANK.n_channels)[skipped : skipped + end - first]
        block += FLOOR
        np.log(block, out=block)
        block[:, n_used:] = 0
        yield block, slice(start - first, min(n_frames, start + NETWORK_BLOCK) - first)


def _magnitudes_by_step(energies: np.ndarray) -> np.ndarray:
    """Take square roots, as (n_steps, LEVEL_STEP, n_channels) with zeros after the last frame."""
    steps = np.zeros((-(-len(energies) // LEVEL_STEP), LEVEL_STEP, energies.shape[1]), np.float32)
    np.sqrt(energies, out=steps.reshape(-1, energies.shape[1])[: len(energies)])
    return steps


def _running_levels(energies: np.ndarray, n_channels: int) -> np.ndarray:
    """Compute (n_steps, n_channels) mean magnitudes. Loud frames dominate, so pauses barely change their shape."""
    blocks = (energies[start : start + NETWORK_BLOCK] for start in range(0, len(energies), NETWORK_BLOCK))
    sums = [np.ones(LEVEL_STEP, np.float32) @ _magnitudes_by_step(block) for block in blocks]
    totals = np.concatenate([np.zeros((1, BANK.n_channels)), *sums])[:, :n_channels].cumsum(axis=0)
    n_steps, width = len(totals) - 1, 2 * LEVEL_REACH + 1
    first = np.clip(np.arange(n_steps) - LEVEL_REACH, 0, max(0, n_steps - width))
    end = np.minimum(first + width, n_steps)
    levels = (totals[end] - totals[first]) / (np.minimum(end * LEVEL_STEP, len(energies)) - first * LEVEL_STEP)[:, None]
    return (levels + DEAD_CHANNEL * levels.mean(axis=1, keepdims=True) + 1).astype(np.float32)
