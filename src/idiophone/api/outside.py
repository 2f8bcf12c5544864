"""A back end for other programs' embeddings and scores: cosine scoring, score normalisation, fusion and calibration."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from idiophone.api.inputs import inputs_of, read_recordings
from idiophone.api.score import ScoredTrials
from idiophone.backend.fusion import fit_scales
from idiophone.backend.normalisation import closest_moments
from idiophone.core.checks import checked
from idiophone.core.errors import InputError
from idiophone.core.files import PathLike, check_output_files
from idiophone.core.records import Recording
from idiophone.core.terminal import track
from idiophone.core.workers import thread_map
from idiophone.corpus.protocol import make_folds
from idiophone.io.embeddings import read_embeddings
from idiophone.io.text import located, some
from idiophone.io.trials import (
    Trials,
    clip_infinite,
    find_pairs,
    join_scores,
    match_ids,
    read_distinct_scores,
    read_enrolments,
    read_key,
    read_trials,
    trial_speakers,
    write_scores,
)
from idiophone.metrics.detection import elub_bounds
from idiophone.systems.base import batches
from idiophone.systems.compensation import unit_rows

N_CLOSEST = 200
N_SPLITS = 5  # of the key's speakers, for scoring its own trials
BATCH_VALUES = 2**22  # in one table of cosines or of gathered vectors


@checked
def cosine(
    embeddings: PathLike,
    trials: PathLike | Trials,
    output: PathLike | None = None,
    *,
    enrolments: PathLike | None = None,
    cohort: PathLike | None = None,
    n_closest: int = N_CLOSEST,
) -> ScoredTrials:
    """Score trials by the cosine of their embeddings, and write the scores to `output` if it is given.

    A model in `enrolments` is the mean of its recordings' unit vectors. `cohort` holds other speakers' embeddings:
    their mean is subtracted, and adaptive s-norm then uses the `n_closest` of them.
    """
    where = "the trials" if isinstance(trials, Trials) else trials
    check_output_files([output], [embeddings, enrolments, cohort, None if isinstance(trials, Trials) else trials])
    listed, own = trials if isinstance(trials, Trials) else read_trials(trials), read_embeddings(embeddings)
    vectors, others, warnings = unit_rows(own.vectors), None if cohort is None else read_embeddings(cohort), []
    if others is not None:
        if others.vectors.shape[1] != vectors.shape[1]:
            raise InputError(f"{cohort}: its embeddings are not of the same length as those in {embeddings}")
        impostors = unit_rows(others.vectors)
        mean = impostors.mean(axis=0)
        vectors, impostors = unit_rows(vectors - mean), unit_rows(impostors - mean)
    models = {} if enrolments is None else read_enrolments(enrolments)
    groups = [models.get(name, [name]) for name in listed.enrolment_ids]
    members = [name for group in groups for name in group]
    enrolled, tested = (_find_ids(ids, own.ids, embeddings, "embedding", where) for ids in (members, listed.test_ids))
    starts = np.cumsum([0, *map(len, groups[:-1])])
    known, questioned = unit_rows(np.add.reduceat(vectors[enrolled], starts)), vectors[tested]
    scores = np.empty(len(listed))
    for rows in batches(len(listed), BATCH_VALUES // vectors.shape[1] + 1):
        scores[rows] = np.vecdot(known[listed.enrolments[rows]], questioned[listed.tests[rows]])
    if others is not None:
        sides = (known, listed.enrolments, listed.enrolment_ids), (questioned, listed.tests, listed.test_ids)
        with located(cohort):
            normalised = [
                _standardised(scores, _cosine_moments(side, impostors, n_closest), places, ids)
                for side, places, ids in sides
            ]
        scores = np.mean(normalised, axis=0)
        if shared := sorted({*members, *listed.test_ids}.intersection(others.ids)):
            warnings.append(f"{cohort}: should hold only other speakers, but these are in the trials: {some(shared)}")
    return _written(output, ScoredTrials(listed, scores, {}, tuple(warnings)))


def _cosine_moments(vectors: np.ndarray, impostors: np.ndarray, n_closest: int) -> np.ndarray:
    """Compute (n_vectors, 2) the mean and 1 / deviation of each vector's highest cosines with the cohort."""
    parts = batches(len(vectors), BATCH_VALUES // len(impostors) + 1)
    found = thread_map(lambda rows: _moments(impostors @ vectors[rows].T, n_closest), parts)
    return np.concatenate(list(track(found, "Scoring the cohort", len(parts))))


@checked
def normalise(
    scores: PathLike,
    output: PathLike | None = None,
    *,
    z_norm: PathLike | None = None,
    t_norm: PathLike | None = None,
    n_closest: int = N_CLOSEST,
) -> ScoredTrials:
    """Standardise scores by a cohort's, and write them to `output` if it is given.

    `z_norm` is a file of each enrolment's scores against the cohort, and `t_norm` of the cohort's against each test.
    Both together give s-norm. Only each id's `n_closest` highest cohort scores count.
    """
    if z_norm is None and t_norm is None:
        raise InputError("normalising needs a cohort's scores: give --z-norm, --t-norm, or both for s-norm")
    check_output_files([output], [scores, z_norm, t_norm])
    trials, values = read_distinct_scores(scores)
    normalised, warnings = [], list(trials.warnings)
    for side, path in enumerate((z_norm, t_norm)):
        if path is None:
            continue
        (cohort, raw), (ids, places) = read_distinct_scores(path), trials.side(side)
        cohort_ids, owners = cohort.side(side)
        by_id = np.split(clip_infinite(raw)[np.argsort(owners)], np.cumsum(np.bincount(owners))[:-1])
        wanted = _find_ids(ids, cohort_ids, path, f"line whose {('first', 'second')[side]} field is the id", scores)
        moments = np.concatenate([_moments(by_id[place][:, None], n_closest) for place in wanted])
        with located(path):
            normalised.append(_standardised(values, moments, places, ids))
        warnings += cohort.warnings
    return _written(output, ScoredTrials(trials, np.mean(normalised, axis=0), {}, tuple(warnings)))


def _moments(cohort_scores: np.ndarray, n_closest: int) -> np.ndarray:
    """Compute (n_ids, 2) the mean and 1 / deviation of the highest of (n_cohort, n_ids) scores."""
    if n_closest < 2:
        raise InputError(f"normalising needs at least the 2 closest of the cohort, not {n_closest}")
    return closest_moments(cohort_scores[:, :, None], n_closest)


def _standardised(scores: np.ndarray, moments: np.ndarray, places: np.ndarray, ids: Sequence[str]) -> np.ndarray:
    """Standardise (n_trials,) scores by the (n_ids, 2) moments of the ids at their `places`."""
    if flat := [ids[place] for place in np.flatnonzero(moments[:, 1] == 0).tolist()]:
        raise InputError(f"normalising needs several different cohort scores for each id, unlike {some(flat)}")
    return (scores - moments[places, 0]) * moments[places, 1]


def _find_ids(wanted: Sequence[str], present: Sequence[str], path: PathLike, what: str, where: object) -> np.ndarray:
    """Return (n_wanted,) each id's index among those `present` in a file, which must have them all."""
    places = match_ids(wanted, present)
    if missing := dict.fromkeys(wanted[index] for index in np.flatnonzero(places < 0).tolist()):
        raise InputError(f"{path}: has no {what}, for {len(missing):,} of the ids in {where}: {some(missing)}")
    return places


@dataclass(frozen=True, eq=False)
class _LinearFusion:
    """LLR = offset + weights . scores, as a natural log."""

    weights: np.ndarray  # (n_systems,)
    offset: float
    bounds: tuple[float, float]

    @classmethod
    def fit(cls, table: np.ndarray, targets: np.ndarray, speakers: np.ndarray) -> Self:
        """Minimise Cllr on (n_trials, n_systems) scores, whose trials have (2, n_trials) speakers."""
        # The priors of `fit_scales` suit LLRs, so each system is first read as two normals with one variance.
        same, different = table[targets], table[~targets]
        variances = np.maximum((same.var(axis=0) + different.var(axis=0)) / 2, 1e-3 * table.var(axis=0))
        gains = (same.mean(axis=0) - different.mean(axis=0)) / np.where(variances > 0, variances, np.inf)
        middles, n_speakers = (same.mean(axis=0) + different.mean(axis=0)) / 2, len(np.unique(speakers[0, targets]))
        scales, offset = fit_scales((table - middles) * gains, targets, np.ones(len(targets)), n_speakers)
        weights, offset = scales * gains, offset - scales * gains @ middles
        return cls(weights, offset, elub_bounds(table @ weights + offset, targets))

    def __call__(self, table: np.ndarray) -> np.ndarray:
        """Fuse (n_trials, n_systems) scores into (2, n_trials) LLRs: bounded, and then unbounded."""
        llrs = table @ self.weights + self.offset
        return np.stack([llrs.clip(*self.bounds), llrs])


@checked
def fuse(
    scores: Sequence[PathLike],
    key: PathLike,
    output: PathLike | None = None,
    *,
    training: Sequence[PathLike] = (),
    manifest: PathLike | Sequence[Recording] | None = None,
    enrolments: PathLike | None = None,
    unbounded: bool = False,
) -> ScoredTrials:
    """Fuse and calibrate one or more systems' scores into natural-log likelihood ratios, by logistic regression.

    The fusion is fitted on the trials in `key`. Their scores are in `training`, a file for each system in the order of
    `scores`, or else in `scores` too. A trial that is itself in the key is fused without its two speakers, whom
    `manifest` and `enrolments` name as in `evaluate`. Unless `unbounded`, the ratios are held to what the key supports.
    """
    if not scores or len(training) not in (0, len(scores)):
        raise InputError("fusing needs one or more score files, and a training file for each of them or for none")
    recordings = None if manifest is None else read_recordings(manifest)[1]
    check_output_files([output], [*scores, *training, key, enrolments, *inputs_of(recordings or ())])
    trials, table = join_scores(read_distinct_scores(scores[0])[0], scores[0], scores)
    labelled, known = join_scores(read_key(key), key, training or scores, expect_others=not training)
    table, known, targets = clip_infinite(table), clip_infinite(known), np.asarray(labelled.targets)
    speakers, guessed = trial_speakers(labelled, key, recordings, enrolments)
    fusion, places = _LinearFusion.fit(known, targets, speakers), find_pairs(trials, labelled)
    llrs, warnings = fusion(table), [*trials.warnings, *labelled.warnings]
    if (in_key := places >= 0).any():
        llrs[:, in_key] = _cross_validated(known, targets, speakers, key)[:, places[in_key]]
        if training and not np.allclose(table[in_key], known[places[in_key]]):
            raise InputError(f"the training files and the score files give different scores to pairs in {key}")
        warnings += guessed
    seen = [np.isin(trials.side(side)[0], labelled.side(side)[0])[trials.side(side)[1]] for side in (0, 1)]
    if n_seen := int(((seen[0] | seen[1]) & ~in_key).sum()):
        warnings.append(f"{n_seen:,} trials that are not in {key} share an id with it, which flatters their ratios.")
    warnings += [
        f"{path}: its scores are lower for targets, so they are read as distances."
        for path, weight in zip(scores, fusion.weights, strict=True)
        if weight < 0
    ]
    n_bounded = 0 if unbounded else int((llrs[0] != llrs[1]).sum())
    return _written(output, ScoredTrials(trials, llrs[int(unbounded)], {}, tuple(dict.fromkeys(warnings)), n_bounded))


def _cross_validated(table: np.ndarray, targets: np.ndarray, speakers: np.ndarray, key: PathLike) -> np.ndarray:
    """Fuse each of the key's trials by a fusion that met neither of its speakers: (2, n_trials)."""
    order = dict.fromkeys([*np.unique(speakers[0, targets]).tolist(), *np.unique(speakers).tolist()])
    try:
        folds = make_folds(speakers, {speaker: place % N_SPLITS for place, speaker in enumerate(order)}, targets)
    except InputError:
        raise InputError(
            f"{key}: has too few speakers to fuse each of its trials without that trial's two; "
            "use a larger key, or fit on other trials with --training"
        ) from None
    llrs = np.empty((2, len(targets)))
    for fold in track(folds, "Fusing", len(folds)):
        fusion = _LinearFusion.fit(table[fold.training], targets[fold.training], speakers[:, fold.training])
        llrs[:, fold.scored] = fusion(table[fold.scored])
    return llrs


def _written(output: PathLike | None, result: ScoredTrials) -> ScoredTrials:
    if output is not None:
        write_scores(output, result.trials, result.scores)
    return result
