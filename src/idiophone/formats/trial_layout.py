"""Which column of a trial list, key or score file holds what, judged from its first lines."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from idiophone.core.errors import InputError
from idiophone.formats.table import SEPARATORS, find_columns, split_line
from idiophone.formats.text import NUMBER, quoted, ungrouped

SAMPLE_CHARACTERS = 1 << 15
LABELS = dict.fromkeys(("target", "tgt", "tar", "1", "1.0", "true", "yes", "same", "genuine"), True) | dict.fromkeys(
    (
        "nontarget",
        "non-target",
        "non_target",
        "non",
        "imp",
        "impostor",
        "imposter",
        "0",
        "0.0",
        "-1",
        "false",
        "no",
        "different",
    ),
    False,
)
SIDES = ("a", "b")
_SCORE = re.compile(rf"{NUMBER}|[-+]?(inf|infinity|nan)", re.IGNORECASE)
_HEADINGS = {
    "enrolment": (
        *("enrolmentid", "enrollment", "enrollmentid", "enrol", "enroll", "enrolid", "enrollid", "modelid", "model"),
        *("known", "reference", "file1", "path1", "utt1", "id1"),
    ),
    "test": ("testid", "segmentid", "segment", "questioned", "probe", "file2", "path2", "utt2", "id2"),
    "side": ("channel",),
    "label": ("targettype", "target", "istarget", "key", "truth", "answer", "same", "samespeaker", "type", "class"),
    "score": ("llr", "scores", "loglr", "similarity"),
}

Value = Literal["label", "score"]


@dataclass(frozen=True)
class Layout:
    separator: str  # a space stands for any blanks
    n_lines_above: int  # the title and the header
    columns: dict[str, int]  # "enrolment" and "test", and perhaps "side", "label" and "score"
    width: int


def find_layout(text: str, value: Value) -> Layout:
    """The layout of a file read for its labels or for its scores."""
    lines = text[:SAMPLE_CHARACTERS].split("\n")
    lines = lines[:-1] if len(text) > SAMPLE_CHARACTERS else lines
    data = [line.strip() for line in lines if line.strip(SEPARATORS) and not line.lstrip().startswith("#")]
    if not data:
        raise InputError("holds no trials")
    if layout := _from_header(lines, value):
        return layout
    if any(len(find_columns(split_line(data[0], each), {"id": (), "path": ()})) == 2 for each in SEPARATORS):
        raise InputError("is a manifest, where a list of trials should be; `score` takes the manifest first")
    candidates = []
    for separator in SEPARATORS:
        rows = [split_line(line, separator) for line in data]
        rows = [row for row in rows if len(row) == len(rows[0])]
        if len(rows[0]) > 1 and (separator == " " or 2 * len(rows) > len(data)):
            columns, fit = _guess_columns(list(zip(*rows, strict=True)), value)
            candidates.append((fit, Layout(separator, 0, columns, len(rows[0]))))
    if not candidates:
        raise InputError(f"each line needs an enrolment id and a test id, but the first is {quoted(data[0])}")
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _from_header(lines: list[str], value: Value) -> Layout | None:
    for number, line in enumerate(lines[:50], 1):
        for separator in SEPARATORS:
            cells = split_line(line.lstrip("# "), separator)
            columns = find_columns(cells, _HEADINGS)
            if not {"enrolment", "test"} <= columns.keys() or any(map(_is_score, cells)):
                continue
            if line.startswith("#") and len(columns) < len(cells):  # only a comment
                continue
            below = [split_line(line, separator) for line in lines[number:] if line.strip(SEPARATORS)]
            # "enrol test target" is a trial if "target" is what that column holds, yet also a likely header.
            if "label" in columns and cells[place := columns["label"]].lower() == "target":
                above = [split_line(line, separator) for line in lines[: number - 1]]
                if _is_trial(cells, below) or any(len(row) == len(cells) and _is_label(row[place]) for row in above):
                    continue
            if "nontarget" not in cells and (not below or len(below[0]) == len(cells) or separator != " "):
                if len(columns) == 2 and len(cells) == 3:  # whatever the third column is called
                    (place,) = {0, 1, 2} - set(columns.values())
                    holds = _is_label if value == "label" else _is_score
                    columns |= {value: place} if below and all(map(holds, below[0][place:][:1])) else {}
                return Layout(separator, number, columns, len(cells))
    return None


def _is_trial(cells: list[str], below: list[list[str]]) -> bool:
    """Whether words that look like headings come again as ids."""
    return any(row[:1] == cells[:1] or row[1:2] == cells[1:2] for row in below if row != cells)


def _is_label(cell: str) -> bool:
    return cell.lower() in LABELS


def _is_score(cell: str) -> bool:
    return bool(_SCORE.fullmatch(ungrouped(cell[:99].replace("\N{MINUS SIGN}", "-"))))


def _share(column: tuple[str, ...], test: Callable[[str], bool]) -> float:
    return sum(map(test, column)) / len(column)


def _guess_columns(table: list[tuple[str, ...]], value: Value) -> tuple[dict[str, int], float]:
    """Where things are in columns of cells, and how well that fits, from 0. A few bad cells change nothing."""
    if len(table) == 2:
        # A file with a tab only before its labels has two ids in what looks like one cell.
        return {"enrolment": 0, "test": 1}, 0.1 if _share(table[1], _is_label) + _share(table[1], _is_score) else 0.2
    if value == "label":
        fits = [_share(column, _is_label) for column in table]
    else:  # ids can be numbers too, but whole ones
        fits = [_share(column, _is_score) * (1 - _share(column, str.isdecimal) / 4) for column in table]
    is_value = [_share(column, _is_label) > 0.5 or _share(column, _is_score) > 0.5 for column in table]
    if fits[0] > max(0.5, *fits[2:]):  # VoxCeleb
        return {value: 0, "enrolment": 1, "test": 2}, fits[0] if len(table) == 3 else 0.3
    has_sex = {cell.lower() for cell in table[1]} <= {"m", "f"} and not is_value[2]  # older NIST indexes
    columns = {"enrolment": 0, "test": 1 + has_sex}
    place = 2 + has_sex
    if place < len(table) and _share(table[place], lambda cell: cell.lower() in SIDES) > 0.5:
        columns["side"], place = place, place + 1
    if place == len(table):
        return columns, 0.4
    if place + 1 < len(table) and is_value[place] and fits[place + 1] > fits[place]:  # both a score and a label
        place += 1
    return columns | {value: place}, fits[place]
