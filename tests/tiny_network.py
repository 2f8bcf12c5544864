"""A speaker network small enough to make in a test: the deviation of each mel channel, projected at random."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper


def tiny_network(input_name="feats", shape=("B", "T", 80), seed=0, pooled=True, logits=None, **metadata):
    """The ONNX model. Unless `pooled`, it gives a vector for each frame. `logits` names a first output of classes."""
    projection = np.random.default_rng(seed).normal(size=(shape[-1], 24)).astype(np.float32)
    projection -= projection.mean(axis=0)
    nodes = [
        helper.make_node("Abs", [input_name], ["sizes"]),
        helper.make_node("ReduceMean", ["sizes"], ["spread"], axes=[1], keepdims=0),
        helper.make_node("MatMul", ["spread" if pooled else "sizes", "projection"], ["embs"]),
    ]
    graph = helper.make_graph(
        nodes,
        "tiny",
        [helper.make_tensor_value_info(input_name, TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("embs", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(projection, "projection")],
    )
    if logits:
        graph.node.append(helper.make_node("Concat", ["embs"] * 4, [logits], axis=1))
        graph.output.insert(0, helper.make_tensor_value_info(logits, TensorProto.FLOAT, None))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)
    helper.set_model_props(model, metadata)
    return model


def write_network(path, **options):
    path.write_bytes(tiny_network(**options).SerializeToString())
    return path
