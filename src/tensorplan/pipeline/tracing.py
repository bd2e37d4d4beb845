"""Tracing a stage's function for one shape of element: what is constant, and the steps left."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tensorplan.errors import ShapeError, blaming
from tensorplan.inference.evaluation import apply
from tensorplan.ir import (
    ABSENT,
    LEFT_OUT,
    Array,
    Arrays,
    Fact,
    Facts,
    Graph,
    Node,
    Op,
    Value,
)
from tensorplan.ops.control import Branch, Control
from tensorplan.ops.elementwise import Elementwise
from tensorplan.ops.sources import Constant, Measure
from tensorplan.ops.views import Identity
from tensorplan.pipeline import operations
from tensorplan.pipeline.operations import ElementError

_MOST_SPREAD_BYTES = 1 << 20
FAILURES = (ArithmeticError, LookupError, ValueError, ShapeError)


class Body(NamedTuple):
    stage: Node
    captured: Arrays


class TracedValue(NamedTuple):
    """A constant, or with a `register` something that varies from element to element."""

    fact: Fact
    array: Array = LEFT_OUT
    register: int | None = None

    @classmethod
    def of(cls, array: Array) -> TracedValue:
        return cls(Fact.of_array(array), array)


class Step(NamedTuple):
    stage: Node
    node: Node
    operands: Sequence[TracedValue]
    results: Sequence[TracedValue]

    @property
    def facts(self) -> Facts:
        return [tensor.fact for tensor in self.operands]

    @property
    def signature(self) -> tuple[Op, Facts, list[bool], Facts]:
        """What its kernel is made from."""
        varies = [tensor.register is not None for tensor in self.operands]
        return self.node.spec, self.facts, varies, [tensor.fact for tensor in self.results]


class DependsOnDataError(Exception):
    """A shape or a branch is not the same for all elements."""


class Trace:
    """Computes at once what is constant, and notes a step for the rest."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.varying: list[Fact] = []  # by register

    def variable(self, fact: Fact) -> TracedValue:
        self.varying.append(fact.typed())
        return TracedValue(fact.typed(), register=len(self.varying) - 1)

    def chain(
        self, bodies: Iterable[Body], element: Sequence[TracedValue]
    ) -> Sequence[TracedValue]:
        for stage, captured in bodies:
            element = self.graph(stage, stage.bodies[0], [*element, *map(TracedValue.of, captured)])
        return element

    def graph(
        self, stage: Node, graph: Graph, arguments: Sequence[TracedValue]
    ) -> list[TracedValue]:
        tensors: dict[Value | None, TracedValue] = {None: TracedValue(ABSENT)}
        tensors |= {v: TracedValue.of(v.data.array()) for v in graph.initializers if v.data}
        tensors |= zip(graph.inputs, arguments, strict=True)
        for node in graph.nodes:
            try:
                results = self._node(stage, node, [tensors[value] for value in node.inputs])
            except FAILURES as error:
                raise failure(stage, node, error) from error
            tensors |= (pair for pair in zip(node.outputs, results, strict=False) if pair[0])
        return [tensors[value] for value in graph.outputs]

    def _node(self, stage: Node, node: Node, inputs: list[TracedValue]) -> Sequence[TracedValue]:
        spec = node.spec
        if isinstance(spec, Identity):
            return inputs
        if isinstance(spec, Constant) and spec.tensor:
            return [TracedValue(spec.tensor.fact, spec.tensor.array())]
        if isinstance(spec, Control):
            side = _side(spec, inputs[0]) if isinstance(spec, Branch) else 0
            arguments = [inputs[i] for i in spec.ports[side].parameters if i is not None]
            return self.graph(stage, node.bodies[side], arguments)
        outputs, operands = apply(spec, [tensor.fact for tensor in inputs]), _wired(node, inputs)
        if isinstance(spec, Measure):
            return [
                TracedValue.of(array) for fact in outputs if (array := fact.array()) is not None
            ]
        if all(tensor.register is None for tensor in operands):
            arrays = operations.compute(spec, [tensor.array for tensor in operands], outputs)
            return list(map(TracedValue.of, arrays))
        if not all(fact.is_static for fact in outputs):
            raise DependsOnDataError
        facts, results = [tensor.fact for tensor in operands], list(map(self.variable, outputs))
        if operations.is_elementwise(spec, facts, outputs):
            operands = [_spread(tensor, outputs[0], spec) for tensor in operands]
        self.steps.append(Step(stage, node, operands, results))
        return results


def _side(spec: Branch, choice: TracedValue) -> int:
    taken = None if choice.register is not None else spec.taken(Fact.of_array(choice.array))
    if taken is None:
        raise DependsOnDataError
    return taken


def _wired(node: Node, inputs: list[TracedValue]) -> list[TracedValue]:
    def operand(source: int | Fact | None) -> TracedValue:
        if isinstance(source, Fact):
            return TracedValue(source, LEFT_OUT if (array := source.array()) is None else array)
        return TracedValue(ABSENT) if source is None else inputs[source]

    spec = node.spec
    operands = inputs if spec.wiring is None else list(map(operand, spec.wiring))
    return operands + [TracedValue(ABSENT)] * ((spec.arity or 0) - len(operands))


def _spread(tensor: TracedValue, result: Fact, spec: Op) -> TracedValue:
    """NumPy would broadcast a constant for each channel three elements at a time.

    It has vector loops for a scalar operand too, except in `minimum` and `maximum`.
    """
    least = 1 if isinstance(spec, Elementwise) and spec.function in ("min", "max") else 2
    shape = result.static_shape
    while (
        len(shape) > tensor.array.ndim and size_bytes(tensor.fact.like(shape)) > _MOST_SPREAD_BYTES
    ):
        shape = shape[1:]
    if tensor.array.size < least or size_bytes(tensor.fact.like(shape)) > _MOST_SPREAD_BYTES:
        return tensor
    return tensor._replace(array=np.broadcast_to(tensor.array, shape).copy())


def size_bytes(fact: Fact) -> int:
    return int(np.prod(fact.static_shape)) * fact.dtype.numpy.itemsize


def failure(stage: Node, node: Node, error: Exception) -> ElementError:
    return ElementError(f"{': '.join(map(str, dict.fromkeys((stage, node))))}: {error}")


def constant(value: Value, graph: Graph, nodes: list[Node]) -> Array:
    """The elements of a value of the main graph, which `nodes` compute from nothing."""
    with blaming(f"'{value.name}'"), np.errstate(all="ignore"):
        part = Graph("", [], [value], nodes, graph.initializers)
        array = value.data.array() if value.data else Trace().graph(nodes[-1], part, [])[0].array
    return np.broadcast_to(array, array.shape)  # read-only, as elements may look into it
