"""Making trial lists and splits from a corpus, and scoring them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from idiophone.api.inputs import files_of, inputs_of, read_recordings
from idiophone.core.checks import checked
from idiophone.core.cluster import open_workers
from idiophone.core.errors import InputError
from idiophone.core.files import PathLike, check_output_files, check_output_folder
from idiophone.core.records import NoTruthValue, Recording
from idiophone.corpus.protocol import MAX_TRIALS, choose_background, make_splits, make_trial_list, shared_seconds
from idiophone.corpus.scoring import score_recordings
from idiophone.io.corpus import metadata_warnings, write_manifest
from idiophone.io.table import write_table
from idiophone.io.text import located
from idiophone.io.trials import Trials, read_enrolments, read_trials, resolve_trials, write_trials
from idiophone.model.folder import load_model
from idiophone.model.model import Model
from idiophone.report.familiar import familiar_speakers, familiar_warnings


@dataclass(frozen=True, eq=False)
class TrialPlan:
    """A labelled trial list, with its enrolments and the recordings on each side of the split."""

    trials: Trials
    enrolments: dict[str, list[str]]  # each model's recordings; empty if every enrolment is one recording
    evaluation: list[Recording]  # with a "split" column if splits were asked for
    background: list[Recording]
    warnings: tuple[str, ...] = ()  # what the corpus leaves unstated

    @checked
    def files(self, output: PathLike) -> dict[str, Path]:
        """Say where `write` puts each list. A name with a suffix is the trial list's, and any other is a folder."""
        output = Path(output)
        is_file = bool(output.suffix) and not output.is_dir()
        stem = f"{output.stem}-" if is_file else ""
        folder = output.parent if is_file else output
        wanted = {
            "enrolments": bool(self.enrolments),
            "evaluation": not is_file or bool(self.background) or "split" in self.evaluation[0].columns,
            "background": bool(self.background),
        }
        others = {name: folder / f"{stem}{name}.tsv" for name in wanted if wanted[name]}
        return {"trials": output if is_file else folder / "trials.txt", **others}

    @checked
    def write(self, output: PathLike) -> None:
        """Write the trial list and any others, once it is known that none would replace an input or a recording."""
        files = self.files(output)
        check_output_files(files.values(), inputs_of([*self.evaluation, *self.background]))
        write_trials(files.pop("trials"), self.trials)
        if self.enrolments:
            rows = [(model, name) for model, names in self.enrolments.items() for name in names]
            write_table(files.pop("enrolments"), [("model", "segment"), *rows], "\t")
        for name, path in files.items():
            write_manifest(getattr(self, name), path)


@checked
def make_trials(
    corpus: PathLike | Sequence[Recording],
    *,
    n_recordings: int = 1,
    n_splits: int | None = None,
    background: float = 0.0,
    most: int = MAX_TRIALS,
    seed: int = 0,
) -> TrialPlan:
    """Make labelled trials in which a target crosses sessions and a non-target is never of the other sex.

    An enrolment has `n_recordings`, each from another session. With `n_splits`, the speakers are dealt into splits
    and each trial stays within one. `background` is a share of the speakers to keep out of the trials, for training.
    """
    if n_recordings < 1 or most < 2 or seed < 0 or (n_splits is not None and n_splits < 2):
        raise InputError("trials need at least 1 recording to enrol, 2 splits, 2 trials and a seed of 0 or more")
    if not 0 <= background < 1:
        raise InputError(f"the background's share of the speakers must be from 0 to under 1, not {background}")
    name, recordings = read_recordings(corpus)
    warnings = tuple(f"{name}: {sentence}" for sentence in metadata_warnings(recordings))
    kept_out = choose_background(recordings, background, name, seed)
    evaluation = [row for row in recordings if row.speaker not in kept_out]
    splits = make_splits(evaluation, n_splits, name, seed) if n_splits else {}
    if splits:
        evaluation = [replace(r, columns={**r.columns, "split": str(splits[str(r.speaker)] + 1)}) for r in evaluation]
    trials, models = make_trial_list(evaluation, name, n_recordings=n_recordings, groups=splits, most=most, seed=seed)
    return TrialPlan(trials, models, evaluation, [row for row in recordings if row.speaker in kept_out], warnings)


