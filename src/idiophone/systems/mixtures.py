"""Systems that hold one background mixture for each column, and adapt its means to each speaker."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from idiophone.core.arrays import Arrays
from idiophone.core.parallel import thread_map
from idiophone.core.progress import track
from idiophone.core.settings import Count, CountOrZero, Positive
from idiophone.features.front_end import FrontEnd
from idiophone.gmm.em import components_for, train_mixture
from idiophone.gmm.mixture import Mixture, accumulate, adapt_means, posteriors
from idiophone.gmm.scoring import log_likelihood_ratios, stack_models, summed_ratios
from idiophone.systems.base import LISTED, Pairs, PairScorer, System, SystemSettings, by_probe, stacked
from idiophone.systems.cosine import column_cosines, to_bytes, unit_rows
from idiophone.systems.supervectors import Compensation, Layout, fit_compensation
from idiophone.units.view import Units, View

MOST_TRAINING_NUMBERS = 60_000_000  # of background vectors held at once


class MixtureSettings(SystemSettings, frozen=True):
    front_end: FrontEnd = FrontEnd()
    n_components: Count = 8  # the most; a column with little data gets fewer
    relevance: Positive = 16.0  # of MAP adaptation, in the papers' scoring
    pooling: Literal["mean", "sum"] = "mean"  # of a column's log-likelihood ratios, in the papers' scoring
    n_nuisance: CountOrZero = 60  # directions of session variation, in compensated scoring


class MixtureSystem(System):
    """A subclass says what its `units` are, and calls `with_backgrounds` when it trains.

    A representation holds "counts" (all columns' components,) and "sums", flat, measured from each component's
    mean in its deviations.
    """

    Settings = MixtureSettings

    @abstractmethod
    def units(self, view: View) -> Units: ...

    @classmethod
    def needs_samples(cls, settings: Any) -> bool:
        return settings.front_end.needs_samples

    def training_vectors(self, views: Sequence[View]) -> list[np.ndarray]:
        """Each column's vectors from the views, thinned evenly if they are too many to hold."""
        first = sum(vectors.size for vectors in self.units(views[0]).vectors) / len(views[0].speech_frames)
        step = int(first * sum(len(view.speech_frames) for view in views) / MOST_TRAINING_NUMBERS) + 1
        found = thread_map(lambda view: [vectors[::step].copy() for vectors in self.units(view).vectors], views)
        return [np.concatenate(column) for column in zip(*found, strict=True)]

    def fit_backgrounds(self, columns: Sequence[np.ndarray]) -> list[Mixture]:
        """A mixture on each column's vectors alone, of a size that they can bear."""

        def fit(vectors: np.ndarray) -> Mixture:
            n_vectors, n_features = vectors.shape
            if n_vectors < 2:  # a phone that training never met
                return Mixture(np.ones(1), np.zeros((1, n_features)), np.full((1, n_features), 1e6))
            return train_mixture(vectors, components_for(n_vectors, n_features, self.settings.n_components))

        if len(columns) == 1:
            return [fit(columns[0])]  # which then has every core to itself
        return list(track(thread_map(fit, columns), "Training background models", len(columns)))

    def with_backgrounds(self, backgrounds: Sequence[Mixture]) -> Self:
        return self.with_parameters(
            {
                "shapes": np.array([each.means.shape for each in backgrounds]),
                "weights": np.concatenate([each.weights for each in backgrounds]),
                "means": np.concatenate([each.means.ravel() for each in backgrounds]),
                "variances": np.concatenate([each.variances.ravel() for each in backgrounds]),
            }
        )

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.parameters["shapes"])

    @cached_property
    def backgrounds(self) -> list[Mixture]:
        means, variances = (self.layout.blocks(self.parameters[name]) for name in ("means", "variances"))
        return list(map(Mixture, self.layout.components(self.parameters["weights"]), means, variances))

    @cached_property
    def _deviations(self) -> np.ndarray:
        return np.sqrt(self.parameters["variances"])

    @cached_property
    def _compensation(self) -> Compensation:
        return Compensation(self.layout, self.parameters)

    def represent(self, view: View) -> Arrays:
        vectors = self.units(view).vectors
        statistics = list(map(accumulate, self.backgrounds, vectors))
        counts = np.concatenate([each.counts for each in statistics])
        sums = np.concatenate([each.sums.ravel() for each in statistics])
        representation = {
            "amounts": np.array([len(each) for each in vectors], np.float32),
            "counts": counts.astype(np.float32),
            "sums": ((sums - self.layout.spread(counts) * self.parameters["means"]) / self._deviations).astype(
                np.float32
            ),
        }
        if self.settings.scoring == "paper":
            representation |= {f"{LISTED}{column}": each for column, each in enumerate(vectors)}
        return representation

    def with_speakers(self, representations: Sequence[Arrays], speakers: np.ndarray) -> Self:
        if self.settings.scoring == "paper":
            return self
        counts, sums = stacked(representations, "counts"), stacked(representations, "sums")
        return self.with_parameters(fit_compensation(self.layout, counts, sums, speakers, self.settings.n_nuisance))

    def enrolments(self, representations: Sequence[Arrays]) -> list[Arrays]:
        if self.settings.scoring == "paper":
            return [{"means": self.adapted_means(each)} for each in representations]
        vectors = self._compensation.apply(stacked(representations, "counts"), stacked(representations, "sums"))
        return [{"vector": vector} for vector in unit_rows(vectors)]

    def adapted_means(self, representation: Arrays) -> np.ndarray:
        """The speaker's means by MAP, flat."""
        counts = representation["counts"]
        sums = representation["sums"] * self._deviations + self.layout.spread(counts) * self.parameters["means"]
        columns = zip(self.backgrounds, self.layout.components(counts), self.layout.blocks(sums), strict=True)
        return np.concatenate([adapt_means(*column, self.settings.relevance).ravel() for column in columns])

    def probes(self, representations: Sequence[Arrays]) -> list[Arrays]:
        return list(representations) if self.settings.scoring == "paper" else self.enrolments(representations)

    def packed(self, enrolment: Arrays) -> Arrays:
        return enrolment if self.settings.scoring == "paper" else {"vector": to_bytes(enrolment["vector"])}

    def against(self, enrolments: Sequence[Arrays]) -> PairScorer:
        if self.settings.scoring == "paper":
            return self._likelihood_ratios_against(stacked(enrolments, "means"))
        enrolled = unit_rows(stacked(enrolments, "vector"))
        return lambda probes, pairs: column_cosines(enrolled, probes, pairs, self.layout.edges)

    def _likelihood_ratios_against(self, means: np.ndarray) -> PairScorer:
        def score(probes: Sequence[Arrays], pairs: Pairs) -> np.ndarray:
            scores = np.zeros((len(pairs[0]), len(self.columns)))
            # Probes with the same speakers to meet, such as all those of one sex, share one stack of models.
            groups: dict[bytes, list[tuple[Arrays, np.ndarray]]] = {}
            for probe, trials in by_probe(pairs):
                groups.setdefault(pairs[0][trials].tobytes(), []).append((probes[probe], trials))
            for group in groups.values():
                self._score_group(means[pairs[0][group[0][1]]], group, scores)
            return scores

        return score

    def _score_group(self, means: np.ndarray, group: list[tuple[Arrays, np.ndarray]], scores: np.ndarray) -> None:
        for column, (background, models) in enumerate(zip(self.backgrounds, self.layout.blocks(means), strict=True)):
            stack = stack_models(background, models)
            for probe, trials in group:
                vectors = probe[f"{LISTED}{column}"]
                scores[trials, column] = summed_ratios(background, stack, vectors) / self._divisor(vectors)

    def _divisor(self, vectors: np.ndarray) -> int:
        return max(len(vectors), 1) if self.settings.pooling == "mean" else 1

    def token_scores(self, enrolment: Arrays, view: View) -> np.ndarray:
        units, scores = self.units(view), np.zeros(len(view.alignment.phones))
        if self.settings.scoring == "paper":
            models = self.layout.blocks(enrolment["means"][None])
            for background, means, vectors, tokens in zip(
                self.backgrounds, models, units.vectors, units.tokens, strict=True
            ):
                ratios = log_likelihood_ratios(background, means, vectors)[:, 0]
                np.add.at(scores, tokens, ratios / self._divisor(vectors))
            return scores
        # The cosine is linear in the sums, and those add up over the vectors.
        own = self.represent(view)
        length = np.linalg.norm(self._compensation.apply(own["counts"][None], own["sums"][None]))
        slopes = (
            enrolment["vector"] * self._compensation.scales(own["counts"]) / (self._deviations * max(length, 1e-20))
        )
        for background, slope, vectors, tokens in zip(
            self.backgrounds, self.layout.blocks(slopes), units.vectors, units.tokens, strict=True
        ):
            by_component = vectors @ slope.T - np.vecdot(background.means, slope)
            np.add.at(scores, tokens, np.vecdot(posteriors(background, vectors), by_component))
        return scores
