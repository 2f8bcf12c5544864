"""A recording's mixture statistics as one long vector, with what its session added taken out."""

from functools import cached_property

import numpy as np

from idiophone.core.arrays import Arrays
from idiophone.systems.cosine import to_bytes, unit_rows, within_speaker_deviations

SMOOTHING_COUNT = 4.0


class Layout:
    """Where each column's (n_components, n_features) block lies in a flat vector."""

    def __init__(self, shapes: np.ndarray) -> None:
        self.shapes = shapes  # (n_columns, 2)
        self.edges = np.concatenate([[0], shapes.prod(axis=1).cumsum()])
        self.widths = np.repeat(shapes[:, 1], shapes[:, 0])  # of each component

    def blocks(self, flat: np.ndarray) -> list[np.ndarray]:
        """(..., n_numbers) as a (..., n_components, n_features) for each column."""
        parts = np.split(flat, self.edges[1:-1], axis=-1)
        return [part.reshape(*flat.shape[:-1], *shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def components(self, values: np.ndarray) -> list[np.ndarray]:
        """A value for every component, split by column."""
        return np.split(values, self.shapes[:-1, 0].cumsum(), axis=-1)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """A value for every component, repeated over its features."""
        return np.repeat(values, self.widths, axis=-1)


class Compensation:
    def __init__(self, layout: Layout, parameters: Arrays) -> None:
        self.layout, self.parameters = layout, parameters

    @cached_property
    def directions(self) -> np.ndarray:
        return unit_rows(self.parameters["nuisance"])

    def scales(self, counts: np.ndarray) -> np.ndarray:
        return self.layout.spread(1 / np.sqrt(counts + SMOOTHING_COUNT))

    def apply(self, counts: np.ndarray, sums: np.ndarray) -> np.ndarray:
        vectors = unit_rows(sums * self.scales(counts))
        return vectors - (vectors @ self.directions.T) @ self.directions


def fit_compensation(
    layout: Layout, counts: np.ndarray, sums: np.ndarray, speakers: np.ndarray, n_nuisance: int
) -> Arrays:
    from sklearn.utils.extmath import randomized_svd

    deviations = within_speaker_deviations(unit_rows(sums * Compensation(layout, {}).scales(counts)), speakers)
    return {"nuisance": to_bytes(randomized_svd(deviations, n_nuisance, n_iter=2, random_state=0)[2])}
