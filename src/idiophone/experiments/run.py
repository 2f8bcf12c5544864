"""A whole experiment: analyse, train, score, fuse and measure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from idiophone.core.arrays import Cache
from idiophone.core.errors import InputError
from idiophone.core.records import NoTruthValue, Recording, to_seconds
from idiophone.core.terminal import tell, track
from idiophone.core.workers import Workers
from idiophone.experiments.design import Design, Part, TrialList
from idiophone.experiments.recipe import ExperimentRecipe
from idiophone.experiments.results import ColumnScores, ConditionResults, Contrast, Measured
from idiophone.experiments.scoring import Enrolment, PartData, SystemRun, choose_cohort, model_scores
from idiophone.experiments.segments import AnalysisCache, Segment, SessionChannels, first_seconds, has_speech
from idiophone.features.fbank import Band
from idiophone.io.text import located, some
from idiophone.model.model import Model
from idiophone.phones.frontend import TooLittleSpeech

MAX_NARROW_SHARE = 0.1  # of the recordings, in an experiment that is run in the wide band
Facts = dict[str, dict[str, float]]  # by column, then by heading


@dataclass(frozen=True, eq=False)
class Experiment(NoTruthValue):
    """The scores and measures of an experiment, by condition."""

    _advice = "read its results, and its failures, which are empty if every recording was used"

    recipe: ExperimentRecipe
    lists: Mapping[str, TrialList]  # by condition: the trials that were scored
    splits: Mapping[str, int]
    column_scores: Mapping[str, Mapping[str, ColumnScores]]  # by condition, then by system
    results: Mapping[str, Mapping[str, Measured]]  # by condition, then by result
    contrasts: Sequence[Contrast]
    facts: Mapping[str, Facts]  # by system; of the first background where there are several
    summary: Mapping[str, str]  # what was trained on
    failures: Mapping[str, str]  # the cause, by recording id
    warnings: tuple[str, ...] = ()


@dataclass
class _Notes:
    """What the stages have to tell, as an `Experiment` holds it."""

    summary: dict[str, str] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def run_experiment(
    recipe: ExperimentRecipe, design: Design, model: Model, saved: Mapping[str, Model], cache: Cache, workers: Workers
) -> Experiment:
    """Train the systems in the recipe of `model`, which has no bands, and score with them and the `saved` models.

    Finished stages are kept in `cache`.
    """
    _check_phones(recipe, model)
    notes, channels = _Notes(), SessionChannels(recipe.data.simulated_channels, recipe.seed)
    lists, parts, facts = dict(design.lists), list[PartData](), {}
    for number, (name, own) in enumerate(saved.items(), 1):
        tell(f"Model {number} of {len(saved)}: {name}")
        system = recipe.models[name].system
        notes.summary[f"Model {name}"] = f"{own.name}, SHA-256 {own.digest[:16]}" + (
            f", {system} alone" if system else ""
        )
        for condition, listed in lists.items():
            found = model_scores(own, system, listed, recipe.conditions[condition].seconds, channels, cache, workers)
            notes.failures |= found.failures
            notes.warnings += found.warnings
            llrs = found.llrs[:, int(recipe.models[name].unbounded)]
            scored = replace(listed, outside={**listed.outside, name: llrs})
            lists[condition] = _selected(condition, scored, ~np.isnan(llrs), notes)
    if recipe.systems:
        analyses = AnalysisCache.of(model, cache, workers, channels)
        lists, parts = _prepare(recipe, replace(design, lists=lists), model, analyses, workers, notes)
    tables: dict[str, dict[str, ColumnScores]] = {condition: {} for condition in lists}
    for number, name in enumerate(recipe.systems, 1):
        tell(f"System {number} of {len(recipe.systems)}: {name}")
        with located(f"{recipe.where}: [systems.{name}]"):
            by_condition, facts[name] = _score_system(name, parts, lists, cache, workers)
        for condition, table in by_condition.items():
            tables[condition][name] = table
    results, contrasts = _measure(recipe, lists, design.splits, tables, cache)
    told = notes.summary, notes.failures, tuple(dict.fromkeys(notes.warnings))
    return Experiment(recipe, lists, design.splits, tables, results, contrasts, facts, *told)


def _measure(
    recipe: ExperimentRecipe,
    lists: Mapping[str, TrialList],
    splits: Mapping[str, int],
    tables: Mapping[str, Mapping[str, ColumnScores]],
    cache: Cache,
) -> tuple[dict[str, dict[str, Measured]], list[Contrast]]:
    results, contrasts = {}, []
    for condition, listed in lists.items():
        own = ConditionResults(recipe, condition, listed, splits, tables[condition], cache)
        names = track(recipe.results, f"Fusing and measuring {condition}", len(recipe.results))
        results[condition] = {name: own.measure(name) for name in names}
        wanted = [pair for pair in recipe.comparisons if condition in recipe.conditions_of(pair)]
        contrasts += [own.contrast(pair, results[condition]) for pair in track(wanted, "Comparing", len(wanted))]
    return results, contrasts


def _check_phones(recipe: ExperimentRecipe, model: Model) -> None:
    named = [*recipe.fusion.without, *(phone for result in recipe.results.values() for phone in result.phones)]
    only_phones = all(getattr(choice.settings, "unit", "phone") == "phone" for choice in recipe.systems.values())
    if only_phones and (unknown := [phone for phone in named if phone not in model.inventory]):
        raise InputError(f"{recipe.where}: there is no phone {some(unknown)} among {some(model.inventory, limit=60)}")


def _prepare(
    recipe: ExperimentRecipe, design: Design, model: Model, analyses: AnalysisCache, workers: Workers, notes: _Notes
) -> tuple[dict[str, TrialList], list[PartData]]:
    """Analyse the recordings. Return the trials whose recordings can be used, and the data of each part."""
    tested, errors = analyses.segments(
        (row for listed in design.lists.values() for row in listed.recordings()), workers
    )
    trained, others = replace(analyses, max_seconds=recipe.data.most_background_seconds).segments(
        (row for part in design.parts for row in (*part.background, *part.cohort)), workers
    )
    # As in `train`, a background recording with too little speech costs no trial, and is no failure.
    quiet = sorted(name for name, error in others.items() if isinstance(error, TooLittleSpeech) and name not in errors)
    notes.failures |= {name: str(error) for name, error in (errors | others).items() if name not in quiet}
    lists, enrolments = {}, {}
    for name, listed in design.lists.items():
        whole = [group if all(row in tested for row in group) else [] for group in listed.enrolled]
        seconds = recipe.conditions[name].seconds
        enrolments[name] = [first_seconds([tested[row] for row in group], seconds) for group in whole]
        lists[name] = _usable(name, listed, enrolments[name], tested, notes)
    narrow = [segment.quality.band == "narrow" for segment in (*tested.values(), *trained.values())]
    band: Band = recipe.data.band or ("narrow" if np.mean(narrow) > MAX_NARROW_SHARE else "wide")
    notes.summary["Band"] = f"{band}; {sum(narrow)} of {len(narrow)} recordings are telephone-band"
    if quiet:
        notes.summary["Left out"] = f"background recordings with too little speech: {some(quiet)}"
        notes.warnings.append(f"Left out {notes.summary['Left out']}")
    parts = []
    for part in design.parts:
        if not (background := [trained[row] for row in part.background if row in trained]):
            raise InputError(
                f"no background recording can be used: {some([*notes.failures.values(), *quiet], limit=3)}"
            )
        cohort = choose_cohort([trained[row] for row in part.cohort if row in trained], recipe.cohort, recipe.seed)
        chosen, models, tests, pairs = _trials_of(part, lists, enrolments, tested)
        if models:
            parts.append(PartData(model, band, background, cohort, models, tests, pairs, chosen))
            suffix = f" {len(parts)}" if len(design.parts) > 1 else ""
            notes.summary[f"Background{suffix}"] = _amount(background)
            notes.summary[f"Cohort{suffix}"] = _amount([segment for member in cohort for segment in member])
    return lists, parts


def _amount(segments: Sequence[Segment]) -> str:
    hours = to_seconds(sum(segment.n_speech_frames for segment in segments)) / 3600
    n_speakers = len({segment.recording.speaker for segment in segments})
    return f"{n_speakers} speakers, {len(segments)} recordings, {hours:.2f} h of speech"


def _usable(
    name: str, listed: TrialList, enrolments: Sequence[Enrolment], segments: Mapping[Recording, Segment], notes: _Notes
) -> TrialList:
    enrolled = np.array([has_speech(enrolment) for enrolment in enrolments])
    for index in np.flatnonzero(~enrolled):
        if all(row in segments for row in listed.enrolled[index]):
            notes.failures[listed.trials.enrolment_ids[index]] = f"too little speech in the seconds that {name} enrols"
    tested = np.array([row in segments for row in listed.tests])
    return _selected(name, listed, enrolled[listed.trials.enrolments] & tested[listed.trials.tests], notes)


def _selected(name: str, listed: TrialList, usable: np.ndarray, notes: _Notes) -> TrialList:
    kept = listed.select(usable)
    if kept.targets.all() or not kept.targets.any():
        raise InputError(f"too few recordings of {name} can be used: {some(notes.failures.values(), limit=3)}")
    return kept


def _trials_of(
    part: Part,
    lists: Mapping[str, TrialList],
    enrolments: Mapping[str, Sequence[Enrolment]],
    segments: Mapping[Recording, Segment],
) -> tuple[dict[str, np.ndarray], list[Enrolment], list[Segment], tuple[np.ndarray, np.ndarray]]:
    """Join every condition's trials into one list, so that a test is represented and normalised only once."""
    chosen = {name: np.flatnonzero(listed.enrols(part.speakers)) for name, listed in lists.items()}
    models: list[Enrolment] = []
    tests: dict[Recording, int] = {}
    enrolled, tested = [], []
    for name, listed in lists.items():
        used, places = np.unique(listed.trials.enrolments[chosen[name]], return_inverse=True)
        enrolled.append(len(models) + places)
        models += [enrolments[name][index] for index in used]
        used, places = np.unique(listed.trials.tests[chosen[name]], return_inverse=True)
        tested.append(np.array([tests.setdefault(listed.tests[index], len(tests)) for index in used], int)[places])
    return chosen, models, [segments[row] for row in tests], (np.concatenate(enrolled), np.concatenate(tested))


def _score_system(
    name: str, parts: Sequence[PartData], lists: Mapping[str, TrialList], cache: Cache, workers: Workers
) -> tuple[dict[str, ColumnScores], Facts]:
    """Score every condition. Backgrounds may model different words, and each scores 0 for those that it lacks."""
    found = []
    facts: Facts = {}
    for part in parts:
        with workers.scratch() as scratch:
            run = SystemRun(part, name, cache, scratch, workers)
            found.append((run.system.columns, run.scores(), part.trials))
        figures = run.facts()
        for place, column in enumerate(run.system.columns):
            facts.setdefault(column, {heading: values[place].item() for heading, values in figures.items()})
    columns = tuple(facts)
    tables = {key: np.zeros((len(listed.targets), len(columns)), np.float32) for key, listed in lists.items()}
    for own, scores, chosen in found:
        sizes = np.array([len(trials) for trials in chosen.values()])
        blocks, places = np.split(scores, sizes.cumsum()[:-1]), np.array([columns.index(column) for column in own])
        for (condition, trials), block in zip(chosen.items(), blocks, strict=True):
            tables[condition][np.ix_(trials, places)] = block
    return {condition: ColumnScores(columns, table) for condition, table in tables.items()}, facts
