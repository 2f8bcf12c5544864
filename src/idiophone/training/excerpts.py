"""The excerpts that are drawn from a session: to fit the systems, to calibrate them, and to resemble a user's case."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from idiophone.augmentation import Channel
from idiophone.augmentation.noises import Surroundings
from idiophone.core.records import SAMPLES_PER_FRAME, to_frames
from idiophone.core.workers import thread_map
from idiophone.corpus.extract import Excerpt, Label
from idiophone.corpus.sessions import Augmentation, Role, Session, Sound, read_session
from idiophone.features.fbank import BANK, Band
from idiophone.model.model import Model
from idiophone.phones.frontend import Analysis
from idiophone.training.plan import Plan, Surveyed

EXCERPT_SECONDS = (8.0, 25.0)
LONG_SESSION_SECONDS = 40.0
WHOLE_SECONDS, WHOLE_DEGRADED_SECONDS, WHOLE_HALVED_SECONDS = 150.0, 45.0, 18.0
PIECE_SECONDS = (1.5, 3.0, 6.0, 12.0, 30.0)  # a calibration piece is drawn between each two

# Of a user's population:
MAX_STRETCHES = 3  # of the case's duration, from one session
VARIED_SECONDS = (1.5, 4.0, 9.0, 20.0)  # a varied piece is drawn between each two
SIMULATED_WHOLE_SECONDS = 40.0  # a pretrained network is slow, and simulation multiplies its work
DEGRADED_SECONDS = (12.0, 32.0)  # what a shared channel does to long trials cannot be told from short ones
NARROWED_SHARE = 1 / 3  # of wide excerpts, to meet simulated calls


def training_excerpts(
    sound: Sound, model: Model, rng: np.random.Generator, surroundings: Surroundings
) -> Iterator[tuple[Augmentation, Analysis]]:
    """Draw excerpts as they are and through each channel in turn, which show how one voice can vary."""
    training = model.recipe.training
    channels = (None, *training.channels)
    long = sound.audio.seconds > LONG_SESSION_SECONDS
    first = int(rng.integers(len(channels)))  # so that few copies still reach every channel
    for copy in range(training.copies * (2 if long else 1) if long or training.channels else 1):
        channel = channels[(first + copy) % len(channels)]
        excerpt = sound.cut(rng.uniform(*EXCERPT_SECONDS), rng).through(channel, rng, surroundings)
        for analysis in excerpt.analysed(model):
            yield (
                Augmentation(channel),
                replace(analysis, speaker=sound.speaker, channel_type=channel or sound.channel_type),
            )


def calibration_excerpts(
    sound: Sound, model: Model, rng: np.random.Generator, surroundings: Surroundings, halved: bool = False
) -> Iterator[tuple[Augmentation, Analysis]]:
    """Draw the session as it is and through each channel, whole and in pieces. Of a `halved` one, less is taken.

    Strangers sound alike if they share a room, a line or a denoiser, so half the channels are shared.
    """
    for channel in (None, *model.recipe.training.channels):
        done = sound.some_channel(channel, rng) if channel else Augmentation()
        seconds = WHOLE_HALVED_SECONDS if halved else WHOLE_DEGRADED_SECONDS if channel else WHOLE_SECONDS
        whole = sound.cut(seconds, rng).through(channel, rng, surroundings, done.setup)
        pieces = whole.pieces(PIECE_SECONDS[: 3 if halved else None], rng)
        yield from ((done, analysis) for piece in (whole, *pieces) for analysis in piece.analysed(model))


def speech_stretches(sound: Sound, analysis: Analysis, seconds: float, most: int) -> list[Sound]:
    """Cut up to `most` stretches that do not overlap, each with `seconds` of speech. A shorter sound is one."""
    frames, length = analysis.alignment.speech_frames()[0], to_frames(seconds)
    if not (count := min(most, len(frames) // length)):
        return [sound]
    stretches = []
    for first in np.arange(count) * (len(frames) // count):
        start, end = int(frames[first]), int(frames[first + length - 1]) + 1
        samples = sound.audio.samples[start * SAMPLES_PER_FRAME : (end - 1) * SAMPLES_PER_FRAME + BANK.window]
        alignment = sound.alignment and sound.alignment.cut(start, end)
        stretches.append(replace(sound, audio=replace(sound.audio, samples=samples), alignment=alignment))
    return stretches


def case_excerpts(
    surveyed: Surveyed, plan: Plan, rich: bool, surroundings: Surroundings, model: Model
) -> Iterator[Excerpt]:
    """Draw excerpts of a user's session that are like their case. A `rich` one gives more, and varied ones too."""
    sound, rng = read_session(surveyed.session, model), surveyed.session.rng(model.recipe.training.seed)
    pieces = _like_case(sound, surveyed.roles, plan, MAX_STRETCHES if rich else 1, model, rng)
    if rich and plan.needs_varied:
        varied = _varied_pieces(sound, plan.simulates, rng, surroundings)
        pieces = chain(pieces, ((piece, Label(augmentation, surveyed.roles)) for piece, augmentation in varied))
    for piece, label in pieces:
        for analysis in piece.analysed(model):
            if bands := _case_bands(analysis.quality.band, label, plan, rng):
                yield Excerpt(analysis, bands, label)


def _case_bands(own: Band, label: Label, plan: Plan, rng: np.random.Generator) -> tuple[Band, ...]:
    if own == "narrow" or "wide" not in plan.bands:
        return ("narrow",) if "narrow" in plan.bands else ()
    needs_both = not plan.simulates or (label.like_case and any(used.band == "narrow" for used in plan.trial_sessions))
    return plan.bands if needs_both or rng.random() < NARROWED_SHARE else ("wide",)


def _like_case(
    sound: Sound, roles: tuple[Role, ...], plan: Plan, most: int, model: Model, rng: np.random.Generator
) -> Iterator[tuple[Sound, Label]]:
    durations = plan.request.durations
    for seconds in dict.fromkeys(map(durations.of, roles)):
        label = Label(roles=tuple(role for role in roles if durations.of(role) == seconds), like_case=True)
        if seconds is None:
            yield sound.cut(SIMULATED_WHOLE_SECONDS, rng) if plan.simulates else sound, label
        else:
            (analysis,) = sound.analysed(model)
            yield from ((stretch, label) for stretch in speech_stretches(sound, analysis, seconds, most))


def _varied_pieces(
    sound: Sound, simulates: bool, rng: np.random.Generator, surroundings: Surroundings
) -> Iterator[tuple[Sound, Augmentation]]:
    """Cut pieces from short to long. With `simulates`, each of five channels has its own too."""
    yield from ((piece, Augmentation()) for piece in sound.pieces(VARIED_SECONDS, rng))
    if not simulates:
        return
    other: Channel = "noise" if rng.random() < 0.5 else "microphone"
    calls = Augmentation("telephone"), sound.shared_channel("telephone")
    for done in (*calls, *(sound.some_channel(kind, rng) for kind in ("room", "processing", other))):
        whole = sound.cut(rng.uniform(*DEGRADED_SECONDS), rng).through(done.channel, rng, surroundings, done.setup)
        yield from ((piece, done) for piece in (whole, *whole.pieces(VARIED_SECONDS[:-1], rng)))


def babble_voices(sessions: Sequence[Session], model: Model) -> list[np.ndarray]:
    """Cut ten seconds of each session, to be mixed into babble noise."""
    rng, sounds = np.random.default_rng(0), thread_map(lambda session: read_session(session, model), sessions)
    return [sound.cut(10, rng).audio.samples.copy() for sound in sounds]
