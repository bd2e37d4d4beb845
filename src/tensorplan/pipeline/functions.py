"""A stage's function, traced once for each shape of element and then run on blocks of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from tensorplan.ir import (
    Array,
    Arrays,
    DType,
    Fact,
    Facts,
)
from tensorplan.pipeline import operations
from tensorplan.pipeline.operations import ElementError, Kernel, Writer
from tensorplan.pipeline.tracing import (
    FAILURES,
    Body,
    DependsOnDataError,
    Step,
    Trace,
    TracedValue,
    failure,
    size_bytes,
)

Block: TypeAlias = tuple[Array, ...]
"""One or more elements of one shape. Each component has a row for each."""

Layout: TypeAlias = tuple[tuple[np.dtype, tuple[int, ...]], ...]
"""The type and the shape of each component of an element."""

_PIECE_BYTES = 256 << 10  # of the largest tensor in one call, so that the next op finds it cached


def rows_of(block: Block, start: int, stop: int | None = None) -> Block:
    return tuple(component[start:stop] for component in block)


def split(block: Block, rows: int) -> Iterator[Block]:
    return (rows_of(block, start, start + rows) for start in range(0, len(block[0]), rows))


class _Instruction(NamedTuple):
    step: Step
    kernel: Kernel
    writer: Writer | None
    overwritten: int | None  # the register whose array may take the result
    destination: int | None  # the function's result whose array may, where that is given
    spent: set[int | None]  # the registers that it reads last


class _Program:
    """The function for elements of one shape."""

    def __init__(self, bodies: Sequence[Body], element: Facts) -> None:
        trace = Trace()
        self._results = trace.chain(bodies, list(map(trace.variable, element)))
        sizes = [*map(size_bytes, trace.varying), *(t.array.nbytes for t in self._results)]
        self.row_bytes, self.largest_bytes = sum(sizes), max(*sizes, 1)
        self.layout = tuple((t.fact.dtype.numpy, t.fact.static_shape) for t in self._results)
        self._instructions = list(_instructions(trace.steps, self._results))[::-1]

    def __call__(self, block: Block) -> Block:
        rows = len(block[0])
        return tuple(
            np.repeat(array[None], rows, 0)
            if tensor.register is None
            else np.ascontiguousarray(array)
            for tensor, array in zip(self._results, self._run(block, None), strict=True)
        )

    def write(self, block: Block, destinations: Block) -> None:
        for array, destination in zip(self._run(block, destinations), destinations, strict=True):
            if array is not destination:
                destination[...] = array

    def _run(self, block: Block, destinations: Block | None) -> Arrays:
        registers: dict[int | None, Array] = dict(enumerate(block))
        for step, kernel, writer, overwritten, destination, spent in self._instructions:
            arrays = [registers.get(tensor.register, tensor.array) for tensor in step.operands]
            out = registers.get(overwritten)
            if destinations and destination is not None:
                out = destinations[destination]
            try:
                if writer and out is not None:
                    writer(arrays, out)
                    results: Arrays = [out]
                else:
                    results = kernel(len(block[0]), arrays)
                registers.update(zip((t.register for t in step.results), results, strict=True))
            except FAILURES as error:
                raise failure(step.stage, step.node, error) from error
            for register in spent:
                del registers[register]
        return [registers.get(tensor.register, tensor.array) for tensor in self._results]


def _instructions(steps: Sequence[Step], results: Sequence[TracedValue]) -> Iterator[_Instruction]:
    """The last first. A chain of ops that each overwrite the one before shares one destination."""
    reads = [*results, *(tensor for step in steps for tensor in step.operands)]
    readers = Counter(tensor.register for tensor in reads)
    made = (s.results[0] for s in steps if operations.makes_its_result(s.node.spec, s.facts))
    spare = {tensor.register for tensor in made if readers[tensor.register] == 1}
    destinations = {tensor.register: at for at, tensor in enumerate(results)}
    needed = {*destinations, None}
    for step in reversed(steps):
        overwritten = destination = None
        if writer := operations.writer(*step.signature):
            (result,) = step.results
            alike = (t.register for t in step.operands if t.fact == result.fact)
            overwritten = next(filter(spare.__contains__, alike), None)
            destination = destinations.get(result.register)
            if overwritten is not None and destination is not None:
                destinations[overwritten] = destination
        spent = {tensor.register for tensor in step.operands} - needed
        needed |= spent
        kernel = operations.kernel(*step.signature)
        yield _Instruction(step, kernel, writer, overwritten, destination, spent)


class Function:
    """The functions of one or more stages in a row. Any thread may call it."""

    def __init__(self, bodies: Sequence[Body]) -> None:
        self.bodies = bodies
        self._programs = lru_cache(maxsize=64)(self._traced)

    def _traced(self, *kinds: tuple[np.dtype, tuple[int, ...]]) -> _Program | None:
        element = [Fact(DType(dtype.name), shape) for dtype, shape in kinds]
        with suppress(DependsOnDataError), np.errstate(all="ignore"):
            return _Program(self.bodies, element)
        return None

    def _program(self, block: Block) -> _Program | None:
        return self._programs(*((component.dtype, component.shape[1:]) for component in block))

    def row_bytes(self, block: Block) -> int:
        """Of all the tensors that it makes for one element. 0 if data decides that."""
        return program.row_bytes if (program := self._program(block)) else 0

    def rows_within(self, block: Block, most_bytes: int) -> int:
        """How many of its elements one call can take, for no tensor to be larger. At least one."""
        return (
            max(most_bytes // program.largest_bytes, 1) if (program := self._program(block)) else 1
        )

    def layout(self, block: Block) -> Layout | None:
        """That of the results. None if data decides it."""
        return program.layout if (program := self._program(block)) else None

    def write(self, block: Block, destinations: Block) -> None:
        """Puts the results into arrays of their `layout`."""
        program = self._program(block)
        assert program
        with np.errstate(all="ignore"):
            program.write(block, destinations)

    def __call__(self, block: Block) -> Block:
        """`block` must be one element, or a piece that `over` has cut."""
        with np.errstate(all="ignore"):
            if program := self._program(block):
                return program(block)
            element = [TracedValue.of(component[0, ...]) for component in block]
            return tuple(t.array[None].copy() for t in Trace().chain(self.bodies, element))

    def over(self, blocks: Iterable[Block]) -> Iterator[tuple[Block, Block]]:
        """Pieces of the blocks, with their results. An error comes after the elements before it."""
        for block in blocks:
            for piece in split(block, self.rows_within(block, _PIECE_BYTES)):
                try:
                    results = self(piece)
                except ElementError:
                    results = None
                if results is None:
                    yield from ((row, self(row)) for row in split(piece, 1))
                else:
                    yield piece, results
