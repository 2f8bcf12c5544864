"""Build the built-in model: both networks, then the systems, fusion and calibration on top of them.

    python recipes/build_model.py SPEECH POPULATION --work DIR [--noises CORPUS] [--rooms CORPUS] [-o DIR]

The networks learn from SPEECH, less its rows whose `role` is "held-out", and the rest of the model from POPULATION.
Each is anything that `idiophone train` reads. Every stage keeps its results in the work folder, so the same command
goes on after an interruption. It trains on a GPU if there is one. docs/model-card.md has the shipped model's data.
"""

import argparse
import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from networks.architectures import SPEAKER_NETWORKS
from networks.development import describe_errors, development_conditions
from networks.examples import DrawnSurroundings
from networks.export import export
from networks.fitting import CHECKPOINT_STEPS, Hardware, Schedule
from networks.phones import train_phone_network
from networks.speech import is_held_out, load_speech
from networks.voices import PairMaker, train_speaker_network, voices_of
from torch import nn

from idiophone.api.train import untrained_model
from idiophone.augmentation.noises import Surroundings, read_surroundings
from idiophone.core.arrays import Cache, digest
from idiophone.core.files import write_atomically
from idiophone.core.network import Network
from idiophone.core.records import SAMPLE_RATE
from idiophone.core.terminal import tell
from idiophone.core.workers import n_threads
from idiophone.corpus.sessions import sessions_of
from idiophone.io.corpus import read_corpus
from idiophone.model.folder import BUILT_IN, load_model, save_model
from idiophone.model.recipe import read_recipe
from idiophone.training.train import train_model

CREDIT = "LibriSpeech, Common Voice, Speech Commands, AN4 and others"
N_BABBLE_VOICES, BABBLE_SAMPLES = 80, 10 * SAMPLE_RATE
N_SCALING_PAIRS = 40  # of examples, which set the 8-bit scales
RESTART_RATE = 1.2e-3  # of learning, for a network that has been trained before
MEASURED_EVERY = 20 * CHECKPOINT_STEPS


class Training:
    """What both networks learn from, and the steps that train each."""

    def __init__(self, options: argparse.Namespace, recorded: Surroundings) -> None:
        self.options, self.recorded = options, recorded
        self.hardware = Hardware("cuda" if torch.cuda.is_available() else "cpu", options.bfloat16, options.workers)
        utterances = load_speech(read_corpus(options.speech), options.work / "speech")
        self.heard = [utterance for utterance in utterances if not is_held_out(utterance.recording)]
        self.held_out = [utterance for utterance in utterances if is_held_out(utterance.recording)]
        longest = sorted(self.heard, key=lambda utterance: -len(utterance.frames))
        talkers = {utterance.recording.speaker: utterance for utterance in longest[: 10 * N_BABBLE_VOICES]}
        babble = [utterance.samples[:BABBLE_SAMPLES] for utterance in list(talkers.values())[:N_BABBLE_VOICES]]
        self.surroundings = DrawnSurroundings.of(replace(recorded, voices=babble), options.drawn_noises)

    @cached_property
    def pairs(self) -> PairMaker:
        return PairMaker.of(voices_of(self.heard), self.options.short_share, self.surroundings)

    def _exported(self, network: nn.Module, **metadata: object) -> bytes:
        rng = np.random.default_rng(0)
        return export(network, (inputs for _ in range(N_SCALING_PAIRS) for inputs in self.pairs(rng)[0]), **metadata)

    def _start(self, name: str) -> tuple[Network | None, float]:
        """Give the saved network to go on from, if any, and the learning rate."""
        if self.options.start:
            return load_model(self.options.start).networks[name], RESTART_RATE
        return None, Schedule.learning_rate

    def phones(self) -> bytes:
        options, (start, rate) = self.options, self._start("phones")
        schedules = [Schedule(n, batch=40, n_uses=5, learning_rate=rate, decay_share=0.8) for n in options.phone_steps]
        sounds = self.heard, self.surroundings, self.recorded.noises
        network, loop = train_phone_network(*sounds, schedules, options.aligned, self.hardware, options.work, start)
        return self._exported(network, phone_loop=loop, knows_music=True)

    def voices(self) -> bytes:
        """The file lists the sessions that the network heard, so that no calibration is fitted on them."""
        options, conditions = self.options, development_conditions(self.held_out)

        def measure(network: nn.Module, n_steps: int) -> None:
            if conditions and (n_steps % MEASURED_EVERY == 0 or n_steps == options.voice_steps):
                errors = describe_errors(conditions, lambda inputs: self.hardware.infer(network, inputs))
                tell(f"EER % of held-out speakers after {n_steps} steps: {errors}")

        start, rate = self._start("voices")
        name = f"voices-{options.architecture}-{options.short_share}-{options.voice_steps}"
        name += f"-from-{digest(start.onnx)[:8]}" if start else ""
        network = train_speaker_network(
            SPEAKER_NETWORKS[options.architecture],
            self.pairs,
            Schedule(options.voice_steps, batch=32, n_uses=6, learning_rate=rate, weight_decay=0.15),
            self.hardware,
            options.work / name / "voices.checkpoint",
            measure,
            start and start.onnx,
        )
        sessions = {f"{utterance.recording.speaker}/{utterance.recording.session}" for utterance in self.heard}
        sessions.update(json.loads(start.metadata["heard"]) if start else ())
        return self._exported(network, heard=sorted(sessions))


