"""Which channel to take when the user named none. Channels are never mixed: that would merge the sides of a call."""

import numpy as np

LEVELS_PER_SECOND = 50
MAX_DELAY_STEPS = 25  # between two microphones or tracks that carry one talker
RING_STEPS = 15  # how long a room prolongs a sound
CLICK_STEPS = 2  # speech lasts longer
MIN_ACTIVE_STEPS = 10
MIN_LIKENESS = 0.6
STANDS_OUT = 3.2  # 10 dB
INAUDIBLE = 0.01  # 40 dB under the main channel


def sole_talker_channel(levels: np.ndarray) -> int | None:
    """The clearest channel, counted from 0, or None if another one carries a different talker.

    `levels` is (n_steps, n_channels): the RMS of every 20 ms. Levels ignore polarity and survive a delay.
    """
    if len(levels) == 0:
        return 0
    main = int((levels.std(axis=0) + 1e-3 * levels.mean(axis=0)).argmax())  # speech varies; hum and hiss do not
    others = np.delete(levels, main, axis=1).T
    return None if any(_has_own_talker(other, levels[:, main]) for other in others) else main


def _has_own_talker(other: np.ndarray, main: np.ndarray) -> bool:
    loud = np.quantile(main, 0.95)
    enough = max(MIN_ACTIVE_STEPS, 0.02 * (main > loud / STANDS_OUT).sum())
    above_noise = other > max(STANDS_OUT * np.quantile(other, 0.2), INAUDIBLE * loud)
    active = _windows(above_noise, CLICK_STEPS, 0).all(axis=0)
    if active.sum() < enough:
        return False
    reach = min(MAX_DELAY_STEPS, len(main) // 20)  # in a short recording, some long delay would fit by chance
    delayed = max(_windows(main, reach, reach), key=lambda shifted: _likeness(shifted, other))
    if _likeness(delayed, other) < MIN_LIKENESS:
        return True
    # Crosstalk makes two talkers' channels alike, but each still has moments that the other cannot account for.
    talking = delayed > loud / STANDS_OUT
    gain = np.median(other[talking] / delayed[talking]) if talking.any() else 0
    unexplained = active & (other > STANDS_OUT * gain * _windows(delayed, RING_STEPS, 1).max(axis=0))
    return bool(unexplained.sum() >= enough)


def _windows(values: np.ndarray, before: int, after: int) -> np.ndarray:
    """(before + 1 + after, n_steps) each step's neighbours."""
    return np.lib.stride_tricks.sliding_window_view(np.pad(values, (before, after), "edge"), len(values))


def _likeness(first: np.ndarray, second: np.ndarray) -> float:
    with np.errstate(invalid="ignore", divide="ignore"):
        return float(np.nan_to_num(np.corrcoef(first, second)[0, 1]))
