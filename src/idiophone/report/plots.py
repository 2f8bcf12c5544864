"""DET, Tippett and ECE plots as SVG that can sit inside a page."""

import io
import re
import warnings
import zlib
from collections.abc import Mapping
from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np
from markupsafe import Markup, escape
from numpy.typing import ArrayLike

from idiophone.metrics.curves import DetCurve, EceCurves, TippettCurves, det_curve, ece_curves, tippett_curves

if TYPE_CHECKING:  # matplotlib is slow to import, so that waits for the first plot
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Told apart by colour-blind readers, and by their dashes in black and white.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222")
DASHES = ("-", "--", "-.", ":")
GREY = "#777777"
DET_PERCENTS = (0.01, 0.1, 0.5, 2, 5, 10, 20, 40, 60, 80, 95)
TIPPETT_REACH = 20.0  # log10; a few wild ratios must not squash the rest


def new_plot(x_label: str, y_label: str, size_inches: tuple[float, float] = (4.6, 4.2)) -> tuple["Figure", "Axes"]:
    """Make a figure with one set of axes, in the style of every page."""
    from matplotlib.figure import Figure

    figure = Figure(size_inches, layout="constrained")
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label, axisbelow=True)
    axes.grid(color="#e4e4e4", linewidth=0.6)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)
    return figure, axes


def to_svg(figure: "Figure", description: str) -> Markup:
    """Render an `<svg>` element whose labels stay plain text. `description` is what a screen reader says."""
    from matplotlib import rc_context
    from matplotlib.text import Text

    for label in figure.findobj(Text):
        label.set_parse_math(False)
    drawing = io.StringIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "idiophone"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # the browser's fonts draw the text
        figure.savefig(drawing, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = drawing.getvalue().partition("<svg")[2]
    # Several plots share one page, so each needs ids of its own, and a style rule that stops at its edge.
    prefix = f"p{zlib.crc32(svg.encode(errors='replace')):x}-"
    svg = re.sub(r"<[^>]+>", lambda tag: re.sub(r'( id="|href="#|url\(#)', rf"\1{prefix}", tag[0]), svg)
    svg = svg.replace('text/css">*{', 'text/css">svg *{', 1)
    return Markup(f'<svg role="img" aria-label="{escape(description)}"{svg}')


def validation_plots(
    name: str, llrs: ArrayLike, targets: ArrayLike, log10_bounds: tuple[float, float]
) -> dict[str, Markup]:
    """Draw the DET, Tippett and ECE plots of (n_trials,) natural-log ratios. `name` labels the DET curve."""
    return {
        "det": det_plot({name: det_curve(llrs, targets)}),
        "tippett": tippett_plot(tippett_curves(llrs, targets), log10_bounds),
        "ece": ece_plot(ece_curves(llrs, targets)),
    }


def det_plot(curves: Mapping[str, DetCurve]) -> Markup:
    """Draw labelled DET curves on probit axes, each with a dot at its EER. A rate of 0 lies off the edge."""
    figure, axes = new_plot("False accepts (%)", "Misses (%)")
    lines = []
    for number, curve in enumerate(curves.values()):
        colour, dashes = COLOURS[number % len(COLOURS)], DASHES[number % len(DASHES)]
        lines += axes.plot(_probit(curve.false_accept_rates), _probit(curve.miss_rates), dashes, color=colour)
        axes.plot(_probit(curve.eer), _probit(curve.eer), "o", color=colour, markersize=4)
    eers = [100 * curve.eer for curve in curves.values()]
    lowest = 0.1 if min(eers) > 2 else 0.01
    highest = 60 if max(eers) < 30 else 95
    percents = np.array([percent for percent in DET_PERCENTS if lowest <= percent <= highest])
    ticks, labels = _probit(percents / 100), [f"{percent:g}" for percent in percents]
    axes.set_xticks(ticks, labels)
    axes.set_yticks(ticks, labels)
    axes.plot(ticks, ticks, color=GREY, linewidth=0.5)
    axes.set(xlim=ticks[[0, -1]], ylim=ticks[[0, -1]])
    names = [f"{name} (EER {curve.eer:.2%})" for name, curve in curves.items()]
    axes.legend(lines, names, loc="upper right", fontsize=9).set_in_layout(False)
    return to_svg(figure, "DET plot: misses against false accepts")


def tippett_plot(
    curves: TippettCurves, log10_bounds: tuple[float, float] | None = None, log10_lr: float | None = None
) -> Markup:
    """Draw the spread of ratios for each kind of trial, shade what lies beyond any bounds, and mark a case's ratio."""
    figure, axes = new_plot("log10 likelihood ratio", "Trials with at least this ratio")
    ratios = np.clip(curves.log10_lrs, -2 * TIPPETT_REACH, 2 * TIPPETT_REACH)
    left, right = np.clip([ratios[0] - 0.5, ratios[-1] + 0.5], -TIPPETT_REACH, TIPPETT_REACH)
    axes.plot(ratios, curves.targets, DASHES[0], color=COLOURS[0], label="Same speaker")
    axes.plot(ratios, curves.nontargets, DASHES[1], color=COLOURS[1], label="Different speakers")
    axes.axvline(0, color=GREY, linewidth=0.8)
    if log10_bounds is not None:
        axes.axvspan(min(left, log10_bounds[0]), log10_bounds[0], color=GREY, alpha=0.12, linewidth=0)
        axes.axvspan(log10_bounds[1], max(right, log10_bounds[1]), color=GREY, alpha=0.12, linewidth=0)
    if log10_lr is not None:
        axes.axvline(log10_lr, color=COLOURS[-1], linewidth=2, label="This case", gid="this-case")
    axes.set(xlim=(left, right), ylim=(-0.01, 1.01))
    axes.yaxis.set_major_formatter("{x:.0%}")
    figure.legend(loc="outside upper center", ncols=3, fontsize=9, frameon=False, columnspacing=1)
    return to_svg(figure, "Tippett plot: the share of trials with at least each likelihood ratio")


def ece_plot(curves: EceCurves) -> Markup:
    """Draw cross-entropy against the prior: of the ratios, of their best calibration, and of a ratio of 1."""
    figure, axes = new_plot("log10 prior odds", "Empirical cross-entropy (bits)")
    odds = curves.log10_prior_odds
    axes.plot(odds, np.minimum(curves.actual, 10), DASHES[0], color=COLOURS[0], label="Actual")
    axes.plot(odds, curves.calibrated, DASHES[1], color=COLOURS[1], label="Best calibration")
    axes.plot(odds, curves.neutral, DASHES[3], color=GREY, label="Ratio of 1")
    axes.set(xlim=odds[[0, -1]], ylim=(0, 1.05 * np.clip(curves.actual.max(), 1, 3)))
    figure.legend(loc="outside upper center", ncols=3, fontsize=9, frameon=False)
    return to_svg(figure, "ECE plot: empirical cross-entropy against the prior odds")


def _probit(rates: np.ndarray | float) -> np.ndarray:
    return np.vectorize(NormalDist().inv_cdf)(np.clip(rates, 1e-12, 1 - 1e-12))
