"""The phonetician's measures of a sound: F0, formants, and short-term spectra. No ratio is computed from them.

Each takes the indices of the frames to measure, and centres its window on each. F0 comes from the autocorrelation and
formants from Burg's linear prediction, with Praat's standard settings, so that an expert can check them there.
"""

from collections.abc import Iterator

import numpy as np

from idiophone.core.records import SAMPLE_RATE, SAMPLES_PER_FRAME

BLOCK_FRAMES = 512

F0_RANGE_HZ = (75.0, 600.0)
N_PERIODS = 3  # of the lowest F0, in a window
N_CANDIDATES = 6
# Strengths and costs are on the scale of a normalised autocorrelation.
VOICING_THRESHOLD, SILENCE_THRESHOLD = 0.45, 0.03
OCTAVE_COST, OCTAVE_JUMP_COST, VOICING_CHANGE_COST = 0.01, 0.35, 0.14

FORMANT_WINDOW = SAMPLE_RATE // 20  # a Gaussian, which acts as one of 25 ms
PREEMPHASIS_FROM_HZ = 50.0
EDGE_HZ = 50.0  # a pole this near 0 or the ceiling only shapes the spectrum's slope
N_FORMANTS = 3  # that are returned


def _windows(samples: np.ndarray, centres: np.ndarray, width: int) -> Iterator[np.ndarray]:
    """Yield blocks of (n, width) samples around these sample indices, each less its mean."""
    for first in range(0, len(centres), BLOCK_FRAMES):
        places = centres[first : first + BLOCK_FRAMES, None] + np.arange(width) - width // 2
        block = samples.take(places, mode="clip").astype(np.float64)
        yield block - block.mean(axis=1, keepdims=True)


def frame_centres(frames: np.ndarray) -> np.ndarray:
    return frames.astype(np.int64) * SAMPLES_PER_FRAME + SAMPLES_PER_FRAME // 2


def power_spectra(samples: np.ndarray, centres: np.ndarray, width: int, n_fft: int) -> Iterator[np.ndarray]:
    """Yield blocks of (n, n_fft / 2 + 1) power spectra, of Hann windows around these sample indices."""
    for block in _windows(samples, centres, width):
        yield np.abs(np.fft.rfft(block * np.hanning(width), n_fft)) ** 2


def track_f0(samples: np.ndarray, frames: np.ndarray, range_hz: tuple[float, float] = F0_RANGE_HZ) -> np.ndarray:
    """Measure (n_frames,) F0 in Hz at one or more rising `frames`. It is NaN where they are not voiced."""
    blocks = _windows(samples, frame_centres(frames), int(N_PERIODS * SAMPLE_RATE / range_hz[0]))
    hz, strengths, peaks = map(np.concatenate, zip(*(_f0_candidates(b, range_hz) for b in blocks), strict=True))
    quietness = 2 - peaks / max(peaks.max(), 1e-20) * (1 + VOICING_THRESHOLD) / SILENCE_THRESHOLD
    hz = np.column_stack([np.full(len(hz), np.nan), hz])  # the first candidate is that the frame is not voiced
    strengths = np.column_stack([VOICING_THRESHOLD + np.maximum(quietness, 0), strengths])
    return hz[np.arange(len(hz)), _best_path(np.log2(hz), strengths, np.diff(frames) == 1)]


