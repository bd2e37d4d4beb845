"""`rule`: rewrites of the user's own, in the native ops of a model's format."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorplan.api.arguments import users_code
from tensorplan.api.types import TensorType, described
from tensorplan.editing import MatchFailure
from tensorplan.errors import ShapeError, UsageError
from tensorplan.ir import (
    Array,
    ArrayData,
    Attribute,
    Data,
    NativeOp,
    Node,
    Op,
    Operand,
    Value,
)
from tensorplan.rewrite import Match, Replacement, Rewriter, Rule


class Tensor:
    """A tensor as a rule sees it. Two of these are equal if they are the same tensor."""

    def __init__(self, rewriter: Rewriter, value: Value) -> None:
        self._rewriter, self._value = rewriter, value

    @property
    def name(self) -> str:
        return self._value.name

    @property
    def type(self) -> TensorType:
        return described(self._rewriter.fact(self._value))

    @property
    def constant(self) -> Array | None:
        """The elements, unless they depend on the inputs. The array is read-only."""
        array = self._rewriter.constant(self._value)
        return None if array is None else np.broadcast_to(array, array.shape)

    @property
    def producer(self) -> Operation | None:
        """None for inputs and constants, and for nodes that are random or stateful."""
        node = self._value.producer
        is_shown = node and not self._value.data and self._rewriter.is_pure(node)
        return Operation(self._rewriter, node) if node and is_shown else None

    @property
    def uses(self) -> int:
        return self._rewriter.uses(self._value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tensor) and other._value is self._value

    def __hash__(self) -> int:
        return hash(self._value)

    def __repr__(self) -> str:
        return f"<tensor '{self.name}': {self._rewriter.fact(self._value)}>"


class Operation:
    """A node as a rule sees it. An input that is left out is None."""

    name: str
    op: str
    domain: str
    inputs: list[Tensor | None]
    outputs: list[Tensor | None]

    def __init__(self, rewriter: Rewriter, node: Node) -> None:
        self._rewriter, self._node = rewriter, node
        self.name, self.op, self.domain = node.name, node.op, node.domain
        self.inputs = [Tensor(rewriter, value) if value else None for value in node.inputs]
        self.outputs = [Tensor(rewriter, value) if value else None for value in node.outputs]

    @property
    def attributes(self) -> Mapping[str, Any]:
        """With the format's defaults for those that are left out."""
        given = {
            **self._rewriter.model.dialect.encoder.defaults(self._node),
            **self._node.attributes,
        }
        return {k: item.array() if isinstance(item, Data) else item for k, item in given.items()}

    def build(self, op: str, *inputs: Tensor | Array | None, **attributes: Any) -> Tensor:
        """Drafts a node with one output. It is added only if the rule's result needs it."""
        settings = {name: _attribute(given) for name, given in attributes.items()}
        try:
            (value,) = self._rewriter.native(NativeOp(op, [*map(_operand, inputs)], settings))
        except ShapeError as error:
            raise UsageError(f"it built a {op} that cannot run: {error}") from error
        return Tensor(self._rewriter, value)

    def __repr__(self) -> str:
        return f"<{self._node}>"


def _operand(given: object) -> Operand:
    if isinstance(given, Tensor):
        return given._value
    if given is not None and not isinstance(given, np.ndarray | np.generic):
        raise UsageError(f"a rule must give tensors or NumPy arrays, not {given!r:.60}")
    return None if given is None else np.array(given)


def _attribute(given: Any) -> Attribute:
    if isinstance(given, np.ndarray):
        return ArrayData(given)
    if isinstance(given, list | tuple):
        return tuple(map(_attribute, given))
    plain: Attribute = given.item() if isinstance(given, np.generic) else given
    return plain


def rule(*ops: str) -> Callable[[Callable[[Operation], Any]], Rule]:
    """Makes a function into a rule for `optimize(add=[...])`, which tries it on each of `ops`.

    It returns what should replace the node's output: a tensor or a NumPy array, or a list of those
    with one for each output. None leaves the node alone.
    """
    if not ops or not all(isinstance(op, str) for op in ops):
        raise UsageError("name the ops that the rule starts from, as in @rule('Relu')")

    def decorate(function: Callable[[Operation], Any]) -> Rule:
        name, summary = function.__name__.replace("_", "-"), function.__doc__ or ""

        def adapted(rewriter: Rewriter, match: Match[Op]) -> Replacement:
            with users_code(f"rule {name}", MatchFailure):
                found = function(Operation(rewriter, match.node))
            if any(v.producer is match.node for draft in rewriter.nodes for v in draft.reads()):
                raise UsageError(f"rule {name} builds on the output that it replaces")
            return [*map(_operand, found)] if isinstance(found, Sequence) else _operand(found)

        return Rule(name, summary, ops, adapted, reads_spec=False)

    return decorate
