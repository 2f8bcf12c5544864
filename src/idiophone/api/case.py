"""Taking a case file through selection, calibration, validation and comparison, to one report."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from idiophone.api.compare import examine, lay_out, weigh
from idiophone.api.inputs import check_files, inputs_of, read_recordings
from idiophone.api.train import planned, validation_of
from idiophone.core.checks import checked
from idiophone.core.errors import InputError
from idiophone.core.files import PathLike
from idiophone.core.records import Recording
from idiophone.core.terminal import tell, track
from idiophone.core.workers import Workers, thread_map
from idiophone.corpus.protocol import shared_seconds
from idiophone.io.case import Case, parse_case
from idiophone.io.text import located, some
from idiophone.model.coverage import uncovered
from idiophone.model.folder import load_model
from idiophone.model.model import Model, Provenance
from idiophone.model.recipe import read_toml
from idiophone.model.voiceprint import Voiceprint
from idiophone.report.case import CaseReport, Finding, write_case
from idiophone.report.comparison_page import Exhibit, Layout
from idiophone.report.page import check_page_destination
from idiophone.report.record import CaseRecord, FindingRecord, Record, ResultRecord, make_record
from idiophone.report.validation import Validation
from idiophone.training.calibrate import case_coverage, fit_model, prepare_fitters
from idiophone.training.plan import MIN_CASE_SECONDS, Durations, Request


@checked
def case(file: PathLike, output: PathLike, *, audio: bool = True) -> CaseReport:
    """Work through a case file, and write its report as the HTML page `output`.

    For each questioned recording it calibrates on the case's population, cut to the case's seconds of speech,
    cross-validates that, and compares. The page holds clips of the recordings unless `audio` is False.
    """
    return work_case(read_case(file), output=output, audio=audio)


def read_case(file: PathLike) -> Case:
    return parse_case(read_toml(file), Path(file))


def work_case(
    asked: Case, model: Model | None = None, *, output: PathLike | None = None, audio: bool = False
) -> CaseReport:
    """Do a case's work, with `model` in place of the one that it names. What is quick to refuse comes first."""
    loaded, (name, population) = load_model(model or asked.model), read_recordings(asked.population)
    rows = [*asked.recordings, *population]
    if output is not None:
        check_page_destination(output, [asked.path, *inputs_of(rows)])
    check_files(str(asked.path), asked.recordings)
    check_files(name, population)
    files = [asked.path, asked.population, *(path for row in rows for path in row.files)]
    settings = {"audio": "included" if audio else "left out"}
    general = make_record(loaded, [path for path in files if path.is_file()], settings)
    _check_apart(asked, population, general)
    examined = thread_map(lambda recording: examine(loaded, (recording, "")), asked.recordings)
    exhibits = list(track(examined, "Analysing", len(asked.recordings)))
    known, questioned = exhibits[: len(asked.known)], exhibits[len(asked.known) :]
    trials = [[*known, exhibit] for exhibit in questioned]
    sides = [_sides(loaded, trial) for trial in trials]
    findings, layouts, records = [], list[Layout](), []
    for item, trial, own in zip(asked.questioned, trials, sides, strict=True):
        tell(f"Calibrating and validating for {item.label}")
        with located(f"{asked.path}: {item.label}"):
            fitted, validation = _calibrated(asked.population, population, loaded, own, output is not None)
        found = weigh(fitted, [exhibit.analysis for exhibit in trial])
        findings.append(Finding(item.label, found.comparison, validation))
        layouts.append(lay_out(fitted, found, trial, [part.label for part in (*asked.known, item)]))
        result, meaning = ResultRecord.of(found.comparison), found.comparison.meaning
        records.append(FindingRecord(item.label, trial[-1].source, result, meaning, validation.record.figures))
    record = CaseRecord(
        **msgspec.structs.asdict(general),
        case_file=str(asked.path),
        details=asked.details,
        known=tuple(exhibit.source for exhibit in known),
        findings=tuple(records),
    )
    report = CaseReport(asked.details["number"], tuple(findings), record)
    if output is not None:
        write_case(output, report, asked, exhibits, layouts, audio=audio)
    return report


def _check_apart(asked: Case, population: Sequence[Recording], record: Record) -> None:
    """Refuse a population that holds the case's own speech, in the same file or in a copy of it."""
    hashes = {Path(file.path): file.sha256 for file in record.files}
    if own := [
        row.id
        for row in population
        if any(hashes[row.path] == hashes[used.path] and shared_seconds(row, used) for used in asked.recordings)
    ]:
        raise InputError(f"{asked.population}: holds the case's own speech, so remove {some(own)}")


def _sides(model: Model, trial: Sequence[Exhibit]) -> dict[str, Voiceprint]:
    """Find the known and the questioned speech as a comparison counts them, whatever case the model was made for."""
    found = weigh(replace(model, provenance=Provenance()), [exhibit.analysis for exhibit in trial])
    return {"known": found.known, "questioned": found.questioned}


def _calibrated(
    manifest: Path, population: Sequence[Recording], model: Model, sides: dict[str, Voiceprint], for_page: bool
) -> tuple[Model, Validation]:
    """Do what `calibrate` and `validate` do, in one pass, and only in the band in which these sides are compared."""
    seconds = [max(round(side.quality.speech_seconds), MIN_CASE_SECONDS) for side in sides.values()]
    try:
        start, plan = planned(str(manifest), population, model, Request(Durations(*seconds)), None, None)
    except InputError as error:
        hint = "If the case has more speech than the population, choose a part of it with start and end."
        raise InputError(f"{error}\n{hint}" if " speech" in str(error) else str(error)) from None
    with Workers().scratch() as scratch:
        start, fitters = prepare_fitters(start, plan, scratch)
        if faults := uncovered(case_coverage(fitters), f"that {manifest.name} covers", sides):
            raise InputError("\n".join([*faults, "Give a population that was recorded as the case was."]))
        fitters = [fitter for fitter in fitters if fitter.band == start.band_for(sides.values())]
        validation = validation_of(manifest, population, model, fitters)
        return fit_model(fitters, manifest.name, validation.method, for_page), validation
