"""Who is tested, who is background and which trials there are: all checked before any audio is decoded."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from idiophone.core.errors import InputError
from idiophone.core.records import Recording
from idiophone.core.terminal import track
from idiophone.core.workers import thread_map
from idiophone.corpus.protocol import (
    MAX_TRIALS,
    given_splits,
    halves_of,
    in_turn,
    make_splits,
    make_trial_list,
    shared_seconds,
)
from idiophone.corpus.sessions import session_name, sessions_of
from idiophone.experiments.recipe import Condition, ExperimentRecipe
from idiophone.experiments.segments import content_hash
from idiophone.io.corpus import read_corpus
from idiophone.io.text import located, some
from idiophone.io.trials import Trials, clip_infinite, join_scores, read_enrolments, read_trials, resolve_trials

MAX_SHARED_SECONDS = 1.0  # of sound that a background row and a tested one may both hold


@dataclass(frozen=True, eq=False)
class TrialList:
    """One condition's trials."""

    trials: Trials
    targets: np.ndarray  # (n_trials,) bool
    enrolled: list[list[Recording]]  # for each enrolment id
    tests: list[Recording]  # for each test id
    outside: Mapping[str, np.ndarray]  # (n_trials,) scores of systems that the experiment does not train

    @property
    def speakers(self) -> np.ndarray:
        """(2, n_trials) the names of each trial's enrolled and tested speakers."""
        enrolled = np.array([str(group[0].speaker) for group in self.enrolled])[self.trials.enrolments]
        return np.array([enrolled, np.array([str(row.speaker) for row in self.tests])[self.trials.tests]])

    def recordings(self, trials: np.ndarray | slice = slice(None)) -> list[Recording]:
        enrolled = [row for index in np.unique(self.trials.enrolments[trials]) for row in self.enrolled[index]]
        return [*enrolled, *(self.tests[index] for index in np.unique(self.trials.tests[trials]))]

    def select(self, kept: np.ndarray) -> "TrialList":
        outside = {name: scores[kept] for name, scores in self.outside.items()}
        return replace(self, trials=self.trials.select(kept), targets=self.targets[kept], outside=outside)

    def enrols(self, speakers: Iterable[str]) -> np.ndarray:
        """Test whether each trial's enrolled speaker is one of these: (n_trials,)."""
        return np.isin(self.speakers[0], list(speakers))


@dataclass(frozen=True, eq=False)
class Part:
    """Enrolled speakers whose trials are scored by systems that were trained on one background."""

    speakers: set[str]
    background: list[Recording]
    cohort: list[Recording]


@dataclass(frozen=True, eq=False)
class Design:
    """An experiment's trials, the splits of their speakers, and the backgrounds that they are scored from."""

    lists: dict[str, TrialList]  # by condition
    splits: dict[str, int]  # by speaker, from 0
    parts: list[Part]

    @property
    def recordings(self) -> list[Recording]:
        trained = [row for part in self.parts for row in (*part.background, *part.cohort)]
        return list(dict.fromkeys([*trained, *(r for listed in self.lists.values() for r in listed.recordings())]))


def read_design(recipe: ExperimentRecipe) -> Design:
    """Read a recipe's corpora and lists, and refuse any leak between the background and the trials."""
    data, corpus = recipe.data, str(recipe.path(recipe.data.evaluation))
    evaluation = _read_labelled(recipe.path(data.evaluation))
    splits = given_splits(evaluation, corpus) or make_splits(evaluation, recipe.fusion.n_splits, corpus, recipe.seed)
    folds = splits if data.rotate else halves_of(splits)
    rotating = data.rotate or data.background is None
    groups = folds if rotating or recipe.fusion.round_robin == "halves" else None
    lists = {name: _trial_list(recipe, condition, evaluation, groups) for name, condition in recipe.conditions.items()}
    cohort = _read_labelled(recipe.path(data.cohort)) if data.cohort else None
    if not recipe.systems:
        return Design(lists, splits, [])
    background = _read_labelled(recipe.path(data.background)) if data.background else []
    if rotating:
        parts = [
            _fold(recipe, evaluation, lists, folds, fold, background, cohort) for fold in sorted({*folds.values()})
        ]
    else:
        parts = [Part(set(splits), background, cohort or background)]
    for part in parts:
        tested = [r for listed in lists.values() for r in listed.recordings(listed.enrols(part.speakers))]
        borrowed = part.background[len(background) :]
        for name, trained in ((data.background, background), (data.evaluation, borrowed), (data.cohort, cohort)):
            if name and trained:
                with located(recipe.path(name)):
                    _refuse_overlap(trained, tested)
    return Design(lists, splits, parts)


