"""A lowered model. It is an ordinary graph, whose nodes remember the file's nodes."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from operator import attrgetter
from typing import NamedTuple, TypeAlias, cast

from tensorplan.editing.editor import Editor, Place
from tensorplan.inference import Frame, Inference
from tensorplan.ir import ABSENT, Fact, Graph, Node, Op, Value
from tensorplan.ir.graph import EMPTY
from tensorplan.ops.elementwise import Elementwise
from tensorplan.ops.matmul import MatMul
from tensorplan.ops.pool import Pool
from tensorplan.ops.reduce import Reduce
from tensorplan.ops.slicing import Slice, StridedSlice

Site: TypeAlias = tuple[Frame[Fact], Node]
"""A node of the file, at one call site."""


@dataclass(slots=True, eq=False, repr=False)
class Tensor(Value):
    """Its `source` is the file's value, and `declared` is the type that inference found."""

    producer: Kernel | None = None
    users: dict[Kernel, None] = EMPTY  # type: ignore[assignment]
    fact: Fact = ABSENT  # inside a loop, the type at the middle trip
    is_constant: bool = False
    is_declared: bool = False  # the runtime knows its shape, perhaps as symbols, before it runs
    is_static: bool = False  # it knows the numbers too, as the file fixes every input's shape
    is_result: bool = False  # of its graph
    is_blocked: bool = False  # its channels are interleaved in blocks, as vector units like them
    stored: Sequence[Tensor] = ()  # of a dequantized weight: its integers, scale and zero point

    @classmethod
    def constant(cls, fact: Fact) -> Tensor:
        return cls("", declared=fact, fact=fact, is_constant=True)

    @property
    def shape(self) -> tuple[int, ...]:
        """With 1 for each dim that is not a number."""
        return tuple(dim if isinstance(dim, int) else 1 for dim in self.fact.shape or ())


NOTHING = Tensor.constant(ABSENT)
is_constant: Callable[[Value], bool] = attrgetter("is_constant")  # of a lowered graph's values


@dataclass(slots=True, eq=False, repr=False)
class Kernel(Node):
    """What a runtime launches once. Its `op` is what that runtime calls it.

    `origins` are the file's nodes that it stands for, and `spec` is that of the first. Its bodies
    capture nothing: what they read from outside is among its inputs.
    """

    inputs: list[Tensor | None]  # type: ignore[assignment]
    outputs: list[Tensor | None]  # type: ignore[assignment]
    frames: tuple[Frame[Fact], ...] = ()  # the call site of each origin
    kind: str = ""  # what a runtime's rules call it
    extras: Mapping[str, Tensor] = EMPTY  # fused work, by name
    own_operands: list[Tensor] | None = None  # None until `operands` is first asked for

    @property
    def sites(self) -> list[Site]:
        return list(zip(self.frames, self.origins, strict=True))

    @property
    def operands(self) -> list[Tensor]:
        """The inputs in the order of the spec's family. An attribute's setting is a constant."""
        if self.own_operands is None:
            inputs = [tensor or NOTHING for tensor in self.inputs]
            self.own_operands = [
                _operand(inputs, self.spec.input_of(index), fact)
                for index, fact in enumerate(self.spec.operands([t.fact for t in inputs]))
            ]
        return self.own_operands

    @property
    def arguments(self) -> list[Tensor]:
        """The inputs that are present."""
        return list(filter(None, self.inputs))

    @property
    def results(self) -> list[Tensor]:
        """The outputs that are present."""
        return list(filter(None, self.outputs))

    @property
    def x(self) -> Tensor:
        """The first operand that is computed."""
        computed = (tensor for tensor in self.operands if not tensor.is_constant)
        return next(computed, self.operands[0] if self.operands else NOTHING)

    @property
    def y(self) -> Tensor:
        return next(filter(None, self.outputs), NOTHING)

    def readers(self) -> Iterator[Kernel]:
        """The kernels that read its results. They are known only while an editor is open."""
        for result in self.results:
            yield from result.users

    def replace_input(self, old: Value, new: Value) -> None:
        assert isinstance(new, Tensor)
        self.own_operands = [new if tensor is old else tensor for tensor in self.operands]
        Node.replace_input(self, old, new)


def _operand(inputs: Sequence[Tensor], source: int | None, fact: Fact) -> Tensor:
    if source is not None and source < len(inputs):
        return inputs[source]
    return Tensor.constant(fact) if fact.present else NOTHING


def outermost(site: Site) -> Node:
    """The node of the main graph that a node is, or runs inside."""
    frame, node = site
    while caller := frame.caller:
        frame, node = caller.frame, caller.node
    return node


def kernels_of(graph: Graph) -> list[Kernel]:
    return cast(list[Kernel], graph.nodes)


def as_tensors(values: Sequence[Value]) -> Sequence[Tensor]:
    """Some values of a lowered graph, as what they are."""
    return cast(Sequence[Tensor], values)


class Group(NamedTuple):
    """A QDQ group, before any fusion with other kernels."""

    kernel: Kernel  # its origins are the op, and what comes after that
    dequantizers: Sequence[Node]  # of the file. Other groups, or ops on floats, may share them.


@dataclass(frozen=True, eq=False)
class Lowered:
    inference: Inference
    graph: Graph
    folded: set[Site]  # computed once, on loading
    elided: set[Site]  # never run: they do nothing, were done before, or are in a quantized kernel
    groups: Sequence[Group]

    def kernels(self, graph: Graph | None = None) -> Iterator[Kernel]:
        """In running order, each followed by those of its bodies."""
        for kernel in kernels_of(graph or self.graph):
            yield kernel
            for body in kernel.bodies:
                yield from self.kernels(body)


class KernelEditor(Editor):
    """The editor, with an index of kernels by their kind."""

    def __init__(self, graph: Graph) -> None:
        self._by_kind: dict[str, dict[Kernel, None]] = {}
        super().__init__([graph])

    def of_kinds(self, kinds: Iterable[str] | None = None) -> list[Kernel]:
        """The kernels of some kinds, in running order. None means every kind."""
        wanted = self._by_kind if kinds is None else kinds
        found = (kernel for kind in wanted for kernel in self._by_kind.get(kind, ()))
        return cast(list[Kernel], self.in_order(k for k in found if k in self.places))

    def merge(self, kernels: Sequence[Kernel], merged: Kernel) -> None:
        """Puts one kernel where the last of several stood."""
        self.insert([merged], beside=kernels[-1])
        for kernel in kernels:
            self.erase(kernel)
        for result in merged.results:
            result.producer = merged

    def _add(self, node: Node, place: Place) -> None:
        assert isinstance(node, Kernel)
        self._by_kind.setdefault(node.kind, {})[node] = None
        super()._add(node, place)


def kind_of(spec: Op) -> str:
    """The name that a profile's rules know an op by, whatever its format."""
    match spec:
        case Elementwise():
            return spec.function
        case MatMul():
            return "matmul"
        case Slice() | StridedSlice():
            return "slice"
        case Reduce():
            return f"reduce_{spec.function}"
        case Pool():
            return f"{spec.function}_pool" if spec.kernel else "global_pool"
    return _snake_case(type(spec).__name__)


@cache
def _snake_case(name: str) -> str:
    return re.sub("(?<!^)(?=[A-Z])", "_", name.replace("MatMul", "Matmul")).lower()
