"""Writing results: whole or not at all, and only where they destroy nothing.

Every job checks its outputs before it does the work. An output may not be an input of the job, a recording, or a file
of a model or a store.
"""

import os
import re
import secrets
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from idiophone.core.errors import InputError
from idiophone.core.terminal import cleaning_up, printable_lines

PathLike = str | os.PathLike[str]
# Windows refuses to replace or delete a file while a reader or a virus scanner has it open or mapped.
BUSY_SECONDS = 10.0 if sys.platform == "win32" else 0.0

STORE_INDEX, STORE_LOCK, STORE_MODEL, STORE_SPEAKERS = "store.json", "store.lock", "model-copy", "speaker-files"
SNIFFED_BYTES = 2 << 20  # more than the longest SPHERE header, which is text
MAX_UNDECODABLE_SHARE = 0.2  # of a text's characters; mu-law and other headerless audio has about half

_STORE_PARTS = {STORE_INDEX: "index", STORE_LOCK: "lock", STORE_MODEL: "model", STORE_SPEAKERS: "speakers"}
_URL = re.compile(r"[a-z][\w+.:-]+:([/\\]|$)", re.IGNORECASE)  # Path drops a slash, and one letter is a drive
_INDEX_START = re.compile(r'\{\s*"format_version"')

Paths = Iterable[PathLike | None]


