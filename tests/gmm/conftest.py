import numpy as np
import pytest

from idiophone.gmm.mixture import Mixture


@pytest.fixture
def example():
    """Make a mixture of overlapping components, and frames drawn from it."""

    def make(n_components, n_features, n_frames, *, offset=0.0, spread=1.0):
        random = np.random.default_rng([n_components, n_features])
        shape = n_components, n_features
        weights = random.dirichlet(np.full(n_components, 5.0))
        mixture = Mixture(weights, offset + spread * random.normal(size=shape), random.uniform(0.5, 2, shape))
        drawn = random.choice(n_components, n_frames, p=weights)
        noise = random.normal(size=(n_frames, n_features)) * np.sqrt(mixture.variances[drawn])
        return mixture, (mixture.means[drawn] + noise).astype(np.float32)

    return make


@pytest.fixture
def plain_log_terms():
    """log(weight * density) by the textbook formula in float64, as (n_frames, n_components)."""

    def compute(mixture, frames):
        variances = mixture.variances.astype(float)
        distances = (frames.astype(float)[:, None] - mixture.means) ** 2 / variances
        return np.log(mixture.weights.astype(float)) - 0.5 * (distances + np.log(2 * np.pi * variances)).sum(axis=2)

    return compute
