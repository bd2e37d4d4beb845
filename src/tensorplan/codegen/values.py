"""Scalars and vectors in LLVM's IR, on which Python's operators write instructions."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from tensorplan.ir import DType

if TYPE_CHECKING:
    from tensorplan.codegen.emitter import Function

POINTER, BOOL, F32, I32, I64 = DType.OPAQUE, DType.BOOL, DType.FLOAT32, DType.INT32, DType.INT64
_ELEMENTS = {BOOL: "i1", F32: "float", POINTER: "ptr"}  # bfloat16 is held as its bits
Int: TypeAlias = "Val | int"
Number: TypeAlias = "Val | float"


def type_of(dtype: DType, lanes: int = 1) -> str:
    element = _ELEMENTS.get(dtype) or f"i{dtype.bits}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


def mangled(dtype: DType, lanes: int) -> str:
    """A type, as the names of intrinsics spell it."""
    element = {F32: "f32", POINTER: "p0"}.get(dtype) or type_of(dtype)
    return element if lanes == 1 else f"v{lanes}{element}"


@dataclass(slots=True, eq=False)
class Val:
    """A scalar or a vector. Numbers and scalars that meet a vector are spread over its lanes."""

    fn: Function
    dtype: DType
    lanes: int
    text: str

    def __str__(self) -> str:
        return f"{type_of(self.dtype, self.lanes)} {self.text}"

    def binary(self, op: str, other: Number, *, swaps: bool = False) -> Val:
        a, b = self.fn.alike(self, other)
        if swaps:
            a, b = b, a
        op = f"f{op} contract" if a.dtype is F32 else op
        return self.fn.emit(f"{op} {a}, {b.text}", a.dtype, a.lanes)

    def compare(self, test: str, other: Number) -> Val:
        a, b = self.fn.alike(self, other)
        if a.dtype is F32:
            test = "fcmp une" if test == "ne" else f"fcmp o{test}"
        else:
            test = f"icmp {'' if test in ('eq', 'ne') else self.sign}{test}"
        return self.fn.emit(f"{test} {a}, {b.text}", BOOL, a.lanes)

    @property
    def sign(self) -> str:
        return "s" if self.dtype.startswith("int") else "u"

    def __add__(self, other: Number) -> Val:
        """A pointer moves by bytes."""
        if other == 0 and self.dtype is not F32:
            return self
        if self.dtype is POINTER:
            by = self.fn.lift(other, I64)
            return self.fn.emit(f"getelementptr i8, {self}, {by}", POINTER, by.lanes)
        return self.binary("add", other)

    def __mul__(self, other: Number) -> Val:
        return self if other == 1 else self.binary("mul", other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Number) -> Val:
        return self.binary("sub", other)

    def __rsub__(self, other: Number) -> Val:
        return self.binary("sub", other, swaps=True)

    def __neg__(self) -> Val:
        return self.fn.emit(f"fneg {self}", F32, self.lanes) if self.dtype is F32 else 0 - self

    def __truediv__(self, other: Number) -> Val:
        return self.binary("div" if self.dtype is F32 else f"{self.sign}div", other)

    def __rtruediv__(self, other: Number) -> Val:
        return self.fn.lift(other, self.dtype) / self

    def __floordiv__(self, other: Int) -> Val:
        """Of numbers that are not negative."""
        return self.binary("udiv", other)

    def __and__(self, other: Int) -> Val:
        return self.binary("and", other)

    def __or__(self, other: Int) -> Val:
        return self.binary("or", other)

    def __xor__(self, other: Int) -> Val:
        return self.binary("xor", other)

    def __invert__(self) -> Val:
        return self ^ -1

    def __lshift__(self, bits: int) -> Val:
        return self.binary("shl", bits)

    def __rshift__(self, bits: int) -> Val:
        return self.binary("ashr" if self.sign == "s" else "lshr", bits)

    def __lt__(self, other: Number) -> Val:
        return self.compare("lt", other)

    def __le__(self, other: Number) -> Val:
        return self.compare("le", other)

    def __gt__(self, other: Number) -> Val:
        return self.compare("gt", other)

    def __ge__(self, other: Number) -> Val:
        return self.compare("ge", other)

    def select(self, yes: Number, no: Number) -> Val:
        a, b = (x.spread(self.lanes) for x in self.fn.alike(yes, no))
        return self.fn.emit(f"select {self}, {a}, {b}", a.dtype, a.lanes)

    def convert(self, op: str, dtype: DType) -> Val:
        return self.fn.emit(f"{op} {self} to {type_of(dtype, self.lanes)}", dtype, self.lanes)

    def bits(self, dtype: DType) -> Val:
        """The same bits as another type, in as many lanes as they fill."""
        lanes = self.lanes * self.dtype.bits // dtype.bits
        return self.fn.emit(f"bitcast {self} to {type_of(dtype, lanes)}", dtype, lanes)

    def intrinsic(self, name: str, *others: Number) -> Val:
        operands = self.fn.alike(self, *others)
        lanes = operands[0].lanes
        return self.fn.call(
            f"llvm.{name}.{mangled(self.dtype, lanes)}", operands, self.dtype, lanes
        )

    def spread(self, lanes: int) -> Val:
        if self.lanes > 1 or lanes == 1:
            return self
        vector = type_of(self.dtype, lanes)
        one = self.fn.emit(f"insertelement {vector} poison, {self}, i32 0", self.dtype, lanes)
        return one.shuffle([0] * lanes)

    def shuffle(self, lanes: Iterable[int], other: Val | None = None) -> Val:
        """Picks lanes, counting on from this vector's into those of `other`."""
        picks = self.fn.vector(lanes, I32)
        if picks.lanes == 1:
            return self.fn.emit(f"extractelement {self}, {picks}", self.dtype)
        return self.fn.emit(
            f"shufflevector {self}, {other or self}, {picks}", self.dtype, picks.lanes
        )

    def folded(self, lanes: int, combine: Callable[[Val, Val], Val]) -> Val:
        """Combines its two halves, until no more than so many lanes are left."""
        if (half := self.lanes // 2) < lanes:
            return self
        low, high = self.shuffle(range(half)), self.shuffle(range(half, self.lanes))
        return combine(low, high).folded(lanes, combine)

    def load(self, dtype: DType, lanes: int = 1, *, is_fixed: bool = False) -> Val:
        """`is_fixed`: nothing writes there while the function runs."""
        note = ", !invariant.load !{}" if is_fixed else ""
        return self.fn.emit(f"load {type_of(dtype, lanes)}, {self}, align 1{note}", dtype, lanes)

    def store(self, value: Val) -> None:
        self.fn.line(f"store {value}, {self}, align 1")


def least(a: Int, b: Int) -> Int:
    if isinstance(a, Val):
        return a.intrinsic("smin", b)
    return b.intrinsic("smin", a) if isinstance(b, Val) else min(a, b)


def most(a: Int, b: Int) -> Int:
    if isinstance(a, Val):
        return a.intrinsic("smax", b)
    return b.intrinsic("smax", a) if isinstance(b, Val) else max(a, b)
