"""Other programs' embeddings and scores, from `cosine` to `evaluate` with several files."""

import json
from contextlib import chdir
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from tutorial import run_tutorial

import idiophone
from idiophone import InputError
from idiophone.metrics.intervals import intervals, paired_intervals

RANDOM = np.random.default_rng(0)
N_SPEAKERS, N_TESTS = 30, 6
PAIRS = [(f"s{a}-0", f"s{b}-{n}") for a, b, n in product(range(N_SPEAKERS), range(N_SPEAKERS), range(1, N_TESTS + 1))]
SPEAKERS = np.array([[int(name[1:].split("-")[0]) for name in pair] for pair in PAIRS]).T
TARGETS = SPEAKERS[0] == SPEAKERS[1]
VOICES = RANDOM.normal(size=(N_SPEAKERS, 8))
VECTORS = {f"s{a}-{n}": 1 + VOICES[a] + RANDOM.normal(0, 0.5, 8) for a in range(N_SPEAKERS) for n in range(N_TESTS + 1)}
COHORT = {f"c{number}": 1 + RANDOM.normal(size=8) for number in range(25)}
# True natural-log ratios of two independent systems, so their sum is the true ratio of both.
GOOD, POOR = (RANDOM.normal(np.where(TARGETS, mean, -mean), np.sqrt(2 * mean)) for mean in (3.0, 0.7))


def write(name, pairs, values):
    Path(name).write_text("".join(f"{a} {b} {value}\n" for (a, b), value in zip(pairs, values, strict=True)))
    return name


def some_trials(name, kept, values):
    return write(name, np.array(PAIRS)[kept], values[kept])


@pytest.fixture(autouse=True)
def files(tmp_path):
    with chdir(tmp_path):
        write("key.txt", PAIRS, TARGETS)
        write("good.txt", PAIRS, 500 + 0.01 * GOOD)
        write("poor.txt", PAIRS[::-1], 40 * POOR[::-1] - 7)
        np.savez("vectors.npz", **VECTORS)
        np.savez("cohort.npz", **COHORT)
        rows = "".join(f"{name}\t{name}.wav\t{name.split('-')[0]}\n" for name in VECTORS)
        Path("all.tsv").write_text(f"id\tpath\tspeaker\n{rows}")
        yield


def unit(vector):
    return vector / np.linalg.norm(vector)


def test_cosines_are_those_of_the_vectors_and_a_model_is_their_mean():
    Path("models.txt").write_text("both s0-0 s0-1\n")
    Path("trials.txt").write_text("s1-0 s2-1\nboth s2-1\n")
    known = unit(VECTORS["s1-0"]), unit(unit(VECTORS["s0-0"]) + unit(VECTORS["s0-1"]))
    found = idiophone.cosine("vectors.npz", "trials.txt", enrolments="models.txt").scores
    np.testing.assert_allclose(found, np.array(known) @ unit(VECTORS["s2-1"]), atol=1e-6)
    with pytest.raises(InputError, match=r"vectors\.npz: has no embedding.*'both'"):
        idiophone.cosine("vectors.npz", "trials.txt")


def test_s_norm_of_embeddings_and_of_score_files_follow_the_formula(run):
    mean = np.mean([unit(vector) for vector in COHORT.values()], axis=0)
    centred = {name: unit(unit(vector) - mean) for name, vector in (VECTORS | COHORT).items()}
    lists = {"raw": PAIRS, "z": list(product(VECTORS, COHORT)), "t": list(product(COHORT, VECTORS))}
    for name, pairs in lists.items():
        write(name, pairs, [centred[a] @ centred[b] for a, b in pairs])
    closest = {name: np.sort([centred[name] @ centred[other] for other in COHORT])[-10:] for name in VECTORS}
    z, t = np.array(
        [[(centred[a] @ centred[b] - closest[n].mean()) / closest[n].std() for n in (a, b)] for a, b in PAIRS]
    ).T
    for arguments, expected in [
        (("cosine", "vectors.npz", "key.txt", "--cohort", "cohort.npz"), (z + t) / 2),
        (("normalise", "raw", "--z-norm", "z", "--t-norm", "t"), (z + t) / 2),
        (("normalise", "raw", "--t-norm", "t"), t),
    ]:
        status, _, told = run(*arguments, "--closest", 10, "-o", "out.txt")
        assert status == 0 and "not likelihood ratios" in told
        np.testing.assert_allclose(np.loadtxt("out.txt", usecols=2), expected, atol=1e-3)
    with pytest.raises(InputError, match="t: has no line whose first field is the id"):
        idiophone.normalise("raw", z_norm="t")
    with pytest.raises(InputError, match="several different cohort scores"):
        idiophone.normalise("raw", z_norm=write("flat", lists["z"], np.ones(len(lists["z"]))))


def test_a_cohort_that_holds_the_trials_recordings_is_named():
    assert "'s0-0'" in idiophone.cosine("vectors.npz", "key.txt", cohort="vectors.npz").warnings[0]


def test_fusion_on_other_speakers_is_close_to_logistic_regression_whatever_the_scales():
    development, rest = (SPEAKERS < 20).all(axis=0), (SPEAKERS >= 20).all(axis=0)
    training = [some_trials("a", development, 500 + 0.01 * GOOD), some_trials("b", development, -40 * POOR)]
    scores = [some_trials("c", rest, 500 + 0.01 * GOOD), some_trials("d", rest, -40 * POOR)]
    result = idiophone.fuse(scores, some_trials("key", development, TARGETS), training=training, unbounded=True)
    table = np.column_stack([GOOD, POOR])
    reference = LogisticRegression(C=1e6, class_weight="balanced").fit(table[development], TARGETS[development])
    np.testing.assert_allclose(result.scores, reference.decision_function(table[rest]), rtol=0.1, atol=0.25)
    assert result.warnings == ("d: its scores are lower for targets, so they are read as distances.",)


