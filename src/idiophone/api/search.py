"""Work over an unlabelled archive: searching it for a known speaker, and grouping its recordings by speaker."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from idiophone import __version__
from idiophone.api.diarize import find_talkers
from idiophone.api.inputs import Sources, analyse_source, as_list, inputs_of, read_recordings
from idiophone.backend.decision import DecisionRule
from idiophone.backend.normalisation import all_pairs
from idiophone.core.arrays import Arrays, Cache, digest, file_stamp, flatten, grouped
from idiophone.core.checks import checked
from idiophone.core.errors import InputError
from idiophone.core.files import PathLike, check_output_files, check_output_folder, user_cache
from idiophone.core.records import Recording
from idiophone.core.terminal import track
from idiophone.core.workers import thread_map
from idiophone.corpus.extract import from_json_array, json_array
from idiophone.diarization.vbx import agglomerate
from idiophone.io.corpus import AUDIO_SUFFIXES
from idiophone.io.selection import merge_spans, parse_recording, recording_name
from idiophone.io.table import write_table
from idiophone.model.explanation import LN_10
from idiophone.model.folder import load_model, saved_digest
from idiophone.model.model import FUSED, Model
from idiophone.model.scorer import Scorer
from idiophone.model.voiceprint import Voiceprint, merge_voiceprints, voiceprint_from_arrays, voiceprint_to_arrays
from idiophone.phones.frontend import TooLittleSpeech
from idiophone.report.talkers import Clustering, Match, Search
from idiophone.systems.base import batches

SEARCH_RULE = DecisionRule(miss_cost=5.0, false_accept_cost=1.0)  # a false match only costs some listening
MIN_MATCH_RATIO = 2.0  # below it the verbal scale gives no support, however few are searched
MAX_CLUSTERED = 3000  # recordings, since every pair is scored
PROBE_BATCH = 32


@checked
def search(
    known: Sources,
    corpus: PathLike | Sequence[Recording],
    *,
    rate: float | None = None,
    model: PathLike | Model | None = None,
    rule: DecisionRule = SEARCH_RULE,
    cache: PathLike | bool = True,
) -> Search:
    """Find where the speaker of the `known` recordings talks in a corpus, which may be one file.

    The prior of `rule` is shared among all the talkers that are searched. Their turns and voiceprints are kept in the
    folder `cache`, by default among the user's caches, so that a second search is quick. False keeps nothing.
    """
    loaded, recordings = load_model(model), _recordings(corpus)
    loaded.diarizer(next(iter(loaded.bands)))  # refuses a model that cannot, before any work
    parts = [loaded.voiceprint(analyse_source(loaded, source, rate, "the known array")) for source in as_list(known)]
    speaker = merge_voiceprints(list({part.quality: part for part in parts}.values()))
    lower, upper = (bound / LN_10 for bound in loaded.bands[loaded.band_for([speaker])].fusions[FUSED].bounds)
    rule.threshold((lower, upper))  # refuses a rule that the model cannot support
    archive, scorer = _Archive(loaded, cache), Scorer(loaded, [speaker])
    candidates: list[tuple[float, float, Recording, _Talker]] = []
    failures = {}
    analysed = track(thread_map(archive.talkers, recordings), "Searching", len(recordings))
    for recording, found in zip(recordings, analysed, strict=True):
        if isinstance(found, InputError):
            failures[recording.id] = str(found)
        elif found:
            ratios = np.array(scorer.log_ratios([voiceprint for _, voiceprint in found], all_pairs(1, len(found))))
            for (talker, _), (bounded, score) in zip(found, (ratios.T / LN_10).tolist(), strict=True):
                candidates.append((score, bounded, recording, talker))
    n_searched, warnings = len(recordings) - len(failures), tuple(archive.warnings[:1])
    if not candidates:
        return Search((), n_searched, 0, None, True, failures, warnings)
    threshold = rule.threshold((lower, upper), len(candidates))
    threshold = replace(threshold, log10_lr=max(threshold.log10_lr, math.log10(MIN_MATCH_RATIO)))
    matches = tuple(
        Match(str(recording.path), start, end, bounded, score, talker.name(recording))
        for score, bounded, recording, talker in sorted(candidates, key=lambda candidate: -candidate[0])
        if score >= threshold.log10_lr
        for start, end in talker.spans
    )
    return Search(matches, n_searched, len(candidates), threshold.log10_lr, threshold.supported, failures, warnings)


def _recordings(corpus: PathLike | Sequence[Recording]) -> list[Recording]:
    """List a corpus's recordings, or the one that it is."""
    if isinstance(corpus, str | os.PathLike):
        recording = parse_recording(corpus)
        if recording.path.suffix.lower() in AUDIO_SUFFIXES and not os.path.isdir(recording.path):  # noqa: PTH112
            return [recording]
    return read_recordings(corpus)[1]


@dataclass(frozen=True)
class _Talker:
    selection: str
    spans: list[tuple[float, float]]

    def name(self, recording: Recording) -> str:
        name = recording_name(recording)
        return f"{name}{'#' if name == str(recording.path) else ','}{self.selection}" if self.selection else name


