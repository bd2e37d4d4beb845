"""Expressions for a tensor's element at any position, and the buffers that they read."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from tensorplan.errors import TensorplanError
from tensorplan.ir import Array, Dim, DType, Fact, Shape
from tensorplan.ir.dims import product, typical
from tensorplan.ops.functions import FUNCTIONS


class Unsupported(TensorplanError):
    """The compiler has no kernel for a node, or for this form of it."""


@dataclass(eq=False)
class Buffer:
    """Each of its elements is written once at most, but by a scatter."""

    dtype: DType
    size: Dim  # in elements
    data: Callable[[], Array] | None = None  # of a constant, which is made only if it is needed
    is_in_file: bool = False  # the constant is the model's own, as it stores it


@dataclass(frozen=True)
class Index:
    """An integer that is linear in the position."""

    offset: Dim
    strides: Shape
    dtype = DType.INT64


@dataclass(frozen=True)
class Load:
    buffer: Buffer
    index: Index
    shift: Expression | None = None  # is added to the index, by a lookup

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype


@dataclass(frozen=True)
class Const:
    value: float
    dtype: DType


@dataclass(frozen=True)
class Result:
    """Stands for what a step has just computed, in the expressions that it stores."""

    dtype: DType


@dataclass(frozen=True, eq=False)
class Apply:
    function: str  # a key of `FORMULAS`, "cast" or "check"
    operands: tuple[Expression, ...]
    dtype: DType


Expression: TypeAlias = Index | Load | Const | Result | Apply
Change: TypeAlias = Callable[[Expression], "Expression | None"]


def parts_of(*roots: Expression) -> list[Expression]:
    """The expressions and all that is in them, each once."""
    found = dict.fromkeys(roots)
    for part in (pending := list(found)):
        inner: Iterable[Expression | None] = ()
        if isinstance(part, Apply):
            inner = part.operands
        elif isinstance(part, Load):
            inner = part.index, part.shift
        for each in inner:
            if each is not None and each not in found:
                found[each] = None
                pending.append(each)
    return pending


def loads_in(*roots: Expression) -> list[Load]:
    return [part for part in parts_of(*roots) if isinstance(part, Load)]


def rewritten(roots: Iterable[Expression], change: Change) -> list[Expression]:
    """Replaces each part for which `change` gives something. What was shared stays shared."""
    done: dict[Expression, Expression] = {}

    def visit(part: Expression) -> Expression:
        if part not in done:
            done[part] = change(part) or rebuilt(part)
        return done[part]

    def rebuilt(part: Expression) -> Expression:
        if isinstance(part, Apply):
            operands = tuple(map(visit, part.operands))
            return part if operands == part.operands else replace(part, operands=operands)
        if isinstance(part, Load):
            index = visit(part.index)
            assert isinstance(index, Index)
            return Load(part.buffer, index, part.shift and visit(part.shift))
        return part

    return list(map(visit, roots))


def dense_strides(shape: Shape) -> Shape:
    """Row-major. An axis of 1 always has the stride 0, so equal views are equal objects."""
    return tuple(0 if dim == 1 else product(shape[at + 1 :]) for at, dim in enumerate(shape))


def divides(part: Dim, whole: Dim) -> bool:
    return whole // part * part == whole


def restrided(strides: Shape, old: Shape, new: Shape) -> Shape | None:
    """The strides that walk the same elements under another shape, if there are any."""
    runs: list[tuple[Dim, Dim]] = []  # of evenly spaced elements: their number and their stride
    for dim, stride in zip(old, strides, strict=True):
        if dim != 1:
            goes_on = runs and runs[-1][1] == dim * stride
            runs.append((runs.pop()[0] * dim if goes_on else dim, stride))
    found: list[Dim] = []
    for dim in reversed(new):
        if dim == 1 or not runs:
            found.append(0)
            continue
        left, stride = runs.pop()
        if runs and not divides(dim, left):
            return None
        found.append(stride)
        if left != dim:
            runs.append((left // dim, stride * dim))
    return tuple(found[::-1])


def order_of(index: Index) -> list[int]:
    """The axes by falling stride. One without a stride stays behind the axis before it."""
    keys = [float("inf")]
    for stride in index.strides:
        keys.append(abs(typical(stride)) or keys[-1])
    return sorted(range(len(index.strides)), key=lambda at: -keys[at + 1])


_ON_ARRAYS: dict[str, Callable[..., Array]] = {
    **{name: function.arrays for name, function in FUNCTIONS.items() if function.arrays},
    "cast": np.asarray,
    "where": np.where,
    "dequantize": lambda codes, scale, zero: (codes.astype(np.float32) - zero) * scale,
}


def is_computable(part: Expression) -> bool:
    if isinstance(part, Apply):
        is_risky = part.function in ("div", "floor_div", "mod", "fmod") and part.dtype.is_integer
        return (
            part.function in _ON_ARRAYS and not is_risky and all(map(is_computable, part.operands))
        )
    if isinstance(part, Load):
        is_static = Fact(shape=(part.index.offset, *part.index.strides)).is_static
        return bool(part.buffer.data) and is_static and not part.shift
    return isinstance(part, Const)


def computed(part: Expression, shape: tuple[int, ...]) -> Array:
    if isinstance(part, Apply):
        result = _ON_ARRAYS[part.function](*(computed(x, shape) for x in part.operands))
        return np.asarray(result).astype(part.dtype.numpy, copy=False)
    if isinstance(part, Load) and part.buffer.data:
        offset, *strides = Fact(shape=(part.index.offset, *part.index.strides)).static_shape
        flat = part.buffer.data().ravel()[offset:]
        return np.ndarray.view(
            np.lib.stride_tricks.as_strided(
                flat.view(f"u{flat.itemsize}"), shape, [s * flat.itemsize for s in strides]
            ),
            flat.dtype,
        )
    assert isinstance(part, Const)
    return np.broadcast_to(np.array(part.value).astype(part.dtype.numpy), shape)
