"""The built-in model beside its peers on the evaluation speakers, in every condition, with 95% intervals.

    python benchmarks/accuracy.py ../shared/speech WORK [--network CAM++.onnx [--fused MODEL]] [--no-resemblyzer]

The peers' embeddings are kept in WORK under the hash of their samples, so a second run costs only idiophone's time.
Delete them if a peer's front end changes. `--fused` is a model that `idiophone calibrate --network` made with the same
network.
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np
from conditions import TrialList, trial_lists

import idiophone
from idiophone.core.arrays import Arrays, Cache, digest
from idiophone.core.network import Network
from idiophone.core.records import Audio, Recording
from idiophone.core.terminal import track
from idiophone.core.workers import thread_map
from idiophone.io.audio import read_audios
from idiophone.io.trials import Trials
from idiophone.metrics.intervals import intervals
from idiophone.model.model import Model
from idiophone.systems.base import System
from idiophone.systems.kinds.embedding import UtteranceEmbedding
from idiophone.systems.view import View
from idiophone.training.plan import NETWORK
from idiophone.training.pretrained import with_pretrained


@dataclass(frozen=True, eq=False, kw_only=True)
class Remembered(UtteranceEmbedding):
    """Keyed on what the features are made from, since their own last bits depend on which BLAS kernel runs."""

    cache: Cache

    def represent(self, view: View) -> Arrays:
        heard = view.analysis.samples.tobytes(), view.speech_frames.tobytes(), view.band, self.settings.toolkit
        return self.cache.get(digest(*heard), lambda: UtteranceEmbedding.represent(self, view))


def folder_of(network: Network, work: Path) -> Path:
    return work / f"network-{digest(network.onnx)[:16]}"


def remembered(system: System, work: Path) -> Remembered:
    cache = Cache(folder_of(system.encoder.network, work) / "speech")
    return Remembered(system.settings, system.columns, system.parameters, system.networks, cache=cache)


def load_fused(path: Path, work: Path) -> Model:
    model, bands = idiophone.load_model(path), {}
    for band, own in model.bands.items():
        network = replace(own.systems[NETWORK], system=remembered(own.systems[NETWORK].system, work))
        bands[band] = replace(own, systems={**own.systems, NETWORK: network})
    return replace(model, bands=bands)


def ratios(model: Model, recordings: Sequence[Recording], trials: Trials) -> np.ndarray:
    result = idiophone.score(recordings, trials, model=model)
    for name, cause in result.failures.items():
        print(f"refused, and counted as a ratio of 1: {name}: {cause}")
    return np.nan_to_num(result.scores)


def cosines(embed: Callable[[Audio], np.ndarray], recordings: Sequence[Recording], trials: Trials, cache: Cache):
    def of_audio(audio: Audio) -> np.ndarray:
        return cache.get(digest(audio.samples.tobytes()), lambda: {"embedding": embed(audio)})["embedding"]

    def of_file(pieces: list[Recording]) -> dict[str, np.ndarray]:
        return {each.id: of_audio(audio) for each, audio in zip(pieces, read_audios(pieces), strict=True)}

    files = [list(pieces) for _, pieces in groupby(sorted(recordings, key=lambda r: r.path), lambda r: r.path)]
    found = {k: v for part in track(thread_map(of_file, files), "Embedding", len(files)) for k, v in part.items()}
    known, questioned = (
        np.array([found[name] / max(np.linalg.norm(found[name]), 1e-20) for name in ids])
        for ids in (trials.enrolment_ids, trials.test_ids)
    )
    return (known @ questioned.T)[trials.enrolments, trials.tests]


def resemblyzer() -> Callable[[Audio], np.ndarray]:
    import torch
    from resemblyzer import VoiceEncoder, preprocess_wav

    torch.set_num_threads(1)
    encoder = VoiceEncoder("cpu", verbose=False)
    return lambda audio: np.nan_to_num(encoder.embed_utterance(preprocess_wav(audio.samples)))


def pretrained(path: Path, work: Path) -> tuple[Callable[[Audio], np.ndarray], Cache]:
    """The network's own embedding, on the speech that our recogniser finds, in the recording's own band."""
    model = idiophone.load_model()
    recipe, networks = with_pretrained(model.recipe, path, None)
    choice, model = recipe.systems[NETWORK], replace(model, recipe=recipe)
    encoder = choice.train([], networks).encoder
    network = encoder.network
    width = network.session.get_outputs()[0].shape[-1]

    def embed(audio: Audio) -> np.ndarray:
        try:
            analysis = model.analyse(audio)
        except idiophone.InputError:
            return np.zeros(width, np.float32)
        return encoder.own_embedding(View(analysis, analysis.quality.band))

    return embed, Cache(folder_of(network, work) / "recordings")


def print_tables(lists: dict[str, TrialList], scores: dict[str, np.ndarray], calibrated: Sequence[str]) -> None:
    edges = np.cumsum([0, *(len(each.pairs) for each in lists.values())])
    headings = [*(f"{name} EER %" for name in scores), *(f"{name} Cllr / minimum" for name in calibrated)]
    print("| Trials | " + " | ".join(headings) + " |\n" + "|---" * (len(headings) + 1) + "|")
    for (condition, listed), start, end in zip(lists.items(), edges, edges[1:], strict=False):
        found = {
            k: intervals(v[start:end], listed.targets, *listed.speakers, n_resamples=300) for k, v in scores.items()
        }
        eers = [each["eer"] for each in found.values()]
        cells = [f"{100 * each.estimate:.2f} ({100 * each.lower:.1f}-{100 * each.upper:.1f})" for each in eers]
        cells += [f"{found[name]['cllr'].estimate:.3f} / {found[name]['min_cllr'].estimate:.3f}" for name in calibrated]
        print(f"| {condition} | " + " | ".join(cells) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("speech", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--model", type=Path, help="in place of the built-in one")
    parser.add_argument("--only", default="", help="the lists whose names start with this")
    parser.add_argument("--network", type=Path)
    parser.add_argument("--fused", type=Path)
    parser.add_argument("--no-resemblyzer", action="store_true")
    options = parser.parse_args()
    lists = {k: v for k, v in trial_lists(options.speech, options.work).items() if k.startswith(options.only)}
    recordings, trials = all_trials(lists)
    models = {"idiophone": idiophone.load_model(options.model)}
    if options.fused:
        models["fused"] = load_fused(options.fused, options.work)
    scores = {name: ratios(model, recordings, trials) for name, model in models.items()}
    if not options.no_resemblyzer:
        scores["Resemblyzer"] = cosines(resemblyzer(), recordings, trials, Cache(options.work / "Resemblyzer"))
    if options.network:
        embed, cache = pretrained(options.network, options.work)
        scores[options.network.stem] = cosines(embed, recordings, trials, cache)
    print(f"{len(recordings)} recordings, {len(trials)} trials\n")
    print_tables(lists, scores, list(models))


def all_trials(lists: dict[str, TrialList]) -> tuple[list[Recording], Trials]:
    """Every list as one, so that each recording is analysed once."""
    pairs = [pair for each in lists.values() for pair in each.pairs]
    (known, rows), (questioned, columns) = (
        np.unique([p[side].id for p in pairs], return_inverse=True) for side in (0, 1)
    )
    recordings = {each.id: each for pair in pairs for each in pair}
    return list(recordings.values()), Trials(known.tolist(), questioned.tolist(), rows, columns, None)


if __name__ == "__main__":
    main()
