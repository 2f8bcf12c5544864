"""An experiment's score files, CSV tables, plots and page."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np
from markupsafe import Markup

from idiophone.experiments.recipe import ExperimentRecipe, Plot
from idiophone.experiments.results import Measured
from idiophone.experiments.run import Experiment
from idiophone.io.table import write_table
from idiophone.io.trials import write_scores, write_trials
from idiophone.metrics.curves import det_curve
from idiophone.metrics.detection import DEFAULT_COSTS
from idiophone.report.evaluation import interval_text, table_text, verdict_text
from idiophone.report.page import write_page
from idiophone.report.plots import COLOURS, DASHES, GREY, det_plot, new_plot, to_svg

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

Row = Sequence[object]
PAGE = "report.html"
TABLES = ("results", "comparisons", "phones", "models", "splits")
FACTS = ("background tokens", "dimensions", "components", "retained energy")

CaptionedPlot = tuple[str, Markup]
MAX_CURVES = 5
MAX_PHONE_PLOTS = 4
MAX_LABELS = 60


def output_files(recipe: ExperimentRecipe, folder: Path) -> list[Path]:
    """List every file that `write_experiment` will write."""
    keys = [_key_file(folder, condition) for condition in recipe.conditions]
    scores = [_score_file(folder, condition, name) for condition in recipe.conditions for name in recipe.results]
    return [folder / PAGE, *(folder / f"{name}.csv" for name in TABLES), *keys, *scores]


def _key_file(folder: Path, condition: str) -> Path:
    return folder / "keys" / f"{condition}.txt"


def _score_file(folder: Path, condition: str, result: str) -> Path:
    return folder / "scores" / condition / f"{result}.txt"


def write_experiment(experiment: Experiment, folder: Path) -> None:
    """Write the keys, the score files, the tables and the page."""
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
    yield "condition", "result", "inputs", *_bounded("eer", "min_dcf"), "targets", "nontargets", "unnormalised_min_dcf"
    for condition, results in experiment.results.items():
        targets = experiment.lists[condition].targets
        for name, result in results.items():
            figures = *astuple(result.eer), *astuple(result.min_dcf)
            unnormalised = result.min_dcf.estimate * DEFAULT_COSTS.normaliser
            yield condition, name, result.n_inputs, *figures, targets.sum(), (~targets).sum(), unnormalised


def _comparisons(experiment: Experiment) -> Iterator[Row]:
    ratios = _bounded("eer_ratio", "min_dcf_ratio")
    ends = "published_eer_ratio", "verdict", "undecided_because"
    yield "condition", "first", "second", "first_eer", "second_eer", *ratios, *ends
    for contrast in experiment.contrasts:
        names, published = (contrast.comparison.first, contrast.comparison.second), contrast.comparison.published
        eers = [experiment.results[contrast.condition][name].eer.estimate for name in names]
        figures = (
            *astuple(contrast.eer_ratio),
            *astuple(contrast.min_dcf_ratio),
            published and published[0] / published[1],
        )
        yield contrast.condition, *names, *eers, *figures, contrast.verdict, "; ".join(contrast.undecided_because)


def _phones(experiment: Experiment) -> Iterator[Row]:
    yield "condition", "result", "phone", "eer", "min_dcf"
    for condition, results in experiment.results.items():
        for name, result in results.items():
            yield from ((condition, name, column, *figures) for column, figures in result.by_column.items())


def _models(experiment: Experiment) -> Iterator[Row]:
    yield "system", "phone", *(heading.replace(" ", "_") for heading in FACTS)
    for name, columns in experiment.facts.items():
        yield from ((name, column, *map(facts.get, FACTS)) for column, facts in columns.items())


def _splits(experiment: Experiment) -> Iterator[Row]:
    yield "speaker", "split"
    yield from ((speaker, split + 1) for speaker, split in sorted(experiment.splits.items()))


def results_text(experiment: Experiment) -> str:
    """Format the EER and minimum DCF of every result, and any comparisons, as tables for the terminal."""
    rows = [("Condition", "Result", "EER % (95% interval)", "Minimum DCF, normalised")]
    for condition, results in experiment.results.items():
        rows += [(condition, n, interval_text(m.eer, 100), interval_text(m.min_dcf, 1, 3)) for n, m in results.items()]
    compared = [("Condition", "First / second", "EER ratio", "Verdict")]
    for own in experiment.contrasts:
        names, verdict = f"{own.comparison.first} / {own.comparison.second}", own.verdict
        compared.append(
            (own.condition, names, interval_text(own.eer_ratio), verdict_text(verdict, own.undecided_because))
        )
    return "\n\n".join(table_text(table) for table in (rows, compared) if len(table) > 1)


def _grids(values: Mapping[str, Mapping[str, str]]) -> list[tuple[list[str], list[list[str]]]]:
    """Arrange cells, given by name and then by column, as one table for each set of names with the same columns."""
    groups: list[tuple[dict[str, None], list[str]]] = []
    for name, cells in values.items():
        group = next((group for group in groups if cells.keys() <= group[0].keys()), None)
        if group is None:
            groups.append(group := (dict.fromkeys(cells), []))
        group[1].append(name)
    return [
        (names, [[column, *(values[name].get(column, "") for name in names)] for column in columns])
        for columns, names in groups
    ]


def _phone_tables(experiment: Experiment) -> Iterator[tuple[str, list[tuple[list[str], list[list[str]]]]]]:
    for condition, results in experiment.results.items():
        for place, (figure, form) in enumerate([("EER", "{:.1%}"), ("Minimum DCF", "{:.3f}")]):
            cells = {n: {c: form.format(v[place]) for c, v in m.by_column.items()} for n, m in results.items()}
            yield f"{figure}: {condition}", _grids({name: row for name, row in cells.items() if row})
    for heading, form in zip(FACTS, ("{:,}", "{}", "{}", "{:.1%}"), strict=True):
        cells = {
            name: {column: form.format(facts[heading]) for column, facts in columns.items() if heading in facts}
            for name, columns in experiment.facts.items()
        }
        yield heading.capitalize(), _grids({name: row for name, row in cells.items() if len(row) > 1})


def _write_page(experiment: Experiment, path: Path) -> None:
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
        verdict=verdict_text,
        plots=list(_recipe_plots(experiment)),
        phone_plots=list(_phone_plots(experiment)),
        phone_tables=[(title, grids) for title, grids in _phone_tables(experiment) if grids],
        settings=msgspec.json.format(msgspec.json.encode(settings | {"systems": systems}), indent=1).decode(),
    )


def _recipe_plots(experiment: Experiment) -> Iterator[CaptionedPlot]:
    """Draw the recipe's plots, or else a DET curve for every result, and its EER in each condition."""
    recipe, names = experiment.recipe, tuple(experiment.recipe.results)
    groups = [names[first : first + MAX_CURVES] for first in range(0, len(names), MAX_CURVES)]
    defaults = [Plot("DET curves", group) for group in groups]
    defaults += [Plot("EER in each condition", group, "conditions") for group in groups if len(recipe.conditions) > 1]
    for plot in recipe.plots or defaults:
        if plot.kind == "conditions":
            yield plot.title, _conditions_plot(experiment, plot.results)
            continue
        for condition in recipe.conditions_of(plot):
            results = {name: experiment.results[condition][name] for name in plot.results}
            title = f"{plot.title}: {condition}" if len(recipe.conditions) > 1 else plot.title
            if plot.kind == "best":
                yield title, _best_plot(experiment, results)
            else:
                targets = experiment.lists[condition].targets
                yield title, det_plot({name: det_curve(result.scores, targets) for name, result in results.items()})


