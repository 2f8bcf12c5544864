"""A few tokens of each phone, cut out to be listened to."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass

import av
import numpy as np

from idiophone.core.frames import SAMPLE_RATE, SAMPLES_PER_FRAME
from idiophone.phones.analysis import Analysis

MOST_TOKENS = 4  # of one phone, for each speaker; with the lengths below, this bounds the size of a page
MOST_TOKEN_SAMPLES = SAMPLE_RATE * 4 // 10
CONTEXT_SAMPLES = SAMPLE_RATE // 5
GAP_SAMPLES = SAMPLE_RATE * 3 // 10
FADE_SAMPLES = SAMPLE_RATE // 250
LOUDNESS = 0.15  # the RMS to which each recording's loudest tenth is brought, so that neither side sounds nearer


@dataclass(frozen=True, eq=False)
class Clip:
    token: int  # its place among the recording's tokens
    rank: int  # and among those of its phone
    alone: np.ndarray  # (n_samples,)
    in_context: np.ndarray


def evenly(n_items: int) -> list[int]:
    """Up to `MOST_TOKENS` places, spread over `n_items`."""
    n_taken = min(n_items, MOST_TOKENS)
    return [(2 * place + 1) * n_items // (2 * n_taken) for place in range(n_taken)]


def cut_clips(samples: np.ndarray, analysis: Analysis) -> list[list[Clip]]:
    """For each phone, tokens from its longer half, spread through the recording. Their evidence plays no part."""
    alignment, gain = analysis.alignment, _gain(samples)
    lengths, edges = alignment.lengths, alignment.bounds[:, [0, -1]].astype(np.int64) * SAMPLES_PER_FRAME

    def clip(token: int, rank: int) -> Clip:
        start, end = edges[token]
        start += max(0, end - start - MOST_TOKEN_SAMPLES) // 2
        end = min(end, start + MOST_TOKEN_SAMPLES)
        around = samples[max(0, start - CONTEXT_SAMPLES) : end + CONTEXT_SAMPLES]
        return Clip(token, rank, gain * samples[start:end], gain * around)

    clips = []
    for phone in range(len(alignment.inventory)):
        tokens = np.flatnonzero(alignment.phones == phone)
        longer = np.sort(np.argsort(-lengths[tokens], kind="stable")[: max(MOST_TOKENS, len(tokens) // 2)])
        clips.append([clip(int(tokens[rank]), int(rank)) for rank in longer[evenly(len(longer))]])
    return clips


def _gain(samples: np.ndarray) -> float:
    frames = samples[: len(samples) // SAMPLES_PER_FRAME * SAMPLES_PER_FRAME].reshape(-1, SAMPLES_PER_FRAME)
    loud = np.percentile(np.sqrt(np.vecdot(frames, frames) / SAMPLES_PER_FRAME), 95)
    return float(LOUDNESS / max(loud, LOUDNESS * samples.max(), -LOUDNESS * samples.min(), 1e-20))


def audio_address(pieces: Sequence[np.ndarray]) -> str:
    """A `data:` address that plays the pieces with pauses between. FLAC adds nothing that a listener could mishear."""
    joined = np.concatenate([np.pad(_faded(piece), GAP_SAMPLES // 2) for piece in pieces])
    frame = av.AudioFrame.from_ndarray(np.rint(32767 * joined.clip(-1, 1)).astype(np.int16)[None], "s16", "mono")
    frame.sample_rate = SAMPLE_RATE
    file = io.BytesIO()
    with av.open(file, "w", format="flac", container_options={"metadata_header_padding": "0"}) as container:
        stream = container.add_stream("flac", SAMPLE_RATE, layout="mono")
        container.mux(stream.encode(frame) + stream.encode(None))
    return "data:audio/flac;base64," + base64.b64encode(file.getvalue()).decode()


def _faded(piece: np.ndarray) -> np.ndarray:
    rising = np.minimum(np.arange(len(piece)) / FADE_SAMPLES, 1)
    return piece * rising * rising[::-1]
