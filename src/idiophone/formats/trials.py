"""Trial lists, keys and score files in the Kaldi, VoxCeleb and NIST layouts."""

import re
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from idiophone.core.errors import InputError
from idiophone.core.files import PathLike, atomic_path
from idiophone.core.progress import tell
from idiophone.formats.text import located, read_text, some, ungrouped
from idiophone.formats.trial_ids import match_ids, read_enrolments, resolve_trials
from idiophone.formats.trial_layout import LABELS, SIDES, Value, find_layout
from idiophone.formats.trial_tables import refuse, tables

__all__ = [
    "Trials",
    "read_enrolments",
    "read_scored_trials",
    "read_scores",
    "read_trials",
    "resolve_trials",
    "write_scores",
    "write_trials",
]

CHUNK_TRIALS = 1 << 20


@dataclass(frozen=True, eq=False)
class Trials:
    """Pairs of an enrolment and a test, in the order of their file."""

    enrolment_ids: list[str]  # distinct
    test_ids: list[str]  # distinct
    enrolments: np.ndarray  # (n_trials,) int, index into enrolment_ids
    tests: np.ndarray  # (n_trials,) int, index into test_ids
    targets: np.ndarray | None = None  # (n_trials,) bool: whether the speaker is the same

    def __len__(self) -> int:
        return len(self.enrolments)

    def select(self, kept: np.ndarray) -> "Trials":
        """The trials at some indices, or where a mask is true. The lists of ids stay whole."""
        targets = None if self.targets is None else self.targets[kept]
        return replace(self, enrolments=self.enrolments[kept], tests=self.tests[kept], targets=targets)


def read_trials(path: PathLike) -> Trials:
    """A trial list, with its labels if it has any."""
    trials, targets = _read(path, "label")
    return replace(trials, targets=targets)


def read_scores(path: PathLike) -> tuple[Trials, np.ndarray]:
    """The pairs of a score file and their (n_trials,) float64 scores, which may be infinite but never NaN."""
    trials, scores = _read(path, "score")
    if scores is None:
        raise InputError(f"{path}: has no scores; each line needs an enrolment id, a test id and a score")
    return trials, scores


def read_scored_trials(
    scores_path: PathLike, key_path: PathLike, *, allow_missing: bool = False
) -> tuple[Trials, np.ndarray]:
    """The key's distinct trials, in its order, and their (n_trials,) float64 scores.

    Trials with no score are an error, or with `allow_missing` are reported and left out. A repeated pair counts once
    if its lines agree. Scores of pairs outside the key are reported and ignored.
    """
    key, targets = _read(key_path, "label")
    if targets is None:
        raise InputError(f"{key_path}: has no labels; a key marks each trial target or nontarget")
    _check_both_classes(targets, str(key_path))
    key = replace(key, targets=targets).select(_distinct(key, targets, key_path))
    scored, scores = read_scores(scores_path)
    distinct = _distinct(scored, scores, scores_path)
    scored, scores = scored.select(distinct), scores[distinct]
    places = _places(key, scored)
    missing = places < 0
    if missing.any():
        message = f"{scores_path}: has no score for {_name_pairs(key, missing)}, of the {len(key):,} in {key_path}"
        if not allow_missing or missing.all():
            raise InputError(message + ("" if missing.all() else "; --allow-missing leaves them out"))
        tell(message)
        key, places = key.select(~missing), places[~missing]
        _check_both_classes(np.asarray(key.targets), f"{key_path}, less the trials with no score")
    unused = np.bincount(places, minlength=len(scored)) == 0
    if unused.any():
        tell(f"{scores_path}: ignoring what is not in {key_path}: {_name_pairs(scored, unused)}")
    return key, scores[places]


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


def _pair_numbers(enrolments: np.ndarray, tests: np.ndarray) -> np.ndarray:
    """One int64 for each pair; negative if either index is."""
    return enrolments.astype(np.int64) << 32 | tests


