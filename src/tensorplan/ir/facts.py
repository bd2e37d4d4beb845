"""What is known of a value: its element type, its shape and, if it is small, its elements."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from math import copysign
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from tensorplan.errors import ShapeError
from tensorplan.ir.dims import UNKNOWN, Dim, Expr, ceil_div, product
from tensorplan.ir.dtypes import DType
from tensorplan.limits import MAX_FLOAT_ELEMENTS, MAX_INTEGER_ELEMENTS, MAX_RANK

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[Dim, ...]


class Ratio(NamedTuple):
    """A float computed from dims, as in `floor(h * 0.5)`, on its way back to being one."""

    numerator: Dim
    denominator: int


Element: TypeAlias = Dim | float | Ratio
_Element = TypeVar("_Element")


class _NegativeZero(float):
    """-0.0, unequal to 0.0. Equal facts and specs share results, and 1/x tells the two apart."""

    def __eq__(self, other: object) -> bool:
        return other is self

    def __ne__(self, other: object) -> bool:
        return other is not self

    def __hash__(self) -> int:
        return 0

    def __reduce__(self) -> str:
        return "_NEGATIVE_ZERO"


_NEGATIVE_ZERO = _NegativeZero(-0.0)


def signed(element: _Element) -> _Element | float:
    """The element, in a form that does not equal a zero of the other sign."""
    is_negative_zero = isinstance(element, float) and not element and copysign(1, element) < 0
    return _NEGATIVE_ZERO if is_negative_zero else element


class Fact(NamedTuple):
    """The type of a tensor or a container. A `shape` of None is an unknown rank.

    A sequence or dataset has its length as its shape. A sequence's `parts` are its items, or one
    fact that holds for them all; a dataset's are the components of an element. An optional or a
    resource has what it holds as its one part, and an optional's `value` says whether it is there.
    A dataset has a `value` if it never ends.
    """

    dtype: DType = DType.UNKNOWN
    shape: Shape | None = None
    value: tuple[Element, ...] | None = None  # in row-major order; some may be UNKNOWN
    parts: tuple[Fact, ...] = ()

    @classmethod
    def of_array(cls, array: Array) -> Fact:
        fact = cls(DType.of_numpy(array.dtype), array.shape)
        return fact.holding(array.ravel().tolist()) if fact.is_small else fact

    @classmethod
    def vector(cls, elements: Iterable[Element], dtype: DType = DType.INT64) -> Fact:
        value = tuple(elements)
        return cls(dtype, (len(value),), value)

    @classmethod
    def scalar(cls, element: Element, dtype: DType = DType.INT64) -> Fact:
        return cls(dtype, ()).holding([element])

    @property
    def present(self) -> bool:
        return self.dtype is not DType.ABSENT

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def is_known(self) -> bool:
        """Whether every dim is a number or a formula."""
        return self.shape is not None and UNKNOWN not in self.shape

    @property
    def is_static(self) -> bool:
        return self.shape is not None and Expr not in map(type, self.shape)

    @property
    def is_small(self) -> bool:
        """Whether the elements are worth tracking: few enough, and of a type that shapes use."""
        if not (self.dtype.is_native and self.is_static) or self.dtype.startswith("complex"):
            return False
        size = self.size
        most = MAX_FLOAT_ELEMENTS if self.dtype.is_float else MAX_INTEGER_ELEMENTS
        return isinstance(size, int) and size <= most

    @property
    def size(self) -> Dim:
        return UNKNOWN if self.shape is None else product(self.shape)

    @property
    def nbytes(self) -> Dim:
        if bits := self.dtype.bits:
            return ceil_div(self.size * bits, 8) if bits % 8 else self.size * (bits // 8)
        if self.dtype is DType.SEQUENCE and len(self.parts) == 1:
            return self.size * self.parts[0].nbytes
        if self.dtype in (DType.SEQUENCE, DType.OPTIONAL):
            return sum(part.nbytes for part in self.parts) if self.parts else UNKNOWN
        return UNKNOWN if self.dtype in (DType.UNKNOWN, DType.STRING) else 0

    @property
    def ints(self) -> tuple[int, ...] | None:
        """The elements, if all are known integers."""
        if self.value is None or not all(map(isinstance, self.value, repeat(int))):
            return None
        return cast("tuple[int, ...]", self.value)

    @property
    def elements(self) -> Shape | None:
        """The elements as dims, UNKNOWN where they are, if at least their number is known."""
        if self.value is not None:
            return tuple(e if isinstance(e, int | Expr) else UNKNOWN for e in self.value)
        size = self.size
        return (UNKNOWN,) * size if isinstance(size, int) and size <= MAX_RANK * 2 else None

    @property
    def item(self) -> Dim:
        """The one element of an integer scalar."""
        elements = self.elements
        return elements[0] if elements and len(elements) == 1 else UNKNOWN

    def array(self) -> Array | None:
        """The elements, if all are known numbers."""
        if self.value is None or not {Expr, Ratio}.isdisjoint(map(type, self.value)):
            return None
        if self.dtype is DType.UNKNOWN:
            return None
        return np.array(self.value, self.dtype.numpy).reshape(self.static_shape)

    @property
    def static_shape(self) -> tuple[int, ...]:
        """The shape, where the caller knows it to be static."""
        shape = tuple(dim for dim in self.shape or () if isinstance(dim, int))
        if shape != self.shape:
            raise ShapeError(f"expected a static shape, found {self}")
        return shape

    def dims(self, rank: int) -> Shape:
        """The shape, which must have `rank` dims."""
        if self.shape is None:
            return (UNKNOWN,) * rank
        if len(self.shape) != rank:
            raise ShapeError(f"expected rank {rank}, found {self}")
        return self.shape

    def dim(self, axis: int) -> Dim:
        return UNKNOWN if self.shape is None else self.shape[axis_of(axis, len(self.shape))]

    def contradicts(self, other: Fact) -> bool:
        """Whether no tensor can be of both types, whatever its symbols stand for."""
        if self.dtype is not other.dtype and DType.UNKNOWN not in (self.dtype, other.dtype):
            return True
        if self.shape is None or other.shape is None or self.shape == other.shape:
            return False
        pairs = zip(self.shape, other.shape, strict=False)
        return self.rank != other.rank or any(
            type(a) is type(b) is int and a != b for a, b in pairs
        )

    def like(self, shape: Iterable[Dim] | None) -> Fact:
        """A tensor of the same element type."""
        return Fact(self.dtype, None if shape is None else tuple(shape))

    def typed(self, dtype: DType | None = None) -> Fact:
        """A tensor of the same shape, with other elements."""
        return Fact(dtype or self.dtype, self.shape)

    def with_dim(self, axis: int, dim: Dim) -> Fact:
        if self.shape is None:
            return self.typed()
        axis = axis_of(axis, len(self.shape))
        return Fact(self.dtype, (*self.shape[:axis], dim, *self.shape[axis + 1 :]))

    def with_unknown_dims(self) -> Fact:
        return self.like(None if self.shape is None else (UNKNOWN,) * len(self.shape))

    def holding(self, elements: Iterable[Element]) -> Fact:
        value = tuple(map(signed, elements) if self.dtype.is_float else elements)
        nothing_known = value and all(element is UNKNOWN for element in value)
        return Fact(self.dtype, self.shape, None if nothing_known else value, self.parts)

    def map_dims(self, change: Callable[[Dim], Dim]) -> Fact:
        """The fact with `change` applied to every formula in it."""

        def changed(element: Element) -> Element:
            if isinstance(element, Ratio):
                return element if change(element.numerator) == element.numerator else UNKNOWN
            return change(element) if isinstance(element, Expr) else element

        shape = self.shape and tuple(change(d) if isinstance(d, Expr) else d for d in self.shape)
        fact = Fact(self.dtype, shape, None, tuple(part.map_dims(change) for part in self.parts))
        return fact if self.value is None else fact.holding(map(changed, self.value))

    def all_dims(self) -> Iterator[Dim]:
        yield from self.shape or ()
        for part in self.parts:
            yield from part.all_dims()

    def __str__(self) -> str:
        name = "?" if self.dtype is DType.UNKNOWN else self.dtype.value
        if self.parts:
            name += f"({', '.join(map(str, dict.fromkeys(self.parts)))})"
        if not self.present or (self.parts and not self.shape):
            return name
        return name + ("[...]" if self.shape is None else f"[{', '.join(map(str, self.shape))}]")


Facts: TypeAlias = Sequence[Fact]

NOTHING_KNOWN = Fact()
ABSENT = Fact(DType.ABSENT, (0,))


def axis_of(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank
