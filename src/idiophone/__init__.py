"""Speaker verification, phone by phone, with calibrated likelihood ratios.

Each name is imported when it is first used, so that a program pays only for what it calls.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from idiophone.core.errors import InputError
    from idiophone.jobs.align import align
    from idiophone.jobs.compare import compare
    from idiophone.jobs.score import score
    from idiophone.jobs.train import train
    from idiophone.measures.detection import measure
    from idiophone.model.folder import load_model
    from idiophone.report.comparison import Comparison

_MODULES = {
    "Comparison": "report.comparison",
    "InputError": "core.errors",
    "align": "jobs.align",
    "compare": "jobs.compare",
    "load_model": "model.folder",
    "measure": "measures.detection",
    "score": "jobs.score",
    "train": "jobs.train",
}
__all__ = [
    "Comparison",
    "InputError",
    "align",
    "compare",
    "load_model",
    "measure",
    "score",
    "train",
]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'idiophone' has no attribute {name!r}")
    return getattr(importlib.import_module(f"idiophone.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
