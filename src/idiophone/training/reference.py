"""What reports show of a user's population: each phone's similarity in pairs of its speakers, and their voices.

It is saved as a band's `population`, with no names. No ratio is computed from it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice, product

import numpy as np

from idiophone.core.arrays import Arrays, flatten
from idiophone.core.terminal import track
from idiophone.core.workers import thread_map
from idiophone.corpus.sessions import ROLES, Role, read_session
from idiophone.features.fbank import Band
from idiophone.model.explanation import explain
from idiophone.model.model import Model, make_voiceprint
from idiophone.model.scorer import Scorer
from idiophone.model.voiceprint import Voiceprint
from idiophone.phones.frontend import Analysis
from idiophone.phones.phonetics import measure_voice, voice_profile
from idiophone.systems.base import stacked
from idiophone.systems.tokens import fit_population
from idiophone.systems.view import View
from idiophone.training.excerpts import speech_stretches
from idiophone.training.plan import Durations, Surveyed

MAX_SPEAKERS = 40
N_STRANGERS = 3  # against whom each speaker's known-like excerpt is tried
UNCUT_SECONDS = 20.0  # of speech, from a side with no duration of its own. A pretrained network hears it all again


@dataclass(frozen=True, eq=False)
class _Speaker:
    sex: str | None
    analyses: dict[Role, Analysis]
    profiles: dict[Role, Arrays]


def with_reference(model: Model, sessions: Sequence[Surveyed], durations: Durations) -> Model:
    """Replace each band's population with a known-like and a questioned-like excerpt of the first paired speakers."""
    by_speaker: dict[str, list[Surveyed]] = {}
    for used in sessions:
        by_speaker.setdefault(used.session.speaker, []).append(used)
    pairs = list(islice(filter(None, map(_session_pair, by_speaker.values())), MAX_SPEAKERS))
    read = thread_map(lambda pair: _read_speaker(model, pair, durations), pairs)
    speakers = list(filter(None, track(read, "Describing the population", len(pairs))))
    bands = {band: replace(own, population=_population(model, band, speakers)) for band, own in model.bands.items()}
    return replace(model, bands=bands)


def _session_pair(sessions: Sequence[Surveyed]) -> tuple[Surveyed, Surveyed] | None:
    sides = ([used for used in sessions if role in used.roles] for role in ROLES)
    return next(((one, other) for one, other in product(*sides) if one.session.key != other.session.key), None)


def _read_speaker(model: Model, pair: tuple[Surveyed, Surveyed], durations: Durations) -> _Speaker | None:
    speaker = _Speaker(pair[0].session.sex, {}, {})
    for role, used in zip(ROLES, pair, strict=True):
        sound = read_session(used.session, model)
        (whole,) = sound.analysed(model)
        (stretch,) = speech_stretches(sound, whole, durations.of(role) or UNCUT_SECONDS, 1)
        if not (analyses := [whole] if stretch is sound else stretch.analysed(model)):
            return None
        speaker.analyses[role] = analyses[0]
        measured = measure_voice(stretch.audio.samples, analyses[0])
        speaker.profiles[role] = voice_profile([measured], len(model.inventory))
    return speaker


def _population(model: Model, band: Band, speakers: Sequence[_Speaker]) -> Arrays:
    """Gather the trajectories, each role's profiles, and the "similarity" of "same" and "different" speakers."""
    speakers = [
        own for own in speakers if band == "narrow" or {a.quality.band for a in own.analyses.values()} == {band}
    ]
    if not speakers:
        return {}
    views = {role: [View(own.analyses[role], band) for own in speakers] for role in ROLES}
    profiles = {role: [own.profiles[role] for own in speakers] for role in ROLES}
    voices: dict[str, Arrays] = {role: {name: stacked(own, name) for name in own[0]} for role, own in profiles.items()}
    similarity = _similarities(replace(model, bands={band: model.bands[band]}), [own.sex for own in speakers], views)
    seconds = [np.median([view.analysis.quality.speech_seconds for view in views[role]]) for role in ROLES]
    described = flatten({**voices, "similarity": similarity | {"seconds": np.array(seconds)}})
    return fit_population([*views["known"], *views["questioned"]]) | described


def _similarities(model: Model, sexes: Sequence[str | None], views: dict[Role, list[View]]) -> Arrays:
    """Explain each speaker against themself and a few others of their sex: (n_pairs, n_phones) of either kind.

    A phone's similarity is its share of the log10 ratio for each 1% of the questioned speech that it takes up.
    It is NaN where the phone is absent.
    """
    ((band, own),) = model.bands.items()
    systems = {band: {name: normalised.system for name, normalised in own.systems.items()}}

    def represent(view: View) -> Voiceprint:
        return make_voiceprint(view, systems, own.measures.side_info(view), model.digest)

    known, questioned = (list(thread_map(represent, views[role])) for role in ROLES)

    def explain_speaker(first: int) -> np.ndarray:
        order = [*range(first, len(sexes)), *range(first)]
        others = [other for other in order if {sexes[first], sexes[other]} != {"f", "m"}][: 1 + N_STRANGERS]
        scorer = Scorer(model, [known[first]])
        shares = [explain(scorer, questioned[other], views["questioned"][other]).phones for other in others]
        frames = np.array([questioned[other].side_info.phone_frames for other in others])
        percents = 100 * frames / frames.sum(axis=1, keepdims=True)
        return (shares / np.where(frames > 0, percents, np.nan)).astype(np.float32)

    rows = list(track(thread_map(explain_speaker, range(len(sexes))), "Comparing its phones", len(sexes)))
    return {"same": np.stack([row[0] for row in rows]), "different": np.concatenate([row[1:] for row in rows])}
