"""A full-integer file's inputs and outputs: integers, with channels last."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorplan.editing import Editor
from tensorplan.engines.base import Tensors
from tensorplan.formats.tflite.stored import stored_fact
from tensorplan.ir import Array, Cloner, DType, Model, Node, Value, needed_for
from tensorplan.quantization.integers.plan import Grid
from tensorplan.targets.base import Port


class Border(NamedTuple):
    """A tensor of the original, and how the file holds it."""

    original: Value
    stored: Value
    axes: tuple[int, ...] | None = None  # the original's, in the file's order

    @property
    def port(self) -> Port:
        fact, grid = stored_fact(self.stored), self._grid
        scale, zero_point = (grid.scale, grid.zero_point) if grid else (None, None)
        axes = [*self.axes] if self.axes else None
        return Port(
            self.original.name, str(fact.dtype), [*fact.static_shape], scale, zero_point, axes
        )

    def packed(self, array: Array) -> Array:
        array = array.transpose(self.axes) if self.axes else array
        array = self._grid.integers(array) if self._grid else array
        return np.array(array, stored_fact(self.stored).dtype.numpy, order="C")

    def unpacked(self, array: Array) -> Array:
        array = self._grid.reals(array) if self._grid else array
        array = array.transpose(np.argsort(self.axes)) if self.axes else array
        return array.astype(stored_fact(self.original).dtype.numpy)

    @property
    def _grid(self) -> Grid | None:
        quantization = self.stored.quantization
        return quantization and Grid(stored_fact(self.stored).dtype, quantization)


class Bare(NamedTuple):
    """A model without the nodes that only convert its inputs and outputs."""

    model: Model
    inputs: Sequence[Border]
    outputs: Sequence[Border]

    @property
    def ports(self) -> list[Port]:
        return [b.port for b in (*self.inputs, *self.outputs) if b.stored is not b.original]

    def packed(self, feeds: Tensors) -> list[Array]:
        return [border.packed(np.asarray(feeds[border.original.name])) for border in self.inputs]

    def unpacked(self, results: Sequence[Array]) -> Tensors:
        pairs = zip(self.outputs, results, strict=True)
        return {border.original.name: border.unpacked(array) for border, array in pairs}


def bare(model: Model) -> Bare:
    """Each input and output keeps its name and its place, so signatures and metadata hold."""
    model = Cloner().model(model)
    graph = model.graph
    editor = Editor([graph])
    inputs = [_input(editor, value) for value in graph.inputs]
    taken = {border.stored for border in inputs}
    outputs = []
    for value in graph.outputs:
        outputs.append(_output(editor, value, taken))
        taken.add(outputs[-1].stored)
    editor.close()
    for original, stored, _ in (*inputs, *outputs):
        stored.name, stored.source, stored.alias = original.name, original.source, original.alias
    for border in inputs:
        border.stored.producer = None
    graph.inputs, graph.outputs = ([b.stored for b in side] for side in (inputs, outputs))
    needed = needed_for(value.producer for value in graph.outputs)
    graph.nodes = [node for node in graph.nodes if node in needed]
    graph.drop_unread_constants()
    return Bare(model, inputs, outputs)


def _input(editor: Editor, value: Value) -> Border:
    border = Border(value, value)
    while editor.uses(border.stored) == len(border.stored.users) == 1:
        (node,) = border.stored.users
        order = None if border.axes else _order(node)
        is_to_last = order and order == (0, *range(2, len(order)), 1)
        is_rounding = node.op == "QUANTIZE" and not border.stored.quantization
        inner = node.outputs[0]
        if not inner or editor.graph_output_uses[inner]:
            break
        if not (is_to_last or is_rounding or _is_cast(node, DType.INT64, DType.INT32)):
            break
        border = Border(value, inner, border.axes or order)
    return border


def _output(editor: Editor, value: Value, taken: set[Value]) -> Border:
    border = Border(value, value)
    while (node := border.stored.producer) and (inner := node.inputs[0]):
        order = None if border.axes else _order(node)
        is_to_first = order and order == (0, len(order) - 1, *range(1, len(order) - 1))
        if inner in taken or editor.graph_output_uses[inner] or not inner.producer:
            break
        if not (is_to_first or node.op == "DEQUANTIZE" or _is_cast(node, DType.INT32, DType.INT64)):
            break
        border = Border(value, inner, tuple(np.argsort(order).tolist()) if order else border.axes)
    return border


def _order(node: Node) -> tuple[int, ...] | None:
    """Of a TRANSPOSE of three or more axes."""
    order = node.inputs[1] if node.op == "TRANSPOSE" else None
    return order.data.fact.ints if order and order.data and order.data.size > 2 else None


def _is_cast(node: Node, given: DType, made: DType) -> bool:
    ends = (value for value in (*node.inputs, *node.outputs) if value)
    return node.op == "CAST" and [stored_fact(value).dtype for value in ends] == [given, made]
