"""Trial lists, keys and score files in the Kaldi, VoxCeleb and NIST layouts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from idiophone.core.errors import InputError
from idiophone.core.files import PathLike, atomic_path
from idiophone.core.progress import tell
from idiophone.formats.text import located, quoted, read_text, some, ungrouped
from idiophone.formats.trial_ids import match_ids, read_enrolments, resolve_trials
from idiophone.formats.trial_layout import LABELS, SIDES, Layout, Value, find_layout

if TYPE_CHECKING:
    import polars as pl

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

CHUNK_CHARACTERS = 1 << 24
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
            raise InputError(message)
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
    enrolment_ids: dict[str, int] = {}
    test_ids: dict[str, int] = {}
    enrolments, tests, values = [], [], []
    for table in _tables(text, layout, path):
        enrolments.append(_number(table["enrolment"], enrolment_ids))
        tests.append(_number(_with_side(table, path), test_ids))
        if value in layout.columns:
            values.append(_parse_labels(table, path) if value == "label" else _parse_scores(table, path))
    if not enrolment_ids:
        raise InputError(f"{path}: holds no trials")
    trials = Trials(list(enrolment_ids), list(test_ids), np.concatenate(enrolments), np.concatenate(tests))
    return trials, np.concatenate(values) if values else None


def _tables(text: str, layout: Layout, path: PathLike) -> Iterator["pl.DataFrame"]:
    """A part of the file at a time, which bounds memory, with each row's "number", its "line" and its named cells."""
    import polars as pl

    start, n_lines = 0, 0
    blank = f" \t\N{NO-BREAK SPACE}{layout.separator}"
    while start < len(text):
        end = text.find("\n", start + CHUNK_CHARACTERS)
        chunk = text[start : len(text) if end < 0 else end]
        lines = pl.Series([chunk]).str.split("\n")[0].rename("line")
        table = lines.to_frame().with_row_index("number", n_lines + 1)
        start, n_lines = start + len(chunk) + 1, n_lines + len(lines)
        line = pl.col("line")
        table = table.with_columns(line.str.strip_chars_end(blank).str.strip_chars_start(" ")).filter(
            (pl.col("number") > layout.n_lines_above) & (line != "") & ~line.str.starts_with("#")
        )
        if table.is_empty():
            continue
        cells = _split(table["line"], layout.separator, chunk)
        widths = cells.list.len()
        # Under a header, columns that we do not read may be left empty.
        fewest = max(layout.columns.values()) + 1 if layout.n_lines_above else layout.width
        problem = f"does not have {layout.width} fields"
        problem += "; an id with spaces needs quotes, or tabs between the fields" * (layout.separator == " ")
        _refuse(table, (widths < fewest) | (widths > layout.width), "line", problem, path)
        columns = {
            name: _clean(cells.list.get(place), layout.separator, chunk) for name, place in layout.columns.items()
        }
        table = table.with_columns(**columns)
        _refuse(table, (table["enrolment"] == "") | (table["test"] == ""), "line", "has an empty id", path)
        yield table


def _split(lines: "pl.Series", separator: str, chunk: str) -> "pl.Series":
    """Each line's cells, still with any quotes. A plain split is much faster, where it is enough."""
    in_quotes = '"(?:[^"]|"")*"'
    if separator == " " and any(odd in chunk for odd in ('"', "\t", "  ", "\N{NO-BREAK SPACE}")):
        return lines.str.extract_all(rf"{in_quotes}|\S+")
    if '"' in chunk:
        mark = f"\\x{ord(separator):02x}"
        return (lines + separator).str.extract_all(rf" *{in_quotes} *{mark}|[^{mark}]*{mark}")
    return lines.str.split(separator)


def _clean(cells: "pl.Series", separator: str, chunk: str) -> "pl.Series":
    if '"' not in chunk:
        return cells if separator == " " else cells.str.strip_chars()
    cells = cells.str.strip_suffix(separator).str.strip_chars()
    inner = cells.str.strip_prefix('"').str.strip_suffix('"').str.replace_all('""', '"', literal=True)
    return inner.zip_with(cells.str.starts_with('"') & cells.str.ends_with('"'), cells)


def _refuse(table: "pl.DataFrame", bad: "pl.Series", column: str, problem: str, path: PathLike) -> None:
    if bad.any():
        row = table.filter(bad).row(0, named=True)
        raise InputError(f"{path}, line {row['number']}: {quoted(row[column])} {problem}")


def _number(ids: "pl.Series", known: dict[str, int]) -> np.ndarray:
    """(n_rows,) each id's place in `known`, which gains the new ones."""
    import polars as pl

    distinct = ids.unique(maintain_order=True)
    places = np.array([known.setdefault(name, len(known)) for name in distinct.to_list()], np.int32)
    return places[ids.cast(pl.Enum(distinct)).to_physical().to_numpy()]


def _with_side(table: "pl.DataFrame", path: PathLike) -> "pl.Series":
    if "side" not in table.columns:
        return table["test"]
    sides = table["side"].str.to_lowercase().replace({"1": "a", "2": "b"})
    _refuse(table, ~sides.is_in(SIDES), "side", "is not a side; write a or b", path)
    return table["test"] + ":" + sides


def _parse_labels(table: "pl.DataFrame", path: PathLike) -> np.ndarray:
    labels = table["label"].str.to_lowercase().replace_strict(LABELS, default=None)
    problem = "is not a label; write target or nontarget, tgt or imp, 1 or 0, true or false"
    _refuse(table, labels.is_null(), "label", problem, path)
    return labels.to_numpy()


def _parse_scores(table: "pl.DataFrame", path: PathLike) -> np.ndarray:
    scores = table["score"].cast(float, strict=False)
    if scores.has_nulls():
        cells = table["score"].str.replace("\N{MINUS SIGN}", "-")
        if cells.str.contains(r"^-?\d+\.\d+$").any():
            problem = "is ambiguous beside scores with a decimal point; drop the comma"
            _refuse(table, cells.str.contains(r"^-?[1-9]\d{0,2},\d{3}$"), "score", problem, path)
        grouped = cells.filter(cells.str.contains(r"\d[,.'\s]\d{3}[.,]")).unique()
        cells = cells.replace({cell: ungrouped(cell) for cell in grouped})
        scores = cells.str.replace(",", ".").cast(float, strict=False)
    _refuse(table, scores.is_nan().fill_null(True), "score", "is not a score; a score is a number", path)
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
    import polars as pl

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
