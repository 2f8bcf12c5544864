"""Named arrays: the form in which all that is learned is passed on and saved."""

from collections.abc import Mapping

import numpy as np
import safetensors.numpy

Arrays = dict[str, np.ndarray]


def arrays_to_bytes(arrays: Arrays) -> bytes:
    # safetensors takes an array's memory as it lies, whatever its strides.
    return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})


def flatten(groups: Mapping[str, Arrays]) -> Arrays:
    """Arrays in named groups as one dict, with names joined by a slash."""
    return {f"{group}/{name}": array for group, arrays in groups.items() for name, array in arrays.items()}


def grouped(arrays: Arrays) -> dict[str, Arrays]:
    """The reverse of `flatten`."""
    groups: dict[str, Arrays] = {}
    for key, array in arrays.items():
        group, _, name = key.partition("/")
        groups.setdefault(group, {})[name] = array
    return groups
