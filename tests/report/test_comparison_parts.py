import base64
import io
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from PIL import Image

from idiophone.core.records import Alignment
from idiophone.report import comparison_page as page
from idiophone.report.comparison import support


def tokens_of_one_phone(lengths):
    """Tokens a second apart, each of a level of its own."""
    starts = 100 * np.arange(len(lengths))
    bounds = np.column_stack([starts, starts, starts, starts + lengths]).astype(np.int32)
    samples = np.zeros(16_000 * len(lengths), np.float32)
    for number, (start, *_, end) in enumerate(bounds):
        samples[160 * start : 160 * end] = (number + 1) / 100
    alignment = Alignment(("a", "b"), np.zeros(len(lengths), np.int32), bounds, 100 * len(lengths))
    return samples, SimpleNamespace(alignment=alignment)


def test_clips_are_long_tokens_from_all_through_the_recording_and_hold_just_the_token():
    found, absent = page.cut_clips(*tokens_of_one_phone([3, 10] * 8))
    assert [clip.token for clip in found] == [3, 7, 11, 15] and not absent
    for clip in found:
        np.testing.assert_allclose(clip.alone, np.full(1600, found[0].alone[0] * (clip.token + 1) / 4), rtol=1e-5)
        np.testing.assert_array_equal(clip.in_context, np.pad(clip.alone, page.CONTEXT_SAMPLES))


def test_the_audio_decodes_to_the_pieces_with_pauses():
    piece = np.random.default_rng(0).uniform(-0.5, 0.5, 2000)
    heard, rate = soundfile.read(io.BytesIO(base64.b64decode(page.audio_data_url([piece, piece]).partition(",")[2])))
    assert (rate, len(heard)) == (16_000, 2 * (2000 + page.GAP_SAMPLES))
    np.testing.assert_allclose(heard[page.GAP_SAMPLES // 2 :][100:1900], piece[100:1900], atol=1e-4)


def test_even_endless_tokens_of_noise_keep_a_pages_audio_under_20_mb():
    samples, analysis = tokens_of_one_phone([100] * 50)
    found = page.cut_clips(np.random.default_rng(0).uniform(-1, 1, len(samples)), analysis)[0]
    players = [page.audio_data_url([getattr(clip, part) for clip in found]) for part in ("alone", "in_context")]
    assert 2 * page.MAX_CARDS * sum(map(len, players)) < 20e6


@pytest.mark.parametrize("n_tokens", [1, 100, 241, 150_000])
def test_the_timeline_keeps_the_total_in_a_bounded_number_of_bars(n_tokens):
    evidence = np.random.default_rng(0).normal(size=n_tokens)
    plot = page.timeline([(30 + n / 10, 30.08 + n / 10, "a") for n in range(n_tokens)], evidence)
    assert len(plot.bars) <= page.MAX_BARS
    assert sum(bar.value for bar in plot.bars) == pytest.approx(evidence.sum())
    assert plot.bars[0].start <= 30 and plot.bars[-1].end >= 29.9 + n_tokens / 10


def test_a_timeline_of_no_evidence_still_has_axes():
    assert "0" in [label for _, label in page.timeline([(0, 1, "a")], np.zeros(1)).height.ticks]


@pytest.mark.parametrize(
    ("seconds", "text"), [(0, "0"), (0.5, "0.50"), (59.999, "1:00"), (67.25, "1:07.25"), (7267, "2:01:07")]
)
def test_clock(seconds, text):
    assert page.clock(seconds) == text


def test_a_spectrogram_shows_a_tone_at_its_frequency_and_between_the_tokens_edges():
    tone = np.sin(2 * np.pi * 2000 * np.arange(1600) / 16_000)
    clips = [page.Clip(0, 0, tone, np.pad(tone, (400, page.CONTEXT_SAMPLES)), 400)]
    (drawn,) = page.spectrograms(clips, [clips])
    greys = np.array(Image.open(io.BytesIO(base64.b64decode(drawn["url"].partition(",")[2]))))
    assert 5000 * (1 - (greys.mean(axis=1).argmin() + 1) / len(greys)) == pytest.approx(2000, abs=70)
    dark = np.flatnonzero(greys.min(axis=0) < 40)[[0, -1]]
    assert drawn["x"] + drawn["width"] * (dark + 0.5) / greys.shape[1] == pytest.approx(drawn["edges"], abs=3)


def test_the_verbal_scale_has_a_step_from_a_million():
    assert support(5.99) == "very strong support for the same speaker"
    assert support(-6) == "extremely strong support for different speakers"
