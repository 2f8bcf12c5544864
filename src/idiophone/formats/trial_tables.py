"""The text of a trial list, key or score file as columns of strings."""

from collections.abc import Iterator

import polars as pl

from idiophone.core.errors import InputError
from idiophone.core.files import PathLike
from idiophone.formats.text import quoted
from idiophone.formats.trial_layout import Layout

CHUNK_CHARACTERS = 1 << 24
_BLANKS = " \t\N{NO-BREAK SPACE}"
_IN_QUOTES = '"(?:[^"]|"")*"'


def tables(text: str, layout: Layout, path: PathLike) -> Iterator[pl.DataFrame]:
    """A part of the file at a time, which bounds memory, with the layout's columns and each row's line "number"."""
    start, first_line = 0, 1
    while start < len(text):
        end = text.find("\n", start + CHUNK_CHARACTERS) + 1 or len(text)
        chunk = text[start:end]
        n_lines = chunk.count("\n") + (not chunk.endswith("\n"))
        table = _plain_table(chunk, layout, first_line)
        if table is None or len(table) != n_lines:
            table = _any_table(chunk, layout, first_line, path)
        if len(table):
            yield table
        start, first_line = end, first_line + n_lines


def refuse(table: pl.DataFrame, bad: pl.Series, column: str, problem: str, path: PathLike) -> None:
    """Name the first bad row, if there is one."""
    if bad.any():
        row = table.filter(bad).row(0, named=True)
        raise InputError(f"{path}, line {row['number']}: {quoted(row[column])} {problem}")


def _plain_table(chunk: str, layout: Layout, first_line: int) -> pl.DataFrame | None:
    """Lines as programs write them, read several times faster than `_any_table` can. None for any others."""
    if first_line <= layout.n_lines_above or any(odd in chunk for odd in '"#' + _BLANKS if odd != layout.separator):
        return None
    schema = {str(place): pl.String for place in range(layout.width)}
    try:
        table = pl.read_csv(
            chunk.encode(), has_header=False, separator=layout.separator, quote_char=None, schema=schema
        )
    except (pl.exceptions.PolarsError, OSError):
        return None
    named = table.select(**{name: str(place) for name, place in layout.columns.items()})
    return None if any(table.null_count().row(0)) else named.with_row_index("number", first_line)


def _any_table(chunk: str, layout: Layout, first_line: int, path: PathLike) -> pl.DataFrame:
    line, separator, has_quotes = pl.col("line"), layout.separator, '"' in chunk
    table = (
        pl.DataFrame({"line": chunk.split("\n")})
        .with_row_index("number", first_line)
        .with_columns(line.str.strip_chars_end(_BLANKS + separator).str.strip_chars_start(" "))
        .filter((pl.col("number") > layout.n_lines_above) & (line != "") & ~line.str.starts_with("#"))
    )
    cells = _split(table["line"], separator, has_quotes)
    widths = cells.list.len()
    # Under a header, columns that we do not read may be left empty.
    fewest = max(layout.columns.values()) + 1 if layout.n_lines_above else layout.width
    hint = "; an id with spaces needs quotes, or tabs between the fields" if separator == " " else ""
    refuse(
        table, (widths < fewest) | (widths > layout.width), "line", f"does not have {layout.width} fields{hint}", path
    )
    columns = {name: cells.list.get(place) for name, place in layout.columns.items()}
    table = table.with_columns(
        **{
            name: _unquote(column, separator) if has_quotes else column.str.strip_chars()
            for name, column in columns.items()
        }
    )
    refuse(table, (table["enrolment"] == "") | (table["test"] == ""), "line", "has an empty id", path)
    return table


def _split(lines: pl.Series, separator: str, has_quotes: bool) -> pl.Series:
    """Each line's cells, still with any quotes."""
    if separator == " ":
        return lines.str.extract_all(rf"{_IN_QUOTES}|\S+")
    if not has_quotes:
        return lines.str.split(separator)
    mark = f"\\x{ord(separator):02x}"
    return (lines + separator).str.extract_all(rf" *{_IN_QUOTES} *{mark}|[^{mark}]*{mark}")


def _unquote(cells: pl.Series, separator: str) -> pl.Series:
    cells = cells.str.strip_suffix(separator).str.strip_chars()
    inner = cells.str.strip_prefix('"').str.strip_suffix('"').str.replace_all('""', '"', literal=True)
    return inner.zip_with(cells.str.starts_with('"') & cells.str.ends_with('"'), cells)
