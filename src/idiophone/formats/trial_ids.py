"""From the ids in a trial list to the recordings of a corpus."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

import numpy as np

from idiophone.core.errors import InputError
from idiophone.core.files import PathLike
from idiophone.core.recording import Recording
from idiophone.formats.corpus import AUDIO_SUFFIXES
from idiophone.formats.table import MAX_TITLE_ROWS, SEPARATORS, find_columns, split_line
from idiophone.formats.text import quoted, read_text, some
from idiophone.formats.trial_layout import SIDES

if TYPE_CHECKING:
    from idiophone.formats.trials import Trials

MAX_PATH_PARTS = 4  # VoxCeleb names a file by three
_HEADINGS = {
    "model": ("modelid", "enrolment", "enrollment", "enrolmentid", "enrollmentid", "speaker", "speakerid"),
    "segment": ("segmentid", "id", "recording", "utterance", "file", "path"),
    "side": ("channel",),
}


def read_enrolments(path: PathLike) -> dict[str, list[str]]:
    """Each model's recordings, from `model segment [side]` lines or from spk2utt's `model segment segment ...`."""
    numbered = enumerate(read_text(path).split("\n"), 1)  # unstripped, since a leading tab ends an empty cell
    lines = [(number, line) for number, line in numbered if line.strip(SEPARATORS) and not line.startswith("#")]
    lines, separator, columns = _enrolment_layout(lines)
    rows = [(number, split_line(line, separator)) for number, line in lines]
    if not rows:
        raise InputError(f"{path}: lists no enrolments")
    if not columns and all(len(cells) == 3 and cells[2].lower() in SIDES for _, cells in rows):
        columns = {"model": 0, "segment": 1, "side": 2}
    has_sex = not columns and all(len(cells) > 2 and cells[1].lower() in ("m", "f") for _, cells in rows)
    models: dict[str, dict[str, None]] = defaultdict(dict)
    for number, cells in rows:
        if columns:
            named = {name: "".join(cells[place : place + 1]) for name, place in columns.items()}
            side = f":{named['side'].lower()}" if named.get("side") and named["segment"] else ""
            cells = [named["model"], named["segment"] + side]
        # Older NIST lists put commas between a model's files.
        names = [
            name for cell in cells[1 + has_sex :] for name in (cell.split(",") if separator == " " else [cell]) if name
        ]
        if not names or not cells[0]:
            raise InputError(f"{path}, line {number}: needs a model and at least one of its recordings")
        models[cells[0]] |= dict.fromkeys(names)
    return {model: list(names) for model, names in models.items()}


def _enrolment_layout(lines: list[tuple[int, str]]) -> tuple[list[tuple[int, str]], str, dict[str, int]]:
    """The lines below any header, their separator, and the columns that the header names."""
    for place, (_, line) in enumerate(lines[:MAX_TITLE_ROWS]):
        for separator in SEPARATORS:
            columns = find_columns(split_line(line, separator), _HEADINGS)
            if {"model", "segment"} <= columns.keys():
                return lines[place + 1 :], separator, columns
    for separator in SEPARATORS[:-1]:
        rows = [split_line(line, separator) for _, line in lines]
        # Spaces are the separator after all in "model a,b" and in "model<tab>a b".
        if all(len(row) > 1 and " " not in row[separator == "\t"] for row in rows):
            return lines, separator, {}
        if (
            separator == "\t"
            and all(len(row) > 1 for row in rows)
            and any(len(row) > 2 or " " in row[0] for row in rows)
        ):
            return lines, separator, {}
    return lines, " ", {}


def _split_side(name: str) -> tuple[str, int | None]:
    """A NIST name without its side, and that side as a channel: "x.sph:B" gives ("x.sph", 2)."""
    parts = re.fullmatch(r"(.+):([abAB])", name)
    return (parts[1], SIDES.index(parts[2].lower()) + 1) if parts else (name, None)


def _without_extension(name: str) -> str:
    stem, dot, extension = name.replace("\\", "/").removeprefix("./").rpartition(".")
    return stem if (dot + extension).lower() in AUDIO_SUFFIXES else stem + dot + extension


def match_ids(wanted: Sequence[str], present: Sequence[str]) -> np.ndarray:
    """(n_wanted,) each name's place in `present`, or -1. NIST names match however their side is written."""
    places = {name: place for place, name in enumerate(present)}
    if not all(name in places for name in wanted):
        taken = set(wanted)
        spare = {_split_side(name): place for name, place in places.items() if name not in taken}
        for name in wanted:
            stem, side = _split_side(name)
            # Where nearly everything is one-channel, many tools leave side A unsaid.
            spellings = [(stem, side)] if side == 2 else [(stem, side), (stem, None if side else 1)]
            if name not in places:
                places[name] = next((spare.pop(spelling) for spelling in spellings if spelling in spare), -1)
    return np.array([places[name] for name in wanted], np.int32)


