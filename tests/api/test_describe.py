import json
from pathlib import Path

import numpy as np
import pytest
from bs4 import BeautifulSoup
from praat import praat_f0, praat_vowels
from scipy.signal import lfilter, resample_poly
from synthetic import EXAMPLES, write_wav
from tutorial import run_tutorial

import idiophone
from idiophone.io.audio import read_audio

pytestmark = pytest.mark.slow

KNOWN = EXAMPLES / "known.wav"


def assert_agrees_with_praat(source):
    found, samples = idiophone.describe(source), read_audio(source).samples
    assert abs(1200 * np.log2(found.f0_median_hz / praat_f0(samples))) < 50
    expected = praat_vowels(samples, idiophone.align(source).phones, found.formant_ceiling_hz)
    common = [vowel for vowel in found.vowels if vowel.n_tokens >= 3]
    assert len(common) >= 3
    for vowel in common:
        assert (vowel.f1_hz, vowel.f2_hz) == pytest.approx(expected[vowel.phone], rel=0.1), vowel


@pytest.mark.parametrize("name", ["known.wav", "cori-1.opus", "john-1.opus"])
def test_the_examples_agree_with_praat(name):
    assert_agrees_with_praat(EXAMPLES / name)


@pytest.mark.parametrize("name", ["1272-128104", "84-121123"])
def test_real_speech_agrees_with_praat(shared, name):
    assert_agrees_with_praat(f"{shared}/speech/audio/{name}.opus#end=15")


def test_faster_speech_is_higher_and_quicker_by_as_much():
    samples = read_audio(EXAMPLES / "john-1.opus").samples
    plain, fast = (idiophone.describe(samples, rate=rate) for rate in (16_000, 17_600))
    assert fast.f0_median_hz / plain.f0_median_hz == pytest.approx(1.1, abs=0.02)
    assert fast.articulation_rate / plain.articulation_rate == pytest.approx(1.1, abs=0.07)
    assert fast.long_term_formants_hz[1] / plain.long_term_formants_hz[1] == pytest.approx(1.1, abs=0.04)


def test_the_spectrum_follows_a_filter_and_not_the_level():
    samples = read_audio(KNOWN).samples
    plain, dull = (idiophone.describe(own, rate=16_000) for own in (samples, lfilter([0.01], [1, -0.5], samples)))
    response = -20 * np.log10(np.abs(1 - 0.5 * np.exp(-1j * np.pi * np.arange(80) / 80)))
    change = np.subtract(dull.spectrum_db, plain.spectrum_db)
    assert np.ptp((change - response)[3:70]) < 1.5
    assert abs(change[5]) < 1.5


def test_a_call_is_described_in_its_own_band_as_json_and_as_a_page(run, tmp_path):
    call = write_wav(tmp_path / "call.wav", resample_poly(read_audio(KNOWN).samples, 1, 2), 8000)
    status, out, _ = run("describe", call, "--json", "--report", tmp_path / "page.html")
    found = json.loads(out)
    assert (status, found["quality"]["band"], len(found["spectrum_db"])) == (0, "narrow", 40)
    assert found["f0_median_hz"] == pytest.approx(idiophone.describe(KNOWN).f0_median_hz, rel=0.03)
    page = BeautifulSoup((tmp_path / "page.html").read_text("utf-8"), "html.parser")
    assert len(page.select("svg.chart")) == 4 and "None of them enters a likelihood ratio" in page.text
    assert f"{found['f0_median_hz']:.0f}" in page.select_one("table.figures").text


@pytest.mark.filterwarnings("error")
def test_speech_with_no_voice_has_no_f0_and_no_nan(run, tmp_path):
    idiophone.align(KNOWN).write_textgrid(tmp_path / "phones.TextGrid")
    noise = np.random.default_rng(0).normal(0, 0.1, len(read_audio(KNOWN).samples))
    whisper = f"{write_wav(tmp_path / 'whisper.wav', noise)}#alignment={tmp_path / 'phones.TextGrid'},talkers=1"
    found = json.loads(run("describe", whisper, "--json", "--report", tmp_path / "page.html")[1])
    assert (found["f0_median_hz"], found["vowels"], found["long_term_formants_hz"]) == (None, [], [None] * 3)
    assert "median none" in run("describe", whisper)[1]
    assert "nan" not in (tmp_path / "page.html").read_text("utf-8").replace("resonan", "")


def test_the_limits_are_used_and_checked(run):
    found = idiophone.describe(KNOWN, f0_floor=60, f0_ceiling=150, formant_ceiling=4500)
    assert found.f0_percentiles_hz["95"] < 155 and found.formant_ceiling_hz == 4500
    for option, value in (("--f0-floor", 0), ("--f0-ceiling", 90), ("--f0-floor", "nan"), ("--formant-ceiling", 9000)):
        status, _, said = run("describe", KNOWN, option, value)
        assert status == 2 and "Hz" in said


def test_two_talkers_are_not_described_as_one():
    both = np.concatenate([read_audio(EXAMPLES / name).samples for name in ("known.wav", "john-1.opus")])
    with pytest.raises(idiophone.SeveralTalkers):
        idiophone.describe(both, rate=16_000)


def test_the_page_of_the_manual_runs_as_written(tmp_path):
    printed, _ = run_tutorial(Path(__file__).parents[2] / "docs/describe.md", tmp_path)
    assert "IY   i " in printed and (tmp_path / "voice.html").exists()
