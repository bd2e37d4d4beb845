"""Casts, slices and joins that follow others of their kind."""

import numpy as np

from tensorplan.ir import DType, Operand
from tensorplan.ops.elementwise import Cast
from tensorplan.ops.movement import Concat
from tensorplan.ops.shapes import axes_of
from tensorplan.ops.slicing import Slice
from tensorplan.rewrite.rewriter import Match, Rewriter
from tensorplan.rewrite.rule import Replacement, rule

_SIGNIFICAND_BITS = {DType.BFLOAT16: 8, DType.FLOAT16: 11, DType.FLOAT32: 24, DType.FLOAT64: 53}
_MAX_JOINED = 64


def _holds(wide: DType, narrow: DType) -> bool:
    """Whether every element of one type is exactly an element of another."""
    if narrow in _SIGNIFICAND_BITS:
        return wide in _SIGNIFICAND_BITS and wide.bits > narrow.bits
    if not (narrow.is_integer or narrow is DType.BOOL):
        return False
    if wide in _SIGNIFICAND_BITS:
        return narrow.range.hi <= 1 << _SIGNIFICAND_BITS[wide]
    return wide.is_integer and narrow.range.lo in wide.range and narrow.range.hi in wide.range


@rule(Cast)
def merge_casts(rewriter: Rewriter, match: Match[Cast]) -> Replacement:
    """Skips a cast that loses nothing before another, and names the type of a CastLike."""
    inner, dtype = rewriter.source(match.x, Cast), match.result.dtype
    if not (dtype.is_native or dtype is DType.BFLOAT16):
        return None
    if inner and _holds(between := inner.result.dtype, first := inner.facts[0].dtype):
        if first is dtype:
            return inner.x
        # An integer that is out of range wraps, but what a float does then is not defined.
        if first.is_float == between.is_float or not dtype.is_integer:
            return rewriter.build(Cast.to(dtype), inner.x)
    return rewriter.build(Cast.to(dtype), match.x) if len(match.node.inputs) > 1 else None


def _ranges(match: Match[Slice]) -> dict[int, tuple[int, ...]] | None:
    """Start, end and step by axis, if all are constants."""
    x, starts, ends, axes, steps = match.facts
    if x.rank is None or not starts.ints or not ends.ints:
        return None
    listed = axes.ints if axes.present else range(len(starts.ints))
    strides = steps.ints if steps.present else (1,) * len(starts.ints)
    if not listed or not strides:
        return None
    bounds = zip(starts.ints, ends.ints, strides, strict=True)
    return dict(zip(axes_of(listed, x.rank), bounds, strict=True))


@rule(Slice)
def merge_slices(rewriter: Rewriter, match: Match[Slice]) -> Replacement:
    """Makes one slice of two in a row along different axes."""
    inner = rewriter.source(match.x, Slice, sole=True)
    first, second = inner and _ranges(inner), inner and _ranges(match)
    if not (inner and first and second) or first.keys() & second.keys():
        return None
    rows = [(start, end, axis, step) for axis, (start, end, step) in (first | second).items()]
    return rewriter.build(
        Slice(), inner.x, *np.array(sorted(rows, key=lambda row: row[2]), np.int64).T
    )


def _joined(match: Match[Concat] | None) -> tuple[int | None, list[Operand]]:
    """The axis, counted from the front if the rank is known, and the parts."""
    if match is None:
        return None, []
    axis, parts, rank = match.spec.axis, match.operands, match.result.rank
    if axis is None:
        (axis,), parts = match.facts[-1].ints or (None,), parts[:-1]
    return axis % rank if axis and rank else axis, parts


@rule(Concat)
def merge_concats(rewriter: Rewriter, match: Match[Concat]) -> Replacement:
    """Makes one Concat of nested ones, and leaves out parts that are empty."""
    axis, given = _joined(match)
    if axis is None:
        return None
    parts: list[Operand] = []
    for part in given:
        inner_axis, inner_parts = _joined(rewriter.source(part, Concat, sole=True))
        if inner_axis == axis:
            parts += inner_parts
        elif rewriter.fact(part).dim(axis) != 0:
            parts.append(part)
    is_changed = parts and parts != given and len(parts) <= _MAX_JOINED
    return rewriter.build(Concat(axis), *parts) if is_changed else None
