"""What a page shows of a comparison: each phone's share, similarity, clips and spectrograms, and the timeline."""

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import av
import numpy as np

from idiophone.core.arrays import Arrays, grouped
from idiophone.core.files import PathLike
from idiophone.core.records import ARPABET, SAMPLE_RATE, SAMPLES_PER_FRAME, Audio, Recording, to_seconds
from idiophone.features.acoustics import power_spectra
from idiophone.features.fbank import Band
from idiophone.io.textgrid import LabelledSpan
from idiophone.model.model import Model
from idiophone.phones.external import timed_phones
from idiophone.phones.frontend import Analysis
from idiophone.phones.phonetics import Measurements, measure_voice
from idiophone.report.charts import Axis, Row, Strip, finite, points
from idiophone.report.comparison import VERBAL_SCALE, Comparison, ratio_text
from idiophone.report.description import Voices, ipa_of
from idiophone.report.page import write_page
from idiophone.report.record import ComparisonRecord, SourceRecord, headline, signed
from idiophone.systems.tokens import QUANTITIES, population_trajectory, trajectories
from idiophone.systems.view import View

MAX_CARDS, OPEN_CARDS = 48, 6
SHORT_SECONDS, NOISY_DB, CLIPPED_SHARE = 3.0, 15.0, 0.01
EXAMPLE_WORDS = dict(
    zip(
        ARPABET,
        "palm trap strut thought mouth price bee cheese day this dress nurse face fee go hat kit fleece joy key lay "  # noqa: SIM905
        "me no sing goat choice pea ray see she tea thin foot goose view we yes zoo vision".split(),
        strict=True,
    )
)
BOUNDING_MEANING = "holds the ratio to what the calibration supports"

MAX_TOKENS = 4  # of one phone, for each speaker; with the lengths below, this bounds the size of a page
MAX_TOKEN_SAMPLES = SAMPLE_RATE * 4 // 10
CONTEXT_SAMPLES = SAMPLE_RATE // 5
GAP_SAMPLES = SAMPLE_RATE * 3 // 10
FADE_SAMPLES = SAMPLE_RATE // 250
CLIP_RMS = 0.15  # the RMS to which each recording's loudest tenth is brought, so that neither side sounds nearer

SPECTROGRAM_WINDOW, SPECTROGRAM_STEP = SAMPLE_RATE // 125, SAMPLE_RATE // 250  # 8 ms is wide-band, to show formants
SPECTROGRAM_FFT, SPECTROGRAM_BINS = 256, 80  # up to 5 kHz
SPECTROGRAM_RANGE_DB, N_GREYS = 50, 16
SPECTROGRAM_CONTEXT = SAMPLE_RATE // 20
SPECTROGRAM_X, SPECTROGRAM_GAP = (22, 440), 6

MAX_BARS = 240
MAX_LABELS = 14
LABEL_WIDTH = 22  # in the drawing's units, like all positions here
TIMELINE_X, BARS_Y, RUNNING_Y = (56, 912), (160, 22), (290, 204)
TRAJECTORY_X, TRAJECTORY_Y = (40, 214), (118, 22)
ROUND_SECONDS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600)


@dataclass(frozen=True, eq=False)
class Clip:
    """The samples of one phone token, alone and with its context."""

    token: int  # its place among the recording's tokens
    rank: int  # and among those of its phone
    alone: np.ndarray  # (n_samples,)
    in_context: np.ndarray
    lead: int  # samples of context before it


@dataclass(frozen=True, eq=False)
class Exhibit:
    """One recording as a page needs it. Of the samples it keeps only the clips."""

    source: SourceRecord
    analysis: Analysis
    tokens: list[LabelledSpan]  # in seconds of the file
    clips: list[list[Clip]]  # for each phone
    measurements: Measurements
    end_seconds: float

    @classmethod
    def of(cls, audio: Audio, recording: Recording | None, model: Model) -> Self:
        analysis = model.analyse(audio, recording)
        return cls(
            SourceRecord.of(audio, recording, model),
            analysis,
            timed_phones(analysis.alignment, audio.spans),
            cut_clips(audio.samples, analysis),
            measure_voice(audio.samples, analysis),
            audio.end_seconds,
        )

    @property
    def seconds(self) -> float:
        return to_seconds(len(self.analysis.energies))


@dataclass(frozen=True, eq=False)
class PhoneTokens:
    """One speaker's tokens of one phone."""

    n_tokens: int
    curves: np.ndarray  # (1 + n_clips, n_points, n_quantities): the mean of all the tokens, then each clip
    clips: list[Clip]
    times: list[str]


