import numpy as np

from idiophone.training.calibration import Example, make_trials, supported_bounds
from idiophone.training.excerpts import Session
from idiophone.training.splits import calibration_speakers

SESSIONS = [Session(f"s{speaker}", str(n), "fm"[speaker % 2], ()) for speaker in range(20) for n in range(2)]


def trials_of(n_copies):
    examples = [Example(session, None, ("wide",), None) for session in SESSIONS for _ in range(n_copies)]
    return examples, make_trials(examples, np.ones((len(examples),) * 2, bool), np.random.default_rng(0))


def test_targets_cross_sessions_and_nontargets_share_a_sex():
    examples, trials = trials_of(3)
    assert trials.targets.sum() == 20 * 2 * 9
    for known, questioned, target in zip(*trials.pairs, trials.targets, strict=True):
        first, second = examples[known].session, examples[questioned].session
        assert first != second
        assert first.sex == second.sex
        assert target == (first.speaker == second.speaker)


def test_copies_of_a_session_do_not_widen_the_bounds():
    bounds = [supported_bounds(np.where(t.targets, 20.0, -20.0), t) for _, t in (trials_of(1), trials_of(5))]
    assert bounds[0] == bounds[1]
    np.testing.assert_allclose(np.exp(np.abs(bounds[0])), [20, 360], rtol=0.05)


def test_speakers_whom_a_network_heard_never_calibrate():
    heard = {f"s{speaker}" for speaker in range(12)}
    chosen = calibration_speakers(SESSIONS, heard, 60, np.random.default_rng(0))
    assert chosen == {f"s{speaker}" for speaker in range(12, 20)}
