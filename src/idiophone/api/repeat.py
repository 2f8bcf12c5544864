"""Repeating the comparison, the validation or the case that a page records, even if its files have moved."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path, PureWindowsPath

from idiophone.api.compare import NamedSource, named_sources, weigh
from idiophone.api.inputs import Source, Sources, as_list, read_source
from idiophone.core.checks import checked, parse_settings
from idiophone.core.errors import InputError
from idiophone.core.files import PathLike
from idiophone.core.terminal import printable, track
from idiophone.core.workers import thread_map
from idiophone.io.text import quoted
from idiophone.model.folder import INDEX, built_in_model, load_model
from idiophone.model.model import Model
from idiophone.phones.frontend import Analysis
from idiophone.report.record import (
    CaseRecord,
    ComparisonRecord,
    FileRecord,
    ModelRecord,
    SourceRecord,
    ValidationRecord,
    ValidationSettings,
    read_page,
    record_comparison,
    record_file,
)
from idiophone.report.repetition import RepeatedCase, RepeatedComparison, RepeatedValidation, Repetition
from idiophone.report.validation import Validation


@checked
def repeat(
    page: PathLike,
    *,
    search: PathLike | Sequence[PathLike] = (),
    model: PathLike | Model | None = None,
    arrays: Sources | None = None,
    rate: float | None = None,
) -> Repetition:
    """Do again what a page from `compare`, `validate` or `case` records, and say whether it matches and what differs.

    Files and models that have moved are found by their hashes, beside the page or under the folders in `search`.
    Recordings of a comparison that were arrays must be given again in `arrays`, in the same order.
    """
    record, shown = read_page(page)
    finder = Finder(Path(page), [search] if isinstance(search, str | os.PathLike) else search)
    loaded = finder.model(record.model) if model is None else load_model(model)
    if isinstance(record, ValidationRecord):
        return RepeatedValidation.of(record, shown, _validated(record, finder, loaded))
    if isinstance(record, CaseRecord):
        from idiophone.api.case import read_case, work_case

        found = finder.files([file for file in record.files if file.path == record.case_file])[record.case_file]
        return RepeatedCase.of(record, shown, work_case(read_case(found), loaded))

    def examine(source: NamedSource) -> tuple[SourceRecord, Analysis]:
        audio, recording = read_source(source[0], rate, source[1])
        # It passed the check for several talkers of the release that made the page.
        return SourceRecord.of(audio, recording, loaded), loaded.analyse(replace(audio, one_talker=True), recording)

    sources = _sources(record, finder, [] if arrays is None else as_list(arrays))
    records, analyses = zip(*track(thread_map(examine, sources), "Analysing", len(sources)), strict=True)
    comparison = weigh(loaded, analyses).comparison
    return RepeatedComparison.of(record, shown, record_comparison(loaded, records, comparison, {}), comparison)


def _sources(record: ComparisonRecord, finder: "Finder", arrays: list[Source]) -> list[NamedSource]:
    if (n_arrays := sum(source.path is None for source in record.sources)) != len(arrays):
        raise InputError(
            f"{finder.page}: {n_arrays} of its recordings came from arrays or pipes, and {len(arrays)} were given; "
            "pass just those, in order, as in idiophone.repeat(page, arrays=[...], rate=16000)"
        )
    found, given = finder.files(record.files), iter(arrays)
    *known, questioned = (
        next(given) if source.path is None else source.recording(found[source.path], found.get(source.alignment or ""))
        for source in record.sources
    )
    return named_sources(known, questioned)


def _validated(record: ValidationRecord, finder: "Finder", model: Model) -> Validation:
    """Find the corpus and validate it again. A network is only ever a file here, so a page fetches nothing."""
    from idiophone.api.train import validate  # a comparison does not pay for importing all of training

    if record.corpus is None:
        raise InputError(f"{finder.page}: its population was a list in Python; give that list to validate again")
    asked = parse_settings(record.settings, ValidationSettings, f"{finder.page}: its record is damaged")
    manifest = [file for file in record.files if file.path == record.corpus]
    return validate(
        finder.files(manifest)[record.corpus] if manifest else finder.folder(record.corpus),
        model=model,
        frozen=asked.frozen,
        known_seconds=asked.known_seconds,
        questioned_seconds=asked.questioned_seconds,
        network=finder.files([record.network])[record.network.path].absolute() if record.network else None,
        toolkit=asked.toolkit,
        as_recorded=asked.as_recorded,
    )


class Finder:
    """Looks for what a record names. Its paths are only ever opened as plain files, never parsed or run."""

    def __init__(self, page: Path, search: Sequence[PathLike]) -> None:
        self.page, self.search = page, [Path(place) for place in search]
        if absent := [place for place in self.search if not os.path.exists(place)]:  # noqa: PTH110 - Path.exists can raise
            raise InputError(f"{absent[0]}: no such file or folder to search")

    def files(self, files: Sequence[FileRecord]) -> dict[str, Path]:
        """Find where each file is now, by its recorded path."""
        found = {file.path: path for file in files if (path := self._file(file))}
        if missing := [f"{quoted(f.path)} ({f.n_bytes:,} bytes)" for f in files if f.path not in found]:
            raise self._missing(", ".join(missing))
        return found

    def folder(self, recorded: str) -> Path:
        """Find the folder at a recorded path, or one of its name that is, or is directly in, a folder to search."""
        name = PureWindowsPath(recorded).name
        others = [place for top in self.search for place in (top, top / name) if place.name == name]
        if found := next(filter(os.path.isdir, chain(others, self._places(recorded, os.path.isdir))), None):
            return found
        raise self._missing(f"the folder {quoted(recorded)}")

    def _missing(self, what: str) -> InputError:
        return InputError(f"{self.page}: cannot find {what}; say where to look with --search FOLDER")

    def _file(self, file: FileRecord) -> Path | None:
        """Find the file with this content or, failing that, what now stands in its place or has its name."""
        places, name = self._places(file.path), PureWindowsPath(file.path).name
        for path in chain(places, self._others()):
            if _size(path) == file.n_bytes and _has_hash(path, file.sha256):
                return path
        return next(chain(places, (path for path in self._others() if path.name == name)), None)

    def model(self, model: ModelRecord) -> Model:
        """Find the model with this hash or, failing that, what now stands in its place."""
        places, built_in = self._places(f"{model.name}/{INDEX}"), load_model()
        if shipped := built_in_model(model.sha256):
            return shipped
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

    def _places(self, recorded: str, is_there: Callable[[Path], bool] = os.path.isfile) -> list[Path]:
        """List what a path could mean: from here, or from any folder above the page."""
        recorded = recorded if os.sep == "/" and is_there(Path(recorded)) else recorded.replace("\\", "/")
        if os.sep == "\\" and recorded.startswith(("//", "/?")):  # even looking at a share would contact its host
            return []
        places = dict.fromkeys(folder / recorded for folder in (Path(), *self.page.absolute().parents))
        return [place for place in places if is_there(place)]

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
    """Return a plain file's size, and None for anything else."""
    try:
        return path.stat().st_size if path.is_file() else None
    except (OSError, ValueError):
        return None


def _has_hash(path: Path, sha256: str) -> bool:
    try:
        return record_file(path).sha256 == sha256
    except InputError:
        return False
