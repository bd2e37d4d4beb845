"""A stage's function, traced once for each shape of element and then run on blocks of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from tensorplan.errors import ShapeError, blaming
from tensorplan.inference.evaluation import apply
from tensorplan.ir import ABSENT, LEFT_OUT, Array, Arrays, DType, Fact, Facts, Graph, Node, Value
from tensorplan.ops.control import Branch, Control
from tensorplan.ops.sources import Constant, Measure
from tensorplan.ops.views import Identity
from tensorplan.pipeline import operations
from tensorplan.pipeline.operations import ElementError, Kernel

Block: TypeAlias = tuple[Array, ...]
"""One or more elements of one shape. Each component has a row for each."""

_PIECE_BYTES = 256 << 10  # of the largest tensor in one call, so that the next op finds it cached
_MOST_SPREAD_BYTES = 1 << 20
_FAILURES = (ArithmeticError, LookupError, ValueError, ShapeError)


def rows_of(block: Block, start: int, stop: int | None = None) -> Block:
    return tuple(component[start:stop] for component in block)


def split(block: Block, rows: int) -> Iterator[Block]:
    return (rows_of(block, start, start + rows) for start in range(0, len(block[0]), rows))


class Body(NamedTuple):
    stage: Node
    captured: Arrays


class _Tensor(NamedTuple):
    """A constant, or with a `register` something that varies from element to element."""

    fact: Fact
    array: Array = LEFT_OUT
    register: int | None = None

    @classmethod
    def of(cls, array: Array) -> _Tensor:
        return cls(Fact.of_array(array), array)


class _Step(NamedTuple):
    stage: Node
    node: Node
    operands: Sequence[_Tensor]
    results: Sequence[_Tensor]

    @property
    def facts(self) -> Facts:
        return [tensor.fact for tensor in self.operands]

    def kernel(self, spare: Container[int | None]) -> Kernel:
        registers = [tensor.register for tensor in self.operands]
        return operations.kernel(
            self.node.spec,
            self.facts,
            [register is not None for register in registers],
            [tensor.fact for tensor in self.results],
            [register in spare for register in registers],
        )


class _DependsOnDataError(Exception):
    """A shape or a branch is not the same for all elements."""


class _Trace:
    """Computes at once what is constant, and notes a step for the rest."""

    def __init__(self) -> None:
        self.steps: list[_Step] = []
        self.varying: list[Fact] = []  # by register

    def variable(self, fact: Fact) -> _Tensor:
        self.varying.append(fact.typed())
        return _Tensor(fact.typed(), register=len(self.varying) - 1)

    def chain(self, bodies: Iterable[Body], element: Sequence[_Tensor]) -> Sequence[_Tensor]:
        for stage, captured in bodies:
            element = self.graph(stage, stage.bodies[0], [*element, *map(_Tensor.of, captured)])
        return element

    def graph(self, stage: Node, graph: Graph, arguments: Sequence[_Tensor]) -> list[_Tensor]:
        tensors: dict[Value | None, _Tensor] = {None: _Tensor(ABSENT)}
        tensors |= {v: _Tensor.of(v.data.array()) for v in graph.initializers if v.data}
        tensors |= zip(graph.inputs, arguments, strict=True)
        for node in graph.nodes:
            try:
                results = self._node(stage, node, [tensors[value] for value in node.inputs])
            except _FAILURES as error:
                raise _failure(stage, node, error) from error
            tensors |= (pair for pair in zip(node.outputs, results, strict=False) if pair[0])
        return [tensors[value] for value in graph.outputs]

    def _node(self, stage: Node, node: Node, inputs: list[_Tensor]) -> Sequence[_Tensor]:
        spec = node.spec
        if isinstance(spec, Identity):
            return inputs
        if isinstance(spec, Constant) and spec.tensor:
            return [_Tensor(spec.tensor.fact, spec.tensor.array())]
        if isinstance(spec, Control):
            side = _side(spec, inputs[0]) if isinstance(spec, Branch) else 0
            arguments = [inputs[i] for i in spec.ports[side].parameters if i is not None]
            return self.graph(stage, node.bodies[side], arguments)
        outputs, operands = apply(spec, [tensor.fact for tensor in inputs]), _wired(node, inputs)
        if isinstance(spec, Measure):
            return [_Tensor.of(array) for fact in outputs if (array := fact.array()) is not None]
        if all(tensor.register is None for tensor in operands):
            arrays = operations.compute(spec, [tensor.array for tensor in operands], outputs)
            return list(map(_Tensor.of, arrays))
        if not all(fact.is_static for fact in outputs):
            raise _DependsOnDataError
        facts, results = [tensor.fact for tensor in operands], list(map(self.variable, outputs))
        if operations.is_elementwise(spec, facts, outputs):
            operands = [_spread(tensor, outputs[0]) for tensor in operands]
        self.steps.append(_Step(stage, node, operands, results))
        return results


def _side(spec: Branch, choice: _Tensor) -> int:
    taken = None if choice.register is not None else spec.taken(Fact.of_array(choice.array))
    if taken is None:
        raise _DependsOnDataError
    return taken


def _wired(node: Node, inputs: list[_Tensor]) -> list[_Tensor]:
    def operand(source: int | Fact | None) -> _Tensor:
        if isinstance(source, Fact):
            return _Tensor(source, LEFT_OUT if (array := source.array()) is None else array)
        return _Tensor(ABSENT) if source is None else inputs[source]

    spec = node.spec
    operands = inputs if spec.wiring is None else list(map(operand, spec.wiring))
    return operands + [_Tensor(ABSENT)] * ((spec.arity or 0) - len(operands))


def _spread(tensor: _Tensor, result: Fact) -> _Tensor:
    """NumPy would broadcast a constant for each channel three elements at a time."""
    shape = result.static_shape
    while len(shape) > tensor.array.ndim and _bytes(tensor.fact.like(shape)) > _MOST_SPREAD_BYTES:
        shape = shape[1:]
    if tensor.array.size < 2 or _bytes(tensor.fact.like(shape)) > _MOST_SPREAD_BYTES:
        return tensor
    return tensor._replace(array=np.broadcast_to(tensor.array, shape).copy())


def _bytes(fact: Fact) -> int:
    return int(np.prod(fact.static_shape)) * fact.dtype.numpy.itemsize


def _failure(stage: Node, node: Node, error: Exception) -> ElementError:
    return ElementError(f"{': '.join(map(str, dict.fromkeys((stage, node))))}: {error}")


def constant(value: Value, graph: Graph, nodes: list[Node]) -> Array:
    """The elements of a value of the main graph, which `nodes` compute from nothing."""
    with blaming(f"'{value.name}'"), np.errstate(all="ignore"):
        part = Graph("", [], [value], nodes, graph.initializers)
        array = value.data.array() if value.data else _Trace().graph(nodes[-1], part, [])[0].array
    return np.broadcast_to(array, array.shape)  # read-only, as elements may look into it


class _Program:
    """The function for elements of one shape."""

    def __init__(self, bodies: Sequence[Body], element: Facts) -> None:
        trace = _Trace()
        self._results = trace.chain(bodies, list(map(trace.variable, element)))
        sizes = [*map(_bytes, trace.varying), *(t.array.nbytes for t in self._results)]
        self.row_bytes, self.rows = sum(sizes), max(_PIECE_BYTES // max(*sizes, 1), 1)
        reads = [*self._results, *(tensor for step in trace.steps for tensor in step.operands)]
        readers = Counter(tensor.register for tensor in reads)
        made = (
            s.results[0] for s in trace.steps if operations.makes_its_result(s.node.spec, s.facts)
        )
        spare = {tensor.register for tensor in made if readers[tensor.register] == 1}
        self._steps: list[tuple[_Step, Kernel, set[int | None]]] = []  # and what it reads last
        needed = {tensor.register for tensor in self._results} | {None}
        for step in reversed(trace.steps):
            spent = {tensor.register for tensor in step.operands} - needed
            self._steps.append((step, step.kernel(spare), spent))
            needed |= spent
        self._steps.reverse()

    def __call__(self, block: Block) -> Block:
        registers: dict[int | None, Array] = dict(enumerate(block))
        rows = len(block[0])
        for (stage, node, operands, results), kernel, spent in self._steps:
            arrays = [registers.get(tensor.register, tensor.array) for tensor in operands]
            try:
                for tensor, array in zip(results, kernel(rows, arrays), strict=True):
                    registers[tensor.register] = array
            except _FAILURES as error:
                raise _failure(stage, node, error) from error
            for register in spent:
                del registers[register]
        return tuple(
            np.ascontiguousarray(registers[tensor.register])
            if tensor.register is not None
            else np.repeat(tensor.array[None], rows, axis=0)
            for tensor in self._results
        )


class Function:
    """The functions of one or more stages in a row. Any thread may call it."""

    def __init__(self, bodies: Sequence[Body]) -> None:
        self.bodies = bodies
        self._programs = lru_cache(maxsize=64)(self._traced)

    def _traced(self, *kinds: tuple[np.dtype, tuple[int, ...]]) -> _Program | None:
        element = [Fact(DType(dtype.name), shape) for dtype, shape in kinds]
        with suppress(_DependsOnDataError), np.errstate(all="ignore"):
            return _Program(self.bodies, element)
        return None

    def _program(self, block: Block) -> _Program | None:
        return self._programs(*((component.dtype, component.shape[1:]) for component in block))

    def row_bytes(self, block: Block) -> int:
        """Of all the tensors that it makes for one element. 0 if data decides that."""
        return program.row_bytes if (program := self._program(block)) else 0

    def __call__(self, block: Block) -> Block:
        """`block` must be one element, or a piece that `over` has cut."""
        with np.errstate(all="ignore"):
            if program := self._program(block):
                return program(block)
            element = [_Tensor.of(component[0, ...]) for component in block]
            return tuple(t.array[None].copy() for t in _Trace().chain(self.bodies, element))

    def over(self, blocks: Iterable[Block]) -> Iterator[tuple[Block, Block]]:
        """Pieces of the blocks, with their results. An error comes after the elements before it."""
        for block in blocks:
            program = self._program(block)
            for piece in split(block, program.rows if program else 1):
                try:
                    results = self(piece)
                except ElementError:
                    results = None
                if results is None:
                    yield from ((row, self(row)) for row in split(piece, 1))
                else:
                    yield piece, results
