"""The measures of one or several sets of scores as a table, as JSON and as a page."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple, dataclass
from typing import Any

from numpy.typing import ArrayLike

from idiophone.core.files import PathLike
from idiophone.core.records import NoTruthValue
from idiophone.metrics.curves import det_curve
from idiophone.metrics.detection import Measures, elub_bounds
from idiophone.metrics.intervals import Interval
from idiophone.report.page import write_page
from idiophone.report.plots import det_plot, validation_plots

COLUMNS = {  # of the tables of several systems: each figure's heading, scale and decimal places
    "eer": ("EER %", 100, 2),
    "min_dcf": ("Minimum DCF", 1, 3),
    "actual_dcf": ("Actual DCF", 1, 3),
    "cllr": ("Cllr", 1, 3),
    "min_cllr": ("Minimum Cllr", 1, 3),
}
Table = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Difference:
    """One system's figures less those of the first, on the same resamples. Below 0, this system is the better."""

    intervals: Mapping[str, Interval]  # by figure, such as "eer"
    undecided_because: tuple[str, ...]  # empty if the trials decide which has the lower EER

    @property
    def verdict(self) -> str:
        """Whether the EER is "better", "worse" or "undecided"."""
        return "undecided" if self.undecided_because else "better" if self.intervals["eer"].estimate < 0 else "worse"


@dataclass(frozen=True, eq=False)
class Evaluation(NoTruthValue):
    """The measures of several score files on the same trials, each under its path as it was given."""

    _advice = "read its measures, intervals and differences"

    measures: Mapping[str, Measures]
    intervals: Mapping[str, Mapping[str, Interval]]  # by file, then by figure: 95%, from resampling speakers
    differences: Mapping[str, Difference]  # of each later file from the first
    n_speakers: int
    n_resamples: int
    warnings: tuple[str, ...] = ()

    def __str__(self) -> str:
        tables = [f"{title}\n{table_text(rows)}" for title, rows in _tables(self)]
        return "\n\n".join(filter(None, [*tables, "\n".join(_verdicts(self)), _method(self)]))


def interval_text(interval: Interval, scale: float = 1.0, digits: int = 2) -> str:
    """Format an estimate and its interval, as in "1.20 (0.90 to 1.60)"."""
    estimate, lower, upper = (f"{scale * value:.{digits}f}" for value in astuple(interval))
    return f"{estimate} ({lower} to {upper})"


def table_text(rows: Table) -> str:
    """Line up a table's columns for the terminal."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _tables(evaluation: Evaluation) -> list[tuple[str, Table]]:
    """Give each file a titled table of its figures, beside their differences from the first file's."""
    tables: list[tuple[str, Table]] = []
    for name, own in evaluation.intervals.items():
        columns = {"Value (95% interval)": own}
        if name in evaluation.differences:
            columns[f"Less {next(iter(evaluation.measures))}"] = evaluation.differences[name].intervals
        rows = [
            [heading, *(interval_text(column[figure], scale, digits) for column in columns.values())]
            for figure, (heading, scale, digits) in COLUMNS.items()
        ]
        tables.append((name, [["", *columns], *rows]))
    return tables


def _verdicts(evaluation: Evaluation) -> list[str]:
    return [
        f"EER of {name} against {next(iter(evaluation.measures))}: {verdict_text(own.verdict, own.undecided_because)}"
        for name, own in evaluation.differences.items()
    ]


def verdict_text(verdict: str, reasons: Sequence[str]) -> str:
    return f"{verdict}, because {'; '.join(reasons)}" if reasons else verdict


def _method(evaluation: Evaluation) -> str:
    first = next(iter(evaluation.measures.values()))
    costs = first.costs
    return (
        f"{first.n_targets:,} target and {first.n_nontargets:,} non-target trials. "
        f"Intervals are from {evaluation.n_resamples:,} resamples of {evaluation.n_speakers:,} speakers.\n"
        f"DCF is normalised: Cmiss {costs.miss:g}, Cfa {costs.false_accept:g}, Ptarget {costs.target_prior:g}.\n"
        "Actual DCF and Cllr, which is in bits, read the scores as natural-log likelihood ratios."
    )


