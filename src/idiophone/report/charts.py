"""The geometry of a page's small plots, which `templates/drawings.html` draws as SVG.

A page has over a hundred of them, for which matplotlib would take seconds and megabytes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

STRIP_X, ROW_HEIGHT, FIRST_ROW_Y = (120, 426), 26, 36  # in the drawing's units, like all positions here
GOLDEN = 0.618  # steps of this spread any number of dots evenly over a row's height


@dataclass(frozen=True)
class Axis:
    """A linear map from values to positions in a drawing."""

    values: tuple[float, float]
    positions: tuple[float, float]

    @classmethod
    def around(cls, values: np.ndarray, positions: tuple[float, float], min_margin: float) -> "Axis":
        """Span the values that are not NaN, of which there must be one."""
        low, high = float(np.nanmin(values)), float(np.nanmax(values))
        margin = max(0.06 * (high - low), min_margin)
        return cls((low - margin, high + margin), positions)

    def __call__(self, value: float) -> float:
        return round(float(np.interp(value, self.values, self.positions)), 1)

    def multiples(self, step: float) -> list[float]:
        return [n * step for n in range(math.ceil(self.values[0] / step), math.floor(self.values[1] / step) + 1)]

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """The positions and labels of two to five round values."""
        minimum = (self.values[1] - self.values[0]) / 5
        step = next(step for n in (1, 2, 5, 10) if (step := n * 10 ** math.floor(math.log10(minimum))) >= minimum)
        return [(self(value), f"{value:g}".replace("-", "\N{MINUS SIGN}")) for value in self.multiples(step)]


def points(x: Axis, xs: Sequence[float] | np.ndarray, y: Axis, ys: np.ndarray) -> str:
    """Format the points of a line, less any that are NaN."""
    kept = np.isfinite(np.add(xs, ys))
    across, up = (np.interp(np.asarray(v)[kept], a.values, a.positions).round(1) for a, v in ((x, xs), (y, ys)))
    return " ".join(f"{a:g},{b:g}" for a, b in zip(across.tolist(), up.tolist(), strict=True))


@dataclass(frozen=True)
class Chart:
    """Lines and letters on two axes. Each has the classes that style it."""

    title: str
    x: Axis
    y: Axis
    x_label: str
    lines: list[tuple[str, str]]
    letters: list[tuple[str, float, float, str]]


@dataclass(frozen=True, eq=False)
class Row:
    """A value of the case among those of its population."""

    label: str
    kind: str  # the class that colours it
    value: float  # NaN if there is none
    population: np.ndarray  # (n,) without NaN


@dataclass(frozen=True)
class Strip:
    """Rows of dots on one axis, each with a mark for the case."""

    title: str
    rows: list[Row]

    @property
    def x(self) -> Axis:
        values = np.concatenate([[row.value, *row.population] for row in self.rows])
        return Axis.around(values, STRIP_X, 0.02 * float(np.nanmax(np.abs(values))) + 1e-3)

    @property
    def foot(self) -> float:
        return FIRST_ROW_Y + ROW_HEIGHT * (len(self.rows) - 0.5)

    def laid_out(self) -> list[tuple[Row, float, float | None, list[tuple[float, float]]]]:
        """List each row with its height, the position of its mark, and those of its dots."""
        x, found = self.x, []
        for number, row in enumerate(self.rows):
            y = FIRST_ROW_Y + ROW_HEIGHT * number
            dots = [(x(v), round(y + 14 * (n * GOLDEN % 1 - 0.5), 1)) for n, v in enumerate(np.sort(row.population))]
            found.append((row, float(y), None if math.isnan(row.value) else x(row.value), dots))
        return found


def finite(values: np.ndarray) -> np.ndarray:
    return values[np.isfinite(values)]
