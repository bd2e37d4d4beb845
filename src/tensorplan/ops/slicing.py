"""Slices with Python's rules for negative and out-of-range bounds."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorplan.errors import ShapeError
from tensorplan.ir import UNKNOWN, Arrays, Dim, Expr, Facts, Shape, Work, family
from tensorplan.ir.dims import at_least, ceil_div, is_positive, maximum, minimum
from tensorplan.limits import MAX_DIM
from tensorplan.ops.indexing import lookup_work
from tensorplan.ops.movement import Movement
from tensorplan.ops.shapes import axes_of, elements_of, unless_minus_one

MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
OPEN = 2**31 - 1  # exporters write "to the end" as the largest int32 or int64


def slice_length(length: Dim, start: Dim, end: Dim, step: Dim) -> Dim:
    if not isinstance(step, int):
        if not at_least(step, 1):
            return UNKNOWN
    elif step == 0:
        raise ShapeError("a slice's step is 0")
    elif step < 0:
        first, stop = _clamp(start, length, 0, length - 1), _clamp(end, length, -1, length - 1)
        return ceil_div(maximum(minimum(first - stop, length), 0), -step)
    return ceil_div(
        maximum(_clamp(end, length, 0, length) - _clamp(start, length, 0, length), 0), step
    )


def _clamp(index: Dim, length: Dim, low: Dim, high: Dim) -> Dim:
    if isinstance(index, int) and not isinstance(length, int) and abs(index) >= OPEN:
        return high if index > 0 else low
    if at_least(index, 0):
        return minimum(index, high)
    return minimum(maximum(index + is_positive(-index) * length, low), high)


def _end(end: Dim, step: Dim) -> Dim:
    """ONNX Runtime reads the largest integer as "to the end" in a backward slice too."""
    return -MAX_DIM if end in (OPEN, MAX_DIM) and at_least(-1, step) else end


@family
class Slicing(Movement):
    def work(self, operands: Facts, outputs: Facts) -> Work:
        return lookup_work(outputs, sum(setting.size for setting in operands[1:]))


@family
class Slice(Slicing):
    """x, starts, ends, axes, steps."""

    arity = 5

    def infer(self, operands: Facts) -> Facts:
        x, starts, ends, axes, steps = operands
        if x.shape is None or starts.elements is None or (axes.present and axes.ints is None):
            return [x.with_unknown_dims()]
        count, dims = len(starts.elements), list(x.shape)
        listed = axes_of(axes.ints or range(count), len(dims))
        if len(listed) != count:
            raise ShapeError(f"expected {count} axes, found {len(listed)}")
        strides = elements_of(steps, count, "steps") if steps.present else (1,) * count
        bounds = zip(starts.elements, elements_of(ends, count, "ends"), strides, strict=True)
        for axis, (start, end, step) in zip(listed, bounds, strict=True):
            dims[axis] = slice_length(dims[axis], start, _end(end, step), step)
        return [x.like(dims)]

    def evaluate(self, operands: Arrays, outputs: Facts) -> Arrays:
        x, starts, ends, axes, steps = operands
        index = [slice(None)] * x.ndim
        for position, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
            axis = axes[position] if axes.size else position
            step = int(steps[position]) if steps.size else 1
            index[axis] = slice(max(start, -x.shape[axis]), _end(end, step), step)
        return [x[tuple(index)]]


@family
class SizedSlice(Slicing):
    """x, starts, sizes. A size of -1 takes the rest of its axis."""

    arity = 3

    def infer(self, operands: Facts) -> Facts:
        x, starts, sizes = operands
        if sizes.elements is None:
            return [x.with_unknown_dims()]
        rank, dims = len(sizes.elements), []
        axes = zip(x.dims(rank), elements_of(starts, rank, "starts"), sizes.elements, strict=True)
        for length, start, size in axes:
            dims.append(length - start if size == -1 else size)
            if at_least(start, 0) is False or at_least(length, start + dims[-1]) is False:
                raise ShapeError(f"cannot take {size} of {length} elements, from {start} on")
        return [x.like(dims)]

    def guaranteed(self, operands: Facts, outputs: Facts) -> Facts:
        return unless_minus_one(operands[2], outputs)

    def evaluate(self, operands: Arrays, outputs: Facts) -> Arrays:
        spans = zip(operands[1].ravel().tolist(), outputs[0].static_shape, strict=True)
        return [np.asarray(operands[0][tuple(slice(start, start + size) for start, size in spans)])]


class _Entry(NamedTuple):
    """What stands between two commas of an index, unless that is None or an ellipsis."""

    start: Dim | None
    end: Dim | None
    step: Dim
    shrinks: bool = False

    def dims(self, length: Dim) -> Shape:
        start, end, step, _ = self
        if self.shrinks:
            if isinstance(start, int) and at_least(length, max(start + 1, -start)) is False:
                raise ShapeError(f"index {start} is out of range for an axis of {length}")
            return ()
        if isinstance(length, int) and step and Expr not in map(type, self):
            return (len(range(length)[start:end:step]),)  # type: ignore[index]
        first, last = (OPEN, -OPEN) if at_least(0, step) else (0, OPEN)
        start, end = first if start is None else start, last if end is None else end
        return (slice_length(length, start, end, step),)


@family
class StridedSlice(Slicing):
    """x, starts, ends, steps: a NumPy index, with a bit in each mask for each of its entries."""

    begin_mask: int = 0
    end_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0
    shrink_axis_mask: int = 0
    arity = 4

    def _index(self, rank: int, *settings: Sequence[Dim]) -> list[_Entry | None]:
        """An entry for each axis, and None for each new one."""
        index: list[_Entry | None] = []
        ellipsis = None
        for position, (start, end, step) in enumerate(zip(*settings, strict=True)):
            bit = 1 << position
            if self.ellipsis_mask & bit:
                ellipsis = len(index)
            elif self.new_axis_mask & bit:
                index.append(None)
            elif self.shrink_axis_mask & bit:
                index.append(_Entry(start, None, 1, shrinks=True))
            else:
                open_start, open_end = self.begin_mask & bit, self.end_mask & bit
                index.append(_Entry(None if open_start else start, None if open_end else end, step))
        if (left := rank - len(index) + index.count(None)) < 0:
            raise ShapeError(f"the index has more entries than the {rank} axes")
        ellipsis = len(index) if ellipsis is None else ellipsis
        index[ellipsis:ellipsis] = [_Entry(None, None, 1)] * left
        return index

    def infer(self, operands: Facts) -> Facts:
        x, *settings = operands
        if x.shape is None or (starts := settings[0].elements) is None:
            return [x.like(None)]
        entries = (elements_of(setting, len(starts), "entries") for setting in settings)
        index, lengths = self._index(len(x.shape), *entries), iter(x.shape)
        parts = [entry.dims(next(lengths)) if entry else (1,) for entry in index]
        return [x.like(dim for part in parts for dim in part)]

    def evaluate(self, operands: Arrays, outputs: Facts) -> Arrays:
        x, *settings = operands
        entries = self._index(x.ndim, *(setting.ravel().tolist() for setting in settings))
        index: list[Any] = [e and (e.start if e.shrinks else slice(*e[:3])) for e in entries]
        return [x[(*index, ...)]]
