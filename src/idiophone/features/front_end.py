"""The cepstra that the Gaussian mixtures model."""

from typing import Annotated, Literal

import msgspec
import numpy as np

from idiophone.core.settings import Settings
from idiophone.features.htk import Filterbank, cepstra, deltas, mel_energies
from idiophone.features.spectrogram import MEAN_ENERGY, N_NARROW_CHANNELS, Band

FIRST_NARROW_CHANNEL = 3  # below 140 Hz a telephone line holds only noise
_HTK_BANKS: dict[Band, Filterbank] = {"wide": Filterbank(), "narrow": Filterbank(24, low_hz=200, high_hz=3600)}


class FrontEnd(Settings, frozen=True):
    """`shared` takes its cepstra from the networks' spectrogram. `htk` is the second pass of HCopy's defaults."""

    preset: Literal["shared", "htk"] = "shared"
    n_cepstra: Annotated[int, msgspec.Meta(ge=2, le=40)] = 20  # C0 among them
    deltas: bool = False

    @property
    def needs_samples(self) -> bool:
        return self.preset != "shared"


def extract(
    front_end: FrontEnd, band: Band, energies: np.ndarray, samples: np.ndarray | None, speech_frames: np.ndarray
) -> np.ndarray:
    """(n_frames, n_features) for every frame of a recording's `spectrogram`, less the mean of its speech frames."""
    if samples is not None and front_end.needs_samples:
        energies = mel_energies(samples, _HTK_BANKS[band])
        energies *= np.sqrt(MEAN_ENERGY) / energies.mean()
    elif band == "narrow":
        energies = energies[:, FIRST_NARROW_CHANNEL:N_NARROW_CHANNELS]
    features = cepstra(energies, min(front_end.n_cepstra, energies.shape[1]))
    features -= features[speech_frames].mean(axis=0, dtype=np.float64).astype(np.float32)
    return np.hstack([features, deltas(features)]) if front_end.deltas else features
