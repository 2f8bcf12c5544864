"""Choosing part of a file: a channel, spans, or one speaker's turns from a TextGrid or an RTTM file.

The choice comes from a manifest's row, or from a suffix such as `call.sph#channel=2,start=10`.
"""

import math
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from idiophone.core.errors import InputError
from idiophone.core.files import PathLike
from idiophone.core.records import Recording, Span
from idiophone.io.alignments import entry_name, is_silence, symbol_table
from idiophone.io.text import (
    MAX_SECONDS,
    cached_by_file,
    fold_name,
    located,
    numbered_lines,
    parse_seconds,
    quoted,
    read_text,
    some,
)
from idiophone.io.textgrid import Tier, interval_tiers, is_textgrid, split_tier_name

OVERSHOOT_SECONDS = 0.5  # how far a span may pass the end of its file, as in Kaldi
KEYS = (
    "channel", "start", "end", "spans", "turns", "speaker", "alignment", "tier", "session", "sex", "text", "id",
    "talker", "talkers",
)  # fmt: skip
TALKER = "#talker"  # the column that keeps that key, since a manifest's own "talker" column names the speaker
DOUBTFUL = "doubtful"  # the tier of the stretches that are nobody's for sure
DOUBTFUL_CONFIDENCE = "0.5"  # marks such a turn in RTTM

_NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"}
_CHANNELS = {"a": 1, "b": 2, "l": 1, "r": 2, "left": 1, "right": 2}
_SEXES = dict.fromkeys(("f", "female", "w", "woman"), "f") | dict.fromkeys(("m", "male", "man"), "m")
_OTHER_SEXES = {"u", "unknown", "x", "o", "other", "nb", "nonbinary", "non-binary"}

MIN_TURN_SECONDS = 0.01
MAX_SPEAKER_LABELS = 12  # a tier with more labels is taken for a transcript, in which a speaker may say their own name
_NOT_SPEAKERS = re.compile(
    r"\b(note|comment|topic|task|section|translation|gloss|transcript|transcription|text|utterance|sentence|phrase"
    r"|syllable|orthography|tone)s?\b",
    re.IGNORECASE,
)
# The file id runs up to the channel, which comes before two times, an empty field and at least two more fields.
_RTTM_FILE_ID = re.compile(
    r"\s*(\S+)\s++(.{0,999}?\S)(?=\s++\S++(?:\s++[-+.\d]\S*+){2}\s++<?NA>?\s++\S++\s++\S)", re.IGNORECASE
)

Turns = dict[str, list[Span]]  # by speaker


class SeveralChannels(InputError):
    """A recording's channels carry different people, and none was chosen."""


def parse_recording(argument: PathLike | Recording, folder: Path = Path()) -> Recording:
    """Parse a path from `folder` with an optional `#key=value,key=value` suffix, whose keys are manifest columns."""
    if isinstance(argument, Recording):
        return argument
    if not isinstance(argument, str | os.PathLike):
        raise InputError(f"a recording is a path or a Recording, not {type(argument).__name__}")
    with located(os.fspath(argument)):
        name, suffix = _split_suffix(os.fspath(argument), folder)
        if suffix.keys() & {"speaker", "tier"} and not suffix.keys() & {"turns", "alignment"}:
            raise InputError(
                "a name alone selects nobody; add turns=FILE, an RTTM file or a TextGrid of who speaks when"
            )
        if "talker" in suffix:
            if not (number := re.fullmatch(r"(?:talker ?)?([1-9]\d{0,2})", suffix.pop("talker"), re.IGNORECASE)):
                raise InputError("a talker is a number from 1, as `diarize` lists them")
            suffix[TALKER] = number[1]
        return _recording(name, suffix, folder, ())


def recording_from_fields(fields: Mapping[str, str], folder: Path, described_by: tuple[Path, ...] = ()) -> Recording:
    """Build a recording from a manifest row's cells. Paths are relative to `folder`; the id defaults to the stem."""
    name, suffix = _split_suffix(fields["path"], folder)
    if "talker" in suffix or TALKER in fields:
        raise InputError("a corpus cannot select by #talker; save the turns with `diarize`, and give turns and speaker")
    return _recording(name, {**fields, **suffix}, folder, described_by)


