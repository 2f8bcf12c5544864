import io
import struct
import subprocess
import sys
import tracemalloc
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from synthetic import EXAMPLES

from idiophone.core.errors import InputError
from idiophone.core.records import Recording
from idiophone.io import audio as audio_module
from idiophone.io.audio import audio_from_array, read_audio, read_audios
from idiophone.io.decoding import open_sound


def tone(seconds=1.0, rate=16000, hertz=440):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)


def talker(seed, seconds=12):
    """Noise in bursts of a syllable's length."""
    random = np.random.default_rng(seed)
    loudness = np.repeat(random.random(seconds * 5) ** 2 * (random.random(seconds * 5) < 0.7), 3200)
    return 0.2 * loudness * random.normal(size=len(loudness)) + 1e-4 * random.normal(size=len(loudness))


def encoded(samples, rate=16000, format="WAV", **options):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, format=format, **options)
    return file.getvalue()


def saved(folder, content, name="sound"):
    (folder / name).write_bytes(content)
    return folder / name


def with_ffmpeg(path, codec, rate, *, video=False, **options):
    with av.open(path, "w") as container:
        picture = container.add_stream("mpeg4", rate=5, width=16, height=16) if video else None
        if codec:
            stream = container.add_stream(codec, rate=rate, layout="mono", **options)
            frame = av.AudioFrame.from_ndarray(tone(1, rate).astype(np.float32)[None], "flt", "mono")
            frame.sample_rate = rate
            container.mux([*stream.encode(frame), *stream.encode(None)])
        if picture:
            container.mux([*picture.encode(av.VideoFrame(16, 16, "yuv420p")), *picture.encode(None)])
    return path


def pitch(samples):
    return np.abs(np.fft.rfft(samples, 16000)).argmax()


def decoded(path):
    with open_sound(path) as sound:
        return np.concatenate([block for _, block in sound.blocks(0)]), sound.rate


@pytest.mark.parametrize(
    ("format", "subtype", "endian"),
    [
        *(("WAV", subtype, "FILE") for subtype in ("PCM_U8", "ULAW", "ALAW", "GSM610", "IMA_ADPCM", "MS_ADPCM")),
        *(
            ("WAV", subtype, order)
            for subtype in ("PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")
            for order in ("LITTLE", "BIG")
        ),
        *((format, "PCM_24", "FILE") for format in ("WAVEX", "RF64", "W64", "FLAC", "AIFF", "AU", "CAF")),
        *(("NIST", subtype, "FILE") for subtype in ("PCM_16", "PCM_S8", "ULAW", "ALAW")),
        ("OGG", "VORBIS", "FILE"),
        ("OGG", "OPUS", "FILE"),
        ("MP3", None, "FILE"),
    ],
)
def test_codings_agree_with_libsndfile(tmp_path, format, subtype, endian):
    path = saved(tmp_path, encoded(tone(), format=format, subtype=subtype, endian=endian))
    expected = soundfile.read(path, 16000)[0]
    tolerance = 0.02 if subtype in ("OPUS", "GSM610", "IMA_ADPCM", "MS_ADPCM") else 1e-4
    np.testing.assert_allclose(read_audio(path).samples[500:15500], expected[500:15500], atol=tolerance)


@pytest.mark.parametrize(
    ("name", "codec", "rate", "options"),
    [
        ("memo.m4a", "aac", 44100, {}),
        ("film.mp4", "aac", 48000, {"video": True}),
        ("film.mkv", "libopus", 48000, {"video": True}),
        ("old.wma", "wmav2", 22050, {"bit_rate": 32000}),
    ],
)
def test_phone_memos_and_videos(tmp_path, name, codec, rate, options):
    if codec not in av.codecs_available:
        pytest.skip(f"this PyAV cannot write {codec}")
    audio = read_audio(with_ffmpeg(tmp_path / name, codec, rate, **options))
    assert (audio.source_rate, pitch(audio.samples)) == (rate, pytest.approx(440, abs=2))
    assert audio.seconds == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(("name", "rate"), [("narrow.amr", 8000), ("wide.awb", 16000)])
