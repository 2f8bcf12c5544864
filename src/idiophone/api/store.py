"""Enrolling speakers, and recognising them later, from a whole recording or from chunks."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np

from idiophone.api.compare import unlike_the_first
from idiophone.api.inputs import Speech, Voice, Voices, as_list, read_recordings
from idiophone.backend.decision import DecisionRule
from idiophone.backend.normalisation import all_pairs
from idiophone.core.checks import checked
from idiophone.core.errors import InputError, import_extra
from idiophone.core.files import PathLike
from idiophone.core.records import Recording
from idiophone.core.terminal import track
from idiophone.core.workers import thread_map
from idiophone.io.text import quoted, some
from idiophone.model.explanation import LN_10, explain
from idiophone.model.model import FUSED, Model
from idiophone.model.scorer import Scorer
from idiophone.model.vectors import with_vector
from idiophone.model.voiceprint import Voiceprint, merge_voiceprints, without_repeats
from idiophone.report.comparison import Comparison, Side
from idiophone.report.decisions import Candidate, Enrolments, Identification, Verification
from idiophone.store.exports import count_exported, read_export, write_export
from idiophone.store.folder import StoreFolder
from idiophone.store.matching import SpeakerSearch, StreamingVoiceprint, rank_speakers
from idiophone.store.speakers import (
    Speaker,
    StoredSpeaker,
    UnknownSpeaker,
    name_to_enrol,
    normalised_name,
    speaker_parts,
)
from idiophone.store.storage import Entry, Storage
from idiophone.systems.view import View

DEFAULT_RULE = DecisionRule()
N_CANDIDATES = 5
N_SPARE_CANDIDATES = 5  # also scored exactly, since packing can swap close neighbours
UPDATE_SECONDS = 1.0
WRITING_BATCH = 64  # speakers of a corpus or an import, which are written under one lock
DATABASE_SCHEMES = ("postgresql://", "postgres://")

Addition = tuple[str, list[Voiceprint]]  # a name, and the voiceprints to add to it


def _log10_bounds(model: Model, voiceprints: list[Voiceprint]) -> tuple[float, float]:
    """Return the bounds of the calibration in the band in which these are compared."""
    lower, upper = model.bands[model.band_for(voiceprints)].fusions[FUSED].bounds
    return lower / LN_10, upper / LN_10


def _decide(scorer: Scorer, questioned: Voiceprint, rule: DecisionRule, view: View | None = None) -> Verification:
    """Compare with the scorer's one speaker, and accept or not."""
    (known,), explanation = scorer.known, explain(scorer, questioned, view)
    threshold = rule.threshold(explanation.bounds)
    return Verification(
        **vars(Comparison.of(explanation, scorer.model, known, questioned)),
        speaker=known.name,
        accepted=explanation.log10_lr - explanation.bounding >= threshold.log10_lr,
        log10_threshold=threshold.log10_lr,
        threshold_supported=threshold.supported,
        same_recording=_shares_a_recording([known], questioned),
    )


def _shares_a_recording(known: Iterable[Voiceprint], questioned: Voiceprint) -> bool:
    return any(set(speaker.recordings) & set(questioned.recordings) for speaker in known)


def _open_storage(place: PathLike, model: PathLike | Model | None) -> Storage:
    if not os.fspath(place).startswith(DATABASE_SCHEMES):
        return StoreFolder(place, model)
    import_extra("psycopg", "postgres")
    from idiophone.store.postgres import StoreDatabase

    return StoreDatabase(os.fspath(place), model)


class Stream:
    """One claim, verified as the audio arrives. `Store.stream` makes it. Feed it from one thread at a time."""

    def __init__(self, model: Model, known: Voiceprint, rate: float, rule: DecisionRule, update_seconds: float) -> None:
        if not update_seconds >= 0:
            raise InputError(f"update_seconds must be 0 or more, not {update_seconds}")
        rule.threshold(_log10_bounds(model, [known]))  # refuses what it can before anyone has spoken
        self._scorer, self._rule, self._update_seconds = Scorer(model, [known]), rule, update_seconds
        self._audio = StreamingVoiceprint(model, rate, model.possible_bands(known))
        self._latest: Verification | None = None
        self._updated_at = 0.0

    def feed(self, chunk: np.ndarray) -> Verification | None:
        """Take the next samples of one channel, and return the latest result, or None while there is none.

        Chunks may have any length. The result is worked out afresh once `update_seconds` of audio have come in.
        """
        self._audio.add(chunk)
        if self._audio.seconds - self._updated_at >= self._update_seconds - 1e-9:
            self._updated_at, self._latest = self._audio.seconds, None
            with suppress(InputError):  # more audio may cure it, and `add` raises what it cannot
                self._latest = self.result()
        return self._latest

    def result(self) -> Verification:
        """Return the result for every sample so far, or raise an InputError that says why there is none."""
        return _decide(self._scorer, self._audio.voiceprint(), self._rule)


