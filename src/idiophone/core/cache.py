"""Results kept on disk under the hash of all that they depend on, so that long work resumes."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import safetensors.numpy

from idiophone.core.arrays import Arrays, arrays_to_bytes
from idiophone.core.errors import InputError
from idiophone.core.files import write_atomically


def digest(*parts: object) -> str:
    """SHA-256 of bytes, and of the reprs of anything else."""
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part if isinstance(part, bytes) else repr(part).encode(errors="replace"))
    return hashed.hexdigest()


def file_stamp(path: Path | None) -> tuple[int, int] | None:
    """Size and time of change, which stand for the content of a file that is too long to hash."""
    try:
        return None if path is None else (path.stat().st_size, path.stat().st_mtime_ns)
    except OSError:
        return None


@dataclass(frozen=True)
class Cache:
    folder: Path

    def _path(self, key: str) -> Path:
        return self.folder / f"{key[:32]}.safetensors"

    def get(self, key: str, compute: Callable[[], Arrays]) -> Arrays:
        """The arrays saved under `key`, a `digest`, which are computed and saved if they are not there."""
        if self._path(key).exists():
            return self.read(key)
        arrays = compute()
        write_atomically(self._path(key), arrays_to_bytes(arrays))
        return arrays

    def read(self, key: str, group: str = "") -> Arrays:
        """What `get` has saved. With a `group`, as `flatten` names them, only that part of the file is read."""
        try:
            if not group:
                return safetensors.numpy.load(self._path(key).read_bytes())
            with safetensors.safe_open(self._path(key), "numpy") as file:
                names, prefix = file.keys(), f"{group}/"
                return {name.removeprefix(prefix): file.get_tensor(name) for name in names if name.startswith(prefix)}
        except (OSError, safetensors.SafetensorError) as error:
            raise InputError(f"{self._path(key)}: cannot be read; delete it and run again: {error}") from error
