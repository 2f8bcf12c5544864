"""Fitting a trained model to a user's population. `calibrate` does it once, and `validate` once for each fold."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import attrgetter

import msgspec
import numpy as np

from idiophone.augmentation.noises import Surroundings
from idiophone.backend.normalisation import NormalisedSystem, with_cohort
from idiophone.core.arrays import Arrays, Cache, digest
from idiophone.core.errors import InputError
from idiophone.core.terminal import track
from idiophone.core.workers import Workers, thread_map
from idiophone.corpus.extract import Example, ExcerptSource, extract_examples
from idiophone.corpus.protocol import in_turn
from idiophone.corpus.sessions import ROLES
from idiophone.features.fbank import BANDS, Band
from idiophone.model.coverage import Calibration, Coverage
from idiophone.model.model import FUSED, BandModel, Model
from idiophone.training.backend import (
    BandTrials,
    counted_by_speakers,
    refit_fusions,
    rescale_fusions,
    supported_bounds,
    with_bounds,
)
from idiophone.training.excerpts import babble_voices, case_excerpts
from idiophone.training.plan import MIN_PAIRED, MIN_SHARE, NETWORK, Plan, Surveyed
from idiophone.training.pretrained import led_by_network
from idiophone.training.reference import with_reference

RICH_SESSIONS = 240  # only the first give several stretches and varied pieces, which bounds time and memory
N_BABBLE_VOICES = 12
N_NETWORK_FOLDS = 5
N_FOLDS, N_FOLDS_OF_A_FUSION = 10, 5  # each pair of folds is one fit, and a fusion is slow to fit
SNR_MARGIN_DB = 6.0  # beyond a population's extremes, which a few speakers understate
MIN_CLIPPED_SHARE = 0.01  # that every case allows


def prepare_fitters(model: Model, plan: Plan, cache: Cache) -> tuple[Model, list["BandFitter"]]:
    """Do all the work on audio, and return the model with its final recipe and a fitter for each of the plan's bands.

    If the plan adds a network, `model` has it in its recipe and networks, and not yet in its bands. The fitters read
    their voiceprints from `cache`.
    """
    bands = {band: model.bands[band] for band in plan.bands}
    if plan.request.adds_network:  # a cohort of some tens of speakers does a strong network more harm than good
        choice = model.recipe.systems[NETWORK]
        choice = replace(choice, settings=msgspec.structs.replace(choice.settings, normalisation="none"))
        model = replace(model, recipe=replace(model.recipe, systems={**model.recipe.systems, NETWORK: choice}))
        new = {NETWORK: NormalisedSystem(choice.train([], model.networks), [])}
        kept = [name for name in model.recipe.systems if name != NETWORK]
        bands = {
            band: replace(own, systems={name: own.systems[name] for name in kept} | new) for band, own in bands.items()
        }
    model = replace(model, bands=bands)
    talkers = (plan.cohort_sessions or plan.trial_sessions)[::-2][: N_BABBLE_VOICES if plan.simulates else 0]
    surroundings = Surroundings(babble_voices([used.session for used in talkers], model))

    def examples_of(surveyed: Sequence[Surveyed], description: str) -> list[Example]:
        draws = [partial(case_excerpts, used, plan, n < RICH_SESSIONS, surroundings) for n, used in enumerate(surveyed)]
        sources = [ExcerptSource(digest(description, n), lambda: model, draw) for n, draw in enumerate(draws)]
        found = extract_examples([used.session for used in surveyed], sources, cache, Workers(), description)
        return [example for part in found for example in part]

    examples = examples_of(plan.trial_sessions, "Making excerpts")
    cohort = examples_of(plan.cohort_sessions, "Making the cohort's excerpts")
    return model, [BandFitter(model, plan, band, examples, cohort) for band in plan.bands]


class BandFitter:
    """One band's examples and trials. Scores that no fold can change are worked out once."""

    def __init__(
        self, model: Model, plan: Plan, band: Band, examples: Sequence[Example], cohort: Sequence[Example]
    ) -> None:
        self.model, self.plan, self.band = model, plan, band
        self.examples, self.cohort = ([e for e in part if band in e.stored.bands] for part in (examples, cohort))
        self._new = NETWORK if plan.request.adds_network else None
        self._kept = {
            name: self._widened(name, own) for name, own in model.bands[band].systems.items() if name != self._new
        }

    def _statistics(self, name: str, examples: Sequence[Example]) -> list[Arrays]:
        return [example.stored.statistics(self.band, name) for example in examples]

    def _widened(self, name: str, system: NormalisedSystem) -> NormalisedSystem:
        """Add the user's cohort to a system's own. Adaptive s-norm then takes whichever voices are closest."""
        if not self.cohort:
            return system
        shuffled = [self.cohort[index] for index in np.random.default_rng(0).permutation(len(self.cohort))]
        members = in_turn(shuffled, attrgetter("speaker"))[: self.model.recipe.training.n_cohort]
        added = with_cohort(system.system, self._statistics(name, members), np.array([e.speaker for e in members]))
        return replace(system, cohort=[*system.cohort, *added.cohort])

    def _trials(self, examples: Sequence[Example]) -> BandTrials:
        """Score the trials that this band would serve, of a known-like excerpt against a questioned-like one."""
        in_band = np.array(
            [len(self.plan.bands) == 1 or e.voiceprint.quality.band == self.band for e in examples], bool
        )
        known, questioned = (np.array([role in e.label.roles for e in examples], bool) for role in ROLES)
        allowed = (in_band[:, None] | in_band) & known[:, None] & questioned
        # Where two excerpts could swap sides, that is one trial: either way round, but not both.
        rng = np.random.default_rng(0)
        rank = rng.permutation(len(examples))
        allowed &= ~allowed.T | (rank[:, None] < rank)
        measures = self.model.bands[self.band].measures
        return BandTrials.drawn(examples, measures, lambda rows: allowed[np.ix_(rows, rows)], rng).scored(self._kept)

    @cached_property
    def case_trials(self) -> BandTrials:
        return self._trials([example for example in self.examples if example.label.like_case])

    @cached_property
    def all_trials(self) -> BandTrials:
        return self._trials(self.examples)

    def fit(self, left_out: Collection[str] = (), *, each_alone: bool = True) -> BandModel:
        """Fit the band on nothing of the speakers `left_out`. `each_alone` also calibrates single systems."""
        plan, start = self.plan, self.model.bands[self.band]
        systems = self._kept | ({self._new: self._network(left_out)} if self._new else {})
        final = self._fitting_trials(self.case_trials if plan.has_case else self.all_trials, left_out)
        names = [FUSED, *(name for name in systems if each_alone or name == NETWORK)]
        fusions, new = start.fusions, self._new
        if plan.refits_fusion:
            varied = self._fitting_trials(self.all_trials, left_out) if plan.has_case else final
            fusions, new = led_by_network(refit_fusions(varied, names, fusions), varied), None
        if plan.has_case or not plan.refits_fusion:
            fusions = rescale_fusions(final, names, fusions, new)
        # Bounds change a validation's figures, and the pages that were made with format 1 must still repeat.
        counted = final if self.model.format_version == 1 else counted_by_speakers(final)
        return replace(start, systems=systems, fusions=with_bounds(fusions, counted))

    @cached_property
    def held_out(self) -> "HeldOut":
        return held_out_ratios(self, self.case_trials)

    def fit_validated(self) -> BandModel:
        """Fit the band on everyone, and hold it within what its cross-validation supports."""
        fitted, only_simulated = self.fit(), self.plan.simulates and self.case_trials.n_paired < MIN_PAIRED
        supported = (held_out_ratios(self, self.all_trials) if only_simulated else self.held_out).supported
        fusions = {
            name: replace(fusion, bounds=(max(fusion.bounds[0], supported[0]), min(fusion.bounds[1], supported[1])))
            for name, fusion in fitted.fusions.items()
        }
        return replace(fitted, fusions=fusions)

    def _network(self, left_out: Collection[str]) -> NormalisedSystem:
        """Return the new network, centred and whitened on everyone but `left_out` if there are enough speakers."""
        network = self.model.bands[self.band].systems[NETWORK]
        if not self.plan.refits_fusion:
            return network
        pool = [example for example in (*self.examples, *self.cohort) if example.speaker not in left_out]
        speakers = np.unique([example.speaker for example in pool], return_inverse=True)[1]
        return NormalisedSystem(network.system.with_speakers(self._statistics(NETWORK, pool), speakers), [])

    def _fitting_trials(self, trials: BandTrials, absent: Collection[str]) -> BandTrials:
        """Leave the speakers `absent` out of the trials. A new network scores each with both its speakers left out."""
        if len(trials):
            trials = trials.without(absent)
        if not trials.has_both_kinds:
            same = int(trials.trials.targets.sum())
            raise InputError(
                f"the {self.band} band has {same} same-speaker and {len(trials) - same} different-speaker trials "
                "to be fitted on, and needs both kinds"
            )
        if not (new := self._new):
            return trials
        if not self.plan.refits_fusion:
            return trials.scored({new: self._network(())})
        bare, scores = replace(trials, scores={}), np.empty((len(trials), 1))
        for fold, rows in trials.folds([name for name in self.plan.speakers if name not in absent], N_NETWORK_FOLDS):
            scores[rows] = bare.where(rows).scored({new: self._network({*fold, *absent})}).scores[new]
        return replace(trials, scores={**trials.scores, new: scores})


