"""Rewrites that leave fewer tensors to round. In floats they gain next to nothing."""

from dataclasses import replace

import numpy as np

from tensorplan.ir import Array, Operand
from tensorplan.ops.conv import Conv
from tensorplan.ops.elementwise import Elementwise
from tensorplan.ops.matmul import MatMul
from tensorplan.ops.views import Reshape
from tensorplan.rewrite import Match, Replacement, Rewriter, rule
from tensorplan.rewrite.rule import Phase, Rounding
from tensorplan.rewrite.rules.layers import Affine, affine_of


@rule(Conv, phase=Phase.FUSE, keeps_activation=True, rounding=Rounding.OF_RUNS)
def fold_input_scale(rewriter: Rewriter, match: Match[Conv]) -> Replacement:
    """Folds a number that scales or shifts a convolution's input into its weights and bias.

    A shift stays before a convolution that pads, as the padding is not shifted.
    """
    spec, outer = match.spec, _by_numbers(rewriter, match.x)
    weights = rewriter.constant(match.operands[1])
    bias = np.array(0.0) if match.operands[2] is None else rewriter.constant(match.operands[2])
    if not outer or weights is None or bias is None or spec.multiplies:
        return None
    x, scale, shift = outer.x, outer.scale.item(), outer.shift.item()
    has_taps = any(size != 1 for size in spec.filter.split(weights.shape)[2])
    if shift and ((spec.window.same and has_taps) or any(map(any, spec.window.pads))):
        inner = _by_numbers(rewriter, x)
        if not inner or inner.shift.any() or not inner.scale.any():
            return None
        scale *= inner.scale.item()
        x = rewriter.build(Elementwise("add"), inner.x, np.array(shift / scale, weights.dtype))
        shift = 0
    by_output = np.moveaxis(weights, spec.filter.value[0], 0)
    sums = by_output.reshape(len(by_output), -1).sum(1, np.float64)
    new = (array.astype(weights.dtype) for array in (weights * scale, bias + shift * sums))
    return rewriter.build(replace(spec, wiring=None), x, *new)


def _by_numbers(rewriter: Rewriter, x: Operand) -> Affine | None:
    """The node that gives `x`, if it scales or shifts all the elements of a tensor alike."""
    source = rewriter.source(x, Elementwise, sole=True)
    affine = source and affine_of(rewriter, source)
    return affine if affine and affine.scale.size == affine.shift.size == 1 else None


@rule(Elementwise, phase=Phase.FUSE, rounding=Rounding.OF_RUNS)
def join_product_and_bias(rewriter: Rewriter, match: Match[Elementwise]) -> Replacement:
    """Makes one op of a product and its bias, which in ONNX takes only a matrix."""
    affine = affine_of(rewriter, match) if match.spec.function == "add" else None
    product = affine and rewriter.source(affine.x, MatMul, sole=True)
    if not (affine and product) or affine.shift.shape[-1:] != (affine.shift.size,):
        return None
    return _biased(rewriter, product, affine.shift.ravel())


@rule(MatMul, phase=Phase.FUSE, rounding=Rounding.OF_RUNS)
def give_products_a_bias(rewriter: Rewriter, match: Match[MatMul]) -> Replacement:
    """Gives a product a bias of zero, which can then take back the mean error of its weights."""
    return _biased(rewriter, match, np.zeros(1))


def _biased(rewriter: Rewriter, product: Match[MatMul], bias: Array) -> Replacement:
    weights, result = rewriter.constant(product.operands[1]), product.result
    if product.spec != MatMul() or product.operands[2] is not None or not result.is_static:
        return None
    if weights is None or weights.ndim != 2 or not result.dtype.is_float:
        return None
    rows = rewriter.build(Reshape(), product.x, np.array([-1, len(weights)], np.int64))
    bias = (bias + np.zeros(weights.shape[1])).astype(weights.dtype)
    y = rewriter.build(MatMul(), rows, product.operands[1], bias)
    return rewriter.build(Reshape(), y, np.array(result.static_shape, np.int64))
