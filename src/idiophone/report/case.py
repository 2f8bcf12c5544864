"""A case's findings, as a table, as JSON and as the page that its examiner signs."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from idiophone.core.files import PathLike
from idiophone.core.records import NoTruthValue
from idiophone.core.terminal import printable
from idiophone.io.case import Case
from idiophone.metrics.curves import tippett_curves
from idiophone.report.comparison import VERBAL_SCALE, Comparison, ratio_text
from idiophone.report.comparison_page import HELPERS, Exhibit, Layout
from idiophone.report.page import write_page
from idiophone.report.plots import tippett_plot
from idiophone.report.record import CaseRecord
from idiophone.report.validation import Validation


@dataclass(frozen=True, eq=False)
class Finding:
    """One questioned recording's comparison with the known speaker, and the validation of the model that made it."""

    label: str
    comparison: Comparison
    validation: Validation

    @property
    def warnings(self) -> tuple[str, ...]:
        return (*self.comparison.warnings, *self.validation.doubts)


@dataclass(frozen=True, eq=False)
class CaseReport(NoTruthValue):
    """The findings of a case, one for each questioned recording. Their ratios must not be multiplied."""

    _advice = "read each of its findings, as in `result.findings[0].comparison.log10_lr`"

    number: str
    findings: tuple[Finding, ...]
    record: CaseRecord = field(repr=False)

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(f"{finding.label}: {warning}" for finding in self.findings for warning in finding.warnings)

    def to_dict(self) -> dict[str, Any]:
        findings = [
            {
                "label": finding.label,
                **finding.comparison.to_dict(),
                "validation": {key: value for key, value in finding.validation.to_dict().items() if key != "record"},
            }
            for finding in self.findings
        ]
        return {"number": self.number, "findings": findings, "record": msgspec.to_builtins(self.record)}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    def __str__(self) -> str:
        width = max(10, *(len(printable(finding.label)) for finding in self.findings))
        lines = [
            f"Case {printable(self.number)}",
            f"{'Questioned':<{width}}{'Ratio':>9}{'log10':>7}{'Cllr':>7}  Meaning",
        ]
        for finding in self.findings:
            found, cllr = finding.comparison, finding.validation.measures.cllr
            figures = f"{ratio_text(found.log10_lr):>9}{found.log10_lr:+7.2f}{cllr:7.2f}"
            lines.append(f"{printable(finding.label):<{width}}{figures}  {found.support}{', bounded' * found.bounded}")
        return "\n".join(lines)


def write_case(
    path: PathLike,
    report: CaseReport,
    case: Case,
    exhibits: Sequence[Exhibit],
    layouts: Sequence[Layout],
    *,
    audio: bool,
) -> None:
    """Write the page. `exhibits` follow the case's recordings, and `layouts` its findings."""
    plots = [
        tippett_plot(
            tippett_curves(finding.validation.log_lrs, finding.validation.targets),
            finding.comparison.log10_bounds,
            finding.comparison.log10_lr,
        )
        for finding in report.findings
    ]
    items = (*case.known, *case.questioned)
    write_page(
        "case.html",
        path,
        record=report.record,
        shown=report.record.shown,
        items=items,
        recordings=[(item.label, exhibit) for item, exhibit in zip(items, exhibits, strict=True)],
        sections=list(zip(report.findings, report.record.findings, layouts, plots, strict=True)),
        steps=[(ratio_text(start).removesuffix(".0"), word) for start, word in reversed(VERBAL_SCALE)],
        audio=audio,
        **HELPERS,
    )
