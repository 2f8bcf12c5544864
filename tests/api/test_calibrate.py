import json
from dataclasses import replace

import numpy as np
import pytest
from bs4 import BeautifulSoup
from synthetic import EXAMPLES, write_wav
from tiny_network import write_network

import idiophone
from idiophone import InputError
from idiophone.api.train import calibrate
from idiophone.io.audio import read_audio
from idiophone.io.corpus import read_corpus, write_manifest
from idiophone.model.explanation import BOUNDING
from idiophone.training import calibrate as fitting
from idiophone.training import plan as plans
from idiophone.training import reference

pytestmark = pytest.mark.slow

KNOWN, SAME, OTHER = EXAMPLES / "known.wav", EXAMPLES / "questioned.m4a", EXAMPLES / "cori-2.opus"


def as_call(source, path):
    from scipy.signal import resample_poly

    return write_wav(path, resample_poly(read_audio(source).samples, 1, 2), 8000)


def unbounded(result):
    return result.log10_lr - sum(each.contribution for each in result.other if each.name == BOUNDING)


@pytest.fixture(scope="module")
def calibrated(corpus, tmp_path_factory):
    return calibrate(corpus, tmp_path_factory.mktemp("calibrated"))


@pytest.fixture(autouse=True)
def less_work(monkeypatch):
    """This comes after `calibrated`, which keeps the whole population for pages."""
    monkeypatch.setattr(reference, "MAX_SPEAKERS", 2)
    monkeypatch.setattr(fitting, "N_FOLDS_OF_A_FUSION", 4)
    monkeypatch.setattr(fitting, "N_NETWORK_FOLDS", 3)


def test_a_few_speakers_change_only_a_scale_an_offset_and_the_bounds(calibrated):
    pairs = [(KNOWN, SAME), (KNOWN, OTHER), (OTHER, f"{SAME}#end=4"), (OTHER, EXAMPLES / "john-1.opus")]
    before, after = ([unbounded(idiophone.compare(*pair, model=m)) for pair in pairs] for m in (None, calibrated))
    line = np.polyfit(before, after, 1)
    np.testing.assert_allclose(np.polyval(line, before), after, atol=1e-4)
    assert line[0] > 0
    assert np.abs(np.subtract(before, after)).max() > 0.05
    assert {"lj0", "john3"} <= set(calibrated.provenance.calibration_speakers)


def test_bounds_count_pairs_of_people_and_not_their_sessions(calibrated):
    n_same, n_different = 12, 28 + 6
    for fusion in calibrated.bands["wide"].fusions.values():
        assert -np.log(n_same + 1) <= fusion.bounds[0] < 0 < fusion.bounds[1] <= np.log(n_different + 1)


def test_its_page_counts_only_the_users_speakers_and_explains_each_share_among_their_pairs(calibrated, tmp_path):
    result = idiophone.compare(KNOWN, SAME, model=calibrated, report=tmp_path / "page.html", audio=False)
    page = BeautifulSoup((tmp_path / "page.html").read_text("utf-8"), "html.parser")
    assert "It was calibrated on 12 speakers of corpus.tsv.\nThe ratio" in page.text
    assert "the calibration's population: mean" in page.text
    top, card = result.phones[0], page.select_one(".card")
    similarity = top.contribution / (100 * top.seconds / result.questioned.quality.speech_seconds)
    assert float(card.select_one(".similarity").text) == pytest.approx(similarity, abs=1e-3)
    same = calibrated.bands["wide"].population["similarity/same"][:, calibrated.inventory.index(top.phone)]
    assert f"above {(same < similarity).sum()} of {np.isfinite(same).sum()} same-speaker pairs" in card.text


def test_the_populations_similarities_are_those_that_compare_gives(calibrated, corpus):
    result = idiophone.compare(corpus.with_name("john0-1.wav"), corpus.with_name("john0-2.wav"), model=calibrated)
    columns = [calibrated.inventory.index(share.phone) for share in result.phones]
    expected = [share.per_second * result.questioned.quality.speech_seconds / 100 for share in result.phones]
    gaps = np.abs(calibrated.bands["wide"].population["similarity/same"][:, columns] - expected)
    assert (gaps.mean(axis=1) < 0.01 * np.abs(expected).mean()).sum() == 1


def test_a_band_that_the_population_lacks_is_refused(calibrated, tmp_path):
    with pytest.raises(InputError, match="wide-band speech only"):
        idiophone.compare(KNOWN, as_call(SAME, tmp_path / "call.wav"), model=calibrated)


def test_an_interview_against_a_call_calibrates_the_narrow_band(corpus, run, tmp_path):
    rows = [
        replace(each, columns={"role": "known-like"})
        if each.session == "1"
        else replace(each, path=as_call(each.path, tmp_path / each.path.name), columns={"role": "Questioned-like"})
        for each in read_corpus(corpus)
    ]
    rows.append(replace(rows[0], id="mute", session="3", path=write_wav(tmp_path / "mute.wav", np.zeros(32_000))))
    write_manifest(rows, tmp_path / "case.tsv")
    status, out, err = run("calibrate", tmp_path / "case.tsv", "-o", tmp_path / "model", "--questioned-seconds", 3)
    assert status == 0
    assert "too little speech: 'lj0/3'" in err
    assert "cut to 3 s" in err
    assert "reduces all speech to that band" in err
    assert "telephone band" in out
    model, call = idiophone.load_model(tmp_path / "model"), as_call(SAME, tmp_path / "call.wav")
    assert idiophone.compare(KNOWN, f"{call}#end=3.5", model=model).band == "narrow"
    supported = idiophone.validate(tmp_path / "case.tsv", questioned_seconds=3).log10_bounds
    lower, upper = np.divide(model.bands["narrow"].fusions[""].bounds, np.log(10))
    assert supported[0] - 1e-9 <= lower < 0 < upper <= supported[1] + 1e-9
    assert_refuses_what_is_unlike_the_case(model, call, tmp_path)


