"""Whether a container is as long as it says. FFmpeg reads these to wherever they stop, and reports nothing."""

import os
import struct
from typing import BinaryIO

from idiophone.core.errors import InputError

HEAD_BYTES = 1 << 16
SPARE_BYTES = 64  # writers differ on padding, and on whether a header counts
_LONGEST_OGG_PAGE = 65_307
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")


def check_whole(file: BinaryIO) -> None:
    """Refuse an Ogg, W64, CAF, Matroska, ASF or AVI file that is cut short. Other formats pass."""
    present = file.seek(0, os.SEEK_END)
    file.seek(0)
    head = file.read(HEAD_BYTES)
    if head.startswith(b"OggS"):
        _check_last_ogg_page(file, present)
    elif stated_bytes := _STATED_BYTES.get(head[:4]):
        try:
            stated = stated_bytes(head)
        except (struct.error, IndexError, ValueError):  # FFmpeg judges a header that is odd or incomplete
            return
        if stated is not None and stated > present + SPARE_BYTES:
            raise InputError(f"is cut short: it holds {present:,} of the {stated:,} bytes that it declares")


def _check_last_ogg_page(file: BinaryIO, present: int) -> None:
    """Ogg declares no length, so only a broken last page shows that a file was cut."""
    file.seek(max(0, present - _LONGEST_OGG_PAGE))
    _, found, page = file.read().rpartition(b"OggS\0")
    if found and (len(page) < 22 or len(page) < 22 + page[21] + sum(page[22 : 22 + page[21]])):
        raise InputError("is cut short: its last Ogg page is incomplete")


# Each gives the least size of the whole file, or None if it was written as a stream that could not know.


def _w64(head: bytes) -> int | None:
    (size,) = struct.unpack_from("<Q", head, 16)
    return size if size < 1 << 62 else None


def _avi(head: bytes) -> int | None:
    (size,) = struct.unpack_from("<I", head, 4)
    return 8 + size if head[8:12] == b"AVI " and size < 0x7FFF_0000 else None


def _caf(head: bytes) -> int | None:
    end, name, size = 8, b"", 0
    while name != b"data" and size >= 0:
        name, size = struct.unpack_from(">4sq", head, end)
        end += 12 + size
    return end if size >= 0 else None


def _matroska(head: bytes) -> int | None:
    """The file is two elements, a header and a segment, each with four bytes of name and a size of varying width."""
    end = 0
    for name in (b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"):
        width = 9 - head[end + 4].bit_length()
        unknown = (1 << 7 * width) - 1
        size = int.from_bytes(head[end + 4 : end + 4 + width]) & unknown
        if head[end : end + 4] != name or size == unknown:
            return None
        end += 4 + width + size
    return end


def _asf(head: bytes) -> int | None:
    size, flags = struct.unpack_from("<40xQ40xI", head, head.index(_ASF_PROPERTIES))
    return None if flags & 1 else size  # the first flag marks a broadcast


_STATED_BYTES = {b"riff": _w64, b"RIFF": _avi, b"caff": _caf, b"\x1a\x45\xdf\xa3": _matroska, b"\x30\x26\xb2\x75": _asf}