def test_amr_keeps_its_time_through_pauses_that_were_not_sent(name, rate):
    audio, source = read_audio(Path(__file__).parent / "samples" / name), read_audio(EXAMPLES / "known.wav").samples
    assert (audio.source_rate, audio.seconds) == (rate, 4)
    found, expected = (
        samples.reshape(-1, 1600).std(axis=1)
        for samples in (audio.samples, np.r_[source[:24000], np.zeros(16000), source[24000:48000]])
    )
    assert np.corrcoef(found, expected)[0, 1] > 0.9


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mkv", "pcm_s16le"), ("a.webm", "libopus"), ("a.avi", "pcm_s16le"), ("a.wma", "wmav2")]
)
def test_a_container_that_states_its_size_is_held_to_it(tmp_path, name, codec):
    path = with_ffmpeg(tmp_path / name, codec, 48000, bit_rate=128_000)
    assert read_audio(path).seconds == pytest.approx(1, abs=0.1)
    with pytest.raises(InputError, match="bytes that it declares"):
        read_audio(saved(tmp_path, path.read_bytes()[:-3000]))


def test_a_browser_recording_of_unknown_size_is_read_to_its_end(tmp_path):
    head, mark, rest = with_ffmpeg(tmp_path / "a.webm", "libopus", 48000).read_bytes().partition(b"\x18\x53\x80\x67")
    streamed = saved(tmp_path, head + mark + b"\x01" + b"\xff" * 7 + rest[8:])
    assert read_audio(streamed).seconds == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("rate", [8000, 11025, 22050, 44100, 48000, 96000])
def test_any_rate_is_resampled_without_delay(tmp_path, rate):
    audio = read_audio(saved(tmp_path, encoded(tone(7, rate), rate)))
    assert (audio.source_rate, audio.samples.dtype, audio.seconds) == (rate, np.float32, 7)
    np.testing.assert_allclose(audio.samples[100:-100], tone(7)[100:-100], atol=2e-3)


def test_mp3_files_joined_at_different_rates_are_read_to_the_end(tmp_path):
    parts = [with_ffmpeg(tmp_path / f"{rate}.mp3", "mp3", rate).read_bytes() for rate in (32000, 44100)]
    assert read_audio(saved(tmp_path, b"".join(parts), "both.mp3")).seconds == pytest.approx(2, abs=0.15)


@pytest.mark.parametrize("subtype", ["PCM_16", "ULAW"])
@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF])
def test_a_wav_written_to_a_pipe_is_read_to_its_end(tmp_path, size, subtype):
    head, mark, rest = encoded(tone(), subtype=subtype).partition(b"data")
    assert read_audio(saved(tmp_path, head + mark + struct.pack("<I", size) + rest[4:])).seconds == 1


def test_tags_in_another_encoding_do_not_matter(tmp_path):
    with soundfile.SoundFile(tmp_path / "a.aiff", "w", 16000, 1) as file:
        file.title = "cafe"
        file.write(tone())
    content = (tmp_path / "a.aiff").read_bytes()
    assert b"cafe" in content
    assert read_audio(saved(tmp_path, content.replace(b"cafe", "café".encode("cp1252")))).seconds == 1


def test_chunks_around_the_samples_are_not_sound(tmp_path):
    head, mark, rest = encoded(tone()).partition(b"data")
    odd_chunk = b"LIST\3\0\0\0abc\0"
    assert read_audio(saved(tmp_path, head + odd_chunk + mark + rest + odd_chunk)).seconds == 1


@pytest.mark.parametrize("format", ["WAV", "RF64", "FLAC", "NIST", "AIFF", "AU", "OGG", "MP3", "W64", "CAF"])
@pytest.mark.parametrize("kept", [0.002, 0.6])
def test_a_file_cut_short_is_refused(tmp_path, format, kept):
    content = encoded(talker(0, 4), format=format)
    with pytest.raises(InputError, match=r"sound: .*(cut short|no sound)"):
        read_audio(saved(tmp_path, content[: round(kept * len(content))]))


