"""An experiment's pictures, each with its caption."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from idiophone.experiments.recipe import Plot
from idiophone.experiments.results import Measured
from idiophone.experiments.run import Experiment
from idiophone.measures.curves import det_curve
from idiophone.model.model import batches
from idiophone.report.plots import COLOURS, DASHES, GREY, det_plot, new_plot, to_svg

Picture = tuple[str, Markup]
MOST_CURVES = 5
MOST_PHONE_PLOTS = 4
MOST_LABELS = 60


def asked_plots(experiment: Experiment) -> Iterator[Picture]:
    """The recipe's plots, or else a DET curve for every result, and its EER in each condition."""
    recipe, names = experiment.recipe, tuple(experiment.recipe.results)
    groups = [names[rows] for rows in batches(len(names), MOST_CURVES)]
    usual = [Plot("DET curves", group) for group in groups]
    usual += [Plot("EER in each condition", group, "conditions") for group in groups if len(recipe.conditions) > 1]
    for plot in recipe.plots or usual:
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
                yield title, det_plot({name: det_curve(each.scores, targets) for name, each in results.items()})


def _eers_with_bars(axes: Axes, places: Sequence[float], results: Sequence[Measured], style: int) -> Line2D:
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
    """A line for each set of systems against the phones that are fused, and a level for a system of one column."""
    figure, axes = new_plot("Best phones fused", "EER (%), with 95% interval")
    families: dict[tuple[str, ...], list[Measured]] = {}
    for name, measured in results.items():
        families.setdefault(experiment.recipe.results[name].systems, []).append(measured)
    lines = []
    for style, members in enumerate(families.values()):
        members.sort(key=lambda each: each.n_inputs)
        if members[-1].n_inputs == 1:
            level, colour = 100 * members[0].eer.estimate, COLOURS[style % len(COLOURS)]
            lines.append(axes.axhline(level, color=colour, linestyle=DASHES[1]))
        else:
            lines.append(_eers_with_bars(axes, [each.n_inputs for each in members], members, style))
    axes.set(xlim=(0, None), ylim=(0, None))
    axes.legend(lines, [" + ".join(systems) for systems in families], fontsize=9)
    return to_svg(figure, "EER against the number of phones fused")


def phone_plots(experiment: Experiment) -> Iterator[Picture]:
    """Each phone's EER against how common it is, for the first system of each kind, in the last condition."""
    condition, results = list(experiment.results.items())[-1]
    firsts: dict[str, str] = {}
    for name, choice in experiment.recipe.systems.items():
        if results[name].by_column and all("background tokens" in each for each in experiment.facts[name].values()):
            firsts.setdefault(choice.kind, name)
    for name in list(firsts.values())[:MOST_PHONE_PLOTS]:
        points = {
            column: (max(experiment.facts[name][column]["background tokens"], 1), max(100 * eer, 0.1))
            for column, (eer, _) in results[name].by_column.items()
        }
        yield f"EER against how common a phone is: {name}, {condition}", _scatter(points)


def _scatter(points: Mapping[str, tuple[float, float]]) -> Markup:
    figure, axes = new_plot("Tokens in the background", "EER (%)")
    axes.loglog(*np.transpose(list(points.values())), ".", color=GREY, markersize=4)
    for label, point in points.items() if len(points) <= MOST_LABELS else ():
        axes.annotate(label, point, (2, 2), textcoords="offset points", fontsize=7, color=COLOURS[0])
    for axis, steps in ((axes.xaxis, (1, 3)), (axes.yaxis, (1, 1.5, 2, 3, 5, 7))):
        axis.set_major_locator(LogLocator(subs=steps))
        axis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        axis.set_minor_formatter(NullFormatter())
    return to_svg(figure, "Each phone's EER against its number of tokens")