def test_the_command_gives_bounded_ratios_near_the_true_ones(run):
    status, _, told = run("fuse", "good.txt", "poor.txt", "--key", "key.txt", "-o", "out.txt")
    assert status == 0 and "natural-log likelihood ratios" in told and "--unbounded" in told
    assert np.abs(np.loadtxt("out.txt", usecols=2)).max() < np.log(len(PAIRS))
    best = idiophone.measure(GOOD + POOR, TARGETS).cllr
    assert idiophone.evaluate("out.txt", "key.txt").cllr == pytest.approx(best, abs=0.03)


def test_a_trial_of_the_key_is_fused_without_its_own_speakers():
    own, kept = (SPEAKERS == 0).any(axis=0), PAIRS.index(("s0-0", "s1-1"))
    changed = np.where(own & (np.arange(len(PAIRS)) != kept), -GOOD, GOOD)
    before, after = (
        idiophone.fuse([write("scores", PAIRS, values)], "key.txt", unbounded=True).scores for values in (GOOD, changed)
    )
    assert after[kept] == before[kept] and not np.allclose(after[~own], before[~own])


def test_separable_infinite_and_constant_scores_give_finite_ratios():
    scores = [write("a", PAIRS, np.where(TARGETS, np.inf, -np.inf)), write("b", PAIRS, np.zeros(len(PAIRS)))]
    found = idiophone.fuse(scores, "key.txt").scores
    assert np.isfinite(found).all() and ((found > 0) == TARGETS).all()


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("fuse good.txt --key key.txt -o key.txt", "would overwrite"),
        ("cosine vectors.npz key.txt -o key.txt", "would overwrite"),
        ("normalise good.txt --z-norm poor.txt -o poor.txt", "would overwrite"),
        ("normalise good.txt -o out", "needs a cohort"),
        ("fuse good.txt poor.txt --training good.txt --key key.txt -o out", "a training file for each"),
        ("fuse good.txt --training poor.txt --key key.txt -o out", "different scores"),
        ("fuse good.txt few --key key.txt -o out", "few: has no score"),
        ("fuse good.txt --key small -o out", "too few speakers"),
        ("evaluate good.txt good.txt key.txt", "each given once"),
        ("evaluate good.txt few key.txt", "--allow-missing"),
        ("evaluate good.txt wrong --manifest all.tsv", "labels disagree"),
        ("evaluate good.txt key.txt --manifest all.tsv --report all.tsv", "would overwrite"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(run, command, cause):
    some_trials("few", slice(1, None), GOOD)
    some_trials("small", (SPEAKERS < 2).all(axis=0), TARGETS)
    write("wrong", PAIRS, np.r_[False, TARGETS[1:]])
    status, _, told = run(*command.split())
    assert status == 2 and cause in told and not Path("out").exists()


def test_several_files_get_the_intervals_and_differences_of_their_speakers(run):
    arguments = "evaluate", "poor.txt", "good.txt", "key.txt", "--resamples", 50, "--manifest", "all.tsv"
    printed = json.loads(run(*arguments, "--json")[1])
    labels = TARGETS, *np.char.add("s", SPEAKERS.astype(str))
    assert printed["systems"][1]["intervals"]["eer"] == pytest.approx(
        vars(intervals(GOOD, *labels, n_resamples=50)["eer"])
    )
    (difference,), expected = printed["differences"], paired_intervals(GOOD, POOR, *labels, n_resamples=50)
    assert difference["intervals"]["min_dcf"] == pytest.approx(vars(expected["min_dcf"]))
    assert (difference["scores"], difference["less"], difference["verdict"]) == ("good.txt", "poor.txt", "better")
    assert "EER of good.txt against poor.txt: better" in run(*arguments)[1]


def test_without_a_manifest_target_trials_link_the_speakers():
    result = idiophone.evaluate(["good.txt"], "key.txt", n_resamples=20)
    assert result.n_speakers == N_SPEAKERS and not result.warnings
    numbered = [(a, N_TESTS * b + int(test[-1])) for (_, test), a, b in zip(PAIRS, *SPEAKERS, strict=True)]
    result = idiophone.evaluate([write("a", numbered, GOOD)], write("b", numbered, TARGETS), n_resamples=20)
    assert result.n_speakers == N_SPEAKERS
    key = some_trials("key", ~TARGETS | (SPEAKERS[0] > 0), TARGETS)
    assert "7 ids are in no target trial" in idiophone.evaluate(["good.txt"], key, n_resamples=20).warnings[-1]


def test_missing_trials_are_left_out_of_every_file_and_equal_systems_are_undecided():
    files = ["good.txt", some_trials("few", slice(1, None), GOOD)]
    result = idiophone.evaluate(files, "key.txt", allow_missing=True, n_resamples=20)
    assert {measures.n_targets for measures in result.measures.values()} == {TARGETS.sum() - 1}
    assert result.differences["few"].verdict == "undecided"


@pytest.mark.slow
def test_the_manuals_example_calibrates_its_cosines(tmp_path):
    before, after = map(float, run_tutorial(Path(__file__).parents[2] / "docs/outside.md", tmp_path)[0].split())
    assert after < before / 2


@pytest.mark.slow
def test_the_page_of_several_files_keeps_their_names_as_text():
    idiophone.evaluate(["good.txt", write("a&b", PAIRS, POOR)], "key.txt", report="page.html", n_resamples=20)
    page = Path("page.html").read_text(encoding="utf-8")
    assert "EER of a&amp;b against good.txt: worse" in page and page.count("<svg") == 1
