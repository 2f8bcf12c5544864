"""Speaker verification, phone by phone, with calibrated likelihood ratios.

Each name is imported when it is first used, so that a program pays only for what it calls.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from idiophone.backend.decision import DecisionRule
    from idiophone.core.errors import InputError
    from idiophone.jobs.align import align
    from idiophone.jobs.calibrate import calibrate
    from idiophone.jobs.compare import compare
    from idiophone.jobs.evaluate import evaluate
    from idiophone.jobs.experiment import experiment
    from idiophone.jobs.repeat import repeat
    from idiophone.jobs.score import score
    from idiophone.jobs.store import Store
    from idiophone.jobs.train import train
    from idiophone.jobs.trials import make_trials
    from idiophone.jobs.validate import validate
    from idiophone.measures.detection import measure
    from idiophone.model.folder import load_model
    from idiophone.report.comparison import Comparison

_MODULES = {
    "Comparison": "report.comparison",
    "DecisionRule": "backend.decision",
    "InputError": "core.errors",
    "Store": "jobs.store",
    "align": "jobs.align",
    "calibrate": "jobs.calibrate",
    "compare": "jobs.compare",
    "evaluate": "jobs.evaluate",
    "experiment": "jobs.experiment",
    "load_model": "model.folder",
    "make_trials": "jobs.trials",
    "measure": "measures.detection",
    "repeat": "jobs.repeat",
    "score": "jobs.score",
    "train": "jobs.train",
    "validate": "jobs.validate",
}
__all__ = [
    "Comparison",
    "DecisionRule",
    "InputError",
    "Store",
    "align",
    "calibrate",
    "compare",
    "evaluate",
    "experiment",
    "load_model",
    "make_trials",
    "measure",
    "repeat",
    "score",
    "train",
    "validate",
]
__version__ = "0.1.0"

# ONNX Runtime reports to its maker from the moment that it is imported, which is too early for its own switch.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'idiophone' has no attribute {name!r}")
    return getattr(importlib.import_module(f"idiophone.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
