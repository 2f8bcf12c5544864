"""Check `describe` against Praat on read speech. Needs the test extra.

    python benchmarks/phonetics.py ../shared/speech/evaluation.tsv

Praat tracks the same recordings with its standard settings, and is read in the middle of the same vowel tokens. A
telephone copy of each recording is also checked against Praat's reading of the original.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.signal import butter, resample_poly, sosfilt

import idiophone
from idiophone.io.audio import read_audio
from idiophone.io.corpus import read_corpus

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from praat import praat_f0, praat_vowels

MIN_TOKENS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest")
    parser.add_argument("--seconds", type=float, default=30)
    options = parser.parse_args()
    line = butter(4, [300, 3400], "bandpass", fs=16_000, output="sos")
    cents, errors = ({"clean": [], "telephone": []} for _ in range(2))
    for row in {row.speaker: row for row in reversed(read_corpus(options.manifest))}.values():
        start = row.spans[0][0] if row.spans else 0.0
        audio = replace(read_audio(replace(row, spans=((start, start + options.seconds),))), spans=(), one_talker=True)
        call = resample_poly(resample_poly(sosfilt(line, audio.samples), 1, 2), 2, 1).astype(np.float32)
        found = {"clean": idiophone.describe(audio)}
        found["telephone"] = idiophone.describe(replace(audio, samples=call, source_rate=8000))
        f0 = praat_f0(audio.samples)
        vowels = praat_vowels(audio.samples, idiophone.align(audio).phones, found["clean"].formant_ceiling_hz)
        for name, voice in found.items():
            cents[name].append(abs(1200 * np.log2(voice.f0_median_hz / f0)))
            common = [vowel for vowel in voice.vowels if vowel.n_tokens >= MIN_TOKENS and vowel.phone in vowels]
            errors[name] += [np.abs(np.divide((v.f1_hz, v.f2_hz), vowels[v.phone]) - 1) for v in common]
    for name, values in cents.items():
        print(f"{name}, {len(values)} speakers: F0 off by {np.median(values):.1f} cents, {max(values):.1f} at most")
        for formant, own in enumerate(np.transpose(errors[name]), 1):
            within = f"{(own <= 0.1).mean():.1%} of {len(own)} vowels within 10%"
            print(f"  F{formant} off by {np.median(own):.1%}, {own.max():.1%} at most; {within}")


if __name__ == "__main__":
    main()
