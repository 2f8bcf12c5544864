from dataclasses import replace

import numpy as np
import pytest
from synthetic import EXAMPLES, write_wav

from idiophone.core.errors import InputError
from idiophone.formats.audio import read_audio
from idiophone.formats.textgrid import read_textgrid
from idiophone.jobs.train import untrained_model
from idiophone.model.recipe import recipe_from
from idiophone.phones import words as module
from idiophone.phones.sphinx import SphinxAligner, words_of
from idiophone.phones.words import align_words

pytest.importorskip("pocketsphinx")

START = "I left the blue umbrella on the morning train, somewhere between the harbour and the old market."
END = "If anyone hands it in, please ring me at the shop, and I shall come and fetch it on Thursday."
UNSAID = "Seven purple elephants negotiated quietly beneath enormous glaciers during breakfast."


@pytest.fixture(scope="module")
def audio():
    return read_audio(EXAMPLES / "known.wav")


@pytest.fixture(scope="module")
def opening(audio):
    """About "I left the blue umbrella on the morning train"."""
    return replace(audio, samples=audio.samples[:48_000])


def spoken(found):
    return [word for word, _, _ in found.alignment.words]


def test_long_audio_is_aligned_in_pieces_around_what_does_not_fit(audio, monkeypatch):
    monkeypatch.setattr(module, "PIECE_FRAMES", (300, 700))
    text = f"{UNSAID} {START.replace('umbrella', 'umbrellah')}"
    found = align_words(audio, text)
    assert found.guessed == ("umbrellah",)
    assert set(words_of(UNSAID)) <= set(found.left_out) and "thursday" in found.recognised
    whole = SphinxAligner().force(audio, f"{START} {END}")
    starts = {word: start for word, start, _ in found.alignment.words}
    for word, start, _ in whole.words:
        if word in ("morning", "between", "please", "thursday"):
            assert abs(starts[word] - start) <= 5
    bounds = found.alignment.bounds
    assert (bounds[1:, 0] >= bounds[:-1, -1]).all() and bounds[-1, -1] <= found.alignment.n_frames
    assert found.alignment.n_speech_frames > 0.9 * whole.n_speech_frames


def test_another_recordings_transcript_is_refused(opening):
    with pytest.raises(InputError, match="does not fit"):
        align_words(opening, UNSAID)


def test_words_that_cannot_be_forced_keep_their_recognised_places(opening, monkeypatch):
    def refuse(*_):
        raise InputError("no")

    monkeypatch.setattr(SphinxAligner, "force", refuse)
    found = align_words(opening)
    assert "morning" in spoken(found) and (found.alignment.lengths > 0).all()


def test_silence_has_no_words(opening):
    assert not len(align_words(replace(opening, samples=np.zeros(16_000, np.float32)), START).alignment.phones)


def test_a_recipe_can_ask_for_words(opening):
    model = untrained_model(recipe_from({"alignment": "words"}, systems=["sequential"]), [])
    assert "morning" in [word for word, _, _ in model.analyse(opening).alignment.words]
    assert recipe_from(model.recipe.to_values()).alignment == "words"


def test_the_command_gives_every_recording_a_status(opening, tmp_path, run):
    for name in ("told", "untold"):
        write_wav(tmp_path / f"{name}.wav", opening.samples)
    (tmp_path / "told.txt").write_text("I left the [noise] bloo umbrella on the morning train", encoding="utf-16")
    status, _, errors = run(
        "align", tmp_path / "told.wav", tmp_path / "untold.wav", "--transcripts", "-o", tmp_path / "o"
    )
    assert status == 2 and "untold.wav: its transcript has no words" in errors and "'bloo'" in errors
    words, _ = read_textgrid(tmp_path / "o/told.TextGrid")
    assert [label for _, _, label in words.intervals if label][:5] == ["i", "left", "the", "bloo", "umbrella"]
