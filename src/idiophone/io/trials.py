"""Trial lists, keys, score files and enrolment lists in the Kaldi, VoxCeleb and NIST layouts, and their recordings."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePosixPath

import numpy as np
import polars as pl

from idiophone.core.errors import InputError
from idiophone.core.files import PathLike, atomic_path
from idiophone.core.records import Recording
from idiophone.io.corpus import AUDIO_SUFFIXES
from idiophone.io.table import MAX_TITLE_ROWS, SEPARATORS, find_columns, split_line
from idiophone.io.text import located, quoted, read_text, some
from idiophone.io.trial_tables import SIDES, Value, read_columns

CHUNK_TRIALS = 1 << 20

MAX_PATH_PARTS = 4  # VoxCeleb names a file by three
_ENROLMENT_HEADINGS = {
    "model": ("modelid", "enrolment", "enrollment", "enrolmentid", "enrollmentid", "speaker", "speakerid"),
    "segment": ("segmentid", "id", "recording", "utterance", "file", "path"),
    "side": ("channel",),
}


@dataclass(frozen=True, eq=False)
class Trials:
    """Pairs of an enrolment and a test, in the order of their file."""

    enrolment_ids: list[str]  # distinct
    test_ids: list[str]  # distinct
    enrolments: np.ndarray  # (n_trials,) int, index into enrolment_ids
    tests: np.ndarray  # (n_trials,) int, index into test_ids
    targets: np.ndarray | None = None  # (n_trials,) bool: whether the speaker is the same
    warnings: tuple[str, ...] = ()  # about repeated, missing or unused pairs, once they are joined to scores

    def __len__(self) -> int:
        return len(self.enrolments)

    def side(self, number: int) -> tuple[list[str], np.ndarray]:
        """Return the ids and the (n_trials,) indices of the enrolments, which are side 0, or of the tests."""
        return (self.test_ids, self.tests) if number else (self.enrolment_ids, self.enrolments)

    def select(self, kept: np.ndarray) -> "Trials":
        """Keep the trials at some indices, or where a mask is true. The lists of ids stay whole."""
        targets = None if self.targets is None else self.targets[kept]
        return replace(self, enrolments=self.enrolments[kept], tests=self.tests[kept], targets=targets)


def read_trials(path: PathLike) -> Trials:
    """Read a trial list, with its labels if it has any."""
    trials, targets = _read(path, "label")
    return replace(trials, targets=targets)


def read_scores(path: PathLike) -> tuple[Trials, np.ndarray]:
    """Read a score file's pairs and their (n_trials,) float64 scores, which may be infinite but never NaN."""
    trials, scores = _read(path, "score")
    if scores is None:
        raise InputError(f"{path}: has no scores; each line needs an enrolment id, a test id and a score")
    return trials, scores


def read_distinct_scores(path: PathLike) -> tuple[Trials, np.ndarray]:
    """Read a score file as `read_scores` does, but count a repeated pair once, with a warning."""
    trials, scores = read_scores(path)
    distinct, warnings = _first_occurrences(trials, scores, path)
    return replace(trials.select(distinct), warnings=tuple(warnings)), scores[distinct]


def read_key(path: PathLike) -> Trials:
    """Read a key's distinct trials, which must include targets and non-targets."""
    key, targets = _read(path, "label")
    if targets is None:
        raise InputError(f"{path}: has no labels; a key marks each trial target or nontarget")
    _check_both_classes(targets, str(path))
    distinct, warnings = _first_occurrences(key, targets, path)
    return replace(key, targets=targets, warnings=tuple(warnings)).select(distinct)


