"""Speaker verification, phone by phone, with calibrated likelihood ratios.

Each name is imported when it is first used, so that a program pays only for what it calls.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from idiophone.api.align import AlignedPhones, align
    from idiophone.api.case import case
    from idiophone.api.compare import compare, voiceprint
    from idiophone.api.describe import describe
    from idiophone.api.diarize import diarize
    from idiophone.api.evaluate import evaluate
    from idiophone.api.experiment import experiment
    from idiophone.api.outside import cosine, fuse, normalise
    from idiophone.api.repeat import repeat
    from idiophone.api.score import ScoredTrials, TrialPlan, make_trials, score
    from idiophone.api.search import cluster, search
    from idiophone.api.store import Store, Stream
    from idiophone.api.train import adapt, calibrate, train, validate
    from idiophone.backend.decision import DecisionRule, Threshold
    from idiophone.core.errors import InputError
    from idiophone.core.network import Network
    from idiophone.core.records import Audio, Recording
    from idiophone.experiments.run import Experiment
    from idiophone.features.quality import Quality
    from idiophone.io.length import TooLong
    from idiophone.io.selection import SeveralChannels
    from idiophone.io.trials import Trials
    from idiophone.io.turns import Turn
    from idiophone.metrics.detection import Costs, Measures, measure
    from idiophone.metrics.intervals import Interval
    from idiophone.model.folder import load_model
    from idiophone.model.model import Model
    from idiophone.model.recipe import Recipe
    from idiophone.model.voiceprint import Voiceprint
    from idiophone.phones.frontend import TooLittleSpeech
    from idiophone.report.case import CaseReport, Finding
    from idiophone.report.comparison import Comparison, OtherShare, PhoneShare, Side
    from idiophone.report.decisions import Candidate, Enrolments, Identification, Verification
    from idiophone.report.description import Description, Vowel
    from idiophone.report.evaluation import Difference, Evaluation
    from idiophone.report.repetition import RepeatedCase, RepeatedComparison, RepeatedValidation, Repetition
    from idiophone.report.talkers import Clustering, Diarization, Match, Search, Talker
    from idiophone.report.validation import BandBounds, HardSpeaker, Validation
    from idiophone.store.speakers import Speaker, StoreError, UnknownSpeaker
    from idiophone.systems.base import SeveralTalkers

_NAMES_BY_MODULE = {
    "backend.decision": "DecisionRule Threshold",
    "core.errors": "InputError",
    "core.network": "Network",
    "core.records": "Audio Recording",
    "experiments.run": "Experiment",
    "features.quality": "Quality",
    "io.length": "TooLong",
    "io.selection": "SeveralChannels",
    "io.turns": "Turn",
    "io.trials": "Trials",
    "api.align": "AlignedPhones align",
    "api.case": "case",
    "api.describe": "describe",
    "api.compare": "compare voiceprint",
    "api.diarize": "diarize",
    "api.search": "cluster search",
    "api.evaluate": "evaluate",
    "api.experiment": "experiment",
    "api.outside": "cosine fuse normalise",
    "api.repeat": "repeat",
    "api.score": "ScoredTrials TrialPlan make_trials score",
    "api.store": "Store Stream",
    "api.train": "adapt calibrate train validate",
    "metrics.detection": "Costs Measures measure",
    "metrics.intervals": "Interval",
    "model.folder": "load_model",
    "model.model": "Model",
    "model.recipe": "Recipe",
    "model.voiceprint": "Voiceprint",
    "phones.frontend": "TooLittleSpeech",
    "report.comparison": "Comparison OtherShare PhoneShare Side",
    "report.decisions": "Candidate Enrolments Identification Verification",
    "report.case": "CaseReport Finding",
    "report.description": "Description Vowel",
    "report.repetition": "RepeatedCase RepeatedComparison RepeatedValidation Repetition",
    "report.evaluation": "Difference Evaluation",
    "report.talkers": "Clustering Diarization Match Search Talker",
    "report.validation": "BandBounds HardSpeaker Validation",
    "store.speakers": "Speaker StoreError UnknownSpeaker",
    "systems.base": "SeveralTalkers",
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}
__all__ = [
    "AlignedPhones",
    "Audio",
    "BandBounds",
    "Candidate",
    "CaseReport",
    "Clustering",
    "Comparison",
    "Costs",
    "DecisionRule",
    "Description",
    "Diarization",
    "Difference",
    "Enrolments",
    "Evaluation",
    "Experiment",
    "Finding",
    "HardSpeaker",
    "Identification",
    "InputError",
    "Interval",
    "Match",
    "Measures",
    "Model",
    "Network",
    "OtherShare",
    "PhoneShare",
    "Quality",
    "Recipe",
    "Recording",
    "RepeatedCase",
    "RepeatedComparison",
    "RepeatedValidation",
    "Repetition",
    "ScoredTrials",
    "Search",
    "SeveralChannels",
    "SeveralTalkers",
    "Side",
    "Speaker",
    "Store",
    "StoreError",
    "Stream",
    "Talker",
    "Threshold",
    "TooLittleSpeech",
    "TooLong",
    "TrialPlan",
    "Trials",
    "Turn",
    "UnknownSpeaker",
    "Validation",
    "Verification",
    "Voiceprint",
    "Vowel",
    "adapt",
    "align",
    "calibrate",
    "case",
    "cluster",
    "compare",
    "cosine",
    "describe",
    "diarize",
    "evaluate",
    "experiment",
    "fuse",
    "load_model",
    "make_trials",
    "measure",
    "normalise",
    "repeat",
    "score",
    "search",
    "train",
    "validate",
    "voiceprint",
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
