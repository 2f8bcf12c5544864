import numpy as np
import pytest
from scipy.signal import lfilter

from idiophone.augmentation.voices import KNOTS_HZ, VoiceChange, change_voice

RATE, PITCH_HZ, FORMANT_HZ = 16_000, 125, 1500


def vowel():
    pulses = (np.arange(RATE) % (RATE // PITCH_HZ) == 0).astype(float)
    poles = np.poly(0.96 * np.exp(np.array([2j, -2j]) * np.pi * FORMANT_HZ / RATE)).real
    return lfilter([1], poles, pulses).astype(np.float32)


def pitch_and_formant(samples):
    power = np.abs(np.fft.rfft(samples[2000:10_000] * np.hanning(8000), RATE)) ** 2  # a bin for each hertz
    period = 80 + np.fft.irfft(power)[80:180].argmax()
    return RATE / period, np.average(np.arange(len(power)), weights=power**2)


@pytest.mark.parametrize(("pitch", "formants"), [(1.15, 1.0), (1.0, 1.15), (1.1, 0.9), (0.87, 0.87)])
def test_pitch_and_formants_move_apart(pitch, formants):
    changed = change_voice(vowel(), VoiceChange(pitch, np.full(len(KNOTS_HZ), formants)))
    assert pitch_and_formant(changed) == pytest.approx((pitch * PITCH_HZ, formants * FORMANT_HZ), rel=0.05)


def test_no_change_gives_the_samples_back():
    np.testing.assert_allclose(change_voice(vowel(), VoiceChange.of_speed(1.0)), vowel(), atol=1e-4)
