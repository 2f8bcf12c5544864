"""All that is needed to repeat a comparison, and how it is read back from a page."""

import hashlib
import json
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from idiophone.core.errors import InputError
from idiophone.core.files import PathLike
from idiophone.core.recording import Audio, Recording
from idiophone.core.settings import Count, Settings, parse_settings
from idiophone.formats.text import read_text
from idiophone.model.model import Model
from idiophone.report.comparison import Comparison, two_figures
from idiophone.report.record import FORMAT_VERSION, Record, make_record

MAX_PAGE_BYTES = 200 << 20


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

    @classmethod
    def of(cls, audio: Audio, recording: Recording | None, model: Model) -> "SourceRecord":
        digest = hashlib.sha256(np.ascontiguousarray(audio.samples, "<f4").data).hexdigest()
        spans = tuple((float(start), float(end) if math.isfinite(end) else None) for start, end in audio.spans)
        if recording is None or not os.path.isfile(recording.path):  # noqa: PTH113 - a pipe cannot be read again
            return cls(audio.name, digest, spans=spans)
        text = recording.text if model.recipe.alignment == "transcript" else None
        path, channel_type = str(Path(recording.path)), recording.columns.get("channel_type")
        source = cls(audio.name, digest, path, recording.channel, spans, channel_type, text)
        if recording.alignment is None:
            return source
        whose = {"id": recording.id, "speaker": recording.speaker, "tier": recording.tier}
        return msgspec.structs.replace(source, alignment=str(Path(recording.alignment)), **whose)

    def recording(self, path: Path, alignment: Path | None) -> Recording:
        """The same selection, from files that may have moved."""
        spans = tuple((start, math.inf if end is None else end) for start, end in self.spans)
        return Recording(
            self.id,
            path,
            self.speaker,
            channel=self.channel,
            spans=spans,
            text=self.text,
            alignment=alignment,
            tier=self.tier,
            columns={"channel_type": self.channel_type} if self.channel_type else {},
        )


class ResultRecord(Settings, frozen=True):
    log10_lr: float
    band: str
    phones: dict[str, float]
    other: dict[str, float]

    @classmethod
    def of(cls, comparison: Comparison) -> "ResultRecord":
        phones = {each.phone: each.contribution for each in comparison.phones}
        other = {each.name: each.contribution for each in comparison.other}
        return cls(comparison.log10_lr, comparison.band, phones, other)


class ComparisonRecord(Record, frozen=True):
    known: tuple[SourceRecord, ...]
    questioned: SourceRecord
    result: ResultRecord

    @property
    def sources(self) -> tuple[SourceRecord, ...]:
        return (*self.known, self.questioned)


def record_comparison(
    model: Model, sources: Sequence[SourceRecord], comparison: Comparison, settings: dict[str, Any]
) -> ComparisonRecord:
    """The last of `sources` is the questioned recording."""
    general = make_record(model, _paths(sources), settings)
    return ComparisonRecord(
        **msgspec.structs.asdict(general),
        known=tuple(sources[:-1]),
        questioned=sources[-1],
        result=ResultRecord.of(comparison),
    )


def _paths(sources: Sequence[SourceRecord]) -> list[str]:
    return [path for source in sources for path in (source.path, source.alignment) if path is not None]


def headline(log10_lr: float) -> dict[str, str]:
    """The figures at the top of a page, by the ids of their elements."""
    ratio = two_figures(10 ** min(abs(log10_lr), 300))
    return {"ratio": ratio if log10_lr >= 0 or ratio == "1.0" else f"1/{ratio}", "log10-lr": signed(log10_lr)}


def signed(value: float) -> str:
    return f"{value:+.2f}".replace("-", "\N{MINUS SIGN}") if round(value, 2) else "0.00"


@dataclass(frozen=True)
class Page:
    record: ComparisonRecord
    shown: dict[str, str]  # its `headline` as a reader sees it


def read_page(path: PathLike) -> Page:
    from bs4 import BeautifulSoup, ParserRejectedMarkup, SoupStrainer

    if os.path.isfile(path) and Path(path).stat().st_size > MAX_PAGE_BYTES:  # noqa: PTH113 - Path.is_file can raise
        raise InputError(f"{path}: is over {MAX_PAGE_BYTES >> 20} MiB, so it is not a page from compare --report")
    ids = ["record", *headline(0)]
    try:  # the leading tag stops bs4 from warning that some other kind of file is not HTML
        soup = BeautifulSoup(f"<html>{read_text(path)}", "html.parser", parse_only=SoupStrainer(id=ids))
    except ParserRejectedMarkup as error:
        raise InputError(f"{path}: is not an HTML page") from error
    texts = {name: "".join(each.get_text() for each in soup.find_all(id=name)).strip() for name in ids}
    return Page(_parse_record(texts.pop("record"), path), texts)


def _parse_record(text: str, path: PathLike) -> ComparisonRecord:
    if not text:
        raise InputError(f"{path}: holds no record; give a whole page that compare --report wrote")
    damaged = f"{path}: its record is damaged"
    try:
        values = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{damaged}: {error}") from error
    if isinstance(values, dict) and values.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
        raise InputError(f"{path}: this release reads records of format {FORMAT_VERSION} only: upgrade idiophone")
    if isinstance(values, dict) and not values.keys() & {"questioned", "result"}:
        raise InputError(f"{path}: is not the page of a comparison; only those from compare --report can be repeated")
    record = parse_settings(values, ComparisonRecord, damaged)
    if not record.known or not math.isfinite(record.result.log10_lr):
        raise InputError(f"{damaged}: it needs a known recording and a finite ratio")
    if set(_paths(record.sources)) != {file.path for file in record.files}:
        raise InputError(f"{damaged}: the files that it has hashes of are not those that it names")
    return record
