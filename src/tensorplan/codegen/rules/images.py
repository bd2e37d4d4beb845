"""Convolutions and pooling. Both are computed with the channels last."""

import math
from collections.abc import Sequence

import numpy as np

from tensorplan.codegen.builder import Builder
from tensorplan.codegen.expressions import Index, Unsupported
from tensorplan.codegen.rules.elementwise import F32, along
from tensorplan.codegen.rules.reductions import floats, mean
from tensorplan.codegen.rules.registry import Operation, rule
from tensorplan.codegen.rules.windows import Slide, check_reach, convolved, padded, slides_of
from tensorplan.codegen.steps import Depthwise
from tensorplan.codegen.tensors import Tensor
from tensorplan.ir import Array, Dim, Fact
from tensorplan.ir.dims import at_least, ceil_div, maximum
from tensorplan.ops.conv import Conv, Convolution, ConvTranspose
from tensorplan.ops.exact import ExactPool
from tensorplan.ops.window import Window

_ONE_ROW = Slide(1, 1, 1, 0, 0, 1)


def _channels_last(x: Tensor, window: Window) -> Tensor:
    return x if window.channels_last else x.moved(1, -1)


def _finished(b: Builder, y: Tensor, window: Window, bias: Tensor | None = None) -> Tensor:
    y = y + b.expanded(floats(bias), y.shape) if bias else y
    return y if window.channels_last else y.moved(-1, 1)


def _filter(op: Operation[Convolution]) -> tuple[Tensor, tuple[int, ...]]:
    """As [outputs, *taps, inputs], and that shape."""
    weights = floats(op[1])
    if not weights.is_constant:
        raise Unsupported("it needs a convolution's weights to be constant")
    outputs, inputs = (axis % weights.rank for axis in op.spec.filter.value)
    taps = (axis for axis in range(weights.rank) if axis not in (outputs, inputs))
    weights = weights.permuted([outputs, *taps, inputs])
    return weights, Fact(shape=weights.shape).static_shape