class _Archive:
    """Gives each recording's talkers with their voiceprints, from the cache if they are there."""

    def __init__(self, model: Model, cache: PathLike | bool) -> None:
        self._model, self._digest = model, model.digest or saved_digest(model)
        self._cache: Cache | None = None
        self.warnings: list[str] = []
        if cache is True:
            self._cache = Cache(user_cache("search"))
        elif cache is not False:
            check_output_folder(cache)
            self._cache = Cache(Path(cache))

    def talkers(self, recording: Recording) -> list[tuple[_Talker, Voiceprint]] | InputError:
        try:
            groups = grouped(self._cached(recording))
        except InputError as error:
            return error
        talkers = from_json_array(groups["index"]["talkers"], list[_Talker])
        return [(own, voiceprint_from_arrays(own.name(recording), groups[str(n)])) for n, own in enumerate(talkers)]

    def _cached(self, recording: Recording) -> Arrays:
        paths = [path for path in (recording.path, recording.alignment) if path is not None]
        if self._cache is None or not all(map(os.path.isfile, paths)):
            return self._analysed(recording)
        files = [(os.path.realpath(path), file_stamp(path)) for path in paths]
        key = digest(__version__, self._digest, files, replace(recording, id="", path=Path(), session=None))
        with suppress(InputError):  # it is new, or damaged
            return self._cache.read(key)
        arrays = self._analysed(recording)
        try:
            self._cache.folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # voiceprints are personal data
            self._cache.put(key, arrays)
        except (OSError, InputError):
            self.warnings.append(f"{self._cache.folder}: cannot be written, so the next search will be no quicker")
        return arrays

    def _analysed(self, recording: Recording) -> Arrays:
        talkers: list[_Talker] = []
        voiceprints = {}
        with suppress(TooLittleSpeech):  # silence is no failure in an archive: the speaker is just not there
            for found in find_talkers(self._model, recording):
                with suppress(TooLittleSpeech):
                    own = replace(recording, spans=(audio := found.audio()).spans)
                    voiceprint = self._model.voiceprint(self._model.frontend.analyse(audio, own))
                    voiceprints[str(len(talkers))] = voiceprint_to_arrays(voiceprint)
                    talkers.append(_Talker(found.selection, merge_spans(span for span, _ in found.turns())))
        return flatten({"index": {"talkers": json_array(talkers)}, **voiceprints})


@checked
def cluster(
    corpus: PathLike | Sequence[Recording],
    output: PathLike | None = None,
    *,
    speakers: int | None = None,
    model: PathLike | Model | None = None,
) -> Clustering:
    """Group recordings of one talker each by speaker, and write their `id` and `speaker` to the table `output`.

    `speakers` is the number of groups, if it is known. Any speakers that the corpus names are ignored.
    """
    recordings = _recordings(corpus)
    if len(recordings) > MAX_CLUSTERED:
        raise InputError(f"{len(recordings):,} recordings are too many to cluster: the limit is {MAX_CLUSTERED:,}")
    if speakers is not None and not 1 <= speakers <= len(recordings):
        raise InputError(f"the number of speakers must be from 1 to the {len(recordings)} recordings, not {speakers}")
    if len({recording.id for recording in recordings}) < len(recordings):
        raise InputError("the recordings to cluster need distinct ids")
    check_output_files([output], inputs_of(recordings))
    loaded = load_model(model)

    def represent(recording: Recording) -> tuple[Voiceprint, list[str]] | InputError:
        doubts: list[str] = []
        try:
            return loaded.voiceprint(analyse_source(loaded, recording), doubts=doubts), doubts
        except InputError as error:
            return error

    voiceprints, failures, warnings = {}, {}, []
    outcomes = track(thread_map(represent, recordings), "Analysing", len(recordings))
    for recording, outcome in zip(recordings, outcomes, strict=True):
        if isinstance(outcome, InputError):
            failures[recording.id] = str(outcome)
        else:
            voiceprints[recording.id] = outcome[0]
            warnings += [f"{recording.id} is grouped as one speaker, but check it: {doubt}" for doubt in outcome[1]]
    labels = _group(loaded, list(voiceprints.values()), speakers)
    found = {name: f"speaker{label + 1}" for name, label in zip(voiceprints, labels, strict=True)}
    if output is not None and found:
        write_table(output, [("id", "speaker"), *found.items()], "," if Path(output).suffix.lower() == ".csv" else "\t")
    return Clustering(found, failures, tuple(warnings))


def _group(model: Model, voiceprints: Sequence[Voiceprint], n_speakers: int | None) -> list[int]:
    """Join groups for as long as their mean log ratio outweighs the odds against two recordings sharing a speaker."""
    if len(voiceprints) < 2:
        return [0] * len(voiceprints)
    ratios = np.hstack(list(_ratio_columns(model, voiceprints)))
    ratios = (ratios + ratios.T) / 2
    if n_speakers is not None:
        return agglomerate(ratios, math.inf, fewest=n_speakers, most=n_speakers).tolist()
    # Not knowing better, n recordings are taken to be of about the root of n speakers.
    return agglomerate(ratios, math.log(len(ratios)) / 2).tolist()


def _ratio_columns(model: Model, voiceprints: Sequence[Voiceprint]) -> Iterator[np.ndarray]:
    scorer, parts = Scorer(model, voiceprints), batches(len(voiceprints), PROBE_BATCH)
    for rows in track(parts, "Scoring", len(parts)):
        pairs = all_pairs(len(voiceprints), len(voiceprints[rows]))
        yield scorer.log_ratios(voiceprints[rows], pairs)[1].reshape(len(voiceprints), -1).astype(np.float32)
