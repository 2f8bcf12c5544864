"""The speaker's all-phone model, standing in for a phone that the enrolment lacks."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any, Self

import numpy as np

from idiophone.core.arrays import Arrays, flatten, grouped
from idiophone.core.errors import InputError
from idiophone.core.network import Network
from idiophone.gmm.mixture import Mixture, accumulate, adapt_means
from idiophone.gmm.scoring import log_likelihood_ratios
from idiophone.systems.base import LISTED, Pairs, PairScorer, by_probe, stacked
from idiophone.systems.mixtures import MOST_TRAINING_NUMBERS, MixtureSystem, ratio_totals
from idiophone.units.view import Units, View


class SpeakerStandsIn(MixtureSystem):
    """Mixed into a system whose `missing_phone` is "speaker". Such a phone's ratio is to the all-phone background."""

    @classmethod
    def train(cls, settings: Any, views: Sequence[View], networks: Mapping[str, Network]) -> Self:
        system = super().train(settings, views, networks)
        if np.ptp(system.layout.shapes[:, 1]):
            raise InputError('missing_phone = "speaker" needs vectors of one length for every phone')
        vectors = np.concatenate(system.training_vectors(views))
        (all_phones,) = system.fit_backgrounds([vectors[:: vectors.size // MOST_TRAINING_NUMBERS + 1]])
        return system.with_parameters(flatten({"all": asdict(all_phones)}))

    @cached_property
    def _all_phones(self) -> Mixture:
        return Mixture(**grouped(self.parameters)["all"])

    def _represent(self, units: Units) -> Arrays:
        statistics = accumulate(self._all_phones, np.concatenate(units.vectors))
        return super()._represent(units) | {"all_counts": statistics.counts, "all_sums": statistics.sums}

    def enrolments(self, representations: Sequence[Arrays]) -> list[Arrays]:
        counts, sums = stacked(representations, "all_counts"), stacked(representations, "all_sums")
        all_means = adapt_means(self._all_phones, counts, sums, self.settings.relevance)
        return [
            enrolment | {"all_means": means, "amounts": each["amounts"]}
            for enrolment, means, each in zip(
                super().enrolments(representations), all_means, representations, strict=True
            )
        ]

    def against(self, enrolments: Sequence[Arrays]) -> PairScorer:
        own_scores = super().against(enrolments)
        missing, means = stacked(enrolments, "amounts") == 0, stacked(enrolments, "all_means")

        def score(probes: Sequence[Arrays], pairs: Pairs) -> np.ndarray:
            scores = own_scores(probes, pairs)
            for probe, trials in by_probe(pairs):
                for column in np.flatnonzero(missing[pairs[0][trials]].any(axis=0)):
                    lacking, vectors = trials[missing[pairs[0][trials], column]], probes[probe][f"{LISTED}{column}"]
                    totals = ratio_totals(self._all_phones, means[pairs[0][lacking]], [vectors])
                    scores[lacking, column] = totals[0] / self._divisor(vectors)
            return scores

        return score

    def token_scores(self, enrolment: Arrays, view: View) -> np.ndarray:
        scores, units = super().token_scores(enrolment, view), self.units(view)
        for column in np.flatnonzero(enrolment["amounts"] == 0):
            ratios = log_likelihood_ratios(self._all_phones, enrolment["all_means"][None], units.vectors[column])
            np.add.at(scores, units.tokens[column], ratios[:, 0] / self._divisor(ratios))
        return scores
