"""Getting int64 out of the way of a delegate that has no kernels for it."""

from dataclasses import replace

import numpy as np

from tensorplan.ir import DType, Interval, Op, Operand
from tensorplan.ops.elementwise import Cast, Elementwise, Where
from tensorplan.ops.indexing import Gather
from tensorplan.ops.movement import Concat, Expand, Tile, Transpose
from tensorplan.ops.slicing import Slice
from tensorplan.ops.views import View
from tensorplan.placement.fitting.goal import FitGoal
from tensorplan.rewrite import Match, Replacement, Rewriter

_ALIKE_IN_INT32 = Concat | Elementwise | Expand | Gather | Slice | Tile | Transpose | View | Where


def cast_first(goal: FitGoal, rewriter: Rewriter, match: Match[Cast]) -> Replacement:
    """Casts a tensor before it is reshaped or transposed, which is exact for any elements."""
    inner = rewriter.source(match.x, View, Transpose, sole=True)
    if not (inner and match.spec.is_exact and goal.is_refused(rewriter, inner.node)):
        return None
    cast = rewriter.build(Cast.to(match.result.dtype), inner.x)
    return goal.taken(
        rewriter, rewriter.build(replace(inner.spec, wiring=None), cast, *inner.operands[1:])
    )


def in_int32(goal: FitGoal, rewriter: Rewriter, match: Match[Op]) -> Replacement:
    """Computes in int32 where every element is proven to fit. The casts between such ops cancel.

    An index needs no proof: one past int32 is past the end of its table, and the original fails.
    """
    spec, is_wide = match.spec, match.result.dtype is DType.INT64
    if not (isinstance(spec, _ALIKE_IN_INT32) and spec.is_exact):
        return None
    if not goal.is_refused(rewriter, match.node) or (
        is_wide and not _fits(goal.range_of(match.output))
    ):
        return None
    operands, lookup = list(match.operands), spec.lookup(match.facts)
    index = lookup[0] if lookup and isinstance(lookup[1], int) and lookup[1] < 2**31 else None
    positions = {*range(len(operands))[spec.data], *([] if index is None else [index])}
    wide = [at for at in sorted(positions) if match.facts[at].dtype is DType.INT64]
    for at in wide:
        if (narrow := _narrowed(goal, rewriter, operands[at], is_index=at == index)) is None:
            return None
        operands[at] = narrow
    if not wide:
        return None
    result = goal.taken(rewriter, rewriter.build(replace(spec, wiring=None), *operands))
    return rewriter.build(Cast.to(DType.INT64), result) if is_wide else result


def _narrowed(goal: FitGoal, rewriter: Rewriter, operand: Operand, *, is_index: bool) -> Operand:
    if (array := rewriter.constant(operand)) is not None:
        narrow = array.astype(np.int32)
        return narrow if np.array_equal(narrow, array) else None
    is_safe = is_index or _fits(goal.range_of(operand))
    return rewriter.build(Cast.to(DType.INT32), operand) if is_safe else None


def _fits(elements: Interval) -> bool:
    return elements.lo in DType.INT32.range and elements.hi in DType.INT32.range
