"""Ops that make a tensor without reading the elements of another."""

from collections.abc import Sequence
from math import ceil, isfinite

import numpy as np

from tensorplan.errors import ShapeError
from tensorplan.ir import (
    NO_WORK,
    NOTHING_KNOWN,
    UNKNOWN,
    Arrays,
    Data,
    Dim,
    DType,
    Effect,
    Fact,
    Facts,
    Interval,
    Op,
    Work,
    family,
)
from tensorplan.ir.dims import at_least, ceil_div, maximum
from tensorplan.ops.arithmetic import ratio
from tensorplan.ops.functions import weight
from tensorplan.ops.shapes import as_shape, broadcast

RESIDENT = Work(read_bytes=0, written_bytes=0, resident=True)


@family
class Constant(Op):
    """No operands."""

    tensor: Data | None
    arity = 0
    is_complete = True

    def infer(self, operands: Facts) -> Facts:
        return [self.tensor.fact if self.tensor else NOTHING_KNOWN]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return RESIDENT


@family
class Measure(Op):
    """An op that reads x's shape alone."""

    dtype: DType = DType.INT64
    data = slice(0)
    is_complete = True

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return NO_WORK

    def value_range(self, operands: Facts, ranges: Sequence[Interval]) -> Interval:
        return Interval(0)


@family
class ShapeOf(Measure):
    """x. Gives its dims from `start` to `end`."""

    start: int = 0
    end: int | None = None

    def infer(self, operands: Facts) -> Facts:
        if (shape := operands[0].shape) is None:
            return [Fact(self.dtype, (UNKNOWN,))]
        dims = shape[self.start : self.end]
        return [Fact(self.dtype, (len(dims),)).holding(dims)]


@family
class SizeOf(Measure):
    """x. Gives its number of elements."""

    def infer(self, operands: Facts) -> Facts:
        return [Fact.scalar(operands[0].size, self.dtype)]


@family
class RankOf(Measure):
    """x. Gives its number of axes."""

    def infer(self, operands: Facts) -> Facts:
        rank = operands[0].rank
        return [Fact.scalar(UNKNOWN if rank is None else rank, self.dtype)]


@family
class ShapesOf(Measure):
    """Any number of tensors. Gives the dims of each."""

    arity = None

    def infer(self, operands: Facts) -> Facts:
        return [ShapeOf(self.dtype).infer([operand])[0] for operand in operands]


@family
class BroadcastShapes(Measure):
    """Two shapes. Gives the shape that they broadcast to."""

    arity = 2

    def infer(self, operands: Facts) -> Facts:
        shape = broadcast(*map(as_shape, operands))
        return ShapeOf(operands[0].dtype).infer([Fact(shape=shape)])


@family
class FillLike(Op):
    """x. Gives a tensor like it, full of `value`. A container is handed on."""

    value: int = 0
    data = slice(0)
    is_complete = True

    def infer(self, operands: Facts) -> Facts:
        (x,) = operands
        if x.is_small:
            return [Fact.of_array(np.full(x.static_shape, self.value, x.dtype.numpy))]
        return [x if x.dtype.is_container else x.typed()]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return Work(read_bytes=0)


@family
class Fill(Op):
    """shape, value."""

    arity = 2
    data = slice(1, 2)
    is_complete = True

    def infer(self, operands: Facts) -> Facts:
        return [operands[1].like(operands[0].elements)]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return Work()

    def evaluate(self, operands: Arrays, outputs: Facts) -> Arrays:
        return [np.broadcast_to(operands[1].reshape(()), outputs[0].static_shape)]

    def evaluate_dims(self, operands: Arrays, facts: Facts, outputs: Facts) -> Arrays:
        return self.evaluate(operands, outputs)

    def value_range(self, operands: Facts, ranges: Sequence[Interval]) -> Interval:
        return ranges[1]


@family
class Range(Op):
    """start, limit, step."""

    arity = 3
    is_complete = True

    def infer(self, operands: Facts) -> Facts:
        return [operands[0].like([_range_length(operands)])]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return Work(outputs[0].size if outputs else 0)

    def evaluate(self, operands: Arrays, outputs: Facts) -> Arrays | None:
        start, _, step = (operand.reshape(()) for operand in operands)
        if start.dtype.kind == "f" and (start % 1 or step % 1):
            return None  # runtimes add the step up, and round differently
        return [start + np.arange(outputs[0].static_shape[0]).astype(start.dtype) * step]

    def value_range(self, operands: Facts, ranges: Sequence[Interval]) -> Interval:
        return ranges[0] | ranges[1]

    def size_limit(self, operands: Facts, ranges: Sequence[Interval]) -> Dim:
        span = (ranges[1] - ranges[0]).hi
        is_bounded = isinstance(span, int) and span < 2**31 - 1 and ranges[2].lo >= 1
        return max(int(span), 0) if is_bounded else UNKNOWN


def _range_length(operands: Facts) -> Dim:
    elements = [fact.value[0] if fact.value else UNKNOWN for fact in operands]
    if elements[2] == 0:
        raise ShapeError("a range's step is 0")
    match elements:
        case [float(first), float(last), float(stride)]:
            trips = (last - first) / stride
            return max(ceil(trips), 0) if isfinite(trips) else UNKNOWN
    ratios = [exact for element in elements if (exact := ratio(element)) and exact.denominator == 1]
    if len(ratios) < len(elements):
        return UNKNOWN
    start, limit, step = (exact.numerator for exact in ratios)
    if at_least(step, 0):
        return ceil_div(maximum(limit - start, 0), step)
    return ceil_div(maximum(start - limit, 0), -step) if at_least(0, step) else UNKNOWN


@family
class Random(Op):
    """A shape, or with `like` a tensor of that shape."""

    dtype: DType | None = None  # None: the operand's
    like: bool = False
    data = slice(0)

    @property
    def effects(self) -> Effect:
        return Effect.RANDOM

    def infer(self, operands: Facts) -> Facts:
        (x,) = operands
        return [Fact(self.dtype or x.dtype, x.shape if self.like else x.elements)]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return Work(sum(result.size for result in outputs) * weight("log"), read_bytes=0)


@family
class Multinomial(Random):
    """logits [batch, classes], the number of classes to draw for each row."""

    arity = 2
    data = slice(1)

    def infer(self, operands: Facts) -> Facts:
        return [Fact(self.dtype or DType.INT64, (operands[0].dims(2)[0], operands[1].item))]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return Work(operands[0].size * weight("max", "sub", "exp", "add"))


@family
class Derived(Op):
    """Any operands. Gives `results`, a few numbers that cost nothing, such as a seed's key."""

    results: tuple[Fact, ...]
    arity = None

    def infer(self, operands: Facts) -> Facts:
        return self.results

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return NO_WORK
