"""The `align` command."""

from pathlib import Path

from idiophone.cli.common import ModelFolder, Output, raise_failures, refuse_overwriting
from idiophone.core.errors import InputError

MANIFEST_SUFFIXES = (".tsv", ".csv", ".txt")


def align(*audio: str, output: Output, model: ModelFolder = None) -> None:
    """Find the phones in recordings, with no transcript.

    Parameters
    ----------
    audio
        Recordings, or a corpus: a manifest or a folder.
    output
        A `.TextGrid` file for one recording. For any number, a `.ctm` file or a folder of TextGrids.
    """
    from idiophone.formats.corpus import read_corpus
    from idiophone.formats.selection import parse_recording
    from idiophone.jobs.align import align_all

    if not audio:
        raise InputError("align needs a recording")
    recordings = []
    for each in audio:
        is_corpus = Path(each).suffix.lower() in MANIFEST_SUFFIXES or Path(each).is_dir()
        recordings += read_corpus(each) if is_corpus else [parse_recording(each)]
    refuse_overwriting(output, [each.alignment for each in recordings])
    raise_failures(align_all(recordings, output, model=model), len(recordings), "they have no alignment")
