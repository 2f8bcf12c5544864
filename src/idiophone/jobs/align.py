"""Finding the phones in recordings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from idiophone.core.alignment import Alignment
from idiophone.core.errors import InputError
from idiophone.core.files import PathLike
from idiophone.core.parallel import thread_map
from idiophone.core.progress import track
from idiophone.core.recording import Recording
from idiophone.features.spectrogram import spectrogram
from idiophone.formats.ctm import write_ctm
from idiophone.formats.text import some
from idiophone.formats.textgrid import write_textgrid
from idiophone.jobs.sources import Source, read_source
from idiophone.model.folder import load_model
from idiophone.model.model import Model
from idiophone.phones.outside import timed_phones, timed_words

Interval = tuple[float, float, str]


@dataclass(frozen=True, eq=False)
class AlignedPhones:
    phones: list[Interval]  # start and end in seconds of the file, and the label
    words: list[Interval]  # empty unless the words are known
    seconds: float  # where the last of the audio that was read ends
    alignment: Alignment  # the same in frames, with the states

    def write_textgrid(self, path: PathLike) -> None:
        write_textgrid(path, {**({"words": self.words} if self.words else {}), "phones": self.phones}, self.seconds)


def align(source: Source, *, rate: float | None = None, model: PathLike | Model | None = None) -> AlignedPhones:
    """The phones of a recording, which is a path or an array at `rate`. No transcript is needed."""
    loaded = load_model(model)
    audio, recording = read_source(source, rate)
    energies = spectrogram(audio.samples)
    phones = loaded.phones_for(audio, recording)
    alignment = phones if isinstance(phones, Alignment) else phones.align(energies)
    if not len(alignment.phones):
        raise InputError(f"{audio.name}: too little speech: found none in {audio.seconds:.1f} s of sound")
    last_start = audio.spans[-1][0] if audio.spans else 0.0
    seconds = last_start + audio.seconds - sum(end - start for start, end in audio.spans[:-1])
    return AlignedPhones(timed_phones(alignment, audio.spans), timed_words(alignment, audio.spans), seconds, alignment)


def align_all(
    recordings: Sequence[Recording], output: PathLike, *, model: PathLike | Model | None = None
) -> Mapping[str, str]:
    """Write one `.ctm` file, one `.TextGrid` file, or a folder with a TextGrid for each id.

    It goes on past a recording that cannot be used, and returns the cause of each such failure, by id.
    """
    loaded, output = load_model(model), Path(output)
    suffix, ids = output.suffix.lower(), [each.id for each in recordings]
    if suffix == ".textgrid" and len(recordings) > 1:
        raise InputError(f"{output}: a TextGrid holds one recording; for {len(ids)}, name a folder or a .ctm file")
    if len({each.casefold() for each in ids}) < len(ids):
        twins = {each for each in ids if sum(each.casefold() == other.casefold() for other in ids) > 1}
        raise InputError(
            f"several recordings share a name, so give each its own id in a manifest: {some(sorted(twins))}"
        )
    rows, failures = {}, {}

    def attempt(recording: Recording) -> AlignedPhones | InputError:
        try:
            return align(recording, model=loaded)
        except InputError as error:
            return error

    for name, found in zip(ids, track(thread_map(attempt, recordings), "Aligning", len(ids)), strict=True):
        if isinstance(found, InputError):
            failures[name] = str(found)
        elif suffix == ".ctm":
            rows[name] = found.phones
        else:
            found.write_textgrid(output if suffix == ".textgrid" else output / f"{_file_name(name)}.TextGrid")
    if rows:
        write_ctm(output, rows)
    return failures


def _file_name(name: str) -> str:
    """`name`, with whatever a path would misread written as in a URL."""
    return "".join(quote(each, safe="") if each in '%/\\:*?"<>|' or each < " " else each for each in name)
