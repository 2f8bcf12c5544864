"""The programs that idiophone is measured against. As a script, Resemblyzer doing what `score` or `compare` does.

python benchmarks/peers.py score MANIFEST TRIALS SCORES
python benchmarks/peers.py compare KNOWN QUESTIONED
"""

import csv
import sys
from pathlib import Path

import numpy as np


def resemblyzer():
    """A function from a path, or from samples and their rate, to an embedding, as Resemblyzer's documentation shows."""
    from resemblyzer import VoiceEncoder, preprocess_wav

    encoder = VoiceEncoder("cpu", verbose=False)
    return lambda *recording: encoder.embed_utterance(preprocess_wav(*recording))


def resemblyzer_scores(manifest: Path, pairs: list[list[str]]) -> np.ndarray:
    """Cosines, with each recording embedded once."""
    import soundfile

    embed, wanted, embeddings = resemblyzer(), {name for pair in pairs for name in pair}, {}
    for row in csv.DictReader(manifest.read_text().splitlines(), delimiter="\t"):
        if row["id"] in wanted:
            path = manifest.parent / row["path"]
            rate = soundfile.info(path).samplerate
            start, end = (round(float(row[key]) * rate) for key in ("start", "end"))
            # From the top, since GSM files cannot be sought in.
            samples = soundfile.read(path, end, dtype="float32")[0][start:]
            embeddings[row["id"]] = embed(samples, None if rate == 16_000 else rate)
    return np.array([embeddings[known] @ embeddings[questioned] for known, questioned in pairs])


def main(job: str, *paths: str) -> None:
    if job == "score":
        pairs = [line.split()[:2] for line in Path(paths[1]).read_text().splitlines()]
        scores = resemblyzer_scores(Path(paths[0]), pairs)
        Path(paths[2]).write_text(
            "".join(f"{a} {b} {score:.6f}\n" for (a, b), score in zip(pairs, scores, strict=True))
        )
    else:
        known, questioned = map(resemblyzer(), paths)
        print(known @ questioned)


if __name__ == "__main__":
    main(*sys.argv[1:])
