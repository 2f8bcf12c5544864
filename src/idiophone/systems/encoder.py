"""A speaker encoder: an ONNX network, and a description of how it is fed and how its output is pooled."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal
from weakref import WeakKeyDictionary

import numpy as np

from idiophone.core.errors import InputError
from idiophone.core.network import Network
from idiophone.core.records import SAMPLE_RATE, SAMPLES_PER_FRAME
from idiophone.core.workers import thread_map
from idiophone.features.fbank import BANK, INT16_SCALE, Band, Window, kaldi_bank, kaldi_fbank, network_blocks
from idiophone.phones.frontend import Analysis
from idiophone.systems.view import View

N_FEATURES = 128  # of a frame vector
STRIDE = 4
CONTEXT_FRAMES = 64  # no frame vector depends on frames further from it than this

Toolkit = Literal["wespeaker", "wespeaker-8k", "3d-speaker"]
# The window of each toolkit's Kaldi fbank, the full scale of its samples, and their rate.
FBANKS: dict[str, tuple[Window, float, int]] = {
    "wespeaker": ("hamming", INT16_SCALE, SAMPLE_RATE),
    "wespeaker-8k": ("hamming", INT16_SCALE, SAMPLE_RATE // 2),
    "3d-speaker": ("povey", 1.0, SAMPLE_RATE),
}
# The outputs that are added to a pretrained network: its embedding, and (n_steps, n_features) each frame's part of it.
EMBEDDING, PARTS = "idiophone/embedding", "idiophone/parts"
MAX_STRETCH_FRAMES = 2000  # which bounds the network's memory
PAUSE_FRAMES = 30  # kept either side of speech, since these networks learn from speech with its short pauses
LEVEL = 0.05  # root mean square; gain would otherwise move the features that lie at their floor
NARROW_HZ = (3800, 4000)  # the narrow band fades out between these
NARROW_HISS = 1e-5  # above it lies only this, as the rounding noise does in the 16-bit calls that networks learn from


@dataclass(frozen=True)
class EncoderSpec:
    """The description of a speaker encoder."""

    name: str  # of its network, among a model's
    front_end: Literal["spectrogram"] | Toolkit  # the one that the recogniser shares, or a toolkit's fbank
    n_channels: int
    pooling: Literal["sum", "internal"]  # the network gives frame vectors to add up, or one embedding for its input
    stride: int = 1  # input frames for each frame vector

    @property
    def needs_samples(self) -> bool:
        return self.front_end != "spectrogram"


FRAME_LEVEL = EncoderSpec("voices", "spectrogram", BANK.n_channels, "sum", STRIDE)

_Heard = tuple[np.ndarray, np.ndarray]  # (n_features,) a network's own embedding, and (n_tokens, n_features) its parts
# A ratio is explained on a new view of the analysis, and that must not run a large network again.
_HEARD: WeakKeyDictionary[Analysis, dict[tuple[Network, EncoderSpec, Band], _Heard]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class SpeakerEncoder:
    """Turns speech into an embedding, and into each phone token's part of it."""

    network: Network
    spec: EncoderSpec

    @property
    def has_frames(self) -> bool:
        """Whether it gives frame vectors. A network that pools internally does if its pooling could be split."""
        return self.spec.pooling == "sum" or PARTS in self.network.outputs

    def embedding(self, view: View) -> np.ndarray:
        """Return (n_features,) summed over the phones' frames, so that those of a speaker's recordings add."""
        return self.token_sums(view).sum(axis=0) if self.has_frames else self.own_embedding(view)

    def frame_vectors(self, features: np.ndarray) -> np.ndarray:
        """Run (n_frames, n_channels) through the network, for (about n_frames / stride, N_FEATURES)."""
        vectors, stride = self.network(features[None, None])[0], self.spec.stride
        if vectors.shape[1:] != (N_FEATURES,) or len(vectors) < max(len(features) // stride, 1):
            raise InputError(f"{self.network.name}: does not give {N_FEATURES} numbers for every {stride} frames")
        return vectors

    def token_sums(self, view: View) -> np.ndarray:
        """Add up the frame vectors of each phone token: (n_tokens, n_features). They are computed only once."""

        def pool(block: tuple[np.ndarray, np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
            features, tokens, edges = block
            return tokens, sum_frames(self.frame_vectors(features), edges, self.spec.stride)

        if self.spec.pooling == "internal":  # its frames hear the other talkers, so an excerpt must not inherit them
            return self._heard(view)[1]
        if (key := f"{self.spec.name}/tokens") not in view.kept:
            sums = np.zeros((len(view.alignment.phones), N_FEATURES), np.float32)
            for tokens, parts in thread_map(pool, _spoken_blocks(view)):
                sums[tokens] += parts
            view.kept[key] = sums
        return view.kept[key]

    def own_embedding(self, view: View) -> np.ndarray:
        """Return (n_features,) the output of a network that pools internally, summed over stretches by their length."""
        return self._heard(view)[0]

    def _heard(self, view: View) -> _Heard:
        """Run a network that pools internally over a recording, once however many views are made of it."""
        known, key = _HEARD.setdefault(view.analysis, {}), (self.network, self.spec, view.band)
        if key not in known:
            known[key] = self._hear(view)
        return known[key]

    def _hear(self, view: View) -> _Heard:
        stretches, spans = list(_stretches(view)), view.alignment.bounds[:, [0, -1]]
        sums, tokens = [], np.zeros(0, np.float32)
        embedded = thread_map(lambda frames: self.embed(self._fbank(view, frames)), stretches)
        for (embedding, parts), frames in zip(embedded, stretches, strict=True):
            sums.append(len(frames) * embedding)
            if parts is not None:
                tokens = tokens if tokens.size else np.zeros((len(spans), len(embedding)), np.float32)
                edges = np.searchsorted(frames, spans)
                own = np.flatnonzero(edges[:, 1] > edges[:, 0])
                # The network's steps are spread evenly over the frames, whatever its stride and padding.
                tokens[own] += len(frames) * sum_frames(parts, edges[own] * (len(parts) / len(frames)), 1)
        return np.asarray(sum(sums), np.float32), tokens

    def embed(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Run (n_frames, n_channels) through a network that pools internally, for (n_features,) of length 1.

        Also returns (n_steps, n_features) frame vectors that add up to it, if the network gives them.
        """
        network, outputs = self.network, self.network.outputs
        wanted = [EMBEDDING if EMBEDDING in outputs else outputs[0], *([PARTS] if PARTS in outputs else [])]
        output, *parts = (np.asarray(found, np.float32) for found in run_on(network, features, wanted))
        if not output.ndim or output.size != output.shape[-1] or output.size < 2:
            raise InputError(f"{network.name}: must give one embedding for a recording, not an array of {output.shape}")
        if not all(np.isfinite(found).all() for found in (output, *parts)):
            raise InputError(f"{network.name}: gave an embedding that is not finite")
        output, scale = output.ravel(), 1 / max(float(np.linalg.norm(output)), 1e-20)
        if not parts:
            return output * scale, None
        # What no frame gives, which is mostly the last layer's bias, is shared evenly among them.
        return output * scale, (parts[0] + (output - parts[0].sum(axis=0)) / len(parts[0])) * scale

    def _fbank(self, view: View, frames: np.ndarray) -> np.ndarray:
        """Compute (n_frames, n_channels) log energies for the rising indices `frames`, less their mean."""
        samples, bank = view.analysis.samples, kaldi_bank(self.spec.n_channels)
        assert samples is not None  # `needs_samples` asks for them
        runs = np.split(frames, np.flatnonzero(np.diff(frames) > 1) + 1)
        parts = [samples[run[0] * SAMPLES_PER_FRAME : run[-1] * SAMPLES_PER_FRAME + bank.window] for run in runs]
        window, full_scale, rate = FBANKS[self.spec.front_end]
        if view.band == "narrow" or rate < SAMPLE_RATE:
            parts = [_low_passed(part)[:: SAMPLE_RATE // rate] for part in parts]
        gain = np.float32(LEVEL / max(np.concatenate(parts).std(), 1e-20))
        parts = [part * gain for part in parts]
        if view.band == "narrow":
            rng = np.random.default_rng(0)
            parts = [part + NARROW_HISS * rng.standard_normal(len(part), np.float32) for part in parts]
        features = np.concatenate([kaldi_fbank(part * full_scale, bank.n_channels, window, rate) for part in parts])
        return features - features.mean(axis=0)


def run_on(network: Network, features: np.ndarray, outputs: Sequence[str]) -> list[np.ndarray]:
    """Compute a pretrained network's `outputs` for (n_frames, n_channels), or say that it cannot."""
    try:
        return network.run(features[None], outputs)
    except InputError:
        raise
    except Exception as error:  # ONNX Runtime's exceptions share no narrower base
        raise InputError(f"{network.name}: fails on {len(features)} frames of speech: {error}") from error


def frame_level_encoder(networks: Mapping[str, Network]) -> SpeakerEncoder | None:
    """Find the encoder that gives frame vectors among a model's networks, if it has one."""
    return SpeakerEncoder(networks[FRAME_LEVEL.name], FRAME_LEVEL) if FRAME_LEVEL.name in networks else None


def sum_frames(vectors: np.ndarray, edges: np.ndarray, stride: int) -> np.ndarray:
    """Add up the frames between each of (n, 2) `edges`, which may be fractions: (n, n_features).

    A frame takes the one of (n_steps, n_features) `vectors` for its step, or the last if it lies past them.
    """
    before = np.cumsum(vectors, axis=0, dtype=np.float64) - vectors
    steps = np.minimum(edges // stride, len(vectors) - 1).astype(np.intp)
    totals = stride * before[steps] + (edges - stride * steps)[:, :, None] * vectors[steps]
    return (totals[:, 1] - totals[:, 0]).astype(np.float32)


def _spoken_blocks(view: View) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield each block of input that has speech, its (n,) tokens, and (n, 2) the rows at which those start and end."""
    spans, first = view.alignment.bounds[:, [0, -1]], 0
    for block, rows in network_blocks(view.analysis.energies, view.band, CONTEXT_FRAMES):
        edges = np.clip(spans - first + rows.start, rows.start, rows.stop)
        first += rows.stop - rows.start
        if len(tokens := np.flatnonzero(edges[:, 1] > edges[:, 0])):
            yield block, tokens, edges[tokens]


def _stretches(view: View) -> Iterator[np.ndarray]:
    """Yield the indices of the frames that are speech or near it, in equal runs that the network can take at once."""
    frames, n_frames = view.speech_frames, len(view.analysis.energies)
    starts, ends = np.maximum(frames - PAUSE_FRAMES, 0), np.minimum(frames + PAUSE_FRAMES + 1, n_frames)
    changes = np.bincount(starts, minlength=n_frames + 1) - np.bincount(ends, minlength=n_frames + 1)
    kept = np.flatnonzero(changes.cumsum())
    yield from np.array_split(kept, -(-len(kept) // MAX_STRETCH_FRAMES))


def _low_passed(samples: np.ndarray) -> np.ndarray:
    """Remove the upper band from either side of a narrow trial, so that no voice or line's leakage is left there."""
    from scipy import fft

    size = fft.next_fast_len(len(samples) + SAMPLES_PER_FRAME, real=True)
    response = np.interp(fft.rfftfreq(size, 1 / SAMPLE_RATE), NARROW_HZ, (1, 0)).astype(np.float32)
    return fft.irfft(fft.rfft(samples, size) * response, size)[: len(samples)]
