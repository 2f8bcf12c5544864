"""A round trip through a real speech or audio codec."""

import io
from dataclasses import dataclass

import av
import numpy as np

from idiophone.core.frames import SAMPLE_RATE


@dataclass(frozen=True)
class Codec:
    name: str  # FFmpeg's encoder, or GSM
    rate: int
    bit_rates: tuple[int, ...]
    delay: int = 0  # in 16 kHz samples; what a bare decoder leaves in


_GSM = Codec("GSM610", 8000, (13_200,))
_OPUS_NARROW = Codec("libopus", 8000, (6000, 7000, 8000, 10_000, 12_000, 16_000))
TELEPHONE_CODECS = (
    _GSM,
    _GSM,
    _OPUS_NARROW,
    _OPUS_NARROW,
    Codec("g726", 8000, (16_000, 24_000, 32_000)),
    Codec("pcm_mulaw", 8000, (64_000,)),
    Codec("g723_1", 8000, (6300,), 120),
    Codec("libmp3lame", 8000, (8000, 16_000), 2210),
)
WIDE_CODECS = (
    Codec("libopus", 16_000, (10_000, 12_000, 16_000, 24_000)),
    Codec("libopus", 16_000, (12_000, 20_000, 32_000)),
    Codec("libmp3lame", 16_000, (24_000, 32_000, 48_000), 1105),
    Codec("aac", 16_000, (20_000, 24_000, 32_000), 1024),
    Codec("g722", 16_000, (64_000,), 22),
)
_QUICK = {"libopus": {"compression_level": "0", "application": "voip"}, "aac": {"aac_coder": "fast"}}


def through_codec(samples: np.ndarray, codec: Codec, bit_rate: int) -> np.ndarray:
    """(n_samples,) at 16 kHz and within full scale, coded and decoded, in step with the input."""
    if codec == _GSM:
        return _through_gsm(samples)
    encoder = av.AudioCodecContext.create(codec.name, "w")
    decoder = av.AudioCodecContext.create(encoder.codec.canonical_name, "r")
    assert isinstance(encoder, av.AudioCodecContext) and isinstance(decoder, av.AudioCodecContext)
    for context in (encoder, decoder):
        context.sample_rate, context.layout, context.bit_rate = codec.rate, "mono", bit_rate
        context.thread_count = 1
    encoder.format = (encoder.codec.audio_formats or [])[0]
    encoder.options = dict(_QUICK.get(codec.name, {}))
    encoder.open()
    decoder.extradata = encoder.extradata
    if codec.name == "g726":
        decoder.options = {"bits_per_coded_sample": str(bit_rate // codec.rate)}
    source = av.AudioFrame.from_ndarray(np.pad(samples, (0, 4000))[None], format="flt", layout="mono")
    source.sample_rate = SAMPLE_RATE
    resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE, frame_size=SAMPLE_RATE)
    # Bare packets, since only some releases of FFmpeg would trim the delay that their side data states.
    packets = [av.Packet(bytes(each)) for each in encoder.encode(source) + encoder.encode(None)]
    frames = [frame for packet in packets for frame in decoder.decode(packet)]
    parts = [part.to_ndarray()[0] for frame in [*frames, None] for part in resampler.resample(frame)]
    return np.concatenate(parts)[codec.delay : codec.delay + len(samples)]


def _through_gsm(samples: np.ndarray) -> np.ndarray:
    """PyAV decodes GSM but has no encoder for it."""
    import soundfile
    from scipy.signal import resample_poly

    file = io.BytesIO()
    soundfile.write(file, np.clip(resample_poly(samples, 1, 2), -1, 1), _GSM.rate, _GSM.name, format="WAV")
    file.seek(0)
    return resample_poly(soundfile.read(file, dtype="float32")[0], 2, 1)[: len(samples)]
