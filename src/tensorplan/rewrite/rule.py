"""A rule: which nodes it starts from, and a function that says what may replace one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

from tensorplan.ir import Node, Op, Operand
from tensorplan.rewrite.rewriter import Match, Rewriter

Replacement: TypeAlias = "Operand | Sequence[Operand]"
"""What stands for the node's first output, or for each output. None leaves the node alone."""

Apply: TypeAlias = Callable[[Rewriter, Match[Any]], Replacement]


class Phase(IntEnum):
    """Fusions wait for the clutter to go, as a stray reader of a tensor would hide a pattern."""

    TIDY = 1
    FUSE = 2


class Rounding(IntEnum):
    """How far a rule changes the last bits of floats."""

    SAME = 0
    OF_CONSTANTS = 1  # NumPy computes them, in place of the runtime
    OF_RUNS = 2  # the runtime computes in another order


class NodeKind(NamedTuple):
    """What decides, beside its op, which rules a node is offered to."""

    is_pure: bool
    is_exact: bool
    has_activation: bool
    has_elements: bool


@dataclass(frozen=True)
class Rule:
    name: str
    summary: str
    roots: tuple[type[Op] | str, ...]  # families, or native ops
    apply: Apply
    phase: Phase = Phase.TIDY
    on_request: bool = False  # it runs only if it is asked for by name
    reads_spec: bool = True  # so it is offered only nodes whose spec says all that they do
    keeps_activation: bool = False  # so it may be offered nodes that have one fused on
    minds_effects: bool = False  # so it may be offered random and stateful nodes
    rounding: Rounding = Rounding.SAME
    needs_elements: bool = False  # so it is offered only nodes of whose result some are known

    def starts_from(self, node: Node) -> bool:
        return any(
            node.op.lower() == root.lower()
            if isinstance(root, str)
            else isinstance(node.spec, root)
            for root in self.roots
        )

    def takes(self, kind: NodeKind) -> bool:
        is_hidden = kind.has_activation and not self.keeps_activation
        if self.reads_spec and (is_hidden or not kind.is_exact):
            return False
        return (kind.is_pure or self.minds_effects) and (
            kind.has_elements or not self.needs_elements
        )


def rule(*roots: type[Op] | str, **fields: Any) -> Callable[[Apply], Rule]:
    """Makes a rule of a function. Its name and its docstring's first line are what users see."""

    def decorate(apply: Apply) -> Rule:
        summary = (apply.__doc__ or "").strip().partition("\n")[0]
        return Rule(apply.__name__.replace("_", "-"), summary, roots, apply, **fields)

    return decorate
