"""The way back from a spec to a native node. A binding decodes; an encoder encodes."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import ClassVar, NamedTuple, TypeAlias

from tensorplan.ir.facts import Array, Fact, Facts
from tensorplan.ir.graph import Attribute, Graph, Node, Value
from tensorplan.ir.op import Op

Operand: TypeAlias = Value | Array | None
"""A tensor of the graph, a new constant, or nothing."""


class Request(NamedTuple):
    """A node that shared code wants. The spec has no wiring: operands are in its family's order."""

    spec: Op
    operands: Sequence[Operand]
    facts: Facts  # of the operands
    results: Facts

    def operand(self, index: int) -> Operand:
        return self.operands[index] if index < len(self.operands) else None

    def ints(self, index: int) -> tuple[int, ...] | None:
        """The elements of an operand, for formats that keep them in an attribute."""
        return self.facts[index].ints if index < len(self.facts) else None

    @property
    def x(self) -> Fact:
        return self.facts[0]


class NativeOp(NamedTuple):
    """A node in a format's own terms, before it has a name or a place."""

    op: str
    inputs: Sequence[Operand]
    attributes: Mapping[str, Attribute] = {}
    domain: str = ""


class OpEncoder:
    """What rewrites need of a format. This base class allows only those that need nothing."""

    declares_types: ClassVar[bool] = False
    """Whether a file stores the type of every tensor, so that new values need theirs declared."""

    prefers_initializers: ClassVar[bool] = False
    """Whether a Constant node may be written as an initializer, which takes less room."""

    def defaults(self, node: Node) -> Mapping[str, Attribute]:
        """What the format gives the attributes that a node leaves out, where that is known."""
        return {}

    def seed_attributes(self, node: Node, seed: int) -> Mapping[str, Attribute]:
        """The attributes that make a random node draw the same numbers in every session."""
        return {} if node.op.startswith("Stateless") else {"seed": seed, "seed2": seed}

    def attribute_names(self, op: str) -> Collection[str] | None:
        """All that an op may have, in any version. None if the format does not list them."""
        return None

    def encode(self, request: Request) -> NativeOp | None:
        """The one standard op that does what is asked, if this version of the format has it."""
        return None

    def can_inline(self, function: Graph) -> bool:
        """Whether a function's nodes do the same when they stand in place of a call."""
        return False
