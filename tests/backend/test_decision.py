import numpy as np
import pytest

from idiophone import InputError
from idiophone.backend.decision import DecisionRule, Threshold

BOUNDS = (-2.0, 3.0)


@pytest.mark.parametrize(
    ("rule", "ratio"),
    [
        (DecisionRule(), 10),
        (DecisionRule(false_accept_rate=0.001), 1000),
        (DecisionRule(prior=0.1), 90),
        (DecisionRule(prior=0.8, miss_cost=2, false_accept_cost=1), 1 / 8),
    ],
)
def test_the_ratio_needed(rule, ratio):
    assert rule.threshold(BOUNDS) == Threshold(pytest.approx(np.log10(ratio)), True)


def test_the_number_enrolled_raises_the_threshold_even_past_the_bound():
    assert DecisionRule().threshold(BOUNDS, 10) == Threshold(pytest.approx(2), True)
    assert DecisionRule().threshold(BOUNDS, 10_000) == Threshold(pytest.approx(5), False)


@pytest.mark.parametrize("n_speakers", [1, 30])
@pytest.mark.parametrize("separation", [1, 4, 8, 20])
def test_calibrated_impostors_stay_under_the_wanted_rate(n_speakers, separation):
    log_ratios = np.random.default_rng(0).normal(-separation, np.sqrt(2 * separation), (20_000, n_speakers))
    threshold = DecisionRule(false_accept_rate=0.05).threshold(BOUNDS, n_speakers)
    assert np.mean(log_ratios.max(axis=1) / np.log(10) >= threshold.log10_lr) < 0.05


def test_a_rule_beyond_the_bounds_is_refused_with_what_is_supported():
    with pytest.raises(InputError, match="1 in 1,000"):
        DecisionRule(false_accept_rate=1e-4).threshold(BOUNDS)
    with pytest.raises(InputError, match="accept everyone"):
        DecisionRule(prior=0.9999).threshold(BOUNDS)


def test_the_default_is_not_relaxed_for_a_weak_model():
    assert DecisionRule().threshold((0.0, 0.3)) == Threshold(pytest.approx(1), False)


@pytest.mark.parametrize(
    "values",
    [
        {"prior": 0},
        {"prior": 1},
        {"miss_cost": 0},
        {"false_accept_cost": np.inf},
        {"false_accept_rate": 1},
        {"false_accept_rate": np.nan},
        {"false_accept_rate": 0.01, "prior": 0.5},
    ],
)
def test_senseless_rules_are_refused(values):
    with pytest.raises(InputError):
        DecisionRule(**values)
