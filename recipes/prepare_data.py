"""List public speech, noises and rooms in the manifests that build_model.py takes.

    python recipes/prepare_data.py DATA BACKGROUND.tsv

DATA holds `LibriSpeech`, `an4`, `noise`, `rooms` and the folders named in READERS, each with its files at any depth.
docs/model-card.md says where they come from. This writes four manifests there: speech.tsv for the networks,
population.tsv for the rest of the model, noises.tsv and rooms.tsv. The `corpus` column names a row's set, and `role` is
"held-out" for the speakers whom the networks must not hear.
"""

import argparse
import csv
import random
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import soundfile
from scipy.io import loadmat

from idiophone.core.records import Recording
from idiophone.io.corpus import AUDIO_SUFFIXES, read_corpus, write_manifest

N_CALIBRATION_READERS_OF_EACH_SEX = 20
WHOLE_SUBSETS = ("dev-clean", "dev-other", "train-clean-5")  # which the calibration readers are drawn from
HELD_OUT_IN_THIRDS = ("common-voice", "speech-commands")
# In the cohort these would take out what their shared words add, and no user's pass-phrase is in the cohort.
FEW_WORDS = ("an4", "speech-commands")
MAX_POPULATION_CLIPS = 24  # of a speaker
MIN_POPULATION_CLIPS = {"speech-commands": 5}  # of a second each
NOT_FREE = ("1-40730-A", "2-96460-A", "pink-noise", "white-noise")  # noises under Sampling+ or share-alike licences


def common_voice(folder: Path) -> Iterator[Recording]:
    """The clips that no listener rejected. Only English ones keep their text."""
    clips = {path.name: path for path in sorted(folder.rglob("*.mp3"))}
    for table in sorted([*folder.rglob("validated.tsv"), *folder.rglob("other.tsv")]):
        with table.open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE):
                if path := clips.get(row["path"]):
                    columns = {"language": path.stem.removeprefix("common_voice_").rpartition("_")[0]}
                    text = row["sentence"] if columns["language"] == "en" else None
                    sex = row["gender"][0] if row["gender"].startswith(("female", "male")) else None
                    yield Recording(path.stem, path, row["client_id"][:16], "1", sex, text=text, columns=columns)


def speech_commands(folder: Path) -> Iterator[Recording]:
    for path in sorted(folder.rglob("*_nohash_*.wav")):
        if name := re.match(r"(?:([a-z]+)_)?([0-9a-f]{8})_nohash_(\d+)", path.name):
            word = name[1] or path.parent.name
            yield Recording(f"{name[2]}-{word}-{name[3]}", path, name[2], "1", text=word)


def arabic_commands(folder: Path) -> Iterator[Recording]:
    for path in sorted(folder.rglob("*_NO_*.wav")):
        yield Recording(f"{path.stem}-{path.parent.name.replace(' ', '-')}", path, path.name[:8], "1")


def speechocean(folder: Path) -> Iterator[Recording]:
    def table(name: str) -> dict[str, str]:
        return dict(line.split(None, 1) for path in folder.glob(f"*/{name}") for line in path.read_text().splitlines())

    texts, sexes = table("text"), table("spk2gender")
    for path in sorted(folder.rglob("*.WAV")):
        speaker = path.parent.name.removeprefix("SPEAKER")
        yield Recording(path.stem, path, speaker, "1", sexes.get(speaker), text=texts.get(path.stem))


def an4(folder: Path) -> Iterator[Recording]:
    for path in sorted(folder.glob("wav/*/*/*.wav")):
        yield labelled(
            Recording(f"an4/{path.stem}", path, f"an4/{path.parent.name}", "1", path.parent.name[0]), "an4", True
        )


READERS = {
    "common-voice": common_voice,
    "speech-commands": speech_commands,
    "arabic-commands": arabic_commands,
    "speechocean762": speechocean,
}


