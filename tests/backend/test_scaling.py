import numpy as np
import pytest

from idiophone.backend.fusion import (
    combine_fusions,
    design_matrix,
    fit_fusion,
    fit_scales,
    gaussian_fusion,
    restrict_fusion,
)


def true_log_ratios(n, seed, mean=2.0):
    targets = np.arange(n) % 4 == 0
    return np.random.default_rng(seed).normal(np.where(targets, mean, -mean), np.sqrt(2 * mean)), targets


def test_many_speakers_undo_a_wrong_scale_and_offset():
    truth, targets = true_log_ratios(40_000, 0)
    (scale,), offset = fit_scales(3 * truth[:, None] + 6, targets, np.ones(len(targets)), 2000)
    assert (scale, offset) == pytest.approx((1 / 3, -2), rel=0.05)


def test_perfect_separation_leaves_the_scale_near_one():
    targets = np.arange(200) < 20
    (scale,), offset = fit_scales(np.where(targets, 6.0, -6.0)[:, None], targets, np.ones(200), 20)
    assert 1 < scale < 1.5
    assert offset == pytest.approx(0, abs=1e-3)


def test_scores_that_point_the_wrong_way_are_silenced_and_not_reversed():
    truth, targets = true_log_ratios(4000, 1)
    (scale,), offset = fit_scales(-truth[:, None], targets, np.ones(len(targets)), 20)
    assert 0 < scale < 0.01
    assert abs(offset) < 0.01


def test_scales_fold_into_a_fusion_exactly():
    (first, targets), (second, _), (third, _) = (true_log_ratios(4000, seed) for seed in range(3))
    conditions = np.random.default_rng(0).normal(size=(4000, 3))
    scores = {"a": np.column_stack([first, conditions[:, 0]]), "b": second[:, None], "new": 0.1 * third[:, None] + 1}
    old = fit_fusion({name: scores[name] for name in "ab"}, conditions, targets, np.ones(4000), 400)
    new = gaussian_fusion("new", scores["new"], targets, old)
    np.testing.assert_allclose(new.unbounded(scores, conditions), third, atol=0.4)

    both = combine_fusions([old, new], np.array([0.5, 2.0]), -1.5)
    expected = 0.5 * old.unbounded(scores, conditions) + 2 * new.unbounded(scores, conditions) - 1.5
    np.testing.assert_allclose(both.unbounded(scores, conditions), expected, atol=1e-9)
    parts = both.parts(scores, conditions)[0]
    less = restrict_fusion(both, ["a", "new"]).unbounded(scores, conditions)
    centre = design_matrix(conditions, both.condition_range) @ both.centres[1]
    gain = parts["b"][:, 0] / (second * both.weights["b"])
    np.testing.assert_allclose(less, expected - parts["b"][:, 0] + gain * centre, atol=1e-9)
