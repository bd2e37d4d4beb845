"""Graphs, nodes and values. Names and ops are the file's own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from tensorplan.ir.data import Data
from tensorplan.ir.dims import UNKNOWN
from tensorplan.ir.dtypes import DType
from tensorplan.ir.facts import Fact
from tensorplan.ir.op import Op


class BodyRef(NamedTuple):
    """An attribute that holds a graph: its place in `Node.bodies`."""

    position: int


class ParameterRef(NamedTuple):
    """An attribute inside a function that takes its value from the call."""

    name: str


Attribute: TypeAlias = (
    "int | float | str | bytes | Data | Fact | BodyRef | ParameterRef | tuple[Attribute, ...]"
)


class Quantization(NamedTuple):
    """real = scale * (stored - zero_point), for formats that keep this on the tensor."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0


class _Empty(dict[Any, Any]):
    __hash__ = object.__hash__  # type: ignore[assignment]  # so that it can be a field's default


EMPTY: dict[Any, Any] = _Empty()
"""Shared by the many objects that have no entries, and never added to."""


@dataclass(slots=True, eq=False, repr=False)
class Value:
    name: str
    producer: Node | None = None
    declared: Fact | None = None  # what the file says, which may be stale
    data: Data | None = None  # of a constant; of a graph input, only its default
    quantization: Quantization | None = None
    is_resizable: bool = False  # an input whose declared dims are only a default
    alias: str | None = None  # of an input: what a signature calls it, which users may type too
    open_axes: tuple[int, ...] = ()  # of a resizable input: those that the file expects to change
    dim_aliases: Mapping[str, str] | None = None  # of an input: symbols, by the file's own names
    users: dict[Node, None] = EMPTY  # the nodes that read it, while an editor is open
    source: object = None

    @property
    def open_type(self) -> Fact | None:
        """`declared`, without the sizes that are only defaults."""
        fact = self.declared
        for axis in self.open_axes:
            fact = fact and fact.with_dim(axis, UNKNOWN)
        return fact

    @property
    def is_optional(self) -> bool:
        """Whether a caller may leave this input out: it has a default, or an optional type."""
        return bool(self.data or (self.declared and self.declared.dtype is DType.OPTIONAL))

    @property
    def unsized_axes(self) -> list[int]:
        """Open axes whose default of 1 only holds the place. For a batch, 1 is a real size."""
        shape = (self.declared.shape if self.declared else None) or ()
        return [a for a in self.open_axes if shape[a : a + 1] == (1,) and (a or len(shape) == 1)]

    def __repr__(self) -> str:
        return f"Value({self.name!r})"


@dataclass(slots=True, eq=False, repr=False)
class Node:
    """An op applied to values. To change its op or attributes, build another node."""

    name: str
    op: str
    domain: str
    inputs: list[Value | None]
    outputs: list[Value | None]
    attributes: Mapping[str, Attribute]
    spec: Op
    bodies: tuple[Graph, ...] = ()  # subgraphs, or the functions that it calls
    after: tuple[Node, ...] = ()  # control edges
    source: object = None  # the file's record, from which a writer copies what did not change
    origins: tuple[Node, ...] = ()  # of a node that a pass made: the file's nodes that it replaces

    @property
    def label(self) -> str:
        """The name, or for a node without one, its op and first output."""
        return self.name or f"{self.op}:{next((v.name for v in self.outputs if v), '')}"

    def reads(self) -> list[Value]:
        """The inputs, and the values that the bodies capture."""
        values = [value for value in self.inputs if value is not None]
        for body in self.bodies:
            values += body.captures
        return values

    def with_bodies(self) -> Sequence[Node]:
        """This node, and every node of the subgraphs and functions that it reaches."""
        if not self.bodies:
            return (self,)
        return self, *(
            node for body in self.bodies for graph in body.walk() for node in graph.nodes
        )

    def replace_input(self, old: Value, new: Value) -> None:
        self.inputs = [new if value is old else value for value in self.inputs]

    def __repr__(self) -> str:
        return f"node '{self.label}' ({self.op})"


@dataclass(slots=True, eq=False, repr=False)
class Graph:
    """Nodes in an order in which they can run."""

    name: str
    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    initializers: list[Value] = field(default_factory=list)  # constants that no node produces
    captures: list[Value] = field(default_factory=list)  # read here or deeper, defined outside
    feedback: list[Value] = field(default_factory=list)  # back edges: read before produced
    is_function: bool = False  # shared by its callers, where a subgraph belongs to its node
    is_pruned: bool = False  # a node runs only if an output or an effect needs it
    source: object = None
    namespace: tuple[str, ...] = ()  # of a function: its domain and its overload

    def values(self) -> Iterator[Value]:
        """Every value that this graph defines, once."""
        yield from dict.fromkeys(self.inputs + self.initializers)
        for node in self.nodes:
            yield from filter(None, node.outputs)

    def drop_unread_constants(self) -> None:
        read = {*self.inputs, *self.outputs, *(x for node in self.nodes for x in node.reads())}
        self.initializers = [value for value in self.initializers if value in read]

    def walk(self) -> Iterator[Graph]:
        """This graph, and every subgraph and function that it reaches, once each."""
        seen, pending = {self}, [self]
        while pending:
            graph = pending.pop()
            yield graph
            for node in graph.nodes:
                for body in node.bodies:
                    if body not in seen:
                        seen.add(body)
                        pending.append(body)

    def __repr__(self) -> str:
        return f"Graph({self.name!r}, {len(self.nodes)} nodes)"


def origins_of(nodes: Iterable[Node]) -> tuple[Node, ...]:
    """The file's nodes that some nodes stand for, each once."""
    return tuple(dict.fromkeys(origin for node in nodes for origin in node.origins or (node,)))
