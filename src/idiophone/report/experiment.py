"""An experiment's score files, CSV tables and page."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple
from pathlib import Path

import msgspec

from idiophone.experiments.recipe import ExperimentRecipe
from idiophone.experiments.run import Experiment
from idiophone.formats.table import write_table
from idiophone.formats.trials import write_scores, write_trials
from idiophone.measures.intervals import Interval
from idiophone.report.page import write_page

Row = Sequence[object]
PAGE = "report.html"
TABLES = ("results", "comparisons", "phones", "models", "splits")
FACTS = ("background tokens", "dimensions", "components", "retained energy")


def output_files(recipe: ExperimentRecipe, folder: Path) -> list[Path]:
    """Every file that `write_experiment` will write."""
    keys = [_key_file(folder, condition) for condition in recipe.conditions]
    scores = [_score_file(folder, condition, name) for condition in recipe.conditions for name in recipe.results]
    return [folder / PAGE, *(folder / f"{name}.csv" for name in TABLES), *keys, *scores]


def _key_file(folder: Path, condition: str) -> Path:
    return folder / "keys" / f"{condition}.txt"


def _score_file(folder: Path, condition: str, result: str) -> Path:
    return folder / "scores" / condition / f"{result}.txt"


def write_experiment(experiment: Experiment, folder: Path) -> None:
    for condition, listed in experiment.lists.items():
        write_trials(_key_file(folder, condition), listed.trials)
        for name, measured in experiment.results[condition].items():
            write_scores(_score_file(folder, condition, name), listed.trials, measured.scores)
    for name, rows in zip(TABLES, (_results, _comparisons, _phones, _models, _splits), strict=True):
        write_table(folder / f"{name}.csv", ([_cell(value) for value in row] for row in rows(experiment)), ",")
    _write_page(experiment, folder / PAGE)


def _cell(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else "" if value is None else str(value)


def _bounded(*figures: str) -> list[str]:
    return [figure + end for figure in figures for end in ("", "_lower", "_upper")]


def _results(experiment: Experiment) -> Iterator[Row]:
    yield "condition", "result", "inputs", *_bounded("eer", "min_dcf"), "targets", "nontargets"
    for condition, results in experiment.results.items():
        targets = experiment.lists[condition].targets
        for name, each in results.items():
            figures = *astuple(each.eer), *astuple(each.min_dcf)
            yield condition, name, each.n_inputs, *figures, targets.sum(), (~targets).sum()


def _comparisons(experiment: Experiment) -> Iterator[Row]:
    ratios = _bounded("eer_ratio", "min_dcf_ratio")
    yield "condition", "first", "second", "first_eer", "second_eer", *ratios, "published_eer_ratio", "verdict"
    for each in experiment.contrasts:
        names, published = (each.comparison.first, each.comparison.second), each.comparison.published
        eers = [experiment.results[each.condition][name].eer.estimate for name in names]
        figures = *astuple(each.eer_ratio), *astuple(each.min_dcf_ratio), published and published[0] / published[1]
        yield each.condition, *names, *eers, *figures, each.verdict


def _phones(experiment: Experiment) -> Iterator[Row]:
    yield "condition", "result", "phone", "eer", "min_dcf"
    for condition, results in experiment.results.items():
        for name, each in results.items():
            yield from ((condition, name, column, *figures) for column, figures in each.by_column.items())


def _models(experiment: Experiment) -> Iterator[Row]:
    yield "system", "phone", *(heading.replace(" ", "_") for heading in FACTS)
    for name, columns in experiment.facts.items():
        yield from ((name, column, *map(facts.get, FACTS)) for column, facts in columns.items())


def _splits(experiment: Experiment) -> Iterator[Row]:
    yield "speaker", "split"
    yield from ((speaker, split + 1) for speaker, split in sorted(experiment.splits.items()))


def interval_text(interval: Interval, scale: float = 1.0, digits: int = 2) -> str:
    estimate, lower, upper = (f"{scale * value:.{digits}f}" for value in astuple(interval))
    return f"{estimate} ({lower} to {upper})"


def results_text(experiment: Experiment) -> str:
    rows = [("Condition", "Result", "EER % (95% interval)", "Minimum DCF, unnormalised")]
    for condition, results in experiment.results.items():
        rows += [(condition, n, interval_text(m.eer, 100), interval_text(m.min_dcf, 1, 4)) for n, m in results.items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _grids(values: Mapping[str, Mapping[str, str]]) -> list[tuple[list[str], list[list[str]]]]:
    """Cells by name and then by column, as a table for each set of names that have the same columns."""
    groups: list[tuple[dict[str, None], list[str]]] = []
    for name, cells in values.items():
        group = next((each for each in groups if cells.keys() <= each[0].keys()), None)
        if group is None:
            groups.append(group := (dict.fromkeys(cells), []))
        group[1].append(name)
    return [
        (names, [[column, *(values[name].get(column, "") for name in names)] for column in columns])
        for columns, names in groups
    ]


def _phone_tables(experiment: Experiment) -> Iterator[tuple[str, list[tuple[list[str], list[list[str]]]]]]:
    for condition, results in experiment.results.items():
        for place, (figure, form) in enumerate([("EER", "{:.1%}"), ("Minimum DCF", "{:.4f}")]):
            cells = {n: {c: form.format(v[place]) for c, v in m.by_column.items()} for n, m in results.items()}
            yield f"{figure}: {condition}", _grids({name: each for name, each in cells.items() if each})
    for heading, form in zip(FACTS, ("{:,}", "{}", "{}", "{:.1%}"), strict=True):
        cells = {
            name: {column: form.format(facts[heading]) for column, facts in columns.items() if heading in facts}
            for name, columns in experiment.facts.items()
        }
        yield heading.capitalize(), _grids({name: each for name, each in cells.items() if len(each) > 1})


def _write_page(experiment: Experiment, path: Path) -> None:
    from idiophone.report import experiment_plots  # only a page pays for importing matplotlib

    recipe = experiment.recipe
    systems = {name: {"kind": c.kind, **msgspec.to_builtins(c.settings)} for name, c in recipe.systems.items()}
    settings = {key: getattr(recipe, key) for key in ("seed", "data", "cohort", "fusion", "conditions", "results")}
    write_page(
        "experiment.html",
        path,
        experiment=experiment,
        recipe=recipe,
        recipe_name=Path(recipe.where).name,
        interval=interval_text,
        plots=list(experiment_plots.asked_plots(experiment)),
        phone_plots=list(experiment_plots.phone_plots(experiment)),
        phone_tables=[(title, grids) for title, grids in _phone_tables(experiment) if grids],
        settings=msgspec.json.format(msgspec.json.encode(settings | {"systems": systems}), indent=1).decode(),
    )
