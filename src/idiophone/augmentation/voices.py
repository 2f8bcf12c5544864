"""New voices from old: pitch and formants moved together, or apart."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import fft

from idiophone.core.frames import SAMPLE_RATE

KNOTS_HZ = np.array([300, 800, 1500, 2500, 3500, 5000, 7000])
HOP = 256  # half a window
N_ENVELOPE_TERMS = 30  # of the cepstrum; more would follow the harmonics of a high voice
MOST_GAIN = 2.3  # in nepers, or 20 dB
OWN_PITCH, OWN_FORMANTS = 0.08, 0.035  # deviations of the log factors that set a new voice apart
DAILY_PITCH, DAILY_FORMANTS = 0.04, 0.006  # and of those between one voice's sessions


@dataclass(frozen=True, eq=False)
class VoiceChange:
    pitch: float  # the factor, which is also that of the tempo
    formants: np.ndarray  # the factor at each of KNOTS_HZ

    @classmethod
    def of_speed(cls, speed: float) -> "VoiceChange":
        return cls(speed, np.full(len(KNOTS_HZ), speed))

    def _varied(self, rng: np.random.Generator, pitch: float, formants: float) -> "VoiceChange":
        factors = self.formants * rng.lognormal(0, formants, len(KNOTS_HZ))
        return replace(self, pitch=self.pitch * rng.lognormal(0, pitch), formants=factors)

    def of_another_person(self, rng: np.random.Generator) -> "VoiceChange":
        return self._varied(rng, OWN_PITCH, OWN_FORMANTS)

    def on_another_day(self, rng: np.random.Generator) -> "VoiceChange":
        return self._varied(rng, DAILY_PITCH, DAILY_FORMANTS)


def change_speed(samples: np.ndarray, factor: float) -> np.ndarray:
    """Play faster or slower. Pitch and formants move together."""
    if factor == 1:
        return samples
    n_in = fft.next_fast_len(len(samples), real=True)
    n_out = fft.next_fast_len(round(n_in / factor))
    return fft.irfft(fft.rfft(samples, n_in), n_out)[: len(samples) * n_out // n_in]


def change_voice(samples: np.ndarray, change: VoiceChange) -> np.ndarray:
    """Play at the speed that gives the pitch, then filter each moment so that its envelope lies where it is wanted."""
    samples = change_speed(samples, change.pitch)
    window = np.sin(np.pi * (np.arange(2 * HOP, dtype=np.float32) + 0.5) / (2 * HOP))
    halves = np.pad(samples, (HOP, HOP + -len(samples) % HOP)).reshape(-1, HOP)
    spectra = fft.rfft(np.hstack([halves[:-1], halves[1:]]) * window)
    magnitudes = np.abs(spectra)
    logs = np.log(magnitudes + 1e-3 * magnitudes.mean(axis=1, keepdims=True) + 1e-12)
    hz = fft.rfftfreq(2 * HOP, 1 / SAMPLE_RATE)
    own, wanted = _cosines(hz), _cosines(hz * change.pitch / np.interp(hz, KNOTS_HZ, change.formants))
    spectra *= np.exp(np.clip(logs @ own.T @ ((wanted - own) / (HOP / 2)), -MOST_GAIN, MOST_GAIN))
    frames = fft.irfft(spectra) * window
    return (frames[:-1, HOP:] + frames[1:, :HOP]).ravel()[: len(samples)]


def _cosines(hz: np.ndarray) -> np.ndarray:
    """(n_terms, n_bins) the cepstrum's basis at these frequencies, less its constant."""
    turns = np.minimum(hz, SAMPLE_RATE / 2) / SAMPLE_RATE
    return np.cos(2 * np.pi * np.arange(1, N_ENVELOPE_TERMS)[:, None] * turns).astype(np.float32)
