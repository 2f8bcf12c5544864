import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from synthetic import write_wav

import idiophone
from idiophone.api.experiment import experiment
from idiophone.core.errors import InputError
from idiophone.experiments import scoring, segments
from idiophone.experiments.recipe import read_experiment
from idiophone.io.corpus import read_corpus, write_manifest
from idiophone.io.trials import write_scores

pytestmark = pytest.mark.slow

HALVES = """
title = "<script>alert(1)</script>"
n_resamples = 20
comparisons = [{ first = "both", second = "gmm", published = [1, 2] }]
plots = [
  { title = "a", results = ["gmm", "best"], kind = "best" },
  { title = "b", results = ["gmm", "both"], kind = "conditions" },
  { title = "c", results = ["gmm", "both"], condition = "whole" },
]
[data]
evaluation = "all.tsv"
[fusion]
n_splits = 2
[conditions]
short = { seconds = 4 }
whole = {}
[every_system]
scoring = "paper"
n_components = 4
[systems]
gmm = { front_end = { preset = "rasta" } }
phones = { kind = "sequential", normalisation = "none" }
[results]
best = { systems = ["phones"], best = 5 }
both = { systems = ["phones", "gmm"], fusion = "network" }
"""
LISTED = """
n_resamples = 20
[data]
evaluation = "all.tsv"
background = "background.tsv"
[conditions.only]
trials = "trials.txt"
[systems.gmm]
"""
FORMULA = "=SUM(A1)"


