"""A voice's phonetic description as text and JSON, and the charts that set voices against their population."""

import json
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from idiophone.core.arrays import Arrays, grouped
from idiophone.core.records import ARPABET
from idiophone.core.terminal import printable
from idiophone.features.quality import Quality
from idiophone.phones.phonetics import (
    DIPHTHONGS,
    F0_GRID_HZ,
    F0_QUANTILES,
    FORMANT_GRID_HZ,
    IPA,
    SPECTRUM_GRID_HZ,
    Measurements,
    voice_profile,
)
from idiophone.report.charts import Axis, Chart, Row, Strip, finite, points
from idiophone.report.comparison import speech_text

FOR_THE_EYE = "These measures are for the expert's eye. None of them enters a likelihood ratio."
CHART_X, CHART_Y, VOWEL_Y = (46, 426), (160, 24), (24, 320)
RIM = ("IY", "IH", "EH", "AE", "AA", "AO", "UW", "IY")  # the vowels that outline the chart
MIN_SHOWN_SHARE = 0.002  # below which a distribution's tails are not drawn

# The name, the format, and how it is read from one profile or from a stack of them.
FIGURES: tuple[tuple[str, str, Callable[[Arrays], np.ndarray]], ...] = (
    ("Median F0 (Hz)", ".0f", lambda voice: voice["f0"][..., 2]),
    ("F0 range, 5% to 95% (semitones)", ".1f", lambda voice: 12 * np.log2(voice["f0"][..., 4] / voice["f0"][..., 0])),
    ("Articulation rate (syllables a second)", ".1f", lambda voice: voice["rate"][..., 0]),
    ("Long-term F1 (Hz)", ".0f", lambda voice: voice["long_term"][..., 0]),
    ("Long-term F2 (Hz)", ".0f", lambda voice: voice["long_term"][..., 1]),
    ("Long-term F3 (Hz)", ".0f", lambda voice: voice["long_term"][..., 2]),
)


@dataclass(frozen=True)
class Vowel:
    """One vowel's formants: the medians over its tokens, each measured in its middle third."""

    phone: str
    ipa: str  # empty unless the phones are English
    n_tokens: int
    f1_hz: float
    f2_hz: float
    f3_hz: float


@dataclass(frozen=True)
class Description:
    """The phonetic measures of one voice. A figure is None where there was nothing to measure."""

    name: str
    quality: Quality
    f0_median_hz: float | None
    f0_percentiles_hz: dict[str, float | None]
    voiced_seconds: float
    articulation_rate: float | None  # syllables in a second of speech, pauses left out
    long_term_formants_hz: tuple[float | None, ...]  # the means of F1 to F3 over all vowels
    formant_ceiling_hz: float
    vowels: tuple[Vowel, ...]
    spectrum_db: tuple[float, ...]  # every 100 Hz from 0, through the recording's band

    @classmethod
    def of(cls, name: str, quality: Quality, measured: Measurements, inventory: tuple[str, ...]) -> Self:
        profile = voice_profile([measured], len(inventory))
        f0 = dict(zip((f"{100 * share:g}" for share in F0_QUANTILES), _rounded(profile["f0"]), strict=True))
        return cls(
            name,
            quality,
            f0["50"],
            f0,
            len(measured.f0) / 100,
            _rounded(profile["rate"])[0],
            _rounded(profile["long_term"]),
            measured.ceiling_hz,
            tuple(vowels_of(profile, inventory).values()),
            tuple(round(value, 2) for value in finite(profile["spectrum"]).tolist()),
        )

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    def __str__(self) -> str:
        f0 = {name: figure(value, ".0f") for name, value in self.f0_percentiles_hz.items()}
        formants = ", ".join(f"F{n} {figure(hz, '.0f')}" for n, hz in enumerate(self.long_term_formants_hz, 1))
        levels = ", ".join(f"{self.spectrum_db[n]:+.0f} at {n / 10:g}" for n in range(5, len(self.spectrum_db), 10))
        rows = {
            "F0 (Hz)": f"median {f0['50']}; half lies in {f0['25']} to {f0['75']}, and 90% in {f0['5']} to {f0['95']}",
            "Articulation rate": f"{figure(self.articulation_rate, '.1f')} syllables a second",
            "Long-term formants (Hz)": f"{formants}, under a ceiling of {self.formant_ceiling_hz:g}",
            "Spectrum (dB at kHz)": levels,
        }
        lines = [f"{printable(self.name)} ({speech_text(self.quality)})", textwrap.fill(FOR_THE_EYE, 100), ""]
        lines += [*(f"{name + ':':<25}{text}" for name, text in rows.items()), ""]
        lines.append(f"  {'Vowel':<12}{'Tokens':>6}{'F1':>7}{'F2':>7}{'F3':>7}")
        lines += [
            f"  {printable(v.phone):<5}{v.ipa:<7}{v.n_tokens:>6}{v.f1_hz:7.0f}{v.f2_hz:7.0f}{v.f3_hz:7.0f}"
            for v in self.vowels
        ]
        return "\n".join(lines)


def _rounded(values: np.ndarray) -> tuple[float | None, ...]:
    return tuple(round(value, 2) if np.isfinite(value) else None for value in values.tolist())


def figure(value: float | None, form: str) -> str:
    return "none" if value is None or np.isnan(value) else format(value, form)


def ipa_of(inventory: tuple[str, ...]) -> Mapping[str, str]:
    return IPA if inventory == ARPABET else {}


def vowels_of(profile: Arrays, inventory: tuple[str, ...]) -> dict[str, Vowel]:
    measured = zip(
        inventory, profile["tokens"].tolist(), profile["vowels"].astype(float).round(1).tolist(), strict=True
    )
    return {phone: Vowel(phone, ipa_of(inventory).get(phone, ""), int(n), *hz) for phone, n, hz in measured if n}


