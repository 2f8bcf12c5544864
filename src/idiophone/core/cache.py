"""Results kept on disk under the hash of all that they depend on, so that long work resumes."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import safetensors.numpy

from idiophone.core.arrays import Arrays, arrays_to_bytes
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

    def get(self, key: str, compute: Callable[[], Arrays]) -> Arrays:
        """The arrays saved under `key`, a `digest`, which are computed and saved if they are not there."""
        path = self.folder / f"{key[:32]}.safetensors"
        if path.exists():
            return safetensors.numpy.load(path.read_bytes())
        arrays = compute()
        write_atomically(path, arrays_to_bytes(arrays))
        return arrays
