"""Attention as ONNX Runtime's one kernel, which does not write its scores out."""

from typing import NamedTuple

import numpy as np

from tensorplan.editing import MatchFailure
from tensorplan.ir import DType, NativeOp, Operand, Value
from tensorplan.ops.elementwise import Where
from tensorplan.ops.matmul import MatMul
from tensorplan.ops.movement import Expand
from tensorplan.ops.norm import Softmax
from tensorplan.ops.views import Reshape, View
from tensorplan.rewrite import Match, Phase, Replacement, Rewriter, rule
from tensorplan.rewrite.rule import Rounding
from tensorplan.rewrite.rules.transposes import transposed
from tensorplan.tuning.precisions import MICROSOFT

_HEADS_SECOND = [0, 2, 1, 3]


@rule(Where, rounding=Rounding.OF_RUNS)
def drop_nan_guards(rewriter: Rewriter, match: Match[Where]) -> Replacement:
    """Removes PyTorch's guard against rows that are all masked, where the mask is finite.

    The guard then acts only on scores that have overflowed. `optimize` keeps it for that.
    """
    condition, replacement, weights = match.operands
    test, scores = rewriter.function(condition, "is_nan"), _softmax_input(rewriter, weights)
    if not (test and test.x is weights and scores and rewriter.fact(replacement).rank == 0):
        return None
    masked = rewriter.function(scores, "add", sole=False)
    terms = masked.operands if masked else [scores]
    return weights if all(_is_finite(rewriter, term) for term in terms) else None


def _is_finite(rewriter: Rewriter, x: Operand) -> bool:
    """Whether it is made of finite constants, or is a product of activations."""
    if (array := rewriter.constant(x)) is not None:
        return bool(np.isfinite(array).all())
    if choice := rewriter.source(x, Where):
        return all(_is_finite(rewriter, side) for side in choice.operands[1:])
    return rewriter.source(_unscaled(rewriter, x).x, MatMul) is not None


class _Scaled(NamedTuple):
    x: Operand
    scale: float


def _unscaled(rewriter: Rewriter, x: Operand) -> _Scaled:
    if product := rewriter.function(x, "mul", "div", sole=False):
        is_mul = product.spec.function == "mul"
        for tensor, factor in [product.operands, product.operands[::-1]][: 1 + is_mul]:
            number = rewriter.constant(factor)
            if (
                number is not None
                and number.size == 1
                and number.ndim < 2
                and 0 < number.item() < np.inf
            ):
                return _Scaled(tensor, number.item() if is_mul else 1 / number.item())
    return _Scaled(x, 1.0)


@rule(MatMul, phase=Phase.FUSE, rounding=Rounding.OF_RUNS)
def fuse_attention(rewriter: Rewriter, match: Match[MatMul]) -> Replacement:
    """Makes one MultiHeadAttention of softmax(q k + mask) v."""
    weights, v = match.operands[:2]
    if match.node.op != "MatMul" or (scores := _scores_of(rewriter, weights)) is None:
        return None
    added = rewriter.function(scores, "add", sole=False)
    for scaled, mask in [added.operands, added.operands[::-1]] if added else [(scores, None)]:
        inner = _unscaled(rewriter, scaled)
        if (product := rewriter.source(inner.x, MatMul)) and product.node.op == "MatMul":
            # A mask of a larger batch than the product's would change the result's shape.
            if product.result.shape != rewriter.fact(scores).shape:
                return None
            q, k = (_unscaled(rewriter, operand) for operand in product.operands[:2])
            return _attention(rewriter, q.x, k.x, v, mask, inner.scale * q.scale * k.scale)
    return None


def _softmax_input(rewriter: Rewriter, y: Operand) -> Value | None:
    """If `y` is a softmax over the last axis."""
    node, rank = y.producer if isinstance(y, Value) else None, rewriter.fact(y).rank
    if not (node and node.op == "Softmax" and isinstance(node.spec, Softmax) and rank):
        return None
    return node.inputs[0] if node.spec.axis in (-1, rank - 1) else None


def _scores_of(rewriter: Rewriter, weights: Operand) -> Operand:
    """Before opset 13, a softmax over the last axis is written between two reshapes."""
    if not (isinstance(weights, Value) and rewriter.uses(weights) == 1):
        return None
    if not (outer := rewriter.source(weights, View)):
        return _softmax_input(rewriter, weights)
    inner = rewriter.source(_softmax_input(rewriter, outer.x), View)
    if not (inner and (whole := inner.facts[0]).is_known and whole.shape == outer.result.shape):
        return None
    return inner.x if whole.dim(-1) == inner.result.dim(-1) else None


def _attention(
    rewriter: Rewriter, q: Operand, k: Operand, v: Operand, mask: Operand, scale: float
) -> Operand:
    """`k` has its positions last. The kernel takes each as [batch, positions, heads * size]."""
    facts = [rewriter.fact(x) for x in (q, k, v)]
    if any(fact.rank != 4 or fact.dtype is not DType.FLOAT32 for fact in facts):
        raise MatchFailure
    (batch, heads, _, size), *others = (fact.shape or () for fact in facts)
    is_alike = all(shape[:2] == (batch, heads) for shape in others) and facts[0].is_known
    if not (is_alike and isinstance(heads, int) and isinstance(size, int) and others[1][3] == size):
        raise MatchFailure

    def reshaped(x: Operand, *last: int) -> Operand:
        return rewriter.build(Reshape(zero_copies=True), x, np.array([0, 0, *last], np.int64))

    orders = _HEADS_SECOND, [0, 3, 1, 2], _HEADS_SECOND
    flat = [
        reshaped(transposed(rewriter, x, order), heads * size)
        for x, order in zip((q, k, v), orders, strict=True)
    ]
    if mask is not None:  # the kernel broadcasts it over the batch and the heads only
        lengths = [
            rewriter.native(NativeOp("Shape", [x], {"start": 1, "end": 2}))[0] for x in flat[:2]
        ]
        shape = rewriter.native(NativeOp("Concat", [np.ones(2, np.int64), *lengths], {"axis": 0}))[
            0
        ]
        mask = rewriter.build(Expand(), mask, shape)
    inputs = flat if mask is None else [*flat, None, None, mask]
    fused = NativeOp("MultiHeadAttention", inputs, {"num_heads": heads, "scale": scale}, MICROSOFT)
    (y,) = rewriter.native(fused, [rewriter.fact(flat[0]).typed()])
    return transposed(rewriter, reshaped(y, heads, size), _HEADS_SECOND)
