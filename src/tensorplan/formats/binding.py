"""What every format's bindings are made of. A binding decodes a native node into a spec."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias, TypeVar

from tensorplan.errors import ModelError
from tensorplan.ir import Attribute, BodyRef, Data, DType, Fact, Graph, Node, Op
from tensorplan.ir.facts import signed

_T = TypeVar("_T")


@dataclass(frozen=True, slots=True)
class Native:
    """A node as a binding sees it. An attribute without a default is required.

    Readers share one spec among nodes with the same op, attributes and numbers of inputs and
    outputs, so a binding may look at nothing else but the node's bodies.
    """

    node: Node
    version: int = 0

    @property
    def op(self) -> str:
        return self.node.op

    @property
    def inputs(self) -> int:
        return len(self.node.inputs)

    @property
    def outputs(self) -> int:
        return len(self.node.outputs)

    def has(self, name: str) -> bool:
        return name in self.node.attributes

    def integer(self, name: str, default: int | None = None) -> int:
        return self._one(name, int, default)

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self._one(name, int, default))

    def number(self, name: str, default: float | None = None) -> float:
        return signed(self._one(name, float, default))

    def text(self, name: str, default: str | None = None) -> str:
        return self._one(name, str, default)

    def tensor(self, name: str) -> Data:
        return self._one(name, Data, None)  # type: ignore[type-abstract]

    def fact(self, name: str, default: Fact | None = None) -> Fact:
        """An attribute that holds a type or a shape."""
        return self._one(name, Fact, default)

    def integers(self, name: str) -> tuple[int, ...]:
        return self.many(name, int)

    def body(self, name: str) -> Graph:
        return self.node.bodies[self._one(name, BodyRef, None).position]

    def many(self, name: str, kind: type[_T]) -> tuple[_T, ...]:
        """A list attribute, which is empty if it is left out."""
        found = self.node.attributes.get(name, ())
        if not isinstance(found, tuple):
            raise ModelError(f"attribute '{name}' must be a list")
        return tuple(_checked(name, item, kind) for item in found)

    def setting(self, name: str, position: int | None = None) -> Fact | int | None:
        """The wiring of a list of integers that some versions keep in an attribute."""
        return Fact.vector(self.integers(name)) if self.has(name) else position

    def _one(self, name: str, kind: type[_T], default: _T | None) -> _T:
        if name in self.node.attributes:
            return _checked(name, self.node.attributes[name], kind)
        if default is None:
            raise ModelError(f"attribute '{name}' is missing")
        return default


def like(dtype: DType) -> Fact:
    """The wiring of an operand that is there only to give its element type."""
    return Fact(dtype, (0,), ())


def _checked(name: str, found: Attribute, kind: type[_T]) -> _T:
    if not isinstance(found, kind):
        raise ModelError(f"attribute '{name}' must be {kind.__name__}, not {type(found).__name__}")
    return found


Binding: TypeAlias = Callable[[Native], Op | None]
"""None declines a form of the op that its family does not cover."""

_B = TypeVar("_B", bound=Binding)


@dataclass(frozen=True)
class Bindings:
    """The bindings of one set of ops, by op name."""

    by_op: dict[str, Binding] = field(default_factory=dict)

    def __call__(self, *ops: str) -> Callable[[_B], _B]:
        def register(binding: _B) -> _B:
            self.by_op.update(dict.fromkeys(ops, binding))
            return binding

        return register

    def fixed(self, **specs: Op) -> None:
        """Binds ops that have no attribute to decode."""
        for op, spec in specs.items():
            self.by_op[op] = _always(spec)

    def bind(self, native: Native) -> Op | None:
        binding = self.by_op.get(native.op)
        try:
            return binding(native) if binding else None
        except ModelError as error:
            raise ModelError(f"{native.node}: {error}") from error


def _always(spec: Op) -> Binding:
    return lambda _: spec
