import numpy as np
import pytest
from scipy.signal import lfilter

from idiophone.features.acoustics import track_f0, track_formants

FRAMES = np.arange(10, 90)


def vowel(f0_hz, formants_hz=(500, 1500, 2500, 3500, 4500)):
    """A second of pulses through resonators."""
    times, harmonics = np.arange(16_000) / 16_000, np.arange(1, 7900 // f0_hz)
    samples = np.cos(2 * np.pi * f0_hz * times[:, None] * harmonics) @ (1 / harmonics)
    for hz in formants_hz:
        samples = lfilter([1], np.poly(np.exp((-80 + np.array([2j, -2j]) * hz) * np.pi / 16_000)).real, samples)
    return samples / np.abs(samples).max()


@pytest.mark.parametrize("hz", [82, 123.4, 240, 505])
def test_f0_is_that_of_the_pulses_at_any_level(hz):
    for gain in (1, 1e-4):
        np.testing.assert_allclose(track_f0(gain * vowel(hz), FRAMES), hz, rtol=0.005)


@pytest.mark.filterwarnings("error")
def test_noise_and_silence_are_not_voiced():
    assert np.isnan(track_f0(np.random.default_rng(0).normal(size=16_000), FRAMES)).all()
    assert np.isnan(track_f0(np.zeros(16_000), FRAMES)).all()
    assert np.isnan(track_formants(np.zeros(16_000), FRAMES, 5000, 5)).all()


def test_frames_across_a_pause_do_not_hold_each_other_to_an_octave():
    samples = np.r_[vowel(200), vowel(100), vowel(200)]
    assert track_f0(samples, np.r_[FRAMES, 150, FRAMES + 200])[len(FRAMES)] == pytest.approx(100, rel=0.01)


@pytest.mark.parametrize("hz", [(300, 2200, 2900), (700, 1150, 2500), (450, 900, 2400)])
def test_formants_are_those_of_the_resonators(hz):
    found = track_formants(vowel(100, (*hz, 3500, 4500)), FRAMES, 5000, 5)
    np.testing.assert_allclose(np.median(found, axis=0), hz, rtol=0.05)