def fit_systems(options: argparse.Namespace, recorded: Surroundings) -> None:
    """Do what `idiophone train` does, on the new networks."""
    networks = {name: Network((options.work / f"{name}.onnx").read_bytes(), name) for name in ("phones", "voices")}
    recordings = read_corpus(options.population)
    model = untrained_model(read_recipe(options.recipe), recordings, networks)
    sessions, cache = sessions_of(recordings, CREDIT), Cache(options.work / "systems")
    save_model(train_model(model, sessions, cache, CREDIT, recorded=recorded), options.output)


def parse_options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("speech", type=Path)
    add("population", type=Path)
    add("--work", required=True, type=Path)
    add("--noises", type=Path, help="recordings of noise and music, with no talker")
    add("--rooms", type=Path, help="measured impulse responses")
    add("-o", "--output", default=BUILT_IN, type=Path, help="by default, the model in the package")
    add("--only", choices=["phones", "voices", "networks", "systems"], help="do this part alone")
    add("--bfloat16", action="store_true", help="for a processor or GPU that computes in it")
    add("--workers", default=0, type=int, help="processes that make examples. A GPU needs a dozen")
    add("--architecture", default="resnet", choices=SPEAKER_NETWORKS, help="of the speaker network")
    add("--start", type=Path, help="a model whose networks train further")
    add("--voice-steps", default=14_400, type=int)
    add(
        "--short-share", default=0.3, type=float, help="of the speaker network's examples, from the sets of short clips"
    )
    add("--phone-steps", default=[600, 1400, 4400, 4200], type=int, nargs="+", help="for each pass")
    add("--aligned", default=[1100, 1700], type=int, nargs=2, help="by pocketsphinx, for the first and last pass")
    add("--drawn-noises", default=2000, type=int, help="how many are simulated beforehand")
    add(
        "--recipe",
        default=Path(__file__).with_name("built-in.toml"),
        type=Path,
        help="settings of the systems, as `idiophone train` takes them",
    )
    return parser.parse_args(arguments)


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse_options(arguments)
    torch.set_num_threads(max(n_threads() - options.workers, 1))
    recorded = read_surroundings(options.noises, options.rooms)
    if options.only != "systems":
        training = Training(options, recorded)
        for name, train in (("phones", training.phones), ("voices", training.voices)):
            if options.only in (None, "networks", name):
                write_atomically(options.work / f"{name}.onnx", train())
    if options.only in (None, "systems"):
        fit_systems(options, recorded)


if __name__ == "__main__":
    main()
