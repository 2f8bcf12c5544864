"""A file's sound as a run of blocks, at its own rate and with all its channels.

Errors raised here give only the cause: the caller puts the recording's name in front.
"""

import io
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from idiophone.core.errors import InputError
from idiophone.formats.containers import check_whole
from idiophone.formats.wav import WavHeader, read_wav_header, read_wav_samples

if TYPE_CHECKING:
    import av

MAX_HOURS = 12
MAX_CHANNELS = 64
MIN_RATE, MAX_RATE = 4_000, 768_000
MAX_SPHERE_HEADER_BYTES = 1 << 20
MAX_BAD_PACKETS = 8  # tags and joins inside MP3 and AAC streams look like bad packets
MOST_AMR_PAUSE_BYTES = 6  # a packet of comfort noise, or of nothing; one of speech has 13 or more
BLOCK_SAMPLES = 1 << 16

# Formats that hold their own sound. Playlists and concat scripts, which name other files, are left out.
_DEMUXERS = (
    "aac,ac3,aiff,alaw,amr,ape,asf,au,avi,caf,dss,dts,eac3,flac,flv,g722,gsm,ircam,matroska,mov,mp3,mpeg,mpegts,mulaw,"
    "mxf,nistsphere,nsp,ogg,qcp,rm,shn,sln,sox,tta,voc,w64,wav,wv"
)
_DECLARE_EXACT_LENGTH = {"aiff", "au", "flac", "mov", "nistsphere"}

Block = tuple[int, np.ndarray]  # the index of the first sample, and (n_samples, n_channels) float32 at full scale 1


@dataclass(frozen=True)
class Sound:
    """An open file or an array, within the limits on rate and channels."""

    rate: int
    n_channels: int
    n_samples: int | None  # where it is known before decoding
    blocks: Callable[[int], Iterator[Block]]  # called once, with the first sample wanted; they may start before it

    def __post_init__(self) -> None:
        if not MIN_RATE <= self.rate <= MAX_RATE:
            raise InputError(f"has a sample rate of {self.rate} Hz; it must be from {MIN_RATE} to {MAX_RATE} Hz")
        if not 1 <= self.n_channels <= MAX_CHANNELS:
            raise InputError(f"has {self.n_channels} channels; it must have from 1 to {MAX_CHANNELS}")


def sliced_sound(rate: int, n_channels: int, n_samples: int, read: Callable[[int, int], np.ndarray]) -> Sound:
    """Sound that can start anywhere: `read(first, count)` gives (count, n_channels) samples of any dtype."""

    def blocks(wanted: int) -> Iterator[Block]:
        # Blocks lie on a fixed grid, so a piece is cut the same way whatever else is read with it.
        for first in range(wanted - wanted % BLOCK_SAMPLES, n_samples, BLOCK_SAMPLES):
            yield first, _to_float(read(first, min(BLOCK_SAMPLES, n_samples - first)))

    return Sound(rate, n_channels, n_samples, blocks)


def _to_float(samples: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):  # non-finite samples are refused later, by name
        floats = samples.astype(np.float32)
    if samples.dtype.kind != "f":
        floats *= 2.0 ** (1 - 8 * samples.itemsize)
    if samples.dtype.kind == "u":
        floats -= 1
    return floats


@contextmanager
def open_sound(path: Path) -> Iterator[Sound]:
    """Open an audio file, or the first sound track of a video."""
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            raise InputError(f"is a folder; name the audio files in it, as in {path / '*.wav'}")
        if not stat.S_ISREG(status.st_mode):
            raise InputError("is a pipe or device; save the audio in a file first")
        if status.st_size == 0:
            raise InputError("is empty")
        with path.open("rb") as opened:
            file = _unpack_shortened_mu_law(opened)
            header = read_wav_header(file)
            if header and header.is_plain:
                read = partial(read_wav_samples, file, header)
                yield sliced_sound(header.rate, header.n_channels, header.n_samples, read)
            else:
                with _open_with_ffmpeg(file, header) as sound:
                    yield sound
    except FileNotFoundError:
        raise InputError("no such file") from None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror or error}") from error


def _unpack_shortened_mu_law(file: BinaryIO) -> BinaryIO:
    """WAV in memory for the one SPHERE coding that FFmpeg lacks; any other file as it is."""
    sphere = re.match(rb"NIST_1A\s+(\d+)\s", file.read(32))
    if not sphere:
        return file
    if int(sphere[1]) > MAX_SPHERE_HEADER_BYTES:
        raise InputError(f"declares a SPHERE header of {int(sphere[1]):,} bytes; the limit is 1 MiB")
    if not re.search(rb"sample_coding +-s\d+ +(mu-|u)law,embedded-shorten", file.read(int(sphere[1]))):
        return file
    import desphere

    file.seek(0)
    try:
        return io.BytesIO(desphere.transcode_bytes(file.read()))
    except (desphere.DesphereError, ValueError, OverflowError) as error:
        raise InputError(f"is cut short or damaged: {error}") from error