def join_scores(
    trials: Trials,
    where: object,
    paths: Sequence[PathLike],
    *,
    allow_missing: bool | None = None,
    expect_others: bool = False,
) -> tuple[Trials, np.ndarray]:
    """Return the trials, which messages call `where`, and their (n_trials, n_files) float64 scores, found by pair.

    Trials with no score are an error, or with `allow_missing` are left out with a warning. It is None where users have
    no such choice. Scores of other pairs are ignored, with a warning unless `expect_others`.
    """
    table, warnings = np.full((len(trials), len(paths)), np.nan, order="F"), list(trials.warnings)
    for column, path in zip(table.T, paths, strict=True):
        scored, scores = read_distinct_scores(path)
        places = find_pairs(trials, scored)
        warnings += scored.warnings
        if (missing := places < 0).any():
            message = f"{path}: has no score for {_name_pairs(trials, missing)}, of the {len(trials):,} in {where}"
            if not allow_missing or missing.all():
                has_choice = allow_missing is not None and not missing.all()
                raise InputError(message + "; --allow-missing leaves them out" * has_choice)
            warnings.append(message)
        column[~missing] = scores[places[~missing]]
        if not expect_others and (unused := np.bincount(places[~missing], minlength=len(scored)) == 0).any():
            warnings.append(f"{path}: ignoring what is not in {where}: {_name_pairs(scored, unused)}")
    if not (kept := ~np.isnan(table).any(axis=1)).all():
        trials, table = trials.select(kept), table[kept]
        _check_both_classes(np.asarray(trials.targets), f"{where}, less the trials with no score")
    return replace(trials, warnings=tuple(warnings)), table


def read_scored_trials(
    scores_path: PathLike, key_path: PathLike, *, allow_missing: bool = False
) -> tuple[Trials, np.ndarray]:
    """Return the key's distinct trials, in its order, and their (n_trials,) scores, as `join_scores` finds them."""
    trials, table = join_scores(read_key(key_path), key_path, [scores_path], allow_missing=allow_missing)
    return trials, table[:, 0]


def clip_infinite(scores: np.ndarray) -> np.ndarray:
    """Clip (n_trials, ...) scores to the range of each column's finite ones, so that they can be fused."""
    finite = np.ma.masked_invalid(scores)
    return scores.clip(np.ma.filled(finite.min(axis=0), -1), np.ma.filled(finite.max(axis=0), 1))


def _check_both_classes(targets: np.ndarray, where: str) -> None:
    if targets.all() or not targets.any():
        absent = "non-target" if targets.all() else "target"
        raise InputError(f"{where}: has no {absent} trials; measuring errors needs both target and non-target trials")


def _name_pairs(trials: Trials, chosen: np.ndarray) -> str:
    first, count = trials.select(np.flatnonzero(chosen)[:5]), int(chosen.sum())
    names = [
        f"{trials.enrolment_ids[a]} {trials.test_ids[b]}" for a, b in zip(first.enrolments, first.tests, strict=True)
    ]
    return f"{count:,} {'trial' if count == 1 else 'trials'} ({some(names, count)})"


def _pair_keys(enrolments: np.ndarray, tests: np.ndarray) -> np.ndarray:
    """Pack each pair of indices into one int64, which is negative if either index is."""
    return enrolments.astype(np.int64) << 32 | tests


def _first_occurrences(trials: Trials, values: np.ndarray, path: PathLike) -> tuple[np.ndarray, list[str]]:
    """Return (n_trials,) whether each line is the first of its pair, and a warning of any repeats, which must agree."""
    pairs = _pair_keys(trials.enrolments, trials.tests)
    repeated = np.zeros(len(pairs), bool)
    if np.diff(np.sort(pairs)).all():
        return ~repeated, []
    order = pairs.argsort(kind="stable")
    again = np.flatnonzero(np.diff(pairs[order]) == 0)
    earlier, later = order[again], order[again + 1]
    repeated[later[values[earlier] != values[later]]] = True
    if repeated.any():
        raise InputError(f"{path}: has repeated pairs that disagree: {_name_pairs(trials, repeated)}")
    repeated[later] = True
    return ~repeated, [f"{path}: counting repeated pairs once: {_name_pairs(trials, repeated)}"]


def find_pairs(key: Trials, scored: Trials) -> np.ndarray:
    """Return (n_trials,) the index of each trial of the key among the scored ones, or -1."""
    wanted = _pair_keys(
        match_ids(key.enrolment_ids, scored.enrolment_ids)[key.enrolments],
        match_ids(key.test_ids, scored.test_ids)[key.tests],
    )
    present = _pair_keys(scored.enrolments, scored.tests)
    order, asked = present.argsort(), wanted.argsort()  # searching in order is several times faster
    places = np.empty(len(wanted), np.int64)
    places[asked] = order[np.searchsorted(present[order], wanted[asked]).clip(max=len(order) - 1)]
    places[present[places] != wanted] = -1
    return places


