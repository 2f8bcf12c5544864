"""The one exception for bad input."""

import importlib
from types import ModuleType


class InputError(ValueError):
    """Something the user supplied cannot be used. The message names it and gives the cause."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f'this needs {module} ({error}), from the "{extra}" extra: run pip install "idiophone[{extra}]"'
        ) from error
