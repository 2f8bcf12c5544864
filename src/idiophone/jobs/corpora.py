"""The ways in which a caller may hand over a corpus."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from idiophone.core.files import PathLike
from idiophone.core.recording import Recording
from idiophone.formats.corpus import read_corpus


def read_recordings(corpus: PathLike | Sequence[Recording]) -> tuple[str, list[Recording]]:
    """What messages call a corpus, and its recordings."""
    if isinstance(corpus, Sequence) and not isinstance(corpus, str):
        return "the corpus", list(corpus)
    return str(corpus), read_corpus(corpus)


def files_of(recordings: Iterable[Recording]) -> Iterator[Path]:
    return (path for each in recordings for path in (each.path, each.alignment) if path is not None)