def _read(path: PathLike, value: Value) -> tuple[Trials, np.ndarray | None]:
    enrolments, tests, values = read_columns(path, value)
    (enrolment_ids, enrolment_places), (test_ids, test_places) = _factorise(enrolments), _factorise(tests)
    return Trials(enrolment_ids, test_ids, enrolment_places, test_places), values


def _factorise(ids: pl.Series) -> tuple[list[str], np.ndarray]:
    """Return a categorical column's distinct ids in order of appearance, and (n_trials,) each row's index in them."""
    distinct = ids.unique(maintain_order=True)
    codes = distinct.to_physical().to_numpy()
    places = np.empty(codes.max() + 1, np.int32)
    places[codes] = np.arange(len(codes))
    return distinct.to_list(), places[ids.to_physical().to_numpy()]


def write_trials(path: PathLike, trials: Trials) -> None:
    """Write `enrolment-id test-id` lines, each ending in `target` or `nontarget` if that is known."""
    _write(path, trials, trials.targets)


def write_scores(path: PathLike, trials: Trials, scores: np.ndarray) -> None:
    """Write `enrolment-id test-id score` lines for (n_trials,) scores, leaving out those that are NaN."""
    scores = np.asarray(scores, np.float64)
    scored = ~np.isnan(scores)
    _write(path, trials.select(scored), scores[scored])


def _write(path: PathLike, trials: Trials, values: np.ndarray | None) -> None:
    ids = trials.enrolment_ids + trials.test_ids
    if broken := [name for name in ids if "\n" in name or "\r" in name]:
        raise InputError(f"{path}: an id cannot hold a line break: {some(broken)}")
    separator = "\t" if any(re.search(r'[\s,;|"]', name) for name in ids) else " "
    enrolment_ids, test_ids = (
        pl.Series(map(_quote, names), dtype=pl.String) for names in (trials.enrolment_ids, trials.test_ids)
    )
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        for start in range(0, len(trials), CHUNK_TRIALS):
            rows = slice(start, start + CHUNK_TRIALS)
            table = {
                "enrolment": enrolment_ids.gather(trials.enrolments[rows]),
                "test": test_ids.gather(trials.tests[rows]),
            }
            if values is not None and values.dtype == bool:
                table["label"] = pl.Series(["nontarget", "target"]).gather(values[rows].astype(np.int32))
            elif values is not None:
                table["score"] = pl.Series(values[rows])
            pl.DataFrame(table).write_csv(file, include_header=False, separator=separator, quote_style="never")


