"""All that is needed to repeat a validation, and to check what its page shows."""

from typing import Literal

from idiophone.core.settings import Settings
from idiophone.report.record import FileRecord, Record

FIGURES = {  # the name, format and meaning of each
    "n_targets": ("Same-speaker trials", ",.0f", "always across sessions"),
    "n_nontargets": ("Different-speaker trials", ",.0f", "of one sex, where that is known"),
    "cllr": ("Cllr", ".3f", "bits lost by trusting the ratios; ignoring them loses 1"),
    "min_cllr": ("Minimum Cllr", ".3f", "the same after the best possible calibration"),
    "eer": ("EER", ".2%", "where misses equal false accepts"),
    "misleading_targets": ("Misleading, same speaker", ".2%", "one speaker, but a ratio below 1"),
    "misleading_nontargets": ("Misleading, different speakers", ".2%", "two speakers, but a ratio above 1"),
}


class ValidationSettings(Settings, frozen=True, omit_defaults=True):
    frozen: bool
    known_seconds: float | None = None
    questioned_seconds: float | None = None
    toolkit: Literal["wespeaker", "3d-speaker"] | None = None
    as_recorded: bool = False


class Figure(Settings, frozen=True):
    value: float
    interval: tuple[float, float] | None = None


class ValidationRecord(Record, frozen=True):
    corpus: str | None  # a manifest among the files, or a folder; None for a list in Python
    network: FileRecord | None  # the pretrained one that was added
    figures: dict[str, Figure]

    def rows(self) -> list[tuple[str, str, str, str, str]]:
        """The key, name, value, interval and meaning of each figure."""
        rows = []
        for key, (name, form, meaning) in FIGURES.items():
            figure = self.figures[key]
            interval = " to ".join(format(end, form) for end in figure.interval or ())
            rows.append((key, name, format(figure.value, form), interval, meaning))
        return rows

    @property
    def shown(self) -> dict[str, str]:
        """The figures on its page, by the ids of their elements."""
        cells = [((f"value-{key}", value), (f"interval-{key}", interval)) for key, _, value, interval, _ in self.rows()]
        return dict(cell for pair in cells for cell in pair)