@pytest.mark.parametrize(("format", "codec"), [("mp3", "mp3"), ("adts", "aac")])
def test_a_stream_with_no_stated_length_is_refused_if_its_last_frame_is_cut(tmp_path, format, codec):
    file = io.BytesIO()
    with av.open(file, "w", format, {"write_xing": "0"} if codec == "mp3" else {}) as container:
        stream = container.add_stream(codec, rate=44100, layout="mono")
        frame = av.AudioFrame.from_ndarray(talker(0, 6).astype(np.float32)[None], "flt", "mono")
        frame.sample_rate = 44100
        container.mux([*stream.encode(frame), *stream.encode(None)])
    for ending in (b"", b"TAG" + bytes(125), bytes(300)):
        assert read_audio(saved(tmp_path, file.getvalue() + ending)).seconds == pytest.approx(2.2, abs=0.05)
    path = saved(tmp_path, file.getvalue()[:-5])
    with pytest.raises(InputError, match=r"cut short or damaged after 2\.2 s"):
        read_audio(path)
    assert read_audio(f"{path}#end=2.1").seconds == pytest.approx(2.1, abs=0.001)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"Dear reader,\n" * 99, "not audio"),
        (np.random.default_rng(0).bytes(20000), "not audio"),
        (encoded([]), "holds no sound"),
        (encoded([0.1, np.nan] * 99, subtype="FLOAT"), "not finite"),
        (encoded([[0.1, np.inf]] * 999, 44100, subtype="FLOAT"), "not finite"),
        (encoded([0.1, 1e300] * 99, 8000, subtype="DOUBLE"), "not finite"),
        (encoded(tone(), 100), "sample rate of 100 Hz"),
        (encoded(np.zeros((99, 65))), "65 channels"),
        (b"NIST_1A\n99999999\n", "limit is 1 MiB"),
        (b"RIFF\0\0\0\0WAVE" + b"JUNK\0\0\0\0" * 2000, "over 1000 chunks"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("name", ["bad.wav", "bad.mp3"])
def test_bad_files_are_named_with_the_cause(tmp_path, content, cause, name):
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        read_audio(saved(tmp_path, content, name))


def test_what_is_not_an_audio_file(tmp_path):
    silent_film = with_ffmpeg(tmp_path / "film.mp4", None, 0, video=True)
    causes = {
        tmp_path / "gone.wav": "no such file",
        tmp_path: "folder",
        silent_film: "no sound track",
        "x" * 999: "cannot be read|no such file",  # Windows says the second
    }
    for path, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            read_audio(path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.wav", "ffconcat version 1.0\nfile real.mp3\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nreal.mp3\n#EXT-X-ENDLIST\n"),
    ],
)
def test_playlists_are_not_followed(tmp_path, monkeypatch, name, text):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path, encoded(tone(), format="MP3"), "real.mp3")
    with pytest.raises(InputError, match="not audio"):
        read_audio(saved(tmp_path, text.encode(), name))


def test_a_name_is_only_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path, encoded(tone(), format="FLAC"), "real.flac")
    with pytest.raises(InputError, match="no such file"):
        read_audio("concat:real.flac")
    assert read_audio((tmp_path / "real.flac").rename("10%d é #start=1.flac")).seconds == 1


def test_the_limit_on_length_applies_to_the_selection(tmp_path, monkeypatch):
    monkeypatch.setattr(audio_module, "MAX_HOURS", 2 / 3600)
    for format in ("WAV", "OGG"):
        path = saved(tmp_path, encoded(tone(3), format=format))
        with pytest.raises(InputError, match="is longer than"):
            read_audio(path)
        assert read_audio(f"{path}#start=2").seconds == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(("format", "rate"), [("WAV", 16000), ("WAV", 44100), ("FLAC", 8000), ("OGG", 16000)])
def test_pieces_read_together_equal_pieces_read_alone(tmp_path, format, rate):
    path = saved(tmp_path, encoded(np.c_[talker(0), 0.5 * talker(0)], rate, format))
    choices = [(None, ()), (2, ((3.3, 4.2),)), (1, ((0.1, 0.7), (1.4, 1.6), (4.0, np.inf))), (None, ((2.0, 3.0),))]
    recordings = [Recording("x", path, channel=channel, spans=spans) for channel, spans in choices]
    bad = [Recording("x", path, channel=3), Recording("x", path, spans=((50.0, 60.0),))]
    results = list(read_audios([bad[0], *recordings, bad[1]]))
    assert "has no channel 3" in str(results[0])
    assert "#start=50,end=60: the file ends at" in str(results[-1])
    for recording, together in zip(recordings, results[1:-1], strict=True):
        np.testing.assert_array_equal(together.samples, read_audio(recording).samples)


