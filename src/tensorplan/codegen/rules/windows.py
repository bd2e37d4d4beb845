"""Products with constant weights. A matrix product is a convolution over no axes."""

from collections.abc import Sequence
from itertools import product as combinations
from typing import NamedTuple

import numpy as np

from tensorplan.codegen.builder import Builder
from tensorplan.codegen.expressions import Index
from tensorplan.codegen.isa import FLOAT, Tile
from tensorplan.codegen.rules.factors import Factors, factors_of
from tensorplan.codegen.steps import Product, Winograd
from tensorplan.codegen.tensors import Tensor, put
from tensorplan.ir import Array, Dim, DType, Fact, Shape
from tensorplan.ir.dims import at_least, ceil_div, maximum, total, typical
from tensorplan.ops.window import Window

_FEW_CHANNELS = 8
_ALIASING_BYTES = 1024  # rows that are a multiple of this apart crowd into few cache sets
_WORTH_WIDENING = 1.3
_FEWEST_WINOGRAD_CHANNELS, _MOST_WINOGRAD_FILTERS = 12, 256 * 384
_SMALLEST_WINOGRAD_IMAGE, _LARGE_IMAGE_PIXELS = 8, 14 * 14
_FILTER_POINTS = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]], np.float32) / 2


class Slide(NamedTuple):
    """A window along one axis."""

    taps: int
    stride: int
    dilation: int
    before: Dim
    after: Dim  # at least as much as the last window needs
    positions: Dim


def slides_of(
    b: Builder, window: Window, sizes: Shape, kernel: Sequence[int], positions: Shape
) -> list[Slide]:
    slides, dilations = [], window.dilations or (1,) * len(kernel)
    axes = zip(window.axes(tuple(kernel)), kernel, dilations, sizes, positions, strict=True)
    for axis, taps, dilation, size, count in axes:
        reach = (count - 1) * axis.stride + axis.extent - size
        before: Dim = axis.before
        after: Dim = axis.after
        if window.same:
            b.require(reach + 1)  # runtimes differ in where windows start that leave more over
            whole = maximum(reach, 0)
            before = whole // 2 if window.same == "upper" else whole - whole // 2
            after = whole - before
        elif window.ceil or window.truncates:
            after = maximum(after, reach - before)
        slides.append(Slide(taps, axis.stride, dilation, before, after, count))
    return slides


