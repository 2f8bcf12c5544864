"""A page's record: the versions, settings, hashes and results that are needed to repeat the work that it shows.

A page shows its record with the macro in `templates/record.html`, which also embeds it as JSON. A record is only
ever read as data.
"""

import hashlib
import json
import math
import os
import platform
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from idiophone import __version__
from idiophone.core.checks import Count, Settings, parse_settings
from idiophone.core.errors import InputError
from idiophone.core.files import PathLike
from idiophone.core.records import Audio, Recording
from idiophone.core.terminal import track
from idiophone.core.workers import thread_map
from idiophone.io.text import read_text
from idiophone.model.folder import saved_digest
from idiophone.model.model import Model
from idiophone.report.comparison import Comparison, ratio_text, support

FORMAT_VERSION = 2  # in 1, the phones' shares left out the offset and the all-frames systems
PACKAGES = ("av", "numba", "numpy", "onnxruntime", "scipy")  # those that can move a result

FIGURES = {  # the name, format and meaning of each
    "n_targets": ("Same-speaker trials", ",.0f", "always across sessions"),
    "n_nontargets": ("Different-speaker trials", ",.0f", "of one sex, where that is known"),
    "cllr": ("Cllr", ".3f", "bits lost by trusting the ratios; ignoring them loses 1"),
    "min_cllr": ("Minimum Cllr", ".3f", "the same after the best possible calibration"),
    "eer": ("EER", ".2%", "where misses equal false accepts"),
    "misleading_targets": ("Misleading, same speaker", ".2%", "one speaker, but a ratio below 1"),
    "misleading_nontargets": ("Misleading, different speakers", ".2%", "two speakers, but a ratio above 1"),
}

MAX_PAGE_BYTES = 200 << 20
_ELEMENT_IDS = re.compile(r"^(record|ratio|log10-lr|value-\w+|interval-\w+|case-[\w-]+)$")
_PAGE_HINT = "give a whole page from case, compare --report or validate --report"


class FileRecord(Settings, frozen=True):
    path: str  # as it was given, so that a page tells no more of the maker's folders than they typed
    n_bytes: int
    sha256: str


class ModelRecord(Settings, frozen=True):
    name: str  # its folder as it was given, or what messages call it
    sha256: str  # of its model.json, which holds the hash of each of its other files
    recipe: dict[str, Any]


class Record(Settings, frozen=True):
    """What every page records. Each kind of page subclasses it, and the macro embeds those fields too."""

    format_version: int
    versions: dict[str, str]
    model: ModelRecord
    files: tuple[FileRecord, ...]
    settings: dict[str, Any]

    def to_json(self) -> str:
        return json.dumps(msgspec.to_builtins(self), allow_nan=False)


def make_record(model: Model, paths: Iterable[PathLike], settings: Mapping[str, Any]) -> Record:
    """Record the work that `model` did on these files. `settings` must hold only JSON values."""
    distinct = list(dict.fromkeys(map(Path, paths)))
    files = tuple(track(thread_map(record_file, distinct), "Hashing files", len(distinct)))
    return Record(FORMAT_VERSION, versions(), record_model(model), files, dict(settings))


def record_file(path: Path) -> FileRecord:
    """Record a file's size and hash."""
    try:
        with path.open("rb") as file:
            return FileRecord(str(path), path.stat().st_size, hashlib.file_digest(file, "sha256").hexdigest())
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}") from error


def record_model(model: Model) -> ModelRecord:
    """Record a model's name, hash and recipe. One that was never saved gets the hash that saving would give."""
    digest = model.digest or saved_digest(model)
    return ModelRecord(model.name, digest, json.loads(json.dumps(model.recipe.to_values())))


def versions() -> dict[str, str]:
    found = {"idiophone": __version__} | {name: metadata.version(name) for name in PACKAGES}
    return found | {"Python": platform.python_version(), "platform": f"{platform.system()} {platform.machine()}"}


