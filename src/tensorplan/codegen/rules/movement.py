"""Views, copies, and tensors that are made from nothing."""

from itertools import accumulate

from tensorplan.codegen.builder import Builder
from tensorplan.codegen.expressions import Unsupported
from tensorplan.codegen.rules.registry import Operation, rule
from tensorplan.codegen.tensors import Tensor, put
from tensorplan.ir import Dim, Op
from tensorplan.ir.dims import at_least, maximum, minimum
from tensorplan.ops.exact import ExactBlocks
from tensorplan.ops.movement import Concat, Expand, Pad, Split, Tile, Transpose, Triangle
from tensorplan.ops.rearranging import Stack, Unstack
from tensorplan.ops.slicing import SizedSlice, Slice, StridedSlice
from tensorplan.ops.sources import Fill, FillLike, Range
from tensorplan.ops.views import Flatten, Identity, Reshape, Squeeze, Unsqueeze

_FAR = 2**31 - 1


@rule(Identity, Reshape, Flatten, Squeeze, Unsqueeze)
def reshape(b: Builder, op: Operation[Op]) -> Tensor:
    if isinstance(op.spec, Squeeze):
        for axis in op.ints(1):
            b.same(op[0].shape[axis], 1)
    if isinstance(op.spec, Reshape):
        op.dims(1)  # an entry that data decides may be inferred, but could not be checked
    return b.reshaped(op[0], op.shape)


@rule(Transpose)
def transpose(b: Builder, op: Operation[Transpose]) -> Tensor:
    x = op[0]
    return x.permuted([axis % x.rank for axis in op.ints(1)] or range(x.rank)[::-1])


@rule(Expand)
def expand(b: Builder, op: Operation[Expand]) -> Tensor:
    for dim in (dims := op.dims(1)):
        b.require(dim - 1)
    return b.aligned(op[0], Tensor.scalar(0).expanded(tuple(dims)))[0]


@rule(Tile)
def tile(b: Builder, op: Operation[Tile]) -> Tensor:
    x = b.shared(op[0])
    for axis, count in reversed(list(enumerate(op.dims(1)))):
        b.require(count - 1)
        x = x.with_axis(axis, count)
    return b.reshaped(x, op.shape)


@rule(Concat)
def concat(b: Builder, op: Operation[Concat]) -> Tensor:
    axis, count = op.spec.axis, len(op.facts) - (op.spec.axis is None)
    axis = op.ints(count)[0] if axis is None else axis
    parts = [op[at] for at in range(count) if op.facts[at].dim(axis) != 0]
    return b.joined(parts, axis) if parts[1:] else parts[0]


@rule(Stack)
def stack(b: Builder, op: Operation[Stack]) -> Tensor:
    axis = op.spec.axis % len(op.shape)
    return b.joined([op[at].with_axis(axis) for at in range(len(op.facts))], axis)


@rule(Unstack)
def unstack(b: Builder, op: Operation[Unstack]) -> list[Tensor]:
    b.same(op[0].shape[op.spec.axis], op.spec.count)
    return [op[0].at(op.spec.axis, at) for at in range(op.spec.count)]


@rule(Split)
def split(b: Builder, op: Operation[Split]) -> list[Tensor]:
    x, axis = op[0], op.ints(2)[0] if op.spec.axis is None else op.spec.axis
    lengths = [result.dim(axis) for result in op.results]
    *starts, end = accumulate(lengths, initial=0)
    b.same(end, x.shape[axis])
    return [_part(b, x, axis, *span) for span in zip(starts, lengths, strict=True)]


def _part(b: Builder, x: Tensor, axis: int, start: Dim, length: Dim, step: Dim = 1) -> Tensor:
    """Whatever the formulas, it lies inside x."""
    for end in (start, start + (length - 1) * step):
        b.require(end)
        b.require(x.shape[axis] - 1 - end)
    return x.sliced(axis, start, length, step)


def _first(b: Builder, start: Dim, length: Dim) -> Dim:
    """Where a slice that is not empty starts."""
    if isinstance(start, int) and abs(start) >= _FAR and not isinstance(length, int):
        return length - 1 if start > 0 else 0
    if at_least(-1, start):
        return maximum(start + length, 0)
    b.require(start)
    return minimum(start, length - 1)


@rule(Slice)
def slice_(b: Builder, op: Operation[Slice]) -> Tensor:
    x, starts, _ = op[0], op.dims(1), op.dims(2)
    settings = op.ints(3) or range(len(starts)), starts, op.dims(4) or [1] * len(starts)
    for axis, start, step in zip(*settings, strict=True):
        is_inside = at_least(start, 0) and at_least(step, 1)  # as the result is not empty
        first = start if is_inside else _first(b, start, x.shape[axis])
        x = _part(b, x, axis, first, op.shape[axis], step)
    return x


