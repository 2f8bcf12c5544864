"""From a corpus to a model: background models, then compensation and cohort, then fusion and calibration.

The speakers who calibrate are kept out of everything before, so the calibration fits the very model that is saved.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from idiophone import __version__
from idiophone.backend.fusion import Fusion
from idiophone.backend.normalisation import NormalisedSystem, with_cohort
from idiophone.core.arrays import Arrays, flatten, grouped
from idiophone.core.cache import Cache, digest, file_stamp
from idiophone.core.errors import InputError
from idiophone.core.parallel import thread_map
from idiophone.core.progress import tell, track
from idiophone.features.spectrogram import BANDS, Band
from idiophone.formats.text import located
from idiophone.model.folder import system_from_arrays, system_to_arrays
from idiophone.model.model import BandModel, Model, Provenance, represent
from idiophone.model.voiceprint import Voiceprint, voiceprint_from_arrays, voiceprint_to_arrays
from idiophone.phones.analysis import Analysis
from idiophone.systems.base import System
from idiophone.training.calibration import Example, fit_fusions, make_trials, score_trials
from idiophone.training.excerpts import (
    EXCERPT_SECONDS,
    Session,
    calibration_excerpts,
    read_session,
    training_excerpts,
)
from idiophone.training.splits import balanced_by_sex, calibration_speakers, heard_speakers
from idiophone.units.trajectories import fit_population
from idiophone.units.view import View

MOST_CALIBRATION_SESSIONS = 4  # of a speaker
NARROWED_EVERY = 3  # one wide-band excerpt in this many is also seen in the narrow band
N_BABBLE_VOICES = 16
FEWEST_EXCERPTS = 6  # for a band to have models
FEWEST_TRIALS = 10  # of each kind, for it to have a calibration

Excerpt = tuple[str | None, Analysis]  # with the kind of channel that it went through
Systems = Mapping[Band, Mapping[str, System]]


def train_model(model: Model, sessions: Sequence[Session], cache: Cache, corpus: str) -> Model:
    """Give bands to a model that has only its recipe, inventory and networks. Finished stages are kept in `cache`."""
    training = model.recipe.training
    rng = np.random.default_rng(abs(training.seed))
    heard = heard_speakers(sessions, model.networks.values())
    with located(corpus):
        held_out = calibration_speakers(sessions, heard, training.most_calibration_speakers, rng)
    fitting = _in_turn([each for each in sessions if each.speaker not in held_out], rng)
    fitting = fitting[: max(1, int(training.most_hours * 3600 / training.copies / np.mean(EXCERPT_SECONDS)))]
    calibrating = _in_turn([each for each in sessions if each.speaker in held_out], rng, MOST_CALIBRATION_SESSIONS)
    speakers = sorted({each.speaker for each in fitting})
    tell(f"Fitting on {len(fitting)} sessions of {len(speakers)} speakers, and calibrating on {len(held_out)} others")

    work = _Work(model, fitting, cache)
    systems, populations = work.background_models()
    fitted = _fit_speakers(systems, work.examples(fitting, systems, calibration=False), training.n_cohort, rng)
    examples = work.examples(calibrating, systems, calibration=True)
    fusions = {band: _calibrate(fitted[band], band, examples, rng) for band in fitted}
    bands = {band: BandModel(fitted[band], each, populations[band]) for band, each in fusions.items() if each}
    if not bands:
        raise InputError(
            f"{corpus}: too few trials to calibrate on: give more speakers of one sex who have two sessions"
        )
    provenance = Provenance(
        Path(corpus).name, len(fitting) + len(calibrating), tuple(speakers), tuple(sorted(held_out))
    )
    return replace(model, bands=bands, provenance=provenance)


def _in_turn(sessions: Sequence[Session], rng: np.random.Generator, most: int | None = None) -> list[Session]:
    """Every speaker's first session, then their second and so on to `most`, so that a cut keeps the most speakers."""
    turns: dict[str, int] = {}
    ranked = []
    for session in balanced_by_sex(sessions, [each.sex for each in sessions], rng):
        turns[session.speaker] = turns.get(session.speaker, 0) + 1
        ranked.append((turns[session.speaker], session))
    return [session for turn, session in sorted(ranked, key=lambda each: each[0]) if most is None or turn <= most]


def _session_key(session: Session) -> str:
    return digest(session, [(file_stamp(each.path), file_stamp(each.alignment)) for each in session.recordings])


def _bands_of(index: int, analysis: Analysis) -> tuple[Band, ...]:
    if analysis.quality.band == "narrow":
        return ("narrow",)
    return BANDS if index % NARROWED_EVERY == 0 else ("wide",)


