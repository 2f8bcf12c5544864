"""Finding the pooling in a pretrained network's graph, and adding an output that splits its embedding over frames.

These networks end in a mean m and a deviation s of frame vectors h_t, and then an affine map. With the pooling's
weights a_t, which are 1 / T unless it is attentive,

    frame t gives  a_t h_t  to m,  and  s v_t / (sum of v)  to s,  where  v_t = a_t (h_t - m)^2.

Here s is the graph's own, so its epsilon and its correction for T - 1 are shared out too. The map's matrix then turns
these into parts of the embedding. Protobuf merges messages that are joined, so the new nodes are appended to the file,
and its own bytes stay as they are.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from idiophone.core.errors import InputError
from idiophone.core.network import Network
from idiophone.core.records import to_seconds
from idiophone.io.text import some
from idiophone.systems.encoder import EMBEDDING, PARTS, run_on

PROBE_FRAMES = (301, 700)  # of noise, on which the graph is traced
PROBE_DEVIATION = 2.0  # about that of speech's log energies
MAX_FEATURES = 2048  # of an embedding; a wider output has a number for each training speaker
TOLERANCE = 1e-3  # of the sum of the parts, as a share of the embedding's length
MAX_EPSILON = 2e-4  # that a pooling adds to its variances
CONTEXT_SHARE = 0.9  # of the change in the frame vectors that one moment of input causes
MOMENT_FRAMES = 8

_GIVEN_BYTES = "idiophone/given bytes"
_MEANS = ("ReduceMean", "ReduceSum", "GlobalAveragePool")
_CLASSES = re.compile(r"logit|prob|class|score|pred", re.IGNORECASE)
Shape = tuple[int, ...]


class _Unsplit(Exception):
    """The embedding is no sum over frames. The message says why."""


class _Addition:
    """Nodes and outputs to append to a network."""

    def __init__(self, network: Network, opset: int) -> None:
        self._network, self._opset, self._model = network, opset, onnx.ModelProto()

    def __call__(self, operator: str, *inputs: str | np.ndarray, name: str = "", **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        names = [self._constant(given) if isinstance(given, np.ndarray) else given for given in inputs]
        name = name or f"idiophone/{len(self._model.graph.node)}"
        self._model.graph.node.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def _constant(self, values: np.ndarray) -> str:
        return self("Constant", value=numpy_helper.from_array(values))

    def sum(self, name: str, axis: int) -> str:
        if self._opset < 13:
            return self("ReduceSum", name, axes=[axis])
        return self("ReduceSum", name, np.array([axis], np.int64))

    def network(self, outputs: Iterable[str]) -> Network:
        self._model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        self._model.metadata_props.add(key=_GIVEN_BYTES, value=str(len(self._network.onnx)))
        return Network(self._network.onnx + self._model.SerializeToString(), self._network.name)


@dataclass(frozen=True)
class _Pooling:
    """The names of the pooling's tensors."""

    frames: str
    weights: str | None  # of attention
    mean: str
    deviation: str | None
    axis: int  # of time


class _Graph:
    """A network's graph, with the shape of each tensor for two lengths of input."""

    def __init__(self, network: Network, n_channels: int) -> None:
        try:
            self.network, self.model = network, onnx.load_model_from_string(network.onnx)
        except DecodeError as error:  # ONNX Runtime also opens a format of its own
            raise InputError(f"{network.name}: not a usable ONNX network: {error}") from error
        self.makers = {name: node for node in self.model.graph.node for name in node.output if name}
        rng = np.random.default_rng(0)
        self.probes = [PROBE_DEVIATION * rng.standard_normal((n, n_channels), np.float32) for n in PROBE_FRAMES]
        add = self.addition()
        names = [network.session.get_inputs()[0].name, *self.makers]
        names = [name for name in names if name not in self.makers or "Sequence" not in self.makers[name].op_type]
        wanted = [add("Shape", name) for name in names]
        measuring = add.network(wanted)
        found = ([tuple(shape.tolist()) for shape in run_on(measuring, probe, wanted)] for probe in self.probes)
        self.shapes: dict[str, tuple[Shape, ...]] = dict(zip(names, zip(*found, strict=True), strict=True))

    def addition(self) -> _Addition:
        versions = (entry.version for entry in self.model.opset_import if entry.domain in ("", "ai.onnx"))
        return _Addition(self.network, max(versions))

    def follows_time(self, name: str) -> bool:
        return len(set(self.shapes.get(name, ()))) > 1

    def values(self, names: Sequence[str], inputs: Iterable[np.ndarray]) -> list[list[np.ndarray]]:
        """Compute the tensors `names` for each input."""
        add = self.addition()
        copies = [add("Identity", name) for name in names]
        network = add.network(copies)
        return [run_on(network, features, copies) for features in inputs]

    def behind(self, output: str, stops: Callable[[onnx.NodeProto], bool]) -> list[onnx.NodeProto]:
        """List the nodes that an output depends on, as far back as those that `stops` picks. They are included."""
        seen, pending = set(), [output]
        while pending:
            if (name := pending.pop()) in self.makers and name not in seen:
                seen.add(name)
                pending += [] if stops(self.makers[name]) else self.makers[name].input
        return [node for node in self.model.graph.node if seen.intersection(node.output)]


