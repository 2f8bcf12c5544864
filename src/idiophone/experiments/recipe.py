"""The settings that `experiment` takes from a TOML file."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from idiophone.augmentation import Channel
from idiophone.backend.fusion import FusionKind
from idiophone.core.checks import Count, Positive, Settings, parse_settings
from idiophone.core.errors import InputError
from idiophone.core.files import PathLike
from idiophone.features.fbank import Band
from idiophone.io.selection import resolve_path
from idiophone.io.text import located, quoted, some
from idiophone.model.recipe import Aligner, SystemChoice, choose_system, read_toml
from idiophone.systems import system_class

SimulatedChannel = Channel | Literal["original"]
Names = Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
MODEL = "model"  # the kind of a system that is a whole saved model
_NAME = re.compile(r"\w([\w +.-]{0,78}\w)?")  # it will name a file


class Data(Settings, frozen=True):
    evaluation: str
    folder: str = "."  # where the other paths start, itself from the recipe's folder
    background: str | None = None  # unset, each half of the splits is the other's background
    rotate: bool = False  # each split is scored by systems trained on all the others, and on any background
    cohort: str | None = None  # unset, it is drawn from the background
    model: str | None = None  # whose networks are used; unset, the built-in model's
    alignment: Aligner = "phones"
    band: Band | None = None  # unset, narrow if over a tenth of the recordings are
    simulated_channels: tuple[SimulatedChannel, ...] = ()
    most_background_seconds: Positive | None = None  # of each recording


class SavedModel(Settings, frozen=True):
    folder: str | None = None  # unset, the built-in model
    system: str | None = None  # one of its systems, alone
    unbounded: bool = False


class Cohort(Settings, frozen=True):
    n_models: Annotated[int, msgspec.Meta(ge=2)] = 100
    n_recordings: Count = 1
    seconds: Positive | None = None


class FusionSettings(Settings, frozen=True):
    kind: FusionKind = "perceptron"
    n_splits: Annotated[int, msgspec.Meta(ge=2, le=50)] = 5  # unless the manifest has a split column
    round_robin: Literal["splits", "halves"] = "splits"
    without: tuple[str, ...] = ()  # phones that no fusion uses


class Condition(Settings, frozen=True):
    trials: str | None = None  # unset, they are made from the manifest
    enrolments: str | None = None
    all_sessions: bool = False  # made trials enrol every row of all a speaker's sessions but the one that is tested
    n_recordings: Count | None = None  # of an enrolment, the first so many
    seconds: Positive | None = None
    outside: dict[str, str] = {}  # noqa: RUF012 - score files, by the names that results use


class Result(Settings, frozen=True):
    systems: Names
    fusion: FusionKind | None = None  # unset, that of [fusion]
    best: Count | None = None  # of each system's phones
    phones: tuple[str, ...] = ()  # only these
    each_phone: bool = False  # also fuse the systems within each phone


class ResultPair(Settings, frozen=True):
    first: str
    second: str
    condition: str | None = None  # unset, each in turn
    published: tuple[Positive, Positive] | None = None  # their EERs elsewhere, in percent


class Plot(Settings, frozen=True):
    title: str
    results: Names
    kind: Literal["det", "best", "conditions"] = "det"
    condition: str | None = None  # unset, each in turn


class _File(Settings, frozen=True):
    data: Data
    systems: dict[str, dict[str, Any]] = {}  # noqa: RUF012
    title: str = "Experiment"
    seed: Annotated[int, msgspec.Meta(ge=0, le=2**31)] = 0
    n_resamples: Annotated[int, msgspec.Meta(ge=20, le=100_000)] = 1000
    every_system: dict[str, Any] = {}  # noqa: RUF012
    cohort: Cohort = Cohort()
    fusion: FusionSettings = FusionSettings()
    conditions: dict[str, dict[str, Any]] = {}  # noqa: RUF012
    results: dict[str, dict[str, Any]] = {}  # noqa: RUF012
    comparisons: tuple[ResultPair, ...] = ()
    plots: tuple[Plot, ...] = ()


@dataclass(frozen=True)
class ExperimentRecipe:
    """An experiment's settings, checked."""

    where: str  # what messages call it
    folder: Path
    title: str
    seed: int
    n_resamples: int
    data: Data
    cohort: Cohort
    fusion: FusionSettings
    systems: dict[str, SystemChoice]  # that it trains
    models: dict[str, SavedModel]
    conditions: dict[str, Condition]
    results: dict[str, Result]  # each system, model and outside file alone, and then the recipe's own
    comparisons: tuple[ResultPair, ...]
    plots: tuple[Plot, ...]

    def path(self, name: str) -> Path:
        return resolve_path(name, self.folder)

    def conditions_of(self, item: ResultPair | Plot) -> list[str]:
        return list(self.conditions) if item.condition is None else [item.condition]

    @property
    def inputs(self) -> list[Path]:
        lists = [name for c in self.conditions.values() for name in (c.trials, c.enrolments, *c.outside.values())]
        names = (self.data.evaluation, self.data.background, self.data.cohort, *lists)
        return [self.path(name) for name in names if name]


