"""Ops that compute each element from the elements in the same place."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from tensorplan.errors import ShapeError
from tensorplan.ir import (
    NO_WORK,
    UNKNOWN,
    Array,
    Arrays,
    Dim,
    DType,
    Effect,
    Element,
    Expr,
    Fact,
    Facts,
    Interval,
    Op,
    Work,
    family,
)
from tensorplan.ir.dims import maximum, minimum
from tensorplan.ir.intervals import ANY
from tensorplan.ops import arithmetic
from tensorplan.ops.functions import FUNCTIONS
from tensorplan.ops.shapes import agree, agree_shapes, broadcast, common_dtype

_WIDE_ENOUGH_FOR_DIMS = (DType.INT32, DType.INT64, DType.FLOAT32, DType.FLOAT64)


def _each(function: Callable[..., Element], *operands: Array) -> Arrays:
    result = np.empty(np.broadcast(*operands).shape, np.object_)
    np.frompyfunc(function, len(operands), 1)(*operands, out=result)
    return [result]


def largest(operands: Facts, outputs: Facts) -> Dim:
    """The element count of the largest operand or result."""
    sizes = [fact.size for fact in (*outputs[:1], *operands)]
    return sizes[0] if outputs and isinstance(sizes[0], Expr) else maximum(0, *sizes)


@family
class Elementwise(Op):
    """Any number of operands, broadcast together. `function` is a key of `FUNCTIONS`."""

    function: str
    parameters: tuple[float, ...] = ()
    arity = None
    is_complete = True

    def infer(self, operands: Facts) -> Facts:
        function, present = FUNCTIONS[self.function], [fact for fact in operands if fact.present]
        if not function.takes(operands):
            raise ShapeError(f"it cannot take this number of operands: {len(present)}")
        dtype = common_dtype(present[:1] if self.function == "pow" else present)
        shape = broadcast(*(operand.shape for operand in present))
        if self.function == "complex":
            dtype = DType.COMPLEX128 if dtype is DType.FLOAT64 else DType.COMPLEX64
        return [Fact(DType.BOOL if function.is_test else dtype, shape)]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        function = FUNCTIONS[self.function]
        steps = 1 if function.operands else max(len(operands) - 1, 1)
        return Work(largest(operands, outputs) * steps * function.weight)

    def evaluate(self, operands: Arrays, outputs: Facts) -> Arrays | None:
        rule = FUNCTIONS[self.function].arrays
        result = rule and rule(*operands, *self.parameters)
        return None if result is None else [np.asarray(result)]

    def evaluate_dims(self, operands: Arrays, facts: Facts, outputs: Facts) -> Arrays | None:
        function = FUNCTIONS[self.function]
        rule = function.floats if facts[0].dtype.is_float else function.integers
        is_mixed = any(fact.dtype.is_float != facts[0].dtype.is_float for fact in facts)
        if facts[0].dtype.is_float and any(fact.value is None for fact in facts):
            return None  # no rule on floats knows a result whose operand is unknown
        return _each(rule, *operands) if rule and not is_mixed else None

    def value_range(self, operands: Facts, ranges: Sequence[Interval]) -> Interval:
        rule = FUNCTIONS[self.function].ranges
        return rule(*ranges) if rule else ANY


@family
class Clip(Elementwise):
    """x, least, most. Either bound may be absent, or both may be `parameters`."""

    function: str = "clip"

    def infer(self, operands: Facts) -> Facts:
        (result,) = super().infer(operands)
        return [result.like(operands[0].shape)]  # a bound of shape [1] adds no axis

    def evaluate_dims(self, operands: Arrays, facts: Facts, outputs: Facts) -> Arrays | None:
        if facts[0].dtype.is_float:
            return None
        result = operands[:1]
        for bound, limited in zip(operands[1:], (maximum, minimum), strict=False):
            result = _each(limited, result[0], bound) if bound.size else result
        return [result[0].reshape(operands[0].shape)]

    def value_range(self, operands: Facts, ranges: Sequence[Interval]) -> Interval:
        result = ranges[0]
        limits = (Interval.maximum, Interval.minimum)
        for bound, within, limited in zip(operands[1:], ranges[1:], limits, strict=False):
            result = limited(result, within) if bound.present else result
        return result


@family
class AddBias(Elementwise):
    """x, a vector as long as x's last axis."""

    function: str = "add"

    def infer(self, operands: Facts) -> Facts:
        x, bias = operands
        channels = agree(x.dim(-1), bias.dims(1)[0], "the input's and the bias's channels")
        return [x.typed(common_dtype(operands)).with_dim(-1, channels)]


@family
class AddAll(Elementwise):
    """Any number of tensors of one shape."""

    function: str = "add"

    def infer(self, operands: Facts) -> Facts:
        shape = reduce(agree_shapes, (operand.shape for operand in operands), None)
        return [Fact(common_dtype(operands), shape)]


