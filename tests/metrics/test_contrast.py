import numpy as np
import pytest

from idiophone.experiments.recipe import ResultPair
from idiophone.experiments.results import Contrast
from idiophone.metrics.contrast import undecided_because
from idiophone.metrics.intervals import Interval

TARGETS = np.arange(2000) < 1000
ENROLLED = np.arange(2000) % 20
SPEAKERS = np.array([ENROLLED, np.where(TARGETS, ENROLLED, (ENROLLED + 1) % 20)])
CLEAR = Interval(0.5, 0.3, 0.8)


def erring(misses, n_false_accepts):
    scores = np.where(TARGETS, 1.0, -1.0)
    scores[misses], scores[1000 : 1000 + n_false_accepts] = -0.5, 0.5
    scores[1000 + n_false_accepts :] = -np.arange(1000 - n_false_accepts) / 1e6  # above the misses, so an EER is theirs
    return scores


SPREAD, FEW, ONE_READER = erring(np.arange(60), 60), erring(np.arange(10), 10), erring(np.arange(0, 800, 20), 40)


@pytest.mark.parametrize(
    ("worse", "interval", "reason"),
    [
        (SPREAD, Interval(0.5, 0.3, 1.0), "includes 1"),
        (SPREAD, Interval(0.5, 0.0, 0.8), "unbounded"),
        (FEW, CLEAR, "too few errors (10,"),
        (ONE_READER, CLEAR, "one speaker is in 38 of the 38 misses"),
    ],
)
def test_each_doubt_alone_leaves_a_comparison_undecided(worse, interval, reason):
    (found,) = undecided_because(erring([0], 1), worse, TARGETS, SPEAKERS, interval, ratio=True)
    assert reason in found


def test_only_the_worse_system_needs_errors_whichever_is_first():
    assert not undecided_because(FEW, SPREAD, TARGETS, SPEAKERS, CLEAR, ratio=True)
    assert not undecided_because(SPREAD, FEW, TARGETS, SPEAKERS, Interval(0.05, 0.03, 0.07))
    assert undecided_because(SPREAD, FEW, TARGETS, SPEAKERS, Interval(6, 2, np.inf), ratio=True)


@pytest.mark.parametrize(
    ("published", "doubts", "verdict"),
    [((1, 2), (), "holds"), ((2, 1), (), "reversed"), (None, (), "first is better"), ((2, 1), ("few",), "undecided")],
)
def test_a_verdict_follows_the_published_direction_unless_there_is_doubt(published, doubts, verdict):
    assert Contrast(ResultPair("a", "b", published=published), "all", CLEAR, CLEAR, doubts).verdict == verdict
