"""The commands for single recordings: `compare`, `case`, `repeat`, `describe` and `align`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from idiophone.cli.common import ModelFolder, Output, raise_failures, show, warn
from idiophone.core.errors import InputError

if TYPE_CHECKING:
    from idiophone.core.records import Recording

DOES_NOT_MATCH = 1

MANIFEST_SUFFIXES = (".tsv", ".csv", ".txt")


def compare(
    *recordings: str,
    model: ModelFolder = None,
    json: bool = False,
    report: Path | None = None,
    no_audio: bool = False,
    textgrid: Path | None = None,
) -> None:
    """Compare a known voice with a questioned one: compare KNOWN... QUESTIONED.

    Parameters
    ----------
    recordings
        One or more recordings of the known speaker, then the questioned one. Choose a part of a file with a suffix,
        as in `call.wav#channel=2` or `memo.m4a#start=10,end=40`.
    json
        Print JSON.
    report
        Write an HTML page that explains the result. It contains clips of the recordings.
    no_audio
        Leave the clips and their spectrograms out of the page.
    textgrid
        Write what each phone token of the questioned recording adds, as a Praat TextGrid.
    """
    from idiophone.api.compare import compare

    if len(recordings) < 2:
        raise InputError("compare needs a known recording and a questioned one")
    result = compare(
        list(recordings[:-1]), recordings[-1], model=model, report=report, audio=not no_audio, textgrid=textgrid
    )
    warn(result.warnings)
    show(result.to_json() if json else result)


def case(file: Path, /, *, output: Output, json: bool = False, no_audio: bool = False) -> None:
    """Take a case file through calibration, validation and comparison, to one report.

    Parameters
    ----------
    file
        The case, in TOML: its number, examiner, date, propositions, population and recordings.
    output
        The report, an HTML page that a browser prints as a PDF. It contains clips of the recordings.
    json
        Print JSON.
    no_audio
        Leave the clips and their spectrograms out of the page.
    """
    from idiophone.api.case import case

    result = case(file, output, audio=not no_audio)
    warn(result.warnings)
    show(result.to_json() if json else result)


def describe(
    audio: str,
    /,
    *,
    json: bool = False,
    report: Path | None = None,
    model: ModelFolder = None,
    f0_floor: float = 75.0,
    f0_ceiling: float = 600.0,
    formant_ceiling: float | None = None,
) -> None:
    """Measure a voice's F0, formants, articulation rate and long-term spectrum. None of these enters a ratio.

    Parameters
    ----------
    audio
        A recording of one talker, or one that is selected as in `call.wav#talker=2`.
    json
        Print JSON.
    report
        Write an HTML page of charts. With a calibrated model, they show its population too.
    f0_floor
        The lowest F0 to look for, in Hz.
    f0_ceiling
        The highest F0 to look for, in Hz.
    formant_ceiling
        The frequency in Hz under which formants are looked for. Without it, it follows the band and the F0.
    """
    from idiophone.api.describe import describe

    result = describe(
        audio, model=model, report=report, f0_floor=f0_floor, f0_ceiling=f0_ceiling, formant_ceiling=formant_ceiling
    )
    show(result.to_json() if json else result)


def repeat(page: Path, /, *, search: tuple[str, ...] = (), model: Path | None = None, json: bool = False) -> None:
    """Repeat the work in a page from `compare`, `case` or `validate`, and exit with 1 unless it matches.

    Parameters
    ----------
    page
        The page.
    search
        A folder in which to look for files or a model that have moved or been renamed. It may be given again.
    model
        A model folder. Without it, the model that the page records is looked for.
    json
        Print JSON.
    """
    from idiophone.api.repeat import repeat

    result = repeat(page, search=search, model=model)
    warn(result.warnings)
    show(result.to_json() if json else result)
    if not result.matches:
        sys.exit(DOES_NOT_MATCH)


def align(
    *audio: str,
    output: Output,
    model: ModelFolder = None,
    transcript: Path | None = None,
    transcripts: bool = False,
    words: bool = False,
) -> None:
    """Find the phones in recordings, with or without a transcript.

    Parameters
    ----------
    audio
        Recordings, or a corpus: a manifest or a folder.
    output
        A `.TextGrid` file for one recording. For any number, a `.ctm` file or a folder of TextGrids.
    transcript
        A text file of what is said in the one recording. Like the next two, it needs English and the sphinx extra.
    transcripts
        Force each recording on its `text` in the manifest, or else on the `.txt` or `.lab` file of its name.
    words
        Recognise the words, and align those.
    """
    from idiophone.api.align import align_all
    from idiophone.io.corpus import read_corpus
    from idiophone.io.selection import parse_recording

    if not audio:
        raise InputError("align needs a recording")
    recordings = []
    for argument in audio:
        is_corpus = Path(argument).suffix.lower() in MANIFEST_SUFFIXES or Path(argument).is_dir()
        recordings += read_corpus(argument) if is_corpus else [parse_recording(argument)]
    if transcript is not None:
        if len(recordings) > 1:
            raise InputError("--transcript is for one recording; for several, use --transcripts")
        recordings = [_with_transcript(recordings[0], transcript)]
    elif transcripts:
        recordings = [_with_text_beside(recording) for recording in recordings]
    failures, warnings = align_all(
        recordings, output, model=model, transcripts=transcripts or bool(transcript), words=words
    )
    warn(warnings)
    raise_failures(failures, len(recordings), "they have no alignment")


def _with_transcript(recording: "Recording", path: Path) -> "Recording":
    from idiophone.io.text import read_text

    return replace(recording, text=read_text(path), described_by=(*recording.described_by, path))


def _with_text_beside(recording: "Recording") -> "Recording":
    if recording.text is None:
        for path in (recording.path.with_suffix(suffix) for suffix in (".txt", ".lab")):
            if path.is_file():
                return _with_transcript(recording, path)
    return recording
