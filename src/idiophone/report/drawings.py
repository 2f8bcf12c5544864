"""The geometry of a comparison's timeline and trajectories, which `templates/drawings.html` draws as SVG.

A page has over a hundred small plots. Matplotlib would take seconds and megabytes for them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from idiophone.formats.textgrid import Interval

MOST_BARS = 240
MOST_LABELS = 14
LABEL_WIDTH = 22  # in the drawing's units, like all positions here
TIMELINE_X, BARS_Y, RUNNING_Y = (56, 912), (160, 22), (290, 204)
TRAJECTORY_X, TRAJECTORY_Y = (40, 214), (118, 22)
ROUND_SECONDS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600)


@dataclass(frozen=True)
class Axis:
    values: tuple[float, float]
    positions: tuple[float, float]

    @classmethod
    def around(cls, values: np.ndarray, positions: tuple[float, float], least_margin: float) -> "Axis":
        margin = max(0.06 * float(np.ptp(values)), least_margin)
        return cls((float(values.min()) - margin, float(values.max()) + margin), positions)

    def __call__(self, value: float) -> float:
        return round(float(np.interp(value, self.values, self.positions)), 1)

    def multiples(self, step: float) -> list[float]:
        return [n * step for n in range(math.ceil(self.values[0] / step), math.floor(self.values[1] / step) + 1)]

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """The positions and labels of two to five round values."""
        least = (self.values[1] - self.values[0]) / 5
        step = next(step for n in (1, 2, 5, 10) if (step := n * 10 ** math.floor(math.log10(least))) >= least)
        return [(self(value), f"{value:g}".replace("-", "\N{MINUS SIGN}")) for value in self.multiples(step)]


def _points(x: Axis, xs: Sequence[float] | np.ndarray, y: Axis, ys: np.ndarray) -> str:
    return " ".join(f"{x(across):g},{y(up):g}" for across, up in zip(xs, ys, strict=True))


def clock(seconds: float) -> str:
    """Such as 7.25, 1:07.25 or 2:01:07."""
    minutes, rest = divmod(round(seconds, 2), 60)
    hours, minutes = divmod(int(minutes), 60)
    lead = f"{hours}:{minutes:02}:" if hours else f"{minutes}:" if minutes else ""
    return lead + f"{rest:0{5 if lead else 4}.2f}".removesuffix(".00")


@dataclass(frozen=True)
class Bar:
    start: float
    end: float
    phone: str  # empty where a bar holds all the tokens of a stretch
    value: float


@dataclass(frozen=True)
class Timeline:
    bars: list[Bar]
    labelled: list[Bar]
    stretch_seconds: float | None  # None if each bar is one token
    time: Axis
    height: Axis
    running: Axis
    running_points: str
    time_ticks: list[tuple[float, str]]


def timeline(tokens: Sequence[Interval], evidence: np.ndarray) -> Timeline:
    """A bar for each token or, where they are too many, for each stretch of time. `evidence` is (n_tokens,)."""
    bars = [Bar(*token, value) for token, value in zip(tokens, evidence.tolist(), strict=True)]
    stretch = None
    if len(bars) > MOST_BARS:
        stretch = _round_seconds((bars[-1].end - bars[0].start) / (MOST_BARS - 2))
        places, which = np.unique([(bar.start + bar.end) / 2 // stretch for bar in bars], return_inverse=True)
        sums = np.bincount(which, evidence)
        bars = [Bar(n * stretch, (n + 1) * stretch, "", float(v)) for n, v in zip(places, sums, strict=True)]
    time = Axis((math.floor(bars[0].start), bars[-1].end), TIMELINE_X)
    values = np.array([0, *(bar.value for bar in bars)])
    height = Axis.around(values, BARS_Y, 1e-4 + 0.1 * float(np.ptp(values)))
    running = Axis.around(values.cumsum(), RUNNING_Y, 1e-4)
    times = [edge for bar in bars for edge in (bar.start, bar.end)]
    points = _points(time, times, running, values.cumsum().repeat(2)[1:-1])
    ticks = [(time(at), clock(at)) for at in time.multiples(_round_seconds((time.values[1] - time.values[0]) / 12))]
    return Timeline(bars, [] if stretch else _labelled(bars, time), stretch, time, height, running, points, ticks)


def _round_seconds(least: float) -> float:
    return next((seconds for seconds in ROUND_SECONDS if seconds >= least), 3600 * math.ceil(least / 3600))


def _labelled(bars: list[Bar], time: Axis) -> list[Bar]:
    """The tallest bars whose labels do not touch."""
    chosen: list[Bar] = []
    for bar in sorted(bars, key=lambda bar: -abs(bar.value))[:MOST_LABELS]:
        neighbours = [other for other in chosen if (other.value > 0) == (bar.value > 0)]
        if all(
            abs(time(bar.start) + time(bar.end) - time(o.start) - time(o.end)) > 2 * LABEL_WIDTH for o in neighbours
        ):
            chosen.append(bar)
    return chosen


@dataclass(frozen=True)
class TrajectoryPlot:
    title: str
    height: Axis
    population: str  # the points of its mean, empty if there is none
    spread: str  # and of the outline of one deviation either side
    lines: dict[str, list[str]]  # for each speaker, the points of the mean and then of single tokens


def trajectory_plot(title: str, curves: dict[str, np.ndarray], usual: np.ndarray | None) -> TrajectoryPlot:
    """Each speaker's `curves` are (n, n_points), and `usual` is the population's mean and deviation (2, n_points)."""
    edges = [] if usual is None else [usual[0] - usual[1], usual[0] + usual[1]]
    shown = np.vstack([*curves.values(), *edges])
    steps = np.arange(shown.shape[1])
    x, y = Axis((-0.5, len(steps) - 0.5), TRAJECTORY_X), Axis.around(shown, TRAJECTORY_Y, 0.5)
    lines = {role: [_points(x, steps, y, curve) for curve in each] for role, each in curves.items()}
    if usual is None:
        return TrajectoryPlot(title, y, "", "", lines)
    spread = _points(x, np.r_[steps, steps[::-1]], y, np.r_[edges[0], edges[1][::-1]])
    return TrajectoryPlot(title, y, _points(x, steps, y, usual[0]), spread, lines)