class SourceRecord(Settings, frozen=True):
    """One recording, and the part of it that was used."""

    name: str
    samples_sha256: str  # of what was analysed: the chosen channel and spans, as 16 kHz float32
    path: str | None = None  # one of the record's files; None for an array
    channel: Count | None = None
    spans: tuple[tuple[float, float | None], ...] = ()  # an end of None is the file's end
    channel_type: str | None = None
    text: str | None = None  # only if the model aligns to a transcript
    alignment: str | None = None  # also one of the record's files
    # These say which phones in an alignment file are this recording's.
    id: str = ""
    speaker: str | None = None
    tier: str | None = None
    one_talker: bool = False  # the user vouched for it

    @classmethod
    def of(cls, audio: Audio, recording: Recording | None, model: Model) -> "SourceRecord":
        digest = hashlib.sha256(np.ascontiguousarray(audio.samples, "<f4").data).hexdigest()
        spans = tuple((float(start), float(end) if math.isfinite(end) else None) for start, end in audio.spans)
        if recording is None or not os.path.isfile(recording.path):  # noqa: PTH113 - a pipe cannot be read again
            return cls(audio.name, digest, spans=spans)
        text = recording.text if model.recipe.alignment == "transcript" else None
        path, channel_type = str(Path(recording.path)), recording.columns.get("channel_type")
        source = cls(
            audio.name, digest, path, recording.channel, spans, channel_type, text, one_talker=audio.one_talker
        )
        if recording.alignment is None:
            return source
        whose = {"id": recording.id, "speaker": recording.speaker, "tier": recording.tier}
        return msgspec.structs.replace(source, alignment=str(Path(recording.alignment)), **whose)

    def recording(self, path: Path, alignment: Path | None) -> Recording:
        """Rebuild the same selection, from files that may have moved."""
        spans = tuple((start, math.inf if end is None else end) for start, end in self.spans)
        columns = {"channel_type": self.channel_type, "talkers": "1" * self.one_talker}
        return Recording(
            self.id,
            path,
            self.speaker,
            channel=self.channel,
            spans=spans,
            text=self.text,
            alignment=alignment,
            tier=self.tier,
            columns={name: value for name, value in columns.items() if value},
        )


class ResultRecord(Settings, frozen=True):
    log10_lr: float
    band: str
    phones: dict[str, float]
    other: dict[str, float]

    @classmethod
    def of(cls, comparison: Comparison) -> "ResultRecord":
        phones = {share.phone: share.contribution for share in comparison.phones}
        other = {share.name: share.contribution for share in comparison.other}
        return cls(comparison.log10_lr, comparison.band, phones, other)


class ComparisonRecord(Record, frozen=True):
    known: tuple[SourceRecord, ...]
    questioned: SourceRecord
    result: ResultRecord

    @property
    def sources(self) -> tuple[SourceRecord, ...]:
        return (*self.known, self.questioned)

    @property
    def shown(self) -> dict[str, str]:
        return headline(self.result.log10_lr)


def record_comparison(
    model: Model, sources: Sequence[SourceRecord], comparison: Comparison, settings: dict[str, Any]
) -> ComparisonRecord:
    """Record a comparison. The last of `sources` is the questioned recording."""
    general = make_record(model, source_paths(sources), settings)
    return ComparisonRecord(
        **msgspec.structs.asdict(general),
        known=tuple(sources[:-1]),
        questioned=sources[-1],
        result=ResultRecord.of(comparison),
    )


def source_paths(sources: Sequence[SourceRecord]) -> list[str]:
    return [path for source in sources for path in (source.path, source.alignment) if path is not None]


def headline(log10_lr: float) -> dict[str, str]:
    """Format the figures at the top of a page, by the ids of their elements."""
    return {"ratio": ratio_text(log10_lr), "log10-lr": signed(log10_lr)}


def signed(value: float) -> str:
    return f"{value:+.2f}".replace("-", "\N{MINUS SIGN}") if round(value, 2) else "0.00"


class ValidationSettings(Settings, frozen=True, omit_defaults=True):
    frozen: bool
    known_seconds: float | None = None
    questioned_seconds: float | None = None
    toolkit: Literal["wespeaker", "wespeaker-8k", "3d-speaker"] | None = None
    as_recorded: bool = False


class Figure(Settings, frozen=True):
    value: float
    interval: tuple[float, float] | None = None


class ValidationRecord(Record, frozen=True):
    corpus: str | None  # a manifest among the files, or a folder; None for a list in Python
    network: FileRecord | None  # the pretrained one that was added
    figures: dict[str, Figure]

    def rows(self) -> list[tuple[str, str, str, str, str]]:
        return figure_rows(self.figures)

    @property
    def shown(self) -> dict[str, str]:
        """The figures on its page, by the ids of their elements."""
        return _figure_cells(self.figures)


