"""The result of comparing two voices, as text, HTML and JSON."""

import html
import json
import textwrap
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from idiophone.core.records import NoTruthValue, to_seconds
from idiophone.core.terminal import printable
from idiophone.features.quality import Quality
from idiophone.model.coverage import BAND_NAMES
from idiophone.model.explanation import BOUNDING, Explanation
from idiophone.model.model import Model
from idiophone.model.voiceprint import Voiceprint

# The log10 ratio from which each word applies, after ENFSI's guideline for evaluative reporting.
VERBAL_SCALE = (
    (6, "extremely strong"),
    (4, "very strong"),
    (3, "strong"),
    (2, "moderately strong"),
    (1, "moderate"),
    (0.3, "weak"),
)
N_PHONES_SHOWN = 8


@dataclass(frozen=True)
class PhoneShare:
    """What one phone adds to a log10 ratio."""

    phone: str
    contribution: float  # to log10_lr
    seconds: float  # of the phone in the questioned speech, which its contribution largely follows
    per_second: float  # the contribution for each of them


@dataclass(frozen=True)
class OtherShare:
    """What a term that is no phone adds to a log10 ratio."""

    name: str
    contribution: float


@dataclass(frozen=True)
class Side:
    """The known or the questioned speech of a comparison."""

    name: str
    quality: Quality


@dataclass(frozen=True)
class Comparison(NoTruthValue):
    """How much likelier the recordings are if one person speaks in both than if two people do.

    The contributions in `phones` and `other` add up to `log10_lr`. They are shares of that one ratio, and not
    ratios of their own.
    """

    _advice = (
        "compare its log10_lr with a threshold, as in `result.log10_lr >= 1`, "
        "or use Store.verify, whose result is true only if the speaker is accepted"
    )

    log10_lr: float
    phones: tuple[PhoneShare, ...]  # the largest first
    other: tuple[OtherShare, ...]
    log10_bounds: tuple[float, float]  # the most that the model's calibration supports, either way
    band: str  # in which the two were compared
    known: Side
    questioned: Side
    allowances: tuple[str, ...] = ()  # why the ratio is more cautious than usual, in sentences
    warnings: tuple[str, ...] = field(default=(), compare=False)  # about the recordings; no part of the JSON

    @classmethod
    def of(cls, explanation: Explanation, model: Model, known: Voiceprint, questioned: Voiceprint) -> "Comparison":
        seconds = [to_seconds(frames) for frames in questioned.side_info.phone_frames.tolist()]
        phones = zip(model.inventory, explanation.phones.tolist(), seconds, strict=True)
        shares = [PhoneShare(phone, share, length, share / length) for phone, share, length in phones if length]
        measures, evidence = model.bands[explanation.band].measures, explanation.evidence
        allowed_for = dict(
            zip(measures.names, evidence.conditions[0].clip(*evidence.fusion.condition_range), strict=True)
        )
        return cls(
            explanation.log10_lr,
            tuple(sorted(shares, key=lambda share: -abs(share.contribution))),
            (OtherShare(BOUNDING, explanation.bounding),) if explanation.bounding else (),
            explanation.bounds,
            explanation.band,
            Side(known.name, known.quality),
            Side(questioned.name, questioned.quality),
            tuple(text for name, (minimum, text) in measures.allowances.items() if allowed_for[name] >= minimum),
            model.advice,
        )

    @property
    def likelihood_ratio(self) -> float:
        return 10**self.log10_lr

    @property
    def bounded(self) -> bool:
        """Whether the ratio was held to one of its bounds."""
        return any(share.name == BOUNDING for share in self.other)

    @property
    def support(self) -> str:
        """The ratio on the verbal scale, such as "moderate support for the same speaker"."""
        return support(self.log10_lr)

    @property
    def meaning(self) -> str:
        """The ratio in plain sentences."""
        same, different = "one person speaks in both", "two different people speak"
        likelier, other = (same, different) if self.log10_lr >= 0 else (different, same)
        return (
            f"These recordings are about {two_figures(10 ** abs(self.log10_lr))} times as likely if {likelier} as if "
            f"{other}. That is {self.support}"
            + (", and the most that this model's calibration can vouch for." if self.bounded else ".")
            + " It is not the probability that the speakers are the same, which also depends on what else you know."
        )

    def to_dict(self) -> dict[str, Any]:
        fields = {name: value for name, value in asdict(self).items() if name != "warnings"}
        return {**fields, "support": self.support}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2)

    def _shares(self) -> list[tuple[str, float, str]]:
        """List the name and value of each share, and for phones what a second of them adds."""
        groups = [(share.phone, [share]) for share in self.phones[:N_PHONES_SHOWN]]
        if rest := list(self.phones[N_PHONES_SHOWN:]):
            groups.append((f"{len(rest)} more phones", rest))
        totals = [(name, sum(s.contribution for s in own), sum(s.seconds for s in own)) for name, own in groups]
        others = [*((share.name, share.contribution) for share in self.other), ("total", self.log10_lr)]
        rows = [(name, value, f"{value / seconds:+.2f}") for name, value, seconds in totals]
        return rows + [(name, value, "") for name, value in others]

    def __str__(self) -> str:
        lines = [f"Likelihood ratio: {ratio_text(self.log10_lr)} (log10 {self.log10_lr:+.2f})"]
        lines += [*(textwrap.fill(text, 100) for text in (self.meaning, *self.allowances)), ""]
        for role, side in (("Known", self.known), ("Questioned", self.questioned)):
            lines.append(f"{role + ':':<12}{printable(side.name)} ({speech_text(side.quality)})")
        lines += ["", "Shares of the log10 ratio (+ for the same speaker, - for different speakers):"]
        lines.append(f"  {'Phone':<20}{'Share':>6}{'Per second':>12}")
        rows = [f"  {printable(name):<20}{value:+6.2f}{rate:>12}".rstrip() for name, value, rate in self._shares()]
        return "\n".join(lines + rows)

    def _repr_html_(self) -> str:
        rows = "".join(
            f"<tr><td>{html.escape(name)}</td><td>{value:+.2f}</td><td>{rate}</td></tr>"
            for name, value, rate in self._shares()
        )
        text = " ".join([self.meaning, *self.allowances])
        return (
            f"<p><b>log10 likelihood ratio {self.log10_lr:+.2f}.</b> {html.escape(text)}</p>"
            f"<table><tr><th>Share</th><th>log10</th><th>Per second</th></tr>{rows}</table>"
        )


def support(log10_lr: float) -> str:
    for minimum, strength in VERBAL_SCALE:
        if abs(log10_lr) >= minimum:
            return f"{strength} support for {'the same speaker' if log10_lr > 0 else 'different speakers'}"
    return "no real support either way"


def speech_text(quality: Quality) -> str:
    return f"{quality.speech_seconds:.1f} s of speech, {BAND_NAMES[quality.band]}"


def ratio_text(log10_lr: float) -> str:
    """Format a log10 ratio as a ratio, such as 47 or 1/2.3."""
    ratio = two_figures(10 ** min(abs(log10_lr), 300))
    return ratio if log10_lr >= 0 or ratio == "1.0" else f"1/{ratio}"


def two_figures(value: float) -> str:
    """Format a number from 1 up to two significant figures, such as 2.3, 47 or 1,200."""
    rounded = float(np.format_float_positional(value, 2, fractional=False))
    return f"{rounded:,.0f}" if rounded >= 10 else f"{rounded:.1f}"
