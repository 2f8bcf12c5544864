"""A model for tasks that may run on other machines."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from idiophone.core.arrays import Arrays
from idiophone.core.workers import Shared, Workers
from idiophone.model.folder import load_model, save_model
from idiophone.model.model import Model


def share_model(workers: Workers, model: Model) -> Shared[Model]:
    """A cluster gets its own copy, so that every worker has this very model whatever happens to its folder."""
    if not (workers.remote and workers.folder):
        return lambda: model
    save_model(model, workers.folder / "model")
    return workers.share("model", partial(_load, workers.folder / "model", model.name))


def _load(folder: Path, name: str, _: Sequence[Arrays]) -> Model:
    return replace(load_model(folder), name=name)
