"""Training the phone recogniser, in passes. Each pass aligns the transcripts for the next."""

import json
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from idiophone.augmentation.channels import change_speed
from idiophone.augmentation.noises import Surroundings, at_level, excerpt_of, music, random_noise, tones
from idiophone.core.arrays import Cache, digest
from idiophone.core.network import Network
from idiophone.core.records import ARPABET, N_STATES, SAMPLES_PER_FRAME
from idiophone.core.terminal import tell, track
from networks.architectures import phone_network
from networks.examples import EXAMPLE_FRAMES, EXAMPLE_SAMPLES, network_input, through_any_channel
from networks.fitting import Example, Hardware, Schedule, crops, fit, masked
from networks.labels import ANY_PHONE, SILENCE, UNLABELLED, network_labels, sphinx_labels
from networks.restoring import restore
from networks.speech import Utterance, Voice, grouped

CROP_FRAMES = 240
SPEED_RANGE = (0.85, 1.15)
DURATION_EXPONENT = 0.8
UNTRANSCRIBED_WEIGHT = 0.2  # of a second that only teaches what speech is, against one that teaches phones
NON_SPEECH_CHANCE, PAUSE_CHANCE = 0.08, 0.15
NATIVE_CORPUS, NATIVE_SHARE = "librispeech", 0.55  # of the last pass's speech
ALIGNMENT_PRIOR_WEIGHT = 0.5
N_RESTORING_EXAMPLES = 96
SHAPE_STEP_FRAMES = 128  # inputs are padded to a multiple, since torch plans anew for each length


def phone_loop(labels: Iterable[np.ndarray]) -> dict[str, list]:
    """Count what the search needs: state priors, the chance of staying in a state, and a phone bigram."""
    moves = np.zeros((SILENCE + 1, SILENCE + 1))
    for states in labels:
        known = (states[:-1] >= 0) & (states[1:] >= 0)
        np.add.at(moves, (states[:-1][known], states[1:][known]), 1)
    visits = moves.sum(axis=1) + 2
    bigram = moves[np.ix_([*range(N_STATES - 1, SILENCE, N_STATES), SILENCE], range(0, SILENCE + 1, N_STATES))] + 0.5
    bigram[-1, -1] = 0.5  # silence after silence is a stay
    tables = {
        "log_priors": visits / visits.sum(),
        "log_stays": (moves.diagonal() + 1) / visits,
        "log_bigram": bigram / bigram.sum(axis=1, keepdims=True),
    }
    return {"inventory": list(ARPABET), **{name: np.log(table).round(3).tolist() for name, table in tables.items()}}


@dataclass(frozen=True, eq=False)
class ExampleMaker:
    """Makes (EXAMPLE_FRAMES, 64) inputs and their labels: of speech, or of music, tones or noise as silence."""

    voices: Sequence[Voice]
    chances: np.ndarray
    surroundings: Surroundings
    non_speech: Sequence[np.ndarray]  # recordings with no talker in them

    def _non_speech(self, rng: np.random.Generator) -> np.ndarray:
        if self.non_speech and rng.random() < 0.65:
            sound = excerpt_of(self.non_speech[rng.integers(len(self.non_speech))], 2 * EXAMPLE_SAMPLES, rng)
            return change_speed(sound, 2 ** rng.uniform(-0.4, 0.4))[:EXAMPLE_SAMPLES]
        return (music, music, tones, random_noise)[rng.integers(4)](EXAMPLE_SAMPLES, rng)

    def __call__(self, rng: np.random.Generator) -> Example:
        if rng.random() < NON_SPEECH_CHANCE:
            samples, labels = self._non_speech(rng), np.full(EXAMPLE_FRAMES, SILENCE, np.int8)
        else:
            voice = self.voices[rng.choice(len(self.voices), p=self.chances)]
            samples, labels = voice.piece(EXAMPLE_SAMPLES, rng.uniform(*SPEED_RANGE), rng)
            if rng.random() < PAUSE_CHANCE:
                start = rng.integers(EXAMPLE_FRAMES - 100)
                end = start + rng.integers(50, 300)
                samples[start * SAMPLES_PER_FRAME : end * SAMPLES_PER_FRAME], labels[start:end] = 0, SILENCE
        samples, _ = through_any_channel(at_level(samples, 0), rng, self.surroundings)
        return network_input(samples, "wide"), labels[:EXAMPLE_FRAMES]


def _voices(utterances: Sequence[Utterance], labels: Sequence[np.ndarray]) -> tuple[list[Voice], np.ndarray]:
    """Make each speaker's voice, and the (n_voices,) chances of drawing them."""
    speakers = grouped(zip(utterances, labels, strict=True), lambda pair: pair[0].recording.speaker)
    voices = [Voice(*zip(*own, strict=True)) for own in speakers]
    amounts = np.array([np.where(voice.labels >= 0, 1, UNTRANSCRIBED_WEIGHT).sum() for voice in voices])
    return voices, amounts**DURATION_EXPONENT / (amounts**DURATION_EXPONENT).sum()


