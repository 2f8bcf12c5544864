"""A random path from a talker to a file: room, noise, microphone, processing and codec."""

from collections.abc import Sequence

import numpy as np
from scipy import fft

from idiophone.augmentation.codecs import TELEPHONE_CODECS, WIDE_CODECS, through_codec
from idiophone.augmentation.kinds import Channel
from idiophone.augmentation.noises import at_level, envelope, random_noise, random_response
from idiophone.core.frames import SAMPLE_RATE

# For each kind: the chance of reverberation, the range of signal-to-noise ratios in dB, the chance of a codec.
_HARSHNESS: dict[Channel, tuple[float, tuple[float, float], float]] = {
    "microphone": (0.0, (22, 50), 0.5),
    "noise": (0.15, (3, 22), 0.15),
    "room": (1.0, (7, 35), 0.15),
    "telephone": (0.2, (12, 45), 0.9),
}


def change_speed(samples: np.ndarray, factor: float) -> np.ndarray:
    """Play faster or slower. Pitch and formants move together, which makes a new voice."""
    if factor == 1:
        return samples
    n_in = fft.next_fast_len(len(samples), real=True)
    n_out = fft.next_fast_len(round(n_in / factor))
    return fft.irfft(fft.rfft(samples, n_in), n_out)[: len(samples) * n_out // n_in]


def room_response(rng: np.random.Generator) -> np.ndarray:
    """An impulse response: the direct sound at 0, early reflections, and a tail that dulls as it decays."""
    n = int(2 ** rng.uniform(np.log2(0.15), 0) * SAMPLE_RATE)
    time = np.arange(n, dtype=np.float32) / n
    noise = rng.standard_normal(n, np.float32)
    dense = rng.random(n) < 0.004 + (np.arange(n) / rng.uniform(200, 1500)) ** 2
    noise *= np.where(dense, 1 + rng.uniform(0, 5) * np.exp(-np.arange(n) / 300), 0).astype(np.float32)
    width = rng.integers(3, 12)
    low = np.convolve(noise, np.full(width, 1 / width, np.float32), "same")
    tail = low * np.exp(-6.9 * time) + (noise - low) * np.exp(-6.9 * rng.uniform(1, 2) * time)
    tail[: rng.integers(8, 120)] = 0
    response = (tail * 10 ** (-rng.uniform(-6, 13) / 20) / np.linalg.norm(tail)).astype(np.float32)
    response[0] = 1
    return response


def _microphone(n_bins: int, rng: np.random.Generator, telephone: bool) -> np.ndarray:
    hz = np.linspace(1, SAMPLE_RATE / 2, n_bins, dtype=np.float32)
    low_hz = rng.uniform(60, 380) if telephone else 2 ** rng.uniform(4, 8)
    high_hz = rng.uniform(3100, 4000) if telephone else rng.uniform(5000, 14_000)
    rolloff = (1 + (low_hz / hz) ** int(2 * rng.integers(1, 6))) * (1 + (hz / high_hz) ** int(2 * rng.integers(3, 12)))
    return random_response(n_bins, rng, rng.uniform(1, 6), rng.normal(0, 1.5)) / np.sqrt(rolloff)


def _processing(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """What devices do on the way: overload, drifting gain, and compressors or noise gates."""
    samples, choice = at_level(samples, 0), rng.random()
    if choice < 0.06:
        return np.clip(samples, -(limit := rng.uniform(1.5, 5)), limit)
    if choice < 0.12:
        return np.tanh(samples / rng.uniform(1.5, 5))
    if choice < 0.2:
        return samples * envelope(len(samples), rng, 3, 1)
    if choice < 0.32:
        blocks = np.pad(samples, (0, -len(samples) % 160)).reshape(-1, 160)
        power = np.convolve(np.square(blocks).mean(axis=1), np.ones(7) / 7)[3:-3] + 1e-6
        gain = (power + 0.01) ** -rng.uniform(0.1, 0.3) if choice < 0.26 else (power / (power + 0.02)) ** 2
        return samples * np.interp(np.arange(len(samples)) / 160, np.arange(len(gain)), gain).astype(np.float32)
    return samples


def through_channel(
    samples: np.ndarray, kind: Channel, rng: np.random.Generator, voices: Sequence[np.ndarray] = ()
) -> np.ndarray:
    """(n_samples,) at 16 kHz through a new channel of this kind, in step with the input. `voices` make babble."""
    reverberant, snr_db, coded = _HARSHNESS[kind]
    n = len(samples)
    size = fft.next_fast_len(n + SAMPLE_RATE, real=True)
    if rng.random() < reverberant:
        samples = fft.irfft(fft.rfft(samples, size) * fft.rfft(room_response(rng), size), size)[:n]
    microphone = _microphone(size // 2 + 1, rng, kind == "telephone")
    noise = at_level(random_noise(n, rng, voices), -rng.uniform(*snr_db))
    # Half the noises pass through the microphone with the speech; the others join it afterwards.
    acoustic = kind == "telephone" or rng.random() < 0.5
    samples = at_level(samples, 0) + noise if acoustic else samples
    samples = at_level(fft.irfft(fft.rfft(samples, size) * microphone, size)[:n], 0)
    samples = _processing(samples if acoustic else samples + noise, rng)
    samples *= np.float32(rng.uniform(0.1, 0.9) / max(np.abs(samples).max(), 1e-9))
    if rng.random() < coded:
        codecs = TELEPHONE_CODECS if kind == "telephone" else WIDE_CODECS
        codec = codecs[rng.integers(len(codecs))]
        samples = through_codec(samples, codec, int(rng.choice(codec.bit_rates)))
    return samples