def _group(
    recordings: Iterable[Recording], names: Callable[[Recording], Iterable[str | None]]
) -> dict[str, list[Recording]]:
    groups = defaultdict(list)
    for recording in recordings:
        for name in filter(None, names(recording)):
            groups[name].append(recording)
    return dict(groups)


class _Catalogue:
    """Finds one recording by its id or, failing that, by the end of its path."""

    def __init__(self, recordings: Sequence[Recording]) -> None:
        self.by_id = {recording.id: recording for recording in recordings}

    @cached_property
    def by_path(self) -> dict[str, list[Recording]]:
        def endings(recording: Recording) -> list[str]:
            parts = PurePosixPath(_without_extension(str(recording.path))).parts[-MAX_PATH_PARTS:]
            return ["/".join(parts[start:]) for start in range(len(parts))]

        return _group(self.by_id.values(), endings)

    def find(self, name: str) -> Recording | None:
        if name in self.by_id:
            return self.by_id[name]
        file, side = _split_side(name)
        stem = _without_extension(file)
        ids = [f"{stem}{mark}{letter}" for mark in ":-_" for letter in ("aA", "bB")[side - 1]] if side else []
        if known := next((self.by_id[other] for other in ids if other in self.by_id), None):
            return known
        by_id = [self.by_id[other] for other in (file, stem, stem.replace("/", "-")) if other in self.by_id]
        for candidates in (by_id[:1], self.by_path.get("/".join(PurePosixPath(stem).parts[-MAX_PATH_PARTS:]), [])):
            if side:
                on_side = [each for each in candidates if each.channel == side]
                candidates = on_side or [
                    replace(each, id=name, channel=side) for each in candidates if not each.channel
                ]
            if len(candidates) > 1:
                raise InputError(
                    f"{quoted(name)} in the trials could be {some(str(each.path) for each in candidates)}; use an id"
                )
            if candidates:
                return candidates[0]
        return None


def resolve_trials(
    trials: "Trials", recordings: Sequence[Recording], enrolments: Mapping[str, Sequence[str]] | None = None
) -> tuple[list[list[Recording]], list[Recording]]:
    """The recordings of each enrolment and the recording of each test, in the order of the trials' lists of ids.

    An enrolment id is a recording's id, else a model in `enrolments`, else a value of the `model` column, else a
    speaker. Any recording may also be named by the end of its path, with a NIST side if it needs one.
    """
    catalogue = _Catalogue(recordings)
    models = _group(recordings, lambda recording: [recording.columns.get("model")])
    speakers = _group(recordings, lambda recording: [recording.speaker])
    unknown: dict[str, None] = {}

    def find_all(names: Iterable[str]) -> list[Recording]:
        found = {name: catalogue.find(name) for name in names}
        unknown.update({name: None for name, recording in found.items() if recording is None})
        return [recording for recording in found.values() if recording]

    def find_enrolment(name: str) -> list[Recording]:
        if name in catalogue.by_id:
            return find_all([name])
        if enrolments and name in enrolments:
            return find_all(enrolments[name])
        return models.get(name) or speakers.get(name) or find_all([name])

    resolved = [find_enrolment(name) for name in trials.enrolment_ids], find_all(trials.test_ids)
    if unknown:
        count = "1 id of the trials is" if len(unknown) == 1 else f"{len(unknown):,} ids of the trials are"
        raise InputError(f"{count} not in the corpus: {some(unknown)}")
    return resolved
