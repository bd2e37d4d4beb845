"""Depthwise convolution: a vector of channels, for some neighbouring pixels at a time."""

from collections.abc import Iterator
from functools import cache

from tensorplan.codegen.kernel import KernelFunction, Launch, Span
from tensorplan.codegen.steps import Depthwise
from tensorplan.codegen.values import F32, Int, Val, least, most
from tensorplan.ir import Fact
from tensorplan.ir.dims import product

_WIDTHS = (8, 3, 1)  # in pixels, which share their loads


def depthwise(k: KernelFunction, step: Depthwise) -> Launch:
    """An item is a row of the result. Filter rows that fall on padding are skipped."""
    rows, (width, channels) = step.stores.shape[:2], step.stores.shape[2:]
    stride, dilation = step.strides[0], step.dilations[0]
    with k.positions(rows, k.begin, k.end) as ((image, row), _):
        top = row * stride - k.dim(step.above)
        first = k.lift(most(dilation - 1 - top, 0)) // dilation
        reach = k.lift(most(k.dim(step.image.shape[1]) - top + dilation - 1, 0)) // dilation
        taps = first, least(reach, k.dim(step.weights.shape[0]))
        done: Int = 0
        for count in _WIDTHS:
            left = k.dim(width) - done
            if isinstance(left, int) and left < count:
                continue
            with k.loop(done, done := done + left // count * count, count) as column:
                for span in _channels(k, k.dim(channels)):
                    sums = _sums(k, step, [image, top, column], taps, count, span)
                    for pixel, total in enumerate(sums):
                        k.store(step.stores, [image, row, column + pixel], span, total)
    return k.launch(product(rows))


def _channels(k: KernelFunction, count: Int) -> Iterator[Span]:
    """The last vector overlaps the one before it, so that one form of span serves for all."""
    lanes = k.isa.lanes
    if isinstance(count, int) and count > lanes and count % lanes:
        with k.loop(0, count, lanes) as start:
            yield Span(least(start, count - lanes), lanes)
    else:
        yield from k.spans(count, lanes)


def _sums(
    k: KernelFunction,
    step: Depthwise,
    corner: list[Int],
    taps: tuple[Int, Int],
    count: int,
    span: Span,
) -> list[Val]:
    (image, top, column), (_, stride), (down, across) = corner, step.strides, step.dilations
    sums = [k.variable(k.lift(0, F32).spread(span.lanes)) for _ in range(count)]
    with k.loop(*taps) as tap:
        row, left = top + tap * down, column * stride

        @cache
        def pixel(at: int) -> Val:
            return k.value(step.image, [image, row, left + at], span)

        for at in range(Fact(shape=step.weights.shape).static_shape[1]):
            weight = k.value(step.weights, [tap, at], span)
            for number, total in enumerate(sums):
                total.set(pixel(number * stride + at * across) * weight + total.get())
    return [total.get() for total in sums]
