"""Cosine scoring of a speaker encoder's output after WCCN, pooled in three ways.

- `embedding` sums the frame vectors, each less its phone's mean in the population. So its cosine with a known
  speaker's splits exactly over the questioned recording's phones and tokens.
- `phone-embedding` sets the mean vector of each phone against the other speaker's for the same phone. It needs more
  speech, and then hears what is peculiar to each phone.
- `network` takes a pretrained encoder's own embedding of the whole recording. Where that is a sum over frames, only
  the phones' frames are counted, so its cosine splits exactly over the questioned recording's tokens too.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from idiophone.core.arrays import Arrays, Cache
from idiophone.core.checks import Count, CountOrZero
from idiophone.core.network import Network
from idiophone.systems.base import ALL_FRAMES, Pairs, PairScorer, System, SystemSettings, stacked
from idiophone.systems.compensation import (
    Layout,
    Nap,
    column_cosines,
    cosines_against,
    fit_nap,
    fit_whitening,
    needed_rows,
    shrunk_mean,
    to_int8,
    unit_rows,
    within_speaker_deviations,
)
from idiophone.systems.encoder import FRAME_LEVEL, EncoderSpec, SpeakerEncoder, Toolkit
from idiophone.systems.view import View

# What WCCN adds to the variance in each direction, as a share of the mean variance.
POOLED_FLOOR, PHONE_FLOOR, UTTERANCE_FLOOR = 0.3, 0.3, 3.0


class EmbeddingSettings(SystemSettings, frozen=True):
    scoring: Literal["compensated"] = "compensated"

    @property
    def encoder(self) -> EncoderSpec:
        return FRAME_LEVEL


class PhoneEmbeddingSettings(EmbeddingSettings, frozen=True):
    n_nuisance: CountOrZero = 10


class UtteranceSettings(EmbeddingSettings, frozen=True):
    toolkit: Toolkit = "wespeaker"  # whose front end it was trained with
    n_channels: Count = 80
    source: str = ""  # the name of the file or repository that it came from

    @property
    def encoder(self) -> EncoderSpec:
        return EncoderSpec("pretrained", self.toolkit, self.n_channels, "internal")


class EncoderSystem(System):
    """A system over the encoder that its settings describe. By default a probe is made as a speaker model is."""

    @classmethod
    def network_names(cls, settings: EmbeddingSettings) -> tuple[str, ...]:
        return (settings.encoder.name,)

    @classmethod
    def needs_samples(cls, settings: EmbeddingSettings) -> bool:
        return settings.encoder.needs_samples

    @property
    def encoder(self) -> SpeakerEncoder:
        return SpeakerEncoder(self.networks[self.settings.encoder.name], self.settings.encoder)

    def probes(self, representations: Sequence[Arrays]) -> list[Arrays]:
        return self.enrolments(representations)


class PhoneSums(EncoderSystem):
    """A representation holds the "sums" (n_phones, n_features) of each phone's frame vectors."""

    def represent(self, view: View) -> Arrays:
        alignment = view.alignment
        amounts = np.bincount(alignment.phones, alignment.lengths, len(self.columns)).astype(np.float32)
        if (key := f"{self.encoder.spec.name}/phones") not in view.kept:  # for every system over this encoder
            membership = (alignment.phones == np.arange(len(self.columns))[:, None]).astype(np.float32)
            view.kept[key] = membership @ self.encoder.token_sums(view)
        return {"amounts": amounts, "sums": view.kept[key]}

    def recentred(self, representations: Sequence[Arrays]) -> Self:
        amounts, sums, means = (
            stacked(representations, "amounts"),
            stacked(representations, "sums"),
            self.parameters["means"],
        )
        offsets = (sums.sum(axis=1) - amounts @ means) / amounts.sum(axis=1, keepdims=True)
        return self.with_parameters({"means": means + shrunk_mean(offsets)})

    def _whitened(self, amounts: np.ndarray, sums: np.ndarray, phones: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Whiten (..., n_features) `sums` of (...,) `amounts` of frames, less the means of their `phones`."""
        centred = sums - amounts[..., None].astype(np.float32) * self.parameters["means"][phones]
        return (centred.reshape(-1, sums.shape[-1]) @ self.parameters["whitening"]).reshape(sums.shape)

    def token_vectors(self, view: View) -> np.ndarray:
        """Return (n_tokens, n_features) each token's frame vectors, summed and whitened. Diarization works on these."""
        return self._whitened(view.alignment.lengths, self.encoder.token_sums(view), view.alignment.phones)


class PooledEmbedding(PhoneSums):
    Settings = EmbeddingSettings

    def with_speakers(self, representations: Sequence[Arrays], speakers: np.ndarray) -> Self:
        amounts, sums = stacked(representations, "amounts"), stacked(representations, "sums")
        means = phone_means(amounts, sums)
        deviations = within_speaker_deviations(unit_rows(sums.sum(axis=1) - amounts @ means), speakers)
        return self.with_parameters({"means": means, "whitening": fit_whitening(deviations, POOLED_FLOOR)})

    def probes(self, representations: Sequence[Arrays]) -> list[Arrays]:
        return [
            {"parts": _of_unit_sum(self._whitened(speech["amounts"], speech["sums"]))} for speech in representations
        ]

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
        return _of_unit_sum(self.token_vectors(view)) @ enrolment["vector"]


class PhoneEmbedding(PhoneSums):
    Settings = PhoneEmbeddingSettings

    @cached_property
    def layout(self) -> Layout:
        n_phones, n_features = self.parameters["means"].shape
        return Layout(np.tile([1, n_features], (n_phones, 1)))

    @cached_property
    def _nap(self) -> Nap:
        return Nap(self.layout, self.parameters)

    def _statistics(self, representations: Sequence[Arrays]) -> tuple[np.ndarray, np.ndarray]:
        """Stack (n, n_phones) counts and (n, n_phones * n_features) sums, centred and whitened."""
        amounts, sums = stacked(representations, "amounts"), stacked(representations, "sums")
        return amounts, self._whitened(amounts, sums).reshape(len(sums), -1)

    def with_speakers(self, representations: Sequence[Arrays], speakers: np.ndarray) -> Self:
        amounts, sums = stacked(representations, "amounts"), stacked(representations, "sums")
        means = phone_means(amounts, sums)
        deviations = (sums - amounts[:, :, None] * means)[amounts > 0] / np.sqrt(amounts[amounts > 0])[:, None]
        system = self.with_parameters({"means": means, "whitening": fit_whitening(deviations, PHONE_FLOOR)})
        statistics = system._statistics(representations)
        return system.with_parameters(fit_nap(system.layout, *statistics, speakers, self.settings.n_nuisance))

    def recentred(self, representations: Sequence[Arrays]) -> Self:
        system = super().recentred(representations)
        return system.with_parameters(system._nap.recentred(*system._statistics(representations)))

    def enrolments(self, representations: Sequence[Arrays]) -> list[Arrays]:
        return [{"vector": row} for row in unit_rows(self._nap.apply(*self._statistics(representations)))]

    def packed(self, enrolment: Arrays) -> Arrays:
        return {"vector": to_int8(enrolment["vector"])}

    def against(self, enrolments: Sequence[Arrays]) -> PairScorer:
        return cosines_against(enrolments, self.layout.edges)

    def token_scores(self, enrolment: Arrays, view: View) -> np.ndarray:
        amounts, sums = self._statistics([self.represent(view)])
        slopes = self._nap.slopes(enrolment["vector"], amounts[0], sums[0]).reshape(len(self.columns), -1)
        return np.vecdot(self.token_vectors(view), slopes[view.alignment.phones])


class UtteranceEmbedding(EncoderSystem):
    """One embedding for a recording, which is the direction of its representation's "sums" (n_features,)."""

    Settings = UtteranceSettings
    missing_network = "needs a pretrained network: give an ONNX file or a name with --network"

    @classmethod
    def train(
        cls, settings: Any, views: Sequence[View], networks: Mapping[str, Network], cache: Cache | None = None
    ) -> Self:
        return cls(settings, ALL_FRAMES, {}, networks)

    def represent(self, view: View) -> Arrays:
        return {"amounts": np.array([len(view.speech_frames)], np.float32), "sums": self.encoder.embedding(view)}

    def with_speakers(self, representations: Sequence[Arrays], speakers: np.ndarray) -> Self:
        vectors = unit_rows(stacked(representations, "sums"))
        whitening = fit_whitening(within_speaker_deviations(vectors, speakers), UTTERANCE_FLOOR)
        return self.with_parameters({"mean": vectors.mean(axis=0), "whitening": whitening})

    def recentred(self, representations: Sequence[Arrays]) -> Self:
        vectors = unit_rows(stacked(representations, "sums"))
        mean = self.parameters.get("mean", np.zeros_like(vectors[0]))
        whitening = self.parameters.get("whitening", np.eye(len(mean), dtype=np.float32))
        return self.with_parameters({"mean": mean + shrunk_mean(vectors - mean), "whitening": whitening})

    def enrolments(self, representations: Sequence[Arrays]) -> list[Arrays]:
        vectors = unit_rows(stacked(representations, "sums"))
        if self.parameters:
            vectors = unit_rows((vectors - self.parameters["mean"]) @ self.parameters["whitening"])
        return [{"vector": vector} for vector in vectors]

    def against(self, enrolments: Sequence[Arrays]) -> PairScorer:
        enrolled = stacked(enrolments, "vector")
        return lambda probes, pairs: column_cosines(enrolled, probes, pairs, np.array([0, enrolled.shape[1]]))

    def token_vectors(self, view: View) -> np.ndarray:
        """Return (n_tokens, n_features) each token's part of the recording's vector, if the encoder `has_frames`."""
        parts, lengths = _of_unit_sum(self.encoder.token_sums(view)), view.alignment.lengths.astype(np.float32)
        if self.parameters:
            parts = (parts - np.outer(lengths / lengths.sum(), self.parameters["mean"])) @ self.parameters["whitening"]
        return _of_unit_sum(parts)

    def token_scores(self, enrolment: Arrays, view: View) -> np.ndarray | None:
        return self.token_vectors(view) @ enrolment["vector"] if self.encoder.has_frames else None


def _of_unit_sum(parts: np.ndarray) -> np.ndarray:
    return parts / max(float(np.linalg.norm(parts.sum(axis=0))), 1e-20)


def phone_means(amounts: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Average many recordings' sums to (n_phones, n_features). A phone that none has gets the overall mean."""
    overall = sums.sum(axis=(0, 1)) / amounts.sum()
    return (sums.sum(axis=0) + overall) / (amounts.sum(axis=0)[:, None] + 1)


SYSTEM = PooledEmbedding
