"""What a recording's band, noise, echo and clipping are."""

from dataclasses import dataclass

import numpy as np

from idiophone.core.frames import to_seconds
from idiophone.core.recording import Audio
from idiophone.features.spectrogram import BANK, Band

_PEAKS_HZ = BANK.corners_hz()[1:-1]
_TELEPHONE = ((_PEAKS_HZ > 300) & (_PEAKS_HZ < 3400)).astype(np.float32)
_UPPER = ((_PEAKS_HZ > 4600) & (_PEAKS_HZ < 7000)).astype(np.float32)
_OCTAVES = (np.digitize(_PEAKS_HZ, [400, 800, 1600, 3200])[:, None] == [1, 2, 3]).astype(np.float32)
_DEEMPHASIS = (1 / np.abs(1 - BANK.preemphasis * np.exp(2j * np.pi * _PEAKS_HZ / BANK.rate)) ** 2).astype(np.float32)
LOWEST_WIDE_RATE = 12_000
WIDE_FROM_DB = -16.0
MOST_SNR_DB = 60.0


@dataclass(frozen=True)
class Quality:
    speech_seconds: float
    band: Band  # "narrow" is telephone band, whatever the sample rate
    snr_db: float  # speech over the quietest tenth of the recording, in 300-3400 Hz; echo lowers it too
    clipped_share: float  # of the samples
    contrast_db: float = 0.0  # how much the level varies within speech: echo and noise fill its dips


def upper_band_db(energies: np.ndarray, speech_frames: np.ndarray) -> float:
    """How far the hissiest speech frames rise above 4.6 kHz, against their own telephone band.

    Steady noise is taken off first. Leakage, clipping and quantisation follow the lower band, and stay far below it.
    """
    upper, lower = energies @ _UPPER, energies @ _TELEPHONE
    excess = upper[speech_frames] - 2.5 * np.percentile(upper[speech_frames], 10)
    return float(10 * np.log10(max(np.percentile(excess / (lower[speech_frames] + 1), 97), 1e-9)))


def measure_quality(audio: Audio, energies: np.ndarray, speech_frames: np.ndarray) -> Quality:
    """From the audio, its (n_frames, 64) `spectrogram` and the indices of at least one speech frame."""
    wide = audio.source_rate >= LOWEST_WIDE_RATE and upper_band_db(energies, speech_frames) > WIDE_FROM_DB
    power = energies @ (_TELEPHONE * _DEEMPHASIS)
    # Digital silence is padding or a gate, and says nothing of the noise under the speech.
    floor = np.percentile(power[power >= 1e-8 * power.max()], 10)
    snr_db = min(10 * np.log10((power[speech_frames].mean() + 1) / (floor + 1)), MOST_SNR_DB)
    levels = (energies @ _OCTAVES)[speech_frames]
    contrast_db = (10 * np.log10(levels / (levels.mean(axis=0) + 1) + 1e-4)).std(axis=0).mean()
    band: Band = "wide" if wide else "narrow"
    return Quality(to_seconds(len(speech_frames)), band, float(snr_db), _clipped(audio.samples), float(contrast_db))


def _clipped(samples: np.ndarray) -> float:
    some = samples[:: len(samples) // 50_000 + 1]
    magnitudes = np.abs(some)
    return float(np.count_nonzero(magnitudes >= 0.995 * magnitudes.max()) - 1) / len(some)
