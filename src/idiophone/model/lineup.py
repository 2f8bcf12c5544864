"""The one scoring path: known speakers, laid out once, against any questioned recordings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from idiophone.backend.conditions import Sides, conditions
from idiophone.backend.fusion import Fusion, Scores
from idiophone.backend.normalisation import NormalisedSystem
from idiophone.core.arrays import Arrays
from idiophone.core.parallel import thread_map
from idiophone.core.progress import track
from idiophone.features.spectrogram import BANDS, Band
from idiophone.model.model import FUSED, Model, batches
from idiophone.model.voiceprint import Voiceprint
from idiophone.systems.base import Pairs

ENROLMENT_BATCH = 16


class Panel:
    """Known speakers in one band, scored by normalised systems."""

    def __init__(self, systems: Mapping[str, NormalisedSystem], band: Band, known: Sequence[Voiceprint]) -> None:
        def enrol(rows: slice) -> dict[str, list[Arrays]]:
            representations = [each.in_band(band) for each in known[rows]]
            return {name: each.enrolments([r[name] for r in representations]) for name, each in systems.items()}

        parts = batches(len(known), ENROLMENT_BATCH)
        enrolled = list(track(thread_map(enrol, parts), "Preparing speakers", len(parts)))
        self._band = band
        self._scorers = {
            name: system.against([each for part in enrolled for each in part.pop(name)])
            for name, system in systems.items()
        }

    def scores(self, questioned: Sequence[Voiceprint], pairs: Pairs) -> Scores:
        needed, positions = np.unique(pairs[1], return_inverse=True)
        representations = [questioned[index].in_band(self._band) for index in needed]
        return {
            name: scorer([each[name] for each in representations], (pairs[0], positions))
            for name, scorer in self._scorers.items()
        }


@dataclass(frozen=True, eq=False)
class Evidence:
    """The scores of the trials that share a band."""

    trials: np.ndarray  # (n,) their positions among the pairs
    band: Band
    scores: Scores
    conditions: np.ndarray  # (n, n_conditions)
    fusion: Fusion


class Lineup:
    """Known speakers in whichever band each trial needs. With `system`, that system is used alone."""

    def __init__(self, model: Model, known: Sequence[Voiceprint], system: str | None = None) -> None:
        self.model, self.known = model, known
        self._names, self._fusion = model.system_names(system), system or FUSED
        self.narrow = self._are_narrow(known)  # (n_known,) whether each is compared in the narrow band only
        self._sides = Sides(known)
        self._panels: dict[Band, Panel] = {}

    def _are_narrow(self, voiceprints: Sequence[Voiceprint]) -> np.ndarray:
        return np.array([self.model.band_for([each]) == "narrow" for each in voiceprints], bool)

    def prepare(self, band: Band) -> Panel:
        """Do now what the first trial in this band would otherwise wait for."""
        if band not in self._panels:
            systems = {name: self.model.bands[band].systems[name] for name in self._names}
            usable = [
                each for each, narrow in zip(self.known, self.narrow, strict=True) if band == "narrow" or not narrow
            ]
            self._panels[band] = Panel(systems, band, usable)
        return self._panels[band]

    def evidence(self, questioned: Sequence[Voiceprint], pairs: Pairs) -> Iterator[Evidence]:
        narrow = self.narrow[pairs[0]] | self._are_narrow(questioned)[pairs[1]]
        found = conditions(self._sides, Sides(questioned), pairs)
        for band in BANDS:
            if len(trials := np.flatnonzero(narrow == (band == "narrow"))):
                rows = pairs[0][trials] if band == "narrow" else np.cumsum(~self.narrow)[pairs[0][trials]] - 1
                scores = self.prepare(band).scores(questioned, (rows, pairs[1][trials]))
                yield Evidence(trials, band, scores, found[trials], self.model.bands[band].fusions[self._fusion])

    def log_ratios(self, questioned: Sequence[Voiceprint], pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
        """(n_pairs,) natural-log likelihood ratios: bounded, to report, and unbounded, to rank by."""
        bounded, unbounded = np.empty((2, len(pairs[0])))
        for each in self.evidence(questioned, pairs):
            unbounded[each.trials] = each.fusion.unbounded(each.scores, each.conditions)
            bounded[each.trials] = np.clip(unbounded[each.trials], *each.fusion.bounds)
        return bounded, unbounded
