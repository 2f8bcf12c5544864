"""The training loop that both networks share, and their export to ONNX."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from idiophone.core.files import atomic_path
from idiophone.core.progress import tell, track
from idiophone.features.spectrogram import BANK
from idiophone.networks.architectures import Layer

CHECKPOINT_STEPS = 250
WARM_UP_STEPS = 100
WIDEST_BLANK = 8


@dataclass(frozen=True)
class Schedule:
    n_steps: int
    learning_rate: float = 4e-3
    weight_decay: float = 0.1
    decay_share: float = 0.5  # the rate holds, then falls to zero over this share of the steps
    bfloat16: bool = False  # twice as fast on a processor that has it, and far slower on others

    def precision(self) -> torch.autocast:
        return torch.autocast("cpu", torch.bfloat16, enabled=self.bfloat16)

    def rate(self, step: int) -> float:
        remaining = (self.n_steps - step) / (self.decay_share * self.n_steps)
        return self.learning_rate * min(1, (step + 1) / WARM_UP_STEPS, remaining)


def crops(tables: Sequence[Tensor], n_frames: int) -> list[Tensor]:
    """The same random run of frames from each row of several (n, n_whole_frames, ...) tables."""
    n, n_whole_frames = tables[0].shape[:2]
    frames = torch.randint(n_whole_frames - n_frames + 1, (n, 1)) + torch.arange(n_frames)
    return [table[torch.arange(n)[:, None], frames] for table in tables]


def with_blanks(inputs: Tensor) -> Tensor:
    """(n, n_frames, 64) inputs, of which half have a run of channels blanked."""
    shape = (len(inputs), 1, 1)
    places = torch.arange(BANK.n_channels) - torch.randint(BANK.n_channels, shape)
    blank = (places >= 0) & (places <= torch.randint(WIDEST_BLANK, shape)) & (torch.rand(shape) < 0.5)
    return inputs * ~blank


def fit(model: nn.Module, loss_at: Callable[[int], Tensor], schedule: Schedule, checkpoint: Path) -> None:
    """Minimise `loss_at(step)`, going on from `checkpoint` if it exists. Each step seeds torch anew."""
    matrices = [layer.weight for layer in model.modules() if isinstance(layer, Layer)]
    others = [parameter for parameter in model.parameters() if all(parameter is not each for each in matrices)]
    optimisers = [
        torch.optim.Muon(matrices, weight_decay=schedule.weight_decay, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, weight_decay=0.01, fused=True),
    ]
    parts: list[nn.Module | torch.optim.Optimizer] = [model, *optimisers]
    first, losses = 0, []
    if checkpoint.exists():
        first, *states = torch.load(checkpoint, weights_only=True)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)
    model.train()
    for step in track(range(first, schedule.n_steps), "Training", schedule.n_steps - first):
        torch.manual_seed(step)
        loss = loss_at(step)
        loss.backward()
        losses.append(loss.item())
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = schedule.rate(step)
            optimiser.step()
            optimiser.zero_grad()
        if (step + 1) % CHECKPOINT_STEPS == 0 or step + 1 == schedule.n_steps:
            tell(f"step {step + 1}: loss {np.mean(losses[-CHECKPOINT_STEPS:]):.3f}")
            with atomic_path(checkpoint) as scratch:
                torch.save([step + 1, *(part.state_dict() for part in parts)], scratch)
    model.eval()


def export(network: nn.Module, metadata: dict[str, str]) -> bytes:
    """An ONNX file for any number of frames, with weights stored at half precision."""
    buffer = io.BytesIO()
    torch.onnx.export(
        network.eval(),
        (torch.zeros(1, 1, 100, BANK.n_channels),),
        buffer,
        input_names=["input"],
        output_names=["output"],
        dynamic_axes={"input": {2: "frames"}, "output": {1: "steps"}},
        opset_version=17,
        dynamo=False,
    )
    model = onnx.load_from_string(buffer.getvalue())
    for weight in model.graph.initializer:
        values = numpy_helper.to_array(weight)
        if values.dtype == np.float32 and values.ndim > 1:
            half = f"{weight.name}.half"
            model.graph.node.insert(0, helper.make_node("Cast", [half], [weight.name], to=onnx.TensorProto.FLOAT))
            weight.CopyFrom(numpy_helper.from_array(values.astype(np.float16), half))
    helper.set_model_props(model, metadata)
    return model.SerializeToString()