def figure_rows(figures: Mapping[str, Figure]) -> list[tuple[str, str, str, str, str]]:
    """List the key, name, value, interval and meaning of each figure."""
    rows = []
    for key, (name, form, meaning) in FIGURES.items():
        interval = " to ".join(format(end, form) for end in figures[key].interval or ())
        rows.append((key, name, format(figures[key].value, form), interval, meaning))
    return rows


def _figure_cells(figures: Mapping[str, Figure]) -> dict[str, str]:
    rows = figure_rows(figures)
    return {f"value-{row[0]}": row[2] for row in rows} | {f"interval-{row[0]}": row[3] for row in rows}


class FindingRecord(Settings, frozen=True):
    label: str
    questioned: SourceRecord
    result: ResultRecord
    meaning: str
    figures: dict[str, Figure]  # of its validation

    def rows(self) -> list[tuple[str, str, str, str, str]]:
        return figure_rows(self.figures)


class CaseRecord(Record, frozen=True):
    case_file: str  # one of the files
    details: dict[str, str]
    known: tuple[SourceRecord, ...]
    findings: tuple[FindingRecord, ...]

    @property
    def shown(self) -> dict[str, str]:
        """The examiner's words, the conclusions and the figures on its page, by the ids of their elements."""
        cells = dict(self.details)
        for number, finding in enumerate(self.findings, 1):
            own = {"label": finding.label, "meaning": finding.meaning, "support": support(finding.result.log10_lr)}
            own |= headline(finding.result.log10_lr) | _figure_cells(finding.figures)
            cells |= {f"{number}-{key}": text for key, text in own.items()}
        return {f"case-{key}": text for key, text in cells.items()}


PageRecord = ComparisonRecord | ValidationRecord | CaseRecord


def read_page(path: PathLike) -> tuple[PageRecord, dict[str, str]]:
    """Read a page's record, and its figures as a reader sees them, by the ids of their elements."""
    from bs4 import BeautifulSoup, ParserRejectedMarkup, SoupStrainer

    if os.path.isfile(path) and Path(path).stat().st_size > MAX_PAGE_BYTES:  # noqa: PTH113 - Path.is_file can raise
        raise InputError(f"{path}: is over {MAX_PAGE_BYTES >> 20} MiB, which no page is; {_PAGE_HINT}")
    try:  # the leading tag stops bs4 from warning that some other kind of file is not HTML
        soup = BeautifulSoup(f"<html>{read_text(path)}", "html.parser", parse_only=SoupStrainer(id=_ELEMENT_IDS))
    except ParserRejectedMarkup as error:
        raise InputError(f"{path}: is not an HTML page") from error
    texts: dict[str, str] = defaultdict(str)
    for element in soup.find_all(id=_ELEMENT_IDS):
        texts[str(element["id"])] += element.get_text().strip()
    return _parse_record(texts.pop("record", ""), path), dict(texts)


def _parse_record(text: str, path: PathLike) -> PageRecord:
    if not text:
        raise InputError(f"{path}: holds no record; {_PAGE_HINT}")
    damaged = f"{path}: its record is damaged"
    try:
        values = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{damaged}: {error}") from error
    if isinstance(values, dict) and values.get("format_version", FORMAT_VERSION) not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"{path}: this release reads records of formats up to {FORMAT_VERSION}: upgrade idiophone")
    if isinstance(values, dict) and "figures" in values:
        validation = parse_settings(values, ValidationRecord, damaged)
        if validation.figures.keys() != FIGURES.keys():
            raise InputError(f"{damaged}: its figures are not those of a validation")
        return validation
    if isinstance(values, dict) and "findings" in values:
        case = parse_settings(values, CaseRecord, damaged)
        whole = all(f.figures.keys() == FIGURES.keys() and math.isfinite(f.result.log10_lr) for f in case.findings)
        if not (whole and case.findings and case.case_file in {file.path for file in case.files}):
            raise InputError(f"{damaged}: it needs its case file, and a finite ratio and a validation for each finding")
        return case
    record = parse_settings(values, ComparisonRecord, damaged)
    if not record.known or not math.isfinite(record.result.log10_lr):
        raise InputError(f"{damaged}: it needs a known recording and a finite ratio")
    if set(source_paths(record.sources)) != {file.path for file in record.files}:
        raise InputError(f"{damaged}: the files that it has hashes of are not those that it names")
    return record
