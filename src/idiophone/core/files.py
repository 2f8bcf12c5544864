"""Writes that either happen whole or not at all."""

import os
import secrets
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from idiophone.core.errors import InputError

PathLike = str | os.PathLike[str]
# Windows refuses to replace or delete a file while a reader or a virus scanner has it open or mapped.
BUSY_SECONDS = 10.0 if sys.platform == "win32" else 0.0


def when_not_busy(change: Callable[[], object]) -> None:
    """Rename or delete a file, waiting for its readers on a system where they stand in the way."""
    deadline = time.monotonic() + BUSY_SECONDS
    while time.monotonic() < deadline:
        with suppress(PermissionError):
            change()
            return
        time.sleep(0.02)
    change()


@contextmanager
def atomic_path(destination: PathLike) -> Iterator[Path]:
    """Yield a scratch path, whose content goes to `destination` if the block ends without an error.

    A file that is there keeps its permissions, a link stays a link, and a pipe or device is written to.
    """
    path = Path(destination)
    try:
        with _sending(path) if _is_stream(path) else _replacing(path) as scratch:
            yield scratch
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from error


def _is_stream(path: Path) -> bool:
    # /dev/stdout can lead to a plain file, which the shell may be appending to.
    return path.exists() and not path.is_dir() and (not path.is_file() or path.parent.as_posix() in ("/dev", "/dev/fd"))


@contextmanager
def _sending(stream: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield (scratch := Path(folder, stream.name))
        with scratch.open("rb") as source, stream.open("ab") as sink:
            shutil.copyfileobj(source, sink)


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    path = Path(os.path.realpath(path)) if path.is_symlink() else path
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.parent / f".{secrets.token_hex(6)}.partial{path.suffix}"
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        with suppress(OSError):
            shutil.copymode(path, scratch)
        when_not_busy(lambda: scratch.replace(path))
    finally:
        scratch.unlink(missing_ok=True)


def write_atomically(destination: PathLike, content: str | bytes) -> None:
    """Write bytes, or text as UTF-8."""
    with atomic_path(destination) as scratch:
        scratch.write_bytes(content.encode(errors="surrogateescape") if isinstance(content, str) else content)


def check_writable(destination: PathLike) -> None:
    """Refuse, before any long work, a file that could not be written at the end of it."""
    path = Path(destination)
    try:
        if path.is_dir():
            raise InputError(f"{path}: is a folder; give the name of a file")
        if not _is_stream(path):
            folder = next((each for each in path.absolute().parents if each.exists()), path.parent)
            probe = folder / f".{secrets.token_hex(6)}.partial"
            probe.touch()
            when_not_busy(probe.unlink)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from error