def table(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def finished(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("experiment")
    rows = [replace(each, speaker=FORMULA) if each.speaker == "lj0" else each for each in read_corpus(corpus)]
    write_manifest(rows, folder / "all.tsv")
    (folder / "recipe.toml").write_text(HALVES)
    return folder, experiment(folder / "recipe.toml", folder / "out")


@pytest.fixture
def again(finished, tmp_path):
    return Path(shutil.copytree(finished[0], tmp_path / "copy"))


def test_the_tables_hold_what_evaluate_finds_in_the_score_files(finished, run):
    out = finished[0] / "out"
    rows = table(out / "results.csv")
    assert [row["result"] for row in rows] == ["gmm", "phones", "best", "both"] * 2
    assert [row["inputs"] for row in rows[:4]] == ["1", "39", "5", "40"]
    for row in rows:
        files = out / "scores" / row["condition"] / f"{row['result']}.txt", out / "keys" / f"{row['condition']}.txt"
        measures = json.loads(run("evaluate", *files, "--json")[1])
        assert float(row["eer"]) == pytest.approx(measures["eer"], abs=1e-5)
        assert float(row["min_dcf"]) == pytest.approx(measures["min_dcf"], abs=1e-5)
        assert float(row["unnormalised_min_dcf"]) == pytest.approx(measures["unnormalised_min_dcf"], abs=1e-5)
    assert len(table(out / "phones.csv")) == 2 * 39 and len(table(out / "comparisons.csv")) == 2
    scores, targets = finished[1].results["whole"]["gmm"].scores, finished[1].lists["whole"].targets
    assert scores[targets].mean() > scores[~targets].mean()


def test_a_comparison_on_a_handful_of_errors_is_undecided(finished):
    for row in table(finished[0] / "out/comparisons.csv"):
        assert row["verdict"] == "undecided" and "too few errors" in row["undecided_because"]
    assert "undecided, because" in (finished[0] / "out/report.html").read_text(encoding="utf-8")


def test_rotating_folds_score_every_speaker_on_all_their_other_sessions(again):
    data = (
        '[data]\nevaluation = "all.tsv"\nrotate = true\n[fusion]\nn_splits = 3\n[conditions.all]\nall_sessions = true'
    )
    system = '[systems.gmm]\nscoring = "paper"\nn_components = 4\nfront_end = { preset = "rasta" }'
    (again / "recipe.toml").write_text(f"n_resamples = 20\n{data}\n{system}")
    result = experiment(again / "recipe.toml", again / "out")
    assert all(result.summary[f"Background {number}"].startswith("8 speakers") for number in (1, 2, 3))
    scores, targets = result.results["all"]["gmm"].scores, result.lists["all"].targets
    assert targets.sum() == 24 and scores.all() and scores[targets].mean() > scores[~targets].mean()


def test_names_stay_text(finished):
    assert f"'{FORMULA}" in [row["speaker"] for row in table(finished[0] / "out/splits.csv")]
    page = (finished[0] / "out/report.html").read_text(encoding="utf-8")
    assert "<script" not in page and "&lt;script&gt;" in page and page.count("<svg") == 5


def test_a_stopped_run_does_only_what_is_left_even_if_the_audio_has_moved(finished, again, corpus, monkeypatch):
    moved = Path(shutil.copytree(corpus.parent, again / "audio"))
    write_manifest([replace(r, path=moved / r.path.name) for r in read_corpus(again / "all.tsv")], again / "all.tsv")
    (again / "recipe.toml").write_text(HALVES.replace('normalisation = "none"', 'normalisation = "z"'))
    monkeypatch.setattr(segments, "analyse", None)
    monkeypatch.setattr(scoring.SystemRun, "_train", None)
    score, calls = scoring.SystemRun._score, []

    def stopping(self, *arguments):
        calls.append(self.name)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return score(self, *arguments)

    monkeypatch.setattr(scoring.SystemRun, "_score", stopping)
    with pytest.raises(KeyboardInterrupt):
        experiment(again / "recipe.toml", again / "out")
    new, old = experiment(again / "recipe.toml", again / "out").results["whole"], finished[1].results["whole"]
    assert calls == ["phones"] * 3
    np.testing.assert_array_equal(new["gmm"].scores, old["gmm"].scores)
    assert not np.allclose(new["phones"].scores, old["phones"].scores)


def test_a_changed_file_is_read_again_and_a_bad_one_is_left_out(finished, again, run):
    first, *rest = read_corpus(again / "all.tsv")
    (again / "bad.wav").write_bytes(b"not audio")
    write_manifest([replace(first, path=again / "bad.wav"), *rest], again / "all.tsv")
    (again / "recipe.toml").write_text(HALVES.replace("n_splits = 2", 'n_splits = 2\nkind = "sum"'))
    status, output, errors = run("experiment", again / "recipe.toml", "-o", again / "out")
    assert status == 2 and "bad.wav" in errors and "gmm" in output
    assert first.id not in (again / "out/keys/whole.txt").read_text()


def test_a_silent_background_recording_is_named_but_is_no_failure(corpus, tmp_path):
    rows = read_corpus(corpus)
    silent = replace(rows[-1], id="hush", path=write_wav(tmp_path / "hush.wav", np.zeros(32_000)))
    write_manifest(rows, tmp_path / "all.tsv")
    write_manifest([*rows[-4:], silent], tmp_path / "background.tsv")
    (tmp_path / "trials.txt").write_text("".join(f"lj{a}-1 lj{b}-2\n" for a in range(4) for b in range(4)))
    (tmp_path / "recipe.toml").write_text(LISTED + "n_components = 4")
    result = experiment(tmp_path / "recipe.toml", tmp_path / "out")
    assert not result.failures and "hush" in result.summary["Left out"]
    assert np.isfinite(result.results["only"]["gmm"].scores).all()


def test_models_in_several_blocks_score_the_same(finished, again, monkeypatch):
    monkeypatch.setattr(scoring, "MAX_BLOCK_MODELS", 5)
    only_gmm = HALVES[HALVES.index("[data]") : HALVES.index("phones = {")]
    (again / "recipe.toml").write_text(f"n_resamples = 20\n{only_gmm}")
    found = experiment(again / "recipe.toml", again / "out").column_scores
    for condition, tables in finished[1].column_scores.items():
        np.testing.assert_allclose(found[condition]["gmm"].scores, tables["gmm"].scores, atol=1e-3)


def test_outside_scores_are_joined_by_pair_and_fused(finished, again):
    listed = finished[1].lists["whole"]
    order = np.random.default_rng(0).permutation(len(listed.targets))
    write_scores(
        again / "oracle.txt", listed.trials.select(order), np.where(listed.targets, np.inf, order)[order] * 1.0
    )
    head = HALVES[HALVES.index("[data]") : HALVES.index("[conditions]")]
    tail = '[conditions.whole]\noutside = { oracle = "oracle.txt" }\n[results.f]\nsystems = ["oracle", "oracle"]'
    (again / "recipe.toml").write_text(f"n_resamples = 20\n{head}{tail}")
    results = experiment(again / "recipe.toml", again / "new").results["whole"]
    np.testing.assert_array_equal(results["oracle"].scores[~listed.targets], order[~listed.targets])
    assert results["f"].n_inputs == 2 and np.isfinite(results["f"].scores).all()
    (again / "oracle.txt").write_text("".join((again / "oracle.txt").read_text().splitlines(True)[1:]))
    with pytest.raises(InputError, match="has no score for 1 trial "):
        experiment(again / "recipe.toml", again / "new")


@pytest.mark.parametrize(
    ("speaker", "audio", "trial", "cause"),
    [
        ("lj1", "john0-1", "", "also in the trials.*lj1"),
        ("other", "lj1-2", "", "same audio as 'lj1-2'"),
        ("other", "john0-1", "lj0-1 lj0-1 target", "within one session"),
        ("other", "john0-1", "lj0-1 lj2-1 target", "labels disagree"),
    ],
)
def test_a_leak_is_refused_before_any_work(corpus, tmp_path, speaker, audio, trial, cause):
    rows = read_corpus(corpus)
    write_manifest(rows, tmp_path / "all.tsv")
    shutil.copy(corpus.parent / f"{audio}.wav", tmp_path / "copy.wav")
    write_manifest([replace(rows[0], id="b", speaker=speaker, path=tmp_path / "copy.wav")], tmp_path / "background.tsv")
    (tmp_path / "trials.txt").write_text(f"lj0-1 lj0-2 target\nlj0-1 lj1-2 nontarget\n{trial}")
    (tmp_path / "recipe.toml").write_text(LISTED)
    with pytest.raises(InputError, match=cause):
        experiment(tmp_path / "recipe.toml", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("right", "wrong", "named"),
    [
        ("n_splits", "n_splts", "n_splts"),
        ("whole = {}", 'whole = { all_sessions = true, trials = "t" }', "makes its own trials"),
        ("seconds", "secs", r"conditions.short.*secs"),
        ("n_components", "n_componets", "n_componets"),
        ("preset", "presett", r"systems.gmm.*presett"),
        ("best = 5", 'best = "5"', r"results.best"),
        ('second = "gmm"', 'second = "gmn"', "gmn"),
        ("\nboth =", '\n"../both" =', "cannot name a file"),
        ("\nboth =", "\nGMM =", "used twice"),
    ],
)
def test_a_mistake_in_a_recipe_is_named(tmp_path, right, wrong, named):
    (tmp_path / "recipe.toml").write_text(HALVES.replace(right, wrong))
    with pytest.raises(InputError, match=named):
        read_experiment(tmp_path / "recipe.toml")


def test_the_shipped_recipes_run_the_papers_systems_as_published():
    folder = Path(__file__).parents[2] / "recipes"
    ends = "small", "switchboard", "telephone"
    recipes = [read_experiment(path) for end in ends for path in folder.glob(f"*-{end}.toml")]
    assert len(recipes) == 6
    assert {choice.settings.scoring for recipe in recipes for choice in recipe.systems.values()} == {"paper"}


def test_the_ablation_has_each_of_the_built_in_models_systems():
    models = read_experiment(Path(__file__).parents[2] / "recipes/ablation.toml").models
    assert {model.system for model in models.values()} == {None, *idiophone.load_model().recipe.systems}


SAVED = """
n_resamples = 20
[data]
evaluation = "all.tsv"
[conditions]
whole = { trials = "trials.txt" }
short = { trials = "trials.txt", seconds = 3 }
[systems]
model = {}
alone = { kind = "model", system = "gmm", unbounded = true }
"""


@pytest.fixture
def listed(corpus, tmp_path):
    write_manifest(read_corpus(corpus), tmp_path / "all.tsv")
    (tmp_path / "trials.txt").write_text("".join(f"lj{a}-1 lj{b}-2\n" for a in (1, 2) for b in range(4)))
    return tmp_path / "recipe.toml", tmp_path / "all.tsv", tmp_path / "trials.txt"


def test_the_built_in_model_gives_the_scores_of_score_and_they_are_cached(listed, tmp_path, monkeypatch):
    recipe, manifest, trials = listed
    recipe.write_text(SAVED)
    results = experiment(recipe, tmp_path / "out").results
    cut = [replace(row, spans=((0.0, 3.0),)) if row.id.endswith("-1") else row for row in read_corpus(manifest)]
    for condition, rows in (("whole", manifest), ("short", cut)):
        for name, system in (("model", None), ("alone", "gmm")):
            expected = idiophone.score(rows, trials, system=system, unbounded=bool(system)).scores
            np.testing.assert_array_equal(results[condition][name].scores, expected)
    assert not np.allclose(results["whole"]["alone"].scores, results["short"]["alone"].scores)
    monkeypatch.setattr(scoring, "score_recordings", None)
    again = experiment(recipe, tmp_path / "out").results
    np.testing.assert_array_equal(again["short"]["model"].scores, results["short"]["model"].scores)


def test_a_saved_model_hears_the_simulated_channels_and_goes_on_past_a_bad_file(listed, tmp_path):
    recipe, manifest, trials = listed
    (bad := tmp_path / "bad.wav").write_bytes(b"not audio")
    write_manifest([replace(row, path=bad) if row.id == "lj3-2" else row for row in read_corpus(manifest)], manifest)
    recipe.write_text(SAVED.replace("[conditions]", 'simulated_channels = ["noise"]\n[conditions]'))
    result = experiment(recipe, tmp_path / "out")
    assert list(result.failures) == ["lj3-2"]
    clean = idiophone.score(manifest, trials, system="gmm", unbounded=True).scores
    noisy = result.results["whole"]["alone"].scores
    assert len(noisy) == 6 and not np.allclose(noisy, clean[~np.isnan(clean)], atol=0.01)


@pytest.mark.parametrize(
    ("system", "cause"),
    [
        ("network = {}", r"systems.network\] needs a pretrained network: set `model` under \[data\]"),
        ('mine = { kind = "model", folder = "lost" }', r"systems.mine.*lost: not a model"),
        ('mine = { kind = "model", system = "gnm" }', r"systems.mine.*no system called 'gnm'"),
        ('mine = { kind = "model", path = "here" }', r"systems.mine.*path"),
    ],
)
def test_a_model_or_a_network_that_is_not_there_is_named(listed, tmp_path, system, cause):
    listed[0].write_text(f'[data]\nevaluation = "all.tsv"\n[fusion]\nn_splits = 2\n[systems]\n{system}')
    with pytest.raises(InputError, match=cause):
        experiment(listed[0], tmp_path / "out")
