"""Score normalisation against a cohort of other speakers: t-norm, z-norm, h-norm and adaptive s-norm."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from idiophone.core.arrays import Arrays, flatten, grouped
from idiophone.systems.base import (
    Normalisation,
    Pairs,
    PairScorer,
    PicklesFields,
    System,
    amount_shares,
    batches,
    stacked,
)
from idiophone.systems.compensation import INT4_LEVELS, to_int4

MIN_DEVIATION = 1e-6
MIN_CHANNEL_COHORT = 5  # with fewer in the cohort, h-norm falls back on all of it
IMPOSTOR_BATCH = 64
BY_IMPOSTORS = ("z", "zt", "h", "th")  # the kinds that score a speaker model against the cohort's recordings
STEPS = {"t": ("t",), "z": ("z",), "h": ("h",), "zt": ("z", "t"), "th": ("t", "h")}  # that treat each column alone
BY_COHORT_MODELS = ("t", "zt", "th", "s")


def all_pairs(n_enrolments: int, n_probes: int) -> Pairs:
    """List every pair, in the order that reshapes to (n_enrolments, n_probes)."""
    return np.repeat(np.arange(n_enrolments), n_probes), np.tile(np.arange(n_probes), n_enrolments)


def column_moments(scores: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Compute each column's mean and 1 / deviation over the cohort members that have it: (n_probes, 2, n_columns).

    `scores` is (n_cohort, n_probes, n_columns), and `present` is (n_cohort, n_columns) or shaped as `scores`. A
    column with no spread, as when the probe lacks the phone, gets a scale of 0.
    """
    weights = present / np.maximum(present.sum(axis=0), 1)
    weights = weights[:, None] if weights.ndim == 2 else weights
    mean = (weights * scores).sum(axis=0)
    deviation = np.sqrt((weights * (scores - mean) ** 2).sum(axis=0))
    return np.stack([mean, (deviation > MIN_DEVIATION) / np.maximum(deviation, MIN_DEVIATION)], axis=1)


def closest_moments(scores: np.ndarray, n_closest: int) -> np.ndarray:
    """Compute (n_probes, 2) the mean and 1 / deviation of the best totals in (n_cohort, n_probes, n_columns)."""
    closest = np.sort(scores.sum(axis=2), axis=0)[-n_closest:]
    return column_moments(closest[:, :, None], np.ones((len(closest), 1)))[:, :, 0]


