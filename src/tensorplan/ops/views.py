"""Ops that hand on their input's memory under another shape, and so do no work."""

from collections import Counter
from collections.abc import Iterable, Sequence

from tensorplan.errors import ContradictionError, ShapeError
from tensorplan.ir import (
    NO_WORK,
    UNKNOWN,
    Arrays,
    Dim,
    DType,
    Fact,
    Facts,
    Interval,
    Op,
    Shape,
    Work,
    family,
)
from tensorplan.ir.dims import at_least, bounds, equal, product
from tensorplan.ops.shapes import agree_shapes, axes_of, with_axis, without_axis


@family
class View(Op):
    data = slice(1)
    is_view = True
    is_complete = True

    def shape(self, operands: Facts) -> Sequence[Dim] | None:
        raise NotImplementedError

    def infer(self, operands: Facts) -> Facts:
        x, result = operands[0], operands[0].like(self.shape(operands))
        return [result.holding(x.value) if x.value is not None and result.is_static else result]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return NO_WORK

    def evaluate(self, operands: Arrays, outputs: Facts) -> Arrays:
        return [operands[0].reshape(outputs[0].static_shape)]

    def value_range(self, operands: Facts, ranges: Sequence[Interval]) -> Interval:
        return ranges[0]


@family
class Identity(View):
    """x, which may be a container."""

    def infer(self, operands: Facts) -> Facts:
        return operands


