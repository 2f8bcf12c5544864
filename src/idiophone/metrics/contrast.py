"""Whether some trials can decide which of two systems has the lower EER."""

import math

import numpy as np

from idiophone.metrics.detection import Detection
from idiophone.metrics.intervals import Interval

MIN_ERRORS = 30  # with fewer, a rate is not known to within about a third
MAX_SPEAKER_SHARE = 0.5  # of the errors of one kind


def undecided_because(
    first: np.ndarray,
    second: np.ndarray,
    targets: np.ndarray,
    speakers: np.ndarray,
    contrast: Interval,
    *,
    ratio: bool = False,
) -> tuple[str, ...]:
    """List the reasons why two systems' (n_trials,) scores leave their order undecided. None means that it is decided.

    `speakers` is (2, n_trials), and `contrast` is the interval of their EERs' difference, or of their `ratio`.
    """
    reasons = []
    if contrast.lower <= float(ratio) <= contrast.upper:
        reasons.append(f"the interval includes {float(ratio):g}")
    if ratio and (contrast.lower == 0 or math.isinf(contrast.upper)):
        reasons.append("some resamples have no errors, so the interval is unbounded")
    # What shows a difference is the errors of the worse system. The better one may rightly have none.
    worse = Detection(first if contrast.estimate > float(ratio) else second, targets)
    eer, same, different = worse.hull().eer, worse.same.trials, worse.different.trials[::-1]
    errors = {"misses": same[: round(eer * len(same))], "false accepts": different[: round(eer * len(different))]}
    if (fewest := min(map(len, errors.values()))) < MIN_ERRORS:
        reasons.append(f"too few errors ({fewest}, and {MIN_ERRORS} are needed)")
    for kind, trials in errors.items():
        enrolled, tested = speakers[:, trials]
        most = np.unique(np.r_[enrolled, tested[tested != enrolled]], return_counts=True)[1].max(initial=0)
        if most > max(MAX_SPEAKER_SHARE * len(trials), 1):
            reasons.append(f"one speaker is in {most} of the {len(trials)} {kind}")
    return tuple(reasons)