def _eers_with_bars(axes: "Axes", places: Sequence[float], results: Sequence[Measured], style: int) -> "Line2D":
    eers, lower, upper = 100 * np.array([(m.eer.estimate, m.eer.lower, m.eer.upper) for m in results]).T
    colour = COLOURS[style % len(COLOURS)]
    axes.vlines(places, lower, upper, color=colour, linewidth=0.8, alpha=0.6)
    return axes.plot(places, eers, DASHES[style % len(DASHES)], marker="o", markersize=4, color=colour)[0]


def _conditions_plot(experiment: Experiment, names: Sequence[str]) -> Markup:
    figure, axes = new_plot("Condition", "EER (%), with 95% interval")
    places = np.arange(len(experiment.results))
    lines = [
        _eers_with_bars(
            axes, list(places + 0.04 * (style - len(names) / 2)), [r[name] for r in experiment.results.values()], style
        )
        for style, name in enumerate(names)
    ]
    axes.set_xticks(places, list(experiment.results))
    axes.set_ylim(bottom=0)
    axes.legend(lines, names, fontsize=9)
    return to_svg(figure, "EER in each condition")


def _best_plot(experiment: Experiment, results: Mapping[str, Measured]) -> Markup:
    """Plot EER against the number of phones fused, for each set of systems. A system of one column is a level line."""
    figure, axes = new_plot("Best phones fused", "EER (%), with 95% interval")
    families: dict[tuple[str, ...], list[Measured]] = {}
    for name, measured in results.items():
        families.setdefault(experiment.recipe.results[name].systems, []).append(measured)
    lines = []
    for style, members in enumerate(families.values()):
        members.sort(key=lambda member: member.n_inputs)
        if members[-1].n_inputs == 1:
            level, colour = 100 * members[0].eer.estimate, COLOURS[style % len(COLOURS)]
            lines.append(axes.axhline(level, color=colour, linestyle=DASHES[1]))
        else:
            lines.append(_eers_with_bars(axes, [member.n_inputs for member in members], members, style))
    axes.set(xlim=(0, None), ylim=(0, None))
    axes.legend(lines, [" + ".join(systems) for systems in families], fontsize=9)
    return to_svg(figure, "EER against the number of phones fused")


def _phone_plots(experiment: Experiment) -> Iterator[CaptionedPlot]:
    """Plot each phone's EER against its count, for the first system of each kind, in the last condition."""
    condition, results = list(experiment.results.items())[-1]
    firsts: dict[str, str] = {}
    for name, choice in experiment.recipe.systems.items():
        if results[name].by_column and all("background tokens" in facts for facts in experiment.facts[name].values()):
            firsts.setdefault(choice.kind, name)
    for name in list(firsts.values())[:MAX_PHONE_PLOTS]:
        points = {
            column: (max(experiment.facts[name][column]["background tokens"], 1), max(100 * eer, 0.1))
            for column, (eer, _) in results[name].by_column.items()
        }
        yield f"EER against how common a phone is: {name}, {condition}", _scatter(points)


def _scatter(points: Mapping[str, tuple[float, float]]) -> Markup:
    from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

    figure, axes = new_plot("Tokens in the background", "EER (%)")
    axes.loglog(*np.transpose(list(points.values())), ".", color=GREY, markersize=4)
    for label, point in points.items() if len(points) <= MAX_LABELS else ():
        axes.annotate(label, point, (2, 2), textcoords="offset points", fontsize=7, color=COLOURS[0])
    for axis, steps in ((axes.xaxis, (1, 3)), (axes.yaxis, (1, 1.5, 2, 3, 5, 7))):
        axis.set_major_locator(LogLocator(subs=steps))
        axis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        axis.set_minor_formatter(NullFormatter())
    return to_svg(figure, "Each phone's EER against its number of tokens")
