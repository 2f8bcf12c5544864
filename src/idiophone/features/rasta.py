"""RASTA filtering (Hermansky and Morgan 1994), and a detector of the frames that are loud enough to be speech."""

import numpy as np

from idiophone.features.htk import deltas

POLE = 0.98
WIDEST_RANGE_DB = 60.0  # digital silence must not drag the threshold down
THRESHOLD_SHARE = 0.2  # of the way from the quiet frames' level to the loud ones'


def rasta(features: np.ndarray) -> np.ndarray:
    """Band-pass each column of (n_frames, n_features) by (0.2z² + 0.1z - 0.1/z - 0.2/z²) / (1 - 0.98/z).

    The numerator is centred on the frame, so the result stays in step with the phones.
    """
    from scipy.signal import lfilter

    return lfilter([1.0], [1.0, -POLE], deltas(features), axis=0).astype(np.float32)


def loud_frames(magnitudes: np.ndarray) -> np.ndarray:
    """(n_frames,) whether each frame of (n_frames, n_channels) filter outputs stands out from the quiet ones."""
    levels_db = 10 * np.log10(np.vecdot(magnitudes, magnitudes) + 1)
    quiet, loud = np.percentile(levels_db, [5, 95])
    quiet = max(quiet, loud - WIDEST_RANGE_DB)
    return levels_db >= quiet + THRESHOLD_SHARE * (loud - quiet)
