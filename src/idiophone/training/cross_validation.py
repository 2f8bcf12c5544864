"""Ratios for a population's trials, from a frozen model or from fits that never met either speaker of a trial."""

from dataclasses import dataclass

import numpy as np

from idiophone.core.parallel import thread_map
from idiophone.core.progress import track
from idiophone.model.model import FUSED
from idiophone.training.plan import Plan
from idiophone.training.population_trials import PopulationTrials
from idiophone.training.recalibration import BandFitter

N_FOLDS, N_FOLDS_OF_A_FUSION = 10, 5  # each pair of folds is one fit, and a fusion is slow to fit


@dataclass(frozen=True, eq=False)
class HeldOut:
    """One band's trials, with (n_trials,) natural-log ratios."""

    trials: PopulationTrials
    unbounded: np.ndarray
    bounded: np.ndarray  # as a user would be given them
    bounds: tuple[float, float]  # of the model, or the median over the folds' fits


def n_folds(plan: Plan) -> int:
    return N_FOLDS_OF_A_FUSION if plan.refits_fusion else N_FOLDS


def held_out_ratios(fitter: BandFitter) -> HeldOut:
    """The ratios of a band that has trials like the case."""
    trials, plan = fitter.case_trials, fitter.plan
    if plan.request.frozen:
        fusion = fitter.model.bands[fitter.band].fusions[FUSED]
        unbounded = trials.log_ratios(fusion)
        return HeldOut(trials, unbounded, np.clip(unbounded, *fusion.bounds), fusion.bounds)

    def test(fold: tuple[set[str], np.ndarray]) -> tuple[np.ndarray, tuple[float, float]]:
        fitted, own = fitter.fit(fold[0], each_alone=False), trials.where(fold[1])
        own = own.scored({name: each for name, each in fitted.systems.items() if name not in own.scores})
        return own.log_ratios(fitted.fusions[FUSED]), fitted.fusions[FUSED].bounds

    folds = list(trials.folds(plan.speakers, n_folds(plan)))
    # The first is tested alone, since it scores the trials that all the others are then fitted on.
    found = [test(folds[0]), *track(thread_map(test, folds[1:]), "Cross-validating", len(folds) - 1)]
    unbounded, bounded = np.empty((2, len(trials)))
    for (_, rows), (log_ratios, bounds) in zip(folds, found, strict=True):
        unbounded[rows], bounded[rows] = log_ratios, np.clip(log_ratios, *bounds)
    lower, upper = np.median([bounds for _, bounds in found], axis=0).tolist()
    return HeldOut(trials, unbounded, bounded, (lower, upper))