def _read_labelled(path: Path) -> list[Recording]:
    recordings = read_corpus(path)
    sessions_of(recordings, str(path))  # refuses rows with no speaker
    return recordings


def _fold(
    recipe: ExperimentRecipe,
    evaluation: Sequence[Recording],
    lists: Mapping[str, TrialList],
    folds: Mapping[str, int],
    fold: int,
    outsiders: Sequence[Recording],
    cohort: list[Recording] | None,
) -> Part:
    """Make one fold a part. Its background is the `outsiders` and the other folds, less any impostor in this one."""
    own = {speaker for speaker in folds if folds[speaker] == fold}
    met = own.union(*(listed.speakers[1][listed.enrols(own)].tolist() for listed in lists.values()))
    background = [*outsiders, *(row for row in evaluation if row.speaker not in met)]
    if len({row.speaker for row in background}) < 2:
        raise InputError(
            f"{recipe.where}: the trials leave no speakers to train on: give [data] a `background`, or keep each "
            f"trial within {'one' if recipe.data.rotate else 'one half'} of the splits"
        )
    return Part(own, background, cohort or background)


def _refuse_overlap(trained: Sequence[Recording], tested: Sequence[Recording]) -> None:
    if shared := sorted({str(row.speaker) for row in trained} & {row.speaker for row in tested}):
        raise InputError(
            f"{len(shared)} of its speakers are also in the trials, which would flatter every figure: {some(shared)}. "
            "Remove them, or rename them if they are other people"
        )
    paths = [path for path in dict.fromkeys(row.path for row in (*trained, *tested)) if path.is_file()]
    contents = dict(zip(paths, track(thread_map(content_hash, paths), "Hashing audio", len(paths)), strict=True))
    by_content: dict[str, list[Recording]] = {}
    for row in dict.fromkeys(tested):
        by_content.setdefault(contents.get(row.path, str(row.path)), []).append(row)
    for row in trained:
        for other in by_content.get(contents.get(row.path, ""), []):
            if shared_seconds(row, other) > MAX_SHARED_SECONDS:
                raise InputError(f"its recording {row.id!r} is the same audio as {other.id!r} in the trials")


def _trial_list(
    recipe: ExperimentRecipe, condition: Condition, evaluation: Sequence[Recording], groups: Mapping[str, int] | None
) -> TrialList:
    where = recipe.path(condition.trials or recipe.data.evaluation)
    if condition.all_sessions:
        trials, models = leave_one_session_out(evaluation, str(where), groups, recipe.seed)
    elif condition.trials is None:
        size = condition.n_recordings or 1
        trials, models = make_trial_list(evaluation, str(where), n_recordings=size, groups=groups, seed=recipe.seed)
    else:
        trials = read_trials(where)
        models = read_enrolments(recipe.path(condition.enrolments)) if condition.enrolments else {}
    table = join_scores(trials, where, [recipe.path(file) for file in condition.outside.values()])[1]
    outside = dict(zip(condition.outside, clip_infinite(table).T, strict=True))
    with located(where):
        enrolled, tests = resolve_trials(trials, evaluation, models)
        enrolled = [group[: condition.n_recordings] for group in enrolled]
        listed = TrialList(trials, np.zeros(len(trials), bool), enrolled, tests, outside)
        targets = np.equal(*listed.speakers)
        _check_trials(listed, targets)
    first_of_each = np.sort(np.unique(_pair_numbers(trials.enrolments, trials.tests), return_index=True)[1])
    return replace(listed, trials=replace(trials, targets=targets), targets=targets).select(first_of_each)