def _recording(name: str, fields: Mapping[str, str], folder: Path, described_by: tuple[Path, ...]) -> Recording:
    rest = {key: value for key, value in fields.items() if key != "path"}
    path = resolve_path(name, folder)
    identifier, speaker, tier = rest.pop("id", path.stem), rest.pop("speaker", None), rest.pop("tier", None)
    given = {key: rest.pop(key, "") for key in ("channel", "start", "end", "spans", "turns", "alignment", "sex")}
    given = {key: value for key, value in given.items() if value.lower() not in _NO_VALUE}
    spans = _parse_spans(given)
    if "turns" in given:
        turns = resolve_path(given["turns"], folder)
        spans = _within(_read_turns(turns, speaker, tier, (path.stem, identifier, path.name)), spans)
        described_by += (turns,)
    alignment = resolve_path(given["alignment"], folder) if "alignment" in given else None
    if alignment:
        described_by += (symbol_table(alignment),)
    return Recording(
        id=identifier,
        path=path,
        speaker=speaker,
        session=rest.pop("session", None),
        sex=parse_sex(given["sex"]) if "sex" in given else None,
        channel=parse_channel(given["channel"]) if "channel" in given else None,
        spans=spans,
        text=rest.pop("text", None),
        alignment=alignment,
        tier=tier,
        columns=rest,
        described_by=described_by,
    )


def resolve_path(name: str, folder: Path) -> Path:
    """Resolve a path written in a file, which may use Windows backslashes or start from the home folder."""
    if "\0" in name:
        raise InputError("a path cannot hold a NUL character")
    if name.startswith("~") or "\\" in name:
        expanded = folder / os.path.expanduser(name.replace("\\", "/"))  # noqa: PTH111 - Path.expanduser can raise
        return folder / name if exists(folder / name) else expanded
    return folder / name


