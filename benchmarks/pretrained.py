"""A model from `calibrate --network` beside that network alone: errors, calibration and time.

    python benchmarks/pretrained.py fit SPEECH NETWORK.onnx MODEL
    python benchmarks/pretrained.py errors SPEECH WORK MODEL [--lengths short long] [--hyke FOLDER] [--an4 FOLDER]
    python benchmarks/pretrained.py time SPEECH MODEL

`fit` calibrates on as much of each background reader whom the built-in network never heard as the download gives of a
reader. `errors` keeps its voiceprints in WORK, where they serve every model with the same networks and systems.
"""

import argparse
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from operator import attrgetter
from pathlib import Path

import numpy as np
import soundfile
from conditions import CHANNELS, TrialList, hyke_calls, hyke_trials, trial_lists
from robustness import SECONDS, TREATMENTS
from strangers import an4_groups

import idiophone
from idiophone.augmentation.channels import TELEPHONE_CODECS, through_codec
from idiophone.core.arrays import Arrays, Cache, digest, flatten, grouped
from idiophone.core.network import Network
from idiophone.core.records import Audio, Recording
from idiophone.core.terminal import track
from idiophone.core.workers import thread_map
from idiophone.corpus.protocol import in_turn
from idiophone.io.audio import read_audio
from idiophone.io.corpus import read_corpus
from idiophone.model.explanation import LN_10
from idiophone.model.model import Model
from idiophone.model.scorer import Scorer
from idiophone.model.voiceprint import Voiceprint, voiceprint_from_arrays, voiceprint_to_arrays
from idiophone.systems.compensation import unit_rows
from idiophone.systems.view import View
from idiophone.training.plan import NETWORK
from idiophone.training.public import N_CHAPTERS

SESSION_SECONDS = 70  # about ten utterances
N_TIMED = 12
PROCESSING = ("denoised", "clipped", "half-wave rectified (new)")
HEADINGS = "Trials", "Network alone, EER %", "Its system", "The model", "Cllr / minimum"
HEADINGS += "Strangers who reach 10", "and 100", "True speakers who reach 10"
Side = tuple[tuple[Recording, ...], str]  # recordings to join, and the name of what is done to them


def fit(speech: Path, network: Path, model: Path) -> None:
    unheard = idiophone.load_model().provenance.calibration_speakers
    sides = [row for row in read_corpus(speech / "background.tsv") if row.speaker in unheard]
    rows = [
        replace(row, spans=((0, min(SESSION_SECONDS, soundfile.info(row.path).duration - 0.1)),))
        for row in in_turn(sides, attrgetter("speaker"), N_CHAPTERS)
    ]
    idiophone.calibrate(rows, model, network=network)
    print(f"{len(rows)} sessions took {time.process_time():.0f} s of CPU time")


def by_gsm(samples: np.ndarray) -> np.ndarray:
    return through_codec(0.5 * samples / np.abs(samples).max(), TELEPHONE_CODECS[0], 13_200)


def extracted(model: Model, side: Side, cache: Cache) -> tuple[Voiceprint, np.ndarray] | None:
    """A side's voiceprint in its own band, and the network's own embedding of it."""

    def compute() -> Arrays:
        audios = [read_audio(row) for row in side[0]]
        samples = (TREATMENTS | {"by GSM": by_gsm})[side[1]](
            np.concatenate([audio.samples for audio in audios])
        ).astype(np.float32)
        try:
            analysis = model.analyse(Audio(samples, "speech", audios[0].source_rate, one_talker=True))
        except idiophone.TooLittleSpeech:
            return {}
        view = View(analysis, model.band_for([analysis]))
        voiceprint = replace(model.voiceprint(analysis, bands=[view.band]), model_digest="")
        own = {"sums": model.bands[view.band].systems[NETWORK].system.encoder.own_embedding(view)}
        return flatten({"voiceprint": voiceprint_to_arrays(voiceprint), "own": own})

    found = grouped(cache.get(digest([(row.path, row.spans) for row in side[0]], side[1]), compute))
    return (voiceprint_from_arrays("speech", found["voiceprint"]), found["own"]["sums"]) if found else None


