"""The base of all op families: what a node means, whatever format it came from."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import Flag, auto
from functools import cache
from operator import attrgetter
from typing import ClassVar, NamedTuple, Self, TypeAlias, TypeVar, dataclass_transform

import numpy as np

from tensorplan.ir.dims import UNKNOWN, Dim
from tensorplan.ir.dtypes import DType
from tensorplan.ir.facts import ABSENT, Array, Fact, Facts
from tensorplan.ir.intervals import ANY, Interval

Arrays: TypeAlias = Sequence[Array]
Wiring: TypeAlias = tuple[int | Fact | None, ...]
LEFT_OUT: Array = np.empty(0, np.int64)
"""What a NumPy rule gets for an operand that is absent."""

_Family = TypeVar("_Family", bound=type)


class Effect(Flag):
    NONE = 0
    RANDOM = auto()
    STATEFUL = auto()
    ANY = RANDOM | STATEFUL  # of an op that we do not know


class Work(NamedTuple):
    """What one run of an op does. It belongs to the graph, not to a device."""

    ops: Dim = 0
    macs: Dim = 0
    read_bytes: Dim | None = None  # None: all the inputs
    written_bytes: Dim | None = None  # None: all the outputs
    dtype: DType = DType.UNKNOWN  # of the multiplications, where there are MACs
    resident: bool = False  # a constant or a variable, which is only handed over
    is_counted: bool = True  # False where the rule does not cover this form of the op
    stages: tuple[Dim, ...] = ()  # the shares of `ops` that are each timed alone
    is_least: bool = False  # the real counts may be larger

    @classmethod
    def of_macs(cls, macs: Dim, dtype: DType, other_ops: Dim = 0) -> Work:
        return cls(2 * macs + other_ops, macs, dtype=dtype)

    @classmethod
    def of_halvings(cls, ops: Dim, size: Dim) -> Work:
        """`ops` times log2 of `size`. No formula holds a logarithm, so an open one counts as 1."""
        if isinstance(size, int):
            return cls(ops * max(size - 1, 1).bit_length())
        return cls(ops, is_least=True)


NO_WORK = Work(read_bytes=0, written_bytes=0)
NOT_COUNTED = NO_WORK._replace(is_counted=False)


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def family(cls: _Family) -> _Family:
    """Declares an op family. Specs are immutable and hashable, so rules can be memoized."""
    dataclass(frozen=True, eq=False, repr=False)(cls)
    return cls


@cache
def _fields_of(kind: type[Op]) -> Callable[[Op], tuple[object, ...]]:
    return attrgetter(*(each.name for each in fields(kind) if each.compare))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Op:
    """A node's typed spec. Rules take the *operands* that the family's docstring lists."""

    wiring: Wiring | None = None
    """Where each operand comes from, if not from the input at the same position: another input's
    index, a fact made from an attribute, or None."""

    activation: str | None = None
    """An elementwise function that is fused onto the first output."""

    is_stand_in: bool = False
    """Whether a binding borrows the family for its shapes and costs alone, as QLinearConcat does
    Concat. The NumPy rule is then not the op's."""

    held_parameters: int = 0
    """The learned float32 numbers that the node keeps in attributes, as a decision tree does."""

    is_complete: ClassVar[bool] = False
    """Whether the family's fields can say all that an op computes. Softmax's cannot tell it from
    LogSoftmax."""

    arity: ClassVar[int | None] = 1
    """The number of operands, or None for any. Those left out are ABSENT."""

    data: ClassVar[slice] = slice(None)
    """The operands that carry data. The others are settings, such as axes or a target shape."""

    is_view: ClassVar[bool] = False
    """Whether the first output is the first operand's memory under another shape."""

    takes_scalars: ClassVar[bool] = True
    """Whether a scalar can stand for an operand of the rank that `ranks` asks for."""

    has_one_open_size: ClassVar[bool] = False
    """Whether all the output dims that depend on data are the same size."""

    # All families share these three. Compiling them for each would slow every command's start.

    def __eq__(self, other: object) -> bool:
        kind: type = type(self)
        values = _fields_of(kind)
        return isinstance(other, Op) and type(other) is kind and values(self) == values(other)

    def __hash__(self) -> int:
        kind: type = type(self)
        return hash(_fields_of(kind)(self))

    def __repr__(self) -> str:
        shown = (f"{f.name}={getattr(self, f.name)!r}" for f in fields(self) if f.repr)
        return f"{type(self).__qualname__}({', '.join(shown)})"

    @property
    def effects(self) -> Effect:
        return Effect.NONE

    @property
    def is_exact(self) -> bool:
        """Whether the spec says all that the node computes, so that rewrites may rely on it."""
        return self.is_complete and not self.is_stand_in

    def as_stand_in(self) -> Self:
        return replace(self, is_stand_in=True)

    def operands(self, inputs: Facts) -> Facts:
        """The family's operands, from the facts of the node's own inputs."""
        if self.wiring is not None:
            inputs = [_wired(source, inputs) for source in self.wiring]
        if self.arity is None or len(inputs) == self.arity:
            return inputs
        return [*inputs, *[ABSENT] * self.arity][: self.arity]

    def input_of(self, operand: int) -> int | None:
        """The index of the node's input that feeds an operand, if an input does."""
        if self.wiring is None:
            return operand
        source = self.wiring[operand] if operand < len(self.wiring) else None
        return source if isinstance(source, int) else None

    def infer(self, operands: Facts) -> Facts:
        """The outputs' types, or ShapeError. Those past the end of the list are unknown."""
        return []

    def guaranteed(self, operands: Facts, outputs: Facts) -> Facts:
        """`infer`'s outputs, with UNKNOWN for each dim whose formula fails at some odd size.

        `infer` gives the formulas that people expect. Rewrites need those that always hold.
        """
        return outputs

    def positive_dims(self, operands: Facts, outputs: Facts) -> Iterable[Dim]:
        """Formulas that are at least 1 in every run, because the op fails otherwise."""
        return ()

    def work(self, operands: Facts, outputs: Facts) -> Work | None:
        """None means no rule. Unknown shapes have been replaced by their smallest."""
        return None

    def ranks(self, operands: Facts) -> Sequence[int | None]:
        """The ranks that `work` needs its first operands to have."""
        return ()

    def packing(self, operand: int, dtype: DType) -> int:
        """How many weights share one stored element of an operand."""
        return 1

    def shared_buffers(self, operands: Facts, outputs: Facts) -> Mapping[int, int]:
        """For each output that needs no memory of its own, the operand whose buffer it is."""
        return {0: 0} if self.is_view else {}

    def lookup(self, operands: Facts) -> tuple[int, Dim] | None:
        """The operand that holds indices into a table, and the length of that table."""
        return None

    def evaluate(self, operands: Arrays, outputs: Facts) -> Arrays | None:
        """The NumPy rule, given the outputs' static types."""
        return None

    def evaluate_dims(self, operands: Arrays, facts: Facts, outputs: Facts) -> Arrays | None:
        """`evaluate`, where the data operands are object arrays that may hold formulas."""
        return None

    def value_range(self, operands: Facts, ranges: Sequence[Interval]) -> Interval:
        """Bounds on the elements of the first output, from those of the operands."""
        return ANY

    def size_limit(self, operands: Facts, ranges: Sequence[Interval]) -> Dim:
        """The most that an output dim which depends on data can be."""
        return UNKNOWN


def _wired(source: int | Fact | None, inputs: Facts) -> Fact:
    if isinstance(source, Fact):
        return source
    return inputs[source] if source is not None and source < len(inputs) else ABSENT
