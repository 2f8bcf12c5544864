"""A trained network in 8-bit arithmetic, which runs two to three times as fast."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

from idiophone.features.spectrogram import BANK
from idiophone.networks.rearranging import rearrange


class _Samples(quantization.CalibrationDataReader):
    def __init__(self, inputs: Iterable[np.ndarray]) -> None:
        self._feeds = ({"input": each[None, None]} for each in inputs)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def quantise(network: bytes, inputs: Iterable[np.ndarray]) -> bytes:
    """An ONNX file with fixed scales, which are set from these (n_frames, 64) inputs. Its last layer stays exact."""
    with tempfile.TemporaryDirectory() as folder:
        plain, small = Path(folder, "plain.onnx"), Path(folder, "small.onnx")
        # Loading turns the half-precision weights into the constants that the quantiser looks for.
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(plain)
        onnxruntime.InferenceSession(network, options, providers=["CPUExecutionProvider"])
        names = [(node.name, node.op_type) for node in onnx.load(plain).graph.node]
        last = max(index for index, (_, kind) in enumerate(names) if kind == "Conv")
        quantization.quantize_static(
            plain,
            small,
            _Samples(inputs),
            quant_format=quantization.QuantFormat.QOperator,
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,  # 7-bit weights, or sums would saturate on processors without VNNI
            nodes_to_exclude=[name for name, _ in names[last:]],
        )
        model = onnx.load(small)
    # Loading also declared every operator set that this runtime knows, which an older one would refuse.
    used = [each for each in model.opset_import if each.domain in {node.domain for node in model.graph.node}]
    kept = [onnx.helper.make_opsetid(each.domain, each.version) for each in used]
    del model.opset_import[:]
    model.opset_import.extend(kept)
    return rearrange(model.SerializeToString(), BANK.n_channels)
