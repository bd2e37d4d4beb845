"""The generic loop nest: elementwise ops, movement and reductions."""

import math
from collections.abc import Callable

from tensorplan.codegen.expressions import order_of
from tensorplan.codegen.formulas import FORMULAS, at_least, at_most
from tensorplan.codegen.kernel import KernelFunction, Launch, Span
from tensorplan.codegen.steps import Reduction, Scatter, Step, Stores
from tensorplan.codegen.templates.nests import collapsed, widest_for
from tensorplan.codegen.tensors import Tensor
from tensorplan.codegen.values import F32, Int, Val, least
from tensorplan.ir import DType
from tensorplan.ir.dims import ceil_div, product, typical

_CHUNK = 1024  # elements of a flat loop that count as one item
_FEWEST_LANES = 4
_ON_FLOATS: dict[str, tuple[float, Callable[[Val, Val], Val]]] = {  # the identity, and a step
    "max": (-math.inf, lambda a, b: b.compare("eq", b).select(at_least(a, b), b)),
    "min": (math.inf, lambda a, b: b.compare("eq", b).select(at_most(a, b), b)),
    "max_number": (math.nan, lambda a, b: a.intrinsic("maxnum", b)),
    "quick_max": (-math.inf, at_least),
    "quick_min": (math.inf, at_most),
}


def loop(k: KernelFunction, step: Step) -> Launch:
    stores, block = step.stores, step.stores.block
    if block == 1:
        stores = stores.permuted(order_of(stores.each[0].target.index))
    whole = collapsed(stores.as_tensor(), kept=int(block > 1))
    if whole.rank > 1 and typical(whole.shape[-1]) < min(_FEWEST_LANES, typical(whole.shape[-2])):
        whole = whole.moved(-1, -2)
    stores, widest = Stores.of(whole), block if block > 1 else widest_for(whole, k.isa)
    *outer, length = whole.shape
    if outer:
        with k.positions(tuple(outer), k.begin, k.end) as (position, _):
            for span in k.spans(k.dim(length), widest):
                k.store(stores, position, span)
        return k.launch(product(outer))
    if isinstance(length, int) and length <= 16 * _CHUNK:
        for span in k.spans(length, widest):
            k.store(stores, [], span)
        return k.launch(1)
    start = k.begin * _CHUNK
    for span in k.spans(least(k.end * _CHUNK, k.dim(length)) - start, widest, start):
        k.store(stores, [], span)
    return k.launch(ceil_div(length, _CHUNK))


def scatter(k: KernelFunction, step: Scatter) -> Launch:
    """It is one item, as an index may come twice. Lanes are used within a slice."""
    stores = Stores.of(whole := collapsed(step.stores.as_tensor()))
    (shift,) = (
        Tensor(whole.shape, store.target.shift) for store in stores.each if store.target.shift
    )
    *outer, length = whole.shape
    lanes = 1 if whole.rank - 1 in shift.varying_axes else k.isa.lanes
    with k.positions(tuple(outer), 0, k.dim(product(outer))) as (position, _):
        for span in k.spans(k.dim(length), lanes):
            k.store(stores, position, span)
    return k.launch(1)


def reduction(k: KernelFunction, step: Reduction) -> Launch:
    """Lanes run along a reduced axis if its elements are neighbours, and else along a kept one."""
    x, stores = step.operand, step.stores
    kept = len(stores.shape)
    long = [axis for axis in x.layout if x.shape[axis] != 1]
    wide = [axis for axis in long if typical(x.shape[axis]) >= _FEWEST_LANES]
    axis = (wide or long)[-1]
    if axis < kept:
        return _down_columns(
            k, step, x.moved(axis, -1), Stores.of(stores.as_tensor().moved(axis, -1))
        )
    x = x.moved(axis, -1)
    x = x.reshaped((*stores.shape, product(x.shape[kept:]))) or x
    between, length = x.shape[kept:-1], k.dim(x.shape[-1])
    stores, lanes = Stores.of(stores.as_tensor().with_axis(kept)), k.isa.lanes
    widest = widest_for(x, k.isa)
    with k.positions(step.stores.shape, k.begin, k.end) as (outer, _):
        sums = {n: _Sum(k, step.function, x.dtype, n) for n in dict.fromkeys([lanes, widest])}
        with k.positions(between, 0, k.dim(product(between))) as (inner, _):
            for span in k.spans(length, widest):
                total = sums.get(span.lanes) or sums[lanes]
                total.add(k.masked(k.value(x, [*outer, *inner], span), span, total.identity))
        for width in sums.keys() - {lanes}:
            sums[lanes].absorb(sums[width])
        k.store(stores, outer, Span(0), sums[lanes].result(1))
    return k.launch(product(step.stores.shape))


def _down_columns(k: KernelFunction, step: Reduction, x: Tensor, stores: Stores) -> Launch:
    rows, reduced = stores.shape[:-1], x.shape[len(stores.shape) - 1 : -1]
    widest = min(widest_for(x, k.isa), widest_for(stores.as_tensor(), k.isa))
    with k.positions(rows, k.begin, k.end) as (outer, _):
        for span in k.spans(k.dim(x.shape[-1]), widest):
            total = _Sum(k, step.function, x.dtype, span.lanes)
            _each_of(k, total, x, outer, len(reduced), span)
            k.store(stores, outer, span, total.result(span.lanes))
    return k.launch(product(rows))


def _each_of(
    k: KernelFunction, total: "_Sum", x: Tensor, outer: list[Int], axes: int, span: Span
) -> None:
    if not axes:
        return total.add(k.value(x, outer, span))
    with k.loop(0, k.dim(x.shape[len(outer)])) as at:
        return _each_of(k, total, x, [*outer, at], axes - 1, span)


def _monoid(function: str, dtype: DType) -> tuple[float, Callable[[Val, Val], Val]]:
    if function in ("add", "mul"):
        return int(function == "mul"), FORMULAS[function]
    if dtype is F32:
        return _ON_FLOATS[function]
    return (
        (dtype.range.lo, FORMULAS["max"])
        if "max" in function
        else (dtype.range.hi, FORMULAS["min"])
    )


class _Sum:
    """A running sum, product, minimum or maximum, in some lanes."""

    def __init__(self, k: KernelFunction, function: str, dtype: DType, lanes: int) -> None:
        self.identity, self._combined = _monoid(function, dtype)
        self._k, self._total = k, k.variable(k.lift(self.identity, dtype).spread(lanes))

    def _fitted(self, x: Val, lanes: int) -> Val:
        x = x.folded(lanes, self._combined)
        if x.lanes == lanes:
            return x
        if x.lanes == 1:
            return self._k.first_lanes(1, lanes).select(x, self.identity)
        rest = self._k.lift(self.identity, x.dtype).spread(x.lanes)
        return x.shuffle((min(lane, x.lanes) for lane in range(lanes)), rest)

    def add(self, x: Val) -> None:
        self._total.set(self._combined(self._total.get(), self._fitted(x, self._total.lanes)))

    def absorb(self, other: "_Sum") -> None:
        self.add(other._total.get())

    def result(self, lanes: int) -> Val:
        return self._fitted(self._total.get(), lanes)