def padded(b: Builder, x: Tensor, slides: Sequence[Slide], fill: Tensor, channels: Dim) -> Tensor:
    """A dense copy with borders. The slides are for the axes before the last."""
    lead = x.rank - 1 - len(slides)
    pairs = zip(slides, x.shape[lead:], strict=False)
    sizes = [slide.before + size + slide.after for slide, size in pairs]
    is_aliased = not slides and typical(channels * x.dtype.bits // 8) % _ALIASING_BYTES == 0
    pitch = channels + 512 // x.dtype.bits if is_aliased else channels
    y = b.empty((*x.shape[:lead], *sizes, pitch), x.dtype).sliced(-1, 0, channels)
    return b.pad_into(y, x, (*[0] * lead, *(slide.before for slide in slides), 0), fill)


def check_reach(b: Builder, image: Tensor, slides: Sequence[Slide]) -> None:
    for slide, size in zip(slides[::-1], image.shape[-2::-1], strict=False):
        b.require(
            size - 1 - (slide.positions - 1) * slide.stride - (slide.taps - 1) * slide.dilation
        )


def convolved(b: Builder, x: Tensor, weights: Tensor, slides: Sequence[Slide] = ()) -> Tensor:
    """x has its channels last, and the weights are [groups, columns, *taps, channels]."""
    groups, columns, *_, depth = Fact(shape=weights.shape).static_shape
    b.same(x.shape[-1], groups * depth)
    factors, plain = factors_of(b, x, weights), list(slides)
    if factors.dot is FLOAT and groups == 1 and _suits_winograd(slides, depth, columns):
        return _by_winograd(b, factors, slides, columns)
    # With no dilation, a row of the window is one run of memory.
    is_joined = bool(slides) and slides[-1].dilation == 1
    pixels = _pixels_at_once(b, slides[-1], columns) if is_joined and groups == 1 else 1
    slides, channels = _fitted(plain, depth, pixels, factors.dot.group, is_joined=is_joined)
    run = channels * (slides[-1].taps if is_joined else 1) // factors.dot.group

    def prepared() -> Tensor:
        image = factors.x.split(-1, groups, depth).moved(-2, 0)
        is_bare = channels == depth and not any(slide.before or slide.after for slide in slides)
        if is_bare and image.is_stored:
            strides = image.load.index.strides
            is_dense = not is_joined or slides[-1].taps == 1 or strides[-2] == depth
            if is_dense and (depth == 1 or strides[-1] == 1):
                return image
        return padded(b, image, slides, factors.zero, channels)

    borders = tuple((slide.before, slide.after, slide.taps == 1) for slide in slides)
    image = b.once((x, factors.dot, groups, channels, borders, is_joined), prepared)
    check_reach(b, image, slides)
    rows, lead = image.at(-1, 0), image.rank - 1 - len(slides)
    taps = []
    for axis, slide in enumerate(slides, lead):
        step = rows.load.index.strides[axis] * slide.dilation
        taps.append([step * tap for tap in range(slide.taps)])
        rows = rows.sliced(axis, 0, slide.positions, slide.stride)
    runs = tuple(map(total, combinations(*(taps[:-1] if is_joined else taps))))
    tile = b.isa.tile(factors.dot, pixels * columns, run * len(runs))

    def packed() -> Array:
        matrix = factors.weights()
        if (slides, channels) != (plain, depth):
            matrix = _widened(matrix, pixels, plain[-1:], slides[-1:], channels)
        return _panels(matrix.reshape(groups, pixels * columns, -1), tile)

    size = (
        ceil_div(pixels * columns, tile.columns) * tile.columns * run * len(runs) * tile.dot.group
    )
    panels = Tensor.deferred(tile.dot.right, (groups, size), packed).at(1, 0)
    y, stores = b.results((*rows.shape, pixels * columns), tile.dot.sums)
    b.add(Product(stores, tile, rows, runs, run, panels))
    if pixels > 1:
        y = b.reshaped(y, (*y.shape[:-2], y.shape[-2] * pixels, columns))
        y = y.sliced(-2, 0, plain[-1].positions)
    y = _real(y, factors).moved(0, -2)
    return b.reshaped(y, (*y.shape[:-2], groups * columns))


def _suits_winograd(slides: Sequence[Slide], depth: int, columns: int) -> bool:
    """With few channels the transforms take too long. With many, so does reading the larger
    weights, unless the image is known to be large."""
    if [slide[:3] for slide in slides] != [(3, 1, 1)] * 2:
        return False
    if any(at_least(_SMALLEST_WINOGRAD_IMAGE - 1, slide.positions) for slide in slides):
        return False
    is_wide = depth * columns >= _FEWEST_WINOGRAD_CHANNELS * (depth + columns)
    is_large = at_least(slides[0].positions * slides[1].positions, _LARGE_IMAGE_PIXELS)
    return is_wide and (depth * columns <= _MOST_WINOGRAD_FILTERS or bool(is_large))


def _by_winograd(b: Builder, factors: Factors, slides: Sequence[Slide], columns: int) -> Tensor:
    x = factors.x
    (depth,) = Fact(shape=x.shape[-1:]).static_shape
    squares = [
        Slide(4, 2, 1, s.before, s.after + s.positions % 2, ceil_div(s.positions, 2))
        for s in slides
    ]
    borders = tuple((slide.before, slide.after) for slide in squares)
    image = b.once((x, borders), lambda: padded(b, x, squares, factors.zero, depth))
    check_reach(b, image, squares)
    tile = b.isa.tile(FLOAT, columns, depth)

    def packed() -> Array:
        taps = np.moveaxis(factors.weights()[0], 0, 2).reshape(9, -1)
        points = np.kron(_FILTER_POINTS, _FILTER_POINTS) @ taps
        return _panels(points.reshape(16, columns, depth), tile)

    size = 16 * ceil_div(columns, tile.columns) * tile.columns * depth
    y, stores = b.results((x.shape[0], *(slide.positions for slide in slides), columns), x.dtype)
    b.add(Winograd(stores, tile, image, Tensor.deferred(x.dtype, (size,), packed).at(0, 0)))
    return y


def _pixels_at_once(b: Builder, slide: Slide, columns: int) -> int:
    """Few columns leave lanes empty. Neighbouring pixels can fill them, under one wider filter."""
    lanes = b.isa.lanes

    def time(pixels: int) -> float:
        vectors = -(-pixels * columns // lanes)
        loads = 1.2 if vectors == 1 else 1
        return loads * vectors * (slide.taps + (pixels - 1) * slide.stride) / pixels

    best = min((1 << n for n in range(6) if columns << n <= 2 * lanes), key=time, default=1)
    return best if time(best) * _WORTH_WIDENING < time(1) else 1


def _fitted(
    slides: list[Slide], channels: int, pixels: int, group: int, *, is_joined: bool
) -> tuple[list[Slide], int]:
    """The window for so many pixels, with taps or channels added until runs fill whole lanes."""
    if not is_joined:
        return slides, channels + -channels % group
    last = slides[-1]
    taps = last.taps + (pixels - 1) * last.stride
    if channels >= _FEW_CHANNELS or taps == 1:
        channels += -channels % group if taps * channels % group else 0
    while taps * channels % group:
        taps += 1
    after, positions = last.after + taps - last.taps, ceil_div(last.positions, pixels)
    wider = Slide(taps, last.stride * pixels, 1, last.before, after, positions)
    return [*slides[:-1], wider], channels


def _widened(
    weights: Array, pixels: int, old: list[Slide], new: list[Slide], channels: int
) -> Array:
    if not old:
        return np.pad(weights, [(0, 0), (0, 0), (0, channels - weights.shape[-1])])
    groups, *inner, taps, depth = weights.shape
    wide = np.zeros((groups, pixels, *inner, new[0].taps, channels), weights.dtype)
    for pixel in range(pixels):
        wide[:, pixel, ..., pixel * old[0].stride :, :depth][..., :taps, :] = weights
    return wide


def _panels(matrix: Array, tile: Tile) -> Array:
    """From [groups, columns, terms] to [groups, panels, steps, tile's columns, lane's terms]."""
    groups, columns, terms = matrix.shape
    if columns % tile.columns:
        zeros = np.zeros((groups, -columns % tile.columns, terms), matrix.dtype)
        matrix = np.concatenate([matrix, zeros], 1)
    group = tile.dot.group
    return matrix.reshape(groups, -1, tile.columns, terms // group, group).swapaxes(2, 3)


def _real(sums: Tensor, factors: Factors) -> Tensor:
    if not (factors.excess and factors.scale):
        return sums

    def by_column(x: Tensor) -> Tensor:
        between = [0] * (sums.rank - 2)
        return x.viewed(
            sums.shape, lambda i: Index(i.offset, put(i.strides, 0, i.strides[0], *between))
        )

    return (sums - by_column(factors.excess)).cast(DType.FLOAT32) * by_column(factors.scale)
