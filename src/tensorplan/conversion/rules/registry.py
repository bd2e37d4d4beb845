"""What a rule is given, and the table of rules."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

from tensorplan.conversion.builder import Builder, Unsupported
from tensorplan.conversion.tensors import Sizes, Tensor
from tensorplan.ir import Array, Op, Operand
from tensorplan.rewrite import Match

S = TypeVar("S", bound=Op, covariant=True)


@dataclass(frozen=True)
class Operation(Generic[S]):
    """A node, whose operands are in its family's order."""

    match: Match[S]
    _tensor: Callable[[Operand], Tensor]
    _constant: Callable[[Operand], Array | None]

    @property
    def spec(self) -> S:
        return self.match.spec

    @property
    def shape(self) -> Sizes:
        """Of the first result."""
        return self.match.result.static_shape

    def __getitem__(self, position: int) -> Tensor:
        return self._tensor(self.match.operands[position])

    def tensors(self) -> list[Tensor]:
        return list(map(self._tensor, self.match.operands))

    def optional(self, position: int) -> Tensor | None:
        return self[position] if self.has(position) else None

    def has(self, position: int) -> bool:
        facts = self.match.facts
        return position < len(facts) and facts[position].size != 0

    def known(self, position: int) -> Array | None:
        """An operand's elements in their own type, if it is there and constant."""
        return self._constant(self.match.operands[position]) if self.has(position) else None

    def constant(self, position: int, role: str) -> Array:
        if (array := self.known(position)) is None:
            raise Unsupported(f"its {role} must be constant")
        return array


Rule: TypeAlias = Callable[[Builder, Operation[Any]], Tensor | Sequence[Tensor]]
_Rule = TypeVar("_Rule", bound=Rule)
RULES: dict[type[Op], Rule] = {}


def rule(*families: type[Op]) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(families, function))
        return function

    return register
