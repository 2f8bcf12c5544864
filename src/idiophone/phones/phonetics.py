"""A voice's profile: its F0, vowel formants, long-term formants, articulation rate and long-term spectrum."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from idiophone.core.arrays import Arrays
from idiophone.core.records import ARPABET, SAMPLE_RATE, to_seconds
from idiophone.features.acoustics import (
    F0_RANGE_HZ,
    N_FORMANTS,
    frame_centres,
    power_spectra,
    track_f0,
    track_formants,
)
from idiophone.phones.frontend import Analysis

# ARPAbet's AH and ER are each two vowels of the IPA, stressed and unstressed.
IPA = dict(
    zip(
        ARPABET,
        "ɑ æ ʌ~ə ɔ aʊ aɪ b tʃ d ð ɛ ɝ~ɚ eɪ f ɡ h ɪ i dʒ k l m n ŋ oʊ ɔɪ p ɹ s ʃ t θ ʊ u v w j z ʒ".split(),  # noqa: RUF001, SIM905
        strict=True,
    )
)
DIPHTHONGS = ("AW", "AY", "EY", "OW", "OY")
VOWEL_LETTERS = "aeiouAEIOUæɑɐɒɔəɚɛɜɝɪʊʌøœɨʉɯɤʏ"  # noqa: RUF001 - how vowels' labels start, in ARPAbet and the IPA

HIGH_VOICE_HZ = 165.0  # of median F0, which mostly parts women from men
# The formant ceiling and the resonances under it, for a low and for a high voice.
CEILINGS = {"wide": ((5000, 5), (5500, 5)), "narrow": ((4000, 4), (3600, 3))}
# A line removes the fundamental, so a call is tracked again up to this times its lower quartile, to keep off harmonics.
CALL_F0_REACH = 2.5
TOP_HZ = {"wide": 8000, "narrow": 4000}
LEVEL_BINS = slice(3, 35)  # 300 to 3400 Hz, whose mean power is the spectrum's 0 dB

F0_GRID_HZ = 50 * 2 ** np.linspace(0, 4, 97)  # every half semitone
FORMANT_GRID_HZ = np.arange(0, 4001, 50.0)
SPECTRUM_GRID_HZ = np.arange(0, SAMPLE_RATE // 2 + 1, 100.0)
F0_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


@dataclass(frozen=True, eq=False)
class Measurements:
    """What is measured in one recording, before it is pooled with any others of its speaker."""

    f0: np.ndarray  # (n_voiced_frames,) Hz
    formants: np.ndarray  # (n, N_FORMANTS) Hz, in every voiced frame of a vowel
    token_phones: np.ndarray  # (n_tokens,) of the vowels whose middle could be measured
    token_formants: np.ndarray  # (n_tokens, N_FORMANTS)
    power: np.ndarray  # (n_bins,) on SPECTRUM_GRID_HZ, NaN above the band
    n_vowels: int
    speech_seconds: float
    ceiling_hz: float


def measure_voice(
    samples: np.ndarray,
    analysis: Analysis,
    f0_range_hz: tuple[float, float] = F0_RANGE_HZ,
    ceiling_hz: float | None = None,
) -> Measurements:
    """Measure the speech frames of a recording. By default the formant ceiling follows its band and its F0."""
    alignment, band = analysis.alignment, analysis.quality.band
    frames, tokens = alignment.speech_frames()
    f0 = track_f0(samples, frames, f0_range_hz)
    if band == "narrow" and np.isfinite(f0).any():
        f0 = track_f0(samples, frames, (f0_range_hz[0], min(f0_range_hz[1], CALL_F0_REACH * np.nanquantile(f0, 0.25))))
    voiced = np.isfinite(f0)
    usual_hz, n_resonances = CEILINGS[band][bool(voiced.any() and np.median(f0[voiced]) > HIGH_VOICE_HZ)]
    is_vowel = np.array([phone[0] in VOWEL_LETTERS for phone in alignment.inventory])[alignment.phones]
    chosen = voiced & is_vowel[tokens]
    formants = track_formants(samples, frames[chosen], ceiling_hz or usual_hz, n_resonances)
    whole = np.isfinite(formants).all(axis=1)
    formants, own_frames, own_tokens = formants[whole], frames[chosen][whole], tokens[chosen][whole]
    middle = np.abs((own_frames + 0.5 - alignment.bounds[own_tokens, 0]) / alignment.lengths[own_tokens] - 0.5) <= 1 / 6
    measured, starts = np.unique(own_tokens[middle], return_index=True)
    medians = [np.median(part, axis=0) for part in np.split(formants[middle], starts)[1:]]
    width = 2 * (len(SPECTRUM_GRID_HZ) - 1)
    power = np.sum([block.sum(axis=0) for block in power_spectra(samples, frame_centres(frames), width, width)], axis=0)
    return Measurements(
        f0[voiced],
        formants,
        alignment.phones[measured],
        np.reshape(medians, (-1, N_FORMANTS)),
        np.where(TOP_HZ[band] > SPECTRUM_GRID_HZ, power / power[LEVEL_BINS].mean(), np.nan),
        int(is_vowel.sum()),
        to_seconds(len(frames)),
        ceiling_hz or usual_hz,
    )


def voice_profile(parts: Sequence[Measurements], n_phones: int) -> Arrays:
    """Pool one speaker's recordings into arrays of fixed shapes, which are NaN where there is nothing to measure.

    "f0" is at F0_QUANTILES, "long_term" is each formant's mean, and "vowels" (n_phones, N_FORMANTS) is the median of
    each vowel's "tokens". "f0_shares", "formant_shares" (N_FORMANTS, n_points) and "spectrum" lie on the grids.
    """
    f0, formants, phones, tokens = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("f0", "formants", "token_phones", "token_formants")
    )
    vowels, seconds = np.full((n_phones, N_FORMANTS), np.nan), [part.speech_seconds for part in parts]
    for phone in np.unique(phones):
        vowels[phone] = np.median(tokens[phones == phone], axis=0)
    profile = {
        "f0": np.quantile(f0, F0_QUANTILES) if len(f0) else np.full(len(F0_QUANTILES), np.nan),
        "f0_shares": _shares(np.log2(f0), np.log2(F0_GRID_HZ)),
        "long_term": formants.mean(axis=0) if len(formants) else np.full(N_FORMANTS, np.nan),
        "formant_shares": [_shares(values, FORMANT_GRID_HZ) for values in formants.T],
        "vowels": vowels,
        "tokens": np.bincount(phones, minlength=n_phones),
        "rate": [sum(part.n_vowels for part in parts) / sum(seconds) or np.nan],
        "spectrum": 10 * np.log10(np.average([part.power for part in parts], axis=0, weights=seconds) + 1e-12),
    }
    return {name: np.array(values, np.float32) for name, values in profile.items()}


def _shares(values: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Compute the smoothed share of the values at each point of an even grid."""
    half = (grid[1] - grid[0]) / 2
    counts = np.histogram(values, len(grid), (grid[0] - half, grid[-1] + half))[0]
    return np.convolve(counts, np.array([1, 4, 6, 4, 1]) / 16, "same") / (len(values) or np.nan)