@contextmanager
def _open_with_ffmpeg(file: BinaryIO, wav_header: WavHeader | None) -> Iterator[Sound]:
    import av

    check_whole(file)
    file.seek(0)
    # FFmpeg gets an open file and no protocol, so nothing in the file or its name can make it open another.
    options = {"format_whitelist": _DEMUXERS, "protocol_whitelist": "none"}
    # Before release 19, which dropped this option, PyAV refused a file whose tags are not UTF-8.
    any_tags: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
    try:
        container = av.open(file, "r", container_options=options, **any_tags)
    except (av.FFmpegError, OSError, ValueError) as error:
        cause = "is WAV in an unknown coding" if wav_header else "is not audio in a known format, or is cut short"
        raise InputError(cause) from error
    with container:
        if not container.streams.audio:
            raise InputError("has no sound track")
        stream = container.streams.audio[0]
        if stream.codec_context is None:
            raise InputError("has sound in a coding that FFmpeg cannot decode")
        frames = _decode(container, stream)
        first = next(frames, None)  # only a decoded frame is sure of its rate and channels
        if first is None:
            raise InputError("holds no sound")
        blocks = _gather(chain([first], frames), first.layout.name, first.sample_rate)
        exact = _declared_seconds(container, stream)
        n_samples = None if exact is None else round(exact * first.sample_rate)
        yield Sound(first.sample_rate, first.layout.nb_channels, n_samples, lambda _: blocks)


def _declared_seconds(container: "av.container.InputContainer", stream: "av.AudioStream") -> float | None:
    """The length in the header, unless it may be an estimate."""
    kind = container.format.name.split(",")[0]
    counted_by_encoder = kind == "mp3" and bool(stream.start_time)  # only an encoder's own tag states its delay
    if (kind in _DECLARE_EXACT_LENGTH or counted_by_encoder) and stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return None


def _decode(container: "av.container.InputContainer", stream: "av.AudioStream") -> Iterator["av.AudioFrame"]:
    import av

    spare_packets = MAX_BAD_PACKETS if container.format.name in ("mp3", "aac", "mpegts") else 0
    seconds, is_amr = 0.0, "amr" in stream.codec_context.name
    try:
        for packet in _whole_packets(container, stream):
            try:
                frames = [_pause(stream)] if is_amr and _is_pause(packet) else stream.decode(packet)
            except av.InvalidDataError:
                if (spare_packets := spare_packets - 1) < 0:
                    raise
                continue
            for frame in frames:
                seconds += frame.samples / max(frame.sample_rate, 1)
                yield frame
    except (av.FFmpegError, EOFError, IndexError) as error:  # PyAV gives IndexError for a stream that appears midway
        raise InputError(f"is cut short or damaged after {seconds:.1f} s") from error
    declared = _declared_seconds(container, stream)
    if declared and seconds < 0.99 * declared - 0.15:  # codecs round lengths to whole packets
        raise InputError(f"is cut short: it holds {seconds:.1f} s of the {declared:.1f} s that it declares")


def _whole_packets(container: "av.container.InputContainer", stream: "av.AudioStream") -> Iterator["av.Packet"]:
    """Raises EOFError after a last frame of MP3 or raw AAC that is incomplete. These need state no length."""
    kind, is_cut = container.format.name, False
    sizes: dict[bytes, int] = {}  # the first three bytes of an MP3 frame fix its size
    for packet in container.demux(stream):
        if packet.size and kind == "mp3":
            head = bytes(packet)[:3]
            is_cut = head[0] == 0xFF and packet.size < sizes.get(head, 0)
            sizes[head] = min(packet.size, sizes.get(head, packet.size))
        elif packet.size and kind == "aac":  # whose header has the frame's size in 13 bits
            is_cut = packet.size < (int.from_bytes(bytes(packet)[3:6]) >> 5 & 0x1FFF)
        yield packet
    if is_cut:
        raise EOFError


def _is_pause(packet: "av.Packet") -> bool:
    """Whether AMR sent no speech for these 20 ms, as phones do between words. FFmpeg's decoder refuses such packets."""
    return 0 < packet.size <= MOST_AMR_PAUSE_BYTES and bytes(packet)[0] >> 3 & 15 in (8, 9, 14, 15)


def _pause(stream: "av.AudioStream") -> "av.AudioFrame":
    import av

    rate = stream.codec_context.sample_rate
    frame = av.AudioFrame.from_ndarray(np.zeros((1, rate // 50), np.float32), "fltp", "mono")
    frame.sample_rate = rate
    return frame


def _gather(frames: Iterator["av.AudioFrame"], layout: str, rate: int) -> Iterator[Block]:
    """Join short frames into blocks, keeping the first layout and rate even if the stream changes them midway."""
    import av

    position = 0
    try:
        for _, run in groupby(frames, lambda frame: (frame.format.name, frame.layout.name, frame.sample_rate)):
            converter = av.AudioResampler("flt", layout, rate)
            for joined in chain(_join_frames(run), [None]):
                for frame in converter.resample(joined):
                    yield position, frame.to_ndarray().reshape(frame.samples, -1)
                    position += frame.samples
    except av.FFmpegError as error:
        raise InputError(f"is damaged after {position / rate:.1f} s") from error


def _join_frames(frames: Iterator["av.AudioFrame"]) -> Iterator["av.AudioFrame"]:
    import av

    waiting = av.AudioFifo()
    try:
        for frame in frames:
            frame.pts = None  # real time stamps have gaps, which the queue would refuse
            waiting.write(frame)
            if waiting.samples >= BLOCK_SAMPLES and (joined := waiting.read()):
                yield joined
    except InputError:
        if joined := waiting.read():  # a selection may reach right up to the damage
            yield joined
        raise
    if joined := waiting.read():
        yield joined
