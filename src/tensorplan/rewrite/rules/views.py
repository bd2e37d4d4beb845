"""Chains of ops that only change a tensor's shape."""

from collections.abc import Iterator

import numpy as np

from tensorplan.ir import UNKNOWN, Dim, Op, Operand, Shape, Value
from tensorplan.ir.dims import at_least
from tensorplan.ops.movement import Transpose
from tensorplan.ops.views import Identity, Reshape, Squeeze, Unsqueeze, View
from tensorplan.rewrite.rewriter import Match, Rewriter
from tensorplan.rewrite.rule import Replacement, rule

_MAX_CHAIN = 8


def reshaped(rewriter: Rewriter, x: Operand, shape: Shape) -> Value | None:
    """`x` in `shape`, by at most one node whose settings are constants."""
    old = rewriter.fact(x).shape
    if isinstance(x, Value) and old == shape and UNKNOWN not in shape:
        return x
    for spec in (Reshape(zero_copies=True), Reshape()):
        target = _target(old if spec.zero_copies else None, shape)
        if target is not None and (found := rewriter.attempt(spec, x, np.array(target, np.int64))):
            return found
    if old is not None and UNKNOWN not in old:
        if added := ones_added(old, shape):
            return rewriter.attempt(Unsqueeze(), x, np.array(added, np.int64))
        if dropped := ones_added(shape, old):
            return rewriter.attempt(Squeeze(), x, np.array(dropped, np.int64))
    return None


def _target(old: Shape | None, shape: Shape) -> list[int] | None:
    """Open dims are copied from `old` by a 0, and one may be left to a -1."""
    kept = dict(enumerate(old or ()))

    def entry(axis: int, dim: Dim) -> int:
        if isinstance(dim, int) and dim > 0:
            return dim
        return 0 if dim is not UNKNOWN and kept.get(axis) == dim else -1

    target = [entry(axis, dim) for axis, dim in enumerate(shape)]
    if -1 not in target:
        return target
    # A -1 has no solution where the other dims hold no elements.
    others = [dim for dim, item in zip(shape, target, strict=True) if item != -1]
    is_solvable = target.count(-1) == 1 and all(at_least(dim, 1) for dim in others)
    return target if is_solvable else None


def ones_added(short: Shape, long: Shape) -> list[int] | None:
    """The axes of `long` at which a 1 was put into `short`."""
    added: list[int] = []
    for axis, dim in enumerate(long):
        if short[axis - len(added) :][:1] != (dim,):
            added.append(axis)
    is_padded = len(long) - len(added) == len(short) and all(long[axis] == 1 for axis in added)
    return added if is_padded else None


def is_view(match: Match[Op]) -> bool:
    """Whether a node keeps the order of the elements. A transpose does if it only moves 1s."""
    if not isinstance(match.spec, Transpose):
        return isinstance(match.spec, View)
    x, order = match.facts
    if x.shape is None or not order.ints:
        return False
    moved = [axis % len(x.shape) for axis in order.ints if x.shape[axis] != 1]
    return moved == sorted(moved)


def _origins(rewriter: Rewriter, x: Operand) -> Iterator[Operand]:
    """The tensors that `x` is a view of, nearest first."""
    for _ in range(_MAX_CHAIN):
        inner = rewriter.source(x, Op)
        if inner is None or not is_view(inner):
            return
        yield (x := inner.x)


@rule(View, Transpose)
def merge_views(rewriter: Rewriter, match: Match[Op]) -> Replacement:
    """Makes one node, or none, of a chain of Reshape, Flatten, Squeeze and Unsqueeze."""
    shape = match.result.shape
    if isinstance(match.spec, Identity) or not is_view(match):
        return None
    origins = list(_origins(rewriter, match.x))
    for origin in reversed(origins) if shape is not None else ():
        if shape is not None and (found := reshaped(rewriter, origin, shape)):
            return found
    if origins and isinstance(match.spec, Reshape):
        target = match.facts[1].elements
        if target is None:
            return None
        # A 0 makes the result depend on the operand's shape, if it copies a dim or is beside a -1.
        has_no_zero = all(dim == -1 or at_least(dim, 1) for dim in target)
        is_literal = not match.spec.zero_copies and all(at_least(dim, 0) for dim in target)
        if has_no_zero or is_literal:
            return rewriter.rewired(match, match.x, origins[-1])
    return None
