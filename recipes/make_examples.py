"""Make the clips in examples/ with Piper voices. Needs `pip install piper-tts huggingface_hub`."""

from pathlib import Path

import av
import numpy as np
from huggingface_hub import hf_hub_download
from piper import PiperVoice

FOLDER = Path(__file__).resolve().parents[1] / "examples"
CODECS = {".wav": "pcm_s16le", ".m4a": "aac", ".opus": "libopus"}
FIRST = (
    "I left the blue umbrella on the morning train, somewhere between the harbour and the old market. "
    "If anyone hands it in, please ring me at the shop, and I shall come and fetch it on Thursday."
)
SECOND = (
    "Nobody in our village could remember a colder January. The pond froze over, the buses stopped running, "
    "and my young neighbour enjoyed a whole week of sledging down the garden path."
)
CLIPS = {
    "en/en_US/ljspeech/medium/en_US-ljspeech-medium": {"known.wav": FIRST, "questioned.m4a": SECOND},
    "en/en_GB/cori/high/en_GB-cori-high": {"cori-1.opus": FIRST, "cori-2.opus": SECOND},
    "en/en_US/john/medium/en_US-john-medium": {"john-1.opus": FIRST, "john-2.opus": SECOND},
}


def write(path: Path, samples: np.ndarray, rate: int) -> None:
    frame = av.AudioFrame.from_ndarray(0.8 * samples[None], "flt", "mono")
    frame.sample_rate = rate
    with av.open(str(path), "w") as container:
        stream = container.add_stream(CODECS[path.suffix], 16_000, layout="mono", bit_rate=32_000)
        container.mux(stream.encode(frame) + stream.encode(None))


for name, clips in CLIPS.items():
    voice = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", name + end) for end in (".onnx", ".onnx.json")))
    for file, text in clips.items():
        sentences = [np.pad(chunk.audio_float_array, 3000) for chunk in voice.synthesize(text)]
        write(FOLDER / file, np.concatenate(sentences).astype(np.float32), voice.config.sample_rate)
