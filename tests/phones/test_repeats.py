import numpy as np
import pytest
from synthetic import EXAMPLES

import idiophone
from idiophone.augmentation.channels import WIDE_CODECS, through_codec
from idiophone.features.fbank import spectrogram
from idiophone.io.audio import read_audio
from idiophone.phones.repeats import mute_tones

SPEECH = read_audio(EXAMPLES / "john-2.opus").samples


def compared(samples):
    result = idiophone.compare(EXAMPLES / "john-1.opus", (samples.astype(np.float32), 16_000))
    return result.questioned.quality.speech_seconds, sum(share.contribution for share in result.phones)


def tone(*hertz, seconds=1.0):
    return np.sin(2 * np.pi * np.outer(hertz, np.arange(int(seconds * 16_000))) / 16_000).mean(axis=0)


@pytest.mark.parametrize(
    "loop",
    [
        lambda clip, n: np.tile(clip, n),
        lambda clip, n: np.concatenate(
            [np.r_[gain * clip, np.zeros(gap)] for gain, gap in ([(1, 900), (0.5, 5003)] * n)[:n]]
        ),
        lambda clip, n: through_codec(np.tile(clip, n), WIDE_CODECS[0], 24_000),
    ],
    ids=["tiled", "at other gains and gaps", "coded afterwards"],
)
def test_a_looped_clip_counts_once(loop):
    (seconds, ratio), (looped_seconds, looped_ratio) = (compared(loop(SPEECH[8000:48_077], n)) for n in (1, 6))
    assert looped_seconds == pytest.approx(seconds, rel=0.25)
    assert looped_ratio == pytest.approx(ratio, abs=0.4)


@pytest.mark.parametrize("clip", ["known.wav", "cori-2.opus", "john-1.opus"])
def test_speech_that_is_no_copy_is_all_kept(clip):
    model, audio = idiophone.load_model(), read_audio(EXAMPLES / clip)
    energies = spectrogram(audio.samples)
    analysis = model.analyse(audio)
    np.testing.assert_array_equal(analysis.energies, energies)
    np.testing.assert_array_equal(analysis.alignment.bounds, model.recogniser.align(energies).bounds)


@pytest.mark.parametrize(
    "sound", [tone(1000), tone(425, seconds=3), tone(770, 1336, seconds=0.3)], ids=["bleep", "dial", "key"]
)
def test_a_loud_tone_is_no_speech_and_leaves_the_ratio(sound):
    (seconds, ratio), (toned_seconds, toned_ratio) = compared(SPEECH), compared(np.insert(SPEECH, 70_000, sound))
    assert toned_seconds == pytest.approx(seconds, abs=0.2)
    assert toned_ratio == pytest.approx(ratio, abs=0.3)


@pytest.mark.parametrize("n_frames", [0, 5, 11, 200])
def test_nothing_but_a_tone_becomes_silence_at_any_length(n_frames):
    energies = np.tile(np.linspace(1, 2, 64, dtype=np.float32), (n_frames, 1))
    mute_tones(energies)
    assert energies.any() == (n_frames == 5)
