import numpy as np
import pytest

from idiophone.backend.fusion import fit_fusion, gained_sum
from idiophone.metrics.detection import measure


def gaussian_trials(rng, n):
    """Two systems whose exact log ratio is known, and grows with the first condition."""
    targets, found = rng.random(n) < 0.3, rng.uniform(-1, 1, (n, 2))
    separation = np.exp(0.5 * found[:, 0])[:, None] * [0.8, 0.8, 0, 1.2]
    columns = rng.normal(size=(n, 4)) + separation * np.where(targets, 0.5, -0.5)[:, None]
    scores = {"phones": 7 * columns[:, :3] + 1, "frames": columns[:, 3:] / 100}
    return scores, found, targets, (separation * columns).sum(axis=1)


@pytest.fixture(scope="module")
def fusion():
    scores, found, targets, _ = gaussian_trials(np.random.default_rng(0), 20_000)
    return fit_fusion(scores, found, targets, np.ones(len(targets)), 2000)


def test_fusion_comes_close_to_the_exact_ratio_on_new_trials(fusion):
    scores, found, targets, exact = gaussian_trials(np.random.default_rng(1), 20_000)
    assert measure(fusion.unbounded(scores, found), targets).cllr < measure(exact, targets).cllr + 0.03


def test_a_useless_column_gets_the_least_weight(fusion):
    assert fusion.weights["phones"].argmin() == 2


def test_conditions_beyond_training_are_not_extrapolated(fusion):
    scores = {"phones": np.full((2, 3), 9.0), "frames": np.full((2, 1), 0.01)}
    far, further = fusion.unbounded(scores, np.array([[2.0, 0], [50.0, 0]]))
    assert far == further


def test_the_ratio_rises_with_every_score_though_a_column_points_the_wrong_way():
    scores, found, targets, _ = gaussian_trials(np.random.default_rng(0), 4000)
    scores["phones"][:, 2] -= 7 * targets
    fusion = fit_fusion(scores, found, targets, np.ones(4000), 2000)
    parts = fusion.parts({name: np.ones_like(table) for name, table in scores.items()}, found)[0]
    assert all((part > 0).all() for part in parts.values())


def shared_words(seed, wording):
    """One system, whose scores all rise with the only condition."""
    rng = np.random.default_rng(seed)
    targets = rng.random(len(wording)) < 0.4
    return {"only": (rng.normal(size=len(wording)) + 2 * targets + 3 * wording)[:, None]}, wording[:, None], targets


def test_a_population_that_never_shares_its_words_keeps_the_earlier_allowance_for_that():
    earlier = fit_fusion(*shared_words(0, np.linspace(0, 1, 8000)), np.ones(8000), 2000)
    scores, found, targets = shared_words(2, np.full(4000, 0.9))
    gaps = []
    for prior in (earlier, None):
        fusion = fit_fusion(*shared_words(1, np.zeros(4000)), np.ones(4000), 200, prior)
        measures = measure(fusion.unbounded(scores, found), targets)
        gaps.append(measures.cllr - measures.min_cllr)
    assert gaps[0] < 0.05 < 0.5 < gaps[1]


def test_few_speakers_teach_less_of_a_condition_than_many():
    trials = shared_words(0, np.linspace(0, 1, 4000))
    fusions, ends = [fit_fusion(*trials, np.ones(4000), n) for n in (1, 3000)], np.array([[0.0], [1.0]])
    few, many = (np.ptp(fusion.unbounded({"only": np.full((2, 1), 2.5)}, ends)) for fusion in fusions)
    assert few < many / 2


def test_scores_that_both_rise_and_spread_with_a_condition_are_calibrated_at_both_ends():
    rng = np.random.default_rng(0)
    targets, found = rng.random(30_000) < 0.4, rng.uniform(-1, 1, 30_000)
    exact = 3 * (rng.normal(size=30_000) + np.where(targets, 1.5, -1.5))
    scores = {"only": (exact * np.exp(found) + 12 * found)[:, None]}
    llrs = fit_fusion(scores, found[:, None], targets, np.ones(30_000), 3000).unbounded(scores, found[:, None])
    assert measure(llrs, targets).cllr < measure(exact, targets).cllr + 0.005


def test_the_fusions_derivatives_match_finite_differences():
    rng = np.random.default_rng(0)
    tables, design = [rng.normal(size=(50, n)) for n in (3, 1)], np.column_stack([np.ones(50), rng.normal(size=50)])

    def cost(values):
        llrs, chain_rule = gained_sum(tables, design, values)
        return llrs @ llrs / 2, *chain_rule(llrs, np.ones(50))

    values = rng.normal(0, 0.3, 14)
    _, gradient, hessian = cost(values)
    for index, step in enumerate(1e-5 * np.eye(14)):
        high, low = cost(values + step), cost(values - step)
        assert (high[0] - low[0]) / 2e-5 == pytest.approx(gradient[index], rel=1e-5)
        np.testing.assert_allclose((high[1] - low[1]) / 2e-5, hessian[index], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("separation", [0.3, 1.5])
def test_rounding_in_the_scores_does_not_move_the_llrs(separation):
    rng = np.random.default_rng(0)
    targets, found = rng.random(1500) < 0.2, rng.random((1500, 5))
    shared = rng.normal(size=(1500, 1)) + 3 * separation * targets[:, None]  # alike systems make the cost flat
    scores = {name: shared + rng.normal(size=(1500, n)) for name, n in {"phones": 20, "frames": 20, "whole": 1}.items()}
    llrs = []
    for noise in (0, 1e-6):
        noisy = {name: table + rng.normal(0, noise, table.shape) for name, table in scores.items()}
        llrs.append(fit_fusion(noisy, found, targets, np.ones(1500), 300).unbounded(scores, found))
    np.testing.assert_allclose(*llrs, rtol=1e-4, atol=1e-4)


def test_a_new_system_on_another_scale_takes_over_most_of_the_earlier_allowance():
    earlier = fit_fusion(*shared_words(0, np.linspace(0, 1, 8000)), np.ones(8000), 2000)
    lists = [shared_words(seed, np.full(4000, wording)) for seed, wording in ((1, 0.0), (2, 0.9))]
    (training, *rest), (scores, found, targets) = (({"new": own["only"] / 50}, *others) for own, *others in lists)
    fusions = (fit_fusion(training, *rest, np.ones(4000), 200, prior) for prior in (earlier, None))
    kept, lost = (measure(fusion.unbounded(scores, found), targets) for fusion in fusions)
    assert kept.cllr - kept.min_cllr < (lost.cllr - lost.min_cllr) / 4