def read_experiment(path: PathLike, data_folder: PathLike | None = None) -> ExperimentRecipe:
    """Read a recipe, and check it throughout. `data_folder` takes the place of its `[data] folder`."""
    where = str(path)
    file = parse_settings(read_toml(path), _File, where)
    conditions = {
        name: parse_settings(table, Condition, f"{where}: [conditions.{name}]")
        for name, table in (file.conditions or {"all": {}}).items()
    }
    own = {name: parse_settings(table, Result, f"{where}: [results.{name}]") for name, table in file.results.items()}
    (systems, models), outside = (
        _systems(file, where),
        list(dict.fromkeys(n for c in conditions.values() for n in c.outside)),
    )
    with located(where):
        _check_names([*file.systems, *outside, *own])
        _check_names(conditions)
        if not file.systems and not outside:
            raise InputError("has no system: add a table such as [systems.gmm]")
        for name, condition in conditions.items():
            _check_known(outside, condition.outside, f"[conditions.{name}] has no outside scores")
            if condition.enrolments and not condition.trials:
                raise InputError(f"[conditions.{name}] has `enrolments`, and so needs `trials`")
            if condition.all_sessions and condition.trials:
                raise InputError(f"[conditions.{name}] has `all_sessions`, which makes its own trials: drop `trials`")
        for name, result in own.items():
            _check_known(result.systems, [*file.systems, *outside], f"[results.{name}] names no system")
        results = {name: Result((name,)) for name in (*file.systems, *outside)} | own
        _check_references(file, results, conditions)
        folder = resolve_path(file.data.folder, Path(path).parent) if data_folder is None else Path(data_folder)
    settings = (file.title, file.seed, file.n_resamples, file.data, file.cohort, file.fusion)
    return ExperimentRecipe(
        where, folder, *settings, systems, models, conditions, results, file.comparisons, file.plots
    )


def _systems(file: _File, where: str) -> tuple[dict[str, SystemChoice], dict[str, SavedModel]]:
    """Read the systems to train and the saved models. A key of `[every_system]` goes to each system that has it."""
    systems, models, unused = {}, {}, set(file.every_system)
    for name, table in file.systems.items():
        if (kind := str(table.get("kind", name))) == MODEL:
            own = {key: value for key, value in table.items() if key != "kind"}
            models[name] = parse_settings(own, SavedModel, f"{where}: [systems.{name}]")
            continue
        with located(where):
            known = system_class(kind).Settings.__struct_fields__
        shared = {key: value for key, value in file.every_system.items() if key in known}
        systems[name], unused = choose_system(name, shared | table, where), unused - set(shared)
    if unused:
        raise InputError(f"{where}: [every_system]: no system here has the setting {some(sorted(unused))}")
    return systems, models


def _check_names(names: Iterable[str]) -> None:
    taken = set()
    for name in names:
        if not _NAME.fullmatch(name):
            raise InputError(f"{quoted(name)} cannot name a file: use letters and digits, with any of ' +-._' inside")
        if name.casefold() in taken:
            raise InputError(f"the name {quoted(name)} is used twice")
        taken.add(name.casefold())


def _check_known(names: Iterable[str], known: Collection[str], problem: str) -> None:
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"{problem} called {some(unknown)}; it has {some(known, limit=40) or 'none'}")


def _check_references(file: _File, results: dict[str, Result], conditions: Collection[str]) -> None:
    for comparison in file.comparisons:
        _check_known([comparison.first, comparison.second], results, "[[comparisons]]: the recipe has no result")
    for plot in file.plots:
        _check_known(plot.results, results, "[[plots]]: the recipe has no result")
    items: list[ResultPair | Plot] = [*file.comparisons, *file.plots]
    _check_known([item.condition for item in items if item.condition], conditions, "the recipe has no condition")
