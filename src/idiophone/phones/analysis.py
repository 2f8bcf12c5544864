"""All that is worked out once for a recording, whatever it is then compared with."""

from dataclasses import dataclass

import numpy as np

from idiophone.core.alignment import Alignment
from idiophone.core.errors import InputError
from idiophone.core.frames import to_seconds
from idiophone.core.recording import Audio, Span
from idiophone.features.quality import Quality, measure_quality
from idiophone.features.spectrogram import spectrogram
from idiophone.phones.recogniser import Recogniser

LEAST_SPEECH_SECONDS = 0.7


class TooLittleSpeech(InputError):
    """A recording is silence, noise or music, or has only a moment of speech."""


@dataclass(frozen=True, eq=False)
class Analysis:
    name: str
    energies: np.ndarray  # (n_frames, 64)
    alignment: Alignment
    quality: Quality
    spans: tuple[Span, ...] = ()
    samples: np.ndarray | None = None  # kept only for the systems that make features of their own
    one_talker: bool = False  # the user vouches for this
    speaker: str | None = None  # these two are what a corpus says of the recording
    channel_type: str | None = None


def analyse(audio: Audio, phones: Recogniser | Alignment, *, keep_samples: bool = False) -> Analysis:
    """The spectrogram, phones and quality of a recording. `phones` finds its alignment, or is that alignment."""
    energies = spectrogram(audio.samples)
    alignment = phones.align(energies) if isinstance(phones, Recogniser) else phones.cut(0, len(energies))
    seconds = to_seconds(alignment.n_speech_frames) if energies.any() else 0.0
    if seconds < LEAST_SPEECH_SECONDS:
        raise TooLittleSpeech(
            f"{audio.name}: too little speech: found {seconds:.2f} s in {audio.seconds:.1f} s of sound, "
            f"and at least {LEAST_SPEECH_SECONDS} s is needed"
        )
    quality = measure_quality(audio, energies, alignment.speech_frames()[0])
    samples = audio.samples if keep_samples else None
    return Analysis(audio.name, energies, alignment, quality, audio.spans, samples, audio.one_talker)
