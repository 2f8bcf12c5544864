"""Compiling the loops that BLAS cannot do."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first call, release the GIL, and keep the machine code if there is anywhere to write it."""
    try:
        return numba.njit(function, cache=True, nogil=True, error_model="numpy")
    except RuntimeError:  # a read-only install, and no home folder
        return numba.njit(function, nogil=True, error_model="numpy")
