"""Attention. Each head's keys and values are packed, and its queries pass a few at a time."""

import math
from collections.abc import Iterator

from tensorplan.codegen.formulas import at_least, exp_of_negative
from tensorplan.codegen.isa import Tile
from tensorplan.codegen.kernel import KernelFunction, Launch, Span
from tensorplan.codegen.steps import Attention
from tensorplan.codegen.templates.nests import widest_for
from tensorplan.codegen.templates.tiles import LINE_BYTES, tile_routine
from tensorplan.codegen.tensors import Tensor
from tensorplan.codegen.values import F32, I32, I64, Int, Val, least
from tensorplan.ir import Fact
from tensorplan.ir.dims import ceil_div, product

_QUERIES = 24  # at a time; every tile's height divides it


def attention(k: KernelFunction, step: Attention) -> Launch:
    """An item is a head."""
    head = _Head(k, step)
    with k.loop(k.begin, k.end) as number:
        head.run(number)
    return k.launch(product(step.scores.shape[:-2]))


class _Head:
    def __init__(self, k: KernelFunction, step: Attention) -> None:
        self.k, self.step, self.dot = k, step, step.key_tile.dot
        sizes = Fact(shape=(step.keys.shape[-1], step.values.shape[-1])).static_shape
        self.depth, self.width = sizes
        keys, lanes, group = step.scores.shape[-1], k.isa.lanes, self.dot.group
        self.length, self.size = k.dim(keys), 4 // group
        self.steps = -(-self.depth // group)
        self.row_bytes = -(-self.steps // lanes) * lanes * 4  # of a query or a key
        key_columns = ceil_div(keys, step.key_tile.columns) * step.key_tile.columns
        value_columns = -(-self.width // step.value_tile.columns) * step.value_tile.columns
        pitch = key_columns * 4 + LINE_BYTES  # rows that are a power of 2 apart share cache sets
        self.pitch, self.value_steps = k.dim(pitch), k.dim(ceil_div(keys, group))
        self.keys, self.values, self.queries, self.scores, self.weights, self.sums = k.scratch(
            key_columns * self.row_bytes,
            ceil_div(keys, group) * value_columns * 4,
            _QUERIES * self.row_bytes,
            _QUERIES * pitch,
            _QUERIES * pitch,
            _QUERIES * value_columns * 4,
        )
        self.sums_pitch = value_columns * 4
        self.totals, self.addresses = k.stack(4 * _QUERIES), k.stack(16 * _QUERIES)
        self.no_offset = k.stack(8)
        self.no_offset.store(k.lift(0, I64))
        with k.loop(0, _QUERIES) as row:
            (self.addresses + row * 8).store(self.queries + row * self.row_bytes)
            (self.addresses + (row + _QUERIES) * 8).store(self.weights + row * self.pitch)

    def run(self, number: Int) -> None:
        k, step = self.k, self.step
        queries, keys, values, scores, results = (
            k.unravel(number, x.shape[:-2])
            for x in (step.queries, step.keys, step.values, step.scores, step.stores)
        )
        self._pack_keys(keys)
        self._pack_values(values)
        with k.loop(0, rows := k.dim(step.scores.shape[-2]), _QUERIES) as top:
            count = least(rows - top, _QUERIES)
            with k.loop(0, count) as row:
                self._copy(self.queries + row * self.row_bytes, step.queries, [*queries, top + row])
            self._multiply(step.key_tile, 0, count, self.length)
            with k.loop(0, count) as row:
                self._scale(row, [*scores, top + row])
            with k.loop(0, count) as row:
                self._exponentiate(row)
            self._multiply(step.value_tile, 1, count, self.width)
            with k.loop(0, count) as row:
                self._finish(row, [*results, top + row])

    def _copy(self, target: Val, x: Tensor, position: list[Int]) -> None:
        k = self.k
        if self.depth % self.dot.group:
            (target + 4 * (self.steps - 1)).store(k.lift(0, I32))
        for span in k.spans(self.depth, widest_for(x, k.isa)):
            value = k.narrowed(k.value(x, position, span), self.dot.left)
            k.write(target + span.start * self.size, value, span)

    def _pack_keys(self, head: list[Int]) -> None:
        """Transposes squares of 32-bit words. The last key stands in for those past the end."""
        k, lanes, columns = self.k, self.k.isa.lanes, self.step.key_tile.columns
        rows = self.queries  # which are not in use yet
        with k.loop(0, self.length, lanes) as first:
            with k.loop(0, lanes) as row:
                key = least(first + row, self.length - 1)
                self._copy(rows + row * self.row_bytes, self.step.keys, [*head, key])
            left = k.lift(first) // columns * columns
            target = self.keys + left * self.row_bytes + (first - left) * 4
            with k.loop(0, self.steps, lanes) as at:
                square = [
                    (rows + at * 4 + n * self.row_bytes).load(I32, lanes) for n in range(lanes)
                ]
                for _ in range(lanes.bit_length() - 1):
                    pairs = zip(square[: lanes // 2], square[lanes // 2 :], strict=True)
                    square = [_interleaved(a, b, half) for a, b in pairs for half in (0, 1)]
                for n, vector in enumerate(square):
                    (target + (at + n) * (4 * columns)).store(vector)

    def _pack_values(self, head: list[Int]) -> None:
        k, columns, group = self.k, self.step.value_tile.columns, self.dot.group
        with k.loop(0, self.value_steps) as at:
            for span in k.spans(self.width, k.isa.lanes):
                word = k.lift(0, I32)
                for n in range(group):
                    key = k.lift(at * group + n)
                    value = k.value(self.step.values, [*head, least(key, self.length - 1)], span)
                    value = k.narrowed((key < self.length).select(value, 0), self.dot.left)
                    word |= value.bits(I32) if group == 1 else value.convert("zext", I32) << 16 * n
                left = k.lift(span.start) // columns * columns
                place = left * self.value_steps + at * columns + span.start - left
                (self.values + place * 4).store(word)

    def _multiply(self, tile: Tile, stage: int, count: Int, columns: Int) -> None:
        """Queries by keys in stage 0, and weights by values in stage 1."""
        k = self.k
        panels, column_bytes, results, pitch, steps = [
            (self.keys, self.row_bytes, self.scores, self.pitch, self.steps),
            (self.values, self.value_steps * 4, self.sums, self.sums_pitch, self.value_steps),
        ][stage]
        with k.loop(0, columns, tile.columns) as left, k.loop(0, count, tile.rows) as row:
            k.invoke(
                tile_routine(tile, prefetches=False),
                *(least(count - row, tile.rows), self.addresses + (row + stage * _QUERIES) * 8),
                *(panels + left * column_bytes, results + row * pitch + left * 4, pitch),
                *(1, self.no_offset, steps * 4),
            )

    def _scale(self, row: Int, position: list[Int]) -> None:
        """Scales and masks a row of scores, and notes the largest."""
        k, scores, lanes = self.k, self.scores + row * self.pitch, self.k.isa.lanes
        largest = k.variable(k.lift(-math.inf, F32).spread(lanes))
        for span in self._spans(widest_for(self.step.scores, k.isa)):
            address = scores + span.start * 4
            value = k.value(self.step.scores, position, span, address.load(F32, span.lanes))
            address.store(value := k.masked(value, span, -math.inf))
            largest.set(at_least(largest.get(), value.folded(lanes, at_least)))
        (self.totals + row * 4).store(largest.get().folded(1, at_least))

    def _exponentiate(self, row: Int) -> None:
        """Masked lanes hold minus infinity by now, so they give the zeros that pad a row."""
        k, lanes, dtype = self.k, self.k.isa.lanes, self.dot.left
        largest = (self.totals + row * 4).load(F32)
        total = k.variable(k.lift(0, F32).spread(lanes))
        for span in self._spans(4 * lanes):
            score = (self.scores + row * self.pitch + span.start * 4).load(F32, span.lanes)
            weight = exp_of_negative(score - largest, is_rough=dtype is not F32)
            target = self.weights + row * self.pitch + span.start * self.size
            target.store(k.narrowed(weight, dtype))
            total.set(total.get() + weight.folded(lanes, Val.__add__))
        (self.totals + row * 4).store(total.get().folded(1, Val.__add__))

    def _spans(self, widest: int) -> Iterator[Span]:
        """Along the keys, in whole vectors."""
        k, lanes = self.k, self.k.isa.lanes
        if isinstance(self.length, Val):
            yield from k.spans(self.length, widest)
            return
        whole, rest = self.length // lanes * lanes, self.length % lanes
        yield from k.spans(whole, widest)
        if rest:
            yield Span(whole, lanes, k.first_lanes(rest, lanes))

    def _finish(self, row: Int, position: list[Int]) -> None:
        k, stores = self.k, self.step.stores
        total = (self.totals + row * 4).load(F32)
        for span in k.spans(self.width, widest_for(stores.as_tensor(), k.isa)):
            sums = (self.sums + row * self.sums_pitch + span.start * 4).load(F32, span.lanes)
            result = sums * (1 / total)
            if self.step.zeroes_nan:
                result = total.compare("eq", total).select(result, 0)
            k.store(stores, position, span, result)


def _interleaved(a: Val, b: Val, half: int) -> Val:
    return a.shuffle((half * a.lanes // 2 + n // 2 + n % 2 * a.lanes for n in range(a.lanes)), b)
