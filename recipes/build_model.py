"""Rebuild the built-in model: both networks, then the systems, fusion and calibration on top of them.

    python recipes/build_model.py CORPUS... [--one-session CORPUS]... --work DIR [-o DIR]

A corpus is anything that `idiophone train` reads. The networks learn from them all, and the rest of the model from the
last CORPUS. Every stage keeps its results in the work folder, so the same command goes on after an interruption.
docs/model-card.md has the corpora behind the shipped model.
"""

import argparse
import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from idiophone.augmentation.channels import through_channel
from idiophone.augmentation.kinds import CHANNELS
from idiophone.core.cache import Cache
from idiophone.core.files import write_atomically
from idiophone.core.network import Network
from idiophone.core.parallel import n_threads
from idiophone.core.recording import Recording
from idiophone.features.spectrogram import BANDS, network_blocks, spectrogram
from idiophone.formats.audio import read_audio
from idiophone.formats.corpus import read_corpus
from idiophone.jobs.train import untrained_model
from idiophone.model.folder import BUILT_IN, save_model
from idiophone.model.model import Model
from idiophone.model.recipe import read_recipe
from idiophone.networks.examples import babble_voices, phone_examples, voice_examples
from idiophone.networks.fitting import Schedule
from idiophone.networks.labels import label_frames
from idiophone.networks.phones import phone_loop, train_phone_network
from idiophone.networks.quantising import quantise
from idiophone.networks.surroundings import Surroundings
from idiophone.networks.voices import train_voice_network
from idiophone.training.excerpts import sessions_of
from idiophone.training.train import train_model

CREDIT = "LibriSpeech"
N_ALIGNED_UTTERANCES = 4000
N_HELD_OUT_OF_EACH_SEX = 20
PHONE_COPIES, PHONE_STEPS = 3.0, 5000
VOICE_DENSITY, VOICE_STEPS = 3.0, 16_000


def gather(corpora: list[Path], one_session: list[Path]) -> list[Recording]:
    """Every recording. A session that two corpora hold is taken from the first."""
    recordings: list[Recording] = []
    for corpus in corpora:
        taken = {(each.speaker, each.session) for each in recordings}
        found = [each for each in read_corpus(corpus) if (each.speaker, each.session) not in taken]
        recordings += sorted(found, key=lambda each: each.path)
    for corpus in one_session:
        recordings += [
            replace(
                each,
                id=f"{corpus.name}/{each.id}",
                speaker=f"{corpus.name}/{each.speaker}",
                session="1",
                text=None,
            )
            for each in read_corpus(corpus)
        ]
    return recordings


def held_out_speakers(recordings: list[Recording]) -> set[str | None]:
    """Speakers with several sessions whom the embedding never hears, so that they can calibrate it."""
    utterances = Counter((each.sex, each.speaker, each.session) for each in recordings)
    sessions = Counter((sex, speaker) for (sex, speaker, _), count in utterances.items() if count >= 8)
    held_out = set()
    for wanted in "fm":
        candidates = sorted(speaker for (sex, speaker), count in sessions.items() if sex == wanted and count > 1)
        held_out.update(random.Random(0).sample(candidates, min(len(candidates), N_HELD_OUT_OF_EACH_SEX)))
    return held_out


def build_phones(recordings: list[Recording], work: Path, bfloat16: bool) -> bytes:
    transcribed = [each for each in recordings if each.text]
    random.Random(0).shuffle(transcribed)
    labels = label_frames(transcribed[:N_ALIGNED_UTTERANCES], work / "labels")
    examples = phone_examples(recordings, labels, work / "phone-examples", PHONE_COPIES)
    schedule = Schedule(PHONE_STEPS, decay_share=0.7, bfloat16=bfloat16)
    return train_phone_network(examples, phone_loop(labels.values()), schedule, work / "phones.checkpoint")


def build_voices(recordings: list[Recording], work: Path, bfloat16: bool) -> bytes:
    held_out = held_out_speakers(recordings)
    heard = [each for each in recordings if each.speaker not in held_out]
    examples = voice_examples(heard, work / "voice-examples", VOICE_DENSITY)
    schedule = Schedule(VOICE_STEPS, weight_decay=0.15, bfloat16=bfloat16)
    sessions = {f"{each.speaker}/{each.session}" for each in heard}
    return train_voice_network(
        examples, Surroundings(babble_voices(heard)), sessions, schedule, work / "voices.checkpoint"
    )


def small_networks(recordings: list[Recording], work: Path) -> dict[str, Network]:
    """The trained networks cut to 8 bits, with scales that suit these recordings through every kind of channel."""
    rng, inputs = np.random.default_rng(0), []
    for index, recording in enumerate(recordings[:: len(recordings) // 40 + 1]):
        samples = through_channel(read_audio(recording).samples[:80_000], CHANNELS[index % len(CHANNELS)], rng)
        inputs += [next(network_blocks(spectrogram(samples), band))[0] for band in BANDS]
    return {
        name: Network(quantise((work / f"{name}.onnx").read_bytes(), inputs), name) for name in ("phones", "voices")
    }


def build_systems(recordings: list[Recording], work: Path) -> Model:
    """What `idiophone train` does, on the new networks."""
    model = untrained_model(read_recipe(), recordings, small_networks(recordings, work))
    return train_model(model, sessions_of(recordings, CREDIT), Cache(work / "systems"), CREDIT)


def main() -> None:
    networks = {"phones": build_phones, "voices": build_voices}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpora", nargs="+", type=Path, help="corpora that name their speakers alike")
    parser.add_argument("--one-session", action="append", default=[], type=Path, help="other speakers, recorded once")
    parser.add_argument("--work", required=True, type=Path)
    parser.add_argument("-o", "--output", default=BUILT_IN, type=Path, help="by default, the model in the package")
    parser.add_argument("--only", choices=list(networks), help="train this network and stop")
    parser.add_argument("--bfloat16", action="store_true", help="for processors that compute in it")
    options = parser.parse_args()
    torch.set_num_threads(n_threads())
    recordings = gather(options.corpora, options.one_session)
    for name, build in networks.items():
        if options.only in (None, name) and not (options.work / f"{name}.onnx").exists():
            write_atomically(options.work / f"{name}.onnx", build(recordings, options.work, options.bfloat16))
    if options.only is None:
        save_model(build_systems(read_corpus(options.corpora[-1]), options.work), options.output)


if __name__ == "__main__":
    main()
