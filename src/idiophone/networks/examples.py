"""Training examples of a few seconds, each through a channel of its own, kept on disk a speaker at a time."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy.ndimage import binary_dilation

from idiophone.augmentation.channels import change_speed, through_channel
from idiophone.augmentation.kinds import CHANNELS, Channel
from idiophone.augmentation.noises import at_level, music, random_noise
from idiophone.core.files import atomic_path
from idiophone.core.frames import SAMPLES_PER_FRAME
from idiophone.core.parallel import thread_map
from idiophone.core.progress import track
from idiophone.core.recording import Recording
from idiophone.features.spectrogram import BANK, network_blocks, spectrogram
from idiophone.formats.audio import read_audio
from idiophone.networks.labels import SILENCE, UNLABELLED

PHONE_FRAMES = 500
VOICE_SAMPLES = 1 << 16
SPEEDS = (0.84, 0.92, 1.0, 1.08, 1.17)  # each makes a new speaker
# The chance of each of CHANNELS, then of none. Voices get most of their rooms and noises later, from `Surroundings`.
PHONE_CHANCES = (0.18, 0.15, 0.33, 0.22, 0.12)
VOICE_CHANCES = (0.33, 0.04, 0.06, 0.27, 0.3)
BYTE_SCALE, BYTE_OFFSET = 32, 4  # inputs are stored in steps of 1/32 from -4
N_BABBLE_VOICES, BABBLE_FRAMES = 80, 1200


class PhoneExamples(NamedTuple):
    inputs: np.ndarray  # (n, PHONE_FRAMES, 64) uint8
    states: np.ndarray  # (n, PHONE_FRAMES) int8


class VoiceExamples(NamedTuple):
    samples: np.ndarray  # (n, VOICE_SAMPLES) float16 of unit power
    speech: np.ndarray  # (n, n_frames) bool
    classes: np.ndarray  # (n,) the speaker at one speed
    telephone: np.ndarray  # (n,) bool


Voice = tuple[np.ndarray, np.ndarray]  # (160 * n_frames,) samples and (n_frames,) labels


def _piece(voice: Voice, n_frames: int, speed: float, rng: np.random.Generator) -> Voice:
    """A random stretch, which wraps round a short voice, at another speed. It has samples to spare."""
    samples, labels = voice
    frames = (rng.integers(len(labels)) + np.arange(int((n_frames + 12) * speed))) % len(labels)
    source = samples.reshape(-1, SAMPLES_PER_FRAME)[frames].ravel()
    changed = change_speed(source, speed)[: (n_frames + 20) * SAMPLES_PER_FRAME]
    half_window = BANK.window / 2 / SAMPLES_PER_FRAME
    nearest = np.rint((np.arange(n_frames) + half_window) * len(source) / len(changed) - half_window)
    return changed, labels[frames[np.maximum(nearest.astype(int), 0)]]


def _through_any(
    samples: np.ndarray, chances: Sequence[float], rng: np.random.Generator, babble: Sequence[np.ndarray]
) -> tuple[np.ndarray, Channel | None]:
    kind = (*CHANNELS, None)[rng.choice(len(chances), p=chances)]
    return through_channel(samples, kind, rng, babble) if kind else samples, kind


def _phone_example(piece: Voice, rng: np.random.Generator, babble: Sequence[np.ndarray]) -> tuple:
    samples, _ = _through_any(piece[0], PHONE_CHANCES, rng, babble)
    inputs, _ = next(network_blocks(spectrogram(samples)[:PHONE_FRAMES], "wide"))
    return np.clip(np.rint((inputs + BYTE_OFFSET) * BYTE_SCALE), 0, 255).astype(np.uint8), piece[1].astype(np.int8)


def _voice_example(voice: Voice, label: int, rng: np.random.Generator, babble: Sequence[np.ndarray]) -> tuple:
    samples, speech = _piece(voice, BANK.n_frames(VOICE_SAMPLES), SPEEDS[label % len(SPEEDS)], rng)
    samples, kind = _through_any(samples[:VOICE_SAMPLES], VOICE_CHANCES, rng, babble)
    return at_level(samples, 0).astype(np.float16), speech, label, kind == "telephone"


def _frames_of(recording: Recording) -> np.ndarray:
    samples = at_level(read_audio(recording).samples, -26)
    return samples[: len(samples) // SAMPLES_PER_FRAME * SAMPLES_PER_FRAME].reshape(-1, SAMPLES_PER_FRAME)


def _by_speaker(recordings: Sequence[Recording]) -> list[list[Recording]]:
    speakers: dict[str | None, list[Recording]] = {}
    for recording in recordings:
        speakers.setdefault(recording.speaker, []).append(recording)
    return list(speakers.values())


def babble_voices(recordings: Sequence[Recording]) -> list[np.ndarray]:
    speakers = _by_speaker(recordings)
    chosen = speakers[:: -(-len(speakers) // N_BABBLE_VOICES)]
    return [_frames_of(group[0])[:BABBLE_FRAMES].ravel() for group in chosen]


def _generate(
    make: Callable[[list[Recording], int, np.random.Generator, list[np.ndarray]], list[tuple]],
    recordings: Sequence[Recording],
    folder: Path,
    names: Sequence[str],
) -> list[np.ndarray]:
    """The columns of every speaker's examples, which have these `names`."""
    speakers, babble = _by_speaker(recordings), babble_voices(recordings)

    def shard(index: int) -> dict[str, np.ndarray]:
        path = folder / f"{index}.safetensors"
        if not path.exists():
            columns = zip(*make(speakers[index], index, np.random.default_rng(index), babble), strict=True)
            with atomic_path(path) as scratch:
                save_file(dict(zip(names, map(np.array, columns), strict=True)), scratch)
        return load_file(path)

    shards = list(track(thread_map(shard, range(len(speakers))), "Making examples", len(speakers)))
    return [np.concatenate([each.pop(name) for each in shards]) for name in names]


