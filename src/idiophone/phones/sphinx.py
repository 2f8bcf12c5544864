"""Phone states forced on a transcript by pocketsphinx."""

import re
from typing import Any

import numpy as np

from idiophone.core.alignment import ARPABET, N_STATES, Alignment
from idiophone.core.errors import InputError, import_extra
from idiophone.core.frames import SAMPLE_RATE
from idiophone.core.recording import Audio

# A rough reading of a word that the dictionary lacks: enough to hold its place while the rest is aligned.
_SPELLING = {
    **{"tion": "SH AH N", "ch": "CH", "sh": "SH", "th": "TH", "ph": "F", "ng": "NG", "ck": "K", "qu": "K W"},
    **{"ee": "IY", "ea": "IY", "oo": "UW", "ou": "AW", "ai": "EY", "ay": "EY", "oi": "OY", "er": "ER", "ur": "ER"},
    **{"a": "AE", "e": "EH", "i": "IH", "o": "AA", "u": "AH", "y": "IY", "c": "K", "h": "HH", "j": "JH", "q": "K"},
    **{"x": "K S"},
    **{letter: letter.upper() for letter in "bdfgklmnprstvwz"},
}


def _guess_phones(word: str) -> str:
    letters = re.sub(r"([^aeiou])\1", r"\1", re.sub(r"(?<=..[^aeiou])e$", "", word))
    return " ".join(_SPELLING[part] for part in re.findall("|".join(_SPELLING), letters)) or "AH"


class SphinxAligner:
    """One pocketsphinx decoder. It is not safe to share between threads."""

    def __init__(self) -> None:
        pocketsphinx = import_extra("pocketsphinx", "sphinx")
        # With bestpath on, the second pass is given word times that it often cannot meet.
        self._decoder = pocketsphinx.Decoder(lm=None, bestpath=False, samprate=SAMPLE_RATE, loglevel="FATAL")
        self.guessed_words: set[str] = set()

    def force(self, audio: Audio, text: str) -> Alignment:
        """Align the words of `text`. A word missing from the dictionary is guessed, and joins `guessed_words`."""
        words = re.findall(r"\w+(?:'\w+)*", text.lower())
        for word in words:
            if self._decoder.lookup_word(word) is None:
                self._decoder.add_word(word, _guess_phones(word), False)
                self.guessed_words.add(word)
        pcm = (audio.samples * (30_000 / max(np.abs(audio.samples).max(), 1e-9))).astype(np.int16).tobytes()
        try:
            self._decoder.set_align_text(" ".join(words))
            self._decode(pcm)
            self._decoder.set_alignment()
            self._decode(pcm)
        except RuntimeError as error:
            raise InputError(f"{audio.name}: the transcript does not fit the audio") from error
        return _convert(self._decoder.get_alignment())

    def _decode(self, pcm: bytes) -> None:
        self._decoder.reinit_feat()  # or its noise estimate carries over from the recording before
        self._decoder.start_utt()
        self._decoder.process_raw(pcm, full_utt=True)
        self._decoder.end_utt()


def _convert(found: Any) -> Alignment:
    names = [phone.name for phone in found.phones()]
    states = np.array([(state.start, state.start + state.duration) for state in found.states()], np.int32)
    bounds = np.column_stack([states[:, 0].reshape(-1, N_STATES), states[N_STATES - 1 :: N_STATES, 1]])
    spoken = [index for index, name in enumerate(names) if name in ARPABET]
    words = tuple(
        (re.sub(r"\(\d+\)$", "", word.name), word.start, word.start + word.duration)
        for word in found.words()
        if word.name[0] not in "<["
    )
    phones = np.array([ARPABET.index(names[index]) for index in spoken], np.int32)
    return Alignment(ARPABET, phones, bounds[spoken], int(states[-1, 1]), words)