@dataclass(frozen=True, eq=False)
class ScoredTrials(NoTruthValue):
    """The score of each trial in a list, and the recordings that could not be used."""

    _advice = "read its scores, and its failures, which are empty if every trial was scored"

    trials: Trials
    scores: np.ndarray  # (n_trials,) from `score` and `fuse`, natural-log likelihood ratios; NaN if a recording failed
    failures: Mapping[str, str]  # the cause, by recording id
    warnings: tuple[str, ...] = ()
    n_bounded: int = 0  # scores that were held to a bound, where they tie


@checked
def score(
    corpus: PathLike | Sequence[Recording],
    trials: PathLike | Trials,
    *,
    model: PathLike | Model | None = None,
    system: str | None = None,
    enrolments: PathLike | None = None,
    unbounded: bool = False,
    scheduler: str | None = None,
    scratch: PathLike | None = None,
) -> ScoredTrials:
    """Score every trial as a natural-log likelihood ratio, going on past any recording that cannot be used.

    With `unbounded`, the ratios are not held to the model's bounds, so they never tie there. Use those to rank or fuse.
    `system` scores with that system alone. `enrolments` is a list of models, each with its recordings. `scheduler` is
    the address of a Dask scheduler, whose workers then do the work. `scratch` is a folder for statistics that those
    share or that do not fit in memory. Nothing stays in it. By default it is the current folder with a scheduler, and
    the system's place for temporary files without.
    """
    if scratch is not None:
        check_output_folder(scratch)
    loaded = load_model(model)
    loaded.system_names(system)
    listed = trials if isinstance(trials, Trials) else read_trials(trials)
    recordings, groups = read_recordings(corpus)[1], None if enrolments is None else read_enrolments(enrolments)
    with located("the trials" if isinstance(trials, Trials) else trials):
        enrolled, tests = resolve_trials(listed, recordings, groups)
    used = [*(row for group in enrolled for row in group), *tests]
    familiar = familiar_speakers(loaded, {row.speaker for row in used if row.speaker})
    enrolled, models, overlaps = _without_own_tests(listed, enrolled, tests)
    with open_workers(scheduler, None if scratch is None else Path(scratch), files_of(used)) as workers:
        found = score_recordings(loaded, system, enrolled, tests, (models, listed.tests), workers)
    warnings = (*familiar_warnings(loaded.name, familiar), *overlaps, *found.warnings, *loaded.advice)
    n_bounded = 0 if unbounded else int((np.abs(np.diff(found.llrs)) > 0).sum())
    return ScoredTrials(listed, found.llrs[:, int(unbounded)], found.failures, warnings, n_bounded)


def _without_own_tests(
    trials: Trials, enrolled: list[list[Recording]], tests: Sequence[Recording]
) -> tuple[list[list[Recording]], np.ndarray, list[str]]:
    """Keep each test from its own sound. Return the enrolments, (n_trials,) that of each trial, and any warnings.

    A speaker's rows usually include their tests. An enrolment with no other sound is left as the list has it.
    """
    places = {test.id: place for place, test in enumerate(tests)}
    inside = [n * len(tests) + places[row.id] for n, rows in enumerate(enrolled) for row in rows if row.id in places]
    chosen = np.flatnonzero(np.isin(trials.enrolments.astype(np.int64) * len(tests) + trials.tests, inside))
    groups, models = list(enrolled), trials.enrolments.astype(np.int64)
    for trial in chosen:
        if rest := [row for row in enrolled[models[trial]] if not _overlap(row, tests[trials.tests[trial]])]:
            models[trial] = len(groups)
            groups.append(rest)
    warnings = []
    if n_changed := len(groups) - len(enrolled):
        warnings.append(
            f"In {n_changed:,} of the trials the test is part of the enrolment, so it is scored against the rest."
        )
    if n_left := len(chosen) - n_changed:
        warnings.append(
            f"In {n_left:,} of the trials a recording meets only itself, which says nothing about who speaks."
        )
    return groups, models, warnings


def _overlap(first: Recording, second: Recording) -> bool:
    return first.path == second.path and shared_seconds(first, second) > 0
