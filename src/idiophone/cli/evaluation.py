"""The commands that measure accuracy: `trials`, `score`, `evaluate`, `experiment`, and those for outside scores."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from idiophone.cli.common import ModelFolder, Output, Scheduler, raise_failures, show, warn
from idiophone.core.errors import InputError
from idiophone.core.terminal import tell

if TYPE_CHECKING:
    from idiophone.api.score import ScoredTrials

Enrolments = Annotated[Path | None, Parameter(help="A list of models, each with its recordings.")]
SpeakerManifest = Annotated[
    Path | None, Parameter(help="The corpus that names the key's speakers. Without it, its target trials link the ids.")
]
Unbounded = Annotated[
    bool, Parameter(help="Do not hold the ratios to their bounds, where they tie. For ranking, plots and fusion.")
]
Closest = Annotated[int, Parameter(help="How many of the highest cohort scores normalise each id.")]
RATIOS = "natural-log likelihood ratios"


def trials(
    manifest: Path,
    /,
    *,
    output: Output,
    recordings: int = 1,
    splits: int | None = None,
    background: float = 0.0,
    most: int = 200_000,
    seed: int = 0,
) -> None:
    """Make a labelled trial list, and splits of the speakers, from a corpus.

    Parameters
    ----------
    manifest
        The recordings, with their speakers: a manifest, or a speaker, LibriSpeech or Kaldi folder.
    output
        A file for the trials, or a folder. Any other list is written beside them.
    recordings
        How many recordings, each from another session, make an enrolment.
    splits
        Deal the speakers into this many splits, and keep each trial within one.
    background
        The share of the speakers to keep out of the trials, in a manifest for training.
    most
        The most trials. Past it, they are sampled.
    seed
        For the splits and the sample.
    """
    from idiophone.api.score import make_trials

    plan = make_trials(manifest, n_recordings=recordings, n_splits=splits, background=background, most=most, seed=seed)
    warn(plan.warnings)
    files = plan.files(output).values()
    plan.write(output)
    n_targets = 0 if plan.trials.targets is None else int(plan.trials.targets.sum())
    tell(f"Wrote {len(plan.trials):,} trials, {n_targets:,} of them targets: {', '.join(map(str, files))}")


def score(
    manifest: Path,
    trials: Path,
    /,
    *,
    output: Output,
    model: ModelFolder = None,
    system: str | None = None,
    enrolments: Enrolments = None,
    unbounded: Unbounded = False,
    scheduler: Scheduler = None,
    scratch: Path | None = None,
) -> None:
    """Score a list of trials, as calibrated natural-log likelihood ratios.

    Parameters
    ----------
    manifest
        The recordings: a manifest, or a speaker, LibriSpeech or Kaldi folder.
    trials
        Lines of `enrolment-id test-id`. An enrolment id is a recording, a speaker or a model.
    output
        Where to write lines of `enrolment-id test-id score`.
    system
        Score with this system alone, instead of the fusion of them all.
    scratch
        A folder for statistics that a cluster shares or that do not fit in memory. Nothing stays in it. By default it
        is the current folder with a scheduler, and the system's place for temporary files without.
    """
    import numpy as np

    from idiophone.api.inputs import inputs_of
    from idiophone.api.score import score
    from idiophone.core.files import check_output_files
    from idiophone.io.corpus import read_corpus
    from idiophone.io.trials import write_scores

    recordings = read_corpus(manifest)
    check_output_files([output], [trials, enrolments, *inputs_of(recordings)])
    result = score(
        recordings,
        trials,
        model=model,
        system=system,
        enrolments=enrolments,
        unbounded=unbounded,
        scheduler=scheduler,
        scratch=scratch,
    )
    warn(result.warnings)
    if (n_missing := int(np.isnan(result.scores).sum())) < len(result.scores):
        write_scores(output, result.trials, result.scores)
        _tell_written(result, output, "unbounded " * unbounded + RATIOS, n_missing)
    raise_failures(result.failures, 2, f"{n_missing} of {len(result.scores)} trials have no score")


def _tell_written(result: "ScoredTrials", output: Path, what: str, n_missing: int = 0) -> None:
    """Say what a score file holds, since other programs would stumble on a header in it."""
    tell(f"Wrote {len(result.scores) - n_missing:,} {what} to {output}")
    if result.n_bounded:
        tell(f"{result.n_bounded:,} of them are held to a bound, and tie there. To rank or fuse them, use --unbounded.")


def cosine(
    embeddings: Path,
    trials: Path,
    /,
    *,
    output: Output,
    enrolments: Enrolments = None,
    cohort: Path | None = None,
    closest: Closest = 200,
) -> None:
    """Score a list of trials by the cosine of another program's embeddings.

    Parameters
    ----------
    embeddings
        A vector for each id: a NumPy .npz file, a Kaldi .ark file, or lines of an id and its numbers.
    trials
        Lines of `enrolment-id test-id`.
    output
        Where to write lines of `enrolment-id test-id score`.
    cohort
        Other speakers' embeddings. Their mean is subtracted, and the scores get adaptive s-norm.
    """
    from idiophone.api.outside import cosine

    result = cosine(embeddings, trials, output, enrolments=enrolments, cohort=cohort, n_closest=closest)
    warn(result.warnings)
    _tell_written(result, output, "normalised " * bool(cohort) + "cosines, which are not likelihood ratios,")


def normalise(
    scores: Path, /, *, output: Output, z_norm: Path | None = None, t_norm: Path | None = None, closest: Closest = 200
) -> None:
    """Normalise another program's scores by a cohort's: z-norm, t-norm, or with both files s-norm.

    Parameters
    ----------
    scores
        Lines of `enrolment-id test-id score`.
    output
        Where to write the same lines with normalised scores.
    z_norm
        Lines of `enrolment-id cohort-id score`.
    t_norm
        Lines of `cohort-id test-id score`.
    """
    from idiophone.api.outside import normalise

    result = normalise(scores, output, z_norm=z_norm, t_norm=t_norm, n_closest=closest)
    warn(result.warnings)
    _tell_written(result, output, "normalised scores, which are not likelihood ratios,")


def fuse(
    *scores: Path,
    key: Path,
    output: Output,
    training: list[Path] | None = None,
    manifest: SpeakerManifest = None,
    enrolments: Enrolments = None,
    unbounded: Unbounded = False,
) -> None:
    """Calibrate any program's scores, or fuse several, into natural-log likelihood ratios.

    Parameters
    ----------
    scores
        A file of `enrolment-id test-id score` lines for each system, all with the same trials.
    key
        The labelled trials to fit on. Any that is also in the output is fused without its own two speakers.
    output
        Where to write lines of `enrolment-id test-id score`.
    training
        The scores of the key's trials, if they are in other files. Give this once for each system, in order.
    """
    from idiophone.api.outside import fuse

    result = fuse(
        scores, key, output, training=training or (), manifest=manifest, enrolments=enrolments, unbounded=unbounded
    )
    warn(result.warnings)
    _tell_written(result, output, "unbounded " * unbounded + RATIOS)


def evaluate(
    *files: Path,
    json: bool = False,
    report: Path | None = None,
    allow_missing: bool = False,
    miss_cost: float = 10.0,
    false_accept_cost: float = 1.0,
    target_prior: float = 0.01,
    intervals: bool = False,
    manifest: SpeakerManifest = None,
    enrolments: Enrolments = None,
    resamples: int = 1000,
) -> None:
    """Measure EER, detection costs and Cllr, and compare systems: evaluate SCORES... KEY.

    Parameters
    ----------
    files
        One or more files of `enrolment-id test-id score` lines, then a key of `enrolment-id test-id target|nontarget`
        lines. Actual DCF and Cllr read scores as natural-log likelihood ratios. Each file is compared with the first.
    json
        Print JSON, with rates as fractions.
    report
        Also write an HTML page with plots.
    allow_missing
        Leave out the key's trials that have no score, and say how many.
    miss_cost
        The cost of rejecting the same speaker.
    false_accept_cost
        The cost of accepting a different speaker.
    target_prior
        The share of same-speaker trials that the detection costs assume.
    intervals
        Give 95% intervals for a single file too. Several files, or a manifest, always get them.
    resamples
        How often to resample the speakers for an interval.
    """
    from idiophone.api.evaluate import evaluate
    from idiophone.metrics.detection import Costs
    from idiophone.report.evaluation import calibration_warning, calibration_warnings, evaluation_json, measures_text

    if len(files) < 2:
        raise InputError("evaluate needs a score file and then a key")
    (*scores, key), costs = files, Costs(miss_cost, false_accept_cost, target_prior)
    if len(scores) == 1 and not (intervals or manifest or enrolments):
        measures = evaluate(scores[0], key, report=report, allow_missing=allow_missing, costs=costs)
        warn(measures.warnings)
        show(evaluation_json(measures) if json else measures_text(measures))
        warn(filter(None, [calibration_warning(measures)]))
        return
    result = evaluate(
        scores,
        key,
        report=report,
        allow_missing=allow_missing,
        costs=costs,
        manifest=manifest,
        enrolments=enrolments,
        n_resamples=resamples,
    )
    warn(result.warnings)
    show(evaluation_json(result) if json else result)
    warn(calibration_warnings(result))


def experiment(
    recipe: Path, /, *, output: Output, data: Path | None = None, cache: Path | None = None, scheduler: Scheduler = None
) -> None:
    """Train, score, fuse and measure the systems in a recipe. An interrupted run goes on where it stopped.

    Parameters
    ----------
    recipe
        A TOML file that names the data, the systems and the comparisons.
    output
        The folder for the score files, the tables and `report.html`.
    data
        The folder of the manifests and trial lists, in place of the recipe's.
    cache
        Where to keep finished stages, which experiments can share. Without it, they go in the output folder.
    """
    from idiophone.api.experiment import experiment
    from idiophone.report.experiment import PAGE, results_text

    result = experiment(recipe, output, data=data, cache=cache, scheduler=scheduler)
    warn(result.warnings)
    show(results_text(result))
    tell(f"Wrote {output / PAGE}, with the tables and score files beside it")
    raise_failures(result.failures, 2, "the figures leave them out")