def given_file(network: Network) -> bytes:
    """Return a network's file as it was before anything was appended."""
    return network.onnx[: int(network.metadata.get(_GIVEN_BYTES, len(network.onnx)))]


def split_by_frame(network: Network, n_channels: int) -> tuple[Network, str]:
    """Add the output EMBEDDING to a network, and PARTS if it can be split. Also say, in a sentence, what was found."""
    graph = _Graph(Network(given_file(network), network.name), n_channels)
    output = _embedding_output(graph)
    try:
        pooling = _find_pooling(graph, output)
        matrix, bias = _affine_map(graph, pooling, output)
        split = _with_parts(graph, pooling, output, matrix)
        for embedding, parts in (run_on(split, probe, [EMBEDDING, PARTS]) for probe in graph.probes):
            if not np.linalg.norm(parts.sum(axis=0) + bias - embedding.ravel()) <= TOLERANCE * np.linalg.norm(
                embedding
            ):
                raise _Unsplit("what follows its pooling is not an affine map")
    except (_Unsplit, InputError) as cause:  # the second is for added nodes that do not suit its types
        add = graph.addition()
        whole = add.network([add("Identity", output, name=EMBEDDING)])
        return whole, f"The network's evidence is one share, spread over the phones by their duration: {cause}."
    seconds = _context_seconds(graph, pooling)
    return split, f"The network's evidence splits exactly over frames, and each mostly hears {seconds:.1f} s of speech."


def _embedding_output(graph: _Graph) -> str:
    """Choose the output that is the embedding, and not a classifier's."""
    network = graph.network
    sizes = {name: int(np.prod(graph.shapes.get(name, [()])[0])) for name in network.outputs}
    found = [name for name in sizes if not graph.follows_time(name) and 1 < sizes[name] <= MAX_FEATURES]
    found = [name for name in found if "emb" in name.lower()] or [name for name in found if not _CLASSES.search(name)]
    if len(found) != 1:
        cause = f"{some(found)} could each be it" if found else f"it gives only {some(sizes)}"
        raise InputError(
            f"{network.name}: must give one embedding of up to {MAX_FEATURES} numbers for a recording, and {cause}"
        )
    return found[0]


def _is_statistic(graph: _Graph, node: onnx.NodeProto) -> bool:
    return node.op_type == "Sqrt" or (node.op_type != "Shape" and any(map(graph.follows_time, node.input)))


def _tail(graph: _Graph, output: str) -> list[onnx.NodeProto]:
    """List the nodes from the pooled statistics to the embedding."""
    return graph.behind(output, lambda node: node.op_type == "Shape" or _is_statistic(graph, node))


def _find_pooling(graph: _Graph, output: str) -> _Pooling:
    statistics = [node for node in _tail(graph, output) if _is_statistic(graph, node)]
    means, roots = ([node for node in statistics if node.op_type in kinds] for kinds in (_MEANS, ("Sqrt",)))
    if len(means) != 1 or len(roots) > 1 or len(statistics) > len(means + roots):
        raise _Unsplit("it does not end in one mean over frames, with or without their deviation")
    summed, mean, deviation = means[0].input[0], means[0].output[0], roots[0].output[0] if roots else None
    short, long = graph.shapes[summed]
    axes, size = np.flatnonzero(np.not_equal(short, long)).tolist(), np.prod(graph.shapes[mean][0])
    if len(axes) != 1 or size * short[axes[0]] != np.prod(short):
        raise _Unsplit("its mean is not over time alone")
    (axis,), frames, weights = axes, summed, None
    if means[0].op_type == "ReduceSum":
        factors = list(maker.input) if (maker := graph.makers.get(summed)) and maker.op_type == "Mul" else []
        (values,) = graph.values(factors, graph.probes[:1]) if factors else [[]]
        weighs = [own.ndim == len(short) and np.allclose(own.sum(axis), 1, atol=TOLERANCE) for own in values]
        if not any(weighs):
            raise _Unsplit("its sum over frames has no weights that add up to 1")
        weights, frames = factors if weighs[0] else factors[::-1]
    pooling = _Pooling(frames, weights, mean, deviation, axis)
    if deviation and not _is_their_deviation(graph, pooling, deviation):
        raise _Unsplit("what it sets beside the mean of its frames is not their deviation")
    return pooling


