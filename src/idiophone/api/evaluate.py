"""Measuring score files against their key."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import overload

import numpy as np

from idiophone.core.checks import checked
from idiophone.core.errors import InputError
from idiophone.core.files import PathLike
from idiophone.core.records import Recording
from idiophone.io.text import located
from idiophone.io.trials import join_scores, read_key, read_scored_trials, trial_speakers
from idiophone.metrics.contrast import undecided_because
from idiophone.metrics.detection import DEFAULT_COSTS, Costs, Measures, measure
from idiophone.metrics.intervals import intervals, paired_intervals
from idiophone.report.evaluation import Difference, Evaluation, write_evaluation, write_systems_page
from idiophone.report.page import check_page_destination

MAX_RESAMPLES = 100_000


@overload
def evaluate(  # type: ignore[overload-overlap]  # a str is a path here, though it is also a sequence
    scores: PathLike, key: PathLike, *, report: PathLike | None = ..., allow_missing: bool = ..., costs: Costs = ...
) -> Measures: ...
@overload
def evaluate(
    scores: Sequence[PathLike],
    key: PathLike,
    *,
    report: PathLike | None = ...,
    allow_missing: bool = ...,
    costs: Costs = ...,
    manifest: PathLike | Sequence[Recording] | None = ...,
    enrolments: PathLike | None = ...,
    n_resamples: int = ...,
) -> Evaluation: ...
@checked
def evaluate(
    scores: PathLike | Sequence[PathLike],
    key: PathLike,
    *,
    report: PathLike | None = None,
    allow_missing: bool = False,
    costs: Costs = DEFAULT_COSTS,
    manifest: PathLike | Sequence[Recording] | None = None,
    enrolments: PathLike | None = None,
    n_resamples: int = 1000,
) -> Measures | Evaluation:
    """Measure the EER, detection costs and Cllr of scores, joined by pair to the labels in `key`.

    One score file gives its `Measures`. A list of files gives an `Evaluation`, with 95% intervals from resampling
    speakers, and each file's paired differences from the first. `manifest` and `enrolments` say who the speakers are;
    without them, that is worked out from the key's target trials.

    `report` names an HTML page to write. With `allow_missing`, trials that any file has no score for are left out.
    """
    if isinstance(scores, Sequence) and not isinstance(scores, str):
        from idiophone.api.inputs import inputs_of, read_recordings  # slow, and one file never needs it

        recordings = None if manifest is None else read_recordings(manifest)[1]
        if report is not None:
            check_page_destination(report, [*scores, key, enrolments, *inputs_of(recordings or ())])
        return _evaluate_systems(scores, key, report, allow_missing, costs, recordings, enrolments, n_resamples)
    if manifest is not None or enrolments is not None:
        raise InputError("evaluate(): the speakers serve only for intervals; for those, give a list of score files")
    if report is not None:
        check_page_destination(report, [scores, key])
    trials, values = read_scored_trials(scores, key, allow_missing=allow_missing)
    targets = np.asarray(trials.targets)
    measures = replace(measure(values, targets, costs=costs), warnings=trials.warnings)
    if report is not None:
        write_evaluation(report, measures, values, targets, scores_name=Path(scores).name, key_name=Path(key).name)
    return measures


def _evaluate_systems(
    paths: Sequence[PathLike],
    key: PathLike,
    report: PathLike | None,
    allow_missing: bool,
    costs: Costs,
    recordings: Sequence[Recording] | None,
    enrolments: PathLike | None,
    n_resamples: int,
) -> Evaluation:
    names = [str(path) for path in paths]
    if not names or len(set(names)) < len(names):
        raise InputError("evaluating needs one or more score files, each given once")
    if not 20 <= n_resamples <= MAX_RESAMPLES:
        raise InputError(f"an interval needs from 20 to {MAX_RESAMPLES:,} resamples, not {n_resamples:,}")
    trials, table = join_scores(read_key(key), key, paths, allow_missing=allow_missing)
    targets, systems = np.asarray(trials.targets), dict(zip(names, table.T, strict=True))
    speakers, guessed = trial_speakers(trials, key, recordings, enrolments)
    labels, baseline, differences = (targets, speakers[0], speakers[1]), table[:, 0], {}
    with located(key):
        spreads = {name: intervals(own, *labels, costs=costs, n_resamples=n_resamples) for name, own in systems.items()}
        for name in names[1:]:
            paired = paired_intervals(systems[name], baseline, *labels, costs=costs, n_resamples=n_resamples)
            doubts = undecided_because(systems[name], baseline, targets, speakers, paired["eer"])
            differences[name] = Difference(paired, doubts)
    measures = {name: measure(own, targets, costs=costs) for name, own in systems.items()}
    result = Evaluation(
        measures, spreads, differences, len(np.unique(speakers)), n_resamples, (*trials.warnings, *guessed)
    )
    if report is not None:
        write_systems_page(report, result, systems, targets, Path(key).name)
    return result
