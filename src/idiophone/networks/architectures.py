"""The two networks. Both take (batch, 1, n_frames, 64) and are convolutions alone, so any length works."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from idiophone.features.spectrogram import BANK
from idiophone.networks.labels import SILENCE

Pair = tuple[int, int]  # frequency, time: the convolution kernels are fastest along their last axis


class Layer(nn.Module):
    """Convolution and batch normalisation. The weight is a matrix, as Muon requires."""

    def __init__(
        self, n_in: int, n_out: int, kernel: Pair, stride: Pair = (1, 1), *, dilation: int = 1, gain: float = 1.0
    ) -> None:
        super().__init__()
        self.shape, self.stride, self.dilation = (n_out, *kernel, n_in), stride, (1, dilation)
        self.padding = (kernel[0] // 2, kernel[1] // 2 * dilation)
        fan_in = n_in * kernel[0] * kernel[1]
        self.weight = nn.Parameter(torch.randn(n_out, fan_in) / fan_in**0.5)
        self.norm = nn.BatchNorm2d(n_out)
        nn.init.constant_(self.norm.weight, gain)

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight.view(self.shape).permute(0, 3, 1, 2)
        return self.norm(functional.conv2d(x, weight, None, self.stride, self.padding, self.dilation))


class Residual(nn.Module):
    def __init__(self, width: int, kernel: Pair, depth: int = 1, dilation: int = 1) -> None:
        super().__init__()
        first = [Layer(width, width, kernel), nn.ReLU(inplace=True)] if depth == 2 else []
        self.branch = nn.Sequential(*first, Layer(width, width, kernel, dilation=dilation, gain=0.4))

    def forward(self, x: Tensor) -> Tensor:
        return (self.branch(x) + x).relu_()


class FrequencyToChannels(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 3, 2, 1).flatten(2).unsqueeze(1).permute(0, 3, 1, 2)


def _rectified(n_in: int, n_out: int, kernel: Pair, stride: Pair = (1, 1)) -> nn.Module:
    return nn.Sequential(Layer(n_in, n_out, kernel, stride), nn.ReLU(inplace=True))


class PhoneNetwork(nn.Module):
    """Scores of each phone state and of silence, (batch, n_frames, 118). It runs once for every two frames."""

    def __init__(self, width: int = 192) -> None:
        super().__init__()
        self.body = nn.Sequential(
            _rectified(1, 32, (7, 5), (4, 2)),
            _rectified(32, 48, (3, 3), (2, 1)),
            FrequencyToChannels(),
            _rectified(48 * BANK.n_channels // 8, width, (1, 1)),
            *(Residual(width, (1, 3), dilation=dilation) for dilation in (1, 2, 3, 5, 2, 1)),
            nn.Conv2d(width, 2 * (SILENCE + 1), 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x.transpose(2, 3)).permute(0, 2, 3, 1).reshape(x.shape[0], -1, SILENCE + 1)


class VoiceNetwork(nn.Module):
    """A vector every 40 ms, (batch, n_frames / 4, n_features), whose plain mean is the speaker embedding.

    Nothing follows the mean, so a comparison of embeddings splits exactly into a part for each phone.
    """

    def __init__(self, n_features: int = 128) -> None:
        super().__init__()
        self.body = nn.Sequential(
            _rectified(1, 32, (5, 5), (2, 2)),
            Residual(32, (3, 3)),
            _rectified(32, 64, (3, 3), (2, 2)),
            Residual(64, (3, 3), depth=2),
            _rectified(64, 64, (3, 3), (2, 1)),
            Residual(64, (3, 3), depth=2),
            FrequencyToChannels(),
            _rectified(64 * BANK.n_channels // 8, 256, (1, 1)),
            Residual(256, (1, 3), dilation=2),
            _rectified(256, 1024, (1, 1)),
            nn.Conv2d(1024, n_features, 1),
        )
        self.n_features = n_features

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x.transpose(2, 3)).permute(0, 2, 3, 1).flatten(1, 2)
