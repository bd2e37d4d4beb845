"""Ops that copy elements to other places. They cost bytes, and no arithmetic."""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from operator import or_

import numpy as np

from tensorplan.errors import ShapeError
from tensorplan.ir import UNKNOWN, Arrays, Dim, Fact, Facts, Interval, Op, Work, axis_of, family
from tensorplan.ir.dims import at_least, ceil_div, total
from tensorplan.ops.shapes import (
    agree,
    agree_shapes,
    broadcast,
    common_dtype,
    elements_of,
    given_axes,
    unless_minus_one,
)


@family
class Movement(Op):
    """Its NumPy rule never looks at an element, so it moves formulas as well as numbers."""

    data = slice(1)
    is_complete = True

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return Work()

    def evaluate_dims(self, operands: Arrays, facts: Facts, outputs: Facts) -> Arrays | None:
        return self.evaluate(operands, outputs)

    def value_range(self, operands: Facts, ranges: Sequence[Interval]) -> Interval:
        return reduce(or_, ranges[self.data])


@family
class Transpose(Movement):
    """x, permutation. Without one, the axes are reversed."""

    arity = 2

    def infer(self, operands: Facts) -> Facts:
        x, permutation = operands
        if not permutation.present:
            return [x.like(x.shape and x.shape[::-1])]
        if permutation.ints is None:
            return [x.with_unknown_dims()]
        dims = x.dims(len(permutation.ints))
        if len({axis_of(axis, len(dims)) for axis in permutation.ints}) < len(dims):
            raise ShapeError(f"{list(permutation.ints)} is no permutation")
        return [x.like(dims[axis] for axis in permutation.ints)]

    def evaluate(self, operands: Arrays, outputs: Facts) -> Arrays:
        return [operands[0].transpose(operands[1].tolist() or None)]


@family
class Concat(Movement):
    """Any number of tensors, joined along `axis`. If that is None, a last operand gives it."""

    axis: int | None
    arity = None
    data = slice(None)

    def infer(self, operands: Facts) -> Facts:
        if self.axis is None:
            *operands, given = operands
            if isinstance(given.item, int):
                return Concat(given.item).infer(operands)
            return [operands[0].with_unknown_dims()]
        # Runtimes skip an empty operand, whatever its other dims.
        parts = [part for part in operands if part.size != 0] or operands
        others = reduce(agree_shapes, (part.with_dim(self.axis, 0).shape for part in parts))
        rank = None if others is None else len(others)
        length = total(part.dim(self.axis) for part in operands if part.rank in (None, rank))
        return [Fact(common_dtype(operands), others).with_dim(self.axis, length)]

    def guaranteed(self, operands: Facts, outputs: Facts) -> Facts:
        """A part that may be empty says nothing of the other axes, unless all parts agree."""
        shape = outputs[0].shape
        if self.axis is None or shape is None or all(part.is_static for part in operands):
            return outputs
        filled = [part for part in operands if at_least(part.size, 1)] or operands
        joined, dims = axis_of(self.axis, len(shape)), list(shape)
        for axis in set(range(len(shape))) - {joined}:
            sizes = {part.dim(axis) if part.rank == len(shape) else UNKNOWN for part in filled}
            if filled is operands:
                dims[axis] = UNKNOWN if len(sizes) > 1 else shape[axis]
            elif shape[axis] not in sizes:
                dims[axis] = filled[0].dim(axis)
        return outputs if tuple(dims) == shape else [outputs[0].like(dims)]

    def evaluate(self, operands: Arrays, outputs: Facts) -> Arrays | None:
        if self.axis is None:
            return Concat(operands[-1].item()).evaluate(operands[:-1], outputs)
        parts = [part for part in operands if part.size] or operands
        skipped = (part for part in operands if not part.size and part.ndim == parts[0].ndim)
        if parts[0].size and any(part.shape[self.axis] for part in skipped):
            return None  # runtimes leave a gap for it
        return [np.concatenate(parts, self.axis)]


@family
class Split(Movement):
    """x, sizes, and the axis if `axis` is None.

    Without sizes the parts are equal, but for a shorter last one.
    """

    axis: int | None
    count: int
    arity = 3

    def infer(self, operands: Facts) -> Facts:
        x, given, _ = operands
        axis = operands[2].item if self.axis is None else self.axis
        if not isinstance(axis, int):
            return [x.with_unknown_dims()] * self.count
        length = x.dim(axis)
        if given.size == 0:
            sizes = [ceil_div(length, self.count)] * (self.count - 1) + [-1]
        else:
            sizes = list(elements_of(given, self.count, "sizes"))
        if -1 in sizes:
            sizes[sizes.index(-1)] = length - total(sizes) - 1
        agree(length, total(sizes), "the axis and the sum of its parts")
        return [x.with_dim(axis, size) for size in sizes]

    def guaranteed(self, operands: Facts, outputs: Facts) -> Facts:
        return unless_minus_one(operands[1], outputs)

    def evaluate(self, operands: Arrays, outputs: Facts) -> Arrays:
        axis = operands[2].item() if self.axis is None else self.axis
        ends = list(accumulate(part.static_shape[axis] for part in outputs))
        return np.split(operands[0], ends[:-1], axis)


