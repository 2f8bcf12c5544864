"""A speaker network that someone else trained, exported to ONNX by WeSpeaker or 3D-Speaker.

A recording goes through it a stretch at a time. Its "sums" (n_features,) add up each stretch's embedding, at length
1, times the stretch's frames. So recordings add, and the direction of "sums" is the network's own plain embedding.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, Self

import numpy as np

from idiophone.core.arrays import Arrays
from idiophone.core.errors import InputError
from idiophone.core.frames import SAMPLE_RATE, SAMPLES_PER_FRAME
from idiophone.core.network import Network
from idiophone.core.settings import Count
from idiophone.features.htk import INT16_SCALE
from idiophone.features.kaldi import Window, kaldi_bank, log_filterbank
from idiophone.systems.base import ALL_FRAMES, PairScorer, System, SystemSettings, stacked
from idiophone.systems.cosine import column_cosines, unit_rows, whitening_of, within_speaker_deviations
from idiophone.units.view import View

KIND = "network"
NETWORK = "pretrained"  # its name among a model's networks
Toolkit = Literal["wespeaker", "3d-speaker"]
FRONT_ENDS: dict[Toolkit, tuple[Window, float]] = {"wespeaker": ("hamming", INT16_SCALE), "3d-speaker": ("povey", 1.0)}

MOST_STRETCH_FRAMES = 2000  # which bounds the network's memory
PAUSE_FRAMES = 30  # kept either side of speech, since these networks learn from speech with its short pauses
LEVEL = 0.05  # root mean square; gain would otherwise move the features that lie at their floor
NARROW_HZ = (3800, 4000)  # the narrow band fades out between these
NARROW_HISS = 1e-5  # above it lies only this, as the rounding noise does in the 16-bit calls that networks learn from
WHITENING_FLOOR = 3.0  # of the mean variance within a speaker


class NetworkSettings(SystemSettings, frozen=True):
    scoring: Literal["compensated"] = "compensated"
    toolkit: Toolkit = "wespeaker"  # whose front end it was trained with
    n_channels: Count = 80
    source: str = ""  # the name of the file or repository that it came from


class Pretrained(System):
    Settings = NetworkSettings
    matches_sounds = False

    @classmethod
    def network_names(cls, settings: NetworkSettings) -> tuple[str, ...]:
        return (NETWORK,)

    @classmethod
    def needs_samples(cls, settings: NetworkSettings) -> bool:
        return True

    @classmethod
    def train(cls, settings: NetworkSettings, views: Sequence[View], networks: Mapping[str, Network]) -> Self:
        return cls(settings, ALL_FRAMES, {}, networks)

    def represent(self, view: View) -> Arrays:
        network = self.networks[NETWORK]
        sums = sum(len(rows) * embed(network, self._features(view, rows)) for rows in _stretches(view))
        return {"amounts": np.array([len(view.speech_frames)], np.float32), "sums": np.asarray(sums, np.float32)}

    def _features(self, view: View, frames: np.ndarray) -> np.ndarray:
        """(n_frames, n_channels) for the rising indices `frames`, less their mean."""
        samples, bank = view.analysis.samples, kaldi_bank(self.settings.n_channels)
        assert samples is not None  # `needs_samples` asks for them
        runs = np.split(frames, np.flatnonzero(np.diff(frames) > 1) + 1)
        parts = [samples[run[0] * SAMPLES_PER_FRAME : run[-1] * SAMPLES_PER_FRAME + bank.window] for run in runs]
        if view.band == "narrow":
            parts = [_low_passed(part) for part in parts]
        gain = np.float32(LEVEL / max(np.concatenate(parts).std(), 1e-20))
        parts = [part * gain for part in parts]
        if view.band == "narrow":
            rng = np.random.default_rng(0)
            parts = [part + NARROW_HISS * rng.standard_normal(len(part), np.float32) for part in parts]
        window, full_scale = FRONT_ENDS[self.settings.toolkit]
        features = np.concatenate([log_filterbank(part * full_scale, bank.n_channels, window) for part in parts])
        return features - features.mean(axis=0)

    def with_speakers(self, representations: Sequence[Arrays], speakers: np.ndarray) -> Self:
        vectors = unit_rows(stacked(representations, "sums"))
        whitening = whitening_of(within_speaker_deviations(vectors, speakers), WHITENING_FLOOR)
        return self.with_parameters({"mean": vectors.mean(axis=0), "whitening": whitening})

    def enrolments(self, representations: Sequence[Arrays]) -> list[Arrays]:
        vectors = unit_rows(stacked(representations, "sums"))
        if self.parameters:
            vectors = unit_rows((vectors - self.parameters["mean"]) @ self.parameters["whitening"])
        return [{"vector": vector} for vector in vectors]

    def probes(self, representations: Sequence[Arrays]) -> list[Arrays]:
        return self.enrolments(representations)

    def against(self, enrolments: Sequence[Arrays]) -> PairScorer:
        enrolled = stacked(enrolments, "vector")
        return lambda probes, pairs: column_cosines(enrolled, probes, pairs, np.array([0, enrolled.shape[1]]))


def _stretches(view: View) -> Iterator[np.ndarray]:
    """The indices of the frames that are speech or near it, in equal runs that the network can take at once."""
    frames, n_frames = view.speech_frames, len(view.analysis.energies)
    starts, ends = np.maximum(frames - PAUSE_FRAMES, 0), np.minimum(frames + PAUSE_FRAMES + 1, n_frames)
    changes = np.bincount(starts, minlength=n_frames + 1) - np.bincount(ends, minlength=n_frames + 1)
    kept = np.flatnonzero(changes.cumsum())
    yield from np.array_split(kept, -(-len(kept) // MOST_STRETCH_FRAMES))


def _low_passed(samples: np.ndarray) -> np.ndarray:
    """Both sides of a narrow trial go through this, so that neither a voice nor a line's leakage is left above it."""
    from scipy import fft

    size = fft.next_fast_len(len(samples) + SAMPLES_PER_FRAME, real=True)
    response = np.interp(fft.rfftfreq(size, 1 / SAMPLE_RATE), NARROW_HZ, (1, 0)).astype(np.float32)
    return fft.irfft(fft.rfft(samples, size) * response, size)[: len(samples)]


def embed(network: Network, features: np.ndarray) -> np.ndarray:
    """(n_features,) of length 1, from (n_frames, n_channels)."""
    try:
        output = np.asarray(network(features[None]), np.float32)
    except InputError:
        raise
    except Exception as error:  # ONNX Runtime's exceptions share no narrower base
        raise InputError(f"{network.name}: fails on {len(features)} frames of speech: {error}") from error
    if not output.ndim or output.size != output.shape[-1] or output.size < 2:
        raise InputError(f"{network.name}: must give one embedding for a recording, not an array of {output.shape}")
    if not np.isfinite(output).all():
        raise InputError(f"{network.name}: gave an embedding that is not finite")
    return unit_rows(output.reshape(1, -1))[0]


SYSTEM = Pretrained
