"""3x3 convolutions by Winograd's F(2x2, 3x3), as Lavin and Gray (2016) apply it to networks.

Larger squares would save more. In this one, each result depends only on its own window, and the
transforms only add, so the rounding is about that of a plain product.
"""

from collections.abc import Callable, Sequence

from tensorplan.codegen.kernel import KernelFunction, Launch
from tensorplan.codegen.steps import Winograd
from tensorplan.codegen.templates.nests import widest_for
from tensorplan.codegen.templates.products import even_height, prefetch_pace
from tensorplan.codegen.templates.tiles import LINE_BYTES, tile_routine
from tensorplan.codegen.values import F32, I64, Int, Val, least
from tensorplan.ir import Fact
from tensorplan.ir.dims import ceil_div, product

_POINTS = 16
_RESIDENT_BYTES = 200 << 10  # weights up to this stay in the cache, so blocks may be small
_FEWEST_SQUARES, _MOST_SQUARES = 24, 72  # in a block; every tile's height divides them


def winograd(k: KernelFunction, step: Winograd) -> Launch:
    """An item is one panel's columns, for one block of squares."""
    block = _Block(k, step)
    squares = product(block.grid)
    height = even_height(squares, block.tallest, step.tile.rows)
    blocks = ceil_div(squares, height)
    with k.stretches((blocks, block.panels), k.begin, k.end) as ((number, first), length, _):
        top = number * k.dim(height)
        count = least(k.dim(height), k.dim(squares) - top)
        with k.positions(block.grid, top, top + count) as (square, row):
            block.transform(square, row)
        block.multiply(count, first, first + length)
        with k.positions(block.grid, top, top + count) as (square, row):
            block.finish(square, row, first * step.tile.columns, length * step.tile.columns)
    return k.launch(blocks * block.panels)


class _Block:
    """Scratch memory has a row for each square, and in that a vector of channels for each point."""

    def __init__(self, k: KernelFunction, step: Winograd) -> None:
        self.k, self.step, tile = k, step, step.tile
        batch, height, width, columns = step.stores.shape
        self.grid = batch, ceil_div(height, 2), ceil_div(width, 2)
        self.depth, self.columns = Fact(shape=(step.image.shape[-1], columns)).static_shape
        self.panels = -(-self.columns // tile.columns)
        # Each pitch is an odd number of lines, or the 16 points would crowd into few cache sets.
        self.pitches = [
            (-(-4 * n // LINE_BYTES) | 1) * LINE_BYTES
            for n in (self.depth, self.panels * tile.columns)
        ]
        self.row_bytes = [_POINTS * pitch + LINE_BYTES for pitch in self.pitches]
        self.streams = 4 * _POINTS * self.depth * self.columns > _RESIDENT_BYTES
        self.tallest = _MOST_SQUARES if self.streams else _FEWEST_SQUARES
        self.inputs, self.sums = k.scratch(*(self.tallest * n for n in self.row_bytes))
        self.addresses, self.offset = k.stack(8 * self.tallest), k.stack(8)

    def transform(self, square: list[Int], row: Int) -> None:
        k, (image, top, left) = self.k, square
        (self.addresses + row * 8).store(target := self.inputs + row * self.row_bytes[0])
        for span in k.spans(self.depth, k.isa.lanes):
            places = ([image, 2 * top + y, 2 * left + x] for y in range(4) for x in range(4))
            pixels = [k.value(self.step.image, place, span) for place in places]
            for point, value in enumerate(_both_ways(_of_pixels, pixels)):
                k.write(target + point * self.pitches[0] + span.start * 4, value, span)

    def multiply(self, count: Int, first: Int, end: Int) -> None:
        k, tile = self.k, self.step.tile
        weights, panel_bytes = (
            k.address_of(self.step.panels.load, []),
            4 * self.depth * tile.columns,
        )
        pace = prefetch_pace(k, tile, count)
        with k.loop(0, _POINTS) as point:
            self.offset.store(k.lift(point * self.pitches[0], I64))
            with k.loop(first, end) as number, k.loop(0, count, tile.rows) as row:
                panel = weights + (point * self.panels + number) * panel_bytes
                sums = self.sums + row * self.row_bytes[1] + point * self.pitches[1]
                ahead = panel + panel_bytes + k.lift(row) // tile.rows * pace * self.depth
                k.invoke(
                    tile_routine(tile, prefetches=self.streams),
                    *(least(count - row, tile.rows), self.addresses + row * 8, panel),
                    *(sums + number * (4 * tile.columns), self.row_bytes[1]),
                    *(1, self.offset, 4 * self.depth),
                    *((ahead, pace) if self.streams else ()),
                )

    def finish(self, square: list[Int], row: Int, start: Int, length: Int) -> None:
        """The four pixels take the first points' places. Those past an odd edge are dropped."""
        k, stores, pitch, (image, top, left) = self.k, self.step.stores, self.pitches[1], square
        sums = self.sums + row * self.row_bytes[1]
        with k.loop(start, start + length, k.isa.lanes) as column:
            addresses = [sums + point * pitch + column * 4 for point in range(_POINTS)]
            points = [address.load(F32, k.isa.lanes) for address in addresses]
            for address, total in zip(addresses, _both_ways(_of_points, points), strict=False):
                address.store(total)
        width, widest = least(length, self.columns - start), widest_for(stores.as_tensor(), k.isa)
        with k.loop(0, 4) as pixel:
            y, x = 2 * top + (k.lift(pixel) >> 1), 2 * left + (k.lift(pixel) & 1)
            with k.when((y < k.dim(stores.shape[1])) & (x < k.dim(stores.shape[2]))):
                for span in k.spans(k.lift(width), widest, start):
                    result = (sums + pixel * pitch + span.start * 4).load(F32, span.lanes)
                    k.store(stores, [image, y, x], span, result)


def _of_pixels(a: Val, b: Val, c: Val, d: Val) -> list[Val]:
    return [a - c, b + c, c - b, b - d]


def _of_points(a: Val, b: Val, c: Val, d: Val) -> list[Val]:
    return [a + b + c, b - c - d]


def _both_ways(transform: Callable[..., list[Val]], square: Sequence[Val]) -> list[Val]:
    """Along the rows of 4x4 values, and then down the columns."""
    rows = [transform(*square[at : at + 4]) for at in range(0, _POINTS, 4)]
    columns = [transform(*column) for column in zip(*rows, strict=True)]
    return [value for row in zip(*columns, strict=True) for value in row]