def test_a_piece_before_the_damage_is_still_read(tmp_path):
    content = encoded(talker(0), format="FLAC")
    path = saved(tmp_path, content[: len(content) * 3 // 4])
    whole, early = read_audios([Recording("x", path), Recording("x", path, spans=((0.0, 2.0),))])
    assert "cut short" in str(whole)
    assert early.seconds == 2


def test_nothing_outside_the_spans_reaches_the_samples(tmp_path):
    samples = np.ones(3 * 44100) * 0.9
    samples[44100:88200] = 0
    audio = read_audio(f"{saved(tmp_path, encoded(samples, 44100))}#start=1,end=2")
    assert (audio.seconds, audio.spans, audio.samples.any()) == (1, ((1, 2),), False)


def test_a_span_may_pass_the_end_slightly(tmp_path):
    assert read_audio(f"{saved(tmp_path, encoded(tone()))}#start=0.5,end=1.3").seconds == 0.5


@pytest.mark.slow
@pytest.mark.parametrize("format", ["WAV", "AU"])
def test_memory_follows_the_selection(tmp_path, format):
    path = saved(tmp_path, encoded(np.zeros((240 * 16000, 2), np.int16), format=format))
    for suffix, seconds in (("", 240), ("#start=200,end=205", 5)):
        tracemalloc.start()
        audio = read_audio(f"{path}{suffix}")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert audio.seconds == seconds
        assert peak < 1.15 * audio.samples.nbytes + 5e6


def conversation():
    turn = np.repeat(np.arange(6) % 2, 32000)
    return talker(1) * np.where(turn, 1, 1e-3), talker(2) * np.where(turn, 1e-3, 1)


@pytest.mark.parametrize("crosstalk", [0, 0.1, 0.3])
@pytest.mark.parametrize("gain", [1, 0.1])
def test_a_call_is_never_mixed(tmp_path, crosstalk, gain):
    a, b = conversation()
    path = saved(tmp_path, encoded(np.c_[a + crosstalk * b, gain * (b + crosstalk * a)], subtype="FLOAT"))
    with pytest.raises(InputError, match="different speakers") as refusal:
        read_audio(path)
    assert f'"{path}#channel=2"' in str(refusal.value)
    np.testing.assert_allclose(read_audio(f"{path}#channel=B").samples, gain * (b + crosstalk * a), atol=1e-6)


def test_two_people_who_talk_at_once_are_two():
    with pytest.raises(InputError, match="pass only that channel's samples"):
        audio_from_array([talker(1), talker(2)], 16000)


@pytest.mark.parametrize(
    "other",
    [
        lambda x: x,
        lambda x: -x,
        lambda x: 0.05 * x,
        lambda x: 0.8 * np.roll(x, 4000),
        lambda x: 0 * x,
        lambda x: np.random.default_rng(5).normal(0, 0.003, len(x)),
        lambda x: tone(12, hertz=50) * 0.3,
    ],
    ids=["same", "inverted", "quiet", "late", "dead", "hiss", "hum"],
)
def test_stereo_of_one_talker_gives_the_better_channel(other):
    voice = talker(1)
    for channels in ([voice, other(voice)], [other(voice), voice]):
        np.testing.assert_allclose(abs(audio_from_array(channels, 16000).samples), abs(voice), atol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [
        *((dtype, 1, 0) for dtype in ("f2", "f4", ">f4", "f8")),
        *((dtype, 2**15, 0) for dtype in ("i2", ">i2", "i4", "i8", "f4")),
        ("i1", 128, 0),
        ("u1", 128, 128),
        ("u2", 2**15, 2**15),
        ("i4", 2**23, 0),
        ("i4", 2**31, 0),
    ],
)
def test_arrays_of_any_dtype_and_axis_order(dtype, scale, offset):
    samples = (tone() * scale + offset).astype(dtype)
    untouched = samples.copy()
    for shaped in (samples, samples[None], samples[:, None], np.stack([samples] * 2), np.stack([samples] * 2, 1)):
        np.testing.assert_allclose(audio_from_array(shaped, 16000).samples, tone(), atol=0.01)
    np.testing.assert_array_equal(samples, untouched)


@pytest.mark.parametrize(
    ("samples", "rate", "cause"),
    [
        ([], 16000, "is empty"),
        (["a"], 16000, "integers or floats"),
        ([[1], [1, 2]], 16000, "array of samples"),
        ([0.0, np.nan], 16000, "not finite"),
        (np.zeros((2, 2, 99)), 16000, "shape"),
        (np.zeros((99, 99)), 16000, "shape"),
        (np.zeros(99), 16, "sample rate"),
        (np.zeros(99), None, "rate in Hz"),
    ],
)
def test_bad_arrays(samples, rate, cause):
    with pytest.raises(InputError, match=f"^known: .*{cause}"):
        audio_from_array(samples, rate, name="known")


@given(st.sampled_from(["WAV", "RF64", "NIST"]), st.dictionaries(st.integers(0, 140), st.integers(0, 255), max_size=4))
def test_a_damaged_header_gives_finite_audio_or_an_input_error(tmp_path_factory, format, changes):
    content = bytearray(encoded(tone(0.05), format=format))
    for place, value in changes.items():
        content[place] = value
    (result,) = read_audios([Recording("x", saved(tmp_path_factory.getbasetemp(), content))])
    assert isinstance(result, InputError) or np.isfinite(result.samples).all()


def test_reading_wav_imports_no_large_library(tmp_path):
    script = "import sys; from idiophone.io.audio import read_audio; read_audio(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, saved(tmp_path, encoded(tone()))], text=True)
    assert not {"av", "bs4", "polars", "scipy"} & set(loaded.split())


@pytest.mark.parametrize(
    ("name", "n_channels", "rate", "n_samples"),
    [
        ("sphere/stereo.sph", 2, 8000, 8000),
        ("compressed/stereo.mp3", 2, 8000, 8000),
        ("compressed/stereo.opus", 2, 48000, 48260),
        ("compressed/mono_c0.opus", 1, 48000, 24260),
        ("compressed/common_voice_en_651325.mp3", 1, 48000, 114048),
        ("compressed/13697_11991_000000.opus", 1, 48000, 712800),
        ("compressed/generated_arctic_aac.m4a", 1, 16000, pytest.approx(49848, abs=328)),  # later FFmpegs trim it
        ("compressed/generated_arctic_alac.m4a", 1, 16000, 49520),
        ("textgrid/mfa_michael.flac", 1, 16000, 21739),
    ],
)
def test_public_compressed_files(shared, name, n_channels, rate, n_samples):
    samples, found_rate = decoded(shared / "formats" / name)
    assert (samples.shape, found_rate) == ((n_samples, n_channels), rate)


def test_public_wav_files_equal_libsndfile(shared):
    paths = sorted((shared / "formats").rglob("*.wav"))
    assert len(paths) >= 14
    for path in paths:
        (samples, rate), (expected, expected_rate) = (
            decoded(path),
            soundfile.read(path, dtype="float32", always_2d=True),
        )
        np.testing.assert_array_equal(samples, expected)
        assert rate == expected_rate


def test_public_sphere_files_decode_exactly(shared, tmp_path):
    paths = sorted((shared / "formats/sphere/generated").glob("*.sph"))
    assert len(paths) == 9
    for path in paths:
        expected = soundfile.read(path.with_name(f"expected_{path.name.split('_')[0]}.wav"), dtype="float32")[0]
        np.testing.assert_array_equal(decoded(path)[0], expected[:, : 1 if "1ch" in path.name else 2])
        with pytest.raises(InputError, match="cut short"):
            read_audio(f"{saved(tmp_path, path.read_bytes()[:9000])}#channel=1")
        if "2ch" in path.name:
            with pytest.raises(InputError, match="different speakers"):
                read_audio(path)