def phone_examples(
    recordings: Sequence[Recording], labels: Mapping[str, np.ndarray], folder: Path, n_copies: float
) -> PhoneExamples:
    """About `n_copies` of the labelled speech, with long pauses, noises and music to learn what is not speech."""

    def make(group: list[Recording], _: int, rng: np.random.Generator, babble: list[np.ndarray]) -> list[tuple]:
        parts = [(_frames_of(recording), labels[recording.id]) for recording in group]
        states = [np.append(known, np.full(len(frames), UNLABELLED))[: len(frames)] for frames, known in parts]
        voice = np.concatenate([frames for frames, _ in parts]).ravel(), np.concatenate(states)
        examples = []
        for _copy in range(1 + int(n_copies * len(voice[1]) / PHONE_FRAMES)):
            samples, truth = _piece(voice, PHONE_FRAMES, rng.uniform(0.87, 1.13), rng)
            if (choice := rng.random()) < 0.05:
                samples = at_level((music if choice < 0.025 else random_noise)(len(samples), rng), -26)
                examples.append(_phone_example((samples, np.full_like(truth, SILENCE)), rng, ()))
                continue
            if choice < 0.12:
                start = rng.integers(0, PHONE_FRAMES - 100)
                end = start + rng.integers(50, 300)
                samples[start * SAMPLES_PER_FRAME : end * SAMPLES_PER_FRAME] = 0
                truth[start:end] = SILENCE
            examples.append(_phone_example((samples, truth), rng, babble))
        return examples

    labelled = [recording for recording in recordings if recording.id in labels]
    return PhoneExamples(*_generate(make, labelled, folder, PhoneExamples._fields))


def voice_examples(recordings: Sequence[Recording], folder: Path, density: float) -> VoiceExamples:
    """Each speaker at each of SPEEDS, `density` * seconds ** 0.4 times, so that few long talkers do not rule."""

    def make(group: list[Recording], index: int, rng: np.random.Generator, babble: list[np.ndarray]) -> list[tuple]:
        voices = [_without_long_pauses(_frames_of(recording)) for recording in group]
        voice = np.concatenate([samples for samples, _ in voices]), np.concatenate([loud for _, loud in voices])
        return [
            _voice_example(voice, index * len(SPEEDS) + variant, rng, babble)
            for variant in range(len(SPEEDS))
            for _ in range(max(1, round(density * (len(voice[1]) / 100) ** 0.4)))
        ]

    return VoiceExamples(*_generate(make, recordings, folder, VoiceExamples._fields))


def _without_long_pauses(frames: np.ndarray) -> Voice:
    level = 10 * np.log10(frames.var(axis=1) + 1e-12)
    quiet, peak = np.percentile(level, [5, 95])
    loud = level > max(peak - 35, quiet + 0.25 * (peak - quiet))
    kept = binary_dilation(loud, iterations=15)
    return frames[kept].ravel(), binary_dilation(loud, iterations=3)[kept]