class Store:
    """Enrolled speakers in a folder, or at a `postgresql://` URL. The first enrolment makes the store.

    A recording is anything that `compare` takes. A new store takes a copy of `model`, or of the built-in one, and uses
    that copy ever after. Threads and processes may share it. Nothing here detects a replayed or cloned voice.
    """

    @checked
    def __init__(self, folder: PathLike, *, model: PathLike | Model | None = None) -> None:
        self.storage = _open_storage(folder, model)
        self._search = SpeakerSearch(self.storage)

    def __repr__(self) -> str:
        return f"Store({self.storage.place!r})"

    @property
    def model(self) -> Model:
        """The store's own model, or the one that it will copy. Voiceprints for this store are made with it."""
        return self.storage.model_to_enrol_with()

    @checked
    def __contains__(self, name: str) -> bool:
        return normalised_name(name) in self.storage

    @checked
    def enroll(self, name: str, audio: Voices, *, rate: float | None = None, replace: bool = False) -> Speaker:
        """Add one or more recordings to a speaker, all or none. With `replace`, the earlier ones are dropped."""
        name, voices, model = name_to_enrol(name), as_list(audio), self.model
        found = thread_map(lambda voice: self._speech(model, voice, rate).voiceprint(), voices)
        outcome = self._write(model, {name: list(track(found, "Enrolling", len(voices)))}, replace)[name]
        if isinstance(outcome, InputError):
            raise outcome
        return outcome

    @checked
    def enroll_corpus(self, corpus: PathLike | Sequence[Recording], *, replace: bool = False) -> Enrolments:
        """Enrol every speaker of a corpus. It goes on past a recording that cannot be used, and can be run again."""
        label, recordings = read_recordings(corpus)
        if nameless := [recording.id for recording in recordings if recording.speaker is None]:
            raise InputError(f"{label}: {len(nameless)} of its recordings have no speaker: {some(nameless)}")
        by_name: dict[str, list[Recording]] = {}
        for recording in recordings:
            by_name.setdefault(name_to_enrol(recording.speaker or ""), []).append(recording)
        model, failures = self.model, dict[str, str]()

        def attempt(recording: Recording) -> list[Voiceprint]:
            try:
                return [Speech(model, recording).voiceprint()]
            except InputError as error:
                failures[recording.id] = str(error)
                return []

        rows = [recording for own in by_name.values() for recording in own]
        found = track(thread_map(attempt, rows), "Enrolling", len(rows))
        additions = ((name, [part for _ in own for part in next(found)]) for name, own in by_name.items())
        return self._write_in_batches(model, additions, replace, failures)

    @checked
    def verify(
        self, name: str, audio: Voice, *, rate: float | None = None, rule: DecisionRule = DEFAULT_RULE
    ) -> Verification:
        """Decide whether a recording is of the speaker `name`, with the ratio and shares that `compare` gives."""
        model = self.storage.model()
        known, speech = self._known(name, model), self._speech(model, audio, rate)
        model.check_case(known=known, questioned=speech.heard)
        band = model.band_for([known, speech.heard])
        return _decide(Scorer(model, [known]), speech.voiceprint([band]), rule, speech.view(band))

    @checked
    def stream(
        self, name: str, *, rate: float, rule: DecisionRule = DEFAULT_RULE, update_seconds: float = UPDATE_SECONDS
    ) -> Stream:
        """Verify audio at `rate` that arrives in chunks, against the speaker as enrolled now."""
        model = self.storage.model()
        return Stream(model, self._known(name, model), rate, rule, update_seconds)

    @checked
    def identify(
        self,
        audio: Voice,
        *,
        rate: float | None = None,
        rule: DecisionRule = DEFAULT_RULE,
        top: int = N_CANDIDATES,
        exhaustive: bool = False,
    ) -> Identification:
        """Find which enrolled speaker a recording is of, if any, with the `top` candidates.

        In a large store only a shortlist is scored, unless `exhaustive`.
        """
        if top < 1:
            raise InputError(f"top, the number of candidates, must be 1 or more, not {top}")
        model = self.storage.model()
        speech = self._speech(model, audio, rate)
        model.check_case(questioned=speech.heard)
        scorers, n_enrolled = self._search.scorers(model, model.band_for([speech.heard]), speech.voiceprint, exhaustive)
        names = rank_speakers(scorers, speech.voiceprint({band for band, _ in scorers}))
        side, known = (
            Side(speech.heard.name, speech.heard.quality),
            self._read(names[: top + N_SPARE_CANDIDATES], model),
        )
        if not known:
            return Identification(None, (), (), 0, None, True, side)
        questioned = speech.voiceprint({model.band_for([speaker, speech.heard]) for speaker in known})
        bounded, unbounded = Scorer(model, known).log_ratios([questioned], all_pairs(len(known), 1))
        order = (-unbounded).argsort(kind="stable")
        candidates = [Candidate(known[i].name, float(bounded[i]) / LN_10, float(unbounded[i]) / LN_10) for i in order]
        threshold = rule.threshold(_log10_bounds(model, [known[order[0]], questioned]), n_enrolled)
        matching = tuple(candidate.speaker for candidate in candidates if candidate.score >= threshold.log10_lr)
        return Identification(
            matching[0] if matching else None,
            tuple(candidates[:top]),
            matching[1:],
            n_enrolled,
            threshold.log10_lr,
            threshold.supported,
            side,
            _shares_a_recording(known, questioned),
            model.advice,
        )

    def speakers(self) -> list[Speaker]:
        """List everyone enrolled, by name."""
        model, keys = self.storage.model(), [key for key, _ in self.storage.stamps()]
        speakers = self.storage.read(keys, model, "header", lambda stored: stored.speaker)
        return sorted(track(speakers, "Reading speakers", len(keys)), key=lambda speaker: speaker.name)

    @checked
    def voiceprint(self, name: str) -> Voiceprint:
        """Return the voiceprint of all that is enrolled for a speaker."""
        model = self.storage.model()
        return with_vector(model, self._known(name, model))

    @checked
    def export_speakers(self, path: PathLike) -> int:
        """Write everyone's name and voiceprint to one file, and return how many there are."""
        model, keys = self.storage.model(), [key for key, _ in self.storage.stamps()]
        found = self.storage.read(keys, model, "statistics", lambda stored: with_vector(model, stored.voiceprint()))
        return write_export(path, track(found, "Exporting", len(keys)))

    @checked
    def import_speakers(self, path: PathLike, *, replace: bool = False) -> Enrolments:
        """Enrol the voiceprints in a file from `export_speakers`. The whole file is checked before any is enrolled."""
        model, total = self.model, count_exported(path)

        def additions(description: str) -> Iterator[Addition]:
            for name, voiceprint in track(read_export(path), description, total):
                yield name, [self._speech(model, voiceprint).voiceprint()]

        for _ in additions("Checking"):
            pass
        return self._write_in_batches(model, additions("Importing"), replace, {})

    @checked
    def remove(self, name: str) -> None:
        """Delete all that is held of a speaker."""
        name = normalised_name(name)
        if not self.storage.delete(name):
            raise self._unknown(name)
        self._search.forget(self.storage.key(name))

    def _speech(self, model: Model, voice: Voice, rate: float | None = None) -> Speech:
        return Speech(model, voice, rate, digests=self.storage.other_digests)

    def _write_in_batches(
        self, model: Model, additions: Iterator[Addition], replace: bool, failures: dict[str, str]
    ) -> Enrolments:
        speakers, usable = [], (addition for addition in additions if addition[1])
        while batch := dict(islice(usable, WRITING_BATCH)):
            for name, outcome in self._write(model, batch, replace).items():
                if isinstance(outcome, InputError):
                    failures[name] = str(outcome)
                else:
                    speakers.append(outcome)
            model = self.storage.model()
        return Enrolments(
            tuple(speakers), failures, tuple(dict.fromkeys(text for own in speakers for text in own.warnings))
        )

    def _write(
        self, model: Model, additions: dict[str, list[Voiceprint]], replace: bool
    ) -> dict[str, Speaker | InputError]:
        """Add voiceprints of `model` to each name, and return each speaker as they now are, or why they are not."""
        model, outcomes = self.storage.create(model), dict[str, Speaker | InputError]()

        def entries() -> Iterator[Entry]:
            earlier = {} if replace else {known.name: [known] for known in self._read(list(additions), model)}
            for name, new in additions.items():
                own = [dataclasses.replace(part, model_digest=model.digest) for part in new]
                try:
                    speaker, merged = _merged(model, name, earlier.get(name, []), own)
                except InputError as error:
                    outcomes[name] = error
                else:
                    outcomes[name] = speaker
                    yield speaker, speaker_parts(merged, model)

        self.storage.update(list(additions), model, entries)
        return outcomes

    def _read(self, names: Sequence[str], model: Model) -> list[Voiceprint]:
        return list(
            self.storage.read(list(map(self.storage.key, names)), model, "statistics", StoredSpeaker.voiceprint)
        )

    def _known(self, name: str, model: Model) -> Voiceprint:
        if not (found := self._read([normalised_name(name)], model)):
            raise self._unknown(name)
        return found[0]

    def _unknown(self, name: str) -> UnknownSpeaker:
        hint = "capitals count, and `speakers` lists the names"
        return UnknownSpeaker(f"{self.storage.place}: nobody is enrolled as {quoted(name)}; {hint}")


def _merged(model: Model, name: str, earlier: list[Voiceprint], new: list[Voiceprint]) -> tuple[Speaker, Voiceprint]:
    """Merge a speaker's voiceprints, and warn of the new ones that are repeats or may be someone else's."""
    parts = without_repeats([*earlier, *new])
    warnings = [
        f"{part.name}: is already enrolled for {quoted(name)}, and counts once" for part in new if part not in parts
    ]
    for stranger in unlike_the_first(model, parts):
        warnings.append(
            f"{stranger.name}: is enrolled, but sounds unlike the earlier recordings of {quoted(name)}. "
            "If it is someone else, enrol the right recordings again with --replace"
        )
    merged = merge_voiceprints(parts)
    return Speaker(name, merged.quality, merged.recordings, (*warnings, *model.advice)), merged