def leave_one_session_out(
    recordings: Sequence[Recording], corpus: str, groups: Mapping[str, int] | None, seed: int
) -> tuple[Trials, dict[str, list[str]]]:
    """Make trials in which each session's rows are tested against all the speaker's other sessions, and those models.

    Non-targets are of the same sex and the same one of the `groups`. They are sampled if there would be too many.
    """
    sessions, rng = sessions_of(recordings, corpus), np.random.default_rng(seed)
    rows = [row for session in sessions for row in session.recordings]
    owners = np.repeat(np.arange(len(sessions)), [len(session.recordings) for session in sessions])
    speakers, sexes = np.array([str(row.speaker) for row in rows]), np.array([row.sex or "" for row in rows])
    circles = np.array([groups[speaker] if groups else 0 for speaker in speakers])
    models, tests = {}, []
    for number, first in enumerate(np.unique(owners, return_index=True)[1]):
        same, held_out = speakers == speakers[first], owners == number
        if (same & ~held_out).any():
            enrolled = [rows[index] for index in np.flatnonzero(same & ~held_out)]
            # Sessions take turns, so that the first so many recordings or seconds are from them all.
            models[f"{speakers[first]}+model{number + 1}"] = [row.id for row in in_turn(enrolled, session_name)]
            alike = (sexes == sexes[first]) | (sexes == "") | (sexes[first] == "")
            others = rng.permutation(np.flatnonzero(~same & alike & (circles == circles[first])))
            tests.append(np.sort(np.r_[np.flatnonzero(held_out), others[: max(MAX_TRIALS // len(sessions), 1)]]))
    if not models:
        raise InputError(f"{corpus}: makes no target trial: that needs a speaker with 2 sessions")
    used, tested = np.unique(np.concatenate(tests), return_inverse=True)
    enrolments = np.repeat(np.arange(len(models)), list(map(len, tests)))
    return Trials(list(models), [rows[index].id for index in used], enrolments, tested), models


def _check_trials(listed: TrialList, targets: np.ndarray) -> None:
    trials = listed.trials
    groups = zip(trials.enrolment_ids, listed.enrolled, strict=True)
    if mixed := [name for name, group in groups if len({row.speaker for row in group}) > 1]:
        raise InputError(f"an enrolment must be of one speaker, unlike {some(mixed)}")
    if trials.targets is not None and (wrong := trials.targets != targets).any():
        raise InputError(f"the labels disagree with the manifest's speakers in {_named(trials, wrong)}")
    if targets.all() or not targets.any():
        raise InputError("measuring errors needs both target and non-target trials")
    sessions = [{session_name(row) for row in group} for group in listed.enrolled]
    within = np.zeros(len(trials), bool)
    for trial in np.flatnonzero(targets):
        test = listed.tests[trials.tests[trial]]
        within[trial] = session_name(test) in sessions[trials.enrolments[trial]]
    if within.any():
        raise InputError(
            f"a target trial within one session flatters every figure, and there are {_named(trials, within)}. "
            "Remove them, or correct the manifest's session column"
        )


def _named(trials: Trials, chosen: np.ndarray) -> str:
    pairs = zip(trials.enrolments[chosen][:5], trials.tests[chosen][:5], strict=True)
    names = [f"{trials.enrolment_ids[first]} {trials.test_ids[second]}" for first, second in pairs]
    return f"{chosen.sum():,} of the trials: {some(names, int(chosen.sum()))}"


def _pair_numbers(enrolments: np.ndarray, tests: np.ndarray) -> np.ndarray:
    return (enrolments.astype(np.int64) + 1) * 2**32 + tests + 1
