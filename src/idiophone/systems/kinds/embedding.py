"""A small speaker network, pooled phone by phone.

The embedding is a plain sum of frame vectors, each less its phone's mean in the population. So its cosine with a
known speaker's splits exactly over the questioned recording's phones and tokens.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, Self

import numpy as np

from idiophone.core.arrays import Arrays
from idiophone.core.network import Network
from idiophone.features.spectrogram import network_blocks
from idiophone.systems.base import Pairs, PairScorer, System, SystemSettings, stacked
from idiophone.systems.cosine import needed_rows, unit_rows, within_speaker_deviations
from idiophone.units.view import View

NETWORK = "voices"
STRIDE = 4  # frames for each of the network's vectors
CONTEXT_FRAMES = 36  # all that it sees either side of one
WHITENING_FLOOR = 1.0  # of the mean variance within a speaker


class EmbeddingSettings(SystemSettings, frozen=True):
    scoring: Literal["compensated"] = "compensated"


class Embedding(System):
    Settings = EmbeddingSettings

    @classmethod
    def network_names(cls, settings: EmbeddingSettings) -> tuple[str, ...]:
        return (NETWORK,)

    @classmethod
    def train(cls, settings: EmbeddingSettings, views: Sequence[View], networks: Mapping[str, Network]) -> Self:
        return cls(settings, views[0].alignment.inventory, {}, networks)

    def _token_sums(self, view: View) -> np.ndarray:
        """(n_tokens, n_features): the network's vectors added up over each token's frames."""
        if NETWORK not in view.kept:
            sums, first = None, 0
            for block, rows in network_blocks(view.analysis.energies, view.band, CONTEXT_FRAMES):
                edges = np.clip(view.alignment.bounds[:, [0, -1]] - first, 0, rows.stop - rows.start) + rows.start
                first += rows.stop - rows.start
                if len(inside := np.flatnonzero(edges[:, 1] > edges[:, 0])):
                    vectors = self.networks[NETWORK](block[None, None])[0]
                    if sums is None:
                        sums = view.kept[NETWORK] = np.zeros((len(edges), vectors.shape[1]), np.float32)
                    steps, extra = np.divmod(edges[inside], STRIDE)
                    steps, extra = np.minimum(steps, len(vectors) - 1), extra + STRIDE * (steps == len(vectors))
                    running = STRIDE * vectors.cumsum(axis=0)[steps] + (extra - STRIDE)[:, :, None] * vectors[steps]
                    sums[inside] += running[:, 1] - running[:, 0]
        return view.kept[NETWORK]

    def represent(self, view: View) -> Arrays:
        membership = (view.alignment.phones == np.arange(len(self.columns))[:, None]).astype(np.float32)
        amounts = membership @ view.alignment.lengths.astype(np.float32)
        return {"amounts": amounts, "sums": membership @ self._token_sums(view)}

    def with_speakers(self, representations: Sequence[Arrays], speakers: np.ndarray) -> Self:
        amounts, sums = stacked(representations, "amounts"), stacked(representations, "sums")
        overall = sums.sum(axis=(0, 1)) / amounts.sum()
        means = (sums.sum(axis=0) + overall) / (amounts.sum(axis=0)[:, None] + 1)
        deviations = within_speaker_deviations(unit_rows(sums.sum(axis=1) - amounts @ means), speakers)
        variances, axes = np.linalg.eigh(deviations.T @ deviations)
        whitening = axes / np.sqrt(variances / max(variances.mean(), 1e-12) + WHITENING_FLOOR)
        return self.with_parameters({"means": means, "whitening": whitening.astype(np.float32)})

    def _parts(self, amounts: np.ndarray, sums: np.ndarray, phones: np.ndarray | slice = slice(None)) -> np.ndarray:
        """(n, n_features) centred and whitened, scaled so that their sum has length 1."""
        parts = (sums - amounts[:, None] * self.parameters["means"][phones]) @ self.parameters["whitening"]
        return (parts / max(np.linalg.norm(parts.sum(axis=0)), 1e-20)).astype(np.float32)

    def probes(self, representations: Sequence[Arrays]) -> list[Arrays]:
        return [{"parts": self._parts(each["amounts"], each["sums"])} for each in representations]

    def enrolments(self, representations: Sequence[Arrays]) -> list[Arrays]:
        return [{"vector": probe["parts"].sum(axis=0)} for probe in self.probes(representations)]

    def against(self, enrolments: Sequence[Arrays]) -> PairScorer:
        enrolled = stacked(enrolments, "vector")

        def score(probes: Sequence[Arrays], pairs: Pairs) -> np.ndarray:
            known, rows = needed_rows(enrolled, pairs)
            parts = np.concatenate([probe["parts"] for probe in probes])
            return (known @ parts.T).reshape(len(known), len(probes), -1)[rows, pairs[1]]

        return score

    def token_scores(self, enrolment: Arrays, view: View) -> np.ndarray:
        return self._parts(view.alignment.lengths, self._token_sums(view), view.alignment.phones) @ enrolment["vector"]


SYSTEM = Embedding
