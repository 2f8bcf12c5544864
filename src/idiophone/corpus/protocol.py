"""Which trials there are, and which speakers are kept from each other: splits, trials and folds.

A target trial crosses sessions wherever its corpus has them, and a non-target trial never crosses sexes. Whatever is
fitted for a trial leaves out both its speakers.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, compress, zip_longest
from typing import TypeVar

import numpy as np

from idiophone.core.errors import InputError
from idiophone.core.network import Network
from idiophone.core.records import Recording
from idiophone.corpus.extract import Example
from idiophone.corpus.sessions import Session, sessions_of
from idiophone.io.text import some
from idiophone.io.trials import Trials
from idiophone.systems.base import Pairs

T = TypeVar("T")
MIN_CALIBRATION_SPEAKERS = MIN_FITTING_SPEAKERS = 6
MAX_TRIALS, MAX_MODELS = 200_000, 10_000  # of a list that is made from a corpus
MAX_KNOWN, MAX_TRIALS_OF_A_KIND = 2000, 80_000  # of the trials that a fusion is fitted on
SHARED_CHANNEL_SHARE = 0.3  # of the trials' weight. Nothing in two recordings shows for sure whether they share one
MATCHED_IMPORTANCE = 4.0  # or trials whose sides share a kind of channel would be a small minority
AS_RECORDED_IMPORTANCE = 18.0  # these are the only trials with nothing simulated in them

# Orders in which any first few are a fair sample.


def balanced_by_sex(items: Sequence[T], sexes: Sequence[str | None], rng: np.random.Generator) -> list[T]:
    """Shuffle the items so that any first few have as many of each sex as they can."""
    order = rng.permutation(len(items))
    queues = [[index for index in order if sexes[index] == sex] for sex in ("f", "m", None)]
    return [items[index] for index in chain(*zip_longest(*queues)) if index is not None]


def in_turn(items: Iterable[T], owner: Callable[[T], Hashable], most: int | None = None) -> list[T]:
    """Put each owner's nth item before anyone's next, up to `most` of each. A turn keeps its order."""
    taken: Counter[Hashable] = Counter()
    turns: defaultdict[int, list[T]] = defaultdict(list)
    for item in items:
        taken[owner(item)] += 1
        turns[taken[owner(item)]].append(item)
    return list(chain.from_iterable(list(turns.values())[:most]))


def in_pairs(items: Iterable[T], owner: Callable[[T], Hashable]) -> list[T]:
    """Put two of each owner's items side by side, and two of everyone's before anyone's third."""
    owned: defaultdict[Hashable, list[T]] = defaultdict(list)
    for item in items:
        owned[owner(item)].append(item)
    pairs = [own[start : start + 2] for own in owned.values() for start in range(0, len(own), 2)]
    return list(chain.from_iterable(in_turn(pairs, lambda pair: owner(pair[0]))))


# Splits of the speakers.


def heard_speakers(sessions: Sequence[Session], networks: Iterable[Network]) -> set[str]:
    """Find the speakers whom a speaker network was trained on. It tells them apart too well to calibrate on."""
    heard = {key for network in networks for key in json.loads(network.metadata.get("heard", "[]"))}
    return {session.speaker for session in sessions if session.key in heard}


def calibration_sessions(
    sessions: Sequence[Session], heard: set[str], most: int, rng: np.random.Generator
) -> list[Session]:
    """Choose up to `most` speakers of each corpus, to be kept out of the systems.

    They have several sessions. Where nobody in a corpus has, each gives the two halves of one. Half of the speakers who
    may fit the systems are left for that.
    """
    by_speaker: defaultdict[str, list[Session]] = defaultdict(list)
    for session in sessions:
        by_speaker[session.speaker].append(session)
    chosen: list[Session] = []
    for corpus in dict.fromkeys(session.corpus for session in sessions):
        speakers = [own for own in by_speaker.values() if own[0].corpus == corpus]
        halved = all(len(own) == 1 for own in speakers)
        able = [
            own for own in speakers if len(own[0].recordings if halved else own) > 1 and own[0].speaker not in heard
        ]
        able = balanced_by_sex(able, [own[0].sex for own in able], rng)
        if halved:
            able = [session.halves() for session in _most_useful_first([own[0] for own in able])]
        spare = len(speakers) - (sum(not own[0].only_calibrates for own in speakers) + 1) // 2
        chosen += chain.from_iterable(able[: min(most, spare)])
    if len({session.speaker for session in chosen if session.half is None}) < MIN_CALIBRATION_SPEAKERS:
        repeated = {speaker for speaker, own in by_speaker.items() if len(own) > 1}
        known = len(repeated & heard)
        raise InputError(
            f"training needs {MIN_CALIBRATION_SPEAKERS + MIN_FITTING_SPEAKERS} speakers, of whom "
            f"{MIN_CALIBRATION_SPEAKERS} have two sessions; there are {len(by_speaker)}, and {len(repeated)} do"
            + (f", but the embedding was trained on {known} of those, so choose other systems" if known else "")
        )
    return chosen


