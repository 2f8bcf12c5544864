"""WAV headers, and the samples of uncompressed WAV.

FFmpeg hides that a WAV file is cut short, refuses big-endian floats, and takes longer to open a file than NumPy takes
to read it, so it is left only the compressed codings.
"""

import os
import struct
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from idiophone.core.errors import InputError

MAX_CHUNKS = 1000  # before the samples
_INTEGER, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_PLAIN_CODINGS = {(_INTEGER, 1), (_INTEGER, 2), (_INTEGER, 3), (_INTEGER, 4), (_FLOAT, 4), (_FLOAT, 8)}


@dataclass(frozen=True)
class WavHeader:
    byte_order: str  # "<" or ">"
    coding: int
    n_channels: int
    rate: int
    frame_bytes: int  # one sample of every channel
    data_offset: int
    data_bytes: int

    @property
    def is_plain(self) -> bool:
        return self.n_channels > 0 and (self.coding, self.frame_bytes / self.n_channels) in _PLAIN_CODINGS

    @property
    def n_samples(self) -> int:
        return self.data_bytes // self.frame_bytes


def read_wav_header(file: BinaryIO) -> WavHeader | None:
    """The header of a RIFF, RIFX or RF64 file, or None for any other format."""
    file_bytes = file.seek(0, os.SEEK_END)
    file.seek(0)
    opening = file.read(12)
    if opening[:4] not in (b"RIFF", b"RIFX", b"RF64", b"BW64") or opening[8:] != b"WAVE":
        return None
    order = ">" if opening[:4] == b"RIFX" else "<"
    chunks: dict[bytes, bytes] = {}
    try:
        for _ in range(MAX_CHUNKS):
            name, size = struct.unpack(f"{order}4sI", file.read(8))
            offset = file.tell()
            if name == b"data":
                break
            chunks[name] = file.read(min(size, 40))
            file.seek(offset + size)
            if size % 2 and file.read(1) != b"\0":  # some writers leave out the padding byte
                file.seek(offset + size)
        else:
            raise InputError(f"has over {MAX_CHUNKS} WAV chunks before its samples")
        form = chunks[b"fmt "]
        coding, n_channels, rate, _, frame_bytes = struct.unpack_from(f"{order}HHIIH", form)
        if coding == _EXTENSIBLE:
            (coding,) = struct.unpack_from(f"{order}I", form, 24)
        if b"ds64" in chunks:
            (size,) = struct.unpack_from("<Q", chunks[b"ds64"], 8)
    except (struct.error, KeyError):
        raise InputError("is cut short or damaged: its WAV header is incomplete") from None
    return WavHeader(order, coding, n_channels, rate, frame_bytes, offset, _data_bytes(size, file_bytes - offset))


def _data_bytes(declared: int, present: int) -> int:
    # A program that writes to a pipe cannot know the length. It puts 0, or about the largest 31- or 32-bit number.
    if declared == 0 or 0x7FFF_0000 <= declared <= 0x8000_0000 or 0xFFFF_0000 <= declared <= 0xFFFF_FFFF:
        return present
    if declared > present + 44:  # some writers count the header too
        raise InputError(f"is cut short: it holds {present:,} of the {declared:,} bytes of sound that it declares")
    return min(declared, present)


def read_wav_samples(file: BinaryIO, header: WavHeader, first: int, count: int) -> np.ndarray:
    """(count, n_channels) samples of a plain file as stored, except that 24-bit integers are widened to 32 bits."""
    file.seek(header.data_offset + first * header.frame_bytes)
    stored = file.read(count * header.frame_bytes)
    width = header.frame_bytes // header.n_channels
    if width == 3:
        padding = (1, 0) if header.byte_order == "<" else (0, 1)
        stored, width = np.pad(np.frombuffer(stored, np.uint8).reshape(-1, 3), ((0, 0), padding)).tobytes(), 4
    kind = "f" if header.coding == _FLOAT else "u" if width == 1 else "i"
    return np.frombuffer(stored, f"{header.byte_order}{kind}{width}").reshape(-1, header.n_channels)
