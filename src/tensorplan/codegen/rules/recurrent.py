"""Ops that go along an axis one step at a time."""

import math
from collections.abc import Callable, Sequence

from tensorplan.codegen.builder import Builder
from tensorplan.codegen.expressions import Unsupported
from tensorplan.codegen.rules.lookups import elements_at
from tensorplan.codegen.rules.products import multiplied
from tensorplan.codegen.rules.reductions import floats
from tensorplan.codegen.rules.registry import Operation, rule
from tensorplan.codegen.steps import Block, Repeat
from tensorplan.codegen.tensors import Tensor
from tensorplan.ir import Dim, DType
from tensorplan.ir.dims import at_least, symbol
from tensorplan.ir.intervals import NATURAL
from tensorplan.ops.exact import ExactRecurrent, ExactTopK
from tensorplan.ops.reduce import CumulativeSum

_TRIP = "number of the trip"
_MOST_RANKED = 16  # each takes two passes, so a runtime that sorts is faster with more


def _scanned(
    b: Builder, x: Tensor, firsts: Sequence[Tensor], advance: Callable[..., Sequence[Tensor]]
) -> list[Tensor]:
    """Each state before the first of x's rows, and after each. `advance` takes a row and states."""
    x, trips, trip = b.stored(x), x.shape[0], symbol(_TRIP, NATURAL)
    histories = [b.empty((trips + 1, *first.shape), first.dtype) for first in firsts]
    for history, first in zip(histories, firsts, strict=True):
        b.assign(history.at(0, 0), first)
    with b.inside(body := Block()):
        states = advance(x.at(0, trip), *(history.at(0, trip) for history in histories))
        for history, state in zip(histories, states, strict=True):
            b.assign(history.at(0, trip + 1), state)
    b.add(Repeat([body], trips, _TRIP))
    return histories


def _flipped(x: Tensor, if_so: bool) -> Tensor:
    return x.sliced(0, x.shape[0] - 1, x.shape[0], -1) if if_so else x


@rule(CumulativeSum)
def cumulative_sum(b: Builder, op: Operation[CumulativeSum]) -> Tensor:
    (axis,), spec = op.ints(1), op.spec
    x = _flipped(op[0].moved(axis, 0), spec.reverse)
    (sums,) = _scanned(b, x, [x.like(0).expanded(x.shape[1:])], lambda row, total: [total + row])
    return _flipped(sums.sliced(0, int(not spec.exclusive), x.shape[0]), spec.reverse).moved(
        0, axis
    )


@rule(ExactTopK)
def top_k(b: Builder, op: Operation[ExactTopK]) -> list[Tensor]:
    """Each trip finds the best of the elements that rank after the last trip's."""
    x, count = b.stored(floats(op[0]).moved(op.spec.axis, -1)), op.shape[op.spec.axis]
    if not at_least(_MOST_RANKED, count):
        raise Unsupported(f"it ranks no more than {_MOST_RANKED} elements")
    b.require((length := x.shape[-1]) - count)
    b.require(2**31 - 1 - length)
    scores, places = (
        x if op.spec.function == "max" else x.apply("neg"),
        Tensor.count(length).cast(DType.INT32),
    )
    scores = b.stored(scores.apply("is_nan").where(x.like(-math.inf), scores))

    def advance(_: Tensor, last: Tensor, place: Tensor) -> list[Tensor]:
        is_tied = scores.apply("equal", last).apply("and", places.apply("greater", place))
        is_left = scores.apply("less", last).apply("or", is_tied)
        best = b.stored(b.reduced("quick_max", is_left.where(scores, x.like(-math.inf)), [-1]))
        is_best = is_left.apply("and", scores.apply("equal", best))
        return [best, b.reduced("min", is_best.where(places, places.like(length - 1)), [-1])]

    firsts = [each.expanded((*x.shape[:-1], 1)) for each in (x.like(math.inf), places.like(-1))]
    _, found = _scanned(b, Tensor.count(count), firsts, advance)
    indices = found.sliced(0, 1, count).at(-1, 0).moved(0, -1).cast(DType.INT64)
    return [y.moved(-1, op.spec.axis) for y in (elements_at(b, x, indices, -1), indices)]


@rule(ExactRecurrent)
def recurrent(b: Builder, op: Operation[ExactRecurrent]) -> list[Tensor]:
    layer = op.spec.layer
    if op.facts[4].present or layer.batch_first:
        raise Unsupported("it needs sequences of one length, with time as their first axis")
    each = [_direction(b, op, direction) for direction in range(layer.directions)]
    return [
        b.joined([x.with_axis(axis) for x in parts], axis)
        if parts[1:]
        else parts[0].with_axis(axis)
        for parts, axis in zip(zip(*each, strict=True), (1, 0, 0), strict=False)
    ]


def _direction(b: Builder, op: Operation[ExactRecurrent], direction: int) -> list[Tensor]:
    """The outputs of all steps, and the last states."""
    x, gates, hidden = floats(op[0]), op.spec.layer.gates, op[2].shape[-1]
    is_backward, count = bool(direction) or op.spec.is_reversed, op.spec.layer.directions

    def own(position: int, *shape: Dim) -> Tensor:
        given = op.optional(position) or x.like(0)
        return b.expanded(given, (count, *shape)).at(0, direction)

    weights = own(1, gates * hidden, x.shape[-1]).moved(0, 1)
    recurrence = own(2, gates * hidden, hidden).moved(0, 1)
    biases = own(3, 2 * gates * hidden).split(0, 2, gates * hidden)

    def gate(y: Tensor, number: int, gates: int = 1) -> Tensor:
        return y.sliced(-1, number * hidden, gates * hidden)

    def from_state(h: Tensor, first: int, gates: int) -> Tensor:
        return multiplied(b, h, gate(recurrence, first, gates)) + gate(
            biases.at(0, 1), first, gates
        )

    def rnn(row: Tensor, h: Tensor) -> list[Tensor]:
        return [(from_state(h, 0, 1) + row).apply("tanh")]

    def gru(row: Tensor, h: Tensor) -> list[Tensor]:
        opened = b.stored((from_state(h, 0, 2) + gate(row, 0, 2)).apply("sigmoid"))
        update, reset = gate(opened, 0), gate(opened, 1)
        past = from_state(h, 2, 1) * reset if op.spec.resets_last else from_state(h * reset, 2, 1)
        return [(h.like(1) - update) * (past + gate(row, 2)).apply("tanh") + update * h]

    def lstm(row: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        sums = b.stored(from_state(h, 0, 4) + row)
        inlet, outlet, forget = (gate(sums, number).apply("sigmoid") for number in range(3))
        c = b.stored(forget * c + inlet * gate(sums, 3).apply("tanh"))
        return [outlet * c.apply("tanh"), c]

    cells: dict[int, Callable[..., list[Tensor]]] = {1: rnn, 3: gru, 4: lstm}
    rows = _flipped(b.stored(multiplied(b, x, weights) + biases.at(0, 0)), is_backward)
    firsts = [own(position, x.shape[1], hidden) for position in (5, 6)[: 2 if gates == 4 else 1]]
    histories = _scanned(b, rows, firsts, cells[gates])
    outputs = _flipped(histories[0].sliced(0, 1, x.shape[0]), is_backward)
    return [outputs, *(history.at(0, x.shape[0]) for history in histories)]
