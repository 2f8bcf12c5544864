"""The tutorial as written, and then its case and its report from every side. Each run calibrates, so they are few."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from browser import HOSTILE, chromium, open_page  # noqa: F401
from bs4 import BeautifulSoup
from scipy.signal import resample_poly
from synthetic import EXAMPLES, write_wav
from tutorial import run_tutorial

import idiophone
from idiophone.io.audio import read_audio
from idiophone.io.corpus import read_corpus, write_manifest
from idiophone.report.record import read_page
from idiophone.report.repetition import RepeatedCase
from idiophone.training import reference

pytestmark = pytest.mark.slow


def as_call(source, path):
    return write_wav(path, resample_poly(read_audio(source).samples, 1, 2), 8000)


@pytest.fixture(scope="module")
def tutorial(corpus, tmp_path_factory):
    """Its folder, and what each block printed."""
    folder = tmp_path_factory.mktemp("tutorial")
    rows = [
        replace(row, path=Path(shutil.copy(row.path, folder)), columns={"role": "known-like"})
        if row.session == "1"
        else replace(row, path=as_call(row.path, folder / row.path.name), columns={"role": "questioned-like"})
        for row in read_corpus(corpus)
    ]
    write_manifest(rows, folder / "population.tsv")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reference, "MAX_SPEAKERS", 6)
        yield folder, run_tutorial(Path(__file__).parents[1] / "docs" / "tutorial-forensic.md", folder)


@pytest.fixture(scope="module")
def two_calls(tutorial):
    """The result and the page of a case with the suspect's call and a stranger's, and hostile words."""
    folder = tutorial[0]
    as_call(EXAMPLES / "cori-2.opus", folder / "stranger.wav")
    text = (folder / "case.toml").read_text().replace('"Dr A. Example"', json.dumps(HOSTILE))
    text += f'[[questioned]]\npath = "stranger.wav"\nend = 5\nlabel = {json.dumps(HOSTILE)}'
    (folder / "two.toml").write_text(text)
    return idiophone.case(folder / "two.toml", folder / "two.html"), folder / "two.html"


def test_the_tutorial_runs_as_written(tutorial):
    _, _, voices, _, table, repeated = tutorial[1]
    assert all(160 < int(hz) < 280 for hz in re.findall(r"median (\d+)", voices))  # the woman, and not the man
    assert re.findall(r"of speech, (\w+) band", voices) == ["wide", "telephone"]
    assert re.search(r"^Q1 .* support", table, re.MULTILINE)
    assert repeated.startswith("Matches")


def test_a_true_and_a_false_suspect_get_ratios_that_their_validations_support(two_calls):
    true, false = two_calls[0].findings
    assert false.comparison.log10_lr < min(true.comparison.log10_lr, 0)  # the population holds the suspect's near twins
    for finding in (true, false):
        (lower, upper), tested = finding.validation.log10_bounds, finding.validation.log_lrs / np.log(10)
        assert tested.min() - 1e-9 <= lower <= finding.comparison.log10_bounds[0]
        assert finding.comparison.log10_bounds[1] <= upper <= tested.max() + 1e-9
        seconds = round(finding.comparison.questioned.quality.speech_seconds)
        assert f"questioned-like speech cut to {seconds} s" in " ".join(finding.validation.method)
    assert [own["log10_lr"] for own in json.loads(two_calls[0].to_json())["findings"]] == [
        own.comparison.log10_lr for own in (true, false)
    ]


def test_a_finding_does_not_depend_on_the_other_questioned_recordings(tutorial, two_calls):
    (alone,) = read_page(tutorial[0] / "report.html")[0].findings
    assert two_calls[0].record.findings[0].result.phones == pytest.approx(alone.result.phones, abs=1e-4)


def test_the_page_holds_the_case_its_validation_and_the_population(two_calls):
    result, page = two_calls[0], BeautifulSoup(two_calls[1].read_text("utf-8"), "html.parser")
    assert len(page.select("#findings tr")) == 3 and "must not be multiplied" in page.text
    assert "another woman from the relevant population" in page.select_one(".proposition.different").text
    for finding, part in zip(result.findings, page.select(".finding"), strict=True):
        assert f"{finding.validation.measures.cllr:.3f}" in part.select_one(".figures").text
        assert part.select(".tippett [id$=this-case]")
        card = part.select_one(".card")
        assert len(card.select(".strip .same circle")) > 2 and len(card.select(".strip .different circle")) > 5
        assert len(card.select(".spectrogram")) == 2 and card.select_one(".ipa").text.startswith("/")
        assert "each of 6 speakers of the population" in part.text and len(part.select("svg.chart")) == 8


def test_in_a_browser_it_fits_a_phone_and_prints_whole(two_calls, open_page):  # noqa: F811
    page = open_page(two_calls[1])
    assert page.locator("#case-examiner").inner_text() == HOSTILE
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page.emulate_media(media="print")
    printed = page.locator("body").inner_text()
    assert all(file.sha256 in printed for file in two_calls[0].record.files)
    assert page.locator("svg:visible").count() == page.locator("svg").count()
    assert page.locator("audio:visible").count() == 0


@pytest.mark.parametrize("key", ["examiner", "different", "1-ratio", "2-support", "2-meaning", "1-interval-eer"])
def test_an_edited_page_does_not_match(two_calls, tmp_path, key):
    result, text = two_calls[0], two_calls[1].read_text("utf-8")
    (tmp_path / "page.html").write_text(re.sub(f'(?<=id="case-{key}">)[^<]+', "forged", text), "utf-8")
    assert RepeatedCase.of(*read_page(two_calls[1]), result).matches
    (difference,) = RepeatedCase.of(*read_page(tmp_path / "page.html"), result).differences
    assert "shows 'forged'" in difference


def test_a_moved_case_is_found_and_other_turns_are_a_difference(tutorial, run, tmp_path):
    page, moved = shutil.copy(tutorial[0] / "report.html", tmp_path), shutil.copytree(tutorial[0], tmp_path / "moved")
    assert "--search" in run("repeat", page)[2]
    (moved / "call.TextGrid").write_text("SPEAKER call 1 0 4 <NA> <NA> talker1 <NA> <NA>\n")
    status, out, _ = run("repeat", page, "--search", moved, "--json")
    differences = " ".join(json.loads(out)["differences"])
    assert status == 1 and "call.TextGrid is not a recorded file" in differences and "Q1: the share of" in differences


def test_a_population_that_was_recorded_otherwise_is_refused(tutorial, run):
    text = (tutorial[0] / "case.toml").read_text().partition("[[questioned]]")[0]
    (tutorial[0] / "wide.toml").write_text(f'{text}[questioned]\npath = "examples/questioned.m4a"\nend = 4')
    status, _, said = run("case", tutorial[0] / "wide.toml", "-o", tutorial[0] / "wide.html")
    assert status == 2 and "wide band, not telephone band" in said and not (tutorial[0] / "wide.html").exists()
