"""A small speaker network, pooled phone by phone.

The embedding is a plain sum of frame vectors, each less its phone's mean in the population. So its cosine with a
known speaker's splits exactly over the questioned recording's phones and tokens.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, Self

import numpy as np

from idiophone.core.arrays import Arrays
from idiophone.core.errors import InputError
from idiophone.core.kernels import kernel
from idiophone.core.network import Network
from idiophone.core.parallel import thread_map
from idiophone.features.spectrogram import network_blocks
from idiophone.phones.outside import timed_phones
from idiophone.systems.base import Pairs, PairScorer, System, SystemSettings, stacked
from idiophone.systems.cosine import needed_rows, unit_rows, whitening_of, within_speaker_deviations
from idiophone.systems.talkers import SeveralTalkers, Split, best_split
from idiophone.units.view import View

NETWORK = "voices"
N_FEATURES = 128
STRIDE = 4  # frames for each of the network's vectors
CONTEXT_FRAMES = 36  # all that it sees either side of one
WHITENING_FLOOR = 0.003
LEAST_LIKENESS = 0.33  # of the parts of one talker's recording


class EmbeddingSettings(SystemSettings, frozen=True):
    scoring: Literal["compensated"] = "compensated"


class Embedding(System):
    Settings = EmbeddingSettings
    matches_sounds = False

    @classmethod
    def network_names(cls, settings: EmbeddingSettings) -> tuple[str, ...]:
        return (NETWORK,)

    @classmethod
    def train(cls, settings: EmbeddingSettings, views: Sequence[View], networks: Mapping[str, Network]) -> Self:
        return cls(settings, views[0].alignment.inventory, {}, networks)

    def _whitened(self, amounts: np.ndarray, sums: np.ndarray, phones: np.ndarray | slice = slice(None)) -> np.ndarray:
        """(..., n_features) `sums` of (...,) `amounts` of frames, measured from the means of their `phones`."""
        centred = sums - amounts[..., None].astype(np.float32) * self.parameters["means"][phones]
        return (centred.reshape(-1, sums.shape[-1]) @ self.parameters["whitening"]).reshape(sums.shape)

    def _token_vectors(self, view: View) -> np.ndarray:
        return self._whitened(view.alignment.lengths, token_sums(self.networks[NETWORK], view), view.alignment.phones)

    def represent(self, view: View) -> Arrays:
        membership = (view.alignment.phones == np.arange(len(self.columns))[:, None]).astype(np.float32)
        amounts = membership @ view.alignment.lengths.astype(np.float32)
        return {"amounts": amounts, "sums": membership @ token_sums(self.networks[NETWORK], view)}

    def talkers(self, view: View) -> Split | None:
        return best_split(self._token_vectors(view), view.alignment.lengths)

    def check(self, view: View) -> None:
        if not view.analysis.one_talker and (split := self.talkers(view)) and split.likeness < LEAST_LIKENESS:
            tokens = timed_phones(view.alignment, view.analysis.spans)
            first, second = (tokens[index][0] for index in split.typical_tokens)
            raise SeveralTalkers(
                f"{view.analysis.name}: its parts come from different talkers, heard for example at {first:.0f} s and "
                f'{second:.0f} s. Select one by adding "#start=10,end=40" or "#turns=FILE.TextGrid,speaker=NAME" to '
                'the name, or in a manifest\'s columns of those names. If it is one person, add "#talkers=1"'
            )

    def with_speakers(self, representations: Sequence[Arrays], speakers: np.ndarray) -> Self:
        amounts, sums = stacked(representations, "amounts"), stacked(representations, "sums")
        means = phone_means(amounts, sums)
        deviations = within_speaker_deviations(unit_rows(sums.sum(axis=1) - amounts @ means), speakers)
        return self.with_parameters({"means": means, "whitening": whitening_of(deviations, WHITENING_FLOOR)})

    def probes(self, representations: Sequence[Arrays]) -> list[Arrays]:
        return [{"parts": _of_unit_sum(self._whitened(each["amounts"], each["sums"]))} for each in representations]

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
        return _of_unit_sum(self._token_vectors(view)) @ enrolment["vector"]


def _of_unit_sum(parts: np.ndarray) -> np.ndarray:
    return parts / max(float(np.linalg.norm(parts.sum(axis=0))), 1e-20)


def phone_means(amounts: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """(n_phones, n_features) from many recordings' representations. A phone that none has gets the overall mean."""
    overall = sums.sum(axis=(0, 1)) / amounts.sum()
    return (sums.sum(axis=0) + overall) / (amounts.sum(axis=0)[:, None] + 1)


def token_sums(network: Network, view: View) -> np.ndarray:
    """(n_tokens, n_features): the network's vectors added up over each token's frames. The view keeps them."""
    if NETWORK in view.kept:
        return view.kept[NETWORK]

    def run(block: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        vectors = network(block[None, None])[0]
        if vectors.shape[1:] != (N_FEATURES,) or len(vectors) < max(len(block) // STRIDE, 1):
            raise InputError(f"{network.name}: does not give {N_FEATURES} numbers for every {STRIDE} frames")
        return vectors, edges

    sums = np.zeros((len(view.alignment.phones), N_FEATURES), np.float32)
    for vectors, edges in thread_map(lambda each: run(*each), _spoken_blocks(view)):
        _add_frames(vectors, edges, sums)
    view.kept[NETWORK] = sums
    return sums


def _spoken_blocks(view: View) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each of the network's blocks that has speech, and (n_tokens, 2) the rows at which the tokens start and end."""
    spans, first = np.ascontiguousarray(view.alignment.bounds[:, [0, -1]]), 0
    for block, rows in network_blocks(view.analysis.energies, view.band, CONTEXT_FRAMES):
        edges = np.clip(spans - first + rows.start, rows.start, rows.stop)
        first += rows.stop - rows.start
        if (edges[:, 1] > edges[:, 0]).any():
            yield block, edges


@kernel
def _add_frames(vectors: np.ndarray, edges: np.ndarray, sums: np.ndarray) -> None:
    """Add each token's frames, from one of its (n_tokens, 2) `edges` to the other. A frame takes its step's vector."""
    for token in range(len(edges)):
        for frame in range(edges[token, 0], edges[token, 1]):
            vector = vectors[min(frame // STRIDE, len(vectors) - 1)]
            for feature in range(sums.shape[1]):
                sums[token, feature] += vector[feature]


SYSTEM = Embedding
