from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

from idiophone.core.errors import InputError
from idiophone.core.records import Recording
from idiophone.corpus.protocol import given_splits, make_folds, make_splits, make_trial_list
from idiophone.experiments.design import read_design
from idiophone.experiments.recipe import read_experiment
from idiophone.experiments.results import fuse, rank_columns
from idiophone.io.corpus import read_corpus, write_manifest
from idiophone.io.trials import read_enrolments, read_trials, resolve_trials

ROWS = [
    Recording(
        f"{speaker}-{session}-{piece}", Path(f"{speaker}-{session}.wav"), f"s{speaker}", str(session), "fm"[speaker % 2]
    )
    for speaker in range(20)
    for session in range(3)
    for piece in range(2)
]
BY_ID = {each.id: each for each in ROWS}


def pairs_of(trials):
    return [(trials.enrolment_ids[a], trials.test_ids[b]) for a, b in zip(trials.enrolments, trials.tests, strict=True)]


def speakers_of(trials):
    return np.array([[BY_ID[name].speaker for name in pair] for pair in pairs_of(trials)]).T


def test_every_fair_pair_is_made_once():
    trials, models = make_trial_list(ROWS, "corpus")
    fair = [
        (a, b) for a, b in combinations(ROWS, 2) if a.sex == b.sex and (a.speaker, a.session) != (b.speaker, b.session)
    ]
    assert sorted(map(sorted, pairs_of(trials))) == sorted(sorted([a.id, b.id]) for a, b in fair)
    assert trials.targets.tolist() == np.equal(*speakers_of(trials)).tolist()
    assert not models


def test_a_long_list_is_sampled_and_keeps_both_kinds():
    trials, _ = make_trial_list(ROWS, "corpus", most=500)
    assert 400 < len(trials) <= 500
    assert 0.2 < trials.targets.mean() < 0.6


def test_a_corpus_with_one_session_a_speaker_is_refused():
    with pytest.raises(InputError, match="2 sessions"):
        make_trial_list([each for each in ROWS if each.session == "0"], "corpus")


def test_the_command_writes_lists_that_read_back(tmp_path, run):
    write_manifest(ROWS, tmp_path / "all.tsv")
    options = "--recordings", 2, "--splits", 2, "--background", 0.4
    assert run("trials", tmp_path / "all.tsv", "-o", tmp_path / "out", *options)[0] == 0
    evaluation, background = (read_corpus(tmp_path / f"out/{name}.tsv") for name in ("evaluation", "background"))
    splits, trials = given_splits(evaluation, ""), read_trials(tmp_path / "out/trials.txt")
    assert len(splits) == 12 and len({each.speaker for each in background} - set(splits)) == 8
    enrolled, tests = resolve_trials(trials, evaluation, read_enrolments(tmp_path / "out/enrolments.tsv"))
    for model, test, target in zip(trials.enrolments, trials.tests, trials.targets, strict=True):
        (first, second), test = enrolled[model], tests[test]
        assert splits[first.speaker] == splits[test.speaker] and target == (first.speaker == test.speaker)
        assert not target or len({first.session, second.session, test.session}) == 3
    assert run("trials", tmp_path / "out/evaluation.tsv", "-o", tmp_path / "out")[0] == 2
    assert run("trials", tmp_path / "all.tsv", "-o", tmp_path / "key.txt")[0] == 0
    assert sorted(path.name for path in tmp_path.glob("key*")) == ["key.txt"]


@pytest.mark.parametrize("within", [False, True])
def test_folds_score_each_trial_once_without_its_speakers(within):
    splits = make_splits(ROWS, 5, "corpus")
    trials, _ = make_trial_list(ROWS, "corpus", groups=splits if within else None)
    speakers = speakers_of(trials)
    folds = make_folds(speakers, splits, trials.targets)
    assert len(folds) == (5 if within else 10)
    assert sorted(np.concatenate([fold.scored for fold in folds])) == list(range(len(trials)))
    for fold in folds:
        assert len(set(speakers[:, fold.training].flat)) == (16 if within else 12)
        assert not set(speakers[:, fold.training].flat) & set(speakers[:, fold.scored].flat)


def test_rotation_trains_on_everyone_else_and_enrols_all_other_sessions(tmp_path):
    write_manifest(ROWS[:-12], tmp_path / "all.tsv")
    write_manifest(ROWS[-12:], tmp_path / "others.tsv")
    (tmp_path / "recipe.toml").write_text(
        '[data]\nevaluation = "all.tsv"\nbackground = "others.tsv"\nrotate = true\n[fusion]\nn_splits = 3\n'
        "[conditions]\nall = { all_sessions = true }\ntwo = { all_sessions = true, n_recordings = 2 }\n[systems.gmm]"
    )
    design = read_design(read_experiment(tmp_path / "recipe.toml"))
    assert len(design.parts) == 3
    for part in design.parts:
        assert {row.speaker for row in part.background} == {row.speaker for row in ROWS} - part.speakers
    for name, size in (("all", 4), ("two", 2)):
        listed = design.lists[name]
        assert listed.targets.sum() == len(ROWS) - 12
        for model, test, target in zip(listed.trials.enrolments, listed.trials.tests, listed.targets, strict=True):
            rows, test = listed.enrolled[model], listed.tests[test]
            assert len(rows) == size and len({row.session for row in rows}) == 2
            assert rows[0].sex == test.sex and design.splits[rows[0].speaker] == design.splits[test.speaker]
            assert not target or test.session not in {row.session for row in rows}


def test_a_folds_own_labels_reach_neither_its_ranking_nor_its_fusion():
    trials, _ = make_trial_list(ROWS, "corpus")
    folds = make_folds(speakers_of(trials), make_splits(ROWS, 5, "corpus"), trials.targets)
    scores = np.random.default_rng(0).normal(size=(len(trials), 3)) + np.outer(trials.targets, [0, 2, 1])
    flipped = trials.targets ^ np.isin(np.arange(len(trials)), folds[0].scored)
    rankings = [rank_columns(scores, labels, folds) for labels in (trials.targets, flipped)]
    assert rankings[0][0].tolist() == rankings[1][0].tolist() == [1, 2, 0]
    first, second = (
        fuse("perceptron", scores, labels, folds, rankings[0][:, :2]) for labels in (trials.targets, flipped)
    )
    np.testing.assert_array_equal(first[folds[0].scored], second[folds[0].scored])
    assert not np.allclose(first, second)