def print_row(model: Model, name: str, pairs: Sequence[tuple[Side, Side]], targets: np.ndarray, cache: Cache) -> None:
    """Trials are left out if a side has too little speech, or if the two sides are in different bands."""
    sides = list(dict.fromkeys(side for pair in pairs for side in pair))
    made = track(thread_map(lambda side: extracted(model, side, cache), sides), name, len(sides))
    found = {side: own for side, own in zip(sides, made, strict=True) if own}
    bands = [own[0].quality.band for own in found.values()]
    band = max(set(bands), key=bands.count)
    found = {side: own for side, own in found.items() if own[0].quality.band == band}
    numbers, (voiceprints, embeddings) = {side: n for n, side in enumerate(found)}, zip(*found.values(), strict=True)
    rows = np.array([[numbers.get(side, -1) for side in pair] for pair in pairs])
    (known, tests), targets = rows[(rows >= 0).all(axis=1)].T, targets[(rows >= 0).all(axis=1)]
    enrolled, places = np.unique(known, return_inverse=True)
    scorer = Scorer(model, [voiceprints[n] for n in enrolled])
    llrs, scores = scorer.log_ratios(voiceprints, (places, tests))
    (evidence,), vectors = scorer.evidence(voiceprints, (places, tests)), unit_rows(np.array(embeddings))
    cells = [
        f"{name} ({len(targets):,})",
        *[""] * 4,
        *(f"{np.mean(llrs[~targets] >= k * LN_10):.1%}" for k in (1, 2)),
        "",
    ]
    if targets.any():
        rivals = np.vecdot(vectors[known], vectors[tests]), evidence.scores[NETWORK][:, 0], scores
        measures = idiophone.measure(llrs, targets)
        cells[1:4] = (f"{100 * idiophone.measure(own, targets).eer:.2f}" for own in rivals)
        cells[4], cells[7] = f"{measures.cllr:.3f} / {measures.min_cllr:.3f}", f"{np.mean(llrs[targets] >= LN_10):.0%}"
    print(f"| {' | '.join(cells)} |", flush=True)


def conditions(options: argparse.Namespace) -> Iterator[tuple[str, list[tuple[Side, Side]], np.ndarray]]:
    def listed(trials: TrialList, done: str = "untouched") -> tuple[list[tuple[Side, Side]], np.ndarray]:
        return [(((known,), done), ((test,), done)) for known, test in trials.pairs], trials.targets

    if options.hyke:
        yield "Hyke", *listed(hyke_trials(hyke_calls(options.hyke)))
    for done, (name, group) in product(("untouched", "by GSM"), an4_groups(options.an4) if options.an4 else ()):
        sides = [[(tuple(Recording(file.stem, file) for file in half), done) for half in own] for own in group]
        pairs = [(one, other) for one in sides for other in sides if one[0] != other[-1]]
        targets = np.array([one is other for one, other in pairs])
        yield f"{name}, {done}", [(one[0], other[-1]) for one, other in pairs], targets
    lists = trial_lists(options.speech, options.work)
    for length in options.lengths:
        for channel in CHANNELS:
            pairs = lists[name := f"{channel}, {length}"].pairs
            if length == "long":  # only the first piece of each side is tested, which halves the time
                firsts = {test.path: test for _, test in reversed(pairs)}
                pairs = [(known, test) for known, test in pairs if firsts[test.path] == test]
            yield name, *listed(TrialList(pairs))
    starts = {known.path: replace(known, spans=((0, SECONDS),)) for known, _ in lists["clean, short"].pairs}.values()
    trials = TrialList([(a, b) for a in starts for b in starts if a.id < b.id and a.sex == b.sex])
    for name in PROCESSING if options.processing else ():
        yield f"Both {name}", *listed(trials, name)


def errors(options: argparse.Namespace) -> None:
    model = idiophone.load_model(options.model)
    cache = Cache(options.work / f"voiceprints-{digest(*(own.onnx for own in model.networks.values()))[:16]}")
    print(f"| {' | '.join(HEADINGS)} |\n" + "|---" * len(HEADINGS) + "|")
    for condition in conditions(options):
        print_row(model, *condition, cache)


def timing(speech: Path, folder: Path) -> None:
    """Score some sides of 30 s from their files, and count the CPU time inside the pretrained network and outside."""
    model, inside, run = idiophone.load_model(folder), [], Network.run

    def timed(network: Network, *arguments):
        started = time.thread_time()
        result = run(network, *arguments)
        inside.append((time.thread_time() - started) * (network is model.networks["pretrained"]))
        return result

    sides = [side for side in read_corpus(speech / "evaluation.tsv") if side.id == side.path.stem][:N_TIMED]
    sides = [replace(side, spans=((0, 30),)) for side in sides]
    trials = idiophone.make_trials(sides).trials
    Network.run = timed
    for name, own in (("the built-in model", None), (folder, model)):
        idiophone.compare(*(side.path.with_name(f"{side.path.name}#end=5") for side in sides[:2]), model=own)
        started, inside[:] = time.process_time(), []
        idiophone.score(sides, trials, model=own)
        total, network = (1000 * spent / (30 * N_TIMED) for spent in (time.process_time() - started, sum(inside)))
        print(f"{name}: {total:.1f} ms for a second of audio, of which the pretrained network takes {network:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    jobs = parser.add_subparsers(dest="job", required=True)
    for job, names in {"fit": "speech network model", "time": "speech model", "errors": "speech work model"}.items():
        own = jobs.add_parser(job)
        for name in names.split() + (["--hyke", "--an4"] if job == "errors" else []):
            own.add_argument(name, type=Path)
    own.add_argument("--lengths", nargs="*", default=["short", "long"])
    own.add_argument("--processing", action="store_true", help="also with both sides processed alike")
    options = parser.parse_args()
    if options.job == "fit":
        fit(options.speech, options.network, options.model)
    elif options.job == "time":
        timing(options.speech, options.model)
    else:
        errors(options)


if __name__ == "__main__":
    main()
