import kaldi_native_fbank
import numpy as np
import pytest
from synthetic import EXAMPLES

from idiophone.features.kaldi import log_filterbank
from idiophone.formats.audio import read_audio


def reference(samples, n_channels, window):
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.frame_opts.window_type, options.mel_opts.num_bins = 0, window, n_channels
    bank = kaldi_native_fbank.OnlineFbank(options)
    bank.accept_waveform(16_000, samples.tolist())
    bank.input_finished()
    return np.array([bank.get_frame(frame) for frame in range(bank.num_frames_ready)])


@pytest.mark.parametrize(
    ("n_channels", "window", "scale"), [(80, "hamming", 32768), (80, "povey", 1), (40, "povey", 1)]
)
def test_it_matches_kaldi_on_speech_an_offset_and_digital_silence(n_channels, window, scale):
    speech = read_audio(EXAMPLES / "known.wav").samples[8000:48_123]
    samples = np.r_[speech + 0.01, np.zeros(2000)].astype(np.float32) * scale
    expected = reference(samples, n_channels, window)
    np.testing.assert_allclose(log_filterbank(samples, n_channels, window), expected, atol=5e-3)


def test_less_than_a_window_has_no_frames():
    assert log_filterbank(np.ones(399, np.float32), 80, "povey").shape == (0, 80)
