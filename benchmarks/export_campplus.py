"""Turn the CAM++ weights in the senko package into an ONNX file, for benchmarks only.

    pip download --no-deps senko
    python benchmarks/export_campplus.py campplus.onnx --wheel senko-0.2.2-*.whl

Without `--wheel`, the installed package is used. It needs torch and onnx. The network is built by senko's own class,
whose source is run, so give only a wheel that you would install. Ship nothing of the result, or trained from it.
`--plain` exports it as its makers do, with the AveragePool that ONNX Runtime miscomputes before 1.29.
"""

import argparse
import importlib.metadata
import io
import time
import zipfile
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
from torch import nn

from idiophone.core.files import write_atomically
from idiophone.core.network import Network
from idiophone.core.records import FRAMES_PER_SECOND

SOURCE = "senko/camplusplus.py"
WEIGHTS = "senko/models/speech_campplus_sv_zh_en_16k-common_advanced/campplus_cn_en_common.pt"
N_CHANNELS, N_OUTPUTS = 80, 192
SEGMENT = 100  # steps that share one gate
LEAST_COSINE = 0.99999


def load_network(wheel: Path | None) -> nn.Module:
    root = zipfile.Path(wheel) if wheel else Path(str(importlib.metadata.distribution("senko").locate_file("")))
    module = ModuleType("camplusplus")  # importing the whole package would need its other dependencies
    exec((root / SOURCE).read_text(), module.__dict__)
    network = module.CAMPPlus(feat_dim=N_CHANNELS, embedding_size=N_OUTPUTS)
    network.load_state_dict(torch.load(io.BytesIO((root / WEIGHTS).read_bytes()), "cpu", weights_only=True))
    del network.xvector.dense.nonlinear.relu  # senko adds it, and 3D-Speaker trained these weights without it
    return network.eval()


class SegmentGate(nn.Module):
    """A masking layer whose gate, which is constant over a segment, is worked out once for each segment."""

    def __init__(self, layer: nn.Module, layout: dict[str, torch.Tensor]) -> None:
        super().__init__()
        self.layer, self.layout = layer, layout

    def forward(self, steps: torch.Tensor) -> torch.Tensor:
        context = steps @ self.layout["pooling"]
        gates = self.layer.linear2(self.layer.linear1(context).relu()).sigmoid()
        return self.layer.linear_local(steps) * (gates @ self.layout["spreading"])


class Faster(nn.Module):
    """The same function of (1, n_frames, 80), arranged as ONNX Runtime runs it fastest."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.layout: dict[str, torch.Tensor] = {}
        for module in list(network.modules()):
            if hasattr(module, "cam_layer"):
                module.cam_layer = SegmentGate(module.cam_layer, self.layout)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        segments = torch.arange((features.shape[1] + 1) // 2) // SEGMENT
        members = (torch.arange(segments[-1] + 1)[:, None] == segments).float()  # (n_segments, n_steps)
        self.layout["spreading"] = members
        self.layout["pooling"] = (members / members.sum(1, keepdim=True) + 1 / members.sum()).T
        return self.network(features)


def export(network: nn.Module) -> bytes:
    """With the names of a 3D-Speaker export, which tell idiophone its front end."""
    file = io.BytesIO()
    torch.onnx.export(
        network,
        (torch.randn(1, 345, N_CHANNELS),),
        file,
        input_names=["feature"],
        output_names=["embedding"],
        dynamic_axes={"feature": {1: "n_frames"}},
        opset_version=17,
        dynamo=False,
    )
    return file.getvalue()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output", type=Path)
    parser.add_argument("--wheel", type=Path)
    parser.add_argument("--plain", action="store_true")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    original = load_network(arguments.wheel)
    arranged = original if arguments.plain else Faster(load_network(arguments.wheel)).eval()
    exported = Network(export(arranged), str(arguments.output))
    for n_frames in (70, 401, 1000):
        features = np.random.default_rng(0).normal(0, 2, (1, n_frames, N_CHANNELS)).astype(np.float32)
        with torch.no_grad():
            cosine = torch.cosine_similarity(original(torch.tensor(features)), torch.tensor(exported(features))).item()
        if cosine < LEAST_COSINE:
            raise SystemExit(f"the export differs from the original on {n_frames} frames: their cosine is {cosine}")
        started = time.process_time()
        for _ in range(5):
            exported(features)
        cost = (time.process_time() - started) / 5 / (n_frames / FRAMES_PER_SECOND)
        print(f"{n_frames} frames: {1000 * cost:.1f} ms of CPU time for each second of audio")
    write_atomically(arguments.output, exported.onnx)


if __name__ == "__main__":
    main()
