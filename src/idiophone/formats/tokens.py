"""What an alignment file holds, in seconds and with its labels as written."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from idiophone.core.errors import InputError
from idiophone.formats.text import some


@dataclass(frozen=True, slots=True)
class Token:
    start: float
    end: float
    label: str
    state_starts: tuple[float, ...] = ()  # empty where the file gives no states


@dataclass(frozen=True)
class Tokens:
    phones: tuple[Token, ...]  # silences included
    words: tuple[Token, ...] = ()


def entry_name(entries: Collection[str], names: Iterable[str]) -> str:
    """Which entry of a file that may cover many recordings is the one with any of `names`. A lone entry always is."""
    names = list(names)
    for name in [*names, *(entries if len(entries) == 1 else [])]:
        if name in entries:
            return name
    raise InputError(f"has nothing for {some(names[:1])}, only for {some(entries)}")
