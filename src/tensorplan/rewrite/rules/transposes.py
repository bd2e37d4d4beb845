"""Transposes that undo or continue one another."""

from collections.abc import Sequence

import numpy as np

from tensorplan.editing import MatchFailure
from tensorplan.ir import Operand
from tensorplan.ops.elementwise import AddBias, Cast, Clip, Elementwise
from tensorplan.ops.movement import Transpose
from tensorplan.ops.shapes import axes_of
from tensorplan.ops.views import Reshape, View
from tensorplan.rewrite.rewriter import Match, Rewriter
from tensorplan.rewrite.rule import Replacement, rule
from tensorplan.rewrite.rules.views import reshaped

_MAX_NODES_BETWEEN = 8


def order_of(match: Match[Transpose] | None) -> list[int] | None:
    if match is None:
        return None
    x, order = match.facts
    if not order.present:
        return None if x.rank is None else list(range(x.rank))[::-1]
    return axes_of(order.ints, len(order.ints)) if order.ints else None


def transposed(rewriter: Rewriter, x: Operand, order: Sequence[int]) -> Operand:
    if list(order) == sorted(order):
        return x
    return rewriter.build(Transpose(), x, np.array(order, np.int64))


@rule(Transpose)
def merge_transposes(rewriter: Rewriter, match: Match[Transpose]) -> Replacement:
    """Makes one transpose, or none, of two in a row."""
    inner = rewriter.source(match.x, Transpose)
    first, second = order_of(inner), order_of(match)
    if inner is None or first is None or second is None:
        return None
    return transposed(rewriter, inner.x, [first[axis] for axis in second])


@rule(Reshape)
def hoist_transposes(rewriter: Rewriter, match: Match[Reshape]) -> Replacement:
    """Transposes the last axes in place, where a graph flattens the others before and after."""
    middle = rewriter.source(match.x, Transpose, sole=True)
    inner, order = rewriter.source(middle.x, View) if middle else None, order_of(middle)
    if inner is None or order is None or not (inner.result.is_known and match.result.is_known):
        return None
    whole, flat = inner.facts[0].shape or (), inner.result.shape or ()
    moved = len(order) - next((i for i, axis in enumerate(order) if axis != i), 0)
    if whole[-moved:] != flat[-moved:]:
        return None
    lead = len(whole) - moved
    hoisted = [*range(lead), *(axis + len(whole) - len(flat) for axis in order[-moved:])]
    return reshaped(rewriter, transposed(rewriter, inner.x, hoisted), match.result.shape or ())


@rule(Transpose)
def cancel_transposes(rewriter: Rewriter, match: Match[Transpose]) -> Replacement:
    """Removes a transpose and its inverse from around elementwise ops."""
    if (order := order_of(match)) is None or not rewriter.source(
        match.x, Elementwise, Cast, sole=True
    ):
        return None
    inverse, budget = np.argsort(order).tolist(), iter(range(_MAX_NODES_BETWEEN))

    def moved(x: Operand) -> Operand:
        """`x` transposed, without a node for that."""
        if (inner := rewriter.source(x, Transpose)) and order_of(inner) == inverse:
            return inner.x
        if x is None or rewriter.fact(x).rank == 0:
            return x
        if (array := rewriter.constant(x)) is not None and array.ndim <= len(order):
            return array.reshape((1,) * (len(order) - array.ndim) + array.shape).transpose(order)
        between = rewriter.source(x, Elementwise, Cast, sole=True)
        if (
            not between
            or isinstance(between.spec, AddBias)
            or between.result.rank != len(order)
            or next(budget, None) is None
        ):
            raise MatchFailure
        data, *others = between.node.inputs
        # Runtimes take a Clip's bound of shape [1] as a scalar, but not one with more axes.
        stay = isinstance(between.spec, Clip) and all(f.size in (0, 1) for f in between.facts[1:])
        is_setting = stay or isinstance(between.spec, Cast)
        return rewriter.rebuilt(
            between, [moved(data), *(others if is_setting else map(moved, others))]
        )

    return moved(match.x)
