"""Trials among speakers whom the systems never saw, and the fusion and bounds that are fitted on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from idiophone.backend.fusion import Fusion, Scores, conditions, fit_fusion
from idiophone.backend.normalisation import NormalisedSystem
from idiophone.core.parallel import thread_map
from idiophone.core.progress import track
from idiophone.features.spectrogram import Band
from idiophone.measures.elub import elub_bounds
from idiophone.model.lineup import Panel
from idiophone.model.model import FUSED, batches
from idiophone.model.voiceprint import Voiceprint
from idiophone.systems.base import Pairs
from idiophone.training.excerpts import Session

MOST_KNOWN = 1500
MOST_TRIALS_OF_A_KIND = 60_000
MATCHED_IMPORTANCE = 4.0  # or trials whose sides share a kind of channel would be a small minority
SHARED_IMPORTANCE = 8.0  # which makes the very same channel a third of those
AS_RECORDED_IMPORTANCE = 3.0  # these are the only trials with nothing simulated in them
PROBE_BATCH = 64
N_BOUND_DRAWS = 25


@dataclass(frozen=True, eq=False)
class Example:
    """An excerpt of a session, represented in one or both bands."""

    session: Session
    channel: str | None  # the kind that it was sent through, then the number of a shared one
    bands: tuple[Band, ...]
    voiceprint: Voiceprint


@dataclass(frozen=True, eq=False)
class TrialSet:
    pairs: Pairs  # both index the examples
    targets: np.ndarray  # (n_trials,) bool
    importance: np.ndarray  # (n_trials,)
    session_pairs: np.ndarray  # (n_trials,) equal for trials between the same two sessions, either way round


def _codes(labels: Sequence[object]) -> np.ndarray:
    return np.unique([str(label) for label in labels], return_inverse=True)[1]


def make_trials(examples: Sequence[Example], allowed: np.ndarray, rng: np.random.Generator) -> TrialSet:
    """Trials among the (n_examples, n_examples) `allowed` pairs of a known and a questioned example.

    A same-speaker pair always crosses sessions, and a different-speaker pair never crosses sexes.
    """
    speakers, sessions = _codes([e.session.speaker for e in examples]), _codes([e.session.key for e in examples])
    female, male = (np.array([each.session.sex == sex for each in examples]) for sex in "fm")
    usable = allowed & (sessions[:, None] != sessions) & ~(female[:, None] & male) & ~(male[:, None] & female)
    usable[rng.permutation(len(examples))[MOST_KNOWN:]] = False
    same = speakers[:, None] == speakers
    kinds = [rng.permutation(np.flatnonzero(usable & kind))[:MOST_TRIALS_OF_A_KIND] for kind in (same, ~same)]
    known, questioned = np.divmod(np.sort(np.concatenate(kinds)), len(examples))
    targets, labels = same[known, questioned], [str(each.channel).partition(" ") for each in examples]
    channels, setups = _codes([label[0] for label in labels]), np.array([label[2] for label in labels])
    matched = channels[known] == channels[questioned]
    shared = matched & (setups[known] == setups[questioned]) & (setups[known] != "")
    importance = np.where(matched, MATCHED_IMPORTANCE, 1.0) * np.where(shared, SHARED_IMPORTANCE, 1.0)
    as_recorded = np.array([each.channel is None for each in examples])
    importance[as_recorded[known] & as_recorded[questioned]] *= AS_RECORDED_IMPORTANCE
    # A speaker with many sessions has far more pairs of them, but is still one speaker.
    importance[targets] /= np.sqrt(np.bincount(speakers[known[targets]])[speakers[known[targets]]])
    first, second = np.sort([sessions[known], sessions[questioned]], axis=0)
    return TrialSet((known, questioned), targets, importance, first * len(examples) + second)


def score_trials(
    systems: Mapping[str, NormalisedSystem], band: Band, voiceprints: Sequence[Voiceprint], pairs: Pairs
) -> Scores:
    """Every system's scores for pairs among `voiceprints`."""
    known, rows = np.unique(pairs[0], return_inverse=True)
    panel = Panel(systems, band, [voiceprints[index] for index in known])
    parts = [
        np.flatnonzero((pairs[1] >= b.start) & (pairs[1] < b.stop)) for b in batches(len(voiceprints), PROBE_BATCH)
    ]
    parts = [part for part in parts if len(part)]
    found = thread_map(lambda part: panel.scores(voiceprints, (rows[part], pairs[1][part])), parts)
    scored, order = list(track(found, "Scoring held-out trials", len(parts))), np.argsort(np.concatenate(parts))
    return {name: np.concatenate([each[name] for each in scored])[order] for name in systems}


def supported_bounds(log_ratios: np.ndarray, trials: TrialSet) -> tuple[float, float]:
    """ELUB bounds from one trial for each pair of sessions, since more pieces and copies are no more evidence."""
    rng, draws = np.random.default_rng(0), []
    for _ in range(N_BOUND_DRAWS):
        order = rng.permutation(len(log_ratios))
        chosen = order[np.unique(trials.session_pairs[order], return_index=True)[1]]
        draws.append(elub_bounds(log_ratios[chosen], trials.targets[chosen]))
    lower, upper = np.median(draws, axis=0)
    return float(lower), float(upper)


def fit_fusions(scores: Scores, voiceprints: Sequence[Voiceprint], trials: TrialSet) -> dict[str, Fusion]:
    """A bounded fusion of all the systems, and one for each alone."""
    qualities = [each.quality for each in voiceprints]
    found = conditions(qualities, qualities, trials.pairs)

    def fit(name: str) -> Fusion:
        own = scores if name == FUSED else {name: scores[name]}
        fusion = fit_fusion(own, found, trials.targets, trials.importance)
        return replace(fusion, bounds=supported_bounds(fusion.unbounded(own, found), trials))

    names = [FUSED, *scores]
    return dict(zip(names, track(thread_map(fit, names), "Calibrating", len(names)), strict=True))
