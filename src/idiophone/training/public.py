"""What `calibrate --network NAME` downloads: the networks that have short names, and a population to calibrate on."""

import os
import re
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

from idiophone.core.files import writing
from idiophone.core.records import Recording
from idiophone.core.terminal import cleaning_up, tell
from idiophone.corpus.protocol import in_turn
from idiophone.io.corpus import read_corpus
from idiophone.io.download import download


@dataclass(frozen=True)
class PublicNetwork:
    """One of WeSpeaker's own ONNX files on Hugging Face."""

    repository: str
    revision: str
    file: str
    sha256: str
    licence: str

    def fetch(self) -> Path:
        host = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
        tell(f"The network is {self.file} from {self.repository}, under {self.licence}")
        return download(f"{host}/{self.repository}/resolve/{self.revision}/{quote(self.file)}", self.file, self.sha256)


NETWORKS = {
    "resnet34": PublicNetwork(
        "Wespeaker/wespeaker-voxceleb-resnet34-LM",
        "f0c48c298fd835726c27956a5d617bad7115627e",
        "voxceleb_resnet34_LM.onnx",
        "7bb2f06e9df17cdf1ef14ee8a15ab08ed28e8d0ef5054ee135741560df2ec068",
        "CC BY 4.0",
    ),
    "campplus": PublicNetwork(
        "Wespeaker/wespeaker-voxceleb-campplus-LM",
        "c5e01c6fcffcce160861e7e79782828320192b5c",
        "voxceleb_CAM++_LM.onnx",
        "1068e4ac3a76bb9c769e6816ef30bf89363f6e966f1d938210cb8ed4038f8e93",
        "Apache 2.0 by its model card, and CC BY 4.0 by WeSpeaker's documentation",
    ),
    "ecapa512": PublicNetwork(
        "Wespeaker/wespeaker-ecapa-tdnn512-LM",
        "a2f3dcb1c8702caccc7a55ceb57f5e8d1842112b",
        "voxceleb_ECAPA512_LM.onnx",
        "d71b85d9b48058ef68004f04f1b78acebefb9dfcf542e19b976a12a5ad1f10b0",
        "CC BY 4.0",
    ),
}

# The small parts of LibriSpeech whose readers no network here has heard.
POPULATION = "LibriSpeech test-clean and test-other"
ARCHIVES = {
    "test-clean.tar.gz": "39fde525e59672dc6d1551919b1478f724438a95aa55f874b576be21967e6c23",
    "test-other.tar.gz": "d09c181bba5cf717b3dee7d4d592af11a3ee3a09e08ae025c5506f6ebe961c29",
}
N_CHAPTERS, N_UTTERANCES = 2, 10  # the first of each reader and of each chapter, which bounds the time
_MEMBER = re.compile(r"LibriSpeech/(SPEAKERS\.TXT|[a-z-]+/\d+/\d+/\d+-\d+-(\d+)\.flac)")


@contextmanager
def public_population() -> Iterator[list[Recording]]:
    """Download the population if it is not cached, and yield its recordings, which last until the block ends."""
    host = os.environ.get("IDIOPHONE_OPENSLR", "https://www.openslr.org").rstrip("/")
    tell(f"The population is {POPULATION} (675 MB), by Panayotov, Chen, Povey and Khudanpur, under CC BY 4.0")
    archives = [download(f"{host}/resources/12/{name}", name, sha256) for name, sha256 in ARCHIVES.items()]
    scratch = TemporaryDirectory()
    with cleaning_up(scratch.cleanup):
        for archive in archives:
            _unpack(archive, Path(scratch.name))
        rows = read_corpus(scratch.name)
        chapters = in_turn({row.session: row for row in rows}.values(), attrgetter("speaker"), N_CHAPTERS)
        yield [row for row in rows if row.session in {chapter.session for chapter in chapters}]


def _unpack(archive: Path, folder: Path) -> None:
    """Write out the table of speakers and each chapter's first utterances."""
    with writing(folder), tarfile.open(archive, "r|gz") as members:
        for member in members:
            found = _MEMBER.fullmatch(member.name)
            if found and int(found[2] or 0) < N_UTTERANCES and (content := members.extractfile(member)):
                (path := folder / found[1]).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.read())
