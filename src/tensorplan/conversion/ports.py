"""How a converted model's inputs and outputs differ from the original's."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tensorplan.conversion.builder import Builder, narrow_type
from tensorplan.ir import Array, Cloner, DType, Fact, Model, Op, Value
from tensorplan.ops.elementwise import Cast
from tensorplan.ops.movement import Transpose
from tensorplan.rewrite.naming import make_names_unique


class PortMapping(NamedTuple):
    permutation: tuple[int, ...]  # the converted tensor is the original's `transpose` by this
    dtype: DType  # of the original

    @property
    def is_permuted(self) -> bool:
        return list(self.permutation) != sorted(self.permutation)

    @property
    def inverse(self) -> tuple[int, ...]:
        return tuple(np.argsort(self.permutation).tolist())


class Converted(NamedTuple):
    model: Model
    inputs: Mapping[str, PortMapping]
    outputs: Mapping[str, PortMapping]


def with_original_ports(model: Model, converted: Converted) -> Model:
    """A TFLite model that takes and gives exactly what the original did.

    `model` is `converted.model`, or one made from it whose inputs and outputs have the same types.
    """
    model = Cloner().model(model)
    graph, b = model.graph, Builder()
    b.facts.update((v, v.declared) for v in (*graph.inputs, *graph.outputs) if v.declared)
    for at, inner in enumerate(graph.inputs):
        port, b.scope = converted.inputs[inner.name], inner.name
        if steps := _steps(port, narrow_type(port.dtype), port.permutation):
            shape = b.fact(inner).static_shape
            fact = Fact(port.dtype, tuple(shape[axis] for axis in port.inverse))
            outer = graph.inputs[at] = b.new_value("input", fact)
            _applied(b, steps, outer)
            b.give(inner)
            inner.is_resizable, inner.alias = False, None
            _hand_name_over(inner, outer)
    first, outers = len(b.nodes), {}
    for inner in dict.fromkeys(graph.outputs):
        if inner.name in converted.outputs:
            port, b.scope = converted.outputs[inner.name], inner.name
            if steps := _steps(port, port.dtype, port.inverse):
                outers[inner] = _applied(b, steps, inner)
                _hand_name_over(inner, outers[inner])
        elif inner.producer in b.nodes[:first]:  # an input that is also an output
            outers[inner] = next(v for v in graph.inputs if inner.name == f"{v.name}/converted")
    graph.outputs = [outers.get(value, value) for value in graph.outputs]
    graph.nodes = [*b.nodes[:first], *graph.nodes, *b.nodes[first:]]
    graph.initializers += b.constants
    make_names_unique(model)
    return model


def _steps(port: PortMapping, dtype: DType, order: tuple[int, ...]) -> list[tuple[Op, Array]]:
    """The cast comes on the original's side, so that the transpose moves a type that it takes."""
    steps: list[tuple[Op, Array]] = []
    if port.is_permuted:
        steps.append((Transpose(), np.array(order, np.int32)))
    if narrow_type(port.dtype) is not port.dtype:
        steps.insert(len(steps) if dtype is port.dtype else 0, (Cast(), np.empty(0, dtype.numpy)))
    return steps


def _applied(b: Builder, steps: list[tuple[Op, Array]], x: Value) -> Value:
    for spec, setting in steps:
        x = b.build(spec, x, setting)
    return x


def _hand_name_over(inner: Value, outer: Value) -> None:
    outer.name, inner.name = inner.name, f"{inner.name}/converted"
