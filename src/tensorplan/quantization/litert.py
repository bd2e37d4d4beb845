"""The schemes for LiteRT on a CPU, in which any layer may stay in float32."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from tensorplan.editing import NodeBuilder
from tensorplan.ir import DType, Model, NativeOp, Node, Value
from tensorplan.quantization.integers.graph import FloatGraph
from tensorplan.quantization.integers.plan import Grid, IntegerNode, Stored
from tensorplan.quantization.integers.scheme import IntegerScheme
from tensorplan.quantization.integers.tflite import TfliteKernels, own_kernel
from tensorplan.quantization.integers.tflite_builder import integer_node
from tensorplan.quantization.integers.tflite_encoder import Form, PlanEncoder
from tensorplan.quantization.integers.weights import Rounded, Weighted
from tensorplan.quantization.schemes import FLOAT32, Precisions, Scheme
from tensorplan.quantization.statistics import Observer
from tensorplan.quantization.tflite_floats import for_integers, with_plain_weights

DYNAMIC = "int8-dynamic"
_FEWEST_WEIGHTS = 1024  # with fewer, quantizing the input costs more than the product saves


def litert_schemes(model: Model, observe: Observer) -> list[Scheme]:
    """Static int8 and dynamic int8, for a float TFLite model."""
    model = for_integers(with_plain_weights(model))
    return [IntegerScheme(model, TfliteKernels(), observe), DynamicScheme(model, observe)]


class DynamicScheme(Scheme):
    """Weights are int8. A product rounds its input as it runs, to the range that it then has."""

    widest, narrower = FLOAT32, (DYNAMIC,)

    def __init__(self, model: Model, observe: Observer) -> None:
        self.model, self._graph = model, FloatGraph(model)
        self._products = {
            node: own
            for node in model.graph.nodes
            if node.op in ("CONV_2D", "FULLY_CONNECTED")
            and (own := Weighted.of(self._graph, node))
            and own.groups == 1
            and own.stored.size >= _FEWEST_WEIGHTS
        }
        by_taps = sorted(self._products.values(), key=lambda own: own.taps)
        self._seen = observe(model, {own.x: own.watch._replace(counts=False) for own in by_taps})
        self._products = {n: own for n, own in self._products.items() if own.x in self._seen}
        self.layers = [n for n in model.graph.nodes if n in self._products or _table_of(n)]
        self._rounded, self._table = cache(self._new_rounding), cache(_rounded_table)

    def quantized(self, precisions: Precisions) -> Model:
        chosen = [layer for layer in self.layers if precisions.get(layer) == DYNAMIC]
        plan = {layer: self._planned(layer) for layer in chosen}
        return PlanEncoder(self.model, plan, self._form_of).encoded()

    def cost(self, layer: Node, precision: str) -> float:
        match = self._graph.match(layer)
        weights = self._products[layer].stored.size if layer in self._products else 0
        places = (dim for dim in (match.result.shape or ())[:-1] if isinstance(dim, int))
        return (1 + weights * float(np.prod([*places]))) * (1 if precision == DYNAMIC else 3)

    def _planned(self, layer: Node) -> IntegerNode:
        if table := _table_of(layer):
            return IntegerNode([self._table(table)], [self._table(table).grid])
        return IntegerNode([None, self._rounded(layer).weights], [None])

    def _form_of(self, layer: Node, _: DType) -> Form:
        is_product = layer in self._products
        return partial(_hybrid, self._rounded(layer)) if is_product else own_kernel

    def _new_rounding(self, layer: Node) -> Rounded:
        own = self._products[layer]
        return own.rounded(self._seen[own.x])


def _table_of(node: Node) -> Value | None:
    """The weights that a lookup reads."""
    table = node.inputs[0] if node.op == "GATHER" else None
    data = table and table.data
    is_large = data and data.dtype is DType.FLOAT32 and data.size >= _FEWEST_WEIGHTS
    return table if is_large and data and np.isfinite(data.array()).all() else None


def _rounded_table(table: Value) -> Stored:
    assert table.data
    array = table.data.array()
    grid = Grid.spanning(DType.INT8, float(array.min()), float(array.max()), is_symmetric=False)
    return Stored(grid.integers(array), grid)


def _hybrid(
    rounded: Rounded,
    build: NodeBuilder,
    node: Node,
    inputs: Sequence[Value | None],
    grids: Sequence[Grid | None],
) -> list[Value]:
    """A product of floats and int8 weights."""
    attributes = {**node.attributes}
    if node.op == "FULLY_CONNECTED":  # a convolution always does so
        attributes["asymmetric_quantize_inputs"] = True
    op = NativeOp(node.op, [*inputs[:2], np.array(rounded.biases, np.float32)], attributes)
    return integer_node(build, op, [build.fact(node.outputs[0])], grids)
