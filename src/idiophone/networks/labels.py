"""Phone-state labels for the recogniser, from pocketsphinx's forced alignments."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from idiophone.core.alignment import ARPABET, N_STATES
from idiophone.core.errors import InputError
from idiophone.core.files import atomic_path
from idiophone.core.parallel import n_threads
from idiophone.core.progress import track
from idiophone.core.recording import Recording
from idiophone.formats.audio import read_audio
from idiophone.phones.sphinx import SphinxAligner

SILENCE = N_STATES * len(ARPABET)
UNLABELLED = -1
_aligner = cache(SphinxAligner)


def _label_file(recording: Recording, folder: Path) -> Path:
    return folder / f"{hashlib.sha256(f'{recording.id} {recording.text}'.encode()).hexdigest()[:24]}.npy"


def _label(recording: Recording, folder: Path) -> None:
    try:
        alignment = _aligner().force(read_audio(recording), recording.text or "")
        states = alignment.frame_states()
        states[states < 0] = SILENCE
        for word, start, end in alignment.words:
            if word in _aligner().guessed_words:
                states[start:end] = UNLABELLED
    except InputError:
        states = np.zeros(0, np.int32)
    with atomic_path(_label_file(recording, folder)) as scratch:
        np.save(scratch, states.astype(np.int8))


def label_frames(recordings: Sequence[Recording], folder: Path) -> dict[str, np.ndarray]:
    """The (n_frames,) labels of each recording that aligns, by id. Finished ones are kept in `folder`."""
    _aligner()  # a missing extra must not pass for a failed alignment
    missing = [recording for recording in recordings if not _label_file(recording, folder).exists()]
    # Processes, since pocketsphinx holds the interpreter lock.
    with ProcessPoolExecutor(n_threads(), get_context("spawn")) as pool:
        list(track(pool.map(partial(_label, folder=folder), missing), "Aligning transcripts", len(missing)))
    labels = {recording.id: np.load(_label_file(recording, folder)) for recording in recordings}
    return {name: states for name, states in labels.items() if len(states)}