def _most_useful_first(sessions: Sequence[Session]) -> list[Session]:
    """Put first the sessions whose sex is known, then those with the most peers in their language, then the longest."""
    n_peers = Counter(session.column("language") for session in sessions)
    return sorted(sessions, key=lambda own: (not own.sex, -n_peers[own.column("language")], -len(own.recordings)))


def _in_dealing_order(recordings: Sequence[Recording], corpus: str, seed: int) -> list[str]:
    """Sort the speakers by sex and then by their number of sessions, so that dealing them out makes like splits."""
    own: dict[str, list[str | None]] = {}
    for session in sessions_of(recordings, corpus):
        own.setdefault(session.speaker, []).append(session.sex)
    shuffled = np.random.default_rng(seed).permutation(np.array(list(own), object)).tolist()
    return sorted(shuffled, key=lambda speaker: (str(own[speaker][0]), -len(own[speaker])))


def make_splits(recordings: Sequence[Recording], n_splits: int, corpus: str, seed: int = 0) -> dict[str, int]:
    """Deal the speakers into splits, and return each one's split, from 0."""
    speakers = _in_dealing_order(recordings, corpus, seed)
    if len(speakers) < n_splits:
        raise InputError(f"{corpus}: {len(speakers)} speakers cannot fill {n_splits} splits")
    return {speaker: place % n_splits for place, speaker in enumerate(speakers)}


def choose_background(recordings: Sequence[Recording], share: float, corpus: str, seed: int = 0) -> set[str]:
    """Choose a `share` of the speakers, who are like the rest in sexes and sessions."""
    speakers = _in_dealing_order(recordings, corpus, seed)
    return {speaker for place, speaker in enumerate(speakers) if int((place + 1) * share) > int(place * share)}


def given_splits(recordings: Sequence[Recording], corpus: str) -> dict[str, int]:
    """Read each speaker's split from the `split` column, from 0 in the labels' order. Empty if there is none."""
    labels: dict[str, set[str]] = {}
    for row in recordings:
        labels.setdefault(str(row.speaker), set()).add(row.columns.get("split", ""))
    order = sorted(set().union(*labels.values()), key=lambda label: (len(label), label))
    if order == [""]:
        return {}
    if wrong := [speaker for speaker, own in labels.items() if len(own) > 1 or "" in own]:
        raise InputError(f"{corpus}: all of a speaker's rows need the same split, unlike those of {some(wrong)}")
    return {speaker: order.index(label) for speaker, (label,) in labels.items()}


def halves_of(splits: Mapping[str, int]) -> dict[str, int]:
    """Give 0 to each speaker in the first half of the splits, and 1 to the others."""
    middle = math.ceil((max(splits.values()) + 1) / 2)
    return {speaker: int(split >= middle) for speaker, split in splits.items()}


# Trials.


def _sex_codes(sexes: Iterable[str | None]) -> np.ndarray:
    return np.array([{"f": -1, "m": 1}.get(str(sex), 0) for sex in sexes], np.int8)


def _may_meet(sessions: np.ndarray, sexes: np.ndarray, known: np.ndarray | int) -> np.ndarray:
    """Test which of (n,) items may meet the `known` ones: those of another session, and not of the other sex."""
    return (sessions[known, None] != sessions) & (sexes[known, None] * sexes >= 0)


