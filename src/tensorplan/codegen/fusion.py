"""Merging each loop into the step that computes what it reads, and dropping what nobody reads."""

from collections import Counter
from collections.abc import Collection

from tensorplan.codegen.expressions import Buffer, Expression, divides, order_of, rewritten
from tensorplan.codegen.steps import (
    Block,
    Item,
    Product,
    Program,
    Repeat,
    Scatter,
    Step,
    Store,
    Stores,
)
from tensorplan.codegen.tensors import inverse
from tensorplan.ir import Shape
from tensorplan.ir.dims import product, typical

_MOST_PARTS = 120
_FEWEST_COLUMNS = 4  # a loop of its own fills more lanes than a narrower product's rows do


def fuse(program: Program) -> None:
    results = {port.buffer for port in program.outputs}
    _prune(program.body, set(results))
    writers = Counter(buffer for step in program.body.steps() for buffer in step.writes())
    for block in program.body.walk():
        _fuse_block(block, writers)
    _prune(program.body, set(results))


def _prune(block: Block, needed: set[Buffer]) -> None:
    kept: list[Item] = []
    for item in reversed(block.items):
        if needed.isdisjoint(item.writes()):
            continue
        if isinstance(item, Step):
            each = [store for store in item.stores.each if store.target.buffer in needed]
            item.stores = item.stores._replace(each=each)
        else:
            needed.update(item.reads() if isinstance(item, Repeat) else ())
            for inner in item.blocks:
                _prune(inner, needed)
        needed.update(item.reads())
        kept.append(item)
    block.items = kept[::-1]


def _fuse_block(block: Block, writers: Counter[Buffer]) -> None:
    places: dict[Item, int] = {}
    written_by: dict[Buffer, Item] = {}  # the last that writes each
    is_read: set[Item] = set()
    for place, item in enumerate(block.items):
        sources = {written_by[buffer] for buffer in item.reads() if buffer in written_by}
        latest_first = sorted(sources, key=places.__getitem__, reverse=True)
        host = item
        for source in latest_first if type(item) is Step else ():
            # The loop moves up to its last source. An earlier one may move down if nobody needs it.
            is_last = source is latest_first[0]
            is_free = source not in is_read and all(writers[b] == 1 for b in source.writes())
            if isinstance(source, Step) and (is_last or is_free):
                assert isinstance(item, Step)
                if stores := _merged(source, item.stores, writers):
                    host, source.stores = source, stores
                    place = places[source] if is_last else place
                    break
        places[host] = place
        is_read |= sources - {host}
        for buffer in item.writes():
            if places[written_by.setdefault(buffer, host)] < place:
                written_by[buffer] = host
    block.items = sorted(places, key=places.__getitem__)


def _merged(source: Step, loop: Stores, writers: Counter[Buffer]) -> Stores | None:
    """The stores of both, if the loop reads the source's results just where they are computed."""
    own = source.stores
    read = next(load for load in loop.loads if load.buffer in source.writes())
    written = next(store.target for store in own.each if store.target.buffer is read.buffer)
    if isinstance(source, Scatter) or product(own.shape) != product(loop.shape):
        return None
    # Both are put in the order in which that buffer lies, where one shape may then serve both.
    order, loop_order = order_of(written.index), order_of(read.index)
    if loop.block > 1 and loop_order[-1] != len(loop_order) - 1:
        return None
    turned = loop.permuted(loop_order)
    fitted = turned.reshaped(tuple(own.shape[at] for at in order))
    if fitted:
        fitted = fitted.permuted(inverse(order))
    elif type(source) in (Step, Product) and order == sorted(order):
        is_free = type(source) is Step and own.block == 1
        if (is_free or turned.shape[-1:] == own.shape[-1:]) and (
            other := own.reshaped(turned.shape)
        ):
            own, fitted = other, turned
    if not fitted or not _suits(source, own.shape, fitted, order):
        return None
    values: dict[Expression, Expression] = {
        store.target: store.value for store in own.each if writers[store.target.buffer] == 1
    }
    return _substituted(own, fitted, values, source.writes())


def _suits(source: Step, shape: Shape, loop: Stores, order: Collection[int]) -> bool:
    if loop.block > 1:
        is_in_order = list(order) == sorted(order)
        return type(source) is Step and is_in_order and divides(loop.block, shape[-1])
    if type(source) is Step or not shape:
        return True
    if isinstance(source, Product) and typical(shape[-1]) < _FEWEST_COLUMNS:
        return typical(product(shape)) < _FEWEST_COLUMNS**4
    return all(store.target.index.strides[-1] in (0, 1) for store in loop.each) or len(shape) < 2


def _substituted(
    own: Stores, loop: Stores, values: dict[Expression, Expression], written: Collection[Buffer]
) -> Stores | None:
    if any(load.buffer in written and load not in values for load in loop.loads):
        return None
    replaced = rewritten((store.value for store in loop.each), values.get)
    added = map(Store, (store.target for store in loop.each), replaced)
    merged = Stores(own.shape, [*own.each, *added])
    return merged if len(merged.as_tensor().parts) <= _MOST_PARTS else None
