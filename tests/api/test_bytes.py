"""Bytes and open files in the place of a path."""

import io
import os
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest
import soundfile
from synthetic import EXAMPLES

import idiophone
from idiophone import InputError, TooLong
from idiophone.api.inputs import as_list, read_source
from idiophone.io.audio import audio_from_bytes, read_audio
from idiophone.io.length import LengthLimit

SAMPLES = sorted((Path(__file__).parents[1] / "io" / "samples").iterdir())
CLIPS = [EXAMPLES / name for name in ("known.wav", "questioned.m4a", "cori-1.opus", "cori-2.webm")]


def outcome(read):
    try:
        return read().samples.tobytes()
    except InputError as error:
        return str(error).partition(": ")[2].partition("choose one")[0]


@pytest.mark.parametrize("path", [*CLIPS, *SAMPLES], ids=lambda path: path.name)
def test_bytes_decode_as_their_file_does(path):
    assert outcome(lambda: read_source(path.read_bytes())[0]) == outcome(lambda: read_audio(path))


def test_every_kind_of_open_file_is_read_whole_and_left_as_it_was():
    content = (path := EXAMPLES / "cori-1.opus").read_bytes()
    reading, writing = os.pipe()
    # A pipe on Windows holds less than the clip, so it must be read while it is written.
    threading.Thread(target=lambda: (os.write(writing, content), os.close(writing)), daemon=True).start()
    with path.open("rb") as opened, tempfile.SpooledTemporaryFile() as spooled, os.fdopen(reading, "rb") as pipe:
        spooled.write(content)
        opened.seek(5)
        for source in (opened, spooled, pipe, bytearray(content), memoryview(content)):
            (only,) = as_list(source)
            np.testing.assert_array_equal(read_source(only)[0].samples, read_audio(path).samples)
        assert (opened.tell(), read_source(opened)[0].name) == (5, str(path))


@pytest.mark.slow
def test_a_comparison_of_bytes_equals_that_of_paths_and_makes_no_file(monkeypatch):
    known, questioned = CLIPS[:2]
    expected = idiophone.compare(known, questioned)
    monkeypatch.setattr(tempfile, "tempdir", "/no/such/folder")
    result = idiophone.compare(io.BytesIO(known.read_bytes()), questioned.read_bytes())
    assert (result.phones, result.known.name, result.questioned.name) == (
        expected.phones,
        "the known file",
        "the questioned bytes",
    )


def test_what_is_not_audio_is_named():
    closed = io.BytesIO()
    closed.close()
    for source, cause in [
        (b"", "the bytes: is empty"),
        (str(CLIPS[0]).encode(), "the bytes: is not audio"),
        (CLIPS[0].read_bytes()[:9999], "the bytes: is cut short"),
        (io.StringIO("x"), 'open it with "rb"'),
        (closed, "the file: cannot be read"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_source(source)


def test_a_limit_holds_with_or_without_a_length_in_the_header_and_for_many_channels():
    soundfile.write(dense := io.BytesIO(), np.zeros((96_000, 8), np.int16), 96_000, format="FLAC")
    for content in [dense.getvalue(), *(path.read_bytes() for path in CLIPS)]:
        with pytest.raises(TooLong, match="upload: is longer than the limit"):
            audio_from_bytes(content, name="upload", limit=LengthLimit(2))
        assert audio_from_bytes(content, limit=LengthLimit(60)).seconds >= 1