class Voices:
    """Voices side by side for a page, by role, each against the population's recordings of that role if any."""

    def __init__(
        self, measured: Mapping[str, Sequence[Measurements]], inventory: tuple[str, ...], population: Arrays
    ) -> None:
        self.inventory, self.note = inventory, FOR_THE_EYE
        self.profiles = {role: voice_profile(parts, len(inventory)) for role, parts in measured.items()}
        self.ceilings = {role: sorted({round(part.ceiling_hz) for part in parts}) for role, parts in measured.items()}
        self.populations = {role: own for role, own in grouped(population).items() if role in measured}
        self.n_speakers = max((len(own["f0"]) for own in self.populations.values()), default=0)

    def vowel_rows(self) -> list[list[Vowel | None]]:
        """List each voice's formants, for every vowel that one of them has."""
        vowels = [vowels_of(profile, self.inventory) for profile in self.profiles.values()]
        return [row for phone in self.inventory if any(row := [own.get(phone) for own in vowels])]

    def figures(self) -> list[tuple[str, list[str]]]:
        return [(name, [figure(float(read(v)), form) for v in self.profiles.values()]) for name, form, read in FIGURES]

    def strips(self) -> list[Strip]:
        """Place each figure among the population's. There must be one."""
        strips = []
        for name, form, read in FIGURES:
            values = {role: float(read(profile)) for role, profile in self.profiles.items()}
            rows = [
                Row(f"{role} {figure(value, form)}", role, value, finite(read(self.populations[role])))
                for role, value in values.items()
            ]
            strips += [Strip(name, rows)] * any(len(row.population) or np.isfinite(row.value) for row in rows)
        return strips

    def charts(self) -> list[Chart]:
        """Draw each kind of chart once or, with a population, once for each role on the same axes."""
        makers = self._f0, self._vowel_chart, self._formants, self._spectrum
        roles: Sequence[str | None] = [*self.profiles] if self.populations else [None]
        return [chart for make in makers for role in roles if (chart := make(role))]

    def _all(self, name: str) -> np.ndarray:
        """Stack every voice's array of this name, the population's too."""
        voices = np.stack([profile[name] for profile in self.profiles.values()])
        return np.concatenate([voices, *(own[name] for own in self.populations.values())])

    def _layers(self, name: str, role: str | None) -> list[tuple[str, np.ndarray]]:
        """List the classes and arrays of a panel from the back: its population, the other voice, and its own."""
        layers = [("crowd", values) for values in self.populations[role][name]] if role else []
        voices = sorted(self.profiles, key=lambda own: own == role)
        return layers + [(own + " faint" * (role not in (None, own)), self.profiles[own][name]) for own in voices]

    def _titled(self, title: str, role: str | None) -> str:
        return f"{title}: {role}" if role and len(self.profiles) > 1 else title

    def _curves(
        self, name: str, grid: np.ndarray, role: str | None, titles: tuple[str, str], scale: float = 1, floor: float = 0
    ) -> Chart | None:
        """Draw arrays that lie on a grid, as far as a voice or the mean of a population is above the `floor`."""
        values = self._all(name).reshape(-1, len(grid))
        means = [np.nan_to_num(own[name], nan=floor).mean(axis=0) for own in self.populations.values()]
        leading = np.reshape([*(profile[name] for profile in self.profiles.values()), *means], (-1, len(grid)))
        if len(shown := np.flatnonzero((leading > floor).any(axis=0))) < 2:
            return None
        part = slice(shown[0], shown[-1] + 1)
        x, y = Axis((grid[shown[0]], grid[shown[-1]]), CHART_X), Axis.around(scale * values[:, part], CHART_Y, 0.1)
        lines = [
            (kind, points(x, grid[part], y, scale * curve[part]))
            for kind, curves in self._layers(name, role)
            for curve in curves.reshape(-1, len(grid))
        ]
        return Chart(self._titled(titles[0], role), x, y, titles[1], lines, [])

    def _f0(self, role: str | None) -> Chart | None:
        return self._curves("f0_shares", F0_GRID_HZ, role, ("F0 (% in a semitone)", "Hz"), 200, MIN_SHOWN_SHARE)

    def _formants(self, role: str | None) -> Chart | None:
        titles = "Long-term F1 to F3 (% in 100 Hz)", "Hz"
        return self._curves("formant_shares", FORMANT_GRID_HZ, role, titles, 200, MIN_SHOWN_SHARE)

    def _spectrum(self, role: str | None) -> Chart | None:
        return self._curves("spectrum", SPECTRUM_GRID_HZ, role, ("Long-term spectrum (dB)", "Hz"), floor=-np.inf)

    def _vowel_chart(self, role: str | None) -> Chart | None:
        phones = [index for index, phone in enumerate(self.inventory) if phone not in DIPHTHONGS]
        if np.isnan(values := self._all("vowels")[:, phones]).all():
            return None
        x, y = Axis.around(values[..., 1], CHART_X[::-1], 50), Axis.around(values[..., 0], VOWEL_Y, 30)
        names = [ipa_of(self.inventory).get(phone, phone).partition("~")[0] for phone in self.inventory]
        rim, lines, letters = [self.inventory.index(phone) for phone in RIM if phone in self.inventory], [], []
        for kind, hz in self._layers("vowels", role):
            lines += [(f"{kind} rim", points(x, hz[rim, 1], y, hz[rim, 0]))] * (kind != "crowd")
            letters += [(kind, x(hz[i, 1]), y(hz[i, 0]), names[i]) for i in phones if np.isfinite(hz[i, 0])]
        return Chart(self._titled("Vowels (F1 in Hz)", role), x, y, "F2 (Hz)", lines, letters)