def calibration_readers(recordings: list[Recording]) -> set[str | None]:
    """Choose LibriSpeech readers with several sessions, whom the networks never hear, to calibrate the model."""
    utterances = Counter((row.sex, row.speaker, row.session) for row in recordings)
    sessions = Counter((sex, speaker) for (sex, speaker, _), count in utterances.items() if count >= 8)
    chosen = set()
    for wanted in "fm":
        candidates = sorted(speaker for (sex, speaker), count in sessions.items() if sex == wanted and count > 1)
        chosen.update(random.Random(0).sample(candidates, min(len(candidates), N_CALIBRATION_READERS_OF_EACH_SEX)))
    return chosen


def labelled(recording: Recording, corpus: str, held_out: bool) -> Recording:
    return replace(
        recording, columns={**recording.columns, "corpus": corpus, "role": "held-out" if held_out else "training"}
    )


def librispeech(folder: Path, background: Path) -> Iterator[Recording]:
    """The folder's utterances, and the sessions of `background` that it lacks. Readers keep their own names."""
    recordings = read_corpus(folder)
    held_out = calibration_readers([row for row in recordings if set(WHOLE_SUBSETS) & set(row.path.parts)])
    sessions = {(row.speaker, row.session) for row in recordings}
    recordings += [row for row in read_corpus(background) if (row.speaker, row.session) not in sessions]
    return (labelled(row, "librispeech", row.speaker in held_out) for row in recordings)


def other_set(corpus: str, folder: Path) -> Iterator[Recording]:
    """One set's recordings, each once. A hash of the name holds a speaker out, so more files never move anyone."""
    for row in {row.id: row for row in READERS[corpus](folder)}.values():
        held_out = corpus in HELD_OUT_IN_THIRDS and zlib.crc32(row.speaker.encode()) % 3 == 0
        yield labelled(replace(row, id=f"{corpus}/{row.id}", speaker=f"{corpus}/{row.speaker}"), corpus, held_out)


def population(speech: list[Recording], background: Path) -> Iterator[Recording]:
    """LibriSpeech's sessions, and a few clips of the other speakers. Of the largest sets, only the held-out ones."""
    yield from (replace(row, columns={"corpus": "librispeech"}) for row in read_corpus(background))
    speakers = defaultdict(list)
    for row in speech:
        corpus = row.columns["corpus"]
        if corpus != "librispeech" and (corpus not in HELD_OUT_IN_THIRDS or row.columns["role"] == "held-out"):
            speakers[corpus, row.speaker].append(row)
    for (corpus, _), rows in speakers.items():
        if len(rows) >= MIN_POPULATION_CLIPS.get(corpus, 1):
            use = {"use": "calibration"} if corpus in FEW_WORDS else {}
            chosen = random.Random(0).sample(rows, min(len(rows), MAX_POPULATION_CLIPS))
            yield from (replace(row, columns=row.columns | use) for row in chosen)


def noises(folder: Path) -> list[Recording]:
    """Noises and music, each once though it may be there in two formats."""
    paths = {path.stem: path for path in sorted(folder.rglob("*")) if path.suffix in AUDIO_SUFFIXES}
    return [Recording(name, path) for name, path in paths.items() if name not in NOT_FREE]


def rooms(folder: Path) -> Iterator[Recording]:
    """The responses of the Aachen database, which are saved again as WAV files beside their MATLAB ones."""
    for path in sorted(folder.rglob("air_*.mat")):
        saved = loadmat(path, simplify_cells=True)
        response = saved["h_air"] / abs(saved["h_air"]).max() / 2
        soundfile.write(path.with_suffix(".wav"), response, int(saved["air_info"]["fs"]), "FLOAT")
        yield Recording(path.stem, path.with_suffix(".wav"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("background", type=Path)
    options = parser.parse_args()
    data = options.data
    speech = list(librispeech(data / "LibriSpeech", options.background))
    for corpus in READERS:
        speech += other_set(corpus, data / corpus)
    write_manifest(speech, data / "speech.tsv")
    write_manifest(population([*speech, *an4(data / "an4")], options.background), data / "population.tsv")
    write_manifest(noises(data / "noise"), data / "noises.tsv")
    write_manifest(rooms(data / "rooms"), data / "rooms.tsv")
    speakers = {row.speaker: (row.columns["corpus"], row.columns["role"]) for row in speech}
    for (corpus, role), count in Counter(speakers.values()).items():
        print(f"{corpus}: {count} {role} speakers")


if __name__ == "__main__":
    main()
