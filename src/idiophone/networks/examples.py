"""Five-second training examples, each through a channel of its own, kept on disk a speaker at a time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy.ndimage import binary_dilation

from idiophone.augmentation.channels import change_speed, through_channel
from idiophone.augmentation.kinds import CHANNELS
from idiophone.augmentation.noises import at_level, music, random_noise
from idiophone.core.files import atomic_path
from idiophone.core.frames import SAMPLES_PER_FRAME
from idiophone.core.parallel import thread_map
from idiophone.core.progress import track
from idiophone.core.recording import Recording
from idiophone.features.spectrogram import BANK, network_blocks, spectrogram
from idiophone.formats.audio import read_audio
from idiophone.networks.labels import SILENCE, UNLABELLED

PIECE_FRAMES = 500
SPEEDS = (0.84, 0.92, 1.0, 1.08, 1.17)  # each makes a new speaker
CHANNEL_CHANCES = (0.18, 0.15, 0.33, 0.22, 0.12)  # of each of CHANNELS, then of none
BYTE_SCALE, BYTE_OFFSET = 32, 4  # inputs are stored in steps of 1/32 from -4
N_BABBLE_VOICES = 40


@dataclass(frozen=True)
class Examples:
    inputs: np.ndarray  # (n, PIECE_FRAMES, 64) uint8
    labels: np.ndarray  # (n, PIECE_FRAMES) int8: phone states, or for speakers 1 where there is speech
    classes: np.ndarray  # (n,) the speaker at one speed
    telephone: np.ndarray  # (n,) bool


Voice = tuple[np.ndarray, np.ndarray]  # (160 * n_frames,) samples and (n_frames,) labels
Example = tuple[np.ndarray, np.ndarray, int, bool]


def _piece(voice: Voice, speed: float, rng: np.random.Generator) -> Voice:
    """A random stretch, which wraps round a short voice, at another speed."""
    samples, labels = voice
    frames = (rng.integers(len(labels)) + np.arange(int((PIECE_FRAMES + 12) * speed))) % len(labels)
    source = samples.reshape(-1, SAMPLES_PER_FRAME)[frames].ravel()
    changed = change_speed(source, speed)[: (PIECE_FRAMES + 20) * SAMPLES_PER_FRAME]
    half_window = BANK.window / 2 / SAMPLES_PER_FRAME
    nearest = np.rint((np.arange(PIECE_FRAMES) + half_window) * len(source) / len(changed) - half_window)
    return changed, labels[frames[np.maximum(nearest.astype(int), 0)]]


def _example(piece: Voice, label: int, rng: np.random.Generator, babble: Sequence[np.ndarray]) -> Example:
    kind = (*CHANNELS, None)[rng.choice(len(CHANNEL_CHANCES), p=CHANNEL_CHANCES)]
    samples = through_channel(piece[0], kind, rng, babble) if kind else piece[0]
    inputs, _ = next(network_blocks(spectrogram(samples)[:PIECE_FRAMES], "wide"))
    stored = np.clip(np.rint((inputs + BYTE_OFFSET) * BYTE_SCALE), 0, 255).astype(np.uint8)
    return stored, piece[1].astype(np.int8), label, kind == "telephone"


def _frames_of(recording: Recording) -> np.ndarray:
    samples = at_level(read_audio(recording).samples, -26)
    return samples[: len(samples) // SAMPLES_PER_FRAME * SAMPLES_PER_FRAME].reshape(-1, SAMPLES_PER_FRAME)


def _by_speaker(recordings: Sequence[Recording]) -> list[list[Recording]]:
    speakers: dict[str | None, list[Recording]] = {}
    for recording in recordings:
        speakers.setdefault(recording.speaker, []).append(recording)
    return list(speakers.values())


def _generate(
    make: Callable[[list[Recording], int, np.random.Generator, list[np.ndarray]], list[Example]],
    recordings: Sequence[Recording],
    folder: Path,
) -> Examples:
    speakers = _by_speaker(recordings)
    babble = [_frames_of(group[0]).ravel() for group in speakers[:: -(-len(speakers) // N_BABBLE_VOICES)]]

    def shard(index: int) -> dict[str, np.ndarray]:
        path = folder / f"{index}.safetensors"
        if not path.exists():
            columns = zip(*make(speakers[index], index, np.random.default_rng(index), babble), strict=True)
            with atomic_path(path) as scratch:
                save_file(dict(zip(Examples.__annotations__, map(np.array, columns), strict=True)), scratch)
        return load_file(path)

    shards = list(track(thread_map(shard, range(len(speakers))), "Making examples", len(speakers)))
    return Examples(*(np.concatenate([each.pop(name) for each in shards]) for name in Examples.__annotations__))


def phone_examples(
    recordings: Sequence[Recording], labels: Mapping[str, np.ndarray], folder: Path, n_copies: float
) -> Examples:
    """About `n_copies` of the labelled speech, with long pauses, noises and music to learn what is not speech."""

    def make(group: list[Recording], _: int, rng: np.random.Generator, babble: list[np.ndarray]) -> list[Example]:
        parts = [(_frames_of(recording), labels[recording.id]) for recording in group]
        states = [np.append(known, np.full(len(frames), UNLABELLED))[: len(frames)] for frames, known in parts]
        voice = np.concatenate([frames for frames, _ in parts]).ravel(), np.concatenate(states)
        examples = []
        for _copy in range(1 + int(n_copies * len(voice[1]) / PIECE_FRAMES)):
            samples, truth = _piece(voice, rng.uniform(0.87, 1.13), rng)
            if (choice := rng.random()) < 0.05:
                samples = at_level((music if choice < 0.025 else random_noise)(len(samples), rng), -26)
                examples.append(_example((samples, np.full_like(truth, SILENCE)), 0, rng, ()))
                continue
            if choice < 0.12:
                start = rng.integers(0, PIECE_FRAMES - 100)
                end = start + rng.integers(50, 300)
                samples[start * SAMPLES_PER_FRAME : end * SAMPLES_PER_FRAME] = 0
                truth[start:end] = SILENCE
            examples.append(_example((samples, truth), 0, rng, babble))
        return examples

    return _generate(make, [recording for recording in recordings if recording.id in labels], folder)


def speaker_examples(recordings: Sequence[Recording], folder: Path, density: float) -> Examples:
    """Each speaker at each of SPEEDS, `density` * seconds ** 0.4 times, so that few long talkers do not rule."""

    def make(group: list[Recording], index: int, rng: np.random.Generator, babble: list[np.ndarray]) -> list[Example]:
        voices = [_without_long_pauses(_frames_of(recording)) for recording in group]
        voice = np.concatenate([samples for samples, _ in voices]), np.concatenate([loud for _, loud in voices])
        return [
            _example(_piece(voice, speed, rng), index * len(SPEEDS) + variant, rng, babble)
            for variant, speed in enumerate(SPEEDS)
            for _ in range(max(1, round(density * (len(voice[1]) / 100) ** 0.4)))
        ]

    return _generate(make, recordings, folder)


def _without_long_pauses(frames: np.ndarray) -> Voice:
    level = 10 * np.log10(frames.var(axis=1) + 1e-12)
    quiet, peak = np.percentile(level, [5, 95])
    loud = level > max(peak - 35, quiet + 0.25 * (peak - quiet))
    kept = binary_dilation(loud, iterations=15)
    return frames[kept].ravel(), binary_dilation(loud, iterations=3)[kept]
