"""What a convolution, a matrix product or a layer norm can take in from the nodes around it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tensorplan.editing import MatchFailure
from tensorplan.ir import Array, Fact, Op, Operand, Value
from tensorplan.ops.conv import Conv, Convolution
from tensorplan.ops.elementwise import Elementwise
from tensorplan.ops.matmul import MatMul
from tensorplan.ops.movement import Pad, Transpose
from tensorplan.ops.norm import BatchNorm, LayerNorm
from tensorplan.ops.views import Unsqueeze, View
from tensorplan.rewrite.rewriter import Match, Rewriter
from tensorplan.rewrite.rule import Phase, Replacement, Rounding, rule
from tensorplan.rewrite.rules.no_ops import spans
from tensorplan.rewrite.rules.transposes import order_of
from tensorplan.rewrite.rules.views import ones_added, reshaped

_MAX_MOVES = 4  # between a layer and a scale that is the same for all elements
_MAX_SHIFT = 4096  # a larger one rounds away what it is added to, which may be its purpose


@rule(Conv, phase=Phase.FUSE, keeps_activation=True, rounding=Rounding.OF_RUNS)
def fold_padding(rewriter: Rewriter, match: Match[Conv]) -> Replacement:
    """Moves zero padding into the convolution that follows it."""
    view, window = rewriter.source(match.x, View), match.spec.window
    pad = rewriter.source(view.x if view else match.x, Pad)
    if pad is None or pad.spec.mode != "constant" or window.same:
        return None
    fill, amounts = pad.facts[2], pad.spec.amounts(pad.facts)
    if amounts is None or (fill.present and fill.value != (0,)):
        return None
    x = pad.x
    if view:  # a 1-D convolution, exported as a 2-D one
        added = view.result.is_known and ones_added(pad.result.shape or (), view.result.shape or ())
        if not added or rewriter.uses(view.output) > 1:
            return None
        for axis in added:
            amounts.insert(axis, (0, 0))
        shape = Unsqueeze().shape([pad.facts[0], Fact.vector(added)])
        x = reshaped(rewriter, x, tuple(shape)) if shape else None
    before, after = (window.split(side) for side in zip(*amounts, strict=True))
    if {before.batch, before.channels, after.batch, after.channels} != {0}:
        return None
    own = window.pads or ((0, 0),) * len(before.spatial)
    pads = []
    for first, last, (own_first, own_last) in zip(before.spatial, after.spatial, own, strict=True):
        if not (isinstance(first, int) and isinstance(last, int)) or min(first, last) < 0:
            return None
        pads.append((first + own_first, last + own_last))
    spec = replace(match.spec, window=replace(window, pads=tuple(pads)), wiring=None)
    return None if x is None else rewriter.build(spec, x, *match.operands[1:])


@rule(MatMul, phase=Phase.FUSE, keeps_activation=True, rounding=Rounding.OF_RUNS)
def fold_transposes(rewriter: Rewriter, match: Match[MatMul]) -> Replacement:
    """Lets a matrix product transpose its own operand, as Gemm does."""
    for place in (0, 1):
        inner = rewriter.source(match.operands[place], Transpose, sole=True)
        order = order_of(inner)
        if inner and order and order == [*range(len(order) - 2), len(order) - 1, len(order) - 2]:
            operands = [*match.operands[:place], inner.x, *match.operands[place + 1 :]]
            a, b = match.spec.transpose_a ^ (place == 0), match.spec.transpose_b ^ (place == 1)
            spec = replace(match.spec, transpose_a=a, transpose_b=b, wiring=None)
            if found := rewriter.attempt(spec, *operands):
                return found
    return None


@rule(Elementwise, phase=Phase.FUSE)
def fuse_activations(rewriter: Rewriter, match: Match[Elementwise]) -> Replacement:
    """Makes ReLU and ReLU6 part of the op before them, in formats whose ops have a place for it."""
    if match.spec.function not in ("relu", "relu6"):
        return None
    inner = rewriter.source(match.x, Op, sole=True)
    if inner is None or not isinstance(inner.spec, Convolution | MatMul | Elementwise):
        return None
    spec = replace(inner.spec, activation=match.spec.function, wiring=None)
    return rewriter.build(spec, *inner.operands)


class Affine(NamedTuple):
    """x * scale + shift. Both are float64, and broadcast against x."""

    x: Operand
    scale: Array
    shift: Array


@rule(Elementwise, BatchNorm, phase=Phase.FUSE, keeps_activation=True, rounding=Rounding.OF_RUNS)
def fold_scale_and_bias(rewriter: Rewriter, match: Match[Op]) -> Replacement:
    """Folds batch norm, and constant scales and shifts, into the weights and bias before them."""
    dtype = match.result.dtype
    if not (dtype.is_float and dtype.is_native and (affine := affine_of(rewriter, match))):
        return None
    x, moves = affine.x, list[Match[Op]]()
    while affine.scale.size == affine.shift.size == 1 and len(moves) < _MAX_MOVES:
        if not (move := rewriter.source(x, View, Transpose, sole=True)):
            break
        x = move.x
        moves.append(move)
        affine = Affine(x, affine.scale.reshape(()), affine.shift.reshape(()))
    result = _folded(rewriter, affine, is_norm=isinstance(match.spec, BatchNorm))
    for moved in reversed(moves):
        result = rewriter.rewired(moved, moved.x, result)
    # `fuse-activations` then puts it on the layer.
    activation = match.spec.activation
    return rewriter.build(Elementwise(activation), result) if activation else result


def affine_of(rewriter: Rewriter, match: Match[Op]) -> Affine | None:
    spec, one, zero = match.spec, np.array(1.0), np.array(0.0)
    if isinstance(spec, BatchNorm):
        arrays = [
            a for operand in match.operands[1:] if (a := rewriter.constant(operand)) is not None
        ]
        rank = match.result.rank
        if spec.training or len(arrays) < 4 or not rank or rank < 2:
            return None
        return Affine(match.x, *spec.as_affine(arrays, rank))
    assert isinstance(spec, Elementwise)
    if spec.function == "neg":
        return Affine(match.x, -one, zero)
    if spec.function not in ("add", "sub", "mul", "div") or len(match.operands) != 2:
        return None
    for place in (1, 0):
        array, x = rewriter.constant(match.operands[place]), match.operands[1 - place]
        if array is None or not spans(match.facts[1 - place], match.facts[place]):
            continue
        if sum(dim != 1 for dim in array.shape) > 1:
            return None
        number = array.astype(np.float64)
        match spec.function, place:
            case "mul", _:
                return Affine(x, number, zero)
            case "div", 1 if number.all():
                return Affine(x, 1 / number, zero)
            case "add" | "sub", _ if np.abs(number).max(initial=0) <= _MAX_SHIFT:
                if spec.function == "add":
                    return Affine(x, one, number)
                return Affine(x, one, -number) if place else Affine(x, -one, number)
    return None


def _folded(rewriter: Rewriter, affine: Affine, is_norm: bool) -> Value:
    """The layer that gives `affine.x`, with the scale and the shift in it."""
    x, outer_bias = affine.x, np.array(0.0)
    # Where a format's op has no bias, the bias is the next node.
    total = rewriter.function(x, "add")
    if biased := total and affine_of(rewriter, total):
        x, outer_bias = biased.x, biased.shift
    layer = rewriter.source(x, Op, sole=True)
    if layer is None or not isinstance(layer.spec, Convolution | MatMul | LayerNorm):
        raise MatchFailure
    _, old_weights, old_bias, *others = layer.operands
    weights = rewriter.constant(old_weights)
    bias = np.array(0.0) if old_bias is None else rewriter.constant(old_bias)
    if weights is None or bias is None or weights.dtype.name != layer.result.dtype.value:
        raise MatchFailure
    axis, by_channel = _channels(layer, weights)
    scale, shift, outer_bias = (_along(a, axis) for a in (affine.scale, affine.shift, outer_bias))
    is_scaled = bool(np.any(scale != 1))
    new_weights: Operand = old_weights
    if is_scaled and (scale.size == 1 or by_channel):
        new_weights = _scaled(weights, scale.reshape(by_channel if scale.size > 1 else ()))
    elif is_scaled:
        raise MatchFailure

    kept = (bias + outer_bias) * scale
    summed = _narrowed(kept + shift, weights)
    if shift.any() and np.all(summed == _narrowed(kept, weights)):
        raise MatchFailure  # a small constant would be lost
    spec = replace(layer.spec, wiring=None)
    if old_bias is None and not summed.any():
        return rewriter.build(spec, layer.x, new_weights, None, *others)
    channels = layer.result.dim(axis)
    if not isinstance(channels, int):
        raise MatchFailure
    summed = summed + np.zeros(weights.shape if spec.arity == 3 else channels, weights.dtype)
    if fused := rewriter.attempt(spec, layer.x, new_weights, summed, *others):
        return fused
    if not (biased or is_norm):
        raise MatchFailure  # it would take as many nodes as it does now
    product = rewriter.build(spec, layer.x, new_weights, None, *others)
    return rewriter.build(
        Elementwise("add"), product, summed.reshape(summed.shape + (1,) * (-1 - axis))
    )


def _channels(layer: Match[Op], weights: Array) -> tuple[int, tuple[int, ...] | None]:
    """The result's channel axis from the end, and the shape that lays channels over the weights."""
    spec, shape = layer.spec, [1] * weights.ndim
    if isinstance(spec, LayerNorm):
        return -1, (-1,)
    if isinstance(spec, MatMul):
        if weights.ndim < 2:
            raise MatchFailure
        return -1, (-1, 1) if spec.transpose_b else (-1,)
    assert isinstance(spec, Convolution)
    outputs, inputs = spec.filter.value
    shape[outputs] = -1
    if isinstance(spec, Conv) and spec.multiplies:
        shape[inputs] = weights.shape[inputs]
    is_direct = isinstance(spec, Conv) or spec.groups == 1
    return -1 if spec.window.channels_last else 1 - weights.ndim, (*shape,) if is_direct else None


def _along(array: Array, axis: int) -> Array:
    """A constant's one number for each channel, or for all of them."""
    if array.size > 1 and (array.ndim < -axis or array.shape[axis] != array.size):
        raise MatchFailure
    return array.ravel()


def _narrowed(array: Array, like: Array) -> Array:
    with np.errstate(all="ignore"):
        narrow = array.astype(like.dtype)
    if not np.isfinite(narrow).all():
        raise MatchFailure
    return narrow


def _scaled(weights: Array, scale: Array) -> Array:
    """Declines where a weight that mattered would leave the range in which its type is precise."""
    scaled, limits = _narrowed(weights * scale, weights), np.finfo(weights.dtype)
    flushed = np.abs(scaled) < limits.smallest_normal
    old, factors = weights[flushed], np.broadcast_to(scale, weights.shape)[flushed]
    if np.any((np.abs(old) >= limits.smallest_normal) & (np.abs(factors) < 1) & (factors != 0)):
        raise MatchFailure
    return scaled