def _is_their_deviation(graph: _Graph, pooling: _Pooling, name: str) -> bool:
    """Test that a tensor is the frames' deviation, allowing for an epsilon and for T - 1."""
    ((given, frames, *weights),) = graph.values(
        [name, pooling.frames, *filter(None, [pooling.weights])], graph.probes[-1:]
    )
    shares = weights[0] if weights else 1 / frames.shape[pooling.axis]
    centred = frames - (shares * frames).sum(pooling.axis, keepdims=True)
    variances = (shares * centred**2).sum(pooling.axis).ravel()
    return given.size == variances.size and np.allclose(given.ravel() ** 2, variances, rtol=0.05, atol=MAX_EPSILON)


def _affine_map(graph: _Graph, pooling: _Pooling, output: str) -> tuple[np.ndarray, np.ndarray]:
    """Run the graph's tail alone, for its (n_statistics, n_features) matrix and its (n_features,) bias."""
    shapes = {name: graph.shapes[name][0] for name in (pooling.mean, pooling.deviation) if name}
    size = sum(int(np.prod(shape)) for shape in shapes.values())
    tail = Network(_alone(graph, shapes, output).SerializeToString(), graph.network.name)

    def mapped(statistics: np.ndarray) -> np.ndarray:
        parts = np.split(statistics, len(shapes))
        inputs = {name: part.reshape(shape) for (name, shape), part in zip(shapes.items(), parts, strict=True)}
        return tail.session.run(None, inputs)[0].ravel()

    try:
        bias = mapped(np.zeros(size, np.float32))
        return np.array([mapped(np.eye(1, size, row, np.float32)[0]) - bias for row in range(size)]), bias
    except Exception as error:  # ONNX Runtime's exceptions share no narrower base
        raise _Unsplit("what follows its pooling cannot be run alone") from error


def _alone(graph: _Graph, inputs: Mapping[str, Shape], output: str) -> onnx.ModelProto:
    """Cut out the tail, with the statistics as its inputs. A shape that it asks for becomes a constant."""
    nodes = []
    for node in _tail(graph, output):
        if node.op_type == "Shape":
            (values,) = graph.values(node.output, graph.probes[:1])
            nodes.append(helper.make_node("Constant", [], node.output, value=numpy_helper.from_array(values[0])))
        elif node.output[0] not in inputs:
            nodes.append(node)
    used, model = {name for node in nodes for name in node.input}, graph.model
    tail = helper.make_graph(
        nodes,
        "tail",
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in inputs.items()],
        [onnx.ValueInfoProto(name=output)],
        [tensor for tensor in model.graph.initializer if tensor.name in used],
    )
    return helper.make_model(tail, opset_imports=model.opset_import, ir_version=max(model.ir_version, 4))


def _with_parts(graph: _Graph, pooling: _Pooling, output: str, matrix: np.ndarray) -> Network:
    add, axis, frames = graph.addition(), pooling.axis, pooling.frames
    shape = graph.shapes[frames][0]
    one = np.array([1 if place == axis else size for place, size in enumerate(shape)], np.int64)  # of a statistic
    if not (weights := pooling.weights):
        n_steps = add("Gather", add("Shape", frames), np.array([axis], np.int64))
        weights = add("Reciprocal", add("Cast", n_steps, to=onnx.TensorProto.FLOAT))
    shares = [add("Mul", weights, frames)]
    if pooling.deviation:
        centred = add("Sub", frames, add("Reshape", pooling.mean, one))
        # A channel that never moves has only its epsilon for a deviation, which the floor shares out by weight.
        spreads = add("Mul", weights, add("Add", add("Mul", centred, centred), np.array(1e-20, np.float32)))
        shares.append(add("Mul", spreads, add("Div", add("Reshape", pooling.deviation, one), add.sum(spreads, axis))))
    order = [*(place for place in range(len(shape)) if place != axis), axis]
    rows = [add("Reshape", add("Transpose", own, perm=order), np.array([one.prod(), -1], np.int64)) for own in shares]
    add("Transpose", add("MatMul", np.ascontiguousarray(matrix.T), add("Concat", *rows, axis=0)), name=PARTS)
    return add.network([add("Identity", output, name=EMBEDDING), PARTS])


def _context_seconds(graph: _Graph, pooling: _Pooling) -> float:
    """Change a moment of the input, and measure the span of the frame vectors that holds most of what that changes."""
    probe, changed = graph.probes[-1], graph.probes[-1].copy()
    changed[len(probe) // 2 :][:MOMENT_FRAMES] *= -1
    (before,), (after,) = graph.values([pooling.frames], [probe, changed])
    changes = np.square(np.moveaxis(after - before, pooling.axis, 0)).reshape(before.shape[pooling.axis], -1).sum(1)
    margin = (1 - CONTEXT_SHARE) / 2
    first, last = np.searchsorted(changes.cumsum(), changes.sum() * np.array([margin, 1 - margin]))
    return to_seconds((last + 1 - first) * len(probe) / len(changes))
