"""Whole processes beside Resemblyzer, on the same cores, and the time of each stage. Run it on an idle machine.

python benchmarks/speed.py ../shared/speech WORK
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile
from conditions import degraded
from threadpoolctl import threadpool_limits

import idiophone
from idiophone.features.htk import Filterbank, mfcc
from idiophone.features.spectrogram import spectrogram
from idiophone.formats.audio import read_audio
from idiophone.formats.corpus import read_corpus
from idiophone.units.view import View

OURS, PEER = [sys.executable, "-m", "idiophone"], [sys.executable, str(Path(__file__).with_name("peers.py"))]


def timed(command: list, **variables: str) -> tuple[float, float]:
    """A process's seconds, and its peak memory in GB."""
    start = time.perf_counter()
    process = subprocess.Popen(
        command, env=os.environ | variables, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    return time.perf_counter() - start, usage.ru_maxrss / 1e6


def time_score(clean: Path, scratch: Path) -> None:
    inputs, scores = [clean / "evaluation.tsv", clean / "trials-long.txt"], scratch / "scores.txt"
    ours, memory = timed([*OURS, "score", *inputs, "-o", scores], NUMBA_CACHE_DIR=str(scratch / "score"))
    one_core, _ = timed([*OURS, "score", *inputs, "-o", scores], IDIOPHONE_THREADS="1")
    again, _ = timed([*OURS, "score", *inputs, "-o", scores])
    peer, _ = timed([*PEER, "score", *inputs, scores])
    print(f"score: {ours:.1f} s with compiling, in {memory:.2f} GB; Resemblyzer {peer:.1f} s; ratio {peer / ours:.1f}")
    print(f"score again: {again:.1f} s; ratio {peer / again:.1f}; one thread takes {one_core / again:.2f} times that")


def time_compare(clean: Path, scratch: Path) -> None:
    clips = [scratch / "known.wav", scratch / "questioned.wav"]
    for clip, source in zip(clips, sorted(clean.glob("audio/*.wav")), strict=False):
        soundfile.write(clip, *soundfile.read(source, 30 * 16_000))
    first, _ = timed([*OURS, "compare", *clips], NUMBA_CACHE_DIR=str(scratch / "compare"))
    ours, peer = (np.median([timed([*each, "compare", *clips])[0] for _ in range(3)]) for each in (OURS, PEER))
    print(f"compare: {ours:.2f} s ({first:.1f} s the first time); Resemblyzer {peer:.2f} s; ratio {peer / ours:.1f}")


def time_stages(clean: Path) -> None:
    spent: Counter[str] = Counter()

    @contextmanager
    def stage(name: str) -> Iterator[None]:
        start = time.process_time()
        yield
        spent[name] += time.process_time() - start

    model = idiophone.load_model()
    pieces = [each for each in read_corpus(clean / "evaluation.tsv") if "-t30-" in each.id][:41]
    for number, piece in enumerate(pieces):
        with stage("reading"):
            audio = read_audio(piece)
        with stage("spectrogram"):
            energies = spectrogram(audio.samples)
        with stage("phones"):
            model.recogniser.align(energies)
        view = View(model.analyse(audio), "wide")
        for name, each in model.bands["wide"].systems.items():
            with stage(name):
                each.system.represent(view)
        if number == 0:  # loading and compiling
            spent.clear()
    seconds = 30 * (len(pieces) - 1)
    print("ms of one core for a second of audio:", ", ".join(f"{k} {1000 * v / seconds:.2f}" for k, v in spent.items()))


def time_mfcc(clean: Path) -> None:
    import kaldi_native_fbank
    import librosa

    samples = read_audio(sorted(clean.glob("audio/*.wav"))[0]).samples
    options, listed = kaldi_native_fbank.MfccOptions(), samples.tolist()
    options.frame_opts.dither, options.num_ceps, options.mel_opts.num_bins = 0, 20, 26
    ways = {
        "idiophone": lambda: mfcc(samples, Filterbank(), 20),
        "kaldi-native-fbank": lambda: kaldi_native_fbank.OnlineMfcc(options).accept_waveform(16_000, listed),
        "librosa": lambda: librosa.feature.mfcc(
            y=samples, sr=16_000, n_fft=512, win_length=400, hop_length=160, n_mels=26
        ),
    }
    best = {}
    for name, compute in ways.items():
        laps = [time.process_time()] + [(compute(), time.process_time())[1] for _ in range(6)]
        best[name] = np.diff(laps).min() / len(samples) * 16e6
    ratio = min(best["kaldi-native-fbank"], best["librosa"]) / best["idiophone"]
    print(
        "MFCC, ms for a second of audio:", ", ".join(f"{k} {v:.2f}" for k, v in best.items()) + f"; ratio {ratio:.1f}"
    )


def main(speech: Path, work: Path) -> None:
    clean = degraded(speech, work, "clean")
    with threadpool_limits(1):
        time_stages(clean)
        time_mfcc(clean)
    with tempfile.TemporaryDirectory() as scratch:
        time_compare(clean, Path(scratch))
        time_score(clean, Path(scratch))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
