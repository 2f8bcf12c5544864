"""HTK's mel filterbank and cepstra, as HCopy computes them."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from idiophone.core.frames import FRAMES_PER_SECOND, SAMPLE_RATE
from idiophone.features.filtering import Filters, filter_outputs, plan_filters

INT16_SCALE = 32768.0  # HTK floors energies at 1 on this scale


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
        """(n_channels + 2,) the lower edge, each triangle's peak, and the upper edge."""
        corners = 700 * np.expm1(np.linspace(_mel(self.low_hz), _mel(self.high_hz), self.n_channels + 2) / 1127)
        if self.warp is None:
            return corners
        scale = 1 / self.warp[0]
        knees = np.array(self.warp[1:]) * 2 / (1 + scale)
        return np.interp(corners, [self.low_hz, *knees, self.high_hz], [self.low_hz, *knees * scale, self.high_hz])

    def triangles(self) -> np.ndarray:
        """(n_channels, n_fft / 2 + 1) each bin's weight, linear in mel and of peak 1."""
        bins, bin_hz = np.arange(self.n_fft // 2 + 1), self.rate / self.n_fft
        corners = _mel(self.corners_hz())
        weights = [np.interp(_mel(bins * bin_hz), corners[c : c + 3], [0, 1, 0]) for c in range(self.n_channels)]
        used = (bins >= int(self.low_hz / bin_hz + 1.5)) & (bins < min(int(self.high_hz / bin_hz + 0.5), bins[-1]))
        return weights * used


def _mel(hz: float | np.ndarray) -> np.ndarray:
    return 1127 * np.log1p(np.asarray(hz) / 700)


def _filters(bank: Filterbank, weights: np.ndarray, *, power: bool) -> Filters:
    return plan_filters(np.hamming(bank.window) * INT16_SCALE, weights, bank.shift, bank.preemphasis, power=power)


@cache
def _triangles(bank: Filterbank) -> Filters:
    return _filters(bank, bank.triangles(), power=bank.power)


def mel_energies(samples: np.ndarray, bank: Filterbank) -> np.ndarray:
    """(n_frames, n_channels) filter outputs before the logarithm, from (n_samples,) of full scale 1."""
    return filter_outputs(samples, _triangles(bank))


def log_energy(samples: np.ndarray, bank: Filterbank, *, raw: bool = True) -> np.ndarray:
    """(n_frames,) HTK's `_E`, unnormalised. `raw` takes it before pre-emphasis and windowing."""
    if raw and bank.n_frames(len(samples)):
        frames = sliding_window_view(samples, bank.window)[:: bank.shift]
        energy = (np.einsum("ij,ij->i", frames, frames) * INT16_SCALE**2).astype(np.float32)
    else:
        parseval = np.array([[1, *[2] * (bank.n_fft // 2 - 1), 1]]) / bank.n_fft
        energy = filter_outputs(samples, _filters(bank, parseval, power=True))[:, 0]
    return np.log(np.maximum(energy, 1))


@cache
def _cosines(n_channels: int, n_cepstra: int, lifter: int) -> np.ndarray:
    orders = np.array([*range(1, n_cepstra), 0])
    cosines = np.sqrt(2 / n_channels) * np.cos(np.pi * np.outer(np.arange(n_channels) + 0.5, orders) / n_channels)
    return (cosines * (1 + lifter / 2 * np.sin(np.pi * orders / max(lifter, 1)))).astype(np.float32)


def cepstra(energies: np.ndarray, n_cepstra: int, *, lifter: int = 22) -> np.ndarray:
    """(n_frames, n_cepstra) in HTK's order: C1 upwards, then C0."""
    floored = np.clip(energies, 1, np.inf)  # three times as fast as np.maximum
    return np.log(floored, out=floored) @ _cosines(energies.shape[1], n_cepstra, lifter)


def mfcc(samples: np.ndarray, bank: Filterbank = Filterbank(), n_cepstra: int = 20) -> np.ndarray:
    """(n_frames, n_cepstra) HTK `MFCC_0`, from (n_samples,) of full scale 1 at `bank.rate`."""
    return cepstra(mel_energies(samples, bank), n_cepstra)


def deltas(features: np.ndarray) -> np.ndarray:
    """(n_frames, n_features) regression slopes over two frames either side, with the edge frames repeated."""
    padded = np.concatenate([features[:1], features[:1], features, features[-1:], features[-1:]])
    return (padded[3:-1] - padded[1:-3] + 2 * (padded[4:] - padded[:-4])) / 10