def standardised(scores: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """Standardise (..., n_columns) scores by their (..., 2, n_columns) moments."""
    return (scores - moments[..., 0, :]) * moments[..., 1, :]


def _all_scores(scorer: PairScorer, n_enrolments: int, probes: Sequence[Arrays]) -> np.ndarray:
    """Score every pair: (n_enrolments, n_probes, n_columns)."""
    parts = [probes[rows] for rows in batches(len(probes), IMPOSTOR_BATCH)]
    scores = [scorer(part, all_pairs(n_enrolments, len(part))).reshape(n_enrolments, len(part), -1) for part in parts]
    return np.concatenate(scores, axis=1)


@dataclass(frozen=True, eq=False)
class NormalisedSystem(PicklesFields):
    """A system with its cohort. Its scores are (n_pairs, n_columns).

    t-norm measures a score against those of the cohort's models on the questioned recording, and z-norm against
    those of the speaker's model on the cohort's recordings. h-norm is z-norm on just the recordings from the
    questioned one's kind of channel. "zt" and "th" apply two in that order. All these treat each column alone.

    Adaptive s-norm measures the total against the closest of the cohort, from both sides. It scales a trial's
    columns alike, and takes the cohort's mean from each by its share of the questioned speech, so a column is
    positive only if it beats what similar voices reach.
    """

    system: System
    cohort: Sequence[Arrays]  # as `with_cohort` makes them: speaker models, each with its "amounts"

    @property
    def kind(self) -> Normalisation:
        return self.system.settings.normalisation or self.system.settings.default_normalisation

    @cached_property
    def _against_cohort(self) -> PairScorer:
        return self.system.against(self.cohort)

    @cached_property
    def _present(self) -> np.ndarray:
        return stacked(self.cohort, "amounts") > 0

    @cached_property
    def _impostors(self) -> list[Arrays]:
        return [grouped(member)["probe"] for member in self.cohort]

    def _moments(self, probes: Sequence[Arrays]) -> np.ndarray:
        scores = _all_scores(self._against_cohort, len(self.cohort), probes)
        if self.kind == "s":
            return closest_moments(scores, self.system.settings.n_closest)
        if self.kind == "zt":
            scores = standardised(scores, stacked(self.cohort, "z_moments")[:, None])
        return column_moments(scores, self._present)

    def _impostor_moments(self, enrolments: Sequence[Arrays]) -> np.ndarray:
        """Compute (n_enrolments, n_channels, 2, n_columns) for h-norm, or with one channel for z-norm."""
        scores = _all_scores(self.system.against(enrolments), len(enrolments), self._impostors)
        if self.kind == "th":
            scores = standardised(scores, stacked(self.cohort, "t_moments"))
        groups = np.ones((1, len(self.cohort)), bool)
        if self.kind in ("h", "th"):
            frames = stacked(self.cohort, "channel")
            groups = frames.argmax(axis=1) == np.arange(frames.shape[1])[:, None]
            groups[groups.sum(axis=1) < MIN_CHANNEL_COHORT] = True
        return np.stack([column_moments(scores.swapaxes(0, 1), self._present & g[:, None]) for g in groups], axis=1)

    def enrolments(self, representations: Sequence[Arrays]) -> list[Arrays]:
        enrolments = self.system.enrolments(representations)
        if self.kind == "s":
            moments = self.cohort_moments(representations)
        elif self.kind in BY_IMPOSTORS:
            moments = self._impostor_moments(enrolments)
        else:
            return enrolments
        return [{**enrolment, "moments": own} for enrolment, own in zip(enrolments, moments, strict=True)]

    def cohort_moments(self, representations: Sequence[Arrays], probes: Sequence[Arrays] | None = None) -> np.ndarray:
        """Compute the cohort's moments on each questioned recording, unless `with_moments` has."""
        if self.kind not in BY_COHORT_MODELS:
            return np.zeros((len(representations), 0))
        if all("moments" in representation for representation in representations):
            return stacked(representations, "moments")
        return self._moments(self.system.probes(representations) if probes is None else probes)

    def with_moments(self, representations: Sequence[Arrays]) -> list[Arrays]:
        """Keep the cohort's moments in each representation, for one that is scored more than once."""
        moments = self.cohort_moments(representations)
        return [{**own, "moments": found} for own, found in zip(representations, moments, strict=True)]

    def against(self, enrolments: Sequence[Arrays]) -> PairScorer:
        """Make a scorer that takes the questioned recordings' representations, and gives normalised scores."""
        raw_scores = self.system.against(enrolments)
        enrolled = stacked(enrolments, "moments") if self.kind in ("s", *BY_IMPOSTORS) else np.zeros(len(enrolments))

        def score(representations: Sequence[Arrays], pairs: Pairs) -> np.ndarray:
            probes = self.system.probes(representations)
            scores = raw_scores(probes, pairs).astype(np.float64)
            if self.kind == "none":
                return scores
            questioned = self.cohort_moments(representations, probes)
            return self._normalised(scores, enrolled[pairs[0]], questioned[pairs[1]], representations, pairs[1])

        return score

    def _normalised(
        self,
        scores: np.ndarray,
        enrolled: np.ndarray,
        questioned: np.ndarray,
        representations: Sequence[Arrays],
        probes: np.ndarray,
    ) -> np.ndarray:
        """Normalise raw scores, given the moments of each trial's two sides and the index of its representation."""
        shares = amount_shares(representations)
        if self.kind == "s":
            sides = np.stack([enrolled, questioned])
            return scores * sides[:, :, 1:].mean(axis=0) - sides.prod(axis=2).mean(axis=0)[:, None] * shares[probes]
        for step in STEPS[self.kind]:
            if step == "t":
                scores = standardised(scores, questioned)
            else:
                channels = stacked(representations, "channel").argmax(axis=1)[probes] if step == "h" else 0
                scores = standardised(scores, enrolled[np.arange(len(scores)), channels])
        return np.where(shares[probes] > 0, scores, 0.0)

    def slopes(self, enrolment: Arrays, representation: Arrays) -> np.ndarray:
        """Return (n_columns,) what normalising multiplies each of one trial's raw scores by."""
        if self.kind == "none":
            return np.ones(len(self.system.columns))
        sides = (enrolment.get("moments", np.zeros(0))[None], self.cohort_moments([representation]))
        low, high = (
            self._normalised(np.full((1, len(self.system.columns)), raw), *sides, [representation], np.zeros(1, int))
            for raw in (0.0, 1.0)
        )
        return (high - low)[0]


def with_cohort(
    system: System, representations: Sequence[Arrays], speakers: np.ndarray | None = None
) -> NormalisedSystem:
    """Give a system a cohort. (n,) `speakers` keeps one voice's members from normalising each other."""
    members = [
        {**system.packed(enrolment), **{name: whole[name] for name in ("amounts", "channel") if name in whole}}
        for enrolment, whole in zip(system.enrolments(representations), representations, strict=True)
    ]
    kind = NormalisedSystem(system, members).kind
    if kind == "s" and "vector" in members[0] and members[0]["vector"].dtype == np.int8:
        # A large cohort of supervectors is most of a model's size, and only its moments matter.
        members = [member | {"vector": to_int4(member["vector"])} for member in members]
    if kind in BY_IMPOSTORS:
        probes = system.probes(representations)
        members = [member | flatten({"probe": probe}) for member, probe in zip(members, probes, strict=True)]
    if kind in ("zt", "th"):
        # The second step needs the cohort's own scores as the first step leaves them.
        scores = _all_scores(system.against(members), len(members), probes)
        voices = np.arange(len(members)) if speakers is None else speakers
        usable = (voices[:, None] != voices)[:, :, None] & (stacked(members, "amounts") > 0)[:, None]
        moments = column_moments(scores.swapaxes(0, 1) if kind == "zt" else scores, usable)
        members = [member | {f"{STEPS[kind][0]}_moments": own} for member, own in zip(members, moments, strict=True)]
    return NormalisedSystem(system, members)


def cohort_to_arrays(cohort: Sequence[Arrays]) -> Arrays:
    """Lay out a cohort for saving. Members of one shape are stacked, and four-bit vectors go two to a byte."""
    if len({tuple((name, array.shape, array.dtype) for name, array in member.items()) for member in cohort}) != 1:
        return flatten({str(number): member for number, member in enumerate(cohort)})
    arrays = {f"stacked/{name}": stacked(cohort, name) for name in cohort[0]}
    vectors = arrays.get("stacked/vector", np.zeros(0))
    if vectors.dtype == np.int8 and not vectors.shape[1] % 2 and np.abs(vectors).max() <= INT4_LEVELS:
        first, second = np.split(arrays.pop("stacked/vector"), 2, axis=1)
        arrays["paired/vector"] = (first << 4) | (second & 15)
    return arrays


def cohort_from_arrays(arrays: Arrays) -> list[Arrays]:
    groups = grouped(arrays)
    if not groups.keys() & {"stacked", "paired"}:
        return [groups[str(number)] for number in range(len(groups))]
    tables = groups.get("stacked", {}) | {
        name: np.hstack([pairs >> 4, (pairs << 4) >> 4]) for name, pairs in groups.get("paired", {}).items()
    }
    return [dict(zip(tables, rows, strict=True)) for rows in zip(*tables.values(), strict=True)]