@dataclass(frozen=True)
class TrajectoryPlot:
    title: str
    height: Axis
    population: str  # the points of its mean, empty if there is none
    spread: str  # and of the outline of one deviation either side
    lines: dict[str, list[str]]  # for each speaker, the points of the mean and then of single tokens


@dataclass(frozen=True, eq=False)
class PhoneRow:
    phone: str
    ipa: str  # this and the word that it is heard in are empty unless it is English
    word: str
    share: float
    per_second: float | None  # None if the questioned speech lacks it
    percent: float  # of the questioned speech
    similarity: Strip | None  # None unless both the questioned speech and a population's pairs have it
    sides: dict[str, PhoneTokens]  # by role, where that speaker has the phone
    plots: list[TrajectoryPlot]  # empty unless the phone gets a card


@dataclass(frozen=True, eq=False)
class Layout:
    """The parts of a page that explain one comparison. The last of the labelled recordings is the questioned one."""

    comparison: Comparison
    model: Model
    band: Band
    recordings: Sequence[tuple[str, Exhibit]]
    evidence: np.ndarray  # (n_tokens,) what the questioned recording's tokens add

    @property
    def _sides(self) -> dict[str, list[Exhibit]]:
        *known, questioned = (exhibit for _, exhibit in self.recordings)
        return {"known": known, "questioned": [questioned]}

    @property
    def _population(self) -> Arrays:
        return self.model.bands[self.band].population

    @property
    def pairs(self) -> Arrays:
        """The phones' similarities in the user's population, which a model has once it is calibrated."""
        return grouped(self._population).get("similarity", {})

    @cached_property
    def rows(self) -> list[PhoneRow]:
        """Every phone that has a share or a token, the largest share first."""
        inventory, shares = self.model.inventory, {share.phone: share for share in self.comparison.phones}
        sides = {role: _phone_tokens(exhibits, self.band) for role, exhibits in self._sides.items()}
        words, rows = EXAMPLE_WORDS if inventory == ARPABET else {}, list[PhoneRow]()
        weights = [abs(shares[phone].contribution) if phone in shares else 0 for phone in inventory]
        for index, phone in sorted(enumerate(inventory), key=lambda pair: -weights[pair[0]]):
            if not (spoken := {role: sounds for role, side in sides.items() if (sounds := side[index])}):
                continue
            plots = _plots(spoken, population_trajectory(self._population, index)) if len(rows) < MAX_CARDS else []
            names, own = (phone, ipa_of(inventory).get(phone, ""), words.get(phone, "")), shares.get(phone)
            if own is None:
                rows.append(PhoneRow(*names, 0.0, None, 0.0, None, spoken, plots))
                continue
            percent = 100 * own.seconds / self.comparison.questioned.quality.speech_seconds
            strip = _similarity(own.contribution / percent, self.pairs, index)
            rows.append(PhoneRow(*names, own.contribution, own.per_second, percent, strip, spoken, plots))
        return rows

    @property
    def sums(self) -> list[tuple[str, float, str]]:
        return _sums(self.comparison)

    @property
    def timeline(self) -> "Timeline":
        return timeline(self._sides["questioned"][0].tokens, self.evidence)

    @property
    def cautions(self) -> list[str]:
        return [*_cautions(self.recordings), *self.comparison.allowances]

    @property
    def voices(self) -> Voices:
        measured = {role: [exhibit.measurements for exhibit in own] for role, own in self._sides.items()}
        return Voices(measured, self.model.inventory, self._population)


def write_comparison(path: PathLike, layout: Layout, record: ComparisonRecord, *, audio: bool) -> None:
    write_page(
        "comparison.html",
        path,
        layout=layout,
        comparison=layout.comparison,
        headline=headline(layout.comparison.log10_lr),
        scale=_scale(layout.comparison),
        provenance=layout.model.provenance,
        record=record,
        audio=audio,
        **HELPERS,
    )


def _similarity(value: float, pairs: Arrays, phone: int) -> Strip | None:
    kinds = {"same": "same speaker", "different": "different speakers"} if pairs else {}
    rows = [Row(label, kind, value, finite(pairs[kind][:, phone])) for kind, label in kinds.items()]
    return Strip("Similarity, among pairs of the population", rows) if any(len(r.population) for r in rows) else None