@family
class Cast(Op):
    """x, and a tensor of the wanted element type."""

    arity = 2
    data = slice(1)
    is_complete = True

    @classmethod
    def to(cls, dtype: DType) -> "Cast":
        return cls(wiring=(0, Fact(dtype, (0,), ())))

    def operands(self, inputs: Facts) -> Facts:
        x, like = super().operands(inputs)
        return [x, Fact(like.dtype, (0,), ())]  # its elements need not be known

    def infer(self, operands: Facts) -> Facts:
        x, like = operands
        return [x if x.dtype is like.dtype else Fact(like.dtype, x.shape)]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return Work(operands[0].size, read_bytes=operands[0].nbytes)

    def evaluate(self, operands: Arrays, outputs: Facts) -> Arrays | None:
        # Formats differ from NumPy on strings, and on how narrow floats saturate.
        x, dtype = operands[0], outputs[0].dtype
        if x.dtype.kind not in "biuf" or not dtype.is_native:
            return None
        if x.dtype.kind == "f" and dtype.is_integer:  # out of range, each processor has its way
            whole = np.trunc(x.astype(np.float64))
            if not ((whole >= dtype.range.lo) & (whole < dtype.range.hi + 1.0)).all():
                return None
        return [x.astype(dtype.numpy)]

    def evaluate_dims(self, operands: Arrays, facts: Facts, outputs: Facts) -> Arrays | None:
        dtype = outputs[0].dtype
        if dtype is DType.BOOL and not facts[0].dtype.is_float:
            return _each(lambda x: arithmetic.differ(x, 0), operands[0])
        if dtype not in _WIDE_ENOUGH_FOR_DIMS:
            return None
        if dtype.is_float:
            return _each(arithmetic.to_float, operands[0])

        def to_integer(element: Element) -> Dim:
            dim = arithmetic.to_integer(element)
            return dim if isinstance(dim, Expr) or dim in dtype.range else UNKNOWN

        return _each(to_integer, operands[0])

    def value_range(self, operands: Facts, ranges: Sequence[Interval]) -> Interval:
        return ranges[0]


@family
class Where(Op):
    """condition, a, b."""

    arity = 3
    is_complete = True

    def infer(self, operands: Facts) -> Facts:
        return [Fact(common_dtype(operands[1:]), broadcast(*(fact.shape for fact in operands)))]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return Work(largest(operands, outputs))

    def evaluate(self, operands: Arrays, outputs: Facts) -> Arrays:
        return [np.where(operands[0], operands[1], operands[2])]

    def evaluate_dims(self, operands: Arrays, facts: Facts, outputs: Facts) -> Arrays:
        return _each(arithmetic.choose, *operands)

    def value_range(self, operands: Facts, ranges: Sequence[Interval]) -> Interval:
        return ranges[1] | ranges[2]


@family
class Select(Where):
    """condition, a, b. Nothing broadcasts, but a condition of lower rank picks whole rows."""

    def infer(self, operands: Facts) -> Facts:
        _, a, b = operands
        return [Fact(common_dtype([a, b]), agree_shapes(a.shape, b.shape))]

    def evaluate(self, operands: Arrays, outputs: Facts) -> Arrays:
        return super().evaluate(_by_rows(operands), outputs)

    def evaluate_dims(self, operands: Arrays, facts: Facts, outputs: Facts) -> Arrays:
        return super().evaluate_dims(_by_rows(operands), facts, outputs)


def _by_rows(operands: Arrays) -> Arrays:
    condition, a, b = operands
    return [condition.reshape(condition.shape + (1,) * (a.ndim - condition.ndim)), a, b]


@family
class Dropout(Op):
    """x, ratio, training. Gives x and a mask; outside training it does nothing."""

    may_train: bool = False
    mask_is_boolean: bool = True
    arity = 3
    data = slice(1)
    is_complete = True

    @property
    def effects(self) -> Effect:
        return Effect.RANDOM if self.may_train else Effect.NONE

    def infer(self, operands: Facts) -> Facts:
        x = operands[0]
        return [x.typed(), x.typed(DType.BOOL if self.mask_is_boolean else None)]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        x, _, training = operands
        return Work(3 * x.size) if training.present and training.item != 0 else NO_WORK


@family
class Pointwise(Op):
    """x, then anything. Gives a tensor like x, for `ops_per_element` each."""

    ops_per_element: int = 1
    dtype: DType | None = None  # None: x's
    arity = None

    def infer(self, operands: Facts) -> Facts:
        return [operands[0].typed(self.dtype)]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return Work(operands[0].size * self.ops_per_element)


@family
class GatedHalves(Op):
    """x. One half of its last axis gates the other."""

    ops_per_element: int

    def infer(self, operands: Facts) -> Facts:
        return [operands[0].with_dim(-1, operands[0].dim(-1) // 2)]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return Work(self.infer(operands)[0].size * self.ops_per_element)