@rule(SizedSlice)
def sized_slice(b: Builder, op: Operation[SizedSlice]) -> Tensor:
    x = op[0]
    for axis, start in enumerate(op.dims(1)):
        x = _part(b, x, axis, start, op.shape[axis])
    return x


@rule(StridedSlice)
def strided_slice(b: Builder, op: Operation[StridedSlice]) -> Tensor:
    x, axis = op[0], 0
    for entry in op.spec._index(x.rank, op.dims(1), op.dims(2), op.ints(3)):
        if entry is None:
            x = x.with_axis(axis)
        else:
            length, open_start = x.shape[axis], 0 if at_least(entry.step, 1) else -1
            start = _first(b, open_start if entry.start is None else entry.start, length)
            x = _part(b, x, axis, start, 1 if entry.shrinks else op.shape[axis], entry.step)
            if entry.shrinks:
                x = x.at(axis, 0)
                continue
        axis += 1
    return x


@rule(Pad)
def pad(b: Builder, op: Operation[Pad]) -> Tensor:
    op.dims(1)  # these two raise Unsupported if the pads or the axes depend on data
    op.ints(3)
    x, amounts = op[0], op.spec.amounts(op.facts) or []
    for axis, pair in enumerate(amounts):
        cuts = [-amount if at_least(0, amount) else 0 for amount in pair]
        if any(cuts):
            x = _part(b, x, axis, cuts[0], x.shape[axis] - cuts[0] - cuts[1])
            amounts[axis] = pair[0] + cuts[0], pair[1] + cuts[1]
    if not any(any(pair) for pair in amounts):
        return x
    if op.spec.mode == "constant":
        fill = b.reshaped(op.optional(2) or x.like(0), ())
        y = b.empty(op.shape, x.dtype, x.layout)
        return b.pad_into(y, x, tuple(before for before, _ in amounts), fill)
    for axis, (before, after) in enumerate(amounts):
        if before or after:
            x = _continued(b, b.shared(x), axis, before, after, op.spec.mode)
    return x


def _continued(b: Builder, x: Tensor, axis: int, before: Dim, after: Dim, mode: str) -> Tensor:
    last = x.shape[axis] - 1
    forms: dict[str, tuple[Dim, Dim, int]] = {  # where the two borders start, and their step
        "reflect": (before, last - 1, -1),
        "symmetric": (before - 1, last, -1),
        "edge": (0, last, 0),
        "wrap": (last + 1 - before, 0, 1),
    }
    if mode not in forms:
        raise Unsupported(f"it has no padding of the mode '{mode}'")
    left, right, step = forms[mode]
    b.require(before)
    b.require(after)
    head = [_part(b, x, axis, left, before, step)] if before else []
    tail = [_part(b, x, axis, right, after, step)] if after else []
    return b.joined([*head, x, *tail], axis)


@rule(ExactBlocks)
def blocks(b: Builder, op: Operation[ExactBlocks]) -> Tensor:
    spec, size = op.spec, op.spec.size
    x = op[0] if spec.channels_last else op[0].moved(1, -1)
    batch, height, width, channels = x.shape
    if spec.to_depth:
        x = b.reshaped(x, (batch, height // size, size, width // size, size, channels))
        shape = (batch, height // size, width // size, channels * size**2)
    else:
        few = channels // size**2
        x = b.reshaped(
            x, put(x.shape, 3, *((few, size, size) if spec.by_channel else (size, size, few)))
        )
        x = x.moved(3, -1) if spec.by_channel else x
        shape = (batch, height * size, width * size, few)
    y = b.reshaped(x.moved(2, 3), shape)
    return y if spec.channels_last else y.moved(-1, 1)


@rule(Triangle)
def triangle(b: Builder, op: Operation[Triangle]) -> Tensor:
    x, k = op[0], b.reshaped(op.optional(1) or Tensor.scalar(0), ())
    above = Tensor.count(x.shape[-1]) - Tensor.count(x.shape[-2]).with_axis(1)
    return above.apply("greater_equal" if op.spec.upper else "less_equal", k).where(x, x.like(0))


@rule(Fill)
def fill(b: Builder, op: Operation[Fill]) -> Tensor:
    return b.expanded(b.reshaped(op[1], ()), op.shape)


@rule(FillLike)
def fill_like(b: Builder, op: Operation[FillLike]) -> Tensor:
    return Tensor.scalar(op.spec.value, op.results[0].dtype).expanded(op.shape)


@rule(Range)
def range_(b: Builder, op: Operation[Range]) -> Tensor:
    start, step = b.reshaped(op[0], ()), b.reshaped(op[2], ())
    return Tensor.count(op.shape[0]).cast(start.dtype) * step + start
