"""An ATen call as a binding sees it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from tensorplan.ir import NOTHING_KNOWN, DType, Fact, Node, Op, Value
from tensorplan.ops.elementwise import Cast
from tensorplan.ops.rearranging import Stack

Source: TypeAlias = int | Fact | None
"""An entry of a spec's wiring."""

Emit: TypeAlias = Callable[[str, Op, Sequence[Value], Fact], Value]
"""Adds a node for a step that PyTorch takes implicitly, before the one that is being bound."""


class Origin(NamedTuple):
    """The `source` of a node."""

    modules: tuple[str, ...]  # the full names of those around it, outermost first


@dataclass(frozen=True, slots=True)
class Call:
    """Arguments go by their names in the op's schema, and those at their defaults are left out.

    An argument is a Value, a Python constant, or a list of those. A size that is only known when
    the program runs is a Value too.
    """

    node: Node
    arguments: Mapping[str, Any]
    emit: Emit

    @property
    def op(self) -> str:
        """Without the underscore that marks an op as in place."""
        name = self.node.op
        return name.removesuffix("_") if not name.endswith("__") else name

    @property
    def result(self) -> Fact:
        return type_of(self.node.outputs[0])

    def has(self, name: str) -> bool:
        return self.arguments.get(name) is not None

    def get(self, name: str, default: Any = None) -> Any:
        return self.arguments[name] if self.has(name) else default

    def fact(self, name: str) -> Fact:
        return type_of(self.arguments[name])

    def rank(self, name: str) -> int:
        return self.fact(name).rank or 0

    def integer(self, name: str, default: int | None = None) -> int:
        """A setting that must be a constant."""
        return int(self.get(name, default))

    def integers(self, name: str, count: int, default: int | None = None) -> tuple[int, ...]:
        """A setting for each of `count` axes, where one number may stand for all."""
        given = listed(self.get(name) or default)
        return tuple(map(int, given * count if len(given) == 1 else given))

    def wired(self, *names: str) -> tuple[Source, ...]:
        return tuple(self.source(self.get(name)) for name in names)

    def source(self, argument: Any, dtype: DType | None = None) -> Source:
        """Where an operand comes from. With `dtype`, it is promoted to that type."""
        if argument is None:
            return None
        if not isinstance(argument, Value):
            return _scalar(argument, dtype or scalar_dtype(argument))
        if dtype and (fact := type_of(argument)).dtype is not dtype:
            cast, converted = Cast.to(dtype), fact.typed(dtype)
            promoted = self.emit("convert_element_type", cast, [argument], converted)
            self.node.replace_input(argument, promoted)
            argument = promoted
        if argument not in self.node.inputs:
            self.node.inputs.append(argument)
        return self.node.inputs.index(argument)

    def vector(self, given: Any) -> Source:
        """Integers, of which some may be computed."""
        items = listed(given)
        computed = [item for item in items if isinstance(item, Value)]
        if not computed:
            return Fact.vector(map(int, items))
        wiring = tuple(
            computed.index(item) if isinstance(item, Value) else Fact.scalar(item) for item in items
        )
        fact = Fact(DType.INT64, (len(items),))
        return self.source(self.emit("list", Stack(wiring=wiring), computed, fact))


def type_of(value: Value | None) -> Fact:
    return (value and value.declared) or NOTHING_KNOWN


def listed(argument: Any) -> list[Any]:
    return argument if isinstance(argument, list) else [] if argument is None else [argument]


def values_in(arguments: Mapping[str, Any]) -> Iterator[Value]:
    items = (item for argument in arguments.values() for item in listed(argument))
    return (item for item in items if isinstance(item, Value))


def scalar_dtype(number: object) -> DType:
    if isinstance(number, int):
        return DType.BOOL if isinstance(number, bool) else DType.INT64
    return DType.FLOAT64


def _scalar(number: Any, dtype: DType) -> Fact:
    if dtype.is_float and dtype.is_native:
        return Fact.scalar(float(number), dtype)
    is_held = isinstance(number, int) and dtype.is_native and number in dtype.range
    return Fact.scalar(number, dtype) if is_held else Fact(dtype, ())
