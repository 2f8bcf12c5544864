"""What a model keeps of a recording, or of several by one speaker."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from idiophone.backend.circumstances import Circumstances, merge_circumstances
from idiophone.core.arrays import Arrays, flatten, grouped
from idiophone.features.quality import Quality
from idiophone.features.spectrogram import BANDS, Band
from idiophone.systems.base import merge

Representations = Mapping[str, Arrays]  # by system


@dataclass(frozen=True, eq=False)
class Voiceprint:
    name: str
    quality: Quality
    circumstances: Circumstances
    in_band: Callable[[Band], Representations]  # may do its work when called, since most trials need one band only

    def finished(self, bands: Iterable[Band]) -> "Voiceprint":
        """With the work for `bands` done now, so that it no longer holds what it was made from."""
        return replace(self, in_band={band: self.in_band(band) for band in bands}.__getitem__)


def _levels(quality: Quality) -> tuple[float, ...]:
    return quality.snr_db, quality.clipped_share, quality.contrast_db


def merge_voiceprints(voiceprints: Sequence[Voiceprint]) -> Voiceprint:
    """One speaker's recordings as one, which is narrow-band if any of them is."""
    if len(voiceprints) == 1:
        return voiceprints[0]

    def in_band(band: Band) -> Representations:
        parts = [each.in_band(band) for each in voiceprints]
        return {system: merge([part[system] for part in parts]) for system in parts[0]}

    qualities = [each.quality for each in voiceprints]
    seconds = [each.speech_seconds for each in qualities]
    means = np.average([_levels(each) for each in qualities], axis=0, weights=seconds)
    band: Band = "narrow" if any(each.band == "narrow" for each in qualities) else "wide"
    quality = Quality(sum(seconds), band, *means.tolist())
    circumstances = merge_circumstances([each.circumstances for each in voiceprints], seconds)
    return Voiceprint(", ".join(each.name for each in voiceprints), quality, circumstances, in_band)


def voiceprint_to_arrays(voiceprint: Voiceprint, bands: Iterable[Band]) -> Arrays:
    quality = voiceprint.quality
    numbers = np.array([quality.speech_seconds, BANDS.index(quality.band), *_levels(quality)])
    described = {"quality": {"numbers": numbers}, "circumstances": voiceprint.circumstances.to_arrays()}
    return flatten(described | {band: flatten(voiceprint.in_band(band)) for band in bands})


def voiceprint_from_arrays(name: str, arrays: Arrays) -> Voiceprint:
    groups = grouped(arrays)
    seconds, band, *levels = groups["quality"]["numbers"].tolist()
    quality, circumstances = (
        Quality(seconds, BANDS[int(band)], *levels),
        Circumstances.from_arrays(groups["circumstances"]),
    )
    return Voiceprint(name, quality, circumstances, lambda band: grouped(groups[band]))
