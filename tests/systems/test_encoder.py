from dataclasses import replace

import kaldi_native_fbank as knf
import numpy as np
import pytest
from onnx import numpy_helper
from scipy.signal import resample
from synthetic import EXAMPLES
from tiny_network import tiny_network

import idiophone
from idiophone.core.network import Network
from idiophone.features.fbank import kaldi_fbank
from idiophone.io.audio import read_audio
from idiophone.phones.frontend import analyse
from idiophone.systems.encoder import MAX_STRETCH_FRAMES, EncoderSpec, SpeakerEncoder, sum_frames
from idiophone.systems.view import View
from idiophone.training.pooling import split_by_frame

SPEECH = read_audio(EXAMPLES / "known.wav")


class Spy(Network):
    def __init__(self):
        super().__init__(split_by_frame(Network(tiny_network().SerializeToString(), "tiny"), 80)[0].onnx, "tiny")
        self.inputs = []

    def run(self, values, outputs):
        self.inputs.append(values[0])
        return super().run(values, outputs)


def represent(samples, band="wide", toolkit="wespeaker", like=None):
    """The plain embedding, and what the network was given. `like` is audio whose phones stand in."""
    recogniser, network = idiophone.load_model().recogniser, Spy()
    phones = recogniser if like is None else analyse(like, recogniser).alignment
    view = View(analyse(replace(SPEECH, samples=samples.astype(np.float32)), phones, keep_samples=True), band)
    sums = SpeakerEncoder(network, EncoderSpec("tiny", toolkit, 80, "internal")).embedding(view)
    return sums / np.linalg.norm(sums), network.inputs


@pytest.mark.parametrize(("toolkit", "window"), [("wespeaker", "hamming"), ("3d-speaker", "povey")])
def test_each_toolkit_gets_its_own_features(toolkit, window):
    samples = SPEECH.samples[8000:40_240]
    (features,) = represent(samples, toolkit=toolkit)[1]
    expected = kaldi_fbank(samples * (32768 if toolkit == "wespeaker" else 1), 80, window)
    assert np.abs(features - (expected - expected.mean(axis=0))).mean() < 0.01


def test_a_network_for_8_khz_gets_kaldis_features_at_that_rate():
    samples = SPEECH.samples[8000:40_240]
    (features,) = represent(samples, toolkit="wespeaker-8k")[1]
    options = knf.FbankOptions()
    options.frame_opts.samp_freq, options.frame_opts.dither, options.frame_opts.window_type = 8000, 0, "hamming"
    options.mel_opts.num_bins = 80
    kaldi = knf.OnlineFbank(options)
    kaldi.accept_waveform(8000, 32768 * resample(samples, len(samples) // 2))
    expected = np.array([kaldi.get_frame(frame) for frame in range(kaldi.num_frames_ready)])
    assert np.abs(features - (expected - expected.mean(axis=0)))[:, :-2].mean() < 0.02


def test_each_token_gets_the_parts_of_its_own_frames_from_one_run():
    samples = np.tile(np.r_[SPEECH.samples, np.zeros(32_000, np.float32)], 4)
    analysis = analyse(replace(SPEECH, samples=samples), idiophone.load_model().recogniser, keep_samples=True)
    view, network = View(analysis, "wide"), Spy()
    encoder = SpeakerEncoder(network, EncoderSpec("tiny", "wespeaker", 80, "internal"))
    sums, parts = encoder.own_embedding(view), encoder.token_sums(View(analysis, "wide"))
    assert len(network.inputs) > 1
    projection = numpy_helper.to_array(tiny_network().graph.initializer[0])
    vectors = [np.abs(features) @ projection for features in network.inputs]
    vectors = np.concatenate([own / np.linalg.norm(own.mean(axis=0)) for own in vectors])
    near = np.convolve(np.isin(np.arange(len(analysis.energies)), view.speech_frames), np.ones(61), "same") > 0
    assert near.sum() == len(vectors)
    rows = near.cumsum() - 1
    expected = [vectors[rows[start:end]].sum(axis=0) for start, end in analysis.alignment.bounds[:, [0, -1]]]
    np.testing.assert_allclose(parts, expected, atol=2e-3)
    np.testing.assert_allclose(sums, vectors.sum(axis=0, dtype=np.float64), rtol=1e-4, atol=0.02)


def test_gain_does_not_move_it():
    loud, quiet = (represent(gain * SPEECH.samples, toolkit="3d-speaker", like=SPEECH)[0] for gain in (1, 1e-3))
    np.testing.assert_allclose(loud, quiet, atol=1e-4)


def test_long_speech_goes_through_in_bounded_stretches_without_its_long_pauses():
    inputs = represent(np.tile(np.r_[SPEECH.samples, np.zeros(160_000)], 5))[1]
    assert len(inputs) > 1
    assert max(map(len, inputs)) <= MAX_STRETCH_FRAMES
    assert sum(map(len, inputs)) < 5 * (SPEECH.seconds + 1) * 100


def test_the_narrow_view_hears_nothing_of_the_upper_band():
    spectrum = np.fft.rfft(SPEECH.samples)
    upper = np.fft.rfftfreq(len(SPEECH.samples), 1 / 16_000) > 4600
    other = np.fft.irfft(np.where(upper, spectrum.conj(), spectrum), len(SPEECH.samples))  # backwards up there

    def likeness(band):
        return represent(SPEECH.samples, band, "3d-speaker")[0] @ represent(other, band, "3d-speaker", SPEECH)[0]

    assert likeness("narrow") > 0.9999
    assert likeness("wide") < 0.999


def test_a_frame_takes_the_vector_of_its_step_or_else_the_last():
    vectors = np.random.default_rng(0).standard_normal((5, 3), np.float32)
    edges = np.array([[0, 1], [1, 4], [5, 7], [7, 17], [18, 23], [21, 23]])
    expected = [sum(vectors[min(frame // 4, 4)] for frame in range(start, end)) for start, end in edges]
    np.testing.assert_allclose(sum_frames(vectors, edges, 4), expected, atol=1e-5)
