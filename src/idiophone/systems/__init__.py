"""Ways to compare two voices. Each file in `kinds` is one system, and defines `SYSTEM`."""

import importlib
import pkgutil
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from idiophone.core.errors import InputError

if TYPE_CHECKING:
    from idiophone.systems.base import System


@cache
def system_kinds() -> list[str]:
    return [module.name.replace("_", "-") for module in pkgutil.iter_modules([str(Path(__file__).parent / "kinds")])]


def system_class(kind: str) -> "type[System]":
    if kind not in system_kinds():
        raise InputError(f"there is no system called {kind!r}: choose from {', '.join(system_kinds())}")
    return importlib.import_module(f"idiophone.systems.kinds.{kind.replace('-', '_')}").SYSTEM