def make_trial_list(
    recordings: Sequence[Recording],
    corpus: str,
    *,
    n_recordings: int = 1,
    groups: Mapping[str, int] | None = None,
    most: int = MAX_TRIALS,
    seed: int = 0,
) -> tuple[Trials, dict[str, list[str]]]:
    """Make labelled trials among recordings. Also return the recordings of each model that has several.

    A target crosses sessions. A non-target is never of the other sex, nor from another of the speakers' `groups`.
    Where there would be over `most`, each model gets a sample, with at most half of it targets.
    """
    sessions, rng = sessions_of(recordings, corpus), np.random.default_rng(seed)
    rows = [row for session in sessions for row in session.recordings]
    occasions = np.repeat(np.arange(len(sessions)), [len(session.recordings) for session in sessions])
    speakers = np.unique([str(row.speaker) for row in rows], return_inverse=True)[1]
    sexes = _sex_codes(row.sex for row in rows)
    circles = np.array([groups[str(row.speaker)] if groups else 0 for row in rows])
    models = _models(rows, occasions, speakers, n_recordings)
    names = list(compress(models, rng.permutation(len(models)) < min(MAX_MODELS, most // 2)))
    candidates, n_possible = [], 0
    for name in names:
        first = models[name][0]
        allowed = _may_meet(occasions, sexes, np.array(models[name])).all(axis=0) & (circles == circles[first])
        allowed[: first if n_recordings == 1 else 0] = False  # two recordings meet once
        kinds = [np.flatnonzero(allowed & ((speakers == speakers[first]) == same)) for same in (True, False)]
        n_possible += sum(map(len, kinds))
        candidates.append([rng.permutation(kind)[: 16 * most // len(names)].copy() for kind in kinds])
    share = most // len(names) if n_possible > most else most
    tests = [np.sort(np.r_[same[: share // 2], others][:share]) for same, others in candidates]
    enrolled = np.repeat(np.arange(len(names)), [len(chosen) for chosen in tests])
    tested = np.concatenate([np.zeros(0, int), *tests])
    targets = speakers[tested] == np.array([speakers[models[name][0]] for name in names], int)[enrolled]
    if not targets.any():
        raise InputError(f"{corpus}: makes no target trial: that needs a speaker with {n_recordings + 1} sessions")
    if targets.all():
        raise InputError(f"{corpus}: makes no non-target trial: that needs two speakers of one sex")
    (used_models, enrolled), (used_rows, tested) = (np.unique(side, return_inverse=True) for side in (enrolled, tested))
    trials = Trials([names[i] for i in used_models], [rows[i].id for i in used_rows], enrolled, tested, targets)
    return trials, {name: [rows[i].id for i in models[name]] for name in trials.enrolment_ids if n_recordings > 1}


def _models(rows: Sequence[Recording], occasions: np.ndarray, speakers: np.ndarray, size: int) -> dict[str, list[int]]:
    """Enrol every row alone, or else each speaker's sessions `size` at a time, with the first row of each."""
    if size == 1:
        return {row.id: [index] for index, row in enumerate(rows)}
    firsts: dict[int, list[int]] = {}
    for index in np.unique(occasions, return_index=True)[1].tolist():
        firsts.setdefault(speakers[index], []).append(index)
    return {
        f"{rows[own[0]].speaker}+model{start // size + 1}": own[start : start + size]
        for own in firsts.values()
        for start in range(0, len(own) - size + 1, size)
    }


@dataclass(frozen=True, eq=False)
class WeightedTrials:
    """Trials among examples, for fitting a fusion and its bounds."""

    pairs: Pairs  # both index the examples
    targets: np.ndarray  # (n_trials,) bool
    importance: np.ndarray  # (n_trials,)
    session_pairs: np.ndarray  # (n_trials,) equal for trials between the same two sessions, either way round
    easy: np.ndarray  # (n_trials,) bool: the two halves of one session

    def where(self, rows: np.ndarray) -> "WeightedTrials":
        columns = {name: values[rows] for name, values in vars(self).items() if name != "pairs"}
        return WeightedTrials((self.pairs[0][rows], self.pairs[1][rows]), **columns)


def _codes(labels: Sequence[object]) -> np.ndarray:
    return np.unique([str(label) for label in labels], return_inverse=True)[1]


def draw_trials(
    examples: Sequence[Example], allowed: Callable[[np.ndarray], np.ndarray], rng: np.random.Generator
) -> WeightedTrials:
    """Draw trials within each corpus and language.

    `allowed` takes (n,) indices of examples, and says (n, n) which may meet as the known and the questioned side.
    The corpora whose sessions are halved together weigh as much as the others, since their target trials are easy.
    """
    corpora, halved = _codes([e.session.corpus for e in examples]), _codes([e.session.half is None for e in examples])
    speakers, occasions = _codes([e.speaker for e in examples]), _codes([e.session.occasion for e in examples])
    drawn = []
    for corpus in np.unique(corpora):
        rows = np.flatnonzero(corpora == corpus)
        share = 1 / len(np.unique(halved)) / len(np.unique(corpora[halved == halved[rows[0]]]))
        known, questioned, importance = _corpus_trials(
            [*compress(examples, corpora == corpus)], allowed(rows), share, rng
        )
        drawn.append((rows[known], rows[questioned], share * importance))
    known, questioned, importance = map(np.concatenate, zip(*drawn, strict=True))
    first, second = np.sort([occasions[known], occasions[questioned]], axis=0)
    targets = speakers[known] == speakers[questioned]
    return WeightedTrials((known, questioned), targets, importance, first * len(examples) + second, first == second)


def _corpus_trials(
    examples: Sequence[Example], allowed: np.ndarray, share: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw a `share` of the most trials among one corpus's examples: their two sides and their importance."""
    speakers, sessions = _codes([e.speaker for e in examples]), _codes([e.session.key for e in examples])
    augmentations = [example.label.augmentation for example in examples]
    languages, sexes = (
        _codes([e.session.column("language") for e in examples]),
        _sex_codes(e.session.sex for e in examples),
    )
    usable = allowed & _may_meet(sessions, sexes, np.arange(len(examples))) & (languages[:, None] == languages)
    usable[rng.permutation(len(examples))[int(MAX_KNOWN * math.sqrt(share)) :]] = False
    same, setups = speakers[:, None] == speakers, _codes([(done.channel, done.setup) for done in augmentations])
    shared = (setups[:, None] == setups) & np.array([done.setup is not None for done in augmentations])
    untouched = np.array([done.channel is None for done in augmentations])
    as_recorded, weights = untouched[:, None] & untouched, np.array([1 - SHARED_CHANNEL_SHARE, SHARED_CHANNEL_SHARE])
    # Each stratum has an equal part of the trials, each of which then stands for those that were not drawn.
    strata = [channels for channels in (as_recorded, shared, ~as_recorded & ~shared) if (usable & channels).any()]
    offered = [np.flatnonzero(usable & kind & channels) for kind in (same, ~same) for channels in strata or [usable]]
    drawn = [rng.permutation(own)[: int(share * MAX_TRIALS_OF_A_KIND * 2 / len(offered))] for own in offered]
    stands_for = [len(own) / max(len(part), 1) for own, part in zip(offered, drawn, strict=True)]
    order = np.argsort(np.concatenate(drawn))
    known, questioned = np.divmod(np.concatenate(drawn)[order], len(examples))
    targets, channels = same[known, questioned], _codes([done.channel for done in augmentations])
    importance = np.repeat(stands_for, [len(part) for part in drawn])[order]
    importance *= MATCHED_IMPORTANCE ** (channels[known] == channels[questioned])
    importance *= AS_RECORDED_IMPORTANCE ** as_recorded[known, questioned]
    # A speaker with many sessions has far more pairs of them, but is still one speaker.
    importance[targets] /= np.sqrt(np.bincount(speakers[known[targets]], importance[targets])[speakers[known[targets]]])
    # A corpus or a shared channel must be as common among both kinds of trial, or it would itself seem to be evidence.
    own = shared[known, questioned].astype(int)
    cells = 2 * own + targets
    return known, questioned, importance * weights[own] / np.bincount(cells, importance)[cells]


def shared_seconds(first: Recording, second: Recording) -> float:
    """Measure the longest stretch of sound that two rows from one file both hold."""
    if first.channel and second.channel and first.channel != second.channel:
        return 0.0
    spans = [row.spans or ((0.0, math.inf),) for row in (first, second)]
    return max(0.0, *(min(end, stop) - max(start, begin) for start, end in spans[0] for begin, stop in spans[1]))


# Folds.


def fold_pairs(sides: np.ndarray, n_splits: int) -> Iterator[tuple[tuple[int, int], np.ndarray]]:
    """Yield pairs of splits to leave out, each with its trials, from (2, n_trials) the splits of their speakers.

    Every trial is in just one. A trial within one split also leaves out the next. Otherwise the target trials would
    all be fitted on more speakers than most others are, and so would be scored differently for their label.
    """
    first, second = sides
    second = np.where(first == second, (first + 1) % n_splits, second)
    numbers = np.minimum(first, second) * n_splits + np.maximum(first, second)
    for number in np.unique(numbers).tolist():
        yield divmod(number, n_splits), np.flatnonzero(numbers == number)


@dataclass(frozen=True, eq=False)
class Fold:
    training: np.ndarray  # indices of trials in which no speaker of the `scored` ones takes part
    scored: np.ndarray


def make_folds(speakers: np.ndarray, splits: Mapping[str, int], targets: np.ndarray) -> list[Fold]:
    """Make folds that score each trial once, from the trials' (2, n_trials) speakers.

    Where trials stay within splits, each split is scored by all the others, as in the papers. Where they cross, each
    pair of splits is.
    """
    names, codes = np.unique(speakers, return_inverse=True)
    used, ranks = np.unique([splits[name] for name in names.tolist()], return_inverse=True)
    sides = ranks[codes].reshape(2, -1)
    alone = (((split, split), np.flatnonzero(sides[0] == split)) for split in range(len(used)))
    folds = [
        Fold(np.flatnonzero(~np.isin(sides, left_out).any(axis=0)), scored)
        for left_out, scored in (fold_pairs(sides, len(used)) if (sides[0] != sides[1]).any() else alone)
    ]
    if any(len(np.unique(targets[fold.training])) < 2 for fold in folds):
        raise InputError(
            "without the speakers being scored, a fusion has no targets or no non-targets left to train on: use more "
            'splits or more speakers, or kind = "sum"'
        )
    return folds
