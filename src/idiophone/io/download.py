"""Fetching a public file into the user's cache, with its checksum, progress and resuming."""

import hashlib
import http.client
import os
import urllib.error
import urllib.request
from functools import partial
from pathlib import Path

from filelock import FileLock

from idiophone.core.errors import InputError
from idiophone.core.files import user_cache, writing
from idiophone.core.terminal import track

MEGABYTE = 1_000_000
MAX_BYTES = 400 * MEGABYTE
TIMEOUT_SECONDS = 60
MAX_ATTEMPTS = 20  # of which each must get further than the last


def download(url: str, name: str, sha256: str) -> Path:
    """Return the cached file `name`, after fetching whatever is missing of it. Only a file that matches is kept."""
    path = user_cache("downloads") / name
    unfinished = path.with_name(f"{name}.partial")
    if _matches(path, sha256):
        return path
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f"{name}.lock")):
            if not _matches(path, sha256):  # another process may just have fetched it
                if not _matches(unfinished, sha256):
                    _fetch(url, unfinished, path)
                if not _matches(unfinished, sha256):
                    unfinished.unlink()
                    raise InputError(f"{url}: did not give the file with the SHA-256 {sha256}, so it was discarded")
                unfinished.replace(path)
    return path


def _matches(path: Path, sha256: str) -> bool:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == sha256
    except OSError:
        return False


def _fetch(url: str, unfinished: Path, path: Path) -> None:
    """Complete a file. A broken connection is taken up again for as long as that makes progress."""
    unfinished.touch()
    for _ in range(MAX_ATTEMPTS):
        before = unfinished.stat().st_size
        if not (failure := _append(url, unfinished, f"Downloading {path.name}, in MB")):
            return
        if unfinished.stat().st_size <= before:
            break
    raise InputError(
        f"{url}: cannot be downloaded: {failure}. "
        f"Run this again to go on from where it stopped, or put the file at {path}"
    )


def _append(url: str, unfinished: Path, description: str) -> str | None:
    """Ask once for the rest of a file, and return the cause if it did not all come."""
    start = unfinished.stat().st_size
    try:
        request = urllib.request.Request(url, headers={"Range": f"bytes={start}-"} if start else {})
        with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as response:
            start = start if response.status == http.HTTPStatus.PARTIAL_CONTENT else 0
            end = start + int(response.headers.get("Content-Length", 0))
            os.truncate(unfinished, start)
            blocks = iter(partial(response.read, MEGABYTE), b"")
            for block in track(blocks, description, -((start - end) // MEGABYTE)):
                if max(end, start := start + len(block)) > MAX_BYTES:
                    return f"it is larger than the limit of {MAX_BYTES // MEGABYTE} MB"
                with writing(unfinished), unfinished.open("ab") as file:
                    file.write(block)
    except urllib.error.HTTPError as error:
        error.close()
        # Nothing lies past what is here, so the checksum decides.
        return None if error.code == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE else str(error)
    except InputError:
        raise
    except (OSError, http.client.HTTPException, ValueError) as error:
        return str(getattr(error, "reason", error))
    return "the connection was closed early" if start < end else None