def _quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"' if re.search(r'["\t]|^[#\s]|[\s,;|]$', name) else name


def read_enrolments(path: PathLike) -> dict[str, list[str]]:
    """Read each model's recordings from `model segment [side]` lines, or spk2utt's `model segment segment ...`."""
    numbered = enumerate(read_text(path).split("\n"), 1)  # unstripped, since a leading tab ends an empty cell
    lines = [(number, line) for number, line in numbered if line.strip(SEPARATORS) and not line.startswith("#")]
    lines, separator, columns = _enrolment_layout(lines)
    rows = [(number, split_line(line, separator)) for number, line in lines]
    if not rows:
        raise InputError(f"{path}: lists no enrolments")
    if not columns and all(len(cells) == 3 and cells[2].lower() in SIDES for _, cells in rows):
        columns = {"model": 0, "segment": 1, "side": 2}
    has_sex = not columns and all(len(cells) > 2 and cells[1].lower() in ("m", "f") for _, cells in rows)
    models: dict[str, dict[str, None]] = defaultdict(dict)
    for number, cells in rows:
        if columns:
            named = {name: "".join(cells[place : place + 1]) for name, place in columns.items()}
            side = f":{named['side'].lower()}" if named.get("side") and named["segment"] else ""
            cells = [named["model"], named["segment"] + side]
        # Older NIST lists put commas between a model's files.
        names = [
            name for cell in cells[1 + has_sex :] for name in (cell.split(",") if separator == " " else [cell]) if name
        ]
        if not names or not cells[0]:
            raise InputError(f"{path}, line {number}: needs a model and at least one of its recordings")
        models[cells[0]] |= dict.fromkeys(names)
    return {model: list(names) for model, names in models.items()}


def _enrolment_layout(lines: list[tuple[int, str]]) -> tuple[list[tuple[int, str]], str, dict[str, int]]:
    """Return the lines below any header, their separator, and the columns that the header names."""
    for place, (_, line) in enumerate(lines[:MAX_TITLE_ROWS]):
        for separator in SEPARATORS:
            columns = find_columns(split_line(line, separator), _ENROLMENT_HEADINGS)
            if {"model", "segment"} <= columns.keys():
                return lines[place + 1 :], separator, columns
    for separator in SEPARATORS[:-1]:
        rows = [split_line(line, separator) for _, line in lines]
        # Spaces are the separator after all in "model a,b" and in "model<tab>a b".
        if all(len(row) > 1 and " " not in row[separator == "\t"] for row in rows):
            return lines, separator, {}
        if (
            separator == "\t"
            and all(len(row) > 1 for row in rows)
            and any(len(row) > 2 or " " in row[0] for row in rows)
        ):
            return lines, separator, {}
    return lines, " ", {}


def _split_side(name: str) -> tuple[str, int | None]:
    """Split a NIST name from its side, as a channel: "x.sph:B" gives ("x.sph", 2)."""
    parts = re.fullmatch(r"(.+):([abAB])", name)
    return (parts[1], SIDES.index(parts[2].lower()) + 1) if parts else (name, None)


def _without_extension(name: str) -> str:
    stem, dot, extension = name.replace("\\", "/").removeprefix("./").rpartition(".")
    return stem if (dot + extension).lower() in AUDIO_SUFFIXES else stem + dot + extension


def match_ids(wanted: Sequence[str], present: Sequence[str]) -> np.ndarray:
    """Return (n_wanted,) each name's index in `present`, or -1. NIST names match however their side is written."""
    places = {name: place for place, name in enumerate(present)}
    if not all(name in places for name in wanted):
        taken = set(wanted)
        spare = {_split_side(name): place for name, place in places.items() if name not in taken}
        for name in wanted:
            stem, side = _split_side(name)
            # Where nearly everything is one-channel, many tools leave side A unsaid.
            spellings = [(stem, side)] if side == 2 else [(stem, side), (stem, None if side else 1)]
            if name not in places:
                places[name] = next((spare.pop(spelling) for spelling in spellings if spelling in spare), -1)
    return np.array([places[name] for name in wanted], np.int32)


def _group(
    recordings: Iterable[Recording], names: Callable[[Recording], Iterable[str | None]]
) -> dict[str, list[Recording]]:
    groups = defaultdict(list)
    for recording in recordings:
        for name in filter(None, names(recording)):
            groups[name].append(recording)
    return dict(groups)


class _RecordingIndex:
    """Finds one recording by its id or, failing that, by the end of its path."""

    def __init__(self, recordings: Sequence[Recording]) -> None:
        self.by_id = {recording.id: recording for recording in recordings}

    @cached_property
    def by_path(self) -> dict[str, list[Recording]]:
        def endings(recording: Recording) -> list[str]:
            parts = PurePosixPath(_without_extension(str(recording.path))).parts[-MAX_PATH_PARTS:]
            return ["/".join(parts[start:]) for start in range(len(parts))]

        return _group(self.by_id.values(), endings)

    def find(self, name: str) -> Recording | None:
        if name in self.by_id:
            return self.by_id[name]
        file, side = _split_side(name)
        stem = _without_extension(file)
        ids = [f"{stem}{mark}{letter}" for mark in ":-_" for letter in ("aA", "bB")[side - 1]] if side else []
        if known := next((self.by_id[other] for other in ids if other in self.by_id), None):
            return known
        by_id = [self.by_id[other] for other in (file, stem, stem.replace("/", "-")) if other in self.by_id]
        for candidates in (by_id[:1], self.by_path.get("/".join(PurePosixPath(stem).parts[-MAX_PATH_PARTS:]), [])):
            if side:
                on_side = [found for found in candidates if found.channel == side]
                candidates = on_side or [
                    replace(found, id=name, channel=side) for found in candidates if not found.channel
                ]
            if len(candidates) > 1:
                raise InputError(
                    f"{quoted(name)} in the trials could be {some(str(found.path) for found in candidates)}; use an id"
                )
            if candidates:
                return candidates[0]
        return None


def resolve_trials(
    trials: Trials, recordings: Sequence[Recording], enrolments: Mapping[str, Sequence[str]] | None = None
) -> tuple[list[list[Recording]], list[Recording]]:
    """Find the recordings of each enrolment and the recording of each test, in the order of the trials' ids.

    An enrolment id is a recording's id, else a model in `enrolments`, else a value of the `model` column, else a
    speaker. Any recording may also be named by the end of its path, with a NIST side if it needs one.
    """
    index = _RecordingIndex(recordings)
    models = _group(recordings, lambda recording: [recording.columns.get("model")])
    speakers = _group(recordings, lambda recording: [recording.speaker])
    unknown: dict[str, None] = {}

    def find_all(names: Iterable[str]) -> list[Recording]:
        found = {name: index.find(name) for name in names}
        unknown.update({name: None for name, recording in found.items() if recording is None})
        return [recording for recording in found.values() if recording]

    def find_enrolment(name: str) -> list[Recording]:
        if name in index.by_id:
            return find_all([name])
        if enrolments and name in enrolments:
            return find_all(enrolments[name])
        return models.get(name) or speakers.get(name) or find_all([name])

    resolved = [find_enrolment(name) for name in trials.enrolment_ids], find_all(trials.test_ids)
    if unknown:
        count = "1 id of the trials is" if len(unknown) == 1 else f"{len(unknown):,} ids of the trials are"
        raise InputError(f"{count} not in the corpus: {some(unknown)}")
    return resolved


def trial_speakers(
    key: Trials, where: object, recordings: Sequence[Recording] | None, enrolments: PathLike | None
) -> tuple[np.ndarray, list[str]]:
    """Number each trial's enrolled and tested speakers: (2, n_trials). Also return any warning.

    Without the corpus's `recordings`, two ids are one speaker's if a chain of target trials links them.
    """
    if recordings is None:
        if enrolments is not None:
            raise InputError(f"{enrolments}: an enrolment list names recordings, so it needs their manifest too")
        return _linked_speakers(key, where)
    models = None if enrolments is None else read_enrolments(enrolments)
    with located(where):
        enrolled, tests = resolve_trials(key, recordings, models)
        groups = [*enrolled, *([row] for row in tests)]
        if unnamed := dict.fromkeys(row.id for group in groups for row in group if row.speaker is None):
            raise InputError(f"the manifest names no speaker for {some(unnamed)}")
        numbers = np.unique([str(group[0].speaker) for group in groups], return_inverse=True)[1]
        speakers = numbers[np.stack([key.enrolments, len(enrolled) + key.tests])]
        if (wrong := (speakers[0] == speakers[1]) != key.targets).any():
            raise InputError(f"the labels disagree with the manifest's speakers in {_name_pairs(key, wrong)}")
    return speakers, []


def _linked_speakers(key: Trials, where: object) -> tuple[np.ndarray, list[str]]:
    from scipy.sparse import coo_array, csgraph

    targets, n_ids = np.asarray(key.targets), len(key.enrolment_ids) + len(key.test_ids)
    # An id on both sides is one recording, unless that contradicts the labels, as when each side is numbered from 1.
    for ids in (np.unique([*key.enrolment_ids, *key.test_ids], return_inverse=True)[1], np.arange(n_ids)):
        sides = ids[np.stack([key.enrolments, len(key.enrolment_ids) + key.tests])]
        links = coo_array((np.ones(targets.sum()), tuple(sides[:, targets])), (n_ids, n_ids))
        speakers = csgraph.connected_components(links, directed=False)[1][sides]
        if (speakers[0] != speakers[1])[~targets].all():
            break
    n_unlinked = len(np.setdiff1d(speakers, speakers[0, targets]))
    warning = (
        f"{where}: {n_unlinked:,} ids are in no target trial, so each counts as a speaker of its own, "
        "which flatters the result if they are not; --manifest names the speakers"
    )
    return speakers, [warning] if n_unlinked else []