def _distinct(trials: Trials, values: np.ndarray, path: PathLike) -> np.ndarray:
    """(n_trials,) whether each line is the first of its pair."""
    pairs = _pair_numbers(trials.enrolments, trials.tests)
    repeated = np.zeros(len(pairs), bool)
    if np.diff(np.sort(pairs)).all():
        return ~repeated
    order = pairs.argsort(kind="stable")
    again = np.flatnonzero(np.diff(pairs[order]) == 0)
    earlier, later = order[again], order[again + 1]
    repeated[later[values[earlier] != values[later]]] = True
    if repeated.any():
        raise InputError(f"{path}: has repeated pairs that disagree: {_name_pairs(trials, repeated)}")
    repeated[later] = True
    tell(f"{path}: counting repeated pairs once: {_name_pairs(trials, repeated)}")
    return ~repeated


def _places(key: Trials, scored: Trials) -> np.ndarray:
    """(n_trials,) where each trial of the key is among the scored ones, or -1."""
    wanted = _pair_numbers(
        match_ids(key.enrolment_ids, scored.enrolment_ids)[key.enrolments],
        match_ids(key.test_ids, scored.test_ids)[key.tests],
    )
    present = _pair_numbers(scored.enrolments, scored.tests)
    order, asked = present.argsort(), wanted.argsort()  # searching in order is several times faster
    places = np.empty(len(wanted), np.int64)
    places[asked] = order[np.searchsorted(present[order], wanted[asked]).clip(max=len(order) - 1)]
    places[present[places] != wanted] = -1
    return places


def _read(path: PathLike, value: Value) -> tuple[Trials, np.ndarray | None]:
    text = read_text(path)
    with located(path):
        layout = find_layout(text, value)
    enrolments, tests, values = [], [], []
    for table in tables(text, layout, path):
        enrolments.append(table["enrolment"].cast(pl.Categorical))
        tests.append(_with_side(table, path).cast(pl.Categorical))
        if value in layout.columns:
            values.append(_parse_labels(table, path) if value == "label" else _parse_scores(table, path))
    if not enrolments:
        raise InputError(f"{path}: holds no trials")
    (enrolment_ids, enrolment_places), (test_ids, test_places) = _number(enrolments), _number(tests)
    trials = Trials(enrolment_ids, test_ids, enrolment_places, test_places)
    return trials, np.concatenate(values) if values else None


def _number(parts: list[pl.Series]) -> tuple[list[str], np.ndarray]:
    """The distinct ids of a categorical column in order of appearance, and (n_trials,) each row's place among them."""
    ids = pl.concat(parts)
    distinct = ids.unique(maintain_order=True)
    codes = distinct.to_physical().to_numpy()
    places = np.empty(codes.max() + 1, np.int32)
    places[codes] = np.arange(len(codes))
    return distinct.to_list(), places[ids.to_physical().to_numpy()]


def _with_side(table: pl.DataFrame, path: PathLike) -> pl.Series:
    if "side" not in table.columns:
        return table["test"]
    sides = table["side"].str.to_lowercase().replace({"1": "a", "2": "b"})
    refuse(table, ~sides.is_in(SIDES), "side", "is not a side; write a or b", path)
    return table["test"] + ":" + sides


def _parse_labels(table: pl.DataFrame, path: PathLike) -> np.ndarray:
    labels = table["label"].str.to_lowercase().replace_strict(LABELS, default=None)
    problem = "is not a label; write target or nontarget, tgt or imp, 1 or 0, true or false"
    if labels.is_null().all() and not table["label"].cast(float, strict=False).has_nulls():
        problem = "is not a label, and this looks like a score file; `evaluate` takes the scores first, then the key"
    refuse(table, labels.is_null(), "label", problem, path)
    return labels.to_numpy()


def _parse_scores(table: pl.DataFrame, path: PathLike) -> np.ndarray:
    scores = table["score"].cast(float, strict=False)
    if scores.has_nulls():
        cells = table["score"].str.replace("\N{MINUS SIGN}", "-")
        if cells.str.contains(r"^-?\d+\.\d+$").any():
            problem = "is ambiguous beside scores with a decimal point; drop the comma"
            refuse(table, cells.str.contains(r"^-?[1-9]\d{0,2},\d{3}$"), "score", problem, path)
        grouped = cells.filter(cells.str.contains(r"\d[,.'\s]\d{3}[.,]")).unique()
        cells = cells.replace({cell: ungrouped(cell) for cell in grouped})
        scores = cells.str.replace(",", ".").cast(float, strict=False)
    refuse(table, scores.is_nan().fill_null(True), "score", "is not a score; a score is a number", path)
    return scores.to_numpy()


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
