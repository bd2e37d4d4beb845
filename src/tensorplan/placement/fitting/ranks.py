"""Running an op on fewer axes, between reshapes. Those between two such ops then cancel."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from itertools import groupby
from math import prod
from typing import TypeAlias

import numpy as np

from tensorplan.editing import MatchFailure
from tensorplan.ir import Fact, NativeOp, Op, Operand, Value
from tensorplan.ops.elementwise import Cast, Clip, Elementwise, Where
from tensorplan.ops.matmul import MatMul
from tensorplan.ops.movement import Concat, Transpose
from tensorplan.ops.norm import Softmax
from tensorplan.ops.reduce import Reduce
from tensorplan.ops.shapes import axes_of
from tensorplan.ops.views import Reshape
from tensorplan.placement.fitting.goal import FitGoal
from tensorplan.rewrite import Match, Replacement, Rewriter
from tensorplan.rewrite.rules.transposes import order_of

_Shape: TypeAlias = tuple[int, ...]
_Form: TypeAlias = Callable[[Rewriter, Match[Op], _Shape], Value]
"""Drafts an op on merged axes, which come after some leading ones of size 1."""

_MAX_LEADING_ONES = 3
_MAX_TRANSPOSED_RANK = 4


def on_fewer_axes(goal: FitGoal, rewriter: Rewriter, match: Match[Op]) -> Replacement:
    if not (goal.is_refused(rewriter, match.node) and _can_be_reshaped(rewriter, match)):
        return None
    shape = match.result.static_shape
    if isinstance(match.spec, Transpose):
        return _reshaped(rewriter, _transposed(goal, rewriter, match), shape)
    form = _form_of(match)
    for ones in range(_MAX_LEADING_ONES + 1) if form else ():
        with suppress(MatchFailure):
            assert form
            return _reshaped(
                rewriter, goal.taken(rewriter, form(rewriter, match, (1,) * ones)), shape
            )
    return None


def _can_be_reshaped(rewriter: Rewriter, match: Match[Op]) -> bool:
    """A spec that stands in for a quantized op holds for its axes, unless one has the scales."""
    values = [value for value in (*match.node.inputs, match.output) if value]
    scales = [value.quantization.scales for value in values if value.quantization]
    is_known = not match.spec.is_stand_in or bool(scales)
    are_static = all(fact.is_static and fact.size for fact in map(rewriter.fact, values))
    return is_known and are_static and all(len(own) == 1 for own in scales)


def _form_of(match: Match[Op]) -> _Form | None:
    spec = match.spec
    if type(spec) in (Elementwise, Clip, Where) or isinstance(spec, Cast):
        return _elementwise if spec.wiring is None or len(match.node.inputs) == 1 else None
    match spec:
        case Softmax(axis=-1):
            return _rows
        case MatMul() if type(spec) is MatMul and len(match.node.inputs) == 2:
            return _product
        case Reduce(activation=None) if match.facts[1].ints:
            return _reduced
        case Concat(axis=int(), activation=None):
            return _joined
    return None


def _elementwise(rewriter: Rewriter, match: Match[Op], ones: _Shape) -> Value:
    """Neighbouring axes merge if the same operands are broadcast along both."""
    result = match.result.static_shape
    given = [rewriter.fact(value).static_shape if value else () for value in match.node.inputs]
    padded = [(1,) * (len(result) - len(shape)) + shape for shape in given]
    runs = _runs(result, lambda axis: tuple(shape[axis] == 1 for shape in padded))
    shapes = [own and ones + _merged(full, runs) for own, full in zip(given, padded, strict=True)]
    return _copied(rewriter, match, shapes, ones + _merged(result, runs))


def _rows(rewriter: Rewriter, match: Match[Op], ones: _Shape) -> Value:
    shape = match.result.static_shape
    rows = (*ones, prod(shape[:-1]), *shape[-1:])
    return _copied(rewriter, match, [rows], rows)


def _product(rewriter: Rewriter, match: Match[Op], ones: _Shape) -> Value:
    a, b, result = (fact.static_shape for fact in (*match.facts[:2], match.result))
    if min(len(a), len(b)) < 2 or any(x[:-2] not in (result[:-2], ()) for x in (a, b)):
        raise MatchFailure
    a, b, result = ((*ones, prod(x[:-2]), *x[-2:]) if x[:-2] else x for x in (a, b, result))
    return _copied(rewriter, match, [a, b], result)


def _reduced(rewriter: Rewriter, match: Match[Op], ones: _Shape) -> Value:
    shape = match.facts[0].static_shape
    gone = axes_of(match.facts[1].ints or (), len(shape))
    runs = _runs(shape, gone.__contains__)
    if not (axes := [len(ones) + at for at, run in enumerate(runs) if run[0] in gone]):
        raise MatchFailure
    x = _reshaped(rewriter, match.x, ones + _merged(shape, runs))
    assert isinstance(match.spec, Reduce)
    spec = Reduce(match.spec.function, keep_dims=True)
    return _quantized_as(match, rewriter.build(spec, x, np.array(axes, np.int64)))


def _joined(rewriter: Rewriter, match: Match[Op], ones: _Shape) -> Value:
    assert isinstance(match.spec, Concat)
    rows = prod(match.result.static_shape[: match.spec.axis])
    parts = [
        _reshaped(rewriter, operand, (*ones, rows, prod(fact.static_shape) // rows))
        for operand, fact in zip(match.operands, match.facts, strict=True)
    ]
    return _quantized_as(match, rewriter.build(Concat(len(ones) + 1), *parts))


def _transposed(goal: FitGoal, rewriter: Rewriter, match: Match[Op]) -> Operand:
    """Axes that stay together merge. If too many are left, one at a time moves into its place."""
    x, shape = match.x, match.facts[0].static_shape
    if not (order := order_of(match)):  # type: ignore[arg-type]
        raise MatchFailure
    wanted = [axis for axis in order if shape[axis] != 1]
    runs = _runs(shape, lambda axis: wanted.index(axis) - sorted(wanted).index(axis))
    present, target = runs, sorted(runs, key=lambda run: wanted.index(run[0]))

    def moved(x: Operand, sizes: Sequence[int], order: Sequence[int]) -> Value:
        flat = _reshaped(rewriter, x, tuple(sizes))
        return goal.taken(rewriter, rewriter.build(Transpose(), flat, np.array(order, np.int64)))

    if 1 < len(runs) <= _MAX_TRANSPOSED_RANK:
        return moved(x, _merged(shape, runs), [runs.index(run) for run in target])
    for place, run in enumerate(target):
        if (at := present.index(run)) != place:
            sizes = _merged(shape, present)
            blocks = sizes[:place], sizes[place:at], sizes[at : at + 1], sizes[at + 1 :]
            x = moved(x, [prod(block) for block in blocks], (0, 2, 1, 3))
            present = [*present[:place], run, *present[place:at], *present[at + 1 :]]
    return x


def _runs(shape: _Shape, kind: Callable[[int], Hashable]) -> list[list[int]]:
    """The axes, with neighbours of one kind together, and without those of size 1."""
    axes = (axis for axis, size in enumerate(shape) if size != 1)
    return [list(run) for _, run in groupby(axes, kind)]


def _merged(shape: _Shape, runs: Sequence[Sequence[int]]) -> _Shape:
    return tuple(prod(shape[axis] for axis in run) for run in runs) or (1,)


def _reshaped(rewriter: Rewriter, x: Operand, shape: _Shape) -> Operand:
    if x is None or rewriter.fact(x).shape == shape:
        return x
    if (array := rewriter.constant(x)) is not None:
        return rewriter.value(array.reshape(shape), like=x if isinstance(x, Value) else None)
    return rewriter.build(Reshape(), x, np.array(shape, np.int64))


def _copied(
    rewriter: Rewriter, match: Match[Op], shapes: Sequence[_Shape], result: _Shape
) -> Value:
    """The node's own op and attributes, on its inputs in other shapes."""
    node = match.node
    inputs = [_reshaped(rewriter, *pair) for pair in zip(node.inputs, shapes, strict=True)]
    op = NativeOp(node.op, inputs, node.attributes, node.domain)
    (output,) = rewriter.native(op, [Fact(match.result.dtype, result)], like=match.output)
    return output


def _quantized_as(match: Match[Op], value: Value) -> Value:
    value.quantization = match.output.quantization if match.output else None
    return value
