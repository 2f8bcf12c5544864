"""What differs between a recorded comparison, validation or case and its repeat."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from idiophone.core.terminal import printable
from idiophone.metrics.intervals import unseen_errors
from idiophone.report.case import CaseReport
from idiophone.report.comparison import Comparison
from idiophone.report.familiar import familiar_warnings
from idiophone.report.record import (
    FIGURES,
    CaseRecord,
    ComparisonRecord,
    Figure,
    FileRecord,
    Record,
    ResultRecord,
    SourceRecord,
    ValidationRecord,
)
from idiophone.report.validation import Validation

TOLERANCE = 0.005  # half of the last digit of a log10 ratio on a page, since processors round differently
MAX_LINES = 12


@dataclass(frozen=True)
class Repetition(ABC):
    """The result of repeating a page. It matches if the files, the model and every figure are the recorded ones."""

    differences: tuple[str, ...]
    notes: tuple[str, ...]  # changes that do not spoil a match: moved files, other versions

    @property
    def matches(self) -> bool:
        return not self.differences

    def __bool__(self) -> bool:
        return self.matches

    @property
    @abstractmethod
    def warnings(self) -> tuple[str, ...]:
        """The warnings of the work that was repeated."""

    @abstractmethod
    def _main_figure(self) -> tuple[str, str, float, float]:
        """Return the main figure's key and name, and its value then and now."""

    def to_json(self) -> str:
        key, _, then, now = self._main_figure()
        figures = {"matches": self.matches, f"recorded_{key}": then, key: now}
        return json.dumps(figures | {"differences": self.differences, "notes": self.notes}, indent=2)

    def __str__(self) -> str:
        _, name, then, now = self._main_figure()
        verdict = "Matches" if self.matches else "Does not match"
        lines = [f"{verdict}: {name} was recorded as {then:.3f}, and is now {now:.3f}."]
        for title, found in (("Differences:", self.differences), ("Notes:", self.notes)):
            lines += [title] * bool(found) + [f"  {line}" for line in found[:MAX_LINES]]
            lines += [f"  and {len(found) - MAX_LINES} more, which --json lists"] * (len(found) > MAX_LINES)
        return "\n".join(map(printable, lines))


@dataclass(frozen=True)
class RepeatedComparison(Repetition):
    """The repeat of a page from `compare`."""

    recorded_log10_lr: float
    comparison: Comparison  # as repeated

    @classmethod
    def of(cls, then: ComparisonRecord, shown: Mapping[str, str], now: ComparisonRecord, result: Comparison) -> Self:
        differences = [*_edits(then.shown, shown), *_input_changes(then, now), *_model_changes(then, now)]
        differences += _result_changes(then.result, now.result, then.format_version == now.format_version)
        notes = dict.fromkeys([*_file_notes(then, now), *_notes(then, now)])
        return cls(tuple(differences), tuple(notes), then.result.log10_lr, result)

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.comparison.warnings

    def _main_figure(self) -> tuple[str, str, float, float]:
        return "log10_lr", "the log10 ratio", self.recorded_log10_lr, self.comparison.log10_lr


@dataclass(frozen=True)
class RepeatedValidation(Repetition):
    """The repeat of a page from `validate`."""

    recorded_cllr: float
    validation: Validation  # as repeated

    @classmethod
    def of(cls, then: ValidationRecord, shown: Mapping[str, str], result: Validation) -> Self:
        now = result.record
        files = ([*record.files, *filter(None, [record.network])] for record in (then, now))
        differences = [*_edits(then.shown, shown), *_content_changes(*files), *_model_changes(then, now)]
        figures = _with_unseen_errors(then.figures, result) if then.format_version == 1 else then.figures
        differences += _figure_changes(figures, now.figures)
        notes = [f"{then.corpus} was found at {now.corpus}"] * (then.corpus != now.corpus)
        notes += ["its intervals were too narrow for so few speakers, and are now wider"] * (figures != then.figures)
        return cls(tuple(differences), (*notes, *_notes(then, now)), then.figures["cllr"].value, result)

    @property
    def warnings(self) -> tuple[str, ...]:
        return familiar_warnings(self.validation.record.model.name, self.validation.familiar_speakers)

    def _main_figure(self) -> tuple[str, str, float, float]:
        return "cllr", "Cllr", self.recorded_cllr, self.validation.measures.cllr


@dataclass(frozen=True)
class RepeatedCase(Repetition):
    """The repeat of a page from `case`."""

    recorded_log10_lrs: tuple[float, ...]
    report: CaseReport  # as repeated

    @classmethod
    def of(cls, then: CaseRecord, shown: Mapping[str, str], result: CaseReport) -> Self:
        now = result.record
        differences = [*_edits(then.shown, shown), *_content_changes(then.files, now.files), *_model_changes(then, now)]
        labels = ({"list of questioned recordings": [finding.label for finding in r.findings]} for r in (then, now))
        differences += [f"the case's {change}" for change in (*_changes(then.details, now.details), *_changes(*labels))]
        for old, new in zip(then.findings, now.findings, strict=False):
            changes = (*_result_changes(old.result, new.result, True), *_figure_changes(old.figures, new.figures))
            differences += [f"{old.label}: {change}" for change in changes]
        moved = [f"{then.case_file} was found at {now.case_file}"] * (then.case_file != now.case_file)
        ratios = tuple(finding.result.log10_lr for finding in then.findings)
        return cls(tuple(differences), (*moved, *_notes(then, now)), ratios, result)

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.report.warnings

    def _main_figure(self) -> tuple[str, str, float, float]:
        first = self.report.findings[0]
        return "log10_lr", f"the log10 ratio of {first.label}", self.recorded_log10_lrs[0], first.comparison.log10_lr


