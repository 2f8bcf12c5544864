"""The `evaluate` command."""

from pathlib import Path


def evaluate(
    scores: Path,
    key: Path,
    *,
    json: bool = False,
    report: Path | None = None,
    allow_missing: bool = False,
    miss_cost: float = 10.0,
    false_accept_cost: float = 1.0,
    target_prior: float = 0.01,
) -> None:
    """Measure scores against a key: EER, detection costs and Cllr.

    Parameters
    ----------
    scores
        Lines of `enrolment-id test-id score`. Actual DCF and Cllr read scores as natural-log likelihood ratios.
    key
        Lines of `enrolment-id test-id target|nontarget`, in any order.
    json
        Print JSON, with rates as fractions.
    report
        Also write an HTML page, with DET, Tippett and ECE plots.
    allow_missing
        Leave out the key's trials that have no score, and say how many.
    miss_cost
        The cost of rejecting the same speaker.
    false_accept_cost
        The cost of accepting a different speaker.
    target_prior
        The share of same-speaker trials that the detection costs assume.
    """
    # Imported here so that the other commands start without them.
    from idiophone.core.errors import InputError
    from idiophone.core.progress import tell
    from idiophone.formats.trials import read_scored_trials
    from idiophone.measures.detection import Costs, measure
    from idiophone.report.evaluation import calibration_warning, measures_json, measures_text, write_evaluation

    costs = Costs(miss_cost, false_accept_cost, target_prior)
    if report is not None and report.resolve() in (scores.resolve(), key.resolve()):
        raise InputError(f"{report}: the report would overwrite a file that it is made from")
    trials, values = read_scored_trials(scores, key, allow_missing=allow_missing)
    targets = trials.targets
    assert targets is not None  # a key without labels has been refused
    measures = measure(values, targets, costs=costs)
    if report is not None:
        write_evaluation(report, measures, values, targets, scores_name=scores.name, key_name=key.name)
    print(measures_json(measures) if json else measures_text(measures))
    if warning := calibration_warning(measures):
        tell(warning)