def measure_rows(measures: Measures) -> list[tuple[str, str, str]]:
    """List the name, value and meaning of each figure."""
    costs = measures.costs
    return [
        ("Target trials", f"{measures.n_targets:,}", "the same speaker"),
        ("Non-target trials", f"{measures.n_nontargets:,}", "different speakers"),
        ("EER", f"{measures.eer:.2%}", "misses equal false accepts, on the ROC convex hull"),
        (
            "Minimum DCF",
            f"{measures.min_dcf:.4f}",
            f"normalised; Cmiss {costs.miss:g}, Cfa {costs.false_accept:g}, Ptarget {costs.target_prior:g}; "
            f"{measures.unnormalised_min_dcf:.4g} unnormalised",
        ),
        (
            "Actual DCF",
            f"{measures.actual_dcf:.4f}",
            f"normalised; accepting from a natural-log ratio of {costs.threshold:.2f}; "
            f"{measures.unnormalised_actual_dcf:.4g} unnormalised",
        ),
        (
            "Cllr",
            f"{measures.cllr:.4f}",
            "bits lost by trusting the scores as natural-log ratios; ignoring them loses 1",
        ),
        ("Minimum Cllr", f"{measures.min_cllr:.4f}", "the same after the best possible calibration"),
        ("Misleading targets", f"{measures.misleading_targets:.2%}", "the same speaker, but a ratio below 1"),
        ("Misleading non-targets", f"{measures.misleading_nontargets:.2%}", "different speakers, but a ratio above 1"),
    ]


def calibration_warning(measures: Measures) -> str | None:
    """Return a warning if the scores are plainly not calibrated LLRs."""
    if measures.cllr - measures.min_cllr < 0.25:
        return None
    return (
        "These scores do not behave as calibrated natural-log likelihood ratios. "
        "Of the figures, only EER, minimum DCF and minimum Cllr do not depend on that."
    )


def calibration_warnings(evaluation: Evaluation) -> list[str]:
    return [f"{name}: {warning}" for name, own in evaluation.measures.items() if (warning := calibration_warning(own))]


def measures_text(measures: Measures) -> str:
    return "\n".join(f"{name:<22} {value:>10}  {meaning}" for name, value, meaning in measure_rows(measures))


def evaluation_json(result: Measures | Evaluation) -> str:
    """Format the figures as JSON, with rates as fractions. JSON has no infinity, so an infinite figure is null."""
    if isinstance(result, Measures):
        return json.dumps(_finite(_figures(result)), indent=2)
    systems = [
        {"scores": name, **_figures(own), "intervals": {k: asdict(v) for k, v in result.intervals[name].items()}}
        for name, own in result.measures.items()
    ]
    differences = [
        {"scores": name, "less": systems[0]["scores"], "verdict": own.verdict, **asdict(own)}
        for name, own in result.differences.items()
    ]
    counts = {"n_speakers": result.n_speakers, "n_resamples": result.n_resamples}
    return json.dumps(_finite({"systems": systems, "differences": differences, **counts}), indent=2)


def _figures(measures: Measures) -> dict[str, Any]:
    figures = {name: value for name, value in asdict(measures).items() if name != "warnings"}
    unnormalised = {name: getattr(measures, name) for name in ("unnormalised_min_dcf", "unnormalised_actual_dcf")}
    return figures | unnormalised | {"score_log_base": "e"}


def _finite(values: dict[str, Any]) -> Any:
    return json.loads(json.dumps(values), parse_constant=lambda _: None)


def write_systems_page(
    path: PathLike, evaluation: Evaluation, scores: Mapping[str, ArrayLike], targets: ArrayLike, key_name: str
) -> None:
    """Write a page with the tables of an evaluation, and the DET curve of each system's (n_trials,) scores."""
    write_page(
        "systems.html",
        path,
        key_name=key_name,
        method=_method(evaluation),
        warnings=[*evaluation.warnings, *calibration_warnings(evaluation)],
        tables=_tables(evaluation),
        verdicts=_verdicts(evaluation),
        det=det_plot({name: det_curve(own, targets) for name, own in scores.items()}),
    )


def write_evaluation(
    path: PathLike, measures: Measures, scores: ArrayLike, targets: ArrayLike, *, scores_name: str, key_name: str
) -> None:
    """Write a page with the `measures` of (n_trials,) scores, their bounds, and their DET, Tippett and ECE plots."""
    lower, upper = (bound / math.log(10) for bound in elub_bounds(scores, targets))
    write_page(
        "evaluation.html",
        path,
        scores_name=scores_name,
        key_name=key_name,
        rows=measure_rows(measures),
        warning=calibration_warning(measures),
        log10_bounds=(lower, upper),
        **validation_plots("Scores", scores, targets, (lower, upper)),
    )
