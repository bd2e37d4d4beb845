"""The layers of an ONNX model whose precision can be chosen: those with float32 weights."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tensorplan.analyses.constness import stored_values
from tensorplan.ir import Array, DType, Graph, Node, Value

_FEWEST_WEIGHTS = 64
_KINDS = {"Conv": "conv", "MatMul": "matmul", "Gemm": "matmul", "Gather": "table"}


@dataclass(frozen=True, eq=False)
class Layer:
    """An op with weights, and the bias or the clamp after it that an engine would fuse."""

    kind: str  # "conv", "matmul" or "table"
    nodes: tuple[Node, ...]
    stored: Value  # its weights, as the file has them
    is_transposed: bool = False  # a product whose stored weights have a row for each output
    bias: Value | None = None

    @property
    def op(self) -> Node:
        return self.nodes[0]

    @property
    def x(self) -> Value:
        value = self.op.inputs[1 if self.kind == "table" else 0]
        assert value
        return value

    @property
    def y(self) -> Value:
        value = self.nodes[-1].outputs[0]
        assert value
        return value

    @property
    def stored_bytes(self) -> int:
        assert self.stored.data
        return self.stored.data.nbytes

    @property
    def is_depthwise(self) -> bool:
        return self.op.attributes.get("group", 1) != 1 and self.weights().shape[1] == 1

    @property
    def channel_axis(self) -> int:
        """Of the stored weights: the axis that gets a scale for each entry."""
        return 1 if self.kind == "matmul" and not self.is_transposed else 0

    def weights(self) -> Array:
        """The layer's weights. Those of a product are [inputs, outputs]."""
        assert self.stored.data
        array = self.stored.data.array()
        return array.T if self.is_transposed else array

    def biases(self) -> Array:
        """Zeros if it has none."""
        if self.bias and self.bias.data:
            return self.bias.data.array().reshape(-1)
        return np.zeros(self.weights().shape[1 if self.kind == "matmul" else 0], np.float32)


def layers_of(graph: Graph) -> list[Layer]:
    """Those of the main graph, in the order in which they end."""
    stored = {v for v in stored_values(graph) if v.data and v.data.dtype is DType.FLOAT32}
    readers: defaultdict[Value | None, list[Node | None]] = defaultdict(list)
    for node in graph.nodes:
        for value in node.reads():
            readers[value].append(node)
    for value in graph.outputs:
        readers[value].append(None)

    def found() -> Iterator[Layer]:
        for node in graph.nodes:
            if not node.domain and node.op in _KINDS:
                after, *others = readers[node.outputs[0]] or [None]
                if layer := _layer(node, None if others else after, stored):
                    yield layer

    ends = {node: position for position, node in enumerate(graph.nodes)}
    return sorted(found(), key=lambda layer: ends[layer.nodes[-1]])


def _layer(node: Node, after: Node | None, stored: set[Value]) -> Layer | None:
    """`after` is the node's only reader."""
    kind, settings = _KINDS[node.op], node.attributes
    x, weights = node.inputs[1::-1] if kind == "table" else node.inputs[:2]
    bias, is_transposed = next(iter(node.inputs[2:]), None), bool(settings.get("transB"))
    source = weights and weights.producer
    is_product = kind == "matmul"
    if (
        is_product
        and source
        and source.op == "Transpose"
        and source.attributes.get("perm") != (0, 1)
    ):
        weights, is_transposed = source.inputs[0], not is_transposed  # as when tied to a table
    if not (x and weights and weights.data and weights in stored and not x.data):
        return None
    shape = weights.data.shape
    is_plain = all(settings.get(name, 1) == 1 for name in ("alpha", "beta"))
    if weights.data.size < _FEWEST_WEIGHTS or not is_plain or settings.get("transA"):
        return None
    if (kind != "conv" and len(shape) != 2) or settings.get("axis", 0):
        return None
    if not np.isfinite(weights.data.array()).all():
        return None

    def is_bias(value: Value | None) -> bool:
        length = shape[0] if kind == "conv" or is_transposed else shape[1]
        return bool(value and value.data and value in stored and value.data.shape == (length,))

    if bias and not is_bias(bias):
        return None
    nodes = [node]
    if after and not after.domain:
        others = [value for value in after.inputs if value is not node.outputs[0]]
        if node.op == "MatMul" and after.op == "Add" and others and is_bias(others[0]):
            nodes, bias = [node, after], others[0]
        elif kind == "conv" and after.op in ("Relu", "Clip"):
            nodes += [after] if all(not value or value.data for value in others) else []
    return Layer(kind, tuple(nodes), weights, is_transposed, bias)
