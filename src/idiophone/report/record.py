"""What a page says of how it was made: versions, settings, and the hashes of its files and model.

A page shows its record with the macro in `templates/record.html`, which also embeds it as JSON. A record is only
ever read as data.
"""

import hashlib
import json
import platform
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec

from idiophone import __version__
from idiophone.core.errors import InputError
from idiophone.core.files import PathLike
from idiophone.core.parallel import thread_map
from idiophone.core.progress import track
from idiophone.core.settings import Settings
from idiophone.model.folder import saved_digest
from idiophone.model.model import Model

FORMAT_VERSION = 1
PACKAGES = ("av", "numba", "numpy", "onnxruntime", "scipy")  # those that can move a result


class FileRecord(Settings, frozen=True):
    path: str  # as it was given, so that a page tells no more of the maker's folders than they typed
    n_bytes: int
    sha256: str


class ModelRecord(Settings, frozen=True):
    name: str  # its folder as it was given, or what messages call it
    sha256: str  # of its model.json, which holds the hash of each of its other files
    recipe: dict[str, Any]


class Record(Settings, frozen=True):
    """A page with more to record subclasses this, and the macro embeds those fields too."""

    format_version: int
    versions: dict[str, str]
    model: ModelRecord
    files: tuple[FileRecord, ...]
    settings: dict[str, Any]

    def to_json(self) -> str:
        return json.dumps(msgspec.to_builtins(self), allow_nan=False)


def make_record(model: Model, paths: Iterable[PathLike], settings: Mapping[str, Any]) -> Record:
    """The record of work that `model` did on these files. `settings` holds values that JSON can."""
    distinct = list(dict.fromkeys(map(Path, paths)))
    files = tuple(track(thread_map(record_file, distinct), "Hashing files", len(distinct)))
    return Record(FORMAT_VERSION, versions(), record_model(model), files, dict(settings))


def record_file(path: Path) -> FileRecord:
    try:
        with path.open("rb") as file:
            return FileRecord(str(path), path.stat().st_size, hashlib.file_digest(file, "sha256").hexdigest())
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}") from error


def record_model(model: Model) -> ModelRecord:
    """A model that was never saved gets the hash that saving it would give."""
    digest = model.digest or saved_digest(model)
    return ModelRecord(model.name, digest, json.loads(json.dumps(model.recipe.to_values())))


def versions() -> dict[str, str]:
    found = {"idiophone": __version__} | {name: metadata.version(name) for name in PACKAGES}
    return found | {"Python": platform.python_version(), "platform": f"{platform.system()} {platform.machine()}"}
