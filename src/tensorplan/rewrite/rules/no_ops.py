"""Nodes that give back what they were given."""

import numpy as np

from tensorplan.ir import DType, Effect, Fact, NativeOp, Op, Operand
from tensorplan.ir.dims import at_least
from tensorplan.ops.elementwise import Cast, Clip, Dropout, Elementwise, Where
from tensorplan.ops.functions import FUNCTIONS
from tensorplan.ops.movement import Concat, Expand, Pad, Split, Tile, Transpose
from tensorplan.ops.recurrent import Recurrent
from tensorplan.ops.reduce import Reduce
from tensorplan.ops.shapes import broadcast
from tensorplan.ops.slicing import OPEN, Slice
from tensorplan.ops.sources import Fill
from tensorplan.ops.views import Identity, View
from tensorplan.rewrite.rewriter import Match, Rewriter
from tensorplan.rewrite.rule import Replacement, rule

# The element that changes nothing, and the places where it may stand.
_NEUTRAL = {
    **dict.fromkeys(("add", "or", "xor"), (0, (1, 0))),
    **dict.fromkeys(("mul", "and"), (1, (1, 0))),
    **dict.fromkeys(("div", "pow"), (1, (1,))),
    "sub": (0, (1,)),
}
_SELF_INVERSE = ("neg", "not")
_IDEMPOTENT = ("relu", "relu6", "abs", "floor", "ceil", "round", "sign")
_BROADCASTING = {
    *("add", "sub", "mul", "div", "and", "or", "xor"),
    *("equal", "greater", "less", "greater_equal", "less_equal"),
}


@rule(
    *(View, Cast, Dropout, Elementwise, Where, Reduce),
    *(Concat, Expand, Pad, Slice, Split, Tile, Transpose),
    minds_effects=True,
)
def no_ops(rewriter: Rewriter, match: Match[Op]) -> Replacement:
    """Removes Identity, Dropout at inference, x * 1, a Reshape to the same shape, and the like."""
    spec, facts = match.spec, match.facts
    if isinstance(spec, Dropout):
        return match.x if not facts[2].present or facts[2].item == 0 else None
    if spec.effects is not Effect.NONE:
        return None
    match spec:
        case Clip():
            is_unbounded = not spec.parameters and not any(fact.present for fact in facts[1:])
            is_no_op = is_unbounded and facts[0].dtype.is_integer  # it makes infinity finite
        case Elementwise():
            return _unchanged_operand(rewriter, match, spec.function)
        case Where():
            return _chosen_operand(rewriter, match)
        case Identity() | Split(count=1):
            is_no_op = True
        case Cast():
            is_no_op = facts[0].dtype is match.result.dtype is not DType.UNKNOWN
        case Concat():
            is_no_op = len(facts) == 1 + (spec.axis is None)
        case Transpose():
            order = facts[1].ints
            is_no_op = order == tuple(range(len(order))) if order else facts[0].rank in (0, 1)
        case Pad():
            is_no_op = facts[1].ints is not None and not any(facts[1].ints)
        case Slice():
            is_forward = all(at_least(step, 1) for step in facts[4].elements or ())
            is_known = facts[4].elements is not None
            is_no_op = is_known and is_forward and (_keeps_shape(match) or _is_whole(match))
        case Reduce():
            is_no_op = spec.function in ("sum", "prod", "mean", "min", "max") and _keeps_shape(
                match
            )
        case _:
            is_no_op = _keeps_shape(match)
    return match.x if is_no_op else None


def _keeps_shape(match: Match[Op]) -> bool:
    return match.result.is_known and match.result.shape == match.facts[0].shape


def _is_whole(match: Match[Op]) -> bool:
    """Whether a slice takes everything, whatever the shape."""
    _, starts, ends, _, steps = match.facts
    is_dense = not steps.present or set(steps.ints or ()) == {1}
    if starts.ints is None or ends.ints is None or not is_dense:
        return False
    return not any(starts.ints) and all(end >= OPEN for end in ends.ints)


def spans(x: Fact, other: Fact) -> bool:
    """Whether broadcasting `x` with `other` leaves its shape as it is."""
    if other.shape is None or x.shape is None:
        return other.shape == ()
    pairs = zip(reversed(x.shape), reversed(other.shape), strict=False)
    is_covered = all(dim == 1 or (dim == own and other.is_known) for own, dim in pairs)
    return len(other.shape) <= len(x.shape) and is_covered


def _unchanged_operand(rewriter: Rewriter, match: Match[Op], function: str) -> Operand:
    operands, facts = match.operands, match.facts
    if len(operands) == 1:
        inner = rewriter.function(operands[0], function, sole=False)
        if inner and function in _SELF_INVERSE:
            return inner.x
        is_no_op = FUNCTIONS[function].operands is None or (inner and function in _IDEMPOTENT)
        return operands[0] if is_no_op else None
    neutral, places = _NEUTRAL.get(function, (0, ()))
    for place in places if len(operands) == 2 else ():
        array = rewriter.constant(operands[place])
        if array is None or not array.size or array.flat[0] != neutral:
            continue
        if spans(facts[1 - place], facts[place]) and np.all(array == neutral):
            return operands[1 - place]
    return None


def _chosen_operand(rewriter: Rewriter, match: Match[Op]) -> Operand:
    condition = rewriter.constant(match.x)
    if condition is None or condition.any() != condition.all():
        return None
    chosen = 1 if condition.all() else 2
    is_whole = all(spans(match.facts[chosen], fact) for fact in match.facts)
    return match.operands[chosen] if is_whole else None


@rule(Recurrent, reads_spec=False)
def drop_zero_states(rewriter: Rewriter, match: Match[Recurrent]) -> Replacement:
    """Leaves out a recurrent layer's first state where it is zeros, as that is the default."""
    node, optional = match.node, match.spec.optional_states
    inputs = [
        None if at in optional and _is_zeros(rewriter, value) else value
        for at, value in enumerate(node.inputs)
    ]
    if inputs == node.inputs:
        return None
    return rewriter.native(NativeOp(node.op, inputs, node.attributes, node.domain), match.results)


def _is_zeros(rewriter: Rewriter, x: Operand) -> bool:
    while moved := rewriter.source(x, View, Slice, Expand, Fill):
        (x,) = moved.operands[moved.spec.data]
    array = rewriter.constant(x)
    return array is not None and not array.any()


@rule(Elementwise, Where)
def drop_broadcasts(rewriter: Rewriter, match: Match[Elementwise | Where]) -> Replacement:
    """Removes an Expand, or a filled tensor, before an op that would broadcast anyway."""
    spec = match.spec
    if not (
        spec.function in _BROADCASTING if isinstance(spec, Elementwise) else type(spec) is Where
    ):
        return None
    for operand in match.operands:
        if repeated := rewriter.source(operand, Expand, Fill):
            (part,) = repeated.operands[repeated.spec.data]
            if isinstance(part, np.ndarray):
                part = part.reshape(())
            shapes = (
                rewriter.fact(part if other is operand else other).shape for other in match.operands
            )
            is_same = match.result.is_known and broadcast(*shapes) == match.result.shape
            if part is not None and is_same:
                return rewriter.rewired(match, operand, part)
    return None
