"""Speech that a whole group of speakers shares something of: a channel, a few words, or a shifted voice."""

from enum import IntEnum

import numpy as np

from idiophone.core.alignment import Alignment
from idiophone.core.cache import digest

N_SHARED_SETUPS = 5  # of each kind of channel
SPEEDS = (0.78, 0.86, 1.17, 1.3)  # each makes a population that the systems never met
VOCABULARY_SIZES = (3, 5, 9)  # in runs of phones
RUN_PHONES = 2  # few longer runs are common to every session
MOST_REPEATS = 10  # of a run


class Family(IntEnum):
    """What the two sides of a trial share, whoever is speaking."""

    ORDINARY = 0  # nothing
    SETUP = 1  # a room, a noise, a microphone or a line
    VOICE = 2  # a speed
    WORDS = 3  # a vocabulary


def _lot(text: str) -> int:
    """A number below 2 ** 32 that looks random, and is the same in every session."""
    return int(digest(text)[:8], 16)


def setup_of(speaker: str, channel: str) -> int:
    return _lot(f"{speaker} {channel}") % N_SHARED_SETUPS


def speeds_of(speaker: str) -> tuple[float, ...]:
    """A slower and a faster one, which all of a speaker's sessions share."""
    choice = _lot(speaker)
    return SPEEDS[choice % 2], SPEEDS[2 + choice // 2 % 2]


def vocabulary_runs(alignment: Alignment, size: int, rng: np.random.Generator) -> np.ndarray:
    """(n_runs, RUN_PHONES) tokens, in random order, that say `size` runs of phones which other sessions say too.

    Every session holds the same lottery among the runs, in which one that it often says has more tickets.
    """
    tokens = np.arange(max(len(alignment.phones) - RUN_PHONES + 1, 0))[:, None] + np.arange(RUN_PHONES)
    tokens = tokens[(alignment.bounds[tokens[:, 1:], 0] == alignment.bounds[tokens[:, :-1], -1]).all(axis=1)]
    runs, kinds, counts = np.unique(alignment.phones[tokens], axis=0, return_inverse=True, return_counts=True)
    draws = np.array([_lot(f"{size} {run}") for run in runs.tolist()]) / 2**32
    winners = np.argsort(draws / counts**3, kind="stable")[:size]
    chosen = [rng.permutation(np.flatnonzero(kinds.ravel() == kind))[:MOST_REPEATS] for kind in winners]
    return tokens[rng.permutation(np.concatenate([np.zeros(0, int), *chosen]))]
