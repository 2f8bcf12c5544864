"""The phone recogniser, which is also the VAD: a small network, then a Viterbi search over a phone bigram."""

import json
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from idiophone.core.network import Network
from idiophone.core.records import N_STATES, Alignment
from idiophone.core.workers import thread_map
from idiophone.features.fbank import network_blocks

CONTEXT_FRAMES = 64  # the most that a network may see either side of a frame
PRIOR_WEIGHT = 0.3
BIGRAM_WEIGHT = 1.0
SILENCE_WEIGHT = 8.0
MIN_CONFIDENCE, MIN_CONFIDENCE_KNOWING_MUSIC = 0.05, -0.3
CONFIDENCE_REACH = 600  # frames either side

IMPOSSIBLE = np.float32(-1e30)
BATCH_FRAMES = 6000  # searched as one batch, as soon as so many wait
CHECK_FRAMES = 8  # between tests of whether two searches have merged
MERGED_NATS = 2e-4  # what float32 rounding leaves between them


class Recogniser:
    """Finds phones and their states without a transcript.

    The network maps (1, 1, n_frames, 64) to (1, n_frames, n_states). One with a stride may give up to 3 frames more,
    which are ignored. Its metadata holds the inventory, the states' priors and durations, and the bigram.

    Tokens are dropped where the network is unsure, as it is in music. One that was trained to take real music for
    silence says `knows_music` there, and may be far less sure, so noisy and halting speech is kept.
    """

    def __init__(self, network: Network) -> None:
        self.network = network

    @cached_property
    def _loop(self) -> dict[str, list]:
        return json.loads(self.network.metadata["phone_loop"])

    @property
    def inventory(self) -> tuple[str, ...]:
        return tuple(self._loop["inventory"])

    @cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The log scores for a frame in each state, for staying in it, and for entering each phone after each other."""
        priors, stays, bigram = (np.array(self._loop[name]) for name in ("log_priors", "log_stays", "log_bigram"))
        # Every frame pays for leaving its state, and one that stays is paid back.
        leaves = np.log1p(-np.exp(stays))
        return (leaves - PRIOR_WEIGHT * priors).astype(np.float32), stays - leaves, BIGRAM_WEIGHT * bigram

    def align(self, energies: np.ndarray) -> Alignment:
        """Find the phones in a `spectrogram`, (n_frames, 64). Silence, noise and music get none."""
        offsets, stays, entries = self._tables
        search, confidence = Search(stays, entries), [np.zeros(0, np.float32)]
        blocks = network_blocks(energies, "wide", CONTEXT_FRAMES)
        for scores in thread_map(lambda block: self.network(block[0][None, None])[0, block[1]], blocks):
            # A softmax would shift all of a frame's scores alike, and change no path.
            search.feed(scores + offsets)
            confidence.append(_confidence(scores))
        least = MIN_CONFIDENCE_KNOWING_MUSIC if "knows_music" in self.network.metadata else MIN_CONFIDENCE
        return _without_music(_tokens(search.best_states(), self.inventory), np.concatenate(confidence), least)


def _confidence(scores: np.ndarray) -> np.ndarray:
    """Compute (n_frames,): the probability of the likeliest state, less a multiple of that of silence."""
    odds = np.ascontiguousarray(scores.T, np.float32)
    odds = np.exp(odds - odds.max(axis=0))
    return (1 - SILENCE_WEIGHT * odds[-1]) / odds.sum(axis=0)


def _without_music(alignment: Alignment, confidence: np.ndarray, least: float) -> Alignment:
    """Drop the tokens around which the network's mean confidence is under `least`, as it is in some music."""
    totals = np.concatenate([[0], confidence.cumsum(dtype=np.float64)])
    starts, ends = alignment.bounds[:, 0], alignment.bounds[:, -1]
    margins = np.concatenate([[0], (totals[ends] - totals[starts] - least * (ends - starts)).cumsum()])
    first, last = np.searchsorted(starts, starts - CONFIDENCE_REACH), np.searchsorted(starts, starts + CONFIDENCE_REACH)
    kept = margins[last] > margins[first]
    return replace(alignment, phones=alignment.phones[kept], bounds=alignment.bounds[kept])


