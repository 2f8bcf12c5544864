import numpy as np
import pytest

from idiophone.phones.viterbi import Search


def plain_viterbi(scores, stays, entries):
    n_states = scores.shape[1]
    firsts, lasts = np.arange(0, n_states, 3), np.array([*range(2, n_states, 3), n_states - 1])
    moves = np.full((n_states, n_states), -np.inf)
    moves[np.ix_(lasts, firsts)] = entries
    for state in range(n_states):
        moves[state, state] = max(moves[state, state], stays[state])
        if state not in lasts:
            moves[state, state + 1] = 0
    best, sources = np.where(np.arange(n_states) == n_states - 1, 0, -np.inf), []
    for frame in scores:
        sources.append((best[:, None] + moves).argmax(axis=0))
        best = (best[:, None] + moves).max(axis=0) + frame
    path = [lasts[best[lasts].argmax()]]
    for source in sources[:0:-1]:
        path.append(source[path[-1]])
    return path[::-1]


@pytest.mark.parametrize(("n_phones", "n_frames"), [(1, 1), (2, 2), (3, 50), (39, 400)])
def test_search_equals_viterbi_over_the_full_transition_matrix(n_phones, n_frames):
    rng = np.random.default_rng(n_frames)
    scores = rng.normal(0, 3, (n_frames, 3 * n_phones + 1)).astype(np.float32)
    stays, entries = rng.normal(size=scores.shape[1]), rng.normal(-2, 1, (n_phones + 1, n_phones + 1))
    search = Search(stays, entries)
    for block in np.array_split(scores, 3):
        search.feed(block)
    assert search.best_states().tolist() == plain_viterbi(scores, stays, entries)
