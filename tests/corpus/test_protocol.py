from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from idiophone import Recording
from idiophone.corpus.extract import Example, Label
from idiophone.corpus.protocol import SHARED_CHANNEL_SHARE, calibration_sessions, draw_trials, in_pairs
from idiophone.corpus.sessions import Augmentation, Session
from idiophone.training.backend import supported_bounds

SESSIONS = [Session(f"s{speaker}", str(n), "fm"[speaker % 2], ()) for speaker in range(20) for n in range(2)]
PLAIN = (Augmentation(),)


def one_session_corpus(name, n_speakers=12, language=lambda speaker: "en"):
    def clips(speaker):
        columns = {"corpus": name, "language": language(speaker)}
        return tuple(Recording(str(n), Path("clip.wav"), columns=columns) for n in range(1 + speaker % 4))

    return [Session(f"{name}{speaker}", "1", "f", clips(speaker)) for speaker in range(n_speakers)]


def trials_of(n_copies, augmentations=PLAIN, sessions=SESSIONS):
    examples = [Example(session, Label(done), None, None) for session in sessions for done in augmentations * n_copies]
    return examples, draw_trials(examples, lambda rows: np.ones((len(rows),) * 2, bool), np.random.default_rng(0))


def test_targets_cross_sessions_and_nontargets_share_a_sex():
    examples, trials = trials_of(3)
    assert trials.targets.sum() == 20 * 2 * 9
    for known, questioned, target in zip(*trials.pairs, trials.targets, strict=True):
        first, second = examples[known].session, examples[questioned].session
        assert first != second
        assert first.sex == second.sex
        assert target == (first.speaker == second.speaker)


def test_a_shared_channel_weighs_alike_among_both_kinds_of_trial():
    examples, trials = trials_of(1, (*PLAIN, Augmentation("room"), Augmentation("room", 3)))
    shared = np.all([[examples[index].label.augmentation.setup == 3 for index in side] for side in trials.pairs], 0)
    for kind in (trials.targets, ~trials.targets):
        assert trials.importance[kind & shared].sum() / trials.importance[kind].sum() == pytest.approx(
            SHARED_CHANNEL_SHARE
        )


def test_trials_keep_to_a_corpus_and_a_language_and_halved_corpora_share_half_the_weight():
    others = one_session_corpus("a") + one_session_corpus("b", 24, lambda speaker: "xy"[speaker // 4 % 2])
    examples, trials = trials_of(
        1, sessions=calibration_sessions(SESSIONS + others, set(), 9, np.random.default_rng(0))
    )
    known, questioned = (
        np.array([[examples[index].session.column(name) for name in ("corpus", "language")] for index in side])
        for side in trials.pairs
    )
    assert (known == questioned).all()
    np.testing.assert_array_equal(trials.easy, trials.targets & (known[:, 0] != ""))
    for kind in (trials.targets, ~trials.targets):
        weights = np.array([trials.importance[kind & (known[:, 0] == name)].sum() for name in ("", "a", "b")])
        np.testing.assert_allclose(weights / weights.sum(), [0.5, 0.25, 0.25])
    strangers = ~trials.targets & (known[:, 0] == "a")
    assert len(set(trials.session_pairs[strangers])) == 6 * 5 // 2  # the halves of two sessions are one pair


def test_halves_share_no_recording_and_cannot_stand_for_all_second_sessions():
    first, second = one_session_corpus("a")[3].halves()
    assert sorted(row.id for row in (*first.recordings, *second.recordings)) == list("0123")
    with pytest.raises(ValueError, match="6 have two sessions; there are 40, and 0 do"):
        calibration_sessions(one_session_corpus("a", 40), set(), 60, np.random.default_rng(0))


def test_copies_of_a_session_do_not_widen_the_bounds():
    bounds = [supported_bounds(np.where(t.targets, 20.0, -20.0), t) for _, t in (trials_of(1), trials_of(5))]
    assert bounds[0] == bounds[1]
    np.testing.assert_allclose(np.exp(np.abs(bounds[0])), [20, 360], rtol=0.05)


def test_a_cut_corpus_keeps_pairs_of_sessions():
    assert in_pairs(["a1", "b1", "c1", "a2", "b2", "a3", "b3", "a4"], lambda name: name[0]) == [
        *("a1", "a2", "b1", "b2", "c1"),
        *("a3", "a4", "b3"),
    ]


def test_speakers_whom_a_network_heard_never_calibrate():
    heard = {f"s{speaker}" for speaker in range(12)}
    chosen = {session.speaker for session in calibration_sessions(SESSIONS, heard, 60, np.random.default_rng(0))}
    assert chosen == {f"s{speaker}" for speaker in range(12, 20)}


def test_drawing_only_some_trials_leaves_those_as_recorded_their_weight(monkeypatch):
    def weight_as_recorded():
        examples, trials = trials_of(2, (*PLAIN, *map(Augmentation, ("room", "noise", "microphone", "telephone"))))
        untouched = np.array([example.label.augmentation.channel is None for example in examples])
        rows = untouched[trials.pairs[0]] & untouched[trials.pairs[1]]
        return len(rows), trials.importance[rows].sum() / trials.importance.sum()

    n_all, exact = weight_as_recorded()
    monkeypatch.setattr("idiophone.corpus.protocol.MAX_TRIALS_OF_A_KIND", 3000)
    n_some, found = weight_as_recorded()
    assert n_some < n_all / 5
    assert found == pytest.approx(exact, abs=0.02)


def test_a_corpus_that_only_calibrates_gives_more_than_half_of_its_speakers():
    def chosen(use):
        marked = [
            replace(own, recordings=tuple(replace(row, columns=row.columns | {"use": use}) for row in own.recordings))
            for own in one_session_corpus("a")
        ]
        found = calibration_sessions(SESSIONS + marked, set(), 99, np.random.default_rng(0))
        return len({session.speaker for session in found if session.corpus == "a"})

    assert (chosen(""), chosen("calibration")) == (6, 9)
