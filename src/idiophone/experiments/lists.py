"""Trial lists and speaker-disjoint splits, for a corpus that has none."""

from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np

from idiophone.core.errors import InputError
from idiophone.core.recording import Recording
from idiophone.formats.text import some
from idiophone.formats.trials import Trials
from idiophone.training.excerpts import sessions_of

MOST_TRIALS = 200_000
MOST_MODELS = 10_000


def _in_dealing_order(recordings: Sequence[Recording], corpus: str, seed: int) -> list[str]:
    """The speakers by sex and then by their number of sessions, so that dealing them out makes like hands."""
    own: dict[str, list[str | None]] = {}
    for session in sessions_of(recordings, corpus):
        own.setdefault(session.speaker, []).append(session.sex)
    shuffled = np.random.default_rng(seed).permutation(np.array(list(own), object)).tolist()
    return sorted(shuffled, key=lambda speaker: (str(own[speaker][0]), -len(own[speaker])))


def make_splits(recordings: Sequence[Recording], n_splits: int, corpus: str, seed: int = 0) -> dict[str, int]:
    """Each speaker's split, from 0."""
    speakers = _in_dealing_order(recordings, corpus, seed)
    if len(speakers) < n_splits:
        raise InputError(f"{corpus}: {len(speakers)} speakers cannot fill {n_splits} splits")
    return {speaker: place % n_splits for place, speaker in enumerate(speakers)}


def choose_background(recordings: Sequence[Recording], share: float, corpus: str, seed: int = 0) -> set[str]:
    """A `share` of the speakers, who are like the rest in sexes and sessions."""
    speakers = _in_dealing_order(recordings, corpus, seed)
    return {speaker for place, speaker in enumerate(speakers) if int((place + 1) * share) > int(place * share)}


def given_splits(recordings: Sequence[Recording], corpus: str) -> dict[str, int]:
    """Each speaker's split by the manifest's `split` column, from 0 in the labels' order. Empty if it has none."""
    labels: dict[str, set[str]] = {}
    for each in recordings:
        labels.setdefault(str(each.speaker), set()).add(each.columns.get("split", ""))
    order = sorted(set().union(*labels.values()), key=lambda label: (len(label), label))
    if order == [""]:
        return {}
    if wrong := [speaker for speaker, own in labels.items() if len(own) > 1 or "" in own]:
        raise InputError(f"{corpus}: all of a speaker's rows need the same split, unlike those of {some(wrong)}")
    return {speaker: order.index(label) for speaker, (label,) in labels.items()}


def make_trials(
    recordings: Sequence[Recording],
    corpus: str,
    *,
    n_recordings: int = 1,
    groups: Mapping[str, int] | None = None,
    most: int = MOST_TRIALS,
    seed: int = 0,
) -> tuple[Trials, dict[str, list[str]]]:
    """Labelled trials, and the recordings of each model that has several.

    A target crosses sessions. A non-target is never of the other sex, nor from another of the speakers' `groups`.
    Where there would be over `most`, each model gets a sample, with at most half of it targets.
    """
    sessions, rng = sessions_of(recordings, corpus), np.random.default_rng(seed)
    rows = [each for session in sessions for each in session.recordings]
    occasions = np.repeat(np.arange(len(sessions)), [len(session.recordings) for session in sessions])
    speakers = np.unique([str(each.speaker) for each in rows], return_inverse=True)[1]
    sexes = np.array([{"f": -1, "m": 1}.get(str(each.sex), 0) for each in rows])
    circles = np.array([groups[str(each.speaker)] if groups else 0 for each in rows])
    models = _models(rows, occasions, speakers, n_recordings)
    names = list(compress(models, rng.permutation(len(models)) < min(MOST_MODELS, most // 2)))
    candidates, n_possible = [], 0
    for name in names:
        first = models[name][0]
        allowed = (
            ~np.isin(occasions, occasions[models[name]]) & (sexes * sexes[first] >= 0) & (circles == circles[first])
        )
        allowed[: first if n_recordings == 1 else 0] = False  # two recordings meet once
        kinds = [np.flatnonzero(allowed & ((speakers == speakers[first]) == same)) for same in (True, False)]
        n_possible += sum(map(len, kinds))
        candidates.append([rng.permutation(kind)[: 16 * most // len(names)].copy() for kind in kinds])
    share = most // len(names) if n_possible > most else most
    tests = [np.sort(np.r_[same[: share // 2], others][:share]) for same, others in candidates]
    enrolled = np.repeat(np.arange(len(names)), [len(each) for each in tests])
    tested = np.concatenate([np.zeros(0, int), *tests])
    targets = speakers[tested] == np.array([speakers[models[name][0]] for name in names], int)[enrolled]
    if not targets.any():
        raise InputError(f"{corpus}: makes no target trial: that needs a speaker with {n_recordings + 1} sessions")
    if targets.all():
        raise InputError(f"{corpus}: makes no non-target trial: that needs two speakers of one sex")
    (used_models, enrolled), (used_rows, tested) = (np.unique(each, return_inverse=True) for each in (enrolled, tested))
    trials = Trials([names[i] for i in used_models], [rows[i].id for i in used_rows], enrolled, tested, targets)
    return trials, {name: [rows[i].id for i in models[name]] for name in trials.enrolment_ids if n_recordings > 1}


def _models(rows: Sequence[Recording], occasions: np.ndarray, speakers: np.ndarray, size: int) -> dict[str, list[int]]:
    """Every row, or else each speaker's sessions taken `size` at a time, with the first row of each."""
    if size == 1:
        return {each.id: [index] for index, each in enumerate(rows)}
    firsts: dict[int, list[int]] = {}
    for index in np.unique(occasions, return_index=True)[1].tolist():
        firsts.setdefault(speakers[index], []).append(index)
    return {
        f"{rows[own[0]].speaker}+model{start // size + 1}": own[start : start + size]
        for own in firsts.values()
        for start in range(0, len(own) - size + 1, size)
    }
