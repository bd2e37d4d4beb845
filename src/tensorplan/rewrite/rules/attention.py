"""Recognising attention, as exporters write it out in products and a softmax."""

from typing import NamedTuple

import numpy as np

from tensorplan.ir import Operand, Value
from tensorplan.ops.elementwise import Where
from tensorplan.ops.matmul import MatMul
from tensorplan.ops.norm import Softmax
from tensorplan.ops.views import View
from tensorplan.rewrite import Match, Replacement, Rewriter, rule
from tensorplan.rewrite.rule import Rounding


class AttentionMatch(NamedTuple):
    """softmax(scale * q k + mask) v, where `k` has its positions last."""

    q: Operand
    k: Operand
    v: Operand
    mask: Operand
    scale: float


def attention_at(rewriter: Rewriter, match: Match[MatMul]) -> AttentionMatch | None:
    """The attention that ends in this product, if one does."""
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
            return AttentionMatch(q.x, k.x, v, mask, inner.scale * q.scale * k.scale)
    return None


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
        is_mul, operands = product.spec.function == "mul", product.operands
        for tensor, factor in [operands, operands[::-1]] if is_mul else [operands]:
            number = rewriter.constant(factor)
            if (
                number is not None
                and number.size == 1
                and number.ndim < 2
                and 0 < number.item() < np.inf
            ):
                return _Scaled(tensor, number.item() if is_mul else 1 / number.item())
    return _Scaled(x, 1.0)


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
