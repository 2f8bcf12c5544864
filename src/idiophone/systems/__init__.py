"""Ways to compare two voices. A file in `kinds` defines `SYSTEM`, and its name is that system's kind.

Another package adds a kind with an entry point in the group `idiophone.systems`.
"""

import hashlib
import importlib
import inspect
import pkgutil
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from idiophone.core.errors import InputError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

    from idiophone.systems.base import System

ENTRY_POINT_GROUP = "idiophone.systems"

# The kinds that share the file of a relative: its module, and their class in it.
_RELATIVES = {
    "phone-embedding": ("embedding", "PhoneEmbedding"),
    "network": ("embedding", "UtteranceEmbedding"),
    "phone-only": ("gmm", "PhoneOnly"),
    "phone-single-stage": ("gmm", "PhoneSingleStage"),
    "phone-two-stage": ("gmm", "PhoneTwoStage"),
    "sequential-svm": ("sequential", "SequentialSvm"),
}


@cache
def system_kinds() -> list[str]:
    """List idiophone's own kinds of system, without importing any."""
    modules = pkgutil.iter_modules([str(Path(__file__).parent / "kinds")])
    return sorted({*(module.name.replace("_", "-") for module in modules), *_RELATIVES})


def system_class(kind: str) -> "type[System]":
    """Import the class of a kind of system: one of idiophone's own, or else one that an installed package adds."""
    if kind not in system_kinds():
        return _added_class(kind)
    module, name = _RELATIVES.get(kind, (kind.replace("-", "_"), "SYSTEM"))
    return getattr(importlib.import_module(f"idiophone.systems.kinds.{module}"), name)


@cache
def _added_class(kind: str) -> "type[System]":
    from idiophone.systems.base import System

    if not (points := _entry_points().select(name=kind)):
        raise InputError(
            f"there is no system called {kind!r}: install the package that adds it, or choose from "
            + ", ".join(sorted({*system_kinds(), *_entry_points().names}))
        )
    if len(targets := sorted({point.value for point in points})) > 1:
        raise InputError(f"several packages add a system called {kind!r}: {', '.join(targets)}")
    try:
        loaded = points[kind].load()
    except (ImportError, AttributeError, SyntaxError) as error:
        raise InputError(f"the system {kind!r} cannot be loaded from {targets[0]}: {error}") from error
    if not inspect.isclass(loaded) or not issubclass(loaded, System) or inspect.isabstract(loaded):
        raise InputError(f"the system {kind!r} must be a subclass of System with all its methods, unlike {targets[0]}")
    return loaded


def _entry_points() -> "EntryPoints":
    from importlib.metadata import entry_points  # slow, and the built-in kinds never need it

    return entry_points(group=ENTRY_POINT_GROUP)


def code_version(kind: str) -> str:
    """Identify an added kind's release and source file, so that a cache misses once it is edited. Ours give ""."""
    if kind in system_kinds():
        return ""
    source, package = Path(inspect.getfile(system_class(kind))), _entry_points()[kind].dist
    return f"{package and package.version} {source.is_file() and hashlib.sha256(source.read_bytes()).hexdigest()}"
