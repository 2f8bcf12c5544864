"""Training the speaker embedding, by additive-margin softmax (Wang et al. 2018)."""

import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from idiophone.features.spectrogram import N_NARROW_CHANNELS
from idiophone.networks.architectures import VoiceNetwork
from idiophone.networks.examples import Examples
from idiophone.networks.fitting import Schedule, crops, export, fit

BATCH, CROP_FRAMES = 80, 200
SCALE, MARGIN, MARGIN_STEPS = 30.0, 0.2, 2000
NARROWED_SHARE = 0.15  # of wide-band examples, since one meets a telephone recording in the narrow band


class _Classifier(nn.Module):
    def __init__(self, n_classes: int) -> None:
        super().__init__()
        self.network = VoiceNetwork()
        self.centre = nn.BatchNorm1d(self.network.n_features, affine=False)
        self.speakers = nn.Parameter(0.1 * torch.randn(n_classes, self.network.n_features))

    def forward(self, inputs: Tensor, speech: Tensor, classes: Tensor, margin: float) -> Tensor:
        vectors = self.network(inputs[:, None]).float()
        with torch.autocast("cpu", enabled=False):
            weights = speech.view(*vectors.shape[:2], -1).mean(dim=2, keepdim=True) + 1e-3
            embeddings = self.centre((vectors * weights).sum(dim=1) / weights.sum(dim=1))
            cosines = functional.normalize(embeddings) @ functional.normalize(self.speakers).T
            margins = margin * functional.one_hot(classes, len(self.speakers))
            return functional.cross_entropy(SCALE * (cosines - margins), classes)


def train_voice_network(examples: Examples, heard: Iterable[str], schedule: Schedule, checkpoint: Path) -> bytes:
    """The ONNX file of an embedding. It lists the `heard` sessions, so that no calibration is fitted on them."""
    torch.manual_seed(0)
    classifier = _Classifier(int(examples.classes.max()) + 1)

    def loss_at(step: int, rng: np.random.Generator) -> Tensor:
        rows = rng.integers(0, len(examples.inputs), BATCH)
        inputs, speech = crops(examples, rows, CROP_FRAMES, rng)
        inputs[examples.telephone[rows] | (rng.random(BATCH) < NARROWED_SHARE), :, N_NARROW_CHANNELS:] = 0
        batch = map(torch.from_numpy, (inputs, speech.astype(np.float32), examples.classes[rows]))
        return classifier(*batch, MARGIN * min(1, step / MARGIN_STEPS))

    fit(classifier, loss_at, schedule, checkpoint)
    return export(classifier.network, {"heard": json.dumps(sorted(heard))})
