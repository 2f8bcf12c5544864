from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

from idiophone.core.errors import InputError
from idiophone.gmm.scoring import log_likelihood_ratios, stack_models, summed_ratios


def shifted(background, n_models, by=0.3):
    noise = np.random.default_rng(0).normal(size=(n_models, *background.means.shape))
    return (background.means + by * noise).astype(np.float32)


@pytest.mark.parametrize(
    ("shape", "n_models", "n_best", "by"),
    [
        ((1, 3, 4), 1, 10, 0.3),
        ((40, 5, 30), 131, 5, 0.3),
        ((12, 2, 4500), 2, 12, 0.3),
        ((70, 6, 50), 3, 1, 0.3),
        ((4, 220, 9), 2, 10, 5.0),
    ],
)
def test_ratios_follow_the_formula(example, plain_log_terms, shape, n_models, n_best, by):
    background, frames = example(*shape, offset=1000)
    means = shifted(background, n_models, by)
    terms = plain_log_terms(background, frames)
    best = np.argsort(-terms, axis=1)[:, :n_best]

    def likelihoods(mixture):
        return logsumexp(np.take_along_axis(plain_log_terms(mixture, frames), best, axis=1), axis=1)

    expected = np.column_stack([likelihoods(replace(background, means=m)) - likelihoods(background) for m in means])
    assert_allclose(log_likelihood_ratios(background, means, frames, n_best=n_best), expected, rtol=1e-5, atol=2e-5)
    assert_allclose(summed_ratios(background, means, frames, n_best=n_best), expected.sum(axis=0), rtol=1e-5, atol=1e-3)


def test_the_background_scores_nothing_against_itself(example):
    background, frames = example(30, 5, 100)
    assert_allclose(log_likelihood_ratios(background, background.means[None], frames), 0, atol=1e-6)


def test_a_stack_can_be_reused_and_company_changes_no_score(example):
    background, frames = example(30, 5, 100)
    means = shifted(background, 5)
    stack = stack_models(background, means)
    whole = log_likelihood_ratios(background, stack, frames)
    assert_array_equal(whole, log_likelihood_ratios(background, means, frames))
    assert_allclose(log_likelihood_ratios(background, stack, frames[40:43]), whole[40:43], atol=1e-5)
    assert_allclose(log_likelihood_ratios(background, means[3:4], frames), whole[:, 3:4], atol=1e-5)


def test_no_frames_or_no_models(example):
    background, frames = example(3, 2, 4)
    assert_array_equal(summed_ratios(background, shifted(background, 2), frames[:0]), [0, 0])
    assert log_likelihood_ratios(background, shifted(background, 0), frames).shape == (4, 0)


def test_models_of_another_background_are_refused(example):
    background, frames = example(3, 2, 4)
    means = shifted(background, 2)
    with pytest.raises(InputError, match="do not fit"):
        summed_ratios(background, means[:, :2], frames)
    with pytest.raises(InputError, match="another background"):
        summed_ratios(replace(background, means=means[0]), stack_models(background, means), frames)
    with pytest.raises(InputError, match="NaN"):
        stack_models(background, means * np.nan)
