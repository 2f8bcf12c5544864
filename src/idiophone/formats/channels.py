"""Which channel to take when the user named none. Channels are never mixed: that would merge the sides of a call."""

import numpy as np

LEVELS_PER_SECOND = 50
MAX_DELAY_STEPS = 5  # between two microphones or tracks that carry one talker
RING_STEPS = 15  # how long a room prolongs a sound
MIN_ACTIVE_STEPS = 12  # less is a click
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
    active = other > max(STANDS_OUT * np.quantile(other, 0.1), INAUDIBLE * loud)
    talking = main >= loud / STANDS_OUT
    enough = max(MIN_ACTIVE_STEPS, 0.02 * talking.sum())
    if active.sum() < enough:
        return False
    shifted = np.lib.stride_tricks.sliding_window_view(np.pad(main, (RING_STEPS, MAX_DELAY_STEPS), "edge"), len(main))
    with np.errstate(invalid="ignore"):
        likeness = max(
            np.nan_to_num(np.corrcoef(delayed, other)[0, 1]) for delayed in shifted[-2 * MAX_DELAY_STEPS - 1 :]
        )
    # Crosstalk makes two talkers' channels alike, but each still has moments that the other cannot account for.
    gain = other[talking].sum() / max(main[talking].sum(), 1e-30)
    unexplained = active & (other > STANDS_OUT * gain * shifted.max(axis=0))
    return bool(likeness < MIN_LIKENESS or unexplained.sum() >= enough)