@dataclass(frozen=True, eq=False)
class HeldOut:
    """One band's trials, with (n_trials,) natural-log ratios."""

    trials: BandTrials
    unbounded: np.ndarray
    bounded: np.ndarray  # as a user would be given them
    bounds: tuple[float, float]  # of the model, or the median over the folds' fits
    frozen: bool = False

    @property
    def supported(self) -> tuple[float, float]:
        """The ELUB of these trials. That of a cross-validation stays within the ratios that its folds reported."""
        if not self.trials.has_both_kinds:
            return 0.0, 0.0
        return supported_bounds(
            self.unbounded if self.frozen else self.bounded, counted_by_speakers(self.trials).trials
        )


def n_folds(plan: Plan) -> int:
    return N_FOLDS_OF_A_FUSION if plan.refits_fusion else N_FOLDS


def held_out_ratios(fitter: BandFitter, trials: BandTrials) -> HeldOut:
    """Rate a band's trials by a frozen model, or by fits that never met either speaker of a trial."""
    plan = fitter.plan
    if plan.request.frozen:
        fusion = fitter.model.bands[fitter.band].fusions[FUSED]
        unbounded = trials.log_ratios(fusion)
        return HeldOut(trials, unbounded, np.clip(unbounded, *fusion.bounds), fusion.bounds, frozen=True)

    def test(fold: tuple[set[str], np.ndarray]) -> tuple[np.ndarray, tuple[float, float]]:
        fitted, own = fitter.fit(fold[0], each_alone=False), trials.where(fold[1])
        own = own.scored({name: system for name, system in fitted.systems.items() if name not in own.scores})
        return own.log_ratios(fitted.fusions[FUSED]), fitted.fusions[FUSED].bounds

    folds = list(trials.folds(plan.speakers, n_folds(plan)))
    # The first is tested alone, since it scores the trials that all the others are then fitted on.
    found = [test(folds[0]), *track(thread_map(test, folds[1:]), "Cross-validating", len(folds) - 1)]
    unbounded, bounded = np.empty((2, len(trials)))
    for (_, rows), (log_ratios, bounds) in zip(folds, found, strict=True):
        unbounded[rows], bounded[rows] = log_ratios, np.clip(log_ratios, *bounds)
    lower, upper = np.median([bounds for _, bounds in found], axis=0).tolist()
    return HeldOut(trials, unbounded, bounded, (lower, upper))


