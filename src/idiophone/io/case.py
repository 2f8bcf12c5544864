"""Reading a case file: who asks what, and of which recordings and which population."""

import datetime
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from idiophone.core.checks import Settings, parse_settings
from idiophone.core.errors import InputError
from idiophone.core.records import Recording
from idiophone.io.selection import parse_recording, resolve_path
from idiophone.io.text import located, some

MAX_RECORDINGS = 20  # on each side, since every questioned one gets a calibration of its own


class _Propositions(Settings, frozen=True):
    same: str
    different: str


class _Population(Settings, frozen=True):
    manifest: str
    description: str


class _Item(Settings, frozen=True, omit_defaults=True):
    path: str
    label: str = ""
    description: str = ""
    # The rest select a part of the file, as they do after a "#".
    channel: int | str | None = None
    start: float | str | None = None
    end: float | str | None = None
    spans: str | None = None
    turns: str | None = None
    speaker: str | None = None
    tier: str | None = None
    talker: int | str | None = None
    talkers: int | str | None = None
    alignment: str | None = None


class _CaseFile(Settings, frozen=True):
    number: str | int
    examiner: str
    date: Any  # which has a message of its own
    propositions: _Propositions
    population: _Population
    known: list[_Item] | _Item
    questioned: list[_Item] | _Item
    background: str = ""
    model: str | None = None


@dataclass(frozen=True)
class Item:
    """One of a case's recordings."""

    label: str
    description: str
    recording: Recording


@dataclass(frozen=True)
class Case:
    path: Path
    details: dict[str, str]  # the examiner's own words, by their keys in the file
    population: Path
    known: tuple[Item, ...]
    questioned: tuple[Item, ...]
    model: Path | None

    @property
    def recordings(self) -> list[Recording]:
        return [item.recording for item in (*self.known, *self.questioned)]


def parse_case(values: dict[str, Any], path: Path) -> Case:
    """Parse the TOML values of the case file at `path`, from whose folder its paths start."""
    file, folder = parse_settings(values, _CaseFile, str(path)), path.parent
    details = {
        "number": str(file.number),
        "examiner": file.examiner,
        "date": _date(file.date, path),
        "same": file.propositions.same,
        "different": file.propositions.different,
        "description": file.population.description,
    }
    with located(path):
        required = details | {"manifest": file.population.manifest}
        if empty := [key for key, text in required.items() if not text.strip()]:
            raise InputError(f"{some(empty)} cannot be empty")
        known, questioned = _items(file.known, "known", folder), _items(file.questioned, "questioned", folder)
        labels = [item.label for item in (*known, *questioned)]
        if repeated := sorted({label for label in labels if labels.count(label) > 1}):
            raise InputError(f"each recording needs a label of its own, and several have {some(repeated)}")
        model = resolve_path(file.model, folder) if file.model else None
        details = {key: text.strip() for key, text in (details | {"background": file.background}).items()}
        return Case(path, details, resolve_path(file.population.manifest, folder), known, questioned, model)


def _date(value: object, path: Path) -> str:
    try:
        return datetime.date.fromisoformat(str(value).strip()).isoformat()
    except ValueError:
        raise InputError(f"{path}: write the date as year, month and day, as in date = 2027-01-31") from None


def _items(tables: list[_Item] | _Item, role: str, folder: Path) -> tuple[Item, ...]:
    tables = tables if isinstance(tables, list) else [tables]
    if not 1 <= len(tables) <= MAX_RECORDINGS:
        raise InputError(f"needs from 1 to {MAX_RECORDINGS} [[{role}]] recordings, and has {len(tables)}")
    items = []
    for number, table in enumerate(tables, 1):
        given = msgspec.to_builtins(table).items()
        suffix = "".join(f"#{key}={value}" for key, value in given if key not in ("path", "label", "description"))
        label = table.label.strip() or f"{role[0].upper()}{number}"
        items.append(Item(label, table.description.strip(), parse_recording(table.path + suffix, folder)))
    return tuple(items)
