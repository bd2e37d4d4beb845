"""Activation memory, from the lifetimes of tensors when a target runs its kernels in order.

The caller holds every input for the whole run, and every output from when it is made. A view, or a
cache that is updated in place, shares its operand's buffer. No other buffer is reused, so a
kernel's inputs and outputs are alive together. Constants and variables belong with the weights.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

from tensorplan.analyses.liveness import Lifetime, lifetimes, live_bytes, local_peaks
from tensorplan.cost.counting import least_bytes
from tensorplan.inference.loops import LoopShapes
from tensorplan.ir import ABSENT, UNKNOWN, Dim, Facts, Graph, Op, Value
from tensorplan.ir.dims import largest_of, maximum, substitute, total
from tensorplan.lowering import Kernel, Lowered
from tensorplan.lowering.graph import kernels_of
from tensorplan.memo import by_identity
from tensorplan.ops.state import ReadVariable, Variable

_WEIGHTS = (Variable, ReadVariable)


@dataclass(frozen=True, eq=False)
class Memory:
    lowered: Lowered
    buffers: list[Lifetime]  # of the main graph
    peak_bytes: Dim
    peak_position: int | None  # None if the peak is a formula that no one kernel gives

    @property
    def peak_kernel(self) -> Kernel | None:
        at = self.peak_position
        return None if at is None else kernels_of(self.lowered.graph)[at]

    def steps(self) -> list[Dim]:
        """The bytes alive while each kernel of the main graph runs."""
        graph = self.lowered.graph
        return BufferSizes(self.lowered).steps(graph, self.buffers, list(range(len(graph.nodes))))


def memory_of(lowered: Lowered) -> Memory:
    graph, sizes = lowered.graph, BufferSizes(lowered)
    buffers = lifetimes(graph.nodes, (), graph.outputs, aliases_of(graph))
    peak, position = sizes.peak(graph, buffers)
    held = [Lifetime(value, 0, len(graph.nodes) - 1) for value in graph.inputs]
    peak += total(map(sizes.of, graph.inputs))
    if scratch := [v.data.nbytes for v in graph.initializers if v.data and v.data.is_scratch]:
        peak = maximum(peak, *scratch)  # a compiler puts the inputs and outputs inside it
    return Memory(lowered, held + buffers, peak, position)


class BufferSizes:
    def __init__(self, lowered: Lowered) -> None:
        self._inference, self._bytes = lowered.inference, by_identity(cache(least_bytes))

    def of(self, value: Value) -> Dim:
        return self._bytes(value.declared or ABSENT)

    def peak(self, graph: Graph, buffers: list[Lifetime]) -> tuple[Dim, int | None]:
        with_bodies = (at for at, kernel in enumerate(graph.nodes) if kernel.bodies)
        positions = sorted({*local_peaks(buffers), *with_bodies}) or ([0] if graph.nodes else [])
        steps = self.steps(graph, buffers, positions)
        peak = largest_of(steps or [0])
        is_one_step = peak is not UNKNOWN and peak in steps
        return peak, positions[steps.index(peak)] if is_one_step else None

    def steps(self, graph: Graph, buffers: list[Lifetime], positions: list[int]) -> list[Dim]:
        kernels, alive = kernels_of(graph), live_bytes(buffers, self.of, positions)
        return [
            size + self.inside(kernels[at]) if kernels[at].bodies else size
            for at, size in zip(positions, alive, strict=True)
        ]

    def inside(self, kernel: Kernel) -> Dim:
        """The most bytes that a kernel's bodies hold at once."""
        peaks = [self.peak(body, self._own_buffers(kernel, body))[0] for body in kernel.bodies]
        if loop := self._loop(kernel):
            ends = (0, maximum(loop.trips - 1, 0))
            peaks = [substitute(peak, {loop.index: trip}) for peak in peaks for trip in ends]
        return substitute(largest_of(peaks), self._inference.table.full_batches)

    def alive_inside(self, kernel: Kernel) -> list[Value] | None:
        """The buffers that make up `inside`, or None if their sizes change from trip to trip."""
        most = self.inside(kernel)
        for body in kernel.bodies:
            peak, at = self.peak(body, buffers := self._own_buffers(kernel, body))
            if peak == most and at is not None:
                inner = kernels_of(body)[at]
                deeper = self.alive_inside(inner) if inner.bodies else []
                alive = [value for value, first, last in buffers if first <= at <= last]
                return None if deeper is None else alive + deeper
        return None if most else []

    def _own_buffers(self, kernel: Kernel, body: Graph) -> list[Lifetime]:
        """A body's inputs are its caller's buffers, and so are its results, unless it is a loop."""
        aliases = aliases_of(body)
        results = set() if self._loop(kernel) else set(_owners(body.outputs, aliases))
        buffers = lifetimes(body.nodes, (), body.outputs, aliases)
        return [buffer for buffer in buffers if buffer.value not in results]

    def _loop(self, kernel: Kernel) -> LoopShapes | None:
        return self._inference.loops.get(kernel.frames[0].visits[kernel.origins[0]])


def aliases_of(graph: Graph) -> dict[Value, Value]:
    """Each result that needs no buffer, and the value whose buffer it is. A weight's is its own."""
    aliases: dict[Value, Value] = {}
    for kernel in kernels_of(graph):
        spec, outputs = kernel.spec, kernel.outputs
        if isinstance(spec, _WEIGHTS):
            aliases.update((result, result) for result in kernel.results)
        elif spec.is_view and spec.wiring is None and kernel.own_operands is None:  # the usual case
            if kernel.inputs and outputs and (x := kernel.inputs[0]) and (y := outputs[0]):
                aliases[y] = x
        elif _may_share(spec):
            operands = kernel.operands
            for output, operand in spec.shared_buffers(_types(operands), _types(outputs)).items():
                if operand < len(operands) and output < len(outputs) and (y := outputs[output]):
                    aliases[y] = operands[operand]
    return aliases


def _types(values: Iterable[Value | None]) -> Facts:
    return [(value.declared if value else None) or ABSENT for value in values]


def _may_share(spec: Op) -> bool:
    """A quick test, which spares most kernels the finding of their operands."""
    return spec.is_view or type(spec).shared_buffers is not Op.shared_buffers


def _owners(values: Iterable[Value], aliases: dict[Value, Value]) -> Iterator[Value]:
    for value in values:
        owner = value
        while aliases.get(owner, owner) is not owner:
            owner = aliases[owner]
        yield owner