def assert_refuses_what_is_unlike_the_case(model, call, folder):
    samples = read_audio(f"{call}#end=3.5").samples[::2]
    noisy = samples + np.random.default_rng(0).normal(0, samples.std() / 3, len(samples))
    for known, questioned, cause in (
        (KNOWN, call, r"call.wav: is unlike the questioned speech .* s of speech, not 2.2 to 4.0 s"),
        (f"{KNOWN}#end=2", (samples, 8000), r"known.wav.*: is unlike the known speech .* s of speech, not"),
        (KNOWN, f"{SAME}#end=3.5", "wide band, not telephone band"),
        (KNOWN, (noisy, 8000), "dB above noise, not"),
        (KNOWN, (samples.clip(-0.1, 0.1), 8000), "% clipped, not"),
    ):
        with pytest.raises(InputError, match=rf"(?s){cause}.*idiophone calibrate MANIFEST --known-seconds \d+ --q"):
            idiophone.compare(known, questioned, model=model)
    store = idiophone.Store(folder / "store", model=model)
    store.enroll("lj", KNOWN)
    expected = idiophone.compare(KNOWN, samples, rate=8000, model=model).log10_lr
    assert store.verify("lj", samples, rate=8000).log10_lr == pytest.approx(expected, abs=0.05)
    for decide in (lambda: store.verify("lj", call), lambda: store.identify(call)):
        with pytest.raises(InputError, match="is unlike the questioned speech"):
            decide()


def test_a_network_is_added_and_replaced_with_few_speakers(corpus, run, tmp_path):
    options = {"known_seconds": 4, "questioned_seconds": 4}
    first = calibrate(corpus, tmp_path / "a", network=write_network(tmp_path / "a.onnx"), **options)
    second = calibrate(
        corpus, tmp_path / "b", model=first, network=write_network(tmp_path / "b.onnx", seed=1), **options
    )
    assert list(second.recipe.systems) == [*idiophone.load_model().recipe.systems, "network"]
    assert second.networks["pretrained"].onnx.startswith((tmp_path / "b.onnx").read_bytes())
    assert not second.bands["wide"].systems["network"].cohort
    result = json.loads(run("compare", f"{KNOWN}#end=5", f"{SAME}#end=5", "--model", tmp_path / "b", "--json")[1])
    assert "network" in second.bands["wide"].fusions[""].weights
    assert sum(each["contribution"] for each in result["phones"] + result["other"]) == pytest.approx(result["log10_lr"])


def test_a_network_with_enough_speakers_covers_both_bands(corpus, run, tmp_path, monkeypatch):
    monkeypatch.setattr(plans, "PAIRED_FOR_NEW_FUSION", 12)
    status, _, err = run("calibrate", corpus, "-o", tmp_path / "model", "--network", write_network(tmp_path / "n.onnx"))
    assert status == 0
    assert "simulated lines alone" in err
    assert "simulated lines alone" in idiophone.load_model(tmp_path / "model").provenance.calibration.method[-1]
    call = as_call(SAME, tmp_path / "call.wav")
    same, different = (idiophone.compare(each, call, model=tmp_path / "model") for each in (KNOWN, OTHER))
    assert same.band == "narrow"
    assert same.log10_lr > different.log10_lr


def refusal(run, rows, folder, *options):
    write_manifest(rows, folder / "population.tsv")
    status, out, err = run("calibrate", folder / "population.tsv", "-o", folder / "model", *options)
    assert (status, out, (folder / "model").exists()) == (2, "", False)
    assert "population.tsv" in err
    return err


def test_too_few_are_refused_with_the_counts(corpus, run, tmp_path):
    rows = read_corpus(corpus)
    assert "has 0 (speakers: 12, sessions: 12)" in refusal(run, [replace(e, session="1") for e in rows], tmp_path)
    assert "has 4 (speakers: 4, sessions: 8)" in refusal(run, rows[:8], tmp_path)
    assert "questioned-like (0 are)" in refusal(run, rows, tmp_path, "--questioned-seconds", 200)


def test_bad_and_repeated_audio_is_named(corpus, run, tmp_path):
    rows = read_corpus(corpus)
    (tmp_path / "bad.wav").write_text("not audio")
    assert "bad.wav" in refusal(run, [replace(rows[0], path=tmp_path / "bad.wav"), *rows[1:]], tmp_path)
    assert "gone.wav" in refusal(run, [replace(rows[0], path=tmp_path / "gone.wav"), *rows[1:]], tmp_path)
    assert "lj0/1 = lj0/3" in refusal(run, [*rows, replace(rows[0], id="copy", session="3")], tmp_path)


def test_the_model_that_it_starts_from_is_not_overwritten(corpus, calibrated, run):
    status, _, err = run("calibrate", corpus, "--model", calibrated.name, "-o", calibrated.name)
    assert status == 2
    assert "overwrite" in err


def test_doubts_about_a_corpus_are_returned_and_not_printed(corpus, tmp_path, capsys):
    rows = [replace(row, sex=None) for row in read_corpus(corpus)]
    (warning,) = calibrate(rows, tmp_path / "model", questioned_seconds=5).warnings
    assert "sex" in warning
    assert warning not in capsys.readouterr().err
