"""The case file, and what is refused before any long work. `test_tutorial_forensic.py` has whole cases."""

import shutil
from pathlib import Path

import pytest
from synthetic import EXAMPLES

from idiophone.api.case import read_case
from idiophone.io.selection import TALKER

CASE = """
number = 14
examiner = "Zoë"
date = 2027-01-04
propositions = {same = "It is her.", different = "It is another woman."}
population = {manifest = "population.tsv", description = "Women."}

[known]
path = "a.wav"
turns = "a.rttm"
speaker = "her"

[[questioned]]
path = "b.m4a#channel=1"
start = "0:01.5"
end = 6

[[questioned]]
path = "b.m4a"
label = "Exhibit 7"
talker = 1
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    for source, name in (("known.wav", "a.wav"), ("questioned.m4a", "b.m4a"), ("cori-1.opus", "c.opus")):
        shutil.copy(EXAMPLES / source, Path("in", name))
    Path("in/a.rttm").write_text("SPEAKER a 1 1 4 <NA> <NA> her <NA> <NA>\n")
    Path("in/population.tsv").write_text("id\tpath\tspeaker\nc\tc.opus\tcori\n")
    Path("in/case.toml").write_text(CASE, "utf-8")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "windows-1252"])
def test_paths_start_from_the_files_folder_and_keys_select_speech(encoding):
    Path("in/case.toml").write_text(CASE, encoding, newline="\r\n")
    case = read_case("in/case.toml")
    assert [case.details[key] for key in ("number", "examiner", "date")] == ["14", "Zoë", "2027-01-04"]
    assert [item.label for item in (*case.known, *case.questioned)] == ["K1", "Q1", "Exhibit 7"]
    known, first, second = case.recordings
    assert (known.path, known.spans, case.population) == (Path("in/a.wav"), ((1, 5),), Path("in/population.tsv"))
    assert (first.channel, first.spans, second.columns[TALKER]) == (1, ((1.5, 6),), "1")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("examiner", "examinor", "unknown field `examinor`"),
        ('"It is her."', '" "', "'same' cannot be empty"),
        ("2027-01-04", '"04/01/2027"', "2027-01-31"),
        ("talker = 1", "talker = 0", "a talker is a number from 1"),
        ('turns = "a.rttm"', "", "a name alone selects nobody"),
        ('"her"', '"him"', "has no speaker 'him'"),
        ("Exhibit 7", "Q1", "several have 'Q1'"),
        ('"b.m4a"', '"gone.wav"', "gone.wav"),
        ('"a.wav"', '"C:\\cases\\a.wav"', "forward slashes"),
        ("talker = 1", '[[questioned]]\npath = "b.m4a"\n' * 19, "from 1 to 20 [[questioned]]"),
    ],
)
def test_a_fault_is_named_with_the_file(run, old, new, cause):
    Path("in/case.toml").write_text(CASE.replace(old, new), "utf-8")
    status, out, said = run("case", "in/case.toml", "-o", "report.html")
    assert (status, out, Path("report.html").exists()) == (2, "", False)
    assert "case.toml" in said and cause in said


@pytest.mark.parametrize("name", ["case.toml", "a.rttm", "a.wav", "population.tsv", "c.opus", "report.pdf"])
def test_the_report_replaces_no_input_and_is_no_pdf(run, name):
    status, _, said = run("case", "in/case.toml", "-o", f"in/{name}")
    assert status == 2 and (".html" if name.endswith("pdf") else "overwrite") in said


@pytest.mark.slow
def test_the_population_may_hold_the_interviewer_but_not_the_suspects_own_turns(run):
    shutil.copy("in/a.wav", "in/copy.wav")
    for start, cause in ((4, "holds the case's own speech, so remove 'own'"), (5, "needs 10 speakers")):
        Path("in/population.tsv").write_text(f"id\tpath\tspeaker\tstart\nown\tcopy.wav\tx\t{start}\n")
        assert cause in run("case", "in/case.toml", "-o", "report.html")[2]


def test_the_case_file_in_the_manual_is_valid():
    page = (Path(__file__).parents[2] / "docs/case.md").read_text("utf-8")
    Path("case.toml").write_text(page.partition("```toml")[2].partition("```")[0], "utf-8")
    Path("interview.TextGrid").write_text("SPEAKER interview 1 1 4 <NA> <NA> suspect <NA> <NA>\n")
    assert read_case("case.toml").questioned[0].label == "Exhibit 7"
