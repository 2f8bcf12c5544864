"""Reading a page back: its record, and the figures that it shows."""

import json
import math
import os
import re
from collections import defaultdict
from pathlib import Path

from idiophone.core.errors import InputError
from idiophone.core.files import PathLike
from idiophone.core.settings import parse_settings
from idiophone.formats.text import read_text
from idiophone.report.comparison_record import ComparisonRecord, source_paths
from idiophone.report.record import FORMAT_VERSION
from idiophone.report.validation_record import FIGURES, ValidationRecord

MAX_PAGE_BYTES = 200 << 20
_IDS = re.compile(r"^(record|ratio|log10-lr|value-\w+|interval-\w+)$")
_WANTED = "give a whole page from compare --report or validate --report"


def read_page(path: PathLike) -> tuple[ComparisonRecord | ValidationRecord, dict[str, str]]:
    """A page's record, and its figures as a reader sees them, by the ids of their elements."""
    from bs4 import BeautifulSoup, ParserRejectedMarkup, SoupStrainer

    if os.path.isfile(path) and Path(path).stat().st_size > MAX_PAGE_BYTES:  # noqa: PTH113 - Path.is_file can raise
        raise InputError(f"{path}: is over {MAX_PAGE_BYTES >> 20} MiB, which no page is; {_WANTED}")
    try:  # the leading tag stops bs4 from warning that some other kind of file is not HTML
        soup = BeautifulSoup(f"<html>{read_text(path)}", "html.parser", parse_only=SoupStrainer(id=_IDS))
    except ParserRejectedMarkup as error:
        raise InputError(f"{path}: is not an HTML page") from error
    texts: dict[str, str] = defaultdict(str)
    for element in soup.find_all(id=_IDS):
        texts[str(element["id"])] += element.get_text().strip()
    return _parse_record(texts.pop("record", ""), path), dict(texts)


def _parse_record(text: str, path: PathLike) -> ComparisonRecord | ValidationRecord:
    if not text:
        raise InputError(f"{path}: holds no record; {_WANTED}")
    damaged = f"{path}: its record is damaged"
    try:
        values = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{damaged}: {error}") from error
    if isinstance(values, dict) and values.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
        raise InputError(f"{path}: this release reads records of format {FORMAT_VERSION} only: upgrade idiophone")
    if isinstance(values, dict) and "figures" in values:
        validation = parse_settings(values, ValidationRecord, damaged)
        if validation.figures.keys() != FIGURES.keys():
            raise InputError(f"{damaged}: its figures are not those of a validation")
        return validation
    record = parse_settings(values, ComparisonRecord, damaged)
    if not record.known or not math.isfinite(record.result.log10_lr):
        raise InputError(f"{damaged}: it needs a known recording and a finite ratio")
    if set(source_paths(record.sources)) != {file.path for file in record.files}:
        raise InputError(f"{damaged}: the files that it has hashes of are not those that it names")
    return record
