"""Matrix products and convolutions, with whatever was fused after them."""

from tensorplan.codegen.isa import Tile
from tensorplan.codegen.kernel import KernelFunction, Launch
from tensorplan.codegen.steps import Product, Stores
from tensorplan.codegen.templates.nests import collapsed, widest_for
from tensorplan.codegen.templates.tiles import LINE_BYTES, tile_routine
from tensorplan.codegen.values import Int, Val, least
from tensorplan.ir import Dim
from tensorplan.ir.dims import ceil_div, maximum, minimum, typical

_MOST_ROWS = 384
_BLOCK_BYTES = 420 << 10  # of rows, which stay in the second-level cache while panels pass
_RESIDENT_BYTES = 160 << 10  # weights up to this stay there instead, and few rows pass at a time
_FEW_ROWS = 48


def product(k: KernelFunction, step: Product) -> Launch:
    """An item is one panel times one block of rows."""
    tile, groups, columns = step.tile, step.panels.size, step.stores.shape[-1]
    rows, panels = step.rows.size // groups, ceil_div(columns, tile.columns)
    steps = step.steps * len(step.runs)
    panel_bytes = steps * 4 * tile.columns
    streams = typical(panel_bytes * panels) > _RESIDENT_BYTES
    height = _block_height(step, rows, streams=streams)
    blocks = ceil_div(rows, height)

    offsets, addresses = k.stack(8 * len(step.runs)), k.stack(8 * (_MOST_ROWS + tile.rows))
    sums = k.stack(4 * tile.rows * tile.columns)
    for run, start in enumerate(step.runs):
        (offsets + 8 * run).store(k.lift(k.dim(start * (tile.dot.left.bits // 8))))
    source, weights = collapsed(step.rows), collapsed(step.panels)
    stores = Stores.of(collapsed(step.stores.as_tensor(), kept=1))
    multiply = tile_routine(tile, prefetches=streams)

    with k.stretches((groups * blocks, panels), k.begin, k.end) as ((block, first), length, _):
        group, block = k.unravel(block, (groups, blocks))
        count = least(k.dim(height), k.dim(rows) - block * k.dim(height))
        top = group * k.dim(rows) + block * k.dim(height)
        with k.positions(source.shape, top, top + count) as (position, row):
            (addresses + row * 8).store(k.address_of(source.load, position))
        matrix = k.address_of(weights.load, k.unravel(group, weights.shape))
        pace = prefetch_pace(k, tile, count)
        with k.loop(first, first + length) as number, k.loop(0, count, tile.rows) as row:
            panel, filled = matrix + number * k.dim(panel_bytes), least(count - row, tile.rows)
            ahead = panel + k.dim(panel_bytes) + k.lift(row) // tile.rows * pace * k.dim(steps)
            k.invoke(
                multiply,
                *(filled, addresses + row * 8, panel, sums, 4 * tile.columns),
                *(len(step.runs), offsets, k.dim(4 * step.steps)),
                *((ahead, pace) if streams else ()),
            )
            _finish(k, step, stores, sums, top + row, filled, number * tile.columns)
    return k.launch(groups * blocks * panels)


def prefetch_pace(k: KernelFunction, tile: Tile, rows: Int) -> Int:
    """The bytes for each step, at which a block's tiles fetch the next panel between them."""
    return least(k.lift(4 * tile.columns * tile.rows + rows - 1) // rows, LINE_BYTES)


def even_height(rows: Dim, tallest: int, unit: int) -> Dim:
    """Blocks are of like height, as a short one would read all the weights for little."""
    even = ceil_div(rows, maximum(ceil_div(rows, tallest), 1))
    return minimum(ceil_div(even, unit) * unit, tallest)


def _block_height(step: Product, rows: Dim, *, streams: bool) -> Dim:
    unit = step.tile.rows
    if not streams:
        return _FEW_ROWS
    stride = collapsed(step.rows).load.index.strides[-1] * (step.tile.dot.left.bits // 8)
    whole = typical(4 * step.steps * len(step.runs))
    own = min(whole, 2 * abs(typical(stride))) or whole  # windows overlap
    tallest = min(max(_BLOCK_BYTES // own, 3 * _FEW_ROWS), _MOST_ROWS) // unit * unit
    return even_height(rows, tallest, unit)


def _finish(
    k: KernelFunction, step: Product, stores: Stores, sums: Val, top: Int, count: Int, left: Int
) -> None:
    """Applies the stores to a tile's sums."""
    tile, columns = step.tile, k.dim(stores.shape[-1])
    widest = widest_for(stores.as_tensor(), k.isa)

    def rows_of(width: Int) -> None:
        with k.positions(stores.shape[:-1], top, top + count) as (position, row):
            for span in k.spans(width, widest):
                address = sums + row * (4 * tile.columns) + span.start * 4
                result = address.load(tile.dot.sums, span.lanes)
                k.store(stores, position, span._replace(start=left + span.start), result)

    if isinstance(columns, Val):
        rows_of(least(columns - left, tile.columns))
    elif columns < tile.columns or not columns % tile.columns:
        rows_of(min(columns, tile.columns))
    else:
        with k.when(is_whole := k.lift(left) + tile.columns <= columns):
            rows_of(tile.columns)
        with k.when(~is_whole):
            rows_of(columns % tile.columns)
