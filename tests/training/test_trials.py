import numpy as np
import pytest

from idiophone.training.calibration import FAMILY_WEIGHTS, Example, make_trials, supported_bounds
from idiophone.training.excerpts import Session, Treatment
from idiophone.training.splits import calibration_speakers, in_pairs

SESSIONS = [Session(f"s{speaker}", str(n), "fm"[speaker % 2], ()) for speaker in range(20) for n in range(2)]
PLAIN = (Treatment(),)


def trials_of(n_copies, treatments=PLAIN):
    examples = [Example(session, each, ("wide",), None) for session in SESSIONS for each in treatments * n_copies]
    allowed = np.ones((len(examples),) * 2, bool)
    return examples, make_trials(examples, FAMILY_WEIGHTS["narrow", False], allowed, np.random.default_rng(0))


def test_targets_cross_sessions_and_nontargets_share_a_sex():
    examples, trials = trials_of(3)
    assert trials.targets.sum() == 20 * 2 * 9
    for known, questioned, target in zip(*trials.pairs, trials.targets, strict=True):
        first, second = examples[known].session, examples[questioned].session
        assert first != second
        assert first.sex == second.sex
        assert target == (first.speaker == second.speaker)


def test_lookalikes_meet_only_their_own_kind_and_weigh_alike_among_both_kinds_of_trial():
    treatments = (*PLAIN, Treatment(speed=1.3), Treatment(speed=0.8), Treatment("room", vocabulary=5))
    examples, trials = trials_of(1, treatments)
    known, questioned = ([examples[index].treatment for index in side] for side in trials.pairs)
    assert known == questioned
    for treatment in treatments:
        own = trials.importance * [each == treatment for each in known]
        assert own.sum() > 0
        if treatment.speed == 1:
            assert own[trials.targets].sum() == pytest.approx(own[~trials.targets].sum())


def test_copies_of_a_session_do_not_widen_the_bounds():
    bounds = [supported_bounds(np.where(t.targets, 20.0, -20.0), t) for _, t in (trials_of(1), trials_of(5))]
    assert bounds[0] == bounds[1]
    np.testing.assert_allclose(np.exp(np.abs(bounds[0])), [20, 360], rtol=0.05)


def test_a_cut_corpus_keeps_pairs_of_sessions():
    assert in_pairs(["a1", "b1", "c1", "a2", "b2", "a3", "b3", "a4"], lambda each: each[0]) == [
        *("a1", "a2", "b1", "b2", "c1"),
        *("a3", "a4", "b3"),
    ]


def test_speakers_whom_a_network_heard_never_calibrate():
    heard = {f"s{speaker}" for speaker in range(12)}
    chosen = calibration_speakers(SESSIONS, heard, 60, np.random.default_rng(0))
    assert chosen == {f"s{speaker}" for speaker in range(12, 20)}