def user_cache(name: str) -> Path:
    """Return the path of one of idiophone's folders among the user's caches."""
    caches = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or "~/.cache"
    return Path(os.path.expanduser(caches), "idiophone", name)  # noqa: PTH111 - cannot raise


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
def writing(destination: PathLike) -> Iterator[None]:
    """Turn the system's errors in the block into one that names the destination."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{destination}: cannot be written: {error.strerror or error}") from error


@contextmanager
def atomic_path(destination: PathLike) -> Iterator[Path]:
    """Yield a scratch path, whose content goes to `destination` if the block ends without an error.

    A file that is there keeps its permissions, a link stays a link, and a pipe or device is written to.
    """
    path = Path(destination)
    with writing(path), _sending(path) if is_stream(path) else _replacing(path) as scratch:
        yield scratch


def is_stream(path: Path) -> bool:
    """Test whether a path is a pipe or a device, which is written to and never replaced."""
    # /dev/stdout can lead to a plain file, which the shell may be appending to.
    return path.exists() and not path.is_dir() and (not path.is_file() or path.parent.as_posix() in ("/dev", "/dev/fd"))


@contextmanager
def _scratch_file(folder: Path, suffix: str = "") -> Iterator[Path]:
    scratch = folder / f".{secrets.token_hex(6)}.partial{suffix}"
    with cleaning_up(lambda: when_not_busy(lambda: scratch.unlink(missing_ok=True))):
        yield scratch


@contextmanager
def _sending(stream: Path) -> Iterator[Path]:
    folder = tempfile.TemporaryDirectory()
    with cleaning_up(folder.cleanup):
        yield (scratch := Path(folder.name, stream.name))
        with scratch.open("rb") as source, stream.open("ab") as sink:
            if sink.isatty():
                sink.writelines(printable_lines(line.decode(errors="surrogateescape")).encode() for line in source)
            else:
                shutil.copyfileobj(source, sink)


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    path = _resolved(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with _scratch_file(path.parent, path.suffix) as scratch:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        with suppress(OSError):
            shutil.copymode(path, scratch)
        when_not_busy(lambda: scratch.replace(path))


def write_atomically(destination: PathLike, content: str | bytes) -> None:
    """Write bytes, or text as UTF-8."""
    with atomic_path(destination) as scratch:
        scratch.write_bytes(content.encode(errors="surrogateescape") if isinstance(content, str) else content)


def check_writable(destination: PathLike) -> None:
    """Refuse a file that could not be written, or a folder that could not be written in. Neither need exist."""
    path = Path(destination)
    with writing(path):
        if not is_stream(path):
            target = _resolved(path)
            nearest = target if target.is_dir() else next(filter(Path.exists, target.parents), target)
            with _scratch_file(nearest) as probe:
                probe.touch()


def check_output_files(outputs: Paths, inputs: Paths = ()) -> None:
    """Refuse any output that cannot be written, or whose writing would destroy something. None is skipped."""
    paths = [Path(output) for output in outputs if output is not None]
    _check_places(paths, inputs)
    for path in paths:
        with writing(path):
            if is_stream(path):
                continue
            if (target := _resolved(path)).is_dir():
                raise InputError(f"{path}: is a folder; give the name of a file")
            if target.exists() and (content := _protected_content(target)):
                raise InputError(f"{path}: the result would overwrite {content}; choose another name")
    for path in {path.parent: path for path in paths}.values():
        check_writable(path)


def check_output_folder(output: PathLike, inputs: Paths = ()) -> None:
    """Refuse a folder that cannot be written, is part of a store, or is one of the `inputs`. It need not exist."""
    folder = Path(output)
    _check_places([folder], inputs)
    with writing(folder):
        if (target := _resolved(folder)).exists() and not target.is_dir():
            raise InputError(f"{folder}: is a file, and the result would overwrite it; give the name of a folder")
    check_writable(folder)


def check_local(path: PathLike) -> None:
    """Refuse a URL, which the file system would take for a folder called `redis:` or `s3:`."""
    if _URL.match(name := os.fspath(path)):
        without_password = re.sub(r":[/\\]*(?:.*@)?", "://", name, count=1)
        raise InputError(f"{without_password}: is a URL, and only a path on this machine can be used here")


def _check_places(outputs: list[Path], inputs: Paths) -> None:
    by_identity: dict[Hashable, Path] = {}
    for path in outputs:
        check_local(path)
        with writing(path):
            if by_identity.setdefault(_identity(_resolved(path)), path) is not path:
                raise InputError(f"{path}: two results would be written there, and they need different names")
            if part := _store_part(path):
                raise InputError(f"{path}: the result would overwrite a store's own {part}; choose another place")
    for source in dict.fromkeys(filter(None, inputs)) if outputs else ():
        if (clash := by_identity.get(_identity(source))) and (clash.is_file() or not is_stream(clash)):
            raise InputError(f"{clash}: the result would overwrite what it is made from; choose another name")


def _resolved(path: PathLike) -> Path:
    """Follow links and `..`, even past a folder that writing would first make."""
    if "\0" in os.fspath(path):
        raise InputError(f"{os.fspath(path)!r}: a path cannot hold a NUL character")
    return Path(os.path.realpath(path))


def _identity(path: PathLike) -> Hashable:
    """Return a value that is equal for all the names of one file: links of either kind, and other capitals."""
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return _resolved(path)
    return (status.st_dev, status.st_ino) if status.st_ino else _resolved(path)  # some network drives give 0


def _store_part(path: Path) -> str | None:
    """Name the part of a store that the path is, or is inside."""
    target = _resolved(path)
    for place in (target, *target.parents):
        if (part := _STORE_PARTS.get(place.name.lower())) and place.with_name(STORE_INDEX).exists():
            return part
    return None


def _protected_content(path: Path) -> str | None:
    """Describe what a file holds, if no result may replace it.

    Every result is text. So a recording is known whatever its name or format, even if it is damaged or has no header.
    """
    with path.open("rb") as file:
        text = file.read(SNIFFED_BYTES).decode(errors="replace")
    n_undecodable = text.count("\N{REPLACEMENT CHARACTER}") + text.count("\x7f")
    if "\0" in text or n_undecodable > MAX_UNDECODABLE_SHARE * len(text):
        return "a recording, or another file that is not UTF-8 text"
    return "the index of a model or a store" if _INDEX_START.match(text) else None
