"""A recording as the systems see it in one band, and its vectors sorted into named columns."""

from dataclasses import dataclass

import numpy as np

from idiophone.features.front_end import FrontEnd, extract
from idiophone.features.spectrogram import Band
from idiophone.phones.analysis import Analysis


@dataclass(frozen=True, eq=False)
class Units:
    """For each column, its vectors (n, n_features) and the index of the phone token that each came from (n,)."""

    vectors: list[np.ndarray]
    tokens: list[np.ndarray]


class View:
    """A wide-band recording has a narrow view too, for when it meets a telephone call."""

    def __init__(self, analysis: Analysis, band: Band) -> None:
        self.analysis, self.band, self.alignment = analysis, band, analysis.alignment
        self.speech_frames, self.frame_tokens = analysis.alignment.speech_frames()
        self.kept: dict[str, np.ndarray] = {}  # costly results, by a name of their maker's choosing

    def features(self, front_end: FrontEnd) -> np.ndarray:
        """(n_frames, n_features), speech or not."""
        return extract(front_end, self.band, self.analysis.energies, self.analysis.samples, self.speech_frames)

    def all_frames(self, front_end: FrontEnd) -> Units:
        """One column that holds every speech frame."""
        return Units([self.features(front_end)[self.speech_frames]], [self.frame_tokens])

    def phone_frames(self, front_end: FrontEnd) -> Units:
        """A column of frames for each phone of the inventory."""
        order, columns = sort_into_columns(self.alignment.phones[self.frame_tokens], len(self.alignment.inventory))
        vectors, tokens = self.features(front_end)[self.speech_frames[order]], self.frame_tokens[order]
        return Units([vectors[rows] for rows in columns], [tokens[rows] for rows in columns])


def sort_into_columns(labels: np.ndarray, n_columns: int) -> tuple[np.ndarray, list[slice]]:
    """The order that sorts (n,) `labels`, keeping time order within a label, and each label's run in that order."""
    order = np.argsort(labels.astype(np.uint16), kind="stable")
    edges = np.searchsorted(labels[order], np.arange(n_columns + 1)).tolist()
    return order, [slice(edges[column], edges[column + 1]) for column in range(n_columns)]
