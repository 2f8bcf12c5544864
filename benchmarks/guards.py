"""What should get no ratio, or no high one: two talkers, music, and strangers who share a microphone.

    python benchmarks/guards.py ../shared/speech WORK [--music FOLDER] [--strangers FOLDER]

`--strangers` is a folder of speaker folders from a corpus that nothing in the model was trained on. How often one
talker is refused wrongly is in the output of accuracy.py.
"""

import argparse
from itertools import groupby
from pathlib import Path

import numpy as np
from conditions import CHANNELS, degraded

import idiophone
from idiophone.backend.normalisation import all_pairs
from idiophone.core.parallel import thread_map
from idiophone.core.recording import Audio
from idiophone.formats.audio import read_audio
from idiophone.formats.corpus import read_corpus
from idiophone.model.lineup import Lineup
from idiophone.model.voiceprint import Voiceprint

N_MIXTURES = 80
MODEL = idiophone.load_model()


def voiceprint(samples: np.ndarray) -> Voiceprint | None:
    try:
        return MODEL.voiceprint(MODEL.analyse(Audio(samples, "clip")))
    except idiophone.InputError:
        return None


def two_talkers(speech: Path, work: Path) -> None:
    rng = np.random.default_rng(0)
    for channel in CHANNELS:
        pieces = [each for each in read_corpus(degraded(speech, work, channel) / "evaluation.tsv") if "-e20" in each.id]
        drawn = ([pieces[index] for index in rng.integers(len(pieces), size=2)] for _ in range(N_MIXTURES))
        pairs = [(a, b) for a, b in drawn if a.speaker != b.speaker]
        found = thread_map(lambda p: voiceprint(np.concatenate([read_audio(r).samples[:160_000] for r in p])), pairs)
        refused, same_sex = np.array([each is None for each in found]), np.array([a.sex == b.sex for a, b in pairs])
        counts = [f"{refused[rows].sum()} of {rows.sum()}" for rows in (same_sex, ~same_sex)]
        print(f"two talkers of 10 s each, {channel}: refused {counts[0]} of one sex, and {counts[1]} of two")


def music(folder: Path) -> None:
    refused = []
    for path in sorted(folder.iterdir()):
        samples = read_audio(f"{path}#channel=1").samples
        starts = range(720_000, min(len(samples) - 320_000, 1_680_000), 320_000)
        refused += [voiceprint(samples[start : start + 320_000]) is None for start in starts]
    print(f"music, in clips of 20 s: refused {sum(refused)} of {len(refused)}")


def strangers(folder: Path) -> None:
    """The first half of each speaker's files against the second half of everyone's."""
    halves = []
    for _, group in groupby(read_corpus(folder), lambda each: each.speaker):
        sounds = [read_audio(each).samples for each in group]
        halves.append([voiceprint(np.concatenate(part)) for part in (sounds[::2], sounds[1::2])])
    known, questioned = zip(*(pair for pair in halves if None not in pair), strict=True)
    pairs = all_pairs(len(known), len(known))
    ratios, same = Lineup(MODEL, known).log_ratios(questioned, pairs)[0], pairs[0] == pairs[1]
    rates = ", ".join(f"{np.mean(ratios[~same] >= np.log(k)):.2%} reach {k}" for k in (1, 10, 100, 1000))
    measures = idiophone.measure(ratios, same)
    print(f"{len(known)} strangers ({len(halves) - len(known)} refused): of different-speaker ratios, {rates}")
    print(f"EER {measures.eer:.2%}, Cllr {measures.cllr:.3f}, minimum {measures.min_cllr:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("speech", "work", "--music", "--strangers"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    if options.strangers:
        strangers(options.strangers)
    if options.music:
        music(options.music)
    two_talkers(options.speech, options.work)


if __name__ == "__main__":
    main()
