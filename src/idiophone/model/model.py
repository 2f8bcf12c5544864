"""A trained model, and the voiceprints that it makes of recordings."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from idiophone.backend.fusion import Fusion
from idiophone.backend.normalisation import NormalisedSystem, all_pairs
from idiophone.backend.quality import QualityMeasures, SideInfo
from idiophone.core.arrays import Arrays
from idiophone.core.checks import Settings
from idiophone.core.errors import InputError
from idiophone.core.network import Network
from idiophone.core.records import Audio, Recording
from idiophone.diarization.talkers import Diarizer
from idiophone.features.fbank import Band
from idiophone.io.selection import TALKER
from idiophone.model.coverage import Calibration
from idiophone.model.recipe import Recipe
from idiophone.model.voiceprint import Voiceprint
from idiophone.phones.frontend import Analysis, Frontend
from idiophone.phones.recogniser import Recogniser
from idiophone.systems.base import PicklesFields, SeveralTalkers, System
from idiophone.systems.view import View

FORMAT_VERSION = 2
FUSED = ""  # the name of the fusion of all systems


class Provenance(Settings, frozen=True, omit_defaults=True):
    """What a model was fitted on."""

    corpus: str = ""
    n_sessions: int = 0
    speakers: tuple[str, ...] = ()  # behind the systems and the cohort
    calibration_speakers: tuple[str, ...] = ()  # behind the fusion and the bounds
    calibration: Calibration | None = None  # the last by `calibrate`


@dataclass(frozen=True, eq=False)
class BandModel:
    systems: Mapping[str, NormalisedSystem]
    fusions: Mapping[str, Fusion]  # FUSED, and each system alone
    measures: QualityMeasures
    population: Arrays  # for reports: each phone's mean trajectory, and what `training.reference` adds


@dataclass(frozen=True, eq=False)
class Model(PicklesFields):
    """Trained systems with their calibration, as `load_model`, `train` and `calibrate` return them."""

    recipe: Recipe
    inventory: tuple[str, ...]
    networks: Mapping[str, Network]  # "phones" is the recogniser, which a model of other phones lacks
    bands: Mapping[Band, BandModel] = field(default_factory=dict)
    provenance: Provenance = field(default_factory=Provenance)
    name: str = "the model"  # what messages call it
    digest: str = ""  # SHA-256 of a saved model's index, which holds that of each of its files
    folder: Path | None = field(default=None, repr=False)  # where it was loaded from
    warnings: tuple[str, ...] = field(default=(), repr=False)  # from the `train` or `calibrate` that returned it
    format_version: int = FORMAT_VERSION  # one that is calibrated from an older model keeps its format

    @property
    def advice(self) -> tuple[str, ...]:
        """A warning for every result of a model that a later format has outdated."""
        if self.format_version == FORMAT_VERSION:
            return ()
        return (
            f"{self.name} has format 1, whose ratios can mislead on speech unlike its training data: "
            "enrol the speakers again in a new store, or train or calibrate a new model",
        )

    @cached_property
    def frontend(self) -> Frontend:
        network = self.networks.get("phones")
        recipe, distinct = self.recipe, self.format_version > 1
        return Frontend(self.inventory, network, recipe.alignment, recipe.needs_samples, self.name, distinct)

    @property
    def recogniser(self) -> Recogniser | None:
        return self.frontend.recogniser

    def analyse(self, audio: Audio, recording: Recording | None = None) -> Analysis:
        return self.frontend.analyse(*self.select_talker(audio, recording))

    def select_talker(self, audio: Audio, recording: Recording | None) -> tuple[Audio, Recording | None]:
        """Cut a recording down to the talker that its name selects, if it selects one."""
        if recording is None or TALKER not in recording.columns:
            return audio, recording
        analysis = self.frontend.analyse(audio, recording, keep_repeats=True)
        view = View(analysis, self.band_for([analysis]))
        return self.diarizer(view.band).select(view, recording)

    def _frame_level_system(self, band: Band) -> Any:
        """Find the system whose `token_vectors` tell talkers apart, if any. A pooled one is whitened best for that."""
        systems: Any = {self.recipe.systems[name].kind: own.system for name, own in self.bands[band].systems.items()}
        # A pretrained network comes last, since each of its frames also hears the talkers around it.
        kinds = [kind for kind in ("embedding", "phone-embedding", "network") if kind in systems]
        return next((systems[kind] for kind in kinds if systems[kind].encoder.has_frames), None)

    def diarizer(self, band: Band) -> Diarizer:
        if (system := self._frame_level_system(band)) is None:
            raise InputError(f'{self.name} cannot tell who speaks when: that needs the "embedding" system')
        return Diarizer(system.token_vectors, self._log_ratios_among)

    def _log_ratios_among(self, views: Sequence[View]) -> np.ndarray:
        """Compute (n, n) unbounded log ratios between views of one band, as a `Scorer` does between voiceprints."""
        band, pairs = views[0].band, all_pairs(len(views), len(views))
        own, scores = self.bands[band], {}
        systems = {band: {name: normalised.system for name, normalised in own.systems.items()}}
        voiceprints = [make_voiceprint(view, systems, own.measures.side_info(view), self.digest) for view in views]
        for name, normalised in own.systems.items():
            statistics = normalised.with_moments([voiceprint.statistics[band][name] for voiceprint in voiceprints])
            scores[name] = normalised.against(normalised.enrolments(statistics))(statistics, pairs)
        conditions = own.measures.against(voiceprints)(voiceprints, pairs)
        return own.fusions[FUSED].unbounded(scores, conditions).reshape(len(views), -1)

    def band_for(self, recordings: Iterable[Voiceprint | Analysis]) -> Band:
        """Choose the band in which these are compared: the wide one only if they all have it."""
        narrow = [recording.name for recording in recordings if recording.quality.band == "narrow"]
        if narrow and "narrow" not in self.bands:
            raise InputError(
                f"{narrow[0]}: this is telephone-band audio, and {self.name} is calibrated for wide-band speech only; "
                'train with "telephone" among the channels, or calibrate on telephone recordings'
            )
        return "narrow" if narrow or "wide" not in self.bands else "wide"

    def check_case(self, **sides: Voiceprint | Analysis) -> None:
        """Refuse `known` or `questioned` speech that is unlike any case that the model was calibrated for."""
        if calibration := self.provenance.calibration:
            calibration.check(self.name, sides)

    def possible_bands(self, recording: Voiceprint | Analysis) -> list[Band]:
        """List the bands in which a recording may be compared. A wide-band one needs both, to meet a call."""
        own = self.band_for([recording])
        return [band for band in self.bands if band in ("narrow", own)]

    def system_names(self, system: str | None = None) -> list[str]:
        """List all of the model's systems, or check and list just this one."""
        if system is not None and system not in self.recipe.systems:
            raise InputError(f"{self.name} has no system called {system!r}: it has {', '.join(self.recipe.systems)}")
        return list(self.recipe.systems) if system is None else [system]

    def voiceprint(
        self,
        analysis: Analysis,
        system: str | None = None,
        doubts: list[str] | None = None,
        *,
        bands: Iterable[Band] | None = None,
    ) -> Voiceprint:
        """Compute a recording's voiceprint in `bands`, or by default in every band in which it may be compared.

        A recording that sounds like several talkers is refused, unless there is a list of `doubts` to note that in.
        """
        view, names = View(analysis, self.band_for([analysis])), self.system_names(system)
        own = self.bands[view.band]
        for name in names:
            own.systems[name].system.check(view)
        if not analysis.one_talker and self._frame_level_system(view.band):
            try:
                self.diarizer(view.band).check(view)
            except SeveralTalkers as doubt:
                if doubts is None:
                    raise
                doubts.append(str(doubt))
        systems = {
            band: {name: self.bands[band].systems[name].system for name in names}
            for band in (self.possible_bands(analysis) if bands is None else bands)
        }
        return make_voiceprint(view, systems, own.measures.side_info(view), self.digest)


def make_voiceprint(
    view: View, systems: Mapping[Band, Mapping[str, System]], side_info: SideInfo, model_digest: str
) -> Voiceprint:
    """Represent a recording in each band of `systems`. `view` is of the recording's own band."""
    statistics, analysis = {}, view.analysis
    for band, own in systems.items():
        seen = view if band == view.band else View(analysis, band)
        statistics[band] = {name: system.represent(seen) for name, system in own.items()}
    return Voiceprint(analysis.name, analysis.quality, side_info, statistics, model_digest)
