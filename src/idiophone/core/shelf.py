"""Arrays that a job sets aside while it runs, and that are gone afterwards."""

import secrets
import tempfile
import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import safetensors.numpy

from idiophone.core.arrays import Arrays, arrays_to_bytes
from idiophone.core.errors import InputError

MOST_BYTES_IN_MEMORY = 2**29


class Shelf(ABC):
    """Any number of tasks may use it at once. A key is fit to be a file's name."""

    folder: Path | None

    def put(self, key: str, arrays: Arrays) -> int:
        """Returns the number of bytes."""
        content = arrays_to_bytes(arrays)
        try:
            self._write(key, content)
        except OSError as error:
            where = self.folder or tempfile.gettempdir()
            raise InputError(f"{where}: cannot hold the temporary files: {error.strerror or error}") from error
        return len(content)

    def get(self, key: str) -> Arrays:
        return safetensors.numpy.load(self._read(key))

    @abstractmethod
    def __contains__(self, key: str) -> bool: ...

    @abstractmethod
    def _write(self, key: str, content: bytes) -> None: ...

    @abstractmethod
    def _read(self, key: str) -> bytes: ...


class SpooledShelf(Shelf):
    """In memory while it is small, and then in a file with no name, which vanishes even if the process is killed."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder and next(each for each in (folder, *folder.absolute().parents) if each.is_dir())
        where = str(self.folder) if self.folder else None
        self._file = tempfile.SpooledTemporaryFile(MOST_BYTES_IN_MEMORY, dir=where)  # noqa: SIM115
        self._places: dict[str, tuple[int, int]] = {}
        self._size, self._lock = 0, threading.Lock()

    def __contains__(self, key: str) -> bool:
        return key in self._places

    def _write(self, key: str, content: bytes) -> None:
        with self._lock:
            self._file.seek(self._size)
            self._file.write(content)
            self._places[key] = self._size, len(content)
            self._size += len(content)

    def _read(self, key: str) -> bytes:
        start, length = self._places[key]
        with self._lock:
            self._file.seek(start)
            return self._file.read(length)

    def close(self) -> None:
        self._file.close()


@dataclass(frozen=True)
class FolderShelf(Shelf):
    """A file for each key, for tasks on several machines. It never makes its folder, so a late task leaves nothing."""

    folder: Path

    def __contains__(self, key: str) -> bool:
        return (self.folder / key).exists()

    def _write(self, key: str, content: bytes) -> None:
        partial = self.folder / f"{secrets.token_hex(8)}.partial"
        partial.write_bytes(content)
        partial.replace(self.folder / key)

    def _read(self, key: str) -> bytes:
        return (self.folder / key).read_bytes()
