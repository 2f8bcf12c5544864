"""A first pass over a user's population: each session's band, and the sides of a trial that it can stand on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from idiophone.core.cache import digest
from idiophone.core.errors import InputError
from idiophone.core.parallel import thread_map
from idiophone.core.progress import track
from idiophone.core.recording import Recording
from idiophone.features.spectrogram import Band
from idiophone.formats.text import quoted, some
from idiophone.model.model import Model
from idiophone.training.excerpts import MOST_SESSION_SECONDS, Session, read_session, sessions_of

Role = Literal["known", "questioned"]
ROLES: tuple[Role, ...] = ("known", "questioned")
LEAST_CASE_SECONDS = 1.0
LEAST_SHARE = 0.75  # of the case's speech, for a shorter session to stand in for it


@dataclass(frozen=True)
class Durations:
    """The seconds of speech on each side of a case, as `compare` prints them. None leaves that side uncut."""

    known: float | None = None
    questioned: float | None = None

    def __post_init__(self) -> None:
        for role in ROLES:
            if (seconds := self.of(role)) is not None and not LEAST_CASE_SECONDS <= seconds <= MOST_SESSION_SECONDS:
                raise InputError(
                    f"the {role} speech must last from {LEAST_CASE_SECONDS:g} to {MOST_SESSION_SECONDS:g} seconds, "
                    f"not {seconds:g}"
                )

    def of(self, role: Role) -> float | None:
        return self.known if role == "known" else self.questioned


@dataclass(frozen=True)
class Surveyed:
    """A session, or those of its rows that share a role."""

    session: Session
    roles: tuple[Role, ...]  # that it is marked for and has enough speech for; none if it cannot be used
    band: Band


def roles_of(recording: Recording) -> tuple[Role, ...]:
    """The sides that a row's `role` allows it. An empty one allows both."""
    if not (value := recording.columns.get("role", "").strip().lower()):
        return ROLES
    if found := tuple(role for role in ROLES if value.removesuffix("like").rstrip("-_ ") == role):
        return found
    raise InputError(f"the role of {quoted(recording.id)} is {quoted(value)}; write known-like or questioned-like")


def sessions_by_role(recordings: Sequence[Recording], corpus: str) -> list[Session]:
    """An occasion that was recorded in both ways gives two sessions with one key, which never meet in a trial."""
    groups: dict[tuple[Role, ...], list[Recording]] = {}
    for each in recordings:
        try:
            groups.setdefault(roles_of(each), []).append(each)
        except InputError as error:
            raise InputError(f"{corpus}: {error}") from None
    return [session for roles in sorted(groups) for session in sessions_of(groups[roles], corpus)]


def survey(sessions: Sequence[Session], model: Model, durations: Durations) -> list[Surveyed]:
    """Read every session. Any that cannot be read, or that repeat another's sound, are refused together."""

    def look(session: Session) -> tuple[Surveyed, str] | InputError:
        try:
            sound = read_session(session, model)
            analyses = sound.analysed(model)
        except InputError as error:
            return error
        if not analyses:
            return Surveyed(session, (), "wide"), ""
        quality, marked = analyses[0].quality, roles_of(session.recordings[0])
        roles = tuple(role for role in marked if quality.speech_seconds >= LEAST_SHARE * (durations.of(role) or 0))
        return Surveyed(session, roles, quality.band), digest(sound.audio.samples.tobytes())

    found = list(track(thread_map(look, sessions), "Reading the population", len(sessions)))
    if errors := [str(each) for each in found if isinstance(each, InputError)]:
        raise InputError("\n  ".join([f"{len(errors)} of its {len(sessions)} sessions cannot be read:", *errors]))
    looked = [each for each in found if not isinstance(each, InputError)]
    _refuse_copies([(each.session.key, sound) for each, sound in looked if sound])
    return [each for each, _ in looked]


def _refuse_copies(sounds: Sequence[tuple[str, str]]) -> None:
    """Take each session's key and the hash of its sound. A recording against itself would flatter any model."""
    first: dict[str, str] = {}
    if copies := [f"{first[sound]} = {key}" for key, sound in sounds if first.setdefault(sound, key) != key]:
        raise InputError(f"different sessions hold the very same sound: {some(copies)}")
