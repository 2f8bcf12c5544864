import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import signal
from synthetic import EXAMPLES, write_wav

import idiophone
from idiophone.core import arrays
from idiophone.corpus import scoring
from idiophone.io.audio import read_audio

pytestmark = pytest.mark.slow

ROWS = {
    "lj-1": f"{EXAMPLES}/known.wav\tlj\t\t",
    "lj-2": f"{EXAMPLES}/questioned.m4a\tlj\t\t",
    "cori-1": f"{EXAMPLES}/cori-1.opus\tcori\t\t",
    "cori-2a": f"{EXAMPLES}/cori-2.opus\tcori\t0\t2.5",
    "cori-2b": f"{EXAMPLES}/cori-2.opus\tcori\t5\t7",
    "call": "call.wav\tcori\t0\t3",
    "lost": "lost.wav\tnobody\t\t",
}


@pytest.fixture
def manifest(tmp_path):
    write_wav(tmp_path / "call.wav", signal.resample_poly(read_audio(EXAMPLES / "cori-2.opus").samples, 1, 2), 8000)
    lines = ["id\tpath\tspeaker\tstart\tend", *(f"{name}\t{row}" for name, row in ROWS.items())]
    (tmp_path / "all.tsv").write_text("\n".join(lines))
    return tmp_path / "all.tsv"


def scored(manifest, lines, **options):
    (manifest.parent / "trials.txt").write_text("\n".join(lines))
    return idiophone.score(manifest, manifest.parent / "trials.txt", **options)


def test_scores_are_those_of_compare_in_any_band(manifest):
    first, second, call = EXAMPLES / "known.wav", EXAMPLES / "questioned.m4a", f"{manifest.parent}/call.wav#end=3"
    piece = f"{EXAMPLES}/cori-2.opus#start=5,end=7"
    pairs = {"lj-1 cori-2b": (first, piece), "lj cori-2b": ([first, second], piece), "lj-1 call": (first, call)}
    pairs["call cori-2b"] = (call, piece)
    expected = [idiophone.compare(*pair).log10_lr * np.log(10) for pair in pairs.values()]
    np.testing.assert_allclose(scored(manifest, pairs).scores, expected, atol=1e-4)


def test_unbounded_scores_differ_only_where_a_bound_held_them(manifest, run, tmp_path):
    model, lines = idiophone.load_model(), ["lj-1 lj-2", "lj-1 cori-2b", "cori-1 cori-2b"]
    free = scored(manifest, lines, unbounded=True)
    low, high = np.sort(free.scores)[[0, -1]] + [0.01, -0.01]
    wide = model.bands["wide"]
    fusions = {name: replace(fusion, bounds=(low, high)) for name, fusion in wide.fusions.items()}
    tight = replace(model, bands={**model.bands, "wide": replace(wide, fusions=fusions)})
    held = scored(manifest, lines, model=tight)
    np.testing.assert_allclose(held.scores, free.scores.clip(low, high), atol=1e-6)
    assert (free.n_bounded, held.n_bounded) == (0, 2)
    status, _, err = run("score", manifest, tmp_path / "trials.txt", "-o", tmp_path / "scores.txt", "--unbounded")
    assert status == 0 and "3 unbounded natural-log likelihood ratios" in err
    np.testing.assert_allclose(np.loadtxt(tmp_path / "scores.txt", usecols=2), free.scores, atol=1e-6)


def test_a_test_is_left_out_of_its_own_enrolment(manifest):
    with manifest.open("a") as file:
        file.write(f"\nlj-2a\t{EXAMPLES}/questioned.m4a\tlj\t0\t3")
    pairs = {"lj lj-2": "lj-1 lj-2", "lj lj-2a": "lj-1 lj-2a"}
    result = scored(manifest, [*pairs, *pairs.values(), "lj-1 lj-1"])
    np.testing.assert_allclose(result.scores[:2], result.scores[2:4], atol=1e-4)
    assert "In 2 of the trials the test is part of the enrolment" in result.warnings[0]
    assert "In 1 of the trials a recording meets only itself" in result.warnings[1]


def test_only_the_command_prints_warnings(manifest, run, capsys):
    (warning,) = scored(manifest, ["lj-1 lj-1"]).warnings
    assert warning not in capsys.readouterr().err
    status, _, err = run("score", manifest, manifest.parent / "trials.txt", "-o", manifest.parent / "scores.txt")
    assert status == 0
    assert warning in err


