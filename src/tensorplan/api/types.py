"""The public description of a tensor."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tensorplan.errors import UsageError, no_such
from tensorplan.inference.pins import value_array
from tensorplan.ir import ABSENT, UNKNOWN, Dim, DType, Expr, Fact
from tensorplan.ir.dims import parse
from tensorplan.results import Formula


@dataclass(frozen=True, init=False)
class TensorType:
    """An element type under NumPy's name, a shape, and perhaps the elements.

    A dim is an int, -1 if it is unknown, or a formula such as `"2*batch"`. A `shape` of None is an
    unknown rank, and a `dtype` of None a tensor that is absent.
    """

    dtype: str | None
    shape: tuple[Any, ...] | None
    value: tuple[Any, ...] | None  # in row-major order

    def __init__(
        self, dtype: DTypeLike | None, shape: Sequence[Any] | None, value: Any = None
    ) -> None:
        if isinstance(shape, str) or not isinstance(shape, Iterable | None):
            raise UsageError(f"a TensorType's shape must be like (1, 128), not {shape!r:.40}")
        dtype = dtype if isinstance(dtype, str | None) else np.dtype(dtype).name
        elements = None if value is None else tuple(np.ravel(value).tolist())
        object.__setattr__(self, "dtype", dtype)
        object.__setattr__(self, "shape", None if shape is None else tuple(shape))
        object.__setattr__(self, "value", elements)


def described(fact: Fact, *, live_formulas: bool = False) -> TensorType:
    """With `live_formulas`, dims that are not static stay objects that arithmetic works on."""

    def dim(size: Dim) -> object:
        if isinstance(size, int) or live_formulas:
            return size
        return -1 if size is UNKNOWN else Formula(size)

    shape = None if fact.shape is None else [dim(size) for size in fact.shape]
    return TensorType(fact.dtype.value if fact.present else None, shape, fact.array())


def fact_of(tensor: TensorType) -> Fact:
    if not isinstance(tensor, TensorType):
        raise UsageError(f"expected a TensorType, not {tensor!r:.60}")
    if tensor.dtype is None:
        return ABSENT
    name = "object" if tensor.dtype == "string" else str(tensor.dtype)
    if name not in list(DType):
        raise no_such("dtype", name, (dtype.value for dtype in DType if dtype.bits))
    fact = Fact(DType(name), None if tensor.shape is None else tuple(map(dim_of, tensor.shape)))
    if tensor.value is None or not fact.is_small:
        return fact
    if len(tensor.value) != fact.size:
        raise UsageError(f"{fact} cannot hold {len(tensor.value)} elements")
    return fact.holding(value_array(tensor.value, fact.dtype, "value").tolist())


def dim_of(size: object) -> Dim:
    if isinstance(size, str):
        return parse(size)
    if isinstance(size, Expr):
        return size
    if size is None or size == -1:
        return UNKNOWN
    if not isinstance(size, Integral) or int(size) < 0:
        raise UsageError(f"{size!r:.40} is no dim")
    return int(size)
