"""Corpora: manifests, Kaldi data folders, LibriSpeech, and folders of speaker folders.

Commands in Kaldi's wav.scp are read for the file and channel that they name, and never run.
"""

import math
import os
import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from idiophone.core.errors import InputError
from idiophone.core.files import PathLike
from idiophone.core.records import Recording
from idiophone.io.decoding import RAW_FORMATS
from idiophone.io.selection import (
    exists,
    format_seconds,
    parse_channel,
    parse_sex,
    parse_span,
    recording_from_fields,
    resolve_path,
)
from idiophone.io.table import read_table, write_table
from idiophone.io.text import fold_name, located, numbered_lines, parse_seconds, quoted, read_text

AUDIO_SUFFIXES = frozenset(
    ".3gp .3gpp .aac .aif .aifc .aiff .amr .au .avi .awb .caf .flac .flv .m4a .m4b .mka .mkv .mov .mp2 .mp3 .mp4 .nist "  # noqa: SIM905
    ".oga .ogg .opus .sph .spx .w64 .wav .webm .wma .wmv .wv .wv1 .wv2".split()
).union(RAW_FORMATS)

_MANIFEST_COLUMNS = {
    "id": ("utteranceid", "uttid", "utterance", "utt", "segmentid", "recordingid", "fileid"),
    "path": ("filepath", "audiopath", "audiofilepath", "wavpath", "file", "filename", "audiofile", "audio", "wav"),
    "speaker": ("speakerid", "spkid", "spk", "subjectid", "talker"),
    "session": ("sessionid",),
    "sex": ("gender",),
    "channel": (),
    "start": ("starttime", "begin", "offset"),
    "end": ("endtime", "stop"),
    "spans": (),
    "text": ("transcript", "transcription", "sentence"),
    "alignment": (),
    "tier": (),
    "model": ("modelid",),
    "channel_type": (),
}
_KEYWORD_COLUMNS = ("role", "use", "channel_type")  # whose letter case means nothing

T = TypeVar("T")
_KALDI_TABLES = ("wav.scp", "segments", "utt2spk", "spk2utt", "spk2gender", "text", "utt2uniq")

# Each command that only decodes or converts, with its arguments joined by NUL. Effects such as speed match nothing.
_FILE = r"(?P<file>[^\0-][^\0]*|-)"
_SOX_OPTIONS = r"(?:(?:-[trbec]|--(?:type|rate|bits|encoding|channels)) [\w.-]+ |-(?:[trbec][\w.-]+|[GRDqsLV]\d?) )*"
_SCP_COMMANDS = {
    "cat": _FILE,
    "flac": rf"(?:-[cdsf]+ |--(?:decode|stdout|silent|totally-silent) )*{_FILE}",
    "sph2pipe": rf"(?:-f (?:wav|rif) |-[pua] |-c ?(?P<channel>[12]) |-t (?P<start>[\d.]*):(?P<end>[\d.]*) )*{_FILE}",
    "sox": rf"{_SOX_OPTIONS}{_FILE} {_SOX_OPTIONS}-"
    r"(?: remix (?P<channel>\d+)| rate(?: -[qlmhv])? \w+| channels 1| dither)*",
    "ffmpeg": rf"(?:-(?:v|loglevel) \w+ |-(?:nostdin|hide_banner|y) )*-i {_FILE} "
    r"(?:-(?:ar|ac|f|acodec|c:a|ab|v|loglevel) \w+ |-vn )*(?:-|pipe:1?)",
}


def read_corpus(path: PathLike) -> list[Recording]:
    """List a corpus's recordings, which have distinct ids. No audio is opened, so a bad file fails only its own row."""
    path = Path(path)
    if not os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises for a name that is too long
        recordings = (
            _read_kaldi_folder(path.parent) if path.name == "wav.scp" and path.exists() else _read_manifest(path)
        )
    elif (path / "wav.scp").is_file():
        recordings = _read_kaldi_folder(path)
    else:
        files = list(_audio_files(path))
        utterances = [file for file in files if _is_librispeech(file.absolute())]
        recordings = (
            _read_librispeech(utterances) if len(utterances) > 0.9 * len(files) else _read_speaker_folders(path, files)
        )
    if not recordings:
        raise InputError(f"{path}: holds no recordings")
    return recordings