def fit_model(fitters: Sequence[BandFitter], population: str, method: Sequence[str], for_pages: bool = True) -> Model:
    """Calibrate every band, and record what stands behind that. `method` says in sentences what was done.

    `for_pages` also keeps what they show of the population, which moves no ratio.
    """
    model, plan = fitters[0].model, fitters[0].plan
    behind_network = plan.speakers if plan.request.adds_network and plan.refits_fusion else []
    earlier, sessions = model.provenance, {used.session.key for used in (*plan.trial_sessions, *plan.cohort_sessions)}
    bands = {fitter.band: fitter.fit_validated() for fitter in fitters}
    provenance = msgspec.structs.replace(
        earlier,
        n_sessions=earlier.n_sessions + len(sessions),
        speakers=tuple(sorted({*earlier.speakers, *plan.cohort_speakers, *behind_network})),
        calibration_speakers=tuple(sorted({*earlier.calibration_speakers, *plan.speakers})),
        calibration=Calibration(population, len(plan.speakers), tuple(method), case_coverage(fitters)),
    )
    fitted = replace(model, bands=bands, provenance=provenance)
    return with_reference(fitted, plan.trial_sessions, plan.request.durations) if for_pages else fitted


def case_coverage(fitters: Sequence[BandFitter]) -> dict[str, Coverage]:
    """Find the durations, bands and quality that each side of the case covers, if there is a case."""
    plan, coverage = fitters[0].plan, dict[str, Coverage]()
    for role in ROLES if plan.has_case else ():
        own = [e for fitter in fitters for e in fitter.examples if e.label.like_case and role in e.label.roles]
        qualities, asked = [example.voiceprint.quality for example in own], plan.request.durations.of(role)
        seconds, snrs = [asked or quality.speech_seconds for quality in qualities], [q.snr_db for q in qualities]
        counts = {band: len({e.speaker for e in own if e.voiceprint.quality.band == band}) for band in BANDS}
        coverage[role] = Coverage(
            (MIN_SHARE * min(seconds), max(seconds) / MIN_SHARE),
            tuple(band for band in BANDS if counts[band] >= min(MIN_PAIRED, max(counts.values()))),
            (min(snrs) - SNR_MARGIN_DB, max(snrs) + SNR_MARGIN_DB),
            max(MIN_CLIPPED_SHARE, *(quality.clipped_share for quality in qualities)),
        )
    return coverage
