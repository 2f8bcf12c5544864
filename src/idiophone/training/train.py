"""From a corpus to a model: background models, then compensation and cohort, then fusion and calibration.

The speakers who calibrate are kept out of everything before, so the calibration fits the very model that is saved.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter, methodcaller
from pathlib import Path

import numpy as np

from idiophone import __version__
from idiophone.augmentation.noises import SIMULATED, Surroundings
from idiophone.backend.normalisation import NormalisedSystem, with_cohort
from idiophone.backend.quality import QualityMeasures
from idiophone.core.arrays import Arrays, Cache, LazyList, digest, file_stamp, flatten, grouped
from idiophone.core.errors import InputError
from idiophone.core.terminal import tell, track
from idiophone.core.workers import Shared, Workers
from idiophone.corpus.extract import (
    Example,
    Excerpt,
    ExcerptSource,
    Label,
    analysis_from_arrays,
    analysis_to_arrays,
    extract_examples,
    from_json_array,
    json_array,
)
from idiophone.corpus.protocol import balanced_by_sex, calibration_sessions, heard_speakers, in_pairs, in_turn
from idiophone.corpus.sessions import Augmentation, Session, read_session
from idiophone.features.fbank import BANDS, Band
from idiophone.io.text import located
from idiophone.model.folder import system_from_arrays, system_to_arrays
from idiophone.model.model import FUSED, BandModel, Model, Provenance
from idiophone.phones.frontend import Analysis
from idiophone.systems.tokens import fit_population
from idiophone.systems.view import View
from idiophone.training.backend import BandTrials, counted_by_speakers, refit_fusions, with_bounds
from idiophone.training.excerpts import EXCERPT_SECONDS, babble_voices, calibration_excerpts, training_excerpts

MAX_CALIBRATION_SESSIONS = 4  # of a speaker
MIN_TRIALS = 10  # of each kind, for a band to have a calibration
MIN_EXCERPTS = 6  # for a band to have models
NARROWED_EVERY = 3  # one wide-band excerpt in this many is also seen in the narrow band
N_BABBLE_VOICES = 16


def train_model(
    model: Model,
    sessions: Sequence[Session],
    cache: Cache,
    corpus: str,
    workers: Workers | None = None,
    recorded: Surroundings = SIMULATED,
    earlier: Model | None = None,
) -> Model:
    """Give bands to a model that has only its recipe, inventory and networks. Finished stages are kept in `cache`.

    The simulated channels draw on the noises and rooms in `recorded`, beside their own. The fusions of an `earlier`
    model say what the quality measures do wherever this corpus does not show it.
    """
    training = model.recipe.training
    rng = np.random.default_rng(training.seed)
    heard = heard_speakers(sessions, model.networks.values())
    with located(corpus):
        calibrating = calibration_sessions(sessions, heard, training.most_calibration_speakers, rng)
    held_out = {session.speaker for session in calibrating}
    offered = _ordered([own for own in sessions if own.speaker not in held_out and not own.only_calibrates], rng)
    calibrating = _ordered(calibrating, rng, MAX_CALIBRATION_SESSIONS)
    max_excerpts = training.most_hours * 3600 / float(np.mean(EXCERPT_SECONDS))
    fitting = offered[: max(1, int(max_excerpts / training.copies))]
    sample = fitting[: training.most_background_sessions]

    stages = _AudioStages(model, sample, recorded, cache, workers or Workers())
    examples, n_sessions = _first_examples(stages.examples(fitting, calibration=False), max_excerpts)
    fitting = fitting[: max(n_sessions, len(sample))]
    speakers = sorted({session.speaker for session in fitting})
    tell(f"Fitting on {len(fitting)} sessions of {len(speakers)} speakers, and calibrating on {len(held_out)} others")
    if n_sessions < len(offered):
        stages.warnings.append(
            f"{corpus}: {n_sessions} of the {len(offered)} sessions for fitting already give {training.most_hours:g} "
            "hours of excerpts, so no more are taken. To use more, raise most_hours under [training] in a recipe."
        )
    fitted = {band: _with_speakers(own, band, examples, training.n_cohort, rng) for band, own in stages.bands.items()}
    examples = [example for part in stages.examples(calibrating, calibration=True) for example in part]
    bands = {band: found for band, own in fitted.items() if (found := _calibrated(own, band, examples, earlier, rng))}
    if not bands:
        raise InputError(
            f"{corpus}: too few trials to calibrate on: give more speakers of one sex who have two sessions"
        )
    provenance = Provenance(
        Path(corpus).name, len(fitting) + len(calibrating), tuple(speakers), tuple(sorted(held_out))
    )
    return replace(model, bands=bands, provenance=provenance, warnings=tuple(stages.warnings))


def _ordered(sessions: Sequence[Session], rng: np.random.Generator, most: int | None = None) -> list[Session]:
    """Shuffle sessions so that a cut keeps both sexes and the most speakers, each with two sessions to compare."""
    shuffled, speaker = balanced_by_sex(sessions, [session.sex for session in sessions], rng), attrgetter("speaker")
    return in_pairs(in_turn(shuffled, speaker, most), speaker)


def _first_examples(sessions: Iterable[list[Example]], most: float) -> tuple[list[Example], int]:
    """Take the first sessions' examples until there are `most`, and count those sessions. Long ones give more."""
    examples: list[Example] = []
    n_sessions = 0
    for part in sessions:
        examples += part
        n_sessions += 1
        if len(examples) >= most:
            break
    return examples, n_sessions