def _audio_files(root: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot be read: {error.strerror}")

    seen = set()
    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:  # a link back to a folder above
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__MACOSX")))
        files = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        yield from (file for file in files if file.suffix.lower() in AUDIO_SUFFIXES)


def _is_librispeech(file: Path) -> bool:
    name = re.fullmatch(r"(\d+)-(\d+)-\d+", file.stem)
    return name is not None and name.groups() == file.parts[-3:-1]


def _read_librispeech(files: list[Path]) -> list[Recording]:
    chapters = {file.absolute().parent for file in files}
    sexes: dict[str, str] = {}
    texts: dict[str, str] = {}
    places = {folder / "SPEAKERS.TXT" for chapter in chapters for folder in chapter.parents[:3]}
    tables = list(filter(Path.is_file, places))
    transcripts = {chapter: chapter / f"{chapter.parent.name}-{chapter.name}.trans.txt" for chapter in chapters}
    for table in tables:
        sexes |= dict(re.findall(r"(?m)^(\d+) *\| *([FM]) *\|", read_text(table)))
    for transcript in filter(Path.is_file, transcripts.values()):
        texts |= dict(line.partition(" ")[::2] for _, line in numbered_lines(read_text(transcript)))
    recordings: dict[str, Recording] = {}
    for file in files:
        speaker, session, _ = file.stem.split("-")
        sex = sexes.get(speaker, "").lower() or None
        text, described_by = texts.get(file.stem), (*tables, transcripts[file.absolute().parent])
        recording = Recording(file.stem, file, speaker, session, sex, text=text, described_by=described_by)
        # An utterance can be there twice: as FLAC and as WAV, or in a subset and in the set it was drawn from.
        recordings.setdefault(file.stem, recording)
    return list(recordings.values())


def _read_speaker_folders(root: Path, files: list[Path]) -> list[Recording]:
    """Read `speaker/[session/]file`. An id is that path, less its extension unless two files differ only in that."""
    names = [file.relative_to(root) for file in files]
    uses = Counter(name.with_suffix("") for name in names)
    return [
        Recording(
            id=(name if uses[name.with_suffix("")] > 1 else name.with_suffix("")).as_posix(),
            path=root / name,
            speaker=name.parts[0] if len(name.parts) > 1 else None,
            session=name.parts[1] if len(name.parts) > 2 else name.stem,
        )
        for name in names
    ]


def metadata_warnings(recordings: Sequence[Recording]) -> list[str]:
    """Warn of what trials must assume where a corpus names no sessions or no sexes."""
    sentences = []
    files = {recording.path for recording in recordings}
    # Folders and Kaldi name a session after its file if they have nothing else.
    unnamed = all(recording.session in (None, recording.id, recording.path.stem) for recording in recordings)
    if unnamed and len(files) > len({recording.speaker for recording in recordings}):
        sentences.append(
            "No sessions are named, so each file is taken as another occasion. If one occasion made several files, "
            "same-speaker trials are too easy: list them in a manifest with a session column."
        )
    if not any(recording.sex for recording in recordings):
        sentences.append(
            "No sexes are given, so different-speaker trials may cross them, which makes those too easy: list the "
            "recordings in a manifest with a sex column."
        )
    return sentences


def _read_manifest(path: PathLike) -> list[Recording]:
    """Read a CSV or TSV table with the columns id and path. Paths are relative to the table's folder."""
    rows = read_table(path, _MANIFEST_COLUMNS, ("id", "path"))
    _check_decimal_marks(path, rows)
    folder, described_by = Path(path).parent, (Path(path),)
    lines: dict[str, int] = {}
    recordings, spellings = [], _Spellings()
    for number, fields in rows:
        with located(path, number):
            for column in ("id", "path"):
                if column not in fields:
                    raise InputError(f"the {column} is empty")
            if lines.setdefault(fields["id"], number) != number:
                raise InputError(f"the id {quoted(fields['id'])} is already on line {lines[fields['id']]}")
            if "start" in fields and "duration" in fields and "end" not in fields:
                end = parse_seconds(fields["start"], "start") + parse_seconds(fields["duration"], "duration")
                fields["end"] = format_seconds(end)
            fields |= {column: fields[column].lower() for column in _KEYWORD_COLUMNS if column in fields}
            if "speaker" in fields:
                fields["speaker"] = spellings.canonical("speaker", fields["speaker"], number)
            if "session" in fields:
                fields["session"] = spellings.canonical("session", fields["session"], number, fields.get("speaker"))
            recordings.append(recording_from_fields(fields, folder, described_by))
    return recordings


class _Spellings:
    """Catches a name typed in two ways, which would split one speaker, or one session, in two."""

    def __init__(self) -> None:
        self._first: dict[tuple[str, str | None, str], tuple[str, str, int]] = {}

    def canonical(self, column: str, name: str, line: int, speaker: str | None = None) -> str:
        """Return the name's first spelling if only blanks or the coding of accents differ. Refuse other capitals."""
        looks = unicodedata.normalize("NFC", " ".join(name.split()))
        first, first_looks, first_line = self._first.setdefault(
            (column, speaker, fold_name(looks)), (name, looks, line)
        )
        if looks != first_looks:
            raise InputError(
                f"the {column} {quoted(name)} differs only in capitals from {quoted(first)} on line {first_line}; "
                "write them alike if they are one, and less alike if they are two"
            )
        return first


def _check_decimal_marks(path: PathLike, rows: list[tuple[int, dict[str, str]]]) -> None:
    """Refuse a time such as "1,234" beside times with a decimal point, since its comma may mark thousands."""
    times = [(number, fields[key]) for number, fields in rows for key in ("start", "end") if key in fields]
    if any("." in time for _, time in times):
        for number, time in times:
            if re.fullmatch(r"[1-9]\d{0,2},\d{3}", time):
                raise InputError(
                    f"{path}, line {number}: {time} is ambiguous beside times with a point; drop the comma"
                )


def write_manifest(recordings: Iterable[Recording], path: PathLike) -> None:
    """Write a manifest that reads back as the same recordings: CSV if the name ends in .csv, else TSV."""
    folder = Path(path).absolute().parent
    rows = [_manifest_fields(recording, folder) for recording in recordings]
    used = dict.fromkeys(["id", "path", *(column for row in rows for column, value in row.items() if value)])
    columns = [column for column in _MANIFEST_COLUMNS | used if column in used]
    separator = "," if Path(path).suffix.lower() == ".csv" else "\t"
    write_table(path, [columns, *([row.get(column) or "" for column in columns] for row in rows)], separator)


def _manifest_fields(recording: Recording, folder: Path) -> dict[str, str | None]:
    fields = {
        **recording.columns,
        **{name: getattr(recording, name) for name in ("id", "speaker", "session", "sex", "text", "tier")},
        "path": _written_path(recording.path, folder),
        "alignment": _written_path(recording.alignment, folder) if recording.alignment else None,
        "channel": str(recording.channel or ""),
    }
    if len(recording.spans) > 1:
        fields["spans"] = " ".join("-".join(map(format_seconds, span)) for span in recording.spans)
    elif recording.spans:
        ((start, end),) = recording.spans
        fields |= {"start": format_seconds(start), "end": None if end == math.inf else format_seconds(end)}
    return fields


def _written_path(path: PathLike, folder: Path) -> str:
    """Make a path relative if it is under the manifest's folder, so that they can move together, or else absolute."""
    whole = Path(path).absolute()
    return whole.relative_to(folder).as_posix() if whole.is_relative_to(folder) else os.fspath(whole)


def _read_kaldi_folder(folder: Path) -> list[Recording]:
    """Read the utterances of wav.scp and segments, with utt2spk, spk2gender, text and utt2uniq where they exist."""
    files = _read_kaldi_table(folder / "wav.scp", lambda entry: _parse_scp_entry(entry, folder))
    utterances = {name: replace(file, session=name) for name, file in files.items()}
    if (folder / "segments").exists():
        utterances = _read_kaldi_table(folder / "segments", lambda entry: _parse_segment(entry, files))
    speakers = _read_kaldi_table(folder / "utt2spk", _one_word)
    if not speakers:
        listed = _read_kaldi_table(folder / "spk2utt", str.split)
        speakers = {utterance: speaker for speaker, names in listed.items() for utterance in names}
    sexes, texts = _read_kaldi_table(folder / "spk2gender", parse_sex), _read_kaldi_table(folder / "text", str)
    originals = _read_kaldi_table(folder / "utt2uniq", _one_word)  # augmented copies share their source's session
    tables = tuple(folder / name for name in _KALDI_TABLES)
    return [
        replace(
            utterance,
            id=name,
            speaker=speakers.get(name),
            session=utterances[originals[name]].session
            if originals.get(name) in utterances
            else originals.get(name, utterance.session),
            sex=sexes.get(speakers.get(name, "")),
            text=texts.get(name) or None,
            described_by=tables,
        )
        for name, utterance in utterances.items()
    ]


def _read_kaldi_table(path: Path, parse: Callable[[str], T]) -> dict[str, T]:
    """Map each line's first word to what `parse` makes of the rest. A missing file gives an empty map."""
    entries: dict[str, T] = {}
    for number, line in numbered_lines(read_text(path) if path.is_file() else ""):
        key, *rest = line.split(maxsplit=1)
        with located(path, number):
            if key in entries:
                raise InputError(f"{quoted(key)} is listed twice")
            entries[key] = parse("".join(rest))
    return entries


def _one_word(entry: str) -> str:
    if len(entry.split()) != 1:
        raise InputError("needs exactly two words")
    return entry


def _parse_scp_entry(entry: str, folder: Path) -> Recording:
    if not entry or re.search(r"\.ark:\d+$", entry):
        raise InputError("needs an id and an audio file; sound inside an archive is not read")
    parts = _parse_pipe(entry) if entry.endswith("|") else {"file": entry}
    # Kaldi's paths start from wherever the recipe ran, which is usually a folder or two above.
    places = (resolve_path(parts["file"], base) for base in (Path(), folder, *folder.absolute().parents[:3]))
    return Recording(
        id="",
        path=next(filter(exists, places), None) or resolve_path(parts["file"], folder),
        channel=parse_channel(parts["channel"]) if "channel" in parts else None,
        spans=parse_span(parts.get("start", "0"), parts.get("end", "inf")),
    )


def _parse_pipe(entry: str) -> dict[str, str]:
    """Return the file, and any channel, start and end, that a decoding command names."""
    refusal = InputError(
        f"commands are never run, and {quoted(entry)} is not a plain decoding of one file "
        f"by {', '.join(_SCP_COMMANDS)}; run it yourself and list the file that it writes"
    )
    parts: dict[str, str] = {}
    for stage in entry[:-1].split("|"):
        try:
            program, *arguments = shlex.split(stage)
        except ValueError:
            raise refusal from None
        pattern = _SCP_COMMANDS.get(Path(program).name.removesuffix(".exe"))
        command = pattern and re.fullmatch(pattern.replace(" ", r"\x00"), "\0".join(arguments))
        if not command or (command["file"] == "-") != bool(parts):  # only the first stage names a file
            raise refusal
        parts = {key: value for key, value in command.groupdict().items() if value} | parts
    return parts


def _parse_segment(entry: str, files: dict[str, Recording]) -> Recording:
    fields = entry.split()
    if len(fields) not in (3, 4):
        raise InputError("needs an utterance, a recording, a start and an end")
    if fields[0] not in files:
        raise InputError(f"the recording {quoted(fields[0])} is not in wav.scp")
    file = files[fields[0]]
    spans = parse_span(fields[1], fields[2]) or file.spans
    if file.spans and spans is not file.spans:  # times count from where the command started
        (start, end), (offset, limit) = spans[0], file.spans[0]
        spans = ((offset + start, min(offset + end, limit)),)
    if fields[3:] and not re.fullmatch(r"\d\d?", fields[3]):
        raise InputError(f"the channel {quoted(fields[3])} must be a number from 0")
    return replace(
        file, session=fields[0], spans=spans, channel=file.channel or (int(fields[3]) + 1 if fields[3:] else None)
    )