def frame_loss(scores: Tensor, labels: Tensor) -> Tensor:
    """Average the cross-entropy of (n, n_states) scores, where ANY_PHONE is met by any state but silence."""
    totals, vague = scores.logsumexp(dim=1), labels == ANY_PHONE
    right = scores.gather(1, labels.clamp(min=0)[:, None])[:, 0]
    right = right.masked_scatter(vague, scores[vague, :SILENCE].logsumexp(dim=1))
    return ((totals - right) * (labels != UNLABELLED)).mean()


def _log_likelihoods(network: nn.Module, hardware: Hardware, log_priors: np.ndarray, samples: np.ndarray) -> np.ndarray:
    inputs = network_input(samples, "wide")
    padded = np.pad(inputs, ((0, -len(inputs) % SHAPE_STEP_FRAMES), (0, 0)), "edge")
    return hardware.infer(network, padded[None])[0, : len(inputs)] - ALIGNMENT_PRIOR_WEIGHT * log_priors


def _realigned(
    utterances: Sequence[Utterance], network: nn.Module, loop: dict[str, list], hardware: Hardware, saved: Cache
) -> list[np.ndarray]:
    def align() -> dict[str, np.ndarray]:
        score = partial(_log_likelihoods, network, hardware, np.float32(loop["log_priors"]))
        shown = track(utterances, "Aligning with the network", len(utterances))
        return {"labels": np.concatenate([network_labels(utterance, score) for utterance in shown])}

    joined = saved.get(digest([utterance.recording.id for utterance in utterances]), align)["labels"]
    labels = np.split(joined, np.cumsum([len(utterance.frames) for utterance in utterances])[:-1])
    n_transcribed = sum(bool(utterance.recording.text) for utterance in utterances)
    tell(f"{sum((own >= 0).any() for own in labels)} of {n_transcribed} transcripts fit")
    return labels


def _sample_of_transcribed(utterances: Sequence[Utterance], n: int) -> list[Utterance]:
    """Draw `n` in proportion to their lengths, so that sentences come before single words."""
    transcribed = [utterance for utterance in utterances if utterance.recording.text]
    return sorted(transcribed, key=lambda own: random.Random(own.recording.id).random() / len(own.frames))[:n]


def train_phone_network(
    utterances: Sequence[Utterance],
    surroundings: Surroundings,
    non_speech: Sequence[np.ndarray],
    schedules: Sequence[Schedule],
    n_aligned: Sequence[int],
    hardware: Hardware,
    work: Path,
    start: Network | None = None,
) -> tuple[nn.Module, dict[str, list]]:
    """Train a pass for each schedule, and return the network and its phone loop.

    pocketsphinx labels `n_aligned[0]` utterances of any kind for the first pass, and `n_aligned[1]` of native speech
    for the last. On such speech its boundaries are more exact than the network's, which drift from pass to pass.

    A saved recogniser to `start` from stands for all passes but the last, and aligns everything for that one.
    """
    torch.manual_seed(0)
    network = phone_network()

    def loss_of(batch: list[Tensor], _: int) -> Tensor:
        inputs, labels = crops(batch, CROP_FRAMES)
        scores = hardware.run(network, masked(inputs))
        return frame_loss(scores.flatten(0, 1), labels.to(hardware.device).long().flatten())

    if start:
        rng, unlabelled = (
            np.random.default_rng(0),
            [np.full(len(own.frames), UNLABELLED, np.int8) for own in utterances],
        )
        maker = ExampleMaker(*_voices(utterances, unlabelled), surroundings, non_speech)
        restore(network, start.onnx, np.stack([maker(rng)[0] for _ in range(N_RESTORING_EXAMPLES)]))
        loop, folder = json.loads(start.metadata["phone_loop"]), work / f"phones-from-{digest(start.onnx)[:8]}"
    else:
        known, folder = _sample_of_transcribed(utterances, n_aligned[0]), work
        labels = sphinx_labels(known, work / "sphinx-labels")
    for index, schedule in list(enumerate(schedules))[-1 if start else 0 :]:
        # Each pass lies inside the folder of the one before, so a change of steps redoes only what follows it.
        if index or start:
            known, labels = utterances, _realigned(utterances, network, loop, hardware, Cache(folder / "labels"))
        folder, loop = folder / f"phones-{schedule.n_steps}", phone_loop(labels)
        voices, chances = _voices(known, labels)
        if index == len(schedules) - 1 and (native := [own for own in known if own.corpus == NATIVE_CORPUS]):
            if start:
                native_labels = [
                    states for own, states in zip(known, labels, strict=True) if own.corpus == NATIVE_CORPUS
                ]
            else:
                native = _sample_of_transcribed(native, n_aligned[1])
                native_labels = sphinx_labels(native, work / "sphinx-labels")
            exact, exact_chances = _voices(native, native_labels)
            voices, chances = voices + exact, np.r_[(1 - NATIVE_SHARE) * chances, NATIVE_SHARE * exact_chances]
        maker = ExampleMaker(voices, chances, surroundings, non_speech)
        fit(network, maker, loss_of, replace(schedule, seed=index), hardware, folder / "phones.checkpoint")
    return network, loop