def _tokens(states: np.ndarray, inventory: tuple[str, ...]) -> Alignment:
    """Collect the tokens of a (n_frames,) path on which every phone visits its three states."""
    starts = np.flatnonzero(np.diff(states, prepend=-1))
    edges = np.append(starts, len(states)).astype(np.int32)
    firsts = np.flatnonzero((states[starts] % N_STATES == 0) & (states[starts] < N_STATES * len(inventory)))
    bounds = edges[firsts[:, None] + np.arange(N_STATES + 1)]
    return Alignment(inventory, states[starts[firsts]] // N_STATES, bounds, len(states))


class Search:
    """A Viterbi search through a loop of three-state phones, from silence to the end of a phone or a silence.

    State 3p + s is state s of phone p, and the last state is silence. A unit is a phone, or silence as the last unit.
    `stays` (n_states,) scores a frame that keeps its state, and `entries` (n_units, n_units) a move from the end of
    one unit to the start of the next. Inside, states are in rows: silence, all first states, all second, all third.

    One frame at a time would be slow in NumPy. So the frames are cut into chunks, which are searched side by side from
    a flat start. Each is then searched again from the end of the one before, but only until its path scores differ
    from the earlier ones by a constant, for from there on every choice is the same. The result is exact.
    """

    def __init__(self, stays: np.ndarray, entries: np.ndarray) -> None:
        self._n_phones = n_phones = len(entries) - 1
        self._states = np.append(len(stays) - 1, np.arange(len(stays) - 1).reshape(n_phones, N_STATES).T)  # by row
        self._end_rows = np.append(np.arange(len(stays) - n_phones, len(stays)), 0)  # by unit
        # Every frame is paid for staying, and entering a unit takes that back once for each of its states.
        self._stays = stays.astype(np.float32)
        self._entries = (entries - np.add.reduceat(stays, np.arange(0, len(stays), N_STATES))).astype(np.float32)
        self._paths = np.where(np.arange(len(stays)) == 0, np.float32(0), IMPOSSIBLE)
        self._waiting: list[np.ndarray] = []
        self._trails: list[tuple[np.ndarray, bytes]] = []

    def feed(self, scores: np.ndarray) -> None:
        """Take the next frames' (n_frames, n_states) scores."""
        self._waiting.append(scores)
        if sum(map(len, self._waiting)) >= BATCH_FRAMES:
            self._search_waiting()

    def _search_waiting(self) -> None:
        waiting, self._waiting = self._waiting, []
        if not (n_frames := sum(map(len, waiting))):
            return
        length = CHECK_FRAMES * math.ceil(math.sqrt(2 * n_frames) / CHECK_FRAMES)  # balances calls against redone work
        n_chunks, n_states = math.ceil(n_frames / length), len(self._states)
        silence = np.full((n_chunks * length - n_frames, n_states), -100, np.float32)
        silence[:, -1] = 0
        scores = np.concatenate([*waiting, silence], dtype=np.float32)
        scores += self._stays
        paths, entered = self._search_chunks(scores.reshape(n_chunks, length, n_states).transpose(1, 2, 0))
        self._paths = paths[(n_frames - 1) % length + 1, :, -1].copy()
        ends = paths[:-1].take(self._end_rows, axis=1).transpose(2, 0, 1).reshape(-1, len(self._end_rows))
        self._trails.append((ends[:n_frames], entered.transpose(1, 2, 0).reshape(n_states, -1)[:, :n_frames].tobytes()))

    def _search_chunks(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Search chunks of (length, n_states, n_chunks) `scores`, each following on from the one before.

        Returns each row's best path score before each frame and after the last, (length + 1, n_states, n_chunks),
        and whether that path came from another state, (length, n_states, n_chunks).
        """
        length, n_states, n_chunks = scores.shape
        scores = np.ascontiguousarray(scores).take(self._states, axis=1)
        paths, entered = np.zeros((length + 1, n_states, n_chunks), np.float32), np.empty(scores.shape, bool)
        arrivals = self._arrivals(n_chunks)
        paths[0, :, 0] = self._paths
        for repeat in range(n_chunks):  # each settles at least one more chunk, and two nearly always settle them all
            for end in range(CHECK_FRAMES, length + 1, CHECK_FRAMES):
                earlier = paths[end].copy()
                for frame in range(end - CHECK_FRAMES, end):
                    arriving = arrivals(paths[frame])
                    np.greater(arriving, paths[frame], out=entered[frame])
                    np.add(np.maximum(arriving, paths[frame], out=arriving), scores[frame], out=paths[frame + 1])
                paths[end] -= paths[end].max(axis=0)  # which also keeps float32 precise over hours
                if repeat and np.abs(paths[end] - earlier).max() < MERGED_NATS:
                    return paths, entered
            paths[0, :, 1:] = paths[-1, :, :-1]
        return paths, entered

    def _arrivals(self, n_chunks: int) -> Callable[[np.ndarray], np.ndarray]:
        """Make the function from (n_states, n_chunks) path scores to each row's best score from another state."""
        n_units, end_rows = len(self._entries), np.tile(self._end_rows, 2)
        # Diagonal k holds the move into each row r of the first n_units from unit (r + k) % n_units. Taking the moves
        # by diagonals makes every operand one long run of memory.
        rows, ends_twice = np.arange(n_units), np.empty((2 * n_units, n_chunks), np.float32)
        ends = sliding_window_view(ends_twice.ravel(), n_units * n_chunks)[: n_units * n_chunks : n_chunks]
        moves = self._entries[(rows[:, None] + rows) % n_units, rows - 1].repeat(n_chunks, axis=1)
        moved, arriving = np.empty_like(moves), np.empty((len(self._states), n_chunks), np.float32)

        def arrivals(paths: np.ndarray) -> np.ndarray:
            paths.take(end_rows, axis=0, out=ends_twice, mode="clip")
            np.maximum.reduce(np.add(ends, moves, out=moved), axis=0, out=arriving[:n_units].ravel())
            arriving[n_units:] = paths[1 : -self._n_phones]
            return arriving

        return arrivals

    def best_states(self) -> np.ndarray:
        """Trace back the (n_frames,) states of all that has been fed."""
        self._search_waiting()
        end_rows, entries_to = self._end_rows.tolist(), list(self._entries.T.copy())
        row, rows, lengths = end_rows[self._paths[end_rows].argmax()], [], []
        for ends, entered in reversed(self._trails):
            end = n_frames = len(ends)
            while end:
                # `entered` is (n_states, n_frames) as bytes, so a visit starts at the last 1 in its row.
                start = entered.rfind(1, row * n_frames, row * n_frames + end) - row * n_frames
                rows.append(row)
                lengths.append(end - max(start, 0))
                if start < 0:  # the visit began in an earlier batch
                    break
                if row > self._n_phones:
                    row -= self._n_phones
                else:
                    row = end_rows[(ends[start] + entries_to[row - 1]).argmax()]
                end = start
        return self._states[rows[::-1]].astype(np.int32).repeat(lengths[::-1])
