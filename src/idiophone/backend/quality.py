"""Quality measures: what a calibration knows of a trial besides its scores. These are the trial's conditions.

Scores are measured from the model's population, so whatever sets both recordings apart from it looks like a shared
voice. Three measures say how much of that there is. *Wording* is the overlap of the two sides' words. *Processing* is
the overlap of their cepstra's variances, which noise, echo, denoisers, gates and overdrive all shape. *Colouring* is
the overlap of their long-term spectra, which a microphone or a filter shapes.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Protocol, Self

import numpy as np

from idiophone.core.arrays import Arrays
from idiophone.core.records import Alignment
from idiophone.features.fbank import BANDS, Band
from idiophone.features.mfcc import FLOOR_DB, MfccSettings, cepstral_features, shared_fbank
from idiophone.features.quality import Quality
from idiophone.systems.base import Pairs
from idiophone.systems.compensation import fit_whitening, needed_rows
from idiophone.systems.view import View

N_DIPHONES = 1536  # all of English's fit, and those of a larger inventory share places
RARE_SHARE = 1e-3  # added to each diphone's share, or one rare word would count as a shared text
CEPSTRA = MfccSettings(n_cepstra=20, deltas=True, floor_db=FLOOR_DB)
DELTA_REACH = 2  # frames either side
MIN_ENERGY, MIN_VARIANCE = 1e-3, 1e-6
MAX_MEASURED_FRAMES = 1500
WHITENING_FLOORS = {"processing": 1.0, "colouring": 0.1}
CLEAN_CONTRAST_DB = 12.0  # only a gate or a denoiser gives more
SHARED_WORDING = 0.8  # which unrelated texts seldom pass
TYPICAL_SECONDS = 3.0  # the amount of speech is squared about this

TrialConditions = Callable[[Sequence["HasQuality"], Pairs], np.ndarray]  # to (n_trials, n_conditions)


@dataclass(frozen=True, eq=False)
class SideInfo:
    """What a voiceprint keeps of its recordings for the quality measures, and for sharing a ratio among phones."""

    wording: np.ndarray = field(default_factory=lambda: np.zeros(0))  # (N_DIPHONES,) counts
    variances: np.ndarray = field(default_factory=lambda: np.zeros(0))  # (n_bands, 40) logs, of CEPSTRA
    spectrum: np.ndarray = field(default_factory=lambda: np.zeros(0))  # (64,) log mean energies of the speech
    phone_frames: np.ndarray = field(default_factory=lambda: np.zeros(0))  # (n_phones,)
    novelty: np.ndarray = field(default_factory=lambda: np.zeros(0))  # (1,) for a model of format 1, which has its own

    def to_arrays(self) -> Arrays:
        return {name: array for name, array in vars(self).items() if array.size}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(**arrays)


def merge_side_info(parts: Sequence[SideInfo], seconds: Sequence[float]) -> SideInfo:
    """Add up the counts, and average the levels."""
    merged = {}
    for name in set.intersection(*(set(part.to_arrays()) for part in parts)):
        arrays = np.array([getattr(part, name) for part in parts])
        counted = name in ("wording", "phone_frames")
        merged[name] = arrays.sum(axis=0) if counted else np.average(arrays, 0, seconds).astype(arrays.dtype)
    return SideInfo(**merged)


def diphone_counts(alignment: Alignment) -> np.ndarray:
    """Count (N_DIPHONES,) how often each phone directly follows each other."""
    phones, joined = alignment.phones.astype(np.intp), alignment.bounds[1:, 0] == alignment.bounds[:-1, -1]
    diphones = (phones[:-1] * len(alignment.inventory) + phones[1:])[joined]
    return np.bincount(diphones % N_DIPHONES, minlength=N_DIPHONES).astype(np.float32)


def excess_counts(counts: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Measure how far (..., N_DIPHONES) counts lie above the population's `shares`, in about their deviations."""
    return ((counts - counts.sum(axis=-1, keepdims=True) * shares) / np.sqrt(shares + RARE_SHARE)).astype(np.float32)


def phone_frames(alignment: Alignment) -> np.ndarray:
    return np.bincount(alignment.phones, alignment.lengths, len(alignment.inventory)).astype(np.float32)


