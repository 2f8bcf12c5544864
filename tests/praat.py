"""Praat's own measurements, through parselmouth. That is under the GPL, so only tests and benchmarks use it."""

from collections import defaultdict

import numpy as np
import parselmouth


def praat_f0(samples):
    """The median F0 of 16 kHz samples, with Praat's standard settings."""
    hz = parselmouth.Sound(samples.astype(float), 16_000).to_pitch().selected_array["frequency"]
    return np.median(hz[hz > 0])


def praat_vowels(samples, phones, ceiling_hz):
    """Each vowel's median F1 and F2 over the voiced middle thirds of its tokens, which are (start, end, label)."""
    sound, found = parselmouth.Sound(samples.astype(float), 16_000), defaultdict(list)
    formants, pitch = sound.to_formant_burg(maximum_formant=ceiling_hz), sound.to_pitch()
    for start, end, label in phones:
        middle = [t for t in np.arange(start + 0.005, end, 0.01) if abs((t - start) / (end - start) - 0.5) < 0.167]
        if label[0] in "AEIOU" and (times := [time for time in middle if pitch.get_value_at_time(time) > 0]):
            found[label].append([np.median([formants.get_value_at_time(n, time) for time in times]) for n in (1, 2)])
    return {label: np.nanmedian(values, axis=0) for label, values in found.items()}
