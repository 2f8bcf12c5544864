"""The graphs come from torch's exporter, as the toolkits' do, and have random weights."""

import io
import os
import re
from pathlib import Path

import numpy as np
import pytest

from idiophone.core.network import Network
from idiophone.systems.encoder import EMBEDDING, PARTS
from idiophone.training.pooling import given_file, split_by_frame

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
FEATURES = np.random.default_rng(1).normal(0, 2, (1, 333, 80)).astype(np.float32)


class Net(nn.Module):
    """`frames` gives (batch, ..., steps), and `weights` their weights, if the pooling is attentive."""

    def __init__(self, n_statistics, last=None):
        super().__init__()
        self.affine, self.last = nn.Sequential(nn.Linear(n_statistics, 16), nn.BatchNorm1d(16)), last or nn.Identity()
        self.affine[1].running_mean.normal_()

    def weights(self, frames):
        return None

    def statistics(self, frames):
        return frames.mean(-1).flatten(1), (frames.var(-1) + 1e-7).sqrt().flatten(1)

    def forward(self, features):
        return self.last(self.affine(torch.cat(self.statistics(self.frames(features.transpose(1, 2))), 1)))


class ResNet(Net):
    def __init__(self, last=None):
        super().__init__(2 * 4 * 10, last)
        self.down = nn.ModuleList(nn.Conv2d(n, 4, 3, 2, 1) for n in (1, 4, 4))
        self.residual = nn.ModuleList(nn.Sequential(nn.Conv2d(4, 4, 3, 1, 1), nn.BatchNorm2d(4)) for _ in range(3))
        self.residual[-1][1].bias.data[0] = -100  # a channel that never fires

    def frames(self, features):
        steps = features[:, None]
        for down, residual in zip(self.down, self.residual, strict=True):
            steps = down(steps).relu()
            steps = (steps + residual(steps)).relu()
        return steps


class Ecapa(Net):
    """With squeeze-excitation, and attention that sees the whole recording's mean and deviation."""

    def __init__(self, centred=False):
        super().__init__(2 * 12)
        self.first, self.second = nn.Conv1d(80, 12, 5, padding=2), nn.Conv1d(12, 12, 3, padding=3, dilation=3)
        self.excite, self.centred = nn.Linear(12, 12), centred
        self.attention = nn.Sequential(nn.Conv1d(36, 8, 1), nn.Tanh(), nn.Conv1d(8, 12, 1))

    def frames(self, features):
        steps = self.second(self.first(features).relu()).relu()
        return steps * self.excite(steps.mean(2)).sigmoid()[:, :, None]

    def weights(self, frames):
        context = [own[:, :, None].expand_as(frames) for own in super().statistics(frames)]
        return (4 * self.attention(torch.cat([frames, *context], 1))).softmax(2)

    def statistics(self, frames):
        weights = self.weights(frames)
        mean = (weights * frames).sum(2)
        if self.centred:
            return mean, (weights * (frames - mean[:, :, None]) ** 2).sum(2).clamp(min=1e-10).sqrt()
        return mean, ((weights * frames**2).sum(2) - mean**2).clamp(min=1e-10).sqrt()


class Masked(Net):
    """With CAM++'s gate from each segment's mean, pooled with `ceil_mode` as in its makers' exports."""

    def __init__(self):
        super().__init__(2 * 12)
        self.first, self.gate = nn.Conv1d(80, 12, 5, 2, 2), nn.Conv1d(12, 12, 1)

    def frames(self, features):
        steps = self.first(features).relu()
        segments = nn.functional.avg_pool1d(steps, 100, 100, ceil_mode=True)
        context = segments[..., None].expand(*segments.shape, 100).flatten(2)[..., : steps.shape[2]]
        return steps * (8 * self.gate(context)).sigmoid()


class Maximum(ResNet):
    def statistics(self, frames):
        return frames.mean(-1).flatten(1), frames.amax(-1).flatten(1)


class RootMeanSquare(ResNet):
    def statistics(self, frames):
        return frames.mean(-1).flatten(1), ((frames + 1) ** 2).mean(-1).sqrt().flatten(1)


def exported(make, opset=14):
    torch.manual_seed(0)
    net, file = make().eval(), io.BytesIO()
    names = {"input_names": ["feats"], "output_names": ["embs"], "dynamic_axes": {"feats": {0: "B", 1: "T"}}}
    torch.onnx.export(net, (torch.ones(1, 200, 80),), file, opset_version=opset, dynamo=False, **names)
    return net, Network(file.getvalue(), "net")


@pytest.mark.parametrize(
    ("make", "opset"), [(ResNet, 14), (ResNet, 11), (ResNet, 18), (Ecapa, 14), (lambda: Ecapa(True), 11), (Masked, 14)]
)
def test_each_frame_gets_what_it_gives_to_the_mean_and_the_deviation(make, opset):
    net, given = exported(make, opset)
    network, finding = split_by_frame(given, 80)
    embedding, parts = network.run(FEATURES, [EMBEDDING, PARTS])
    with torch.no_grad():
        frames = net.frames(torch.tensor(FEATURES).transpose(1, 2))
        mean, deviation = (own.T for own in net.statistics(frames))
        weights, frames = net.weights(frames), frames.reshape(-1, frames.shape[-1])
        n_steps = frames.shape[1]
        first, second = (1 / n_steps, 1 / (n_steps - 1)) if weights is None else (weights[0], weights[0])
        shares = torch.cat([first * frames, second * (frames - mean) ** 2 / deviation]).T
        bias = net.affine(0 * shares[:1])
        expected, whole = (net.affine(shares) - bias).numpy(), net(torch.tensor(FEATURES)).numpy()
    assert "splits exactly" in finding
    assert given_file(network) == given.onnx
    np.testing.assert_allclose(embedding, whole, atol=1e-4)  # which older runtimes fail on `Masked`
    np.testing.assert_allclose(parts, expected, atol=2e-3 * np.abs(expected).max())
    np.testing.assert_allclose(parts.sum(axis=0) + bias.numpy()[0], whole[0], atol=1e-4)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: ResNet(nn.ReLU()), "not an affine map"),
        (Maximum, "does not end in one mean"),
        (RootMeanSquare, "not their deviation"),
    ],
)
def test_a_graph_that_is_no_sum_still_gives_its_embedding(make, cause):
    given = exported(make)[1]
    network, finding = split_by_frame(given, 80)
    assert re.search(f"one share.*{cause}", finding)
    assert PARTS not in network.outputs
    np.testing.assert_array_equal(network.run(FEATURES, [EMBEDDING])[0], given(FEATURES))


def test_the_context_grows_with_the_kernels():
    def wide():
        net = Masked()
        net.first = nn.Conv1d(80, 12, 101, 2, 50)
        return net

    assert "hears 0.1 s" in split_by_frame(exported(Masked)[1], 80)[1]
    assert re.search(r"hears (0\.9|1\.0) s", split_by_frame(exported(wide)[1], 80)[1])


@pytest.mark.skipif("IDIOPHONE_TEST_CAMPPLUS" not in os.environ, reason="needs what export_campplus.py makes")
def test_real_campplus_is_a_sum_over_its_frames():
    network = split_by_frame(Network(Path(os.environ["IDIOPHONE_TEST_CAMPPLUS"]).read_bytes(), "CAM++"), 80)[0]
    (first, parts), (second, others) = (network.run(own, [EMBEDDING, PARTS]) for own in (FEATURES, FEATURES[:, :150]))
    assert parts.shape == (167, 192)
    np.testing.assert_allclose(first[0] - parts.sum(axis=0), second[0] - others.sum(axis=0), atol=1e-3)
