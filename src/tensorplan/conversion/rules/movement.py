"""Ops that move elements. Reshapes and transposes only change a view."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise

import numpy as np

from tensorplan.conversion.builder import Builder, Unsupported
from tensorplan.conversion.rules.elementwise import applied, as_type, largest, selected, with_rank
from tensorplan.conversion.rules.registry import Operation, rule
from tensorplan.conversion.tensors import (
    Sizes,
    Tensor,
    in_order,
    place_in,
    resized,
    shape_in,
    spread,
)
from tensorplan.ir import LEFT_OUT, Array, DType, Fact, Op
from tensorplan.ops.elementwise import Dropout
from tensorplan.ops.exact import ExactBlocks
from tensorplan.ops.indexing import Gather
from tensorplan.ops.movement import Concat, Expand, Pad, Split, Tile, Transpose, Triangle
from tensorplan.ops.slicing import SizedSlice, Slice, StridedSlice
from tensorplan.ops.views import Flatten, Identity, Reshape, Squeeze, Unsqueeze
from tensorplan.rewrite.rules.transposes import order_of

_MAX_JOINED = 10  # the most inputs that TFLite Micro's CONCATENATION takes


@rule(Identity, Reshape, Flatten, Squeeze, Unsqueeze, Dropout)
def reshape(b: Builder, op: Operation[Op]) -> Tensor:
    return b.reshaped(op[0], op.shape)


@rule(Transpose)
def transpose(b: Builder, op: Operation[Transpose]) -> Tensor:
    if (order := order_of(op.match)) is None:
        raise Unsupported("its permutation must be constant")
    return op[0].transposed(order)


@rule(Concat)
def concat(b: Builder, op: Operation[Concat]) -> Tensor:
    if op.spec.axis is None:
        raise Unsupported("its axis must be an attribute")
    return joined(b, op.tensors(), op.spec.axis % len(op.shape))


def joined(b: Builder, parts: Sequence[Tensor], axis: int) -> Tensor:
    parts = [x for x in parts if x.size]
    while len(parts) > _MAX_JOINED:
        starts = range(0, len(parts), _MAX_JOINED)
        parts = [joined(b, parts[at : at + _MAX_JOINED], axis) for at in starts]
    if len(parts) == 1:
        return parts[0]
    layout = largest(parts).layout_around([axis])
    shape = resized(parts[0].shape, {axis: sum(x.shape[axis] for x in parts)})
    stored = [b.laid_out(x, layout) for x in parts]
    return b.tensor(b.emit(Concat(place_in(layout, axis)), *stored), shape, layout)


@rule(Split)
def split(b: Builder, op: Operation[Split]) -> list[Tensor]:
    x, given = op[0], op.spec.axis
    axis = (op.constant(2, "axis").item() if given is None else given) % x.rank
    ends = accumulate((fact.static_shape[axis] for fact in op.match.results), initial=0)
    return [sliced(b, x, {axis: range(*span)}) for span in pairwise(ends)]


@rule(Slice, SizedSlice)
def slice_(b: Builder, op: Operation[Slice | SizedSlice]) -> Tensor:
    """The family's own NumPy rule, on each axis's indices, says what the bounds mean."""
    x, ranges = op[0], {}
    positions = range(1, op.spec.arity or 0)
    settings = [op.constant(at, "bounds") if op.has(at) else LEFT_OUT for at in positions]
    for axis, indices in enumerate(np.indices(x.shape, sparse=True)):
        operands = [np.broadcast_to(indices, x.shape), *settings]
        picked = np.moveaxis(op.spec.evaluate(operands, op.match.results)[0], axis, -1)
        ranges[axis] = _as_range(picked[(0,) * (x.rank - 1)]) or range(0)
    return sliced(b, x, ranges)


def sliced(b: Builder, x: Tensor, ranges: Mapping[int, range]) -> Tensor:
    ranges = {axis: span for axis, span in ranges.items() if span != range(x.shape[axis])}
    shape = resized(x.shape, {axis: len(span) for axis, span in ranges.items()})
    if 0 in shape:
        return Tensor.of(np.empty(shape, x.dtype.numpy))
    if not ranges:
        return x
    layout = x.layout_around(ranges)
    sizes = shape_in(layout, x.shape)
    spans = spread(layout, ranges, list(map(range, sizes)))
    starts, steps = [span.start for span in spans], [span.step for span in spans]
    spec: Op
    if set(steps) == {1}:
        spec, settings = SizedSlice(), [starts, list(map(len, spans))]
    else:  # an end of -1 would count from the back
        ends = [s.stop if s.stop >= 0 else -n - 1 for s, n in zip(spans, sizes, strict=True)]
        spec, settings = StridedSlice(), [starts, ends, steps]
    return b.tensor(
        b.emit(spec, b.laid_out(x, layout), *np.array(settings, np.int32)), shape, layout
    )


def taken(b: Builder, x: Tensor, axis: int, indices: Array) -> Tensor:
    """The elements at a vector of constant indices, none of which is negative."""
    if span := _as_range(indices):
        return sliced(b, x, {axis: span})
    return gathered(b, x, axis, Tensor.of(indices.astype(np.int32)))


def gathered(b: Builder, x: Tensor, axis: int, indices: Tensor) -> Tensor:
    """The elements at a vector of indices."""
    layout = x.layout_around([axis])
    stored = b.laid_out(x, layout), b.laid_out(indices, in_order([0]))
    shape = resized(x.shape, {axis: indices.size})
    return b.tensor(b.emit(Gather(place_in(layout, axis)), *stored), shape, layout)


def _as_range(indices: Array) -> range | None:
    first, last = int(indices[0]), int(indices[-1])
    step = int(indices[1]) - first if len(indices) > 1 else 1
    is_even = step != 0 and bool((np.diff(indices) == step).all())
    return range(first, last + (1 if step > 0 else -1), step) if is_even else None


@rule(Pad)
def pad(b: Builder, op: Operation[Pad]) -> Tensor:
    op.constant(1, "amounts")
    x, mode = op[0], op.spec.mode
    pairs = [Fact(shape=pair).static_shape for pair in op.spec.amounts(op.match.facts) or ()]
    kept = {a: range(max(-p[0], 0), x.shape[a] + min(p[1], 0)) for a, p in enumerate(pairs)}
    amounts = {axis: (max(pair[0], 0), max(pair[1], 0)) for axis, pair in enumerate(pairs)}
    fill = op.constant(2, "fill").item() if mode == "constant" and op.has(2) else 0
    if (x := sliced(b, x, kept)).size == 0:
        return Tensor.of(np.full(op.shape, fill, x.dtype.numpy))
    return padded(b, x, amounts, mode, fill)


def padded(
    b: Builder,
    x: Tensor,
    amounts: Mapping[int, tuple[int, int]],
    mode: str = "constant",
    fill: float = 0,
) -> Tensor:
    """`mode` is as NumPy names them."""
    amounts = {axis: pair for axis, pair in amounts.items() if any(pair)}
    if not amounts:
        return x
    if mode == "edge" and max(map(max, amounts.values())) == 1:
        mode = "symmetric"
    is_short = all(max(pair) <= x.shape[a] - (mode == "reflect") for a, pair in amounts.items())
    if mode != "constant" and not (mode in ("reflect", "symmetric") and is_short):
        for axis, pair in amounts.items():
            x = taken(b, x, axis, np.pad(np.arange(x.shape[axis]), pair, mode))  # type: ignore[call-overload]
        return x
    layout = x.layout_around(amounts)
    shape = resized(x.shape, {axis: x.shape[axis] + sum(pair) for axis, pair in amounts.items()})
    pairs = np.array(spread(layout, amounts, [(0, 0)] * len(layout)), np.int32)
    fills = [np.array(fill, x.dtype.numpy)] if fill else []
    return b.tensor(
        b.emit(Pad(mode, paired=True), b.laid_out(x, layout), pairs, *fills), shape, layout
    )


@rule(Expand)
def expand(b: Builder, op: Operation[Expand]) -> Tensor:
    return expanded(b, op[0], op.shape)


def expanded(b: Builder, x: Tensor, shape: Sizes) -> Tensor:
    """By a product with ones: Vela has no BROADCAST_TO, and TFLite Micro no TILE."""
    x = with_rank(b, x, len(shape))
    if x.shape == shape:
        return x
    if x.dtype not in (DType.FLOAT32, DType.INT32, DType.BOOL):
        return as_type(b, expanded(b, as_type(b, x, DType.INT32), shape), x.dtype)
    ones = np.ones([new // old for old, new in zip(x.shape, shape, strict=True)], x.dtype.numpy)
    return applied(b, "and" if x.dtype is DType.BOOL else "mul", x, Tensor.of(ones))


@rule(Tile)
def tile(b: Builder, op: Operation[Tile]) -> Tensor:
    x = op[0]
    x = expanded(b, x, resized(op.shape, {a: size for a, size in enumerate(x.shape) if size > 1}))
    for axis, size in enumerate(op.shape):
        x = joined(b, [x] * (size // x.shape[axis]), axis)
    return x


@rule(Triangle)
def triangle(b: Builder, op: Operation[Triangle]) -> Tensor:
    x, offset = op[0], op.constant(1, "diagonal") if op.has(1) else LEFT_OUT
    (kept,) = op.spec.evaluate([np.ones(x.shape[-2:], bool), offset], ())
    return selected(b, Tensor.of(kept), x, 0)


@rule(ExactBlocks)
def blocks(b: Builder, op: Operation[ExactBlocks]) -> Tensor:
    spec, x, size = op.spec, op[0], op.spec.size
    if spec.by_channel and not spec.to_depth:  # a pixel shuffle, which TFLite has no op for
        batch, channels, height, width = x.shape
        x = b.reshaped(x, (batch, channels // size**2, size, size, height, width))
        return b.reshaped(x.transposed([0, 1, 4, 2, 5, 3]), op.shape)
    layout = in_order(range(4) if spec.channels_last else (0, 2, 3, 1))
    result = Fact(x.dtype, shape_in(layout, op.shape))
    last = ExactBlocks(size, spec.to_depth, True, spec.by_channel)
    return b.tensor(b.emit(last, b.laid_out(x, layout), result=result), op.shape, layout)