class _Work:
    """The stages that read audio, each kept in the cache."""

    def __init__(self, model: Model, fitting: Sequence[Session], cache: Cache) -> None:
        self.model, self.cache, self.sample = model, cache, fitting[: model.recipe.training.most_background_sessions]
        networks = [network.onnx for network in model.networks.values()]
        self.key = digest(__version__, model.recipe, model.inventory, *networks, *map(_session_key, self.sample))
        self._held: dict[str, list[Excerpt]] = {}

    @cached_property
    def _voices(self) -> list[np.ndarray]:
        rng, sessions = np.random.default_rng(0), self.sample[:N_BABBLE_VOICES]
        return [read_session(session, self.model).cut(10, rng).audio.samples.copy() for session in sessions]

    def _excerpts(self, session: Session, calibration: bool = False) -> list[Excerpt]:
        if session.key in self._held:
            return self._held.pop(session.key)
        draw = calibration_excerpts if calibration else training_excerpts
        rng = session.rng(self.model.recipe.training.seed)
        excerpts: list[Excerpt] = list(draw(read_session(session, self.model), self.model, rng, self._voices))
        if not excerpts:
            tell(f"{session.recordings[0].path}: too little speech, so session {session.key} is left out")
        return excerpts

    def background_models(self) -> tuple[Systems, dict[str, Arrays]]:
        """Each band's systems, and its population's usual trajectories."""
        saved = grouped(self.cache.get(self.key, self._train_backgrounds))
        recipe, networks = self.model.recipe, self.model.networks
        systems: Systems = {
            band: {
                name: system_from_arrays(recipe, name, grouped(saved[band])[name], networks) for name in recipe.systems
            }
            for band in BANDS
            if band in saved
        }
        return systems, grouped(saved.get("population", {}))

    def _train_backgrounds(self) -> Arrays:
        found = list(track(thread_map(self._excerpts, self.sample), "Analysing speech", len(self.sample)))
        self._held = {session.key: excerpts for session, excerpts in zip(self.sample, found, strict=True)}
        analyses = [analysis for excerpts in found for _, analysis in excerpts]
        trained = {}
        for band in BANDS:
            if sum(each.quality.band == band for each in analyses) >= FEWEST_EXCERPTS:
                views = [View(each, band) for index, each in enumerate(analyses) if band in _bands_of(index, each)]
                trained[f"population/{band}"] = fit_population(views)
                for name, choice in self.model.recipe.systems.items():
                    system = choice.system_class.train(choice.settings, views, self.model.networks)
                    trained[f"{band}/{name}"] = system_to_arrays(system)
        return flatten(trained)

    def examples(self, sessions: Sequence[Session], systems: Systems, *, calibration: bool) -> list[Example]:
        def compute(session: Session) -> Arrays:
            arrays, offset = {}, int(session.rng(0).integers(NARROWED_EVERY))
            for index, (channel, analysis) in enumerate(self._excerpts(session, calibration)):
                bands = [band for band in _bands_of(index + offset, analysis) if band in systems]
                found = {band: represent(systems[band], View(analysis, band)) for band in bands}
                voiceprint = Voiceprint(analysis.name, analysis.quality, found.__getitem__)
                arrays[f"{index:03} {channel or ''}"] = voiceprint_to_arrays(voiceprint, bands)
            return flatten(arrays)

        def examples_of(session: Session) -> list[Example]:
            saved = self.cache.get(digest(self.key, calibration, _session_key(session)), lambda: compute(session))
            return [
                Example(
                    session,
                    label.partition(" ")[2] or None,
                    tuple(band for band in BANDS if band in grouped(arrays)),
                    voiceprint_from_arrays(session.key, arrays),
                )
                for label, arrays in sorted(grouped(saved).items())
            ]

        description = "Making calibration excerpts" if calibration else "Making training excerpts"
        return [each for part in track(thread_map(examples_of, sessions), description, len(sessions)) for each in part]


def _fit_speakers(
    systems: Systems, examples: Sequence[Example], n_cohort: int, rng: np.random.Generator
) -> dict[Band, dict[str, NormalisedSystem]]:
    """Each system with its session compensation, and with a cohort that spreads over sexes and speakers."""
    fitted: dict[Band, dict[str, NormalisedSystem]] = {}
    for band, own in systems.items():
        usable = [each for each in examples if band in each.bands]
        speakers = np.unique([each.session.speaker for each in usable], return_inverse=True)[1]
        # Each speaker's nth excerpt comes before anyone's next.
        shuffled = balanced_by_sex(range(len(usable)), [each.session.sex for each in usable], rng)
        turns = np.array([np.count_nonzero(speakers[shuffled[:n]] == speakers[i]) for n, i in enumerate(shuffled)])
        members = np.array(shuffled)[np.argsort(turns, kind="stable")[:n_cohort]]
        everything = [each.voiceprint.in_band(band) for each in usable]
        fitted[band] = {}
        for name, system in track(own.items(), f"Fitting {band}-band compensation", len(own)):
            representations = [each[name] for each in everything]
            system = system.with_speakers(representations, speakers)
            fitted[band][name] = with_cohort(system, [representations[index] for index in members], speakers[members])
    return fitted


def _calibrate(
    systems: Mapping[str, NormalisedSystem], band: Band, examples: Sequence[Example], rng: np.random.Generator
) -> dict[str, Fusion]:
    """The band's fusions, or none if it has too few trials of its own."""
    usable = [each for each in examples if band in each.bands]
    own_band = np.array([each.voiceprint.quality.band == band for each in usable], bool)
    if not own_band.any():
        return {}
    trials = make_trials(usable, own_band[:, None] | own_band, rng)
    if min(trials.targets.sum(), (~trials.targets).sum()) < FEWEST_TRIALS:
        return {}
    voiceprints = [each.voiceprint for each in usable]
    return fit_fusions(score_trials(systems, band, voiceprints, trials.pairs), voiceprints, trials)