def _f0_candidates(block: np.ndarray, range_hz: tuple[float, float]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find (n, N_CANDIDATES) frequencies and strengths of autocorrelation peaks, and (n,) each window's peak."""
    width = block.shape[1]
    taper, lags = np.hanning(width), np.arange(int(SAMPLE_RATE / range_hz[1]), int(SAMPLE_RATE / range_hz[0]) + 1)

    def autocorrelation(windows: np.ndarray) -> np.ndarray:
        n_fft = 1 << int(width + lags[-1]).bit_length()
        values = np.fft.irfft(np.abs(np.fft.rfft(windows, n_fft)) ** 2)[..., : lags[-1] + 2]
        return values / np.maximum(values[..., :1], 1e-30)

    block = block * taper
    values = autocorrelation(block) / autocorrelation(taper)  # which undoes the taper's own decay
    before, at, after = (values[:, lags + step] for step in (-1, 0, 1))
    is_peak = (at > before) & (at >= after)
    shifts = np.divide(after - before, 2 * (2 * at - before - after), out=np.zeros_like(at), where=is_peak)
    hz, heights = SAMPLE_RATE / (lags + shifts), at + shifts * (after - before) / 4
    heights = np.minimum(heights, 1 / np.maximum(heights, 1))  # over 1 is an artefact of a changing level
    strengths = np.where(is_peak, heights - OCTAVE_COST * np.log2(range_hz[1] / hz), -np.inf)
    best = np.argsort(-strengths, axis=1)[:, :N_CANDIDATES]
    middle = block[:, width // 3 : -width // 3]
    return np.take_along_axis(hz, best, 1), np.take_along_axis(strengths, best, 1), np.abs(middle).max(axis=1)


def _best_path(octaves: np.ndarray, strengths: np.ndarray, adjacent: np.ndarray) -> np.ndarray:
    """Choose one of each frame's (n_frames, n) candidates by Viterbi. Only `adjacent` frames constrain each other."""
    totals, origins = strengths[0], np.zeros(strengths.shape, np.int8)
    for frame in range(1, len(strengths)):
        costs = OCTAVE_JUMP_COST * np.abs(octaves[frame, :, None] - octaves[frame - 1])
        costs[0], costs[:, 0], costs[0, 0] = VOICING_CHANGE_COST, VOICING_CHANGE_COST, 0
        options = totals - costs * adjacent[frame - 1]
        origins[frame], totals = options.argmax(axis=1), options.max(axis=1) + strengths[frame]
    path = [int(totals.argmax())]
    for choices in origins[:0:-1]:
        path.append(choices[path[-1]])
    return np.array(path[::-1])


def track_formants(samples: np.ndarray, frames: np.ndarray, ceiling_hz: float, n_resonances: int) -> np.ndarray:
    """Measure (n_frames, N_FORMANTS) in Hz: the lowest of `n_resonances` under the ceiling, or NaN where too few."""
    n_bins = round(ceiling_hz * FORMANT_WINDOW / SAMPLE_RATE)
    ceiling_hz = n_bins * SAMPLE_RATE / FORMANT_WINDOW
    gaussian = np.exp(-48 * np.linspace(-0.5, 0.5, FORMANT_WINDOW) ** 2)
    emphasis = 1 - np.exp(-np.pi * PREEMPHASIS_FROM_HZ / ceiling_hz - 1j * np.linspace(0, np.pi, n_bins + 1))
    found = [np.empty((0, N_FORMANTS))]
    for block in _windows(samples, frame_centres(frames), FORMANT_WINDOW):
        # Dropping the bins above the ceiling resamples each window to twice that rate.
        resampled = np.fft.irfft(np.fft.rfft(block * gaussian)[:, : n_bins + 1] * emphasis)
        hz = np.angle(_poles(_burg(resampled, 2 * n_resonances))) * ceiling_hz / np.pi
        found.append(np.sort(np.where((hz > EDGE_HZ) & (hz < ceiling_hz - EDGE_HZ), hz, np.nan))[:, :N_FORMANTS])
    return np.concatenate(found)


def _burg(windows: np.ndarray, order: int) -> np.ndarray:
    """Fit (n, order + 1) prediction-error filters to (n, width) windows."""
    filters, forward, backward = np.ones((len(windows), 1)), windows, windows
    for _ in range(order):
        forward, backward = forward[:, 1:], backward[:, :-1]
        energies = np.vecdot(forward, forward) + np.vecdot(backward, backward)
        reflections = (-2 * np.vecdot(forward, backward) / np.maximum(energies, 1e-300))[:, None]
        forward, backward = forward + reflections * backward, backward + reflections * forward
        filters = np.pad(filters, ((0, 0), (0, 1)))
        filters = filters + reflections * filters[:, ::-1]
    return filters


def _poles(filters: np.ndarray) -> np.ndarray:
    """Find the (n, order) roots of the filters, as the eigenvalues of their companion matrices."""
    companions = np.tile(np.eye(filters.shape[1] - 1, k=-1), (len(filters), 1, 1))
    companions[:, 0] = -filters[:, 1:]
    return np.linalg.eigvals(companions)