def _phone_tokens(exhibits: Sequence[Exhibit], band: Band) -> list[PhoneTokens | None]:
    """Gather each phone's tokens from all of one speaker's recordings."""
    found: list[PhoneTokens | None] = []
    for phone, by_recording in enumerate(zip(*(trajectories(View(e.analysis, band)) for e in exhibits), strict=True)):
        tokens = np.concatenate(by_recording)
        offered = [(number, clip) for number, exhibit in enumerate(exhibits) for clip in exhibit.clips[phone]]
        chosen = [offered[place] for place in _spread_indices(len(offered))]
        if not chosen:
            found.append(None)
            continue
        curves = np.stack([tokens.mean(axis=0), *(by_recording[number][clip.rank] for number, clip in chosen)])
        times = [
            clock(exhibits[number].tokens[clip.token][0]) + f" in known {number + 1}" * (len(exhibits) > 1)
            for number, clip in chosen
        ]
        found.append(PhoneTokens(len(tokens), curves, [clip for _, clip in chosen], times))
    return found


def _plots(spoken: dict[str, PhoneTokens], population: tuple[np.ndarray, np.ndarray] | None) -> list[TrajectoryPlot]:
    return [
        trajectory_plot(
            title,
            {role: sounds.curves[:, :, quantity] for role, sounds in spoken.items()},
            None if population is None else np.stack(population)[:, :, quantity],
        )
        for quantity, title in enumerate(QUANTITIES)
    ]


def _sums(comparison: Comparison) -> list[tuple[str, float, str]]:
    """List the name, value and meaning of each term of the total. They add up as printed, to two decimals."""
    terms = [("the phones above", sum(round(share.contribution, 2) for share in comparison.phones), "")]
    terms += [(share.name, round(share.contribution, 2), BOUNDING_MEANING) for share in comparison.other]
    rounding = round(round(comparison.log10_lr, 2) - sum(value for _, value, _ in terms), 2)
    return terms + [("rounding", rounding, "of these figures to two decimals")] * bool(rounding)


def _scale(comparison: Comparison) -> list[dict[str, object]]:
    """List the steps of the verbal scale, from the most support for different speakers to the most for the same."""
    lower, upper = comparison.log10_bounds
    step = next((start for start, _ in VERBAL_SCALE if abs(comparison.log10_lr) >= start), 0)
    reached = step if comparison.log10_lr > 0 else -step
    steps = [*((-start, word) for start, word in VERBAL_SCALE), (0, "neither"), *reversed(VERBAL_SCALE)]
    return [
        {
            "word": word,
            "start": ratio_text(start).removesuffix(".0"),
            "side": "same" if start > 0 else "different" if start < 0 else "neither",
            "reached": start == reached,
            "beyond": start != reached and not lower <= start <= upper,
        }
        for start, word in steps
    ]


def _cautions(recordings: Sequence[tuple[str, Exhibit]]) -> list[str]:
    cautions, (*known, questioned) = [], (exhibit.source.samples_sha256 for _, exhibit in recordings)
    if questioned in known:
        cautions.append("The questioned audio is also given as known, so this ratio says nothing about who speaks.")
    for role, exhibit in recordings:
        quality = exhibit.analysis.quality
        faults = {
            "has little speech": quality.speech_seconds < SHORT_SECONDS,
            "is noisy or echoing": quality.snr_db < NOISY_DB,
            "is clipped": quality.clipped_share > CLIPPED_SHARE,
        }
        if found := [fault for fault, present in faults.items() if present]:
            cautions.append(f"{role}: this recording {' and '.join(found)}.")
    return cautions