def _edits(recorded: Mapping[str, str], shown: Mapping[str, str]) -> Iterator[str]:
    for name, figure in recorded.items():
        if (text := shown.get(name, "")) != figure:
            yield f"the page was edited: it shows {text[:40]!r} where its record gives {figure!r}"


def _content_changes(then: Sequence[FileRecord], now: Sequence[FileRecord]) -> Iterator[str]:
    old, new = ({file.sha256: file.path for file in files} for files in (then, now))
    yield from (f"{path} is not a recorded file" for sha256, path in new.items() if sha256 not in old)
    yield from (f"no file now has the content of {path}" for sha256, path in old.items() if sha256 not in new)


def _with_unseen_errors(figures: Mapping[str, Figure], result: Validation) -> dict[str, Figure]:
    """Raise the upper ends in a record of format 1, which came from resampling alone."""
    limits = unseen_errors(result.speakers)
    return {
        key: Figure(own.value, own.interval and (own.interval[0], max(own.interval[1], limits.get(key, 0))))
        for key, own in figures.items()
    }


def _figure_changes(then: Mapping[str, Figure], now: Mapping[str, Figure]) -> Iterator[str]:
    for key, (name, form, _) in FIGURES.items():
        old, new = ((figure.value, *(figure.interval or ())) for figure in (then[key], now[key]))
        for part, before, after in zip(("", ": its lower end", ": its upper end"), old, new, strict=False):
            if not abs(before - after) <= TOLERANCE:
                yield f"{name}{part} was {before:{form}}, and is {after:{form}}"


def _file_pairs(then: ComparisonRecord, now: ComparisonRecord) -> Iterator[tuple[FileRecord, FileRecord]]:
    old, new = ({file.path: file for file in record.files} for record in (then, now))
    pairs = [(a.path, b.path) for a, b in _source_pairs(then, now)]
    pairs += [(a.alignment, b.alignment) for a, b in _source_pairs(then, now)]
    return ((old[before], new[after]) for before, after in dict.fromkeys(pairs) if before and after)


def _source_pairs(then: ComparisonRecord, now: ComparisonRecord) -> Iterator[tuple[SourceRecord, SourceRecord]]:
    return zip(then.sources, now.sources, strict=True)


def _input_changes(then: ComparisonRecord, now: ComparisonRecord) -> Iterator[str]:
    for old, new in _file_pairs(then, now):
        if old.sha256 != new.sha256:
            yield (
                f"{new.path} is not the recorded file: it had {old.n_bytes:,} bytes and SHA-256 {old.sha256[:16]}, "
                f"and has {new.n_bytes:,} and {new.sha256[:16]}"
            )
    for before, after in _source_pairs(then, now):
        if before.path is None and before.samples_sha256 != after.samples_sha256:
            yield f"the samples given for {before.name} are not the recorded ones"


def _model_changes(then: Record, now: Record) -> Iterator[str]:
    old, new = then.model, now.model
    if old.sha256 != new.sha256:
        yield f"{new.name} is not the recorded model: its SHA-256 was {old.sha256[:16]}, and is {new.sha256[:16]}"
        yield from (f"model setting {change}" for change in _changes(old.recipe, new.recipe))


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    for name in {**old, **new}:
        before, after = old.get(name, "absent"), new.get(name, "absent")
        if isinstance(before, dict) and isinstance(after, dict):
            yield from (f"{name}.{change}" for change in _changes(before, after))
        elif before != after:
            before, after = ("present" if isinstance(value, dict) else value for value in (before, after))
            yield f"{name} was {before}, and is {after}"


def _result_changes(old: ResultRecord, new: ResultRecord, with_shares: bool) -> Iterator[str]:
    if old.band != new.band:
        yield f"the band was {old.band}, and is {new.band}"
    shares = [
        (f"the share of {name}", before.get(name, 0.0), after.get(name, 0.0))
        for before, after in ((old.phones, new.phones), (old.other, new.other))
        for name in {**before, **after}
        if with_shares
    ]
    shares.sort(key=lambda share: -abs(share[1] - share[2]))
    for name, before, after in [("the log10 ratio", old.log10_lr, new.log10_lr), *shares]:
        if not abs(before - after) <= TOLERANCE:  # true of NaN too
            yield f"{name} was {before:+.3f}, and is {after:+.3f}"


def _file_notes(then: ComparisonRecord, now: ComparisonRecord) -> Iterator[str]:
    changed = {old.path for old, new in _file_pairs(then, now) if old.sha256 != new.sha256}
    for old, new in _file_pairs(then, now):
        if old.path != new.path and old.path not in changed:
            yield f"{old.path} was found at {new.path}"
    for before, after in _source_pairs(then, now):
        same_sound = before.samples_sha256 == after.samples_sha256
        if before.path in changed and same_sound:
            yield f"the part of {after.path} that is used still has the same samples"
        elif before.path and before.path not in changed and not same_sound:
            yield f"{after.path} is the recorded file, but decoding it gave other samples"


def _notes(then: Record, now: Record) -> Iterator[str]:
    if then.model.name != now.model.name and then.model.sha256 == now.model.sha256:
        yield f"the model {then.model.name} was found as {now.model.name}"
    yield from _changes(then.versions, now.versions)