@family
class Expand(Movement):
    """x, a shape to broadcast it with."""

    arity = 2

    def infer(self, operands: Facts) -> Facts:
        return [operands[0].like(broadcast(operands[0].shape, operands[1].elements))]

    def evaluate(self, operands: Arrays, outputs: Facts) -> Arrays:
        return [np.broadcast_to(operands[0], outputs[0].static_shape)]


@family
class Tile(Movement):
    """x, repeats."""

    arity = 2

    def infer(self, operands: Facts) -> Facts:
        x, repeats = operands
        if x.shape is None:
            return [x.like(repeats.elements).with_unknown_dims()]
        counts = elements_of(repeats, len(x.shape), "repeats")
        return [x.like(dim * count for dim, count in zip(x.shape, counts, strict=True))]

    def evaluate(self, operands: Arrays, outputs: Facts) -> Arrays:
        return [np.tile(operands[0], operands[1])]


@family
class Pad(Movement):
    """x, amounts, fill, axes. Amounts may be negative."""

    mode: str = "constant"  # as NumPy names them
    paired: bool = False  # amounts go (before, after) by axis, not all befores and then all afters
    arity = 4

    def amounts(self, operands: Facts) -> list[tuple[Dim, Dim]] | None:
        """What is added before and after, for every axis."""
        x, given, _, listed = operands
        axes = None if x.shape is None else given_axes(listed, len(x.shape))
        if x.shape is None or axes is None:
            return None
        flat = elements_of(given, 2 * len(axes), "amounts")
        halves = (flat[::2], flat[1::2]) if self.paired else (flat[: len(axes)], flat[len(axes) :])
        by_axis = dict(zip(axes, zip(*halves, strict=True), strict=True))
        return [by_axis.get(axis, (0, 0)) for axis in range(len(x.shape))]

    def infer(self, operands: Facts) -> Facts:
        x, amounts = operands[0], self.amounts(operands)
        if x.shape is None or amounts is None:
            return [x.with_unknown_dims()]
        return [x.like(dim + a + b for dim, (a, b) in zip(x.shape, amounts, strict=True))]

    def evaluate(self, operands: Arrays, outputs: Facts) -> Arrays | None:
        x, given, fill, axes = operands
        if self.mode != "constant" or axes.size or (given < 0).any() or not x.ndim:
            return None
        amounts = given.reshape(-1, 2) if self.paired else given.reshape(2, -1).T
        return [np.pad(x, amounts, constant_values=fill.item() if fill.size else 0)]

    def value_range(self, operands: Facts, ranges: Sequence[Interval]) -> Interval:
        return ranges[0] | (ranges[2] if operands[2].present else Interval(0, 0))


@family
class Blocks(Movement):
    """x. Moves square blocks of an image into its channels, or back."""

    size: int
    to_depth: bool
    channels_last: bool = False

    is_complete = False

    def infer(self, operands: Facts) -> Facts:
        if self.size < 1:
            raise ShapeError(f"the block size must be 1 or more, not {self.size}")
        batch, *rest = operands[0].dims(4)
        channels = rest.pop(-1 if self.channels_last else 0)
        if self.to_depth:
            channels, rest = channels * self.size**2, [dim // self.size for dim in rest]
        else:
            channels, rest = channels // self.size**2, [dim * self.size for dim in rest]
        rest.insert(2 if self.channels_last else 0, channels)
        return [operands[0].like([batch, *rest])]


@family
class Triangle(Movement):
    """x, k. Keeps what lies on one side of the k-th diagonal."""

    upper: bool
    arity = 2

    def infer(self, operands: Facts) -> Facts:
        return [operands[0].typed()]

    def evaluate(self, operands: Arrays, outputs: Facts) -> Arrays:
        x, k = operands
        return [(np.triu if self.upper else np.tril)(x, k.item() if k.size else 0)]

    def value_range(self, operands: Facts, ranges: Sequence[Interval]) -> Interval:
        return ranges[0] | Interval(0, 0)
