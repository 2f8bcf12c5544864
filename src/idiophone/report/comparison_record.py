"""All that is needed to repeat a comparison."""

import hashlib
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from idiophone.core.recording import Audio, Recording
from idiophone.core.settings import Count, Settings
from idiophone.model.model import Model
from idiophone.report.comparison import Comparison, ratio_text
from idiophone.report.record import Record, make_record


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
        """The same selection, from files that may have moved."""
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

    @property
    def shown(self) -> dict[str, str]:
        return headline(self.result.log10_lr)


def record_comparison(
    model: Model, sources: Sequence[SourceRecord], comparison: Comparison, settings: dict[str, Any]
) -> ComparisonRecord:
    """The last of `sources` is the questioned recording."""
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
    """The figures at the top of a page, by the ids of their elements."""
    return {"ratio": ratio_text(log10_lr), "log10-lr": signed(log10_lr)}


def signed(value: float) -> str:
    return f"{value:+.2f}".replace("-", "\N{MINUS SIGN}") if round(value, 2) else "0.00"
