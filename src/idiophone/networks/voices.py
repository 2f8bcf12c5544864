"""Training the speaker embedding, by additive-margin softmax (Wang et al. 2018)."""

import json
from collections.abc import Iterable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from idiophone.features.spectrogram import BANK, N_NARROW_CHANNELS
from idiophone.networks.architectures import VoiceNetwork
from idiophone.networks.examples import VoiceExamples
from idiophone.networks.fitting import Schedule, crops, export, fit, with_blanks
from idiophone.networks.surroundings import Surroundings, network_inputs

BATCH, CROP_FRAMES = 80, 200
SCALE, MARGIN = 30.0, 0.2
MARGIN_SHARE = 0.25  # of the steps, over which the margin grows
NARROWED_SHARE = 0.15  # of wide-band examples, since one meets a telephone recording in the narrow band


class _Classifier(nn.Module):
    def __init__(self, n_classes: int) -> None:
        super().__init__()
        self.network = VoiceNetwork()
        self.centre = nn.BatchNorm1d(self.network.n_features, affine=False)
        self.speakers = nn.Parameter(0.1 * torch.randn(n_classes, self.network.n_features))

    def loss(self, embeddings: Tensor, classes: Tensor, margin: float) -> Tensor:
        cosines = functional.normalize(self.centre(embeddings)) @ functional.normalize(self.speakers).T
        margins = margin * functional.one_hot(classes, len(self.speakers))
        return functional.cross_entropy(SCALE * (cosines - margins), classes)


def _pooled(vectors: Tensor, speech: Tensor) -> Tensor:
    """(n, n_features) means of (n, n_steps, n_features) over the (n, n_frames) frames of speech."""
    weights = speech.float().view(*vectors.shape[:2], -1).mean(dim=2, keepdim=True) + 1e-3
    return (vectors.float() * weights).sum(dim=1) / weights.sum(dim=1)


def train_voice_network(
    examples: VoiceExamples, surroundings: Surroundings, heard: Iterable[str], schedule: Schedule, checkpoint: Path
) -> bytes:
    """The ONNX file of an embedding. It lists the `heard` sessions, so that no calibration is fitted on them."""
    torch.manual_seed(0)
    classifier = _Classifier(int(examples.classes.max()) + 1)
    tables = [torch.from_numpy(each) for each in examples]
    low_channels = torch.arange(BANK.n_channels) < N_NARROW_CHANNELS

    def loss_at(step: int) -> Tensor:
        rows = torch.randint(len(examples.samples), (BATCH,))
        samples, speech, classes, telephone = (table[rows] for table in tables)
        inputs, speech = crops([network_inputs(surroundings.around(samples.float())), speech], CROP_FRAMES)
        wide = ~telephone & (torch.rand(BATCH) >= NARROWED_SHARE)
        with schedule.precision():
            vectors = classifier.network(with_blanks(inputs * (low_channels | wide[:, None, None]))[:, None])
        margin = MARGIN * min(1, step / (MARGIN_SHARE * schedule.n_steps))
        return classifier.loss(_pooled(vectors, speech), classes, margin)

    fit(classifier, loss_at, schedule, checkpoint)
    return export(classifier.network, {"heard": json.dumps(sorted(heard))})
