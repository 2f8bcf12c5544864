"""Audio in, through FFmpeg's decoders."""

import av
import numpy as np

from idiophone.core.frames import SAMPLE_RATE
from idiophone.core.recording import Audio, Recording


def read_audio(recording: Recording) -> Audio:
    resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE)
    with av.open(str(recording.path)) as container:
        stream = container.streams.audio[0]
        frames = [*container.decode(stream), None]
        samples = np.concatenate([out.to_ndarray()[0] for frame in frames for out in resampler.resample(frame)])
        rate = stream.rate
    if recording.spans:
        samples = np.concatenate([samples[round(a * SAMPLE_RATE) : round(b * SAMPLE_RATE)] for a, b in recording.spans])
    return Audio(samples, str(recording.path), rate, recording.spans)
