"""The cepstra that the Gaussian mixtures model."""

from typing import Annotated, Literal

import msgspec
import numpy as np

from idiophone.core.settings import Settings
from idiophone.features.htk import Filterbank, cepstra, deltas, mel_energies
from idiophone.features.rasta import rasta
from idiophone.features.spectrogram import MEAN_ENERGY, N_NARROW_CHANNELS, Band

FIRST_NARROW_CHANNEL = 3  # below 140 Hz a telephone line holds only noise
_HTK_BANKS: dict[Band, Filterbank] = {"wide": Filterbank(), "narrow": Filterbank(24, low_hz=200, high_hz=3600)}


class FrontEnd(Settings, frozen=True):
    """`shared` takes its cepstra from the networks' spectrogram. `htk` is the second pass of HCopy's defaults.

    `rasta` is `htk` less C0, through a RASTA filter, with deltas, on the frames that an energy detector keeps.
    """

    preset: Literal["shared", "htk", "rasta"] = "shared"
    n_cepstra: Annotated[int, msgspec.Meta(ge=2, le=40)] = 20  # counting C0, even where it is dropped
    deltas: bool | None = None  # unset, only `rasta` has them

    @property
    def needs_samples(self) -> bool:
        return self.preset != "shared"


def htk_outputs(samples: np.ndarray, band: Band) -> np.ndarray:
    """(n_frames, n_channels) magnitudes from HTK's own filterbank, scaled so that gain makes no difference."""
    outputs = mel_energies(samples, _HTK_BANKS[band])
    outputs *= np.sqrt(MEAN_ENERGY) / outputs.mean()
    return outputs


def shared_outputs(energies: np.ndarray, band: Band) -> np.ndarray:
    """The channels of a `spectrogram` that lie in the band."""
    return energies[:, FIRST_NARROW_CHANNEL:N_NARROW_CHANNELS] if band == "narrow" else energies


def extract(front_end: FrontEnd, outputs: np.ndarray, speech_frames: np.ndarray) -> np.ndarray:
    """(n_frames, n_features) for every frame of a filterbank's outputs, less the mean of the speech frames."""
    features = cepstra(outputs, min(front_end.n_cepstra, outputs.shape[1]))
    features -= (np.ones(len(speech_frames)) @ features.take(speech_frames, 0) / len(speech_frames)).astype(np.float32)
    if front_end.preset == "rasta":
        features = rasta(features[:, :-1])
    with_deltas = front_end.preset == "rasta" if front_end.deltas is None else front_end.deltas
    return np.hstack([features, deltas(features)]) if with_deltas else features
