"""Fusion and the choice of phones, each fitted without the speakers whom it scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from idiophone.backend.neural import FusionKind, fit_fuser
from idiophone.core.errors import InputError
from idiophone.core.parallel import thread_map
from idiophone.measures.detection import Detection


@dataclass(frozen=True, eq=False)
class Fold:
    training: np.ndarray  # indices of trials in which no speaker of the `scored` ones takes part
    scored: np.ndarray


def make_folds(speakers: np.ndarray, splits: Mapping[str, int], targets: np.ndarray) -> list[Fold]:
    """Folds that score each trial once, from the trials' (2, n_trials) speakers.

    Where trials stay within splits, each split is scored by all the others, as in the papers. Where they cross, each
    pair of splits is. A trial within one split then joins it to the next, so that no kind of trial is favoured by
    more training.
    """
    names, codes = np.unique(speakers, return_inverse=True)
    used, ranks = np.unique([splits[name] for name in names.tolist()], return_inverse=True)
    sides = ranks[codes].reshape(2, -1)
    first, second = sides
    if (first != second).any():
        second = np.where(first == second, (first + 1) % len(used), second)
    numbers = np.minimum(first, second) * len(used) + np.maximum(first, second)
    folds = [
        Fold(np.flatnonzero(~np.isin(sides, divmod(number, len(used))).any(axis=0)), np.flatnonzero(numbers == number))
        for number in np.unique(numbers)
    ]
    if any(len(np.unique(targets[fold.training])) < 2 for fold in folds):
        raise InputError(
            "without the speakers being scored, a fusion has no targets or no non-targets left to train on: use more "
            'splits or more speakers, or kind = "sum"'
        )
    return folds


def rank_columns(scores: np.ndarray, targets: np.ndarray, folds: Sequence[Fold]) -> np.ndarray:
    """(n_folds, n_columns) the columns of (n_trials, n_columns), by rising EER on each fold's training trials."""

    def ranking(fold: Fold) -> np.ndarray:
        eers = [Detection(column, targets[fold.training]).hull().eer for column in scores[fold.training].T]
        return np.argsort(eers, kind="stable")

    return np.array(list(thread_map(ranking, folds)))


def fuse(
    kind: FusionKind, scores: np.ndarray, targets: np.ndarray, folds: Sequence[Fold], inputs: np.ndarray, seed: int = 0
) -> np.ndarray:
    """(n_trials,) from (n_trials, n_columns), where each fold uses the columns in its row of `inputs`."""

    def fused(number: int) -> np.ndarray:
        fold, chosen = folds[number], scores[:, inputs[number]].astype(np.float64)
        return fit_fuser(kind, chosen[fold.training], targets[fold.training], seed)(chosen[fold.scored])

    result = np.empty(len(scores))
    for fold, found in zip(folds, thread_map(fused, range(len(folds))), strict=True):
        result[fold.scored] = found
    return result
