"""A recording's statistics as one long vector, with what its session added taken out.

Each component's sums are divided by the root of its count, which gives them all the same sampling noise. A shift of
the means then shows in a component in proportion to its *presence*, about the root of its count. So the nuisance
directions are scaled by each recording's own presences before they are projected out. That keeps short recordings
unbiased, and leaves an empty component at zero.
"""

from functools import cached_property

import numpy as np

from idiophone.core.arrays import Arrays
from idiophone.systems.cosine import to_bytes, unit_rows, within_speaker_deviations

SMOOTHING_COUNT = 2.0
RIDGE = 0.02  # keeps the session estimate finite when most components are empty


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


def _component_scales(counts: np.ndarray) -> np.ndarray:
    """What the sums of (..., n_components) are multiplied by. Counts times this, the presences, have length 1."""
    scales = 1 / np.sqrt(counts + SMOOTHING_COUNT)
    return scales / np.maximum(np.linalg.norm(counts * scales, axis=-1, keepdims=True), 1e-9)


class Compensation:
    """Applies the parameters that `fit_compensation` made."""

    def __init__(self, layout: Layout, parameters: Arrays) -> None:
        self.layout, self.parameters = layout, parameters

    @cached_property
    def _directions(self) -> np.ndarray:
        """(n_nuisance, n_numbers)."""
        return unit_rows(self.parameters["nuisance"])

    @cached_property
    def _products(self) -> np.ndarray:
        """(n_components, n_nuisance * n_nuisance): each component's part of the directions' dot products."""
        blocks = [block.swapaxes(0, 1) for block in self.layout.blocks(self._directions)]
        return np.concatenate([(block @ block.swapaxes(1, 2)).reshape(len(block), -1) for block in blocks])

    def scales(self, counts: np.ndarray) -> np.ndarray:
        """(..., n_numbers) what `apply` multiplies the sums by, before it takes anything from them."""
        return self.layout.spread(_component_scales(counts))

    def apply(self, counts: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """(n, n_numbers) from (n, n_components) counts and (n, n_numbers) sums."""
        scales = _component_scales(counts)
        presences = counts * scales / self.parameters["usual_presences"]
        spread = self.layout.spread(presences)
        vectors = sums * self.layout.spread(scales) - spread * self.parameters["usual_vector"]
        if size := len(self._directions):
            products = (presences**2 @ self._products).reshape(-1, size, size) + np.diag(self.parameters["ridges"])
            sessions = np.linalg.solve(products, ((vectors * spread) @ self._directions.T)[:, :, None])[:, :, 0]
            vectors -= spread * (sessions @ self._directions)
        return vectors


def fit_compensation(
    layout: Layout, counts: np.ndarray, sums: np.ndarray, speakers: np.ndarray, n_nuisance: int
) -> Arrays:
    """Find the directions in which one speaker's recordings differ most, from (n,) recordings with their speakers."""
    from sklearn.utils.extmath import randomized_svd

    scales = _component_scales(counts)
    parameters = {
        "usual_presences": (counts * scales).mean(axis=0) + 1e-6,
        "usual_vector": np.einsum("ij,ij->j", sums, layout.spread(scales)) / len(sums),
        "nuisance": np.zeros((0, sums.shape[1]), np.int8),
    }
    # Past half the deviations' rank, directions are the accidents of these recordings.
    if (size := min(n_nuisance, (len(sums) - len(np.unique(speakers))) // 2, sums.shape[1] // 2)) < 1:
        return parameters
    deviations = within_speaker_deviations(Compensation(layout, parameters).apply(counts, sums), speakers)
    _, strengths, directions = randomized_svd(deviations, size, n_iter=3, n_oversamples=20, random_state=0)
    variances = strengths**2 + 1e-20
    return parameters | {"nuisance": to_bytes(directions), "ridges": RIDGE * variances[-1] / variances}