def _spread_indices(n_items: int) -> list[int]:
    """Pick up to `MAX_TOKENS` indices, spread evenly over `n_items`."""
    n_taken = min(n_items, MAX_TOKENS)
    return [(2 * place + 1) * n_items // (2 * n_taken) for place in range(n_taken)]


def cut_clips(samples: np.ndarray, analysis: Analysis) -> list[list[Clip]]:
    """Cut clips from the longer half of each phone's tokens, spread through the recording, whatever they score."""
    alignment, gain = analysis.alignment, _gain(samples)
    lengths, edges = alignment.lengths, alignment.bounds[:, [0, -1]].astype(np.int64) * SAMPLES_PER_FRAME

    def clip(token: int, rank: int) -> Clip:
        start, end = edges[token]
        start += max(0, end - start - MAX_TOKEN_SAMPLES) // 2
        end = min(end, start + MAX_TOKEN_SAMPLES)
        around = samples[max(0, start - CONTEXT_SAMPLES) : end + CONTEXT_SAMPLES]
        return Clip(token, rank, gain * samples[start:end], gain * around, min(start, CONTEXT_SAMPLES))

    clips = []
    for phone in range(len(alignment.inventory)):
        tokens = np.flatnonzero(alignment.phones == phone)
        longer = np.sort(np.argsort(-lengths[tokens], kind="stable")[: max(MAX_TOKENS, len(tokens) // 2)])
        clips.append([clip(int(tokens[rank]), int(rank)) for rank in longer[_spread_indices(len(longer))]])
    return clips


def _gain(samples: np.ndarray) -> float:
    frames = samples[: len(samples) // SAMPLES_PER_FRAME * SAMPLES_PER_FRAME].reshape(-1, SAMPLES_PER_FRAME)
    loud = np.percentile(np.sqrt(np.vecdot(frames, frames) / SAMPLES_PER_FRAME), 95)
    return float(CLIP_RMS / max(loud, CLIP_RMS * samples.max(), -CLIP_RMS * samples.min(), 1e-20))


def audio_data_url(pieces: Sequence[np.ndarray]) -> str:
    """Encode the pieces, with pauses between, as a `data:` URL. FLAC adds nothing that a listener could mishear."""
    joined = np.concatenate([np.pad(_faded(piece), GAP_SAMPLES // 2) for piece in pieces])
    frame = av.AudioFrame.from_ndarray(np.rint(32767 * joined.clip(-1, 1)).astype(np.int16)[None], "s16", "mono")
    frame.sample_rate = SAMPLE_RATE
    file = io.BytesIO()
    with av.open(file, "w", format="flac", container_options={"metadata_header_padding": "0"}) as container:
        stream = container.add_stream("flac", SAMPLE_RATE, layout="mono")
        container.mux(stream.encode(frame) + stream.encode(None))
    return "data:audio/flac;base64," + base64.b64encode(file.getvalue()).decode()


def spectrograms(clips: Sequence[Clip], longest: Sequence[Sequence[Clip]]) -> list[dict[str, object]]:
    """Lay out a wide-band spectrogram of each clip, on a time scale at which any of the lists in `longest` fits."""
    n_samples = max(sum(len(clip.alone) + 2 * SPECTROGRAM_CONTEXT for clip in own) for own in longest)
    room = SPECTROGRAM_X[1] - SPECTROGRAM_X[0] - SPECTROGRAM_GAP * (MAX_TOKENS - 1)
    scale, x, found = room / max(n_samples, SAMPLE_RATE // 2), float(SPECTROGRAM_X[0]), list[dict[str, object]]()
    for clip in clips:
        start = max(clip.lead - SPECTROGRAM_CONTEXT, 0)
        shown = clip.in_context[start : clip.lead + len(clip.alone) + SPECTROGRAM_CONTEXT]
        edges = [round(x + scale * (clip.lead - start + n), 1) for n in (0, len(clip.alone))]
        found.append({"x": round(x, 1), "width": round(scale * len(shown), 1), "edges": edges, "url": _picture(shown)})
        x += scale * len(shown) + SPECTROGRAM_GAP
    return found


def _picture(samples: np.ndarray) -> str:
    """Encode a pre-emphasised spectrogram as a PNG in a `data:` URL."""
    centres = np.arange(SPECTROGRAM_STEP // 2, len(samples), SPECTROGRAM_STEP)
    blocks = power_spectra(np.diff(samples, prepend=samples[0]), centres, SPECTROGRAM_WINDOW, SPECTROGRAM_FFT)
    levels = 10 * np.log10(np.concatenate(list(blocks))[:, :SPECTROGRAM_BINS].T[::-1] + 1e-20)
    greys = np.rint(((levels.max() - levels) / SPECTROGRAM_RANGE_DB).clip(0, 1) * (N_GREYS - 1)) * (
        255 // (N_GREYS - 1)
    )
    encoder = av.CodecContext.create("png", "w")
    encoder.width, encoder.height, encoder.pix_fmt = len(centres), SPECTROGRAM_BINS, "gray"
    packets = encoder.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(greys, np.uint8), "gray"))
    return "data:image/png;base64," + base64.b64encode(b"".join(map(bytes, packets + encoder.encode(None)))).decode()


def _faded(piece: np.ndarray) -> np.ndarray:
    rising = np.minimum(np.arange(len(piece)) / FADE_SAMPLES, 1)
    return piece * rising * rising[::-1]


def clock(seconds: float) -> str:
    """Format a time as 7.25, 1:07.25 or 2:01:07."""
    minutes, rest = divmod(round(seconds, 2), 60)
    hours, minutes = divmod(int(minutes), 60)
    lead = f"{hours}:{minutes:02}:" if hours else f"{minutes}:" if minutes else ""
    return lead + f"{rest:0{5 if lead else 4}.2f}".removesuffix(".00")


@dataclass(frozen=True)
class Bar:
    start: float
    end: float
    phone: str  # empty where a bar holds all the tokens of a stretch
    value: float


@dataclass(frozen=True)
class Timeline:
    bars: list[Bar]
    labelled: list[Bar]
    stretch_seconds: float | None  # None if each bar is one token
    time: Axis
    height: Axis
    running: Axis
    running_points: str
    time_ticks: list[tuple[float, str]]


def timeline(tokens: Sequence[LabelledSpan], evidence: np.ndarray) -> Timeline:
    """Lay out a bar for each token or, if they are too many, for each stretch of time. `evidence` is (n_tokens,)."""
    bars = [Bar(*token, value) for token, value in zip(tokens, evidence.tolist(), strict=True)]
    stretch = None
    if len(bars) > MAX_BARS:
        stretch = _round_seconds((bars[-1].end - bars[0].start) / (MAX_BARS - 2))
        places, which = np.unique([(bar.start + bar.end) / 2 // stretch for bar in bars], return_inverse=True)
        sums = np.bincount(which, evidence)
        bars = [Bar(n * stretch, (n + 1) * stretch, "", float(v)) for n, v in zip(places, sums, strict=True)]
    time = Axis((math.floor(bars[0].start), bars[-1].end), TIMELINE_X)
    values = np.array([0, *(bar.value for bar in bars)])
    height = Axis.around(values, BARS_Y, 1e-4 + 0.1 * float(np.ptp(values)))
    running = Axis.around(values.cumsum(), RUNNING_Y, 1e-4)
    times = [edge for bar in bars for edge in (bar.start, bar.end)]
    line = points(time, times, running, values.cumsum().repeat(2)[1:-1])
    ticks = [(time(at), clock(at)) for at in time.multiples(_round_seconds((time.values[1] - time.values[0]) / 12))]
    return Timeline(bars, [] if stretch else _labelled(bars, time), stretch, time, height, running, line, ticks)


def _round_seconds(minimum: float) -> float:
    return next((seconds for seconds in ROUND_SECONDS if seconds >= minimum), 3600 * math.ceil(minimum / 3600))


def _labelled(bars: list[Bar], time: Axis) -> list[Bar]:
    """Choose the tallest bars whose labels do not touch."""
    chosen: list[Bar] = []
    for bar in sorted(bars, key=lambda bar: -abs(bar.value))[:MAX_LABELS]:
        neighbours = [other for other in chosen if (other.value > 0) == (bar.value > 0)]
        if all(
            abs(time(bar.start) + time(bar.end) - time(o.start) - time(o.end)) > 2 * LABEL_WIDTH for o in neighbours
        ):
            chosen.append(bar)
    return chosen


def trajectory_plot(title: str, curves: dict[str, np.ndarray], population: np.ndarray | None) -> TrajectoryPlot:
    """Lay out each speaker's (n, n_points) curves, over the population's (2, n_points) mean and deviation."""
    edges = [] if population is None else [population[0] - population[1], population[0] + population[1]]
    shown = np.vstack([*curves.values(), *edges])
    steps = np.arange(shown.shape[1])
    x, y = Axis((-0.5, len(steps) - 0.5), TRAJECTORY_X), Axis.around(shown, TRAJECTORY_Y, 0.5)
    lines = {role: [points(x, steps, y, curve) for curve in group] for role, group in curves.items()}
    if population is None:
        return TrajectoryPlot(title, y, "", "", lines)
    spread = points(x, np.r_[steps, steps[::-1]], y, np.r_[edges[0], edges[1][::-1]])
    return TrajectoryPlot(title, y, points(x, steps, y, population[0]), spread, lines)


# What `templates/findings.html` needs of any page that imports it.
HELPERS = {
    "n_open": OPEN_CARDS,
    "audio_data_url": audio_data_url,
    "spectrograms": spectrograms,
    "signed": signed,
    "clock": clock,
}