@rule(Conv)
def conv(b: Builder, op: Operation[Conv]) -> Tensor:
    window, (weights, (outputs, *kernel, depth)) = op.spec.window, _filter(op)
    x, groups = _channels_last(floats(op[0]), window), op.spec.groups
    if op.spec.multiplies or not groups or outputs % groups:
        raise Unsupported("it cannot tell this convolution's groups")
    slides = slides_of(b, window, x.shape[1:-1], kernel, window.split(op.shape).spatial)
    if groups == outputs > 1 and depth == 1 and len(kernel) <= 2:
        b.same(x.shape[-1], groups)
        y = _depthwise(b, x, weights.at(-1, 0).moved(0, -1), slides)
    else:
        y = convolved(b, x, weights.split(0, groups, outputs // groups), slides)
    return _finished(b, y, window, op.optional(2))


def _depthwise(b: Builder, x: Tensor, weights: Tensor, slides: list[Slide]) -> Tensor:
    if len(slides) == 1:
        return _depthwise(b, x.with_axis(1), weights.with_axis(0), [_ONE_ROW, *slides]).at(1, 0)
    down, across = slides
    if across.before or across.after or not (x.is_stored and x.load.index.strides[-1] == 1):
        x = padded(b, x, [across], x.like(0), x.shape[-1])
    check_reach(b, x, [across])
    y, stores = b.results((x.shape[0], down.positions, across.positions, x.shape[-1]), F32)
    weights = Tensor.deferred(F32, weights.shape, weights.array)
    steps = (down.stride, across.stride), (down.dilation, across.dilation)
    b.add(Depthwise(stores, x, weights, *steps, down.before))
    return y


@rule(ConvTranspose)
def conv_transpose(b: Builder, op: Operation[ConvTranspose]) -> Tensor:
    """An ordinary convolution gives, as channels, all the pixels that lie within one stride."""
    spec, window, (weights, (outputs, *kernel, inputs)) = op.spec, op.spec.window, _filter(op)
    x, groups, sizes = (
        _channels_last(floats(op[0]), window),
        spec.groups,
        window.split(op.shape).spatial,
    )
    if spec.multiplies or not groups or inputs % groups:
        raise Unsupported("it cannot tell this convolution's groups")
    rank, slides, starts = len(kernel), [], []
    strides, dilations = window.strides or (1,) * rank, window.dilations or (1,) * rank
    extras = spec.output_padding or (0,) * rank
    for axis, size, wanted, extra in zip(
        window.axes(tuple(kernel)), x.shape[1:], sizes, extras, strict=False
    ):
        start: Dim = axis.before
        if window.same or op.facts[3].present:
            cut = maximum((size - 1) * axis.stride + axis.extent + extra - wanted, 0)
            start = cut // 2 if window.same == "upper" else cut - cut // 2
        (taps,) = Fact(shape=(ceil_div(axis.extent, axis.stride),)).static_shape
        count = maximum(ceil_div(start + wanted, axis.stride), size)
        slides.append(Slide(taps, 1, 1, taps - 1, count - size, count))
        starts.append(start)
    taps_each = [slide.taps for slide in slides]

    def by_phase() -> Array:
        spread = np.zeros((outputs, *np.multiply(taps_each, strides), inputs), np.float32)
        places = (
            slice(0, (n - 1) * step + 1, step) for n, step in zip(kernel, dilations, strict=True)
        )
        spread[(slice(None), *places)] = weights.array()
        pairs = (n for pair in zip(taps_each, strides, strict=True) for n in pair)
        tap_axes, phase_axes = range(1, 2 * rank, 2), range(2, 2 * rank + 1, 2)
        parts = np.flip(spread.reshape(outputs, *pairs, groups, -1), tuple(tap_axes))
        return parts.transpose(2 * rank + 1, *phase_axes, 0, *tap_axes, 2 * rank + 2)

    shape = groups, math.prod(strides) * outputs, *taps_each, inputs // groups
    y = convolved(b, x, Tensor.deferred(F32, shape, by_phase), slides).split(
        -1, groups, *strides, outputs
    )
    interleaved = (axis for at in range(1, rank + 1) for axis in (at, at + rank + 1))
    y = y.permuted([0, *interleaved, rank + 1, y.rank - 1])
    whole = (slide.positions * stride for slide, stride in zip(slides, strides, strict=True))
    y = b.reshaped(y, (x.shape[0], *whole, groups * outputs))
    for at, (start, wanted) in enumerate(zip(starts, sizes, strict=True), 1):
        b.require(start)
        y = y.sliced(at, start, wanted)
    return _finished(b, y, window, op.optional(2))


@rule(ExactPool)
def pool(b: Builder, op: Operation[ExactPool]) -> Tensor:
    spec, window = op.spec.pool, op.spec.pool.window
    x, is_max = _channels_last(floats(op[0]), window), spec.function == "max"
    spatial = range(1, x.rank - 1)
    if not spec.kernel:
        return _finished(b, b.reduced("max", x, spatial) if is_max else mean(b, x, spatial), window)
    if window.same and any(dilation > 1 for dilation in window.dilations):
        raise Unsupported("runtimes differ in how they pad a dilated pool")
    slides = slides_of(b, window, x.shape[1:-1], spec.kernel, window.split(op.shape).spatial)
    image = x
    if any(slide.before or slide.after for slide in slides):
        may_miss = any(s.dilation > 1 or not at_least(s.taps - 1, s.before) for s in slides)
        nothing = -math.inf if may_miss else math.nan  # which a window of padding alone would give
        image = padded(b, x, slides, x.like(nothing if is_max else 0), x.shape[-1])
    check_reach(b, image := b.shared(image), slides)

    def windows(index: Index) -> Index:
        first, *inner, last = index.strides
        pairs = list(zip(inner, slides, strict=True))
        steps = [n * slide.stride for n, slide in pairs] + [
            n * slide.dilation for n, slide in pairs
        ]
        return Index(index.offset, (first, *steps, last))

    positions = [slide.positions for slide in slides]
    taps = image.viewed((x.shape[0], *positions, *spec.kernel, x.shape[-1]), windows)
    y = b.reduced("max_number" if is_max else "add", taps, range(x.rank - 1, taps.rank - 1))
    y = b.reshaped(y, (x.shape[0], *positions, x.shape[-1]))
    if not is_max:
        y /= b.stored(_tap_counts(x, slides, window, counts_padding=op.spec.counts_padding))
    return _finished(b, y, window)


def _tap_counts(
    x: Tensor, slides: Sequence[Slide], window: Window, *, counts_padding: bool
) -> Tensor:
    """How many elements each of an average's windows has. What rounding up adds never counts."""
    counts = Tensor.scalar(1)
    for axis, (slide, (_, after)) in enumerate(
        zip(slides, window.pads or [(0, 0)] * len(slides), strict=True), 1
    ):
        given = slide.after if window.same else after
        low, high = (-slide.before, x.shape[axis] + given) if counts_padding else (0, x.shape[axis])
        start = Tensor.count(slide.positions, -slide.before, slide.stride)
        first, end = (
            (Tensor.scalar(bound + slide.dilation - 1) - start)
            .apply("floor_div", slide.dilation)
            .apply("clip", 0, slide.taps)
            for bound in (low, high)
        )
        counts *= along(end - first, axis, x.rank)
    return counts.cast(F32)
