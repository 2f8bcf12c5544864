"""Which speakers fit the systems, which calibrate them, and which make the cohort."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import chain, zip_longest
from typing import TypeVar

import numpy as np

from idiophone.core.errors import InputError
from idiophone.core.network import Network
from idiophone.training.excerpts import Session

T = TypeVar("T")
FEWEST_CALIBRATION_SPEAKERS = 6
FEWEST_FITTING_SPEAKERS = 6


def heard_speakers(sessions: Sequence[Session], networks: Iterable[Network]) -> set[str]:
    """The speakers whom a speaker network was trained on. It tells them apart too well to be calibrated on them."""
    heard = {key for network in networks for key in json.loads(network.metadata.get("heard", "[]"))}
    return {session.speaker for session in sessions if session.key in heard}


def balanced_by_sex(items: Sequence[T], sexes: Sequence[str | None], rng: np.random.Generator) -> list[T]:
    """The items shuffled so that any first few have as many of each sex as they can."""
    order = rng.permutation(len(items))
    queues = [[index for index in order if sexes[index] == sex] for sex in ("f", "m", None)]
    return [items[index] for index in chain(*zip_longest(*queues)) if index is not None]


def in_turn(items: Iterable[T], owner: Callable[[T], Hashable], most: int | None = None) -> list[T]:
    """Each owner's nth item before anyone's next, up to `most` of each. Within a turn they keep their order."""
    taken: Counter[Hashable] = Counter()
    turns: defaultdict[int, list[T]] = defaultdict(list)
    for item in items:
        taken[owner(item)] += 1
        turns[taken[owner(item)]].append(item)
    return list(chain.from_iterable(list(turns.values())[:most]))


def in_pairs(items: Iterable[T], owner: Callable[[T], Hashable]) -> list[T]:
    """Two of each owner's items side by side, and two of everyone's before anyone's third."""
    owned: defaultdict[Hashable, list[T]] = defaultdict(list)
    for item in items:
        owned[owner(item)].append(item)
    pairs = [own[start : start + 2] for own in owned.values() for start in range(0, len(own), 2)]
    return list(chain.from_iterable(in_turn(pairs, lambda pair: owner(pair[0]))))


def calibration_speakers(sessions: Sequence[Session], heard: set[str], most: int, rng: np.random.Generator) -> set[str]:
    """Speakers with several sessions, never more than half of all speakers, to be kept out of the systems."""
    n_sessions, sexes = Counter(each.speaker for each in sessions), {each.speaker: each.sex for each in sessions}
    repeated = [speaker for speaker, count in n_sessions.items() if count > 1]
    candidates = [speaker for speaker in repeated if speaker not in heard]
    chosen = balanced_by_sex(candidates, [sexes[each] for each in candidates], rng)[: min(most, len(n_sessions) // 2)]
    if len(chosen) < FEWEST_CALIBRATION_SPEAKERS:
        known = len(repeated) - len(candidates)
        raise InputError(
            f"training needs {FEWEST_CALIBRATION_SPEAKERS + FEWEST_FITTING_SPEAKERS} speakers, of whom "
            f"{FEWEST_CALIBRATION_SPEAKERS} have two sessions; there are {len(n_sessions)}, and {len(repeated)} do"
            + (f", but the embedding was trained on {known} of those, so choose other systems" if known else "")
        )
    return set(chosen)
