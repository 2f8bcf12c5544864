"""Which phone, and which of its three states, each frame belongs to."""

from dataclasses import dataclass, replace

import numpy as np

N_STATES = 3
ARPABET = tuple(
    "AA AE AH AO AW AY B CH D DH EH ER EY F G HH IH IY JH K L M N NG OW OY P R S SH T TH UH UW V W Y Z ZH".split()  # noqa: SIM905
)


@dataclass(frozen=True, eq=False)
class Alignment:
    """Phone tokens in time order, never overlapping. A frame in no token is not speech.

    State s of token i is frames `bounds[i, s]` up to `bounds[i, s + 1]`. Every token has a frame, but a token of
    under three frames has empty states.
    """

    inventory: tuple[str, ...]
    phones: np.ndarray  # (n_tokens,) int32, index into the inventory
    bounds: np.ndarray  # (n_tokens, 4) int32
    n_frames: int
    words: tuple[tuple[str, int, int], ...] = ()  # word, first frame, end frame; empty when no words are known

    @property
    def lengths(self) -> np.ndarray:
        """(n_tokens,) frames in each token."""
        return self.bounds[:, -1] - self.bounds[:, 0]

    @property
    def n_speech_frames(self) -> int:
        return int(self.lengths.sum())

    def speech_frames(self) -> tuple[np.ndarray, np.ndarray]:
        """The index of every speech frame, and the index of its token: both (n_speech_frames,)."""
        lengths = self.lengths
        tokens = np.repeat(np.arange(len(lengths)), lengths)
        return np.arange(len(tokens)) + (self.bounds[:, 0] - lengths.cumsum() + lengths)[tokens], tokens

    def frame_states(self) -> np.ndarray:
        """(n_frames,) 3 * phone + state, or -1 outside speech."""
        frames, tokens = self.speech_frames()
        states = np.full(self.n_frames, -1, np.int32)
        states[frames] = N_STATES * self.phones[tokens] + (frames[:, None] >= self.bounds[tokens, 1:-1]).sum(axis=1)
        return states

    def cut(self, start: int, end: int) -> "Alignment":
        """The tokens and words that lie wholly within frames `start` up to `end`, counted from `start`."""
        end = min(end, self.n_frames)
        kept = (self.bounds[:, 0] >= start) & (self.bounds[:, -1] <= end)
        words = tuple((word, a - start, b - start) for word, a, b in self.words if a >= start and b <= end)
        bounds = (self.bounds[kept] - start).astype(np.int32)
        return replace(self, phones=self.phones[kept], bounds=bounds, n_frames=end - start, words=words)