def measure_side_info(view: View) -> SideInfo:
    frames = view.speech_frames[:: len(view.speech_frames) // MAX_MEASURED_FRAMES + 1]
    around = frames[:, None] + np.arange(-DELTA_REACH, DELTA_REACH + 1)
    around = np.unique(around.clip(0, len(view.analysis.energies) - 1))
    energies, frames = view.analysis.energies[around], np.searchsorted(around, frames)
    variances = [cepstral_features(CEPSTRA, shared_fbank(energies, band), frames)[frames].var(axis=0) for band in BANDS]
    return SideInfo(
        diphone_counts(view.alignment),
        np.log(np.array(variances) + np.float32(MIN_VARIANCE)),
        np.log(energies[frames].mean(axis=0) + np.float32(MIN_ENERGY)),
        phone_frames(view.alignment),
    )


class HasQuality(Protocol):
    @property
    def quality(self) -> Quality: ...

    @property
    def side_info(self) -> SideInfo: ...


def pair_products(known: np.ndarray, questioned: np.ndarray, pairs: Pairs) -> np.ndarray:
    """Compute (n_trials,) dot products between rows of the two sides."""
    needed, rows = needed_rows(known, pairs)
    return (needed @ questioned.T)[rows, pairs[1]]


@dataclass(frozen=True, eq=False)
class QualityMeasures:
    """Measures trials in one band against a population's `reference`."""

    names: ClassVar[tuple[str, ...]] = (
        *("amount", "amount squared", "contrast", "two bands"),
        *("wording", "processing", "colouring"),
    )
    # For a measure: the value from which it weakens a ratio enough to tell the user, and what to say.
    allowances: ClassVar[Mapping[str, tuple[float, str]]] = {
        "wording": (
            SHARED_WORDING,
            "The recordings share many of their words, which makes strangers sound alike, and the ratio allows for "
            "that. Different texts would give stronger evidence.",
        ),
        "processing": (
            1.5,
            "Both recordings have the same unusual noise, echo or processing, which makes strangers sound alike, and "
            "the ratio allows for that. Cleaner or unprocessed recordings would give stronger evidence.",
        ),
        "colouring": (
            1.5,
            "Both recordings have the same unusual tone, as from one microphone or filter, which makes strangers sound "
            "alike, and the ratio allows for that.",
        ),
    }

    band: Band
    reference: Arrays

    @classmethod
    def fit(cls, band: Band, population: Sequence[SideInfo]) -> Self:
        counts = np.sum([own.wording for own in population], 0)
        reference = {"diphones": counts / max(counts.sum(), 1)}
        for name, profiles in _profiles(population, band).items():
            deviations = profiles - profiles.mean(axis=0)
            whitening = fit_whitening(deviations, WHITENING_FLOORS[name])
            whitening /= np.sqrt(np.square(deviations @ whitening).sum(axis=1).mean() + 1e-9)
            reference |= {f"{name} centre": profiles.mean(axis=0), f"{name} whitening": whitening}
        return cls(band, reference)

    def recentred(self, population: Sequence[SideInfo]) -> Self:
        """Measure from what is usual in another population, on the same scales."""
        scales = {name: array for name, array in self.reference.items() if name.endswith("whitening")}
        return type(self)(self.band, self.fit(self.band, population).reference | scales)

    def side_info(self, view: View) -> SideInfo:
        """Measure a recording in its own band."""
        return measure_side_info(view)

    def _sides(self, recordings: Sequence[HasQuality]) -> tuple[np.ndarray, ...]:
        sides, reference = [recording.side_info for recording in recordings], self.reference
        counts = np.stack([side.wording for side in sides])
        return (
            np.array([recording.quality.speech_seconds for recording in recordings]),
            np.array([min(recording.quality.contrast_db, CLEAN_CONTRAST_DB) for recording in recordings]),
            np.array([recording.quality.band == "narrow" for recording in recordings]),
            excess_counts(counts, reference["diphones"]) / np.maximum(counts.sum(axis=1, keepdims=True), 1),
            *(
                (profiles - reference[f"{name} centre"]) @ reference[f"{name} whitening"]
                for name, profiles in _profiles(sides, self.band).items()
            ),
        )

    def against(self, known: Sequence[HasQuality]) -> TrialConditions:
        """Lay out the known sides once, and return a function that measures their trials with any others."""
        known_sides = self._sides(known)

        def conditions(questioned: Sequence[HasQuality], pairs: Pairs) -> np.ndarray:
            *numbers, wordings, variances, spectra = zip(known_sides, self._sides(questioned), strict=True)
            seconds, contrasts, narrow = (np.stack([first[pairs[0]], second[pairs[1]]]) for first, second in numbers)
            amount = -np.log((1 / seconds).sum(axis=0) * TYPICAL_SECONDS)
            # The overlaps are compressed, or a few pass-phrases and gates would set their whole ranges.
            wording = np.log1p(2 * np.maximum(pair_products(*wordings, pairs), 0))
            overlaps = [np.arcsinh(2 * pair_products(*profiles, pairs)) for profiles in (variances, spectra)]
            return np.column_stack(
                [amount, amount**2, contrasts.min(axis=0), narrow[0] ^ narrow[1], wording, *overlaps]
            )

        return conditions


def _profiles(sides: Sequence[SideInfo], band: Band) -> dict[str, np.ndarray]:
    """Gather the (n, n_numbers) profiles in one band whose overlaps are measured. A spectrum's level is taken out."""
    spectra = shared_fbank(np.stack([side.spectrum for side in sides]), band)
    return {
        "processing": np.stack([side.variances[BANDS.index(band)] for side in sides]),
        "colouring": spectra - spectra.mean(axis=1, keepdims=True),
    }
