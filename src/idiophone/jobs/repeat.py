"""Repeating the comparison that a page records."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path, PureWindowsPath

from idiophone.core.errors import InputError
from idiophone.core.files import PathLike
from idiophone.core.parallel import thread_map
from idiophone.core.progress import track
from idiophone.formats.text import quoted
from idiophone.jobs.sources import Source, as_list, read_source
from idiophone.jobs.weighing import NamedSource, named_sources, weigh
from idiophone.model.folder import INDEX, load_model
from idiophone.model.model import Model
from idiophone.model.voiceprint import Voiceprint
from idiophone.report.comparison_record import ComparisonRecord, SourceRecord, read_page, record_comparison
from idiophone.report.record import FileRecord, ModelRecord, record_file
from idiophone.report.repetition import Repetition, printable


def repeat(
    page: PathLike,
    *,
    search: PathLike | Sequence[PathLike] = (),
    model: PathLike | Model | None = None,
    arrays: Source | Sequence[Source] | None = None,
    rate: float | None = None,
) -> Repetition:
    """Do again the comparison in a page that `compare` wrote, and say whether it matches and what differs.

    Files and models that have moved are found by their hashes, beside the page or under the folders in `search`.
    Recordings that were arrays must be given again in `arrays`, in the same order.
    """
    read = read_page(page)
    finder = _Finder(Path(page), [search] if isinstance(search, str | os.PathLike) else search)
    loaded = finder.model(read.record.model) if model is None else load_model(model)

    def examine(source: NamedSource) -> tuple[SourceRecord, Voiceprint]:
        audio, recording = read_source(source[0], rate, source[1])
        return SourceRecord.of(audio, recording, loaded), loaded.voiceprint(loaded.analyse(audio, recording))

    sources = _sources(read.record, finder, [] if arrays is None else as_list(arrays))
    records, voiceprints = zip(*track(thread_map(examine, sources), "Analysing", len(sources)), strict=True)
    comparison = weigh(loaded, voiceprints).comparison
    return Repetition.of(read, record_comparison(loaded, records, comparison, {}), comparison)


def _sources(record: ComparisonRecord, finder: "_Finder", arrays: list[Source]) -> list[NamedSource]:
    if (n_arrays := sum(each.path is None for each in record.sources)) != len(arrays):
        raise InputError(
            f"{finder.page}: {n_arrays} of its recordings came from arrays or pipes, and {len(arrays)} were given; "
            "pass just those, in order, as in idiophone.repeat(page, arrays=[...], rate=16000)"
        )
    found = {file.path: path for file in record.files if (path := finder.file(file))}
    if missing := [f"{quoted(f.path)} ({f.n_bytes:,} bytes)" for f in record.files if f.path not in found]:
        raise InputError(f"{finder.page}: cannot find {', '.join(missing)}; say where to look with --search FOLDER")
    given = iter(arrays)
    *known, questioned = (
        next(given) if each.path is None else each.recording(found[each.path], found.get(each.alignment or ""))
        for each in record.sources
    )
    return named_sources(known, questioned)


class _Finder:
    """Looks for what a record names. Its paths are only ever opened as plain files, never parsed or run."""

    def __init__(self, page: Path, search: Sequence[PathLike]) -> None:
        self.page, self.search = page, [Path(each) for each in search]
        if absent := [each for each in self.search if not os.path.exists(each)]:  # noqa: PTH110 - Path.exists can raise
            raise InputError(f"{absent[0]}: no such file or folder to search")

    def file(self, file: FileRecord) -> Path | None:
        """The file with this content or, failing that, what now stands in its place or has its name."""
        places, name = self._places(file.path), PureWindowsPath(file.path).name
        for path in chain(places, self._others()):
            if _size(path) == file.n_bytes and _has_hash(path, file.sha256):
                return path
        return next(chain(places, (path for path in self._others() if path.name == name)), None)

    def model(self, model: ModelRecord) -> Model:
        """The model with this hash or, failing that, what now stands in its place."""
        places, built_in = self._places(f"{model.name}/{INDEX}"), load_model()
        if built_in.digest == model.sha256:
            return built_in
        beside = self._places(f"{PureWindowsPath(model.name).name}/{INDEX}")
        for path in chain(places, beside, self._others()):
            if path.name == INDEX and _has_hash(path, model.sha256):
                return load_model(path.parent)
        if model.name == built_in.name:
            return built_in
        if not places:
            raise InputError(
                f"{self.page}: cannot find its model, {quoted(model.name)}, whose SHA-256 starts "
                f"{printable(model.sha256[:16])}; give it with --model FOLDER"
            )
        return load_model(places[0].parent)

    def _places(self, recorded: str) -> list[Path]:
        """The files that a path could mean: from here, or from any folder above the page."""
        recorded = recorded if os.sep == "/" and _size(Path(recorded)) is not None else recorded.replace("\\", "/")
        if os.sep == "\\" and recorded.startswith(("//", "/?")):  # even looking at a share would contact its host
            return []
        places = dict.fromkeys(folder / recorded for folder in (Path(), *self.page.absolute().parents))
        return [place for place in places if _size(place) is not None]

    def _others(self) -> Iterator[Path]:
        yield from self._listed  # a generator, so that nothing is listed while the files are where they were

    @cached_property
    def _listed(self) -> list[Path]:
        paths = list(self.search)
        for top in self.search:
            paths += [Path(folder, name) for folder, _, names in os.walk(top) for name in names]
        for folder in (self.page.parent, Path()):
            with suppress(OSError):
                paths += folder.iterdir()
        return [path for path in paths if _size(path) is not None]


def _size(path: Path) -> int | None:
    """None for anything but a plain file."""
    try:
        return path.stat().st_size if path.is_file() else None
    except (OSError, ValueError):
        return None


def _has_hash(path: Path, sha256: str) -> bool:
    try:
        return record_file(path).sha256 == sha256
    except InputError:
        return False