@family
class Reshape(View):
    """x, target. A -1 in the target takes what is left."""

    zero_copies: bool = False  # a 0 in the target keeps the input's dim
    arity = 2

    def shape(self, operands: Facts) -> Sequence[Dim] | None:
        x, target = operands
        if target.elements is None:
            return None
        dims = [self._resolved(dim, axis, x) for axis, dim in enumerate(target.elements)]
        if dims.count(-1) > 1 or any(isinstance(dim, int) and dim < -1 for dim in dims):
            raise ShapeError(f"{dims} is no target shape")
        open_axes = [axis for axis, dim in enumerate(dims) if dim == -1 or dim is UNKNOWN]
        rest = product(dim for axis, dim in enumerate(dims) if axis not in open_axes)
        if not open_axes:
            if equal(x.size, rest) is False:
                raise ContradictionError(f"cannot reshape {x.size} elements to {dims}")
        elif len(open_axes) == 1 and rest != 0:
            if isinstance(x.size, int) and isinstance(rest, int) and x.size % rest:
                raise ContradictionError(f"cannot reshape {x.size} elements to {dims}")
            dims[open_axes[0]] = x.size // rest
        return [UNKNOWN if dim == -1 else dim for dim in dims]

    def _resolved(self, dim: Dim, axis: int, x: Fact) -> Dim:
        if dim == 0 and self.zero_copies:
            return x.dim(axis)
        return UNKNOWN if not isinstance(dim, int) and bounds(dim).hi <= 0 else dim

    def guaranteed(self, operands: Facts, outputs: Facts) -> Facts:
        """A computed entry may come out as 0 or -1, and no size follows from a product of 0."""
        x, target = operands
        entries = target.elements
        if entries is None or (x.is_static and target.ints is not None and x.size):
            return outputs
        dims = [self._certain(entry, axis, x) for axis, entry in enumerate(entries)]
        if dims.count(UNKNOWN) == 1:
            axis = dims.index(UNKNOWN)
            others = dims[:axis] + dims[axis + 1 :]
            is_stated = entries[axis] == -1
            may_be_zero = Counter(dim for dim in others if not at_least(dim, 1))
            # Runtimes that allow a 0 beside a -1 leave the 0s of both shapes out of the division.
            zeros_cancel = may_be_zero == Counter(d for d in x.shape or () if not at_least(d, 1))
            is_divisible = is_stated and (self.zero_copies or zeros_cancel) and 0 not in others
            if not may_be_zero or is_divisible:
                dims[axis] = x.size // product(others)
        if not x.is_static:  # on loading, runtimes refuse some uses of a 0 that they would run
            dims = [UNKNOWN if dim == 0 else dim for dim in dims]
        return outputs if tuple(dims) == outputs[0].shape else [x.like(dims)]

    def _certain(self, entry: Dim, axis: int, x: Fact) -> Dim:
        if isinstance(entry, int):
            return UNKNOWN if entry == -1 else self._resolved(entry, axis, x)
        if at_least(entry, 1):
            return entry
        if not (at_least(entry, 0) or entry in (x.shape or ())):
            return UNKNOWN
        if not self.zero_copies or (x.rank is not None and axis >= x.rank):
            return entry
        is_copy_zero_too = (x.dim(axis) // entry) * entry == x.dim(axis)
        return entry if is_copy_zero_too else UNKNOWN

    def positive_dims(self, operands: Facts, outputs: Facts) -> Iterable[Dim]:
        entries = operands[1].elements or ()
        if self.zero_copies and -1 in entries:
            return (d for e, d in zip(entries, outputs[0].shape or (), strict=True) if e != -1)
        return ()


@family
class Flatten(View):
    """x. Gives a matrix whose columns are the dims from `axis` on."""

    axis: int = 1

    def shape(self, operands: Facts) -> Sequence[Dim] | None:
        shape = operands[0].shape
        if shape is None:
            return (1 if self.axis == 0 else UNKNOWN, UNKNOWN)
        if abs(self.axis) > len(shape):
            raise ShapeError(f"axis {self.axis} is out of range for rank {len(shape)}")
        return product(shape[: self.axis]), product(shape[self.axis :])


@family
class Squeeze(View):
    """x, axes. Without axes, every dim of 1 goes."""

    arity = 2

    def shape(self, operands: Facts) -> Sequence[Dim] | None:
        x, axes = operands
        if x.shape is None:
            return None
        if axes.size == 0:
            is_decided = all(equal(dim, 1) is not None for dim in x.shape)
            return [dim for dim in x.shape if dim != 1] if is_decided else None
        if axes.ints is None:
            return [UNKNOWN] * (len(x.shape) - axes.size) if isinstance(axes.size, int) else None
        dropped = axes_of(axes.ints, len(x.shape))
        for axis in dropped:
            if equal(x.shape[axis], 1) is False:
                raise ShapeError(f"cannot squeeze axis {axis}, whose size is {x.shape[axis]}")
        return [dim for axis, dim in enumerate(x.shape) if axis not in dropped]


@family
class Unsqueeze(View):
    """x, axes."""

    arity = 2

    def shape(self, operands: Facts) -> Sequence[Dim] | None:
        x, axes = operands
        if x.shape is None or axes.elements is None:
            return None
        rank = len(x.shape) + len(axes.elements)
        if axes.ints is None:
            return [UNKNOWN] * rank
        added, kept = set(axes_of(axes.ints, rank)), iter(x.shape)
        if len(added) < len(axes.ints):
            raise ShapeError(f"axes {list(axes.ints)} repeat")
        return [1 if axis in added else next(kept) for axis in range(rank)]


@family
class Bitcast(Op):
    """x. Reads its bytes as `dtype`. Where widths differ, the narrower type has one more axis."""

    dtype: DType
    is_view = True

    def infer(self, operands: Facts) -> Facts:
        (x,) = operands
        old, new = x.dtype.bits, self.dtype.bits
        if not (old and new):
            return [Fact(self.dtype)]
        if old != new:
            x = with_axis(x, -1, old // new) if old > new else without_axis(x, -1)
        return [x.typed(self.dtype)]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return NO_WORK


@family
class Identities(Op):
    """Any number of values, each handed on."""

    arity = None
    is_view = True

    def infer(self, operands: Facts) -> Facts:
        return operands

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return NO_WORK


@family
class EnsureShape(View):
    """x, which must have the `expected` shape for the run to go on."""

    expected: Shape | None

    is_complete = False

    def shape(self, operands: Facts) -> Sequence[Dim] | None:
        return agree_shapes(operands[0].shape, self.expected)
