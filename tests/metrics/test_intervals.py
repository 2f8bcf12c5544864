import numpy as np
import pytest
from scipy.stats import binomtest

from idiophone.core.errors import InputError
from idiophone.metrics.detection import measure
from idiophone.metrics.intervals import FIGURES, Interval, intervals, paired_intervals, validation_intervals


@pytest.fixture
def trials():
    """Twelve speakers, of whom some are much harder to recognise than others."""
    random = np.random.default_rng(0)
    enrolled, tested = random.integers(12, size=(2, 3000))
    targets = enrolled == tested
    scores = random.normal(size=3000) + np.where(targets, random.normal(2, 2, 12)[enrolled], -2)
    return scores, targets, enrolled, tested


def test_a_resample_equals_the_trials_of_the_drawn_speakers(trials):
    scores, targets, enrolled, tested = trials
    drawn = list(enumerate(np.random.default_rng(5).integers(12, size=12)))
    pairs = [(a, b) for i, a in drawn for j, b in drawn if i == j or a != b]
    rows = np.concatenate([np.flatnonzero((enrolled == a) & (tested == b)) for a, b in pairs])
    resampled, whole = measure(scores[rows], targets[rows]), measure(scores, targets)
    found = intervals(*trials, n_resamples=1, seed=5)
    for name in FIGURES:
        assert found[name].estimate == getattr(whole, name)
        assert found[name].lower == found[name].upper == pytest.approx(getattr(resampled, name))


def test_more_trials_of_the_same_speakers_do_not_narrow_an_interval(trials):
    once = intervals(*trials, n_resamples=60)["eer"]
    repeated = intervals(*(np.tile(column, 3) for column in trials), n_resamples=60)["eer"]
    assert once.lower < once.estimate < once.upper
    assert (repeated.lower, repeated.upper) == pytest.approx((once.lower, once.upper))


def test_pairing_shows_a_difference_that_separate_intervals_hide(trials):
    scores, *rest = trials
    worse = scores - 0.3 * rest[0]
    assert (
        intervals(scores, *rest, n_resamples=60)["cllr"].upper > intervals(worse, *rest, n_resamples=60)["cllr"].lower
    )
    assert paired_intervals(scores, worse, *rest, n_resamples=60)["cllr"].upper < 0
    assert 0 < paired_intervals(scores, worse, *rest, ratio=True, n_resamples=60)["cllr"].upper < 1


@pytest.mark.filterwarnings("error")
def test_zero_and_infinite_figures_give_no_nan(trials):
    _, targets, enrolled, tested = trials
    names = enrolled.astype(str).tolist(), tested.astype(str).tolist()
    for scores in np.where(targets, np.inf, -np.inf), np.where(targets, -np.inf, np.inf):
        for ratio in (False, True):
            found = paired_intervals(scores, scores, targets, *names, ratio=ratio, n_resamples=5)
            assert set(found.values()) == {Interval(ratio, ratio, ratio)}
    assert intervals(scores, targets, *names, n_resamples=5)["cllr"] == Interval(np.inf, np.inf, np.inf)


def test_too_few_or_missing_speakers_are_refused(trials):
    scores, targets, enrolled, tested = trials
    with pytest.raises(InputError, match="at least 3 speakers"):
        intervals(scores, targets, enrolled % 2, tested % 2)
    with pytest.raises(InputError, match="one test speaker"):
        intervals(scores, targets, enrolled, tested[1:])
    with pytest.raises(InputError, match="level"):
        intervals(*trials, level=95)


@pytest.mark.parametrize("n_speakers", [6, 12])
def test_a_validation_without_errors_still_allows_for_those_that_so_few_people_would_hide(n_speakers):
    speakers = np.tile(np.divmod(np.arange(n_speakers**2), n_speakers), 3).astype(str)
    found = validation_intervals(np.where(speakers[0] == speakers[1], 9.0, -9.0), speakers)
    for name, n in (("misleading_targets", n_speakers), ("misleading_nontargets", n_speakers * (n_speakers - 1) // 2)):
        assert found[name] == Interval(0, 0, pytest.approx(binomtest(0, n).proportion_ci().high))
    assert found["misleading_nontargets"].upper < found["eer"].upper < found["misleading_targets"].upper
    assert found["cllr"].upper == found["min_cllr"].upper > 0.5