def test_order_batch_and_threads_do_not_change_a_score(manifest, monkeypatch):
    lines = [f"{a} {b}" for a in ("lj-1", "cori-1", "call") for b in ("lj-2", "cori-2a", "cori-2b", "call")]
    together = scored(manifest, lines).scores
    monkeypatch.setenv("IDIOPHONE_THREADS", "1")
    np.testing.assert_allclose(scored(manifest, lines[::-1]).scores[::-1], together, atol=1e-4)
    np.testing.assert_allclose(scored(manifest, lines[6:7]).scores, together[6:7], atol=1e-4)


def test_a_list_too_large_for_memory_scores_the_same_and_leaves_nothing(manifest, monkeypatch, tmp_path):
    lines = [f"{a} {b}" for a in ("lj", "cori-1") for b in ("lj-2", "lost", "cori-2a", "cori-2b", "call")]
    expected = scored(manifest, lines).scores
    monkeypatch.setattr(arrays, "MAX_BYTES_IN_MEMORY", 1)
    for name, value in {"MIN_ROUND_TESTS": 1, "BLOCK_BYTES": 200_000, "BATCH_TESTS": 2, "BATCH_TRIALS": 3}.items():
        monkeypatch.setattr(scoring, name, value)
    (scratch := tmp_path / "scratch").mkdir()
    np.testing.assert_allclose(scored(manifest, lines, scratch=scratch).scores, expected, atol=1e-4)
    assert np.isnan(expected).sum() == 2
    assert not list(scratch.iterdir())


def test_a_batch_goes_on_past_a_bad_file(manifest, run, tmp_path):
    (tmp_path / "trials.txt").write_text("lj-1 lost\nlost lj-2\nlj-1 lj-2\n")
    status, _, err = run("score", manifest, tmp_path / "trials.txt", "-o", tmp_path / "scores.txt")
    assert status == 2
    assert "lost.wav" in err
    assert "2 of 3 trials have no score" in err
    assert [line.split()[:2] for line in (tmp_path / "scores.txt").read_text().splitlines()] == [["lj-1", "lj-2"]]


def test_scores_never_overwrite_their_inputs(manifest, run, tmp_path):
    (trials := tmp_path / "trials.txt").write_text("lj-1 lj-2\n")
    assert run("score", manifest, trials, "-o", trials)[0] == 2
    assert trials.read_text() == "lj-1 lj-2\n"


@pytest.mark.parametrize("system", ["embedding", "gmm", "phone-only", "sequential"])
def test_each_system_scores_alone_and_training_speakers_are_named(corpus, small_model, run, tmp_path, system):
    names = ("lj1", "cori1", "john1")
    key, scores = tmp_path / "key.txt", tmp_path / "scores.txt"
    key.write_text("".join(f"{a}-1 {b}-2 {'target' if a == b else 'nontarget'}\n" for a in names for b in names))
    status, _, err = run("score", corpus, key, "-o", scores, "--model", small_model, "--system", system)
    assert status == 0
    assert "john1" in err
    assert json.loads(run("evaluate", scores, key, "--json")[1])["eer"] < 0.4  # six speakers teach little


def test_a_list_of_files_is_no_corpus(tmp_path):
    (trials := tmp_path / "trials.txt").write_text("known known")
    with pytest.raises(idiophone.InputError, match="corpus must be a path or a list in which each item is a Recording"):
        idiophone.score([EXAMPLES / "known.wav"], trials)


def test_an_unknown_system_is_refused_with_the_choices(manifest):
    with pytest.raises(idiophone.InputError, match=r"no system called 'gnm'.*gmm"):
        scored(manifest, ["lj-1 lj-2"], system="gnm")


def test_real_speech_is_told_apart_with_honest_ratios(shared):
    result = idiophone.score(shared / "speech/evaluation.tsv", shared / "speech/trials-short.txt")
    measures = idiophone.measure(result.scores, result.trials.targets)
    assert measures.eer <= 0.066
    assert measures.cllr < measures.min_cllr + 0.08


def test_a_row_that_sounds_like_two_talkers_is_named(manifest):
    both = np.concatenate([read_audio(EXAMPLES / name).samples for name in ("known.wav", "john-1.opus")])
    write_wav(manifest.parent / "lost.wav", both)
    result = scored(manifest, ["lj-2 lost"])
    assert np.isfinite(result.scores).all()
    assert "its parts come from different talkers" in result.warnings[0]
