"""The speaker network's mean vector for each phone, set against the other speaker's for the same phone.

It needs more speech than `embedding`, which pools the phones, and then hears what is peculiar to each.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from idiophone.core.arrays import Arrays
from idiophone.core.settings import CountOrZero
from idiophone.systems.base import PairScorer, stacked
from idiophone.systems.cosine import cosines_against, to_bytes, unit_rows, whitening_of
from idiophone.systems.kinds.embedding import Embedding, EmbeddingSettings, phone_means
from idiophone.systems.supervectors import Compensation, Layout, fit_compensation
from idiophone.units.view import View

WHITENING_FLOOR = 0.01


class PhoneEmbeddingSettings(EmbeddingSettings, frozen=True):
    n_nuisance: CountOrZero = 120


class PhoneEmbedding(Embedding):
    Settings = PhoneEmbeddingSettings
    matches_sounds = True

    @cached_property
    def layout(self) -> Layout:
        n_phones, n_features = self.parameters["means"].shape
        return Layout(np.tile([1, n_features], (n_phones, 1)))

    @cached_property
    def _compensation(self) -> Compensation:
        return Compensation(self.layout, self.parameters)

    def check(self, view: View) -> None:
        """Telling talkers apart is for `embedding`, whose whitening is made for short stretches."""

    def _statistics(self, representations: Sequence[Arrays]) -> tuple[np.ndarray, np.ndarray]:
        """(n, n_phones) counts and (n, n_phones * n_features) sums, centred and whitened."""
        amounts, sums = stacked(representations, "amounts"), stacked(representations, "sums")
        return amounts, self._whitened(amounts, sums).reshape(len(sums), -1)

    def with_speakers(self, representations: Sequence[Arrays], speakers: np.ndarray) -> Self:
        amounts, sums = stacked(representations, "amounts"), stacked(representations, "sums")
        means = phone_means(amounts, sums)
        deviations = (sums - amounts[:, :, None] * means)[amounts > 0] / np.sqrt(amounts[amounts > 0])[:, None]
        system = self.with_parameters({"means": means, "whitening": whitening_of(deviations, WHITENING_FLOOR)})
        statistics = system._statistics(representations)
        return system.with_parameters(fit_compensation(system.layout, *statistics, speakers, self.settings.n_nuisance))

    def enrolments(self, representations: Sequence[Arrays]) -> list[Arrays]:
        return [{"vector": each} for each in unit_rows(self._compensation.apply(*self._statistics(representations)))]

    def probes(self, representations: Sequence[Arrays]) -> list[Arrays]:
        return self.enrolments(representations)

    def packed(self, enrolment: Arrays) -> Arrays:
        return {"vector": to_bytes(enrolment["vector"])}

    def against(self, enrolments: Sequence[Arrays]) -> PairScorer:
        return cosines_against(enrolments, self.layout.edges)

    def token_scores(self, enrolment: Arrays, view: View) -> np.ndarray:
        amounts, sums = self._statistics([self.represent(view)])
        length = max(np.linalg.norm(self._compensation.apply(amounts, sums)), 1e-20)
        slopes = (enrolment["vector"] * self._compensation.scales(amounts[0]) / length).reshape(len(self.columns), -1)
        return np.vecdot(self._token_vectors(view), slopes[view.alignment.phones])


SYSTEM = PhoneEmbedding
