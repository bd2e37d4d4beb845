"""Ops that combine the elements along some axes."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from tensorplan.ir import UNKNOWN, Arrays, DType, Fact, Facts, Interval, Op, Work, family
from tensorplan.ir.dims import bounds, maximum, minimum, product, total
from tensorplan.ir.intervals import ANY
from tensorplan.ops.functions import weight
from tensorplan.ops.shapes import axes_of

_ON_ARRAYS: dict[str, Callable[..., Any]] = {
    "sum": np.sum,
    "prod": np.prod,
    "min": np.min,
    "max": np.max,
    "mean": np.mean,
    "all": np.all,
    "any": np.any,
    "l1": lambda x, axes, keepdims: np.sum(np.abs(x), axes, keepdims=keepdims),
    "l2": lambda x, axes, keepdims: np.sqrt(np.sum(np.square(x), axes, keepdims=keepdims)),
    "sum_square": lambda x, axes, keepdims: np.sum(np.square(x), axes, keepdims=keepdims),
}
_ON_DIMS: dict[str, Callable[..., Any]] = {
    "sum": total,
    "prod": product,
    "all": product,
    "any": lambda dims: reduce(maximum, dims),
    "min": lambda dims: reduce(minimum, dims),
    "max": lambda dims: reduce(maximum, dims),
}
_WEIGHTS = {
    **dict.fromkeys(("half_sum_square", "l1", "l2", "sum_square"), 2),
    "log_sum_exp": weight("max", "sub", "exp", "add"),
}


@family
class Reduce(Op):
    """x, axes. With no axes it reduces all of them, or with `empty_is_noop` none."""

    function: str
    keep_dims: bool = False
    empty_is_noop: bool = False
    arity = 2
    data = slice(1)
    is_complete = True

    def _axes(self, listed: Sequence[int], rank: int) -> Sequence[int]:
        return axes_of(listed, rank) if listed or self.empty_is_noop else range(rank)

    def infer(self, operands: Facts) -> Facts:
        x, axes = operands
        listed = () if axes.size == 0 else axes.ints
        if x.shape is None:
            is_scalar = listed == () and not (self.keep_dims or self.empty_is_noop)
            return [x.like(() if is_scalar else None)]
        if listed is None:
            if self.keep_dims:
                return [x.like(1 if dim == 1 else UNKNOWN for dim in x.shape)]
            count = axes.size
            return [x.like([UNKNOWN] * (len(x.shape) - count) if isinstance(count, int) else None)]
        gone = self._axes(listed, len(x.shape))
        kept = [
            (axis, dim) for axis, dim in enumerate(x.shape) if self.keep_dims or axis not in gone
        ]
        return [x.like(1 if axis in gone else dim for axis, dim in kept)]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return Work(operands[0].size * _WEIGHTS.get(self.function, 1))

    def evaluate(self, operands: Arrays, outputs: Facts) -> Arrays | None:
        x, listed = operands
        is_rounded = self.function in ("mean", "l2") and x.dtype.kind != "f"
        if self.function not in _ON_ARRAYS or not x.size or is_rounded:
            return None
        axes = tuple(set(self._axes(listed.ravel().tolist(), x.ndim)))
        return [np.asarray(_ON_ARRAYS[self.function](x, axes, keepdims=self.keep_dims))]

    def evaluate_dims(self, operands: Arrays, facts: Facts, outputs: Facts) -> Arrays | None:
        is_whole = outputs[0].size == 1 and operands[0].size and not facts[0].dtype.is_float
        if not is_whole or self.function not in _ON_DIMS:
            return None
        result = _ON_DIMS[self.function](operands[0].ravel().tolist())
        return [np.full(outputs[0].static_shape, result, object)]

    def value_range(self, operands: Facts, ranges: Sequence[Interval]) -> Interval:
        if self.function == "sum":
            return ranges[0] * Interval(0, bounds(operands[0].size).hi)
        return ranges[0] if self.function in ("min", "max", "mean") else ANY


@family
class ReduceWithIndices(Reduce):
    """x, axis. Gives the least or the greatest elements, and their indices."""

    is_complete = False

    def infer(self, operands: Facts) -> Facts:
        (result,) = super().infer(operands)
        return [result, result.typed(DType.INT64)]

    def evaluate(self, operands: Arrays, outputs: Facts) -> Arrays | None:
        return None

    def evaluate_dims(self, operands: Arrays, facts: Facts, outputs: Facts) -> Arrays | None:
        return None


@family
class ArgReduce(Op):
    """x, axis. Gives the index of the least or the greatest element."""

    keep_dims: bool = False
    dtype: DType = DType.INT64
    arity = 2
    data = slice(1)

    def infer(self, operands: Facts) -> Facts:
        (reduced,) = Reduce("max", self.keep_dims).infer(operands)
        return [Fact(self.dtype, reduced.shape)]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return Work(operands[0].size)

    def value_range(self, operands: Facts, ranges: Sequence[Interval]) -> Interval:
        x, axis = operands
        length = x.dim(axis.item) if isinstance(axis.item, int) else x.size
        return Interval(0, bounds(length).hi - 1)


@family
class CumulativeSum(Op):
    """x, axis."""

    exclusive: bool = False
    reverse: bool = False
    arity = 2
    data = slice(1)
    is_complete = True

    def infer(self, operands: Facts) -> Facts:
        return [operands[0].typed()]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return Work(operands[0].size)

    def evaluate(self, operands: Arrays, outputs: Facts) -> Arrays | None:
        if self.exclusive or self.reverse:
            return None
        return [np.cumsum(operands[0], operands[1].item())]
