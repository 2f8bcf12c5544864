"""The one place that turns seconds into frames and back.

Frame t stands for the 10 ms from t / 100 s, as in HTK and Kaldi label files.
"""

SAMPLE_RATE = 16_000
FRAMES_PER_SECOND = 100
SAMPLES_PER_FRAME = SAMPLE_RATE // FRAMES_PER_SECOND


def to_frames(seconds: float) -> int:
    """The frame boundary nearest to a time."""
    return round(seconds * FRAMES_PER_SECOND)


def to_seconds(frames: float) -> float:
    return frames / FRAMES_PER_SECOND
