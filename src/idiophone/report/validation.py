"""The result of validating a model on a population, as text, JSON and a page."""

import html
import json
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from idiophone.core.checks import checked
from idiophone.core.files import PathLike
from idiophone.core.records import NoTruthValue
from idiophone.core.terminal import printable
from idiophone.metrics.detection import Measures, log_loss
from idiophone.metrics.intervals import Interval
from idiophone.model.coverage import BAND_NAMES
from idiophone.model.explanation import LN_10
from idiophone.report.familiar import familiar_warnings
from idiophone.report.page import check_page_destination, write_page
from idiophone.report.plots import validation_plots
from idiophone.report.record import FIGURES, ValidationRecord

N_HARDEST = 5
BOUND_TOLERANCE = 0.3  # log10


@dataclass(frozen=True)
class HardSpeaker:
    """A speaker whose trials went badly in a validation."""

    speaker: str
    cllr: float  # of the trials that this speaker is in
    lowest_same_log10_lr: float
    highest_different_log10_lr: float
    most_like: str  # the other speaker in that trial


@dataclass(frozen=True)
class BandBounds:
    """The bounds of the ratio in one band of a validation."""

    band: str
    n_trials: int
    applied: tuple[float, float]  # log10: the model's, or the median over the folds' fits
    supported: tuple[float, float]  # log10: the ELUB of these trials, counted by pairs of speakers


def hardest_speakers(log_lrs: np.ndarray, speakers: np.ndarray) -> tuple[HardSpeaker, ...]:
    """Find the speakers with the highest Cllr, from (n_trials,) LLRs and (2, n_trials) speakers' names."""
    names, codes = np.unique(speakers, return_inverse=True)
    first, second = codes.reshape(2, -1)
    found = []
    for code, name in enumerate(names.tolist()):
        same, different = (first == code) & (second == code), np.flatnonzero((first == code) != (second == code))
        if same.any() and len(different):
            cllr = (log_loss(log_lrs[same]).mean() + log_loss(-log_lrs[different]).mean()) / 2
            worst = different[log_lrs[different].argmax()]
            lowest, highest = float(log_lrs[same].min()) / LN_10, float(log_lrs[worst]) / LN_10
            other = str(names[first[worst] + second[worst] - code])
            found.append(HardSpeaker(name, float(cllr), lowest, highest, other))
    return tuple(sorted(found, key=lambda speaker: -speaker.cllr)[:N_HARDEST])


@dataclass(frozen=True, eq=False)
class Validation(NoTruthValue):
    """How well a model's ratios, bounded as a user gets them, served on a population."""

    _advice = "compare a figure with your own limit, as in `result.measures.cllr < 0.5`"

    corpus: str
    frozen: bool  # the model was tested as it is, and not calibrated in folds
    familiar_speakers: tuple[str, ...]  # named as speakers whom the model was fitted on are
    method: tuple[str, ...]  # sentences
    measures: Measures
    intervals: Mapping[str, Interval]  # 95%, from resampling speakers
    bands: tuple[BandBounds, ...]
    hardest_speakers: tuple[HardSpeaker, ...]
    record: ValidationRecord = field(repr=False)
    log_lrs: np.ndarray = field(repr=False)  # (n_trials,) natural logs
    speakers: np.ndarray = field(repr=False)  # (2, n_trials) the known and the questioned speaker's names
    inputs: tuple[Path, ...] = field(default=(), repr=False)  # which its page may not replace

    @property
    def targets(self) -> np.ndarray:
        return self.speakers[0] == self.speakers[1]

    @property
    def log10_bounds(self) -> tuple[float, float]:
        """The widest bounds that these trials support in all of their bands."""
        return max(band.supported[0] for band in self.bands), min(band.supported[1] for band in self.bands)

    @property
    def doubts(self) -> tuple[str, ...]:
        """The warnings that bear on any ratio from the validated model."""
        useless = "The interval of Cllr reaches 1, so these trials do not show that the ratios are of any use."
        familiar = familiar_warnings(self.record.model.name, self.familiar_speakers)
        return (*familiar, useless) if self.intervals["cllr"].upper >= 1 else familiar

    @property
    def warnings(self) -> tuple[str, ...]:
        found = list(self.doubts)
        if not (self.measures.misleading_targets and self.measures.misleading_nontargets):
            found.append("A misleading rate of 0, below, means only that these trials had no such error.")
        excess = max(abs(a) - abs(s) for band in self.bands for a, s in zip(band.applied, band.supported, strict=True))
        if self.frozen and excess > BOUND_TOLERANCE:  # `calibrate` keeps to what a cross-validation supports
            found.append("The model can give more extreme ratios than these trials support: see the bounds.")
        return tuple(found)

    def to_dict(self) -> dict[str, Any]:
        return {
            "familiar_speakers": self.familiar_speakers,
            "frozen": self.frozen,
            "method": self.method,
            **{name: getattr(self.measures, name) for name in (*FIGURES, "min_dcf")},
            "n_speakers": len(np.unique(self.speakers)),
            "intervals": {name: figure.interval for name, figure in self.record.figures.items() if figure.interval},
            "log10_bounds": self.log10_bounds,
            "bands": [asdict(band) for band in self.bands],
            "hardest_speakers": [asdict(speaker) for speaker in self.hardest_speakers],
            "record": msgspec.to_builtins(self.record),
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    def __str__(self) -> str:
        lines = [textwrap.fill(text, 100) for text in (*self.warnings, " ".join(self.method))]
        lines += ["", f"{'95% interval':>55}"]
        lines += [f"{name:<31}{value:>9}   {interval}".rstrip() for _, name, value, interval, _ in self.record.rows()]
        lines += ["", "Bounds of the log10 ratio:"]
        lines += [
            f"  {BAND_NAMES[band.band]}: {span(band.applied)} applied, {span(band.supported)} supported by these trials"
            for band in self.bands
        ]
        hardest = ", ".join(f"{printable(hard.speaker)} ({hard.cllr:.2f})" for hard in self.hardest_speakers)
        return "\n".join([*lines, "", f"Hardest speakers, by Cllr: {hardest}"])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"

    @checked
    def write_report(self, path: PathLike) -> None:
        """Write one self-contained page, with Tippett, DET and ECE plots and the record."""
        check_page_destination(path, self.inputs)
        write_page(
            "validation.html",
            path,
            result=self,
            span=span,
            band_names=BAND_NAMES,
            **validation_plots("Ratios", self.log_lrs, self.targets, self.log10_bounds),
        )


def span(bounds: Sequence[float]) -> str:
    """Format a lower and an upper bound."""
    return f"{bounds[0]:+.2f} to {bounds[1]:+.2f}"
