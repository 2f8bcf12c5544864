"""HTK label files and master label files (MLF), with phones or states, and the look-alikes of TIMIT and Audacity."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from idiophone.core.errors import InputError
from idiophone.formats.phone_names import bare_phone
from idiophone.formats.text import MAX_SECONDS, NUMBER, located, numbered_lines, quoted
from idiophone.formats.tokens import Token, Tokens

HTK_UNITS_PER_SECOND = 10_000_000
TIMIT_UNITS_PER_SECOND = 16_000

_FIELD = re.compile(r"""(["'])((?:\\.|(?!\1)[^\\]){0,999})\1(?!\S)|\S+""")
_NUMBER = re.compile(NUMBER)
_STATE = re.compile(r"(?P<phone>.+)\[(?P<state>\d)\]|(?:(?P<tied>.+)_)?s(?P<number>\d)(?:_\d+)?")


class _Row(NamedTuple):
    start: float
    end: float
    names: list[str]  # the label, then those of the higher levels that start here


def is_mlf(text: str) -> bool:
    return text[:200].lstrip().startswith("#!MLF!#")


def parse_labels(text: str, path: Path) -> Tokens:
    """The first alternative of a label file."""
    return _parse_entry(numbered_lines(text), path)


def parse_mlf(text: str, path: Path) -> dict[str, Tokens]:
    """Each entry by its pattern, less `*/` and the extension, and by its bare name where no other entry shares that."""
    entries: dict[str, Tokens] = {}
    lines = ((number, line) for number, line in numbered_lines(text) if line != "#!MLF!#")
    for number, line in lines:
        pattern = re.fullmatch(r'"([^"]+)"|(\S+)', line)
        if not pattern:
            problem = (
                "sends the reader to a folder; name the label file itself" if ">" in line else "is not a file name"
            )
            raise InputError(f"{path}, line {number}: {quoted(line)} {problem}")
        name = re.sub(r"^\*/?|\.\w+$", "", pattern[1] or pattern[2])
        body = []
        for numbered in lines:
            if numbered[1] == ".":
                break
            body.append(numbered)
        else:
            raise InputError(f"{path}: is cut short: the entry on line {number} has no closing full stop")
        entries.setdefault(name, _parse_entry(body, path))  # HTK too takes the first
    by_bare_name: dict[str, list[Tokens]] = {}
    for name, tokens in entries.items():
        by_bare_name.setdefault(re.split(r"[/\\]", name)[-1], []).append(tokens)
    return {name: found[0] for name, found in by_bare_name.items() if len(found) == 1} | entries


def _parse_entry(lines: Iterable[tuple[int, str]], path: Path) -> Tokens:
    rows = []
    for number, line in takewhile(lambda numbered: numbered[1] != "///", lines):
        with located(path, number):
            rows.append(_parse_row(line))
    last = max((max(abs(row.start), abs(row.end)) for row in rows), default=0)
    in_seconds = last < 1e5 and any(row.end % 1 for row in rows)  # 1e5 is one frame in HTK's units
    units = 1 if in_seconds else TIMIT_UNITS_PER_SECOND if path.suffix.lower() == ".phn" else HTK_UNITS_PER_SECOND
    if rows and not 0.01 <= last / units <= MAX_SECONDS:
        raise InputError(f"{path}: its times reach {last:g}, which cannot be in HTK's units of 100 ns")
    return _assemble([_Row(row.start / units, row.end / units, row.names) for row in rows])


def _parse_row(line: str) -> _Row:
    fields = [field[0] if field[2] is None else field[2] for field in _FIELD.finditer(line)]
    if len(fields) < 2 or not all(_NUMBER.fullmatch(field[:99]) and len(field) < 99 for field in fields[:2]):
        raise InputError(
            f"{quoted(line)} is not `start end label`; an alignment is a TextGrid, a CTM or HTK labels with times"
        )
    names = [*(fields[2:3] or [""]), *(field for field in fields[3:] if not _NUMBER.fullmatch(field[:99]))]  # no scores
    start, end = (float(field.replace(",", ".")) for field in fields[:2])
    return _Row(start, end, [_unescape(name) for name in names])


def _unescape(name: str) -> str:
    """HTK writes bytes beyond ASCII in octal, and a backslash before a quote. Any other backslash is X-SAMPA's."""
    if "\\" not in name:
        return name
    escape = rb"""\\([0-3][0-7]{2})|\\(["'\\])"""
    return re.sub(escape, lambda each: each[2] or bytes([int(each[1], 8)]), name.encode()).decode(errors="replace")


def _assemble(rows: list[_Row]) -> Tokens:
    """Join states into phones and phones into words. A higher level's name is written only where it starts."""
    phones: list[Token] = []
    words: list[Token] = []
    states = [_STATE.fullmatch(row.names[0]) for row in rows]
    has_phone_column = bool(rows) and len(rows[0].names) > 1 and states[0] is not None and not states[0]["phone"]
    previous = ""
    for (start, end, (label, *higher)), state in zip(rows, states, strict=True):
        number = (state["state"] or state["number"]) if state else ""
        if has_phone_column:
            label, continues = (higher.pop(0), False) if higher else (phones[-1].label, True)
        else:
            label = (state and (state["phone"] or state["tied"])) or label
            continues = bool(previous) and number > previous and label == phones[-1].label
        previous = number
        if continues and len(phones[-1].state_starts) < 64:  # only a looping silence has more
            phones[-1] = replace(phones[-1], end=end, state_starts=(*phones[-1].state_starts, start))
        else:
            phones.append(Token(start, end, label, (start,) if state else ()))
        if higher:
            words.append(Token(start, end, higher[0]))
        elif words and bare_phone(label):
            words[-1] = replace(words[-1], end=end)
    return Tokens(tuple(phones), tuple(words))