def exists(path: Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110 - Path.exists raises for a name that is too long


def _split_suffix(argument: str, folder: Path) -> tuple[str, dict[str, str]]:
    """Split an argument into its path and its `#key=value` fields. A file that has the whole name wins."""
    marks = [mark.start() for mark in re.finditer(r"#(?= ?\w+ ?=)", argument)]
    if not marks or exists(folder / argument):
        return argument, {}
    mark = next((mark for mark in reversed(marks) if exists(folder / argument[:mark])), marks[0])
    fields = {}
    # A comma separates only before `key=`, so file names and decimal commas need no escape.
    for item in re.split(r"[,&#](?= ?\w+ ?=)", argument[mark + 1 :]):
        key, _, value = (part.strip() for part in item.partition("="))
        if (key := key.lower()) not in KEYS:
            raise InputError(f"{quoted(key)} cannot follow #; the keys are {', '.join(KEYS)}")
        if key in fields or not value:
            raise InputError(f"give {key} one value")
        fields[key] = value
    return argument[:mark], fields


def parse_channel(value: str) -> int:
    """Parse a channel's number or letter. Channels count from 1."""
    if number := re.fullmatch(r"0?([1-9]\d?)(?:[.,]0+)?", value):
        return int(number[1])
    if value.lower() in _CHANNELS:
        return _CHANNELS[value.lower()]
    hint = "" if value.isdecimal() else "; a kind of channel, such as telephone, belongs in a channel_type column"
    raise InputError(f"channel {quoted(value)} must be a number from 1, A, B, left or right{hint}")


def parse_sex(value: str) -> str | None:
    """Return "f", "m", or None for other and unknown."""
    if value.lower() not in _SEXES.keys() | _OTHER_SEXES:
        raise InputError(f"sex {quoted(value)} must be f, m, female, male, other, unknown or empty")
    return _SEXES.get(value.lower())


def _parse_spans(given: Mapping[str, str]) -> tuple[Span, ...]:
    window = parse_span(given.get("start", "0"), given.get("end", "inf"))
    pairs = [pair.partition("-") for pair in given.get("spans", "").split()]
    listed = tuple(span for start, _, end in pairs for span in parse_span(start, end) or [(0.0, math.inf)])
    check_spans(listed)
    return _within(listed, window) if listed else window


def parse_span(start: str, end: str) -> tuple[Span, ...]:
    """Return one span, or none for the whole file. An end of -1 or inf is the file's end."""
    first = parse_seconds(start, "start")
    last = -1 if end.lower() in ("inf", "end") else parse_seconds(end, "end")
    spans = () if (first, last) == (0, -1) else ((first, math.inf if last == -1 else last),)
    check_spans(spans)
    return spans


def _within(spans: tuple[Span, ...], window: tuple[Span, ...]) -> tuple[Span, ...]:
    if window and not (spans := intersect(spans, window)):
        raise InputError("none of the chosen turns lies between start and end")
    return spans


def check_spans(spans: Sequence[Span]) -> None:
    """Refuse spans that are negative, empty, overlapping or out of order."""
    reached = 0.0
    for start, end in spans:
        if not 0 <= start <= MAX_SECONDS or not start < end:
            raise InputError(f"the span from {start:g} to {end:g} s must start at 0 or later, and end after it starts")
        if start < reached:
            raise InputError(f"the span from {start:g} to {end:g} s starts before the previous one ends")
        reached = end


def format_seconds(seconds: float) -> str:
    return f"{seconds:.7f}".rstrip("0").rstrip(".")


def recording_name(recording: Recording) -> str:
    """Name a recording for messages: its path, and which part of the file it is."""
    parts = [] if recording.channel is None else [f"channel={recording.channel}"]
    if len(recording.spans) > 1 and recording.speaker:
        parts.append(f"speaker={recording.speaker}")
    elif recording.spans:
        start, end = recording.spans[0][0], recording.spans[-1][1]
        parts += [f"start={format_seconds(start)}"] + [f"end={format_seconds(end)}"] * (end != math.inf)
    if TALKER in recording.columns:
        parts.append(f"talker={recording.columns[TALKER]}")
    return f"{recording.path}#{','.join(parts)}" if parts else str(recording.path)


def _read_turns(
    path: Path, speaker: str | None, tier: str | None = None, names: Iterable[str] = ()
) -> tuple[Span, ...]:
    """Return the spans where only `speaker` talks. `names` are what an RTTM file may call this recording.

    `tier` is the one whose labels name the speakers, or else what the file calls this speaker.
    """
    content = _read_turns_file(path)
    with located(path):
        if not isinstance(content, list):
            turns, speaker = content[entry_name(content, names)], tier or speaker
        elif not (turns := _turns_in_named_tier(content, tier, speaker)):
            turns = _turns_in_tiers(content, speaker := tier or speaker)
        if not (people := [name for name in turns if name != DOUBTFUL]):
            raise InputError("marks no turns")
        if speaker is None and len(people) > 1:
            raise InputError(f"has several speakers, so choose one with speaker=NAME: {some(people)}")
        own = (_find_name(turns, speaker) or _find_name(turns, "_".join(speaker.split()))) if speaker else people[0]
        if own is None:
            raise InputError(f"has no speaker {quoted(speaker or '')}, only {some(people)}")
        others = [name for name in turns if name != own]
        spans = _subtract(merge_spans(turns[own]), merge_spans(span for name in others for span in turns[name]))
        if not spans:
            raise InputError(f"{quoted(own)} never speaks alone" + (f", without {some(others)}" if others else ""))
    return spans


@cached_by_file
def _read_turns_file(path: Path) -> list[Tier] | dict[str, Turns]:
    text = read_text(path)
    if is_textgrid(text):
        return interval_tiers(text, path)
    recordings: dict[str, Turns] = defaultdict(lambda: defaultdict(list))
    for number, line in numbered_lines(text):
        fields = _rttm_fields(line)
        if fields[0].upper() == "SPEAKER":
            with located(path, number):
                if len(fields) < 8:
                    raise InputError("an RTTM line reads SPEAKER file channel start duration <NA> <NA> name <NA> <NA>")
                start, duration = parse_seconds(fields[3], "start"), parse_seconds(fields[4], "duration")
                if duration < 0:
                    raise InputError(f"the duration {duration:g} is negative")
            name = unicodedata.normalize("NFC", " ".join(fields[7 : max(8, len(fields) - 2)]))
            for owner in (name, DOUBTFUL) if fields[8:][-2:-1] == [DOUBTFUL_CONFIDENCE] else (name,):
                recordings[fields[1]][owner].append((start, round(start + duration, 6)))
    if not recordings:
        raise InputError(f"{path}: is neither a TextGrid nor an RTTM file with SPEAKER lines")
    return recordings


def _rttm_fields(line: str) -> list[str]:
    """Split an RTTM line at blanks, except for those within its file id."""
    found = _RTTM_FILE_ID.match(line)
    return [found[1], found[2], *line[found.end() :].split()] if found else line.split()


def _find_name(names: Iterable[str], wanted: str) -> str | None:
    """Find `wanted` as it is written, or else as the only name that differs from it in case alone."""
    alike = [name for name in names if fold_name(name) == fold_name(wanted)]
    return wanted if wanted in alike else alike[0] if len(alike) == 1 else None


def _turns_by_label(tier: Tier) -> Turns:
    turns: Turns = defaultdict(list)
    for start, end, label in tier.intervals:
        if end < start:
            raise InputError(f"the interval from {start:g} to {end:g} s in tier {quoted(tier.name)} is reversed")
        if not is_silence(label):
            turns[label.strip()].append((start, end))
    return turns


def _turns_in_named_tier(tiers: list[Tier], name: str | None, speaker: str | None) -> Turns:
    """Read turns from that tier's labels, if they are a few names that include this speaker's."""
    if not name or not speaker or fold_name(name) == fold_name(speaker):
        return {}
    found = (_turns_by_label(tier) for tier in tiers if fold_name(tier.name) == fold_name(name))
    return next((turns for turns in found if len(turns) <= MAX_SPEAKER_LABELS and _find_name(turns, speaker)), {})


def _turns_in_tiers(tiers: list[Tier], speaker: str | None) -> Turns:
    """Read turns from a tier for each speaker or, if none has the speaker's name, from a tier labelled with names."""
    by_tier: Turns = defaultdict(list)
    by_label: list[Turns] = []
    for tier in tiers:
        (owner, kind), labelled = split_tier_name(tier.name), _turns_by_label(tier)
        if speaker and fold_name(speaker) == fold_name(tier.name):
            speaker = owner or tier.name
            owner = speaker
        if not kind or len(tiers) == 1:  # the phone S and the word "will" are no speakers
            by_label.append(labelled)
        # A bare "words" or "phones" tier covers everybody, so it is nobody's rival.
        if owner == speaker or len(tiers) == 1 or ((owner or not kind) and not _NOT_SPEAKERS.search(owner)):
            by_tier[owner] += [span for spans in labelled.values() for span in spans]
    if speaker and _find_name(by_tier, speaker) is None:
        return next((turns for turns in by_label if _find_name(turns, speaker)), by_tier)
    return by_tier


def merge_spans(spans: Iterable[Span], gap: float = 1e-6) -> list[Span]:
    """Sort spans, and join those that overlap or lie within `gap` seconds."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1] + gap:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        elif end > max(start, 0):
            merged.append((max(start, 0.0), end))
    return merged


def _subtract(spans: list[Span], holes: list[Span]) -> tuple[Span, ...]:
    edges = [0.0, *(edge for hole in holes for edge in hole), float("inf")]
    return intersect(spans, zip(edges[::2], edges[1::2], strict=True))


def intersect(first: Iterable[Span], second: Iterable[Span]) -> tuple[Span, ...]:
    """Intersect two ordered lists of spans, dropping slivers shorter than a frame."""
    shared = []
    left, right = iter(first), iter(second)
    a, b = next(left, None), next(right, None)
    while a and b:
        start, end = max(a[0], b[0]), min(a[1], b[1])
        if end - start >= MIN_TURN_SECONDS:
            shared.append((start, end))
        a, b = (next(left, None), b) if a[1] < b[1] else (a, next(right, None))
    return tuple(shared)
