import numpy as np
import pytest
from praatio import textgrid
from synthetic import EXAMPLES

import idiophone
from idiophone.core.records import ARPABET
from idiophone.io.audio import read_audio
from idiophone.io.textgrid import write_textgrid
from idiophone.phones.recogniser import MIN_CONFIDENCE, _without_music

pytestmark = pytest.mark.slow

KNOWN = EXAMPLES / "known.wav"


def test_a_textgrid_has_arpabet_phones_and_empty_silences(run, tmp_path):
    assert run("align", KNOWN, "-o", tmp_path / "out.TextGrid")[0] == 0
    tier = textgrid.openTextgrid(str(tmp_path / "out.TextGrid"), includeEmptyIntervals=True).getTier("phones")
    labels = [each.label for each in tier.entries]
    assert labels[0] == labels[-1] == ""
    assert set(labels) <= {*ARPABET, ""}
    assert "DH AH B L UW" in " ".join(labels)  # "the blue"


def test_times_are_those_of_the_file_when_a_part_is_chosen():
    whole, part = idiophone.align(KNOWN), idiophone.align(f"{KNOWN}#start=4,end=9")
    assert 4 <= part.phones[0][0] < part.phones[-1][1] <= part.seconds == pytest.approx(9)
    assert (
        np.mean([(round(a, 2), p) in {(round(s, 2), q) for s, _, q in whole.phones} for a, _, p in part.phones]) > 0.7
    )


def test_many_files_go_on_past_a_bad_one_and_ids_stay_inside_the_folder(run, tmp_path):
    (tmp_path / "all.tsv").write_text(f"id\tpath\n../up\t{KNOWN}\nlost\tlost.wav\njohn\t{EXAMPLES}/john-1.opus\n")
    status, _, err = run("align", tmp_path / "all.tsv", "-o", tmp_path / "grids")
    assert status == 2
    assert "lost.wav" in err
    assert sorted(path.name for path in (tmp_path / "grids").iterdir()) == ["..%2Fup.TextGrid", "john.TextGrid"]


def test_ids_become_names_that_any_system_can_hold(run, tmp_path):
    names = {
        "ann/day 1/a": "ann/day 1/a",
        "aux": "%61ux",
        "nul.x/a:b": "%6Eul.x/a%3Ab",
        "end./é": "end%2E/é",
        "/r": "%2Fr",
    }
    rows = "".join(f"{name}\t{KNOWN}#end=2\n" for name in names)
    (tmp_path / "all.tsv").write_text(f"id\tpath\n{rows}", "utf-8")
    assert run("align", tmp_path / "all.tsv", "-o", tmp_path / "grids")[0] == 0
    assert set(tmp_path.rglob("*.TextGrid")) == {tmp_path / "grids" / f"{each}.TextGrid" for each in names.values()}


@pytest.mark.parametrize("output", ["", "known.TextGrid"])
def test_only_an_earlier_alignment_is_replaced(run, tmp_path, output):
    write_textgrid(tmp_path / "known.TextGrid", {"Suspect": [(0, 1, "notes")]}, 1)
    status, _, err = run("align", f"{KNOWN}#end=2", "-o", tmp_path / output)
    assert status == 2 and "overwrite" in err and "notes" in (tmp_path / "known.TextGrid").read_text()
    write_textgrid(tmp_path / "known.TextGrid", {"phones": [(0, 1, "AA")]}, 1)
    assert run("align", f"{KNOWN}#end=2", "-o", tmp_path / output)[0] == 0


@pytest.mark.parametrize("name", ["phones.ctm", "known.TextGrid"])
def test_our_own_alignment_can_be_read_back_for_a_comparison(run, tmp_path, name):
    assert run("align", KNOWN, "-o", tmp_path / name)[0] == 0
    own, given = (
        idiophone.compare(f"{KNOWN}{s}", EXAMPLES / "john-2.opus") for s in ("", f"#alignment={tmp_path / name}")
    )
    assert given.known.quality == own.known.quality


def test_only_the_stretch_that_is_half_heard_is_dropped():
    alignment = idiophone.align(np.tile(read_audio(KNOWN).samples, 4), rate=16_000).alignment
    sureness = np.where(np.arange(alignment.n_frames) < 2400, 0.6, -0.5)
    kept = _without_music(alignment, sureness, MIN_CONFIDENCE)
    assert 2100 < kept.bounds.max() < 2700
    assert np.array_equal(kept.bounds, alignment.bounds[: len(kept.bounds)])


def test_the_recogniser_agrees_with_the_reference_phones(shared):
    agreed = []
    for path in sorted((shared / "speech/reference-phones").glob("*.opus")):
        found = idiophone.align(path).alignment.frame_states() // 3
        for start, end, label in textgrid.openTextgrid(str(path.with_suffix(".TextGrid")), False).getTier("phones"):
            if (phone := label.rstrip("012")) in ARPABET:
                agreed.append(found[round(100 * start) : round(100 * end)] == ARPABET.index(phone))
    assert np.concatenate(agreed).mean() >= 0.67
