"""Do ratios stay honest among people unlike the model's, who also share a set-up or their words?

    python benchmarks/strangers.py AN4 [--model DIR]

The built-in model is calibrated on AN4, so give a model that was built without it.
AN4 is a clone of cmusphinx/an4. Each speaker there has one session, so
the same-speaker trials are easy, and what counts is the different-speaker ones.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import idiophone
from idiophone.augmentation.channels import TELEPHONE_CODECS, through_codec
from idiophone.backend.normalisation import all_pairs
from idiophone.core.records import Audio
from idiophone.core.workers import thread_map
from idiophone.io.audio import read_audio
from idiophone.model.model import Model
from idiophone.model.scorer import Scorer
from idiophone.model.voiceprint import Voiceprint

PASS_PHRASE = "<s> P I T T S B U R G H </s>"
CHANNELS = {"": (False, False), ", by GSM": (True, True)}  # which sides are calls
Group = list[list[list[Path]]]  # for each speaker, the files of each side


def halves(folders: list[Path]) -> Group:
    return [[files[::2], files[1::2]] for files in (sorted(folder.iterdir()) for folder in folders)]


def an4_groups(root: Path) -> Iterator[tuple[str, Group]]:
    for sex, people in (("m", "men"), ("f", "women")):
        yield f"AN4 {people}, spelling and counting", halves(sorted(root.glob(f"wav/*/{sex}*")))
    lines = (root / "etc/an4_train.transcription").read_text().splitlines()
    names = [line.partition("(")[2].strip(") ") for line in lines if line.startswith(PASS_PHRASE)]
    files = {name.split("-")[1]: next(root.glob(f"wav/*/*/{name}.*")) for name in names}
    yield "AN4 men, one pass-phrase of 3 s", [[[file]] for speaker, file in files.items() if speaker[0] == "m"]


def print_row(model: Model, name: str, group: Group, channel: str) -> None:
    def voiceprint(files: list[Path], by_telephone: bool) -> Voiceprint:
        samples = np.concatenate([read_audio(each).samples for each in files])
        if by_telephone:
            samples = through_codec(0.5 * samples / np.abs(samples).max(), TELEPHONE_CODECS[0], 13_200)
        return model.voiceprint(model.analyse(Audio(samples, str(files[0]))), doubts=[])

    found = list(thread_map(lambda sides: [*map(voiceprint, sides, CHANNELS[channel])], group))
    pairs = all_pairs(len(found), len(found))
    ratios = Scorer(model, [each[0] for each in found]).log_ratios([each[-1] for each in found], pairs)[0]
    different, same = ratios[pairs[0] != pairs[1]], ratios[pairs[0] == pairs[1]]
    cells = [f"{np.mean(different >= np.log(k)):.1%}" for k in (10, 100)] + ["", ""]
    if len(group[0]) > 1:
        cells[2:] = f"{np.mean(same >= np.log(10)):.0%}", f"{idiophone.measure(ratios, np.equal(*pairs)).cllr:.2f}"
    print(f"| {name}{channel} | {len(found)} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("an4", "--model"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    model, an4 = idiophone.load_model(options.model), list(an4_groups(options.an4))
    print(
        "| Speakers | Number | Strangers who reach 10 | and 100 | Same speaker reaches 10 | Cllr |\n" + "|---" * 6 + "|"
    )
    for channel in CHANNELS:
        for name, group in an4:
            print_row(model, name, group, channel)


if __name__ == "__main__":
    main()
