"""Are ratios honest and useful on real calls, and when both sides share some processing? Are the shares faithful?

    python benchmarks/robustness.py ../shared/speech HYKE [--music FILE] [--model DIR]

HYKE is that set's `audio_data` folder, of which only the callers with even numbers are read. The processing here is
written apart from training's, and no part of the model was fitted on the kinds marked "new" or "unseen". The "unseen"
ones also guided no choice.
"""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from conditions import TrialList, hyke_calls, hyke_trials
from scipy import signal

import idiophone
from idiophone.api.compare import weigh
from idiophone.backend.normalisation import all_pairs
from idiophone.core.records import SAMPLE_RATE, Audio, Recording
from idiophone.core.workers import thread_map
from idiophone.io.audio import read_audio
from idiophone.io.corpus import read_corpus
from idiophone.model.explanation import LN_10, token_evidence
from idiophone.model.model import Model
from idiophone.model.scorer import Scorer
from idiophone.model.voiceprint import Voiceprint
from idiophone.systems.view import View

SECONDS = 15
HEADINGS = "EER %", "Cllr / minimum", "Strangers who reach 10", "and 100", "True speakers over 1", "who reach 10"


def denoised(samples: np.ndarray) -> np.ndarray:
    noisy = samples + np.random.default_rng(len(samples)).normal(0, 0.2 * samples.std(), len(samples))
    spectra = signal.stft(noisy, nperseg=512)[2]
    noise = 3.5 * np.quantile(abs(spectra), 0.2, axis=1, keepdims=True)
    return signal.istft(spectra * np.maximum(1 - noise**2 / (abs(spectra) ** 2 + 1e-20), 0), nperseg=512)[1]


