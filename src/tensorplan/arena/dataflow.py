"""What planning needs to know of a graph, whatever runs it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from tensorplan.analyses.liveness import Lifetime, last_uses
from tensorplan.ir import Node, Value

BEFORE_THE_RUN = -1  # as a step
ALIGNMENT = 16  # bytes; TFLite Micro's, and enough for any vector unit of a microcontroller


def aligned(size: int, alignment: int = ALIGNMENT) -> int:
    return -(-size // alignment) * alignment


class Part(NamedTuple):
    """A run of bytes inside another tensor."""

    whole: Value
    offset: int


@dataclass(frozen=True, eq=False)
class Dataflow:
    nodes: Sequence[Node]  # in running order
    given: Sequence[Value]  # alive before the first node
    kept: Sequence[Value]  # alive after the last
    sizes: Mapping[Value, int]  # aligned, of just the tensors that are in the arena
    scratch: Mapping[Node, int] = field(default_factory=dict)  # needed while a node runs
    waits: Sequence[tuple[Node, Node]] = ()  # the first of each pair runs before the second
    views: Mapping[Value, Value] = field(default_factory=dict)  # the same bytes, reshaped
    overwritable: Mapping[Node, Sequence[Value]] = field(default_factory=dict)  # by its output
    slices: Mapping[Value, Part] = field(default_factory=dict)  # read out of a whole
    pieces: Mapping[Value, Part] = field(default_factory=dict)  # concatenated into a whole

    @cached_property
    def lifetimes(self) -> dict[Value, Lifetime]:
        """Steps count from 0. Inputs are born before them, and outputs die one after the last."""
        first = {value: BEFORE_THE_RUN for value in self.given if value in self.sizes}
        for step, node in enumerate(self.nodes):
            first.update(dict.fromkeys(self.outputs_of(node), step))
        last = last_uses([*(node.inputs for node in self.nodes), self.kept])
        return {value: Lifetime(value, at, last.get(value, at)) for value, at in first.items()}

    def inputs_of(self, node: Node) -> Iterator[Value]:
        return (value for value in node.inputs if value is not None and value in self.sizes)

    def outputs_of(self, node: Node) -> Iterator[Value]:
        return (value for value in node.outputs if value is not None and value in self.sizes)