def _with_speakers(
    own: BandModel, band: Band, examples: Sequence[Example], n_cohort: int, rng: np.random.Generator
) -> BandModel:
    """Give each system its session compensation, and a cohort that spreads over sexes and speakers.

    The quality measures get their reference too.
    """
    usable = [example for example in examples if band in example.stored.bands]
    speakers = np.unique([example.speaker for example in usable], return_inverse=True)[1]
    shuffled = balanced_by_sex(range(len(usable)), [example.session.sex for example in usable], rng)
    members, systems = in_turn(shuffled, speakers.item)[:n_cohort], {}
    for name, normalised in track(own.systems.items(), f"Fitting {band}-band compensation", len(own.systems)):
        statistics = LazyList(methodcaller("statistics", band, name), [example.stored for example in usable])
        system = normalised.system.with_speakers(statistics, speakers)
        systems[name] = with_cohort(system, [statistics[index] for index in members], speakers[members])
    measures = QualityMeasures.fit(band, [example.voiceprint.side_info for example in usable])
    return replace(own, systems=systems, measures=measures)


def _calibrated(
    own: BandModel,
    band: Band,
    examples: Sequence[Example],
    earlier: Model | None,
    rng: np.random.Generator,
) -> BandModel | None:
    """Give a band its fusions, or return None if it has too few trials of its own."""
    usable = [example for example in examples if band in example.stored.bands]
    in_band = np.array([example.voiceprint.quality.band == band for example in usable], bool)
    trials = BandTrials.drawn(usable, own.measures, lambda rows: in_band[rows, None] | in_band[rows], rng)
    if np.bincount(trials.trials.targets[~trials.trials.easy], minlength=2).min() < MIN_TRIALS:
        return None
    priors = earlier.bands[band].fusions if earlier else {}
    fusions = refit_fusions(trials.scored(own.systems), [FUSED, *own.systems], priors)
    # A pair of speakers counts once towards the bounds, and a short trial, which never nears them, would waste it.
    by_length = sorted(usable, key=lambda e: (e.voiceprint.quality.band == band, e.voiceprint.quality.speech_seconds))
    longest = list({example.session.key: example for example in by_length}.values())
    bounding = BandTrials.drawn(longest, own.measures, lambda rows: np.ones((len(rows), len(rows)), bool), rng)
    return replace(own, fusions=with_bounds(fusions, counted_by_speakers(bounding.scored(own.systems))))