def with_lost_packets(samples: np.ndarray) -> np.ndarray:
    kept = np.random.default_rng(int(abs(samples).sum())).random(len(samples) // 320 + 1) > 0.15
    return samples * kept.repeat(320)[: len(samples)]


def through_a_loudspeaker(samples: np.ndarray) -> np.ndarray:
    thin = signal.sosfilt(signal.butter(2, 500, "high", fs=16e3, output="sos"), samples)
    ringing = thin + 3 * signal.lfilter(*signal.iirpeak(2700, 6, 16e3), thin)
    return np.tanh(ringing / (3 * ringing.std()) + 0.3)


def with_shaken_phases(samples: np.ndarray) -> np.ndarray:
    spectra = signal.stft(samples, nperseg=512)[2]
    turns = np.exp(1j * np.random.default_rng(len(samples)).normal(0, 1.2, spectra.shape))
    return signal.istft(spectra * turns, nperseg=512)[1]


def inserted(sound: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    return lambda x: np.insert(x, len(x) // 2, sound * 2 * x.std() / sound.std())


TREATMENTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "untouched": lambda x: x,
    "denoised": denoised,
    "gated": lambda x: x * (signal.oaconvolve(x * x, np.ones(320) / 320, "same") > 0.09 * x.var()),
    "clipped": lambda x: np.clip(x / np.quantile(abs(x), 0.8), -1, 1),
    "with one bleep": inserted(np.sin(2 * np.pi * np.arange(SAMPLE_RATE) / 16)),
    "quantised to 5 bits (new)": lambda x: np.rint(16 * x / abs(x).max()),
    "15% of packets lost (new)": with_lost_packets,
    "an echo of 60 ms (new)": lambda x: x + 0.7 * np.roll(x, 960),
    "1 to 2 kHz cut out (new)": lambda x: signal.sosfilt(
        signal.butter(6, (1000, 2000), "stop", fs=16e3, output="sos"), x
    ),
    "half-wave rectified (new)": lambda x: np.maximum(x, 0),
    "through a small loudspeaker (unseen)": through_a_loudspeaker,
    "with shaken phases, as from a vocoder (unseen)": with_shaken_phases,
    "with a flutter of 9 Hz (unseen)": lambda x: x * (1 + 0.7 * np.sin(2 * np.pi * 9 * np.arange(len(x)) / 16e3)),
}


def voiceprint(model: Model, samples: np.ndarray, rate: int = SAMPLE_RATE) -> Voiceprint | None:
    try:
        return model.voiceprint(model.analyse(Audio(samples.astype(np.float32), "speech", rate, one_talker=True)))
    except idiophone.TooLittleSpeech:
        return None


def ratios(model: Model, trials: TrialList, sounds: dict[Recording, np.ndarray]) -> np.ndarray:
    """Score (n_trials,) bounded LLRs. A recording that is refused gives 0."""
    found = dict(
        zip(sounds, thread_map(lambda samples: voiceprint(model, samples), list(sounds.values())), strict=True)
    )
    numbers = {row: number for number, row in enumerate(row for row in found if found[row])}
    usable, n = [found[row] for row in numbers], len(numbers)
    table = np.pad(Scorer(model, usable).log_ratios(usable, all_pairs(n, n))[0].reshape(n, n), (0, 1))
    return np.array([table[numbers.get(known, n), numbers.get(test, n)] for known, test in trials.pairs])


def print_row(name: str, llrs: np.ndarray, targets: np.ndarray) -> None:
    measures, same, other = idiophone.measure(llrs, targets), llrs[targets] / LN_10, llrs[~targets] / LN_10
    rates = [f"{np.mean(other >= 1):.1%}", f"{np.mean(other >= 2):.1%}", f"{np.mean(same > 0):.0%}"]
    cells = [f"{100 * measures.eer:.1f}", f"{measures.cllr:.2f} / {measures.min_cllr:.2f}", *rates]
    print(f"| {name} | {' | '.join(cells)} | {np.mean(same >= 1):.0%} |", flush=True)


def report_calls(model: Model, folder: Path) -> None:
    """Each half of the callers is also scored by a model that was adapted to the other half."""
    calls = hyke_calls(folder)
    sounds, trials = {call: read_audio(call).samples for call in calls}, hyke_trials(calls)
    print_row("Hyke", ratios(model, trials, sounds), trials.targets)
    callers, scored = sorted({call.speaker for call in calls}), []
    for half in (callers[::2], callers[1::2]):
        own = TrialList([pair for pair in trials.pairs if pair[0].speaker in half and pair[1].speaker in half])
        with tempfile.TemporaryDirectory() as scratch:
            others = [replace(call, speaker=None) for call in calls if call.speaker not in half]
            adapted = idiophone.adapt(others, scratch, model=model)
        mine = {call: samples for call, samples in sounds.items() if call.speaker in half}
        scored.append((ratios(model, own, mine), ratios(adapted, own, mine), own.targets))
    before, after, targets = map(np.concatenate, zip(*scored, strict=True))
    print_row("Hyke, within halves of the callers", before, targets)
    print_row("The same, after `adapt` on the other half", after, targets)


def report_shares(model: Model, trials: TrialList, sounds: dict[Recording, np.ndarray]) -> None:
    """Take out the tenth of the speech that weighs most either way, and set the ratio's move against their shares."""
    predicted, moved = [], []
    for pair in [pair for kind in (True, False) for pair in np.array(trials.pairs)[trials.targets == kind][::7][:15]]:
        known, test = (model.analyse(Audio(sounds[row], row.id, one_talker=True)) for row in pair)
        found, phones = weigh(model, [known, test]), test.alignment
        shares = token_evidence(
            model, found.explanation, found.known, found.questioned, View(test, found.explanation.band)
        )
        for order in (np.argsort(-shares), np.argsort(shares)):
            gone = order[phones.lengths[order].cumsum() <= 0.1 * phones.n_speech_frames]
            rest = replace(phones, phones=np.delete(phones.phones, gone), bounds=np.delete(phones.bounds, gone, 0))
            quality = replace(test.quality, speech_seconds=rest.n_speech_frames / 100)
            after = weigh(model, [known, replace(test, alignment=rest, quality=quality)]).explanation
            predicted.append(-shares[gone].sum())
            moved.append(after.phones.sum() - shares.sum())
    print(
        f"\nTaking out the weightiest tokens, {len(moved)} times:",
        f"correlation {np.corrcoef(predicted, moved)[0, 1]:.2f}, slope {np.polyfit(predicted, moved, 1)[0]:.2f},",
        f"same sign {np.mean(np.sign(predicted) == np.sign(moved)):.0%}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("speech", "hyke", "--music", "--model"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--development", action="store_true", help="the model's own calibration readers are used")
    options = parser.parse_args()
    model = idiophone.load_model(options.model)
    if options.development:
        sides = read_corpus(options.speech / "background.tsv")
        sides = [row for row in sides if row.speaker in model.provenance.calibration_speakers]
    else:
        sides = [row for row in read_corpus(options.speech / "evaluation.tsv") if row.id.count("-") == 1]
    sounds = {row: read_audio(replace(row, spans=())).samples[: SECONDS * SAMPLE_RATE].copy() for row in sides}
    trials = TrialList([(a, b) for place, a in enumerate(sides) for b in sides[:place] if a.sex == b.sex])
    print(f"| Trials | {' | '.join(HEADINGS)} |\n" + "|---" * (len(HEADINGS) + 1) + "|")
    report_calls(model, options.hyke)
    treatments = dict(TREATMENTS)
    if options.music:
        treatments["with the same 4 s of music"] = inserted(read_audio(f"{options.music}#start=20,end=24").samples)
    for name, treat in treatments.items():
        treated = {row: treat(samples) for row, samples in sounds.items()}
        print_row(f"Both {name}", ratios(model, trials, treated), trials.targets)
    report_shares(model, trials, sounds)


if __name__ == "__main__":
    main()
