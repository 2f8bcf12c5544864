"""Writes that either happen whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from idiophone.core.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def atomic_path(destination: PathLike) -> Iterator[Path]:
    """Yield a scratch path beside `destination`, which takes its place if the block ends without an error."""
    destination = Path(destination)
    scratch = destination.parent / f".{secrets.token_hex(6)}.partial{destination.suffix}"
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(destination)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{destination}: cannot be written: {error.strerror or error}") from error


def write_atomically(destination: PathLike, content: str | bytes) -> None:
    """Write bytes, or text as UTF-8."""
    with atomic_path(destination) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)