class _AudioStages:
    """Trains the background models on a `sample` of sessions, and then extracts any session's examples with them."""

    def __init__(
        self, model: Model, sample: Sequence[Session], recorded: Surroundings, cache: Cache, workers: Workers
    ) -> None:
        self._model, self._cache, self._workers = model, cache, workers
        self._sample = {session: _session_key(session) for session in sample}
        self.warnings: list[str] = []
        networks = [network.onnx for network in model.networks.values()]
        sounds = [[digest(sound.tobytes()) for sound in part] for part in (recorded.noises, recorded.rooms)]
        self._key = digest(__version__, model.recipe, model.inventory, *networks, sounds, *self._sample.values())
        voices = cache.get(digest(self._key, "voices"), self._cut_voices)
        self._surroundings = workers.share_value(
            "sounds", replace(recorded, voices=[voices[n] for n in sorted(voices)])
        )
        saved = grouped(cache.get(digest(self._key, "backgrounds"), self._train_backgrounds))
        self.bands = {band: self._restored(band, grouped(saved[band])) for band in BANDS if band in saved}
        self._fitted = workers.share_value("model", replace(model, bands=self.bands))

    def _cut_voices(self) -> Arrays:
        voices = babble_voices(list(self._sample)[:N_BABBLE_VOICES], self._model)
        return {f"{index:05}": samples for index, samples in enumerate(voices)}

    def _draw(self, session: Session, calibration: bool = False) -> "_SessionDraw":
        key = digest(self._key, calibration, _session_key(session))
        cache = self._cache if session in self._sample and not calibration else None
        return _SessionDraw(session, calibration, self._surroundings, key, cache)

    def _view(self, band: Band, place: tuple[str, str]) -> View:
        return View(analysis_from_arrays(self._cache.read(*place), self._model.inventory), band)

    def _train_backgrounds(self) -> Arrays:
        """Fit all that needs no speaker labels, such as the UBMs, in each band that has enough excerpts."""
        model, draws = self._model, [self._draw(session) for session in self._sample]
        found = self._workers.map(
            partial(_analysed_bands, self._workers.share_value("model", model)), draws, "Analysing speech"
        )
        excerpts = [
            ((draw.key, str(number)), own)
            for bands, draw in zip(found, draws, strict=True)
            for number, own in enumerate(bands)
        ]
        trained = {}
        for band in BANDS:
            if sum(own == band for _, own in excerpts) >= MIN_EXCERPTS:
                places = [place for index, (place, own) in enumerate(excerpts) if band in _bands_of(index, own)]
                views = LazyList(partial(self._view, band), places)
                trained[f"{band}/population"] = fit_population(views)
                for name, choice in model.recipe.systems.items():
                    trained[f"{band}/systems/{name}"] = system_to_arrays(choice.train(views, model.networks))
        return flatten(trained)

    def _restored(self, band: Band, saved: Mapping[str, Arrays]) -> BandModel:
        recipe, networks, arrays = self._model.recipe, self._model.networks, grouped(saved["systems"])
        systems = {
            name: NormalisedSystem(system_from_arrays(recipe, name, arrays[name], networks), [])
            for name in recipe.systems
        }
        return BandModel(systems, {}, QualityMeasures(band, {}), saved.get("population", {}))

    def examples(self, sessions: Sequence[Session], *, calibration: bool) -> Iterator[list[Example]]:
        """Yield each session's examples."""
        draws = [self._draw(session, calibration) for session in sessions]
        sources = [ExcerptSource(digest(draw.key, "voiceprints"), self._fitted, draw.excerpts) for draw in draws]
        description = "Making calibration excerpts" if calibration else "Making training excerpts"
        made = extract_examples(sessions, sources, self._cache, self._workers, description)
        for examples, session in zip(made, sessions, strict=True):
            if not examples:
                self.warnings.append(
                    f"{session.recordings[0].path}: too little speech, so session {session.key} is left out"
                )
            yield examples


@dataclass(frozen=True)
class _SessionDraw:
    """The excerpts of a session, which are the same whenever and wherever they are drawn."""

    session: Session
    calibration: bool
    surroundings: Shared[Surroundings]
    key: str
    cache: Cache | None  # keeps the analyses, if they also train the background models

    def _drawn(self, model: Model) -> Iterator[tuple[Augmentation, Analysis]]:
        halved = self.session.half is not None
        draw = partial(calibration_excerpts, halved=halved) if self.calibration else training_excerpts
        rng = self.session.rng(model.recipe.training.seed)
        return draw(read_session(self.session, model), model, rng, self.surroundings())

    def analyses(self, model: Model) -> Iterable[tuple[Augmentation, Analysis]]:
        def compute() -> Arrays:
            parts = (
                {"done": json_array(done), **analysis_to_arrays(analysis)} for done, analysis in self._drawn(model)
            )
            return flatten({str(number): arrays for number, arrays in enumerate(parts)})

        if self.cache is None:
            return self._drawn(model)
        saved = grouped(self.cache.get(self.key, compute))
        parts = (saved[str(number)] for number in range(len(saved)))
        return (
            (from_json_array(part["done"], Augmentation), analysis_from_arrays(part, model.inventory)) for part in parts
        )

    def excerpts(self, model: Model) -> Iterator[Excerpt]:
        offset = int(self.session.rng(0).integers(NARROWED_EVERY))
        for index, (augmentation, analysis) in enumerate(self.analyses(model), offset):
            if bands := tuple(band for band in _bands_of(index, analysis.quality.band) if band in model.bands):
                yield Excerpt(analysis, bands, Label(augmentation))


def _analysed_bands(model: Shared[Model], draw: _SessionDraw) -> list[Band]:
    """Save a session's analyses, and return the band of each."""
    return [analysis.quality.band for _, analysis in draw.analyses(model())]


def _session_key(session: Session) -> str:
    return digest(session, [(file_stamp(row.path), file_stamp(row.alignment)) for row in session.recordings])


def _bands_of(index: int, own: Band) -> tuple[Band, ...]:
    if own == "narrow":
        return ("narrow",)
    return BANDS if index % NARROWED_EVERY == 0 else ("wide",)
