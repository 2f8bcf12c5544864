"""Speaker embeddings from other programs: a NumPy archive, a Kaldi archive or a text table."""

import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from idiophone.core.errors import InputError
from idiophone.core.files import PathLike
from idiophone.io.table import MAX_TITLE_ROWS, SEPARATORS, split_line
from idiophone.io.text import MAX_FILE_BYTES, is_number, located, quoted, read_bytes, read_text, some

_KALDI_VECTOR = re.compile(rb"(\S+) \0B([FD])V \x04(.{4})", re.DOTALL)  # the id, float or double, and the length
_KALDI_BRACKETS = re.compile(r"(?<=\s)\[|\]\s*$")

Entry = tuple[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Embeddings:
    ids: list[str]  # distinct
    vectors: np.ndarray  # (n_ids, n_dimensions) float32, finite and not all 0


def read_embeddings(path: PathLike) -> Embeddings:
    """Read one vector for each id. The content tells the format, and nothing is unpickled."""
    content = read_bytes(path)
    is_numpy, is_kaldi = content.startswith((b"PK\3\4", b"\x93NUMPY")), re.match(rb"\S+ \0B", content)
    text = "" if is_numpy or is_kaldi else read_text(path)
    with located(path):
        entries = list(_from_npz(content) if is_numpy else _from_ark(content) if is_kaldi else _from_text(text))
        if not entries:
            raise InputError("holds no embeddings; each line needs an id and then its numbers")
        ids, size = [name for name, _ in entries], entries[0][1].size
        if repeated := [name for name, count in Counter(ids).items() if count > 1]:
            raise InputError(f"gives more than one embedding for {some(repeated)}")
        if others := [name for name, vector in entries if vector.size != size]:
            raise InputError(f"{quoted(ids[0])} has {size} numbers, unlike {some(others)}")
        with np.errstate(over="ignore", invalid="ignore"):
            vectors = np.array([vector.ravel() for _, vector in entries], np.float32)
            lengths = np.linalg.norm(vectors, axis=1)
        if len(bad := np.flatnonzero(~np.isfinite(lengths) | (lengths == 0))):
            raise InputError(f"an embedding must be finite and not all 0, unlike {some(ids[row] for row in bad)}")
    return Embeddings(ids, vectors)


def _from_npz(content: bytes) -> Iterator[Entry]:
    """Read an array for each id, or else an array of ids beside a matrix of their vectors."""
    advice = "save them with numpy.savez(path, ids=names, embeddings=matrix)"
    if not content.startswith(b"PK"):
        raise InputError(f"is one array, with no ids; {advice}")
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            if sum(member.file_size for member in archive.zip.infolist()) > MAX_FILE_BYTES:
                raise ValueError(f"it unpacks to over {MAX_FILE_BYTES >> 30} GiB")
            arrays = {name: np.asarray(archive[name]) for name in archive.files}
    except (ValueError, OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"is not a NumPy archive of numbers and strings ({error}); {advice}") from error
    entries = list(arrays.items())
    if sorted(array.ndim for array in arrays.values()) == [1, 2]:
        ids, matrix = sorted(arrays.values(), key=np.ndim)
        if ids.dtype.kind in "SUiu" and len(ids) == len(matrix):
            names = np.strings.decode(ids, errors="replace") if ids.dtype.kind == "S" else ids.astype(str)
            entries = list(zip(names.tolist(), matrix, strict=True))
    for name, array in entries:
        if array.dtype.kind not in "fiu" or array.squeeze().ndim != 1:
            raise InputError(f"{quoted(name)} is not one vector of numbers; {advice}")
        yield name, array


def _from_ark(content: bytes) -> Iterator[Entry]:
    start = 0
    while start < len(content):
        if not (header := _KALDI_VECTOR.match(content, start)):
            raise InputError(f"has something other than a Kaldi vector at byte {start:,}")
        name, dtype = header[1].decode(errors="replace"), np.dtype("<f4" if header[2] == b"F" else "<f8")
        start = header.end() + dtype.itemsize * (size := int.from_bytes(header[3], "little"))
        if start > len(content):
            raise InputError(f"is cut short in the embedding of {quoted(name)}")
        yield name, np.frombuffer(content, dtype, size, header.end())


def _from_text(text: str) -> Iterator[Entry]:
    """Read lines of an id and its numbers. Whatever is above the first is taken for a title or a header."""
    lines = [
        (number, _KALDI_BRACKETS.sub("", line))
        for number, line in enumerate(text.split("\n"), 1)
        if line.strip(SEPARATORS) and not line.startswith("# ")
    ]
    for first, (_, line) in enumerate(lines[:MAX_TITLE_ROWS]):
        counts = {mark: _count_values(split_line(line, mark)) for mark in SEPARATORS}
        if counts[separator := max(counts, key=counts.__getitem__)] > 1:
            lines = lines[first:]
            break
    else:
        return
    for number, line in lines:
        name, *cells = split_line(line, separator) or [""]
        cells = [cell.replace(",", ".").replace("\N{MINUS SIGN}", "-") for cell in cells]
        try:
            if not name or not cells:
                raise ValueError("one is missing")
            yield name, np.array(cells, np.float64)
        except ValueError as error:
            raise InputError(f"line {number} needs an id and then numbers: {str(error)[:120]}") from error


def _count_values(cells: list[str]) -> int:
    """Count the numbers after an id. A line that is mostly words, or a header's 0, 1, 2 and so on, has none."""
    values = cells[1:]
    is_header = any(values == [str(place) for place in range(start, start + len(values))] for start in (0, 1))
    count = sum(is_number(cell.replace("\N{MINUS SIGN}", "-")) or cell.lower() == "nan" for cell in values)
    return count if 2 * count > len(values) and not is_header else 0
