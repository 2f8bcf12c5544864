import numpy as np
import pytest

from idiophone.backend.conditions import NAMES
from idiophone.backend.hedging import fit_hedged_fusion
from idiophone.measures.detection import measure


def trials(seed, n=20_000):
    """Two systems of like strength. A quarter of the trials are novel, and there both score too high, one more so."""
    rng = np.random.default_rng(seed)
    targets, ordinary, found = rng.random(n) < 0.4, rng.random(n) < 0.75, np.zeros((n, len(NAMES)))
    found[:, NAMES.index("novelty")] = ~ordinary
    found[:, -1] = np.where(ordinary, 0, rng.uniform(0, 0.1, n))
    novel = ~ordinary[:, None]
    columns = rng.normal(size=(2, n, 1)) + 1.5 * targets[:, None]
    return {"steady": columns[0] + 2 * novel, "fooled": columns[1] + 3 * novel}, found, targets, ordinary


@pytest.fixture(scope="module")
def fusion():
    scores, found, targets, ordinary = trials(0)
    return fit_hedged_fusion(scores, found, targets, np.ones(len(targets)), ordinary, frozenset(["fooled"]))


def shares(fusion, wording):
    found = np.zeros((1, len(NAMES)))
    found[0, -1] = wording
    return [each.item() for each in fusion.parts(dict.fromkeys(fusion.weights, np.ones((1, 1))), found)[0].values()]


def test_ratios_are_calibrated_among_ordinary_speakers_and_among_lookalikes(fusion):
    scores, found, targets, ordinary = trials(1)
    for rows in (ordinary, ~ordinary):
        measures = measure(fusion.unbounded(scores, found)[rows], targets[rows])
        assert measures.cllr < measures.min_cllr + 0.04


def test_lookalikes_leave_the_systems_weights_alone(fusion):
    steady, fooled = shares(fusion, 0)
    assert fooled == pytest.approx(steady, rel=0.1)


def test_on_a_shared_text_a_faded_system_says_nothing_and_the_other_still_decides(fusion):
    assert shares(fusion, 0.5)[1] == pytest.approx(shares(fusion, 0)[1] / 2)
    assert shares(fusion, 1)[1] == 0
    scores, found, targets, ordinary = trials(1)
    found[:, -1], scores["steady"] = 1, scores["steady"] + 0.5
    measures = measure(fusion.unbounded(scores, found)[ordinary], targets[ordinary])
    assert measures.cllr < measures.min_cllr + 0.04
