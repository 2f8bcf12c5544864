"""The networks. All take (batch, 1, n_frames, 64) and are convolutions alone, so any length works and 8 bits suit them.

A speaker network gives (batch, n_frames / 4, 128): a vector every 40 ms, whose plain mean is the embedding. Nothing
follows the mean, so recordings add, and a comparison splits exactly into a part for each phone.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from idiophone.systems.encoder import N_FEATURES
from networks.labels import SILENCE

Pair = tuple[int, int]  # frequency, time: the convolution kernels are fastest along their last axis


class Layer(nn.Module):
    """Convolution and batch normalisation. The weight is a matrix, as Muon requires."""

    def __init__(
        self,
        n_in: int,
        n_out: int,
        kernel: Pair = (1, 1),
        stride: Pair = (1, 1),
        *,
        dilation: int = 1,
        groups: int = 1,
        gain: float = 1.0,
    ) -> None:
        super().__init__()
        self.shape = (n_out, *kernel, n_in // groups)
        self.settings = stride, (kernel[0] // 2, kernel[1] // 2 * dilation), (1, dilation), groups
        fan_in = n_in // groups * kernel[0] * kernel[1]
        self.weight = nn.Parameter(torch.randn(n_out, fan_in) / fan_in**0.5)
        self.norm = nn.BatchNorm2d(n_out)
        nn.init.constant_(self.norm.weight, gain)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(functional.conv2d(x, self.weight.view(self.shape).permute(0, 3, 1, 2), None, *self.settings))


def _rectified(*shape: int | Pair, **options: int) -> nn.Module:
    return nn.Sequential(Layer(*shape, **options), nn.ReLU(inplace=True))


class Residual(nn.Sequential):
    """Adds its layers' output to their input, and rectifies the sum."""

    def forward(self, x: Tensor) -> Tensor:
        return (super().forward(x) + x).relu_()


def _residual(width: int, kernel: Pair, depth: int = 1, dilation: int = 1) -> nn.Module:
    first = [_rectified(width, width, kernel) for _ in range(depth - 1)]
    return Residual(*first, Layer(width, width, kernel, dilation=dilation, gain=0.4))


class Regroup(nn.Module):
    """Moves values between the frequency axis and the channels, leaving `n_bins` on the first."""

    def __init__(self, n_bins: int, n_channels: int) -> None:
        super().__init__()
        self.shape = n_bins, n_channels

    def forward(self, x: Tensor) -> Tensor:
        steps = x.permute(0, 3, 2, 1).reshape(x.shape[0], -1, *self.shape)
        return steps.transpose(1, 2).contiguous().permute(0, 3, 1, 2)


class Aggregate(nn.ModuleList):
    """Runs its stages in turn, and joins the channels of all their outputs."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x := stage(x) for stage in self], dim=1)


class FrameNetwork(nn.Sequential):
    """Layers that end in one frequency bin, read out as (batch, n_steps, n_outputs)."""

    def __init__(self, *layers: nn.Module, n_outputs: int = N_FEATURES) -> None:
        super().__init__(*layers)
        self.n_outputs = n_outputs

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.transpose(2, 3)).permute(0, 2, 3, 1).reshape(x.shape[0], -1, self.n_outputs)


def _head(n_in: int, width: int = 1024) -> list[nn.Module]:
    return [_rectified(n_in, width), nn.Conv2d(width, N_FEATURES, 1)]


def _stem() -> list[nn.Module]:
    """To 64 channels of 16 bins, every 40 ms."""
    return [_rectified(1, 32, (5, 5), (2, 2)), _residual(32, (3, 3)), _rectified(32, 64, (3, 3), (2, 2))]


def resnet() -> FrameNetwork:
    """A thin ResNet over time and frequency."""
    return FrameNetwork(
        *_stem(),
        _residual(64, (3, 3), depth=2),
        _rectified(64, 64, (3, 3), (2, 1)),
        _residual(64, (3, 3), depth=2),
        Regroup(1, 512),
        _rectified(512, 256),
        _residual(256, (1, 3), dilation=2),
        *_head(256),
    )


def next_tdnn(width: int = 256) -> FrameNetwork:
    """After NeXt-TDNN (Heo et al. 2024): over time alone, a depthwise mixer and a feed-forward block in turn."""

    def block(span: int) -> nn.Module:
        mixer = Layer(width, width), _rectified(width, width, (1, span), groups=width), Layer(width, width, gain=0.4)
        return nn.Sequential(
            Residual(*mixer), Residual(_rectified(width, 3 * width), Layer(3 * width, width, gain=0.4))
        )

    return FrameNetwork(
        Regroup(1, 64),
        _rectified(64, width, (1, 5), (1, 2)),
        _rectified(width, width, (1, 3), (1, 2)),
        Aggregate(nn.Sequential(block(3), block(7)) for _ in range(3)),
        *_head(3 * width),
    )


def redimnet(width: int = 128) -> FrameNetwork:
    """After ReDimNet (Yakovlev et al. 2024): blocks over time and frequency, and over time alone, share one stream."""

    def over_time(n_bins: int, n_channels: int, dilation: int) -> nn.Module:
        size = n_bins * n_channels
        inner = _rectified(size, width), _residual(width, (1, 3), dilation=dilation), Layer(width, size, gain=0.4)
        return Residual(Regroup(1, size), *inner, Regroup(n_bins, n_channels))

    return FrameNetwork(
        *_stem(),
        _residual(64, (3, 3)),
        over_time(16, 64, 1),
        _residual(64, (3, 3)),
        _rectified(64, 96, (3, 3), (2, 1)),
        over_time(8, 96, 2),
        _residual(96, (3, 3)),
        over_time(8, 96, 2),
        Regroup(1, 768),
        *_head(768),
    )


def resnet_tdnn(width: int = 256) -> FrameNetwork:
    """A short ResNet, then dilated blocks over time whose outputs are all joined, as in ECAPA-TDNN."""
    return FrameNetwork(
        _rectified(1, 32, (5, 5), (2, 2)),
        _rectified(32, 48, (3, 3), (1, 2)),
        _rectified(48, 64, (3, 3), (2, 1)),
        _residual(64, (3, 3), depth=2),
        _rectified(64, 96, (3, 3), (2, 1)),
        Regroup(1, 768),
        _rectified(768, width),
        Aggregate(_residual(width, (1, 3), depth=2, dilation=dilation) for dilation in (1, 2, 3)),
        *_head(3 * width),
    )


SPEAKER_NETWORKS: dict[str, Callable[[], FrameNetwork]] = {
    "resnet": resnet,
    "next-tdnn": next_tdnn,
    "redimnet": redimnet,
    "resnet-tdnn": resnet_tdnn,
}


def phone_network(width: int = 192) -> FrameNetwork:
    """Gives (batch, n_frames, 118) scores of each phone state and of silence. It runs once for every two frames."""
    return FrameNetwork(
        _rectified(1, 32, (7, 5), (4, 2)),
        _rectified(32, 48, (3, 3), (2, 1)),
        Regroup(1, 384),
        _rectified(384, width),
        *(_residual(width, (1, 3), dilation=dilation) for dilation in (1, 2, 3, 5, 2, 1)),
        nn.Conv2d(width, 2 * (SILENCE + 1), 1),
        n_outputs=SILENCE + 1,
    )
