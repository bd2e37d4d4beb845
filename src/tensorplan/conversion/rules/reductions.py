"""Reductions, softmax, and the norms that are built from them."""

from collections.abc import Collection
from math import prod

import numpy as np

from tensorplan.conversion.builder import Builder, Unsupported
from tensorplan.conversion.rules.elementwise import applied, as_type
from tensorplan.conversion.rules.movement import sliced
from tensorplan.conversion.rules.registry import Operation, rule
from tensorplan.conversion.tensors import Tensor, place_in, resized, shape_in
from tensorplan.ir import DType, Fact
from tensorplan.ops.exact import ExactArgReduce, ExactGroupNorm, ExactNormalize, ExactSoftmax
from tensorplan.ops.norm import BatchNorm, LayerNorm
from tensorplan.ops.reduce import CumulativeSum, Reduce

# A reduction that is a sum, with the function before it and the one after.
_SUMS = {
    "l1": ("abs", None),
    "l2": ("square", "sqrt"),
    "log_sum": (None, "log"),
    "sum_square": ("square", None),
}


@rule(Reduce)
def reduce(b: Builder, op: Operation[Reduce]) -> Tensor:
    x = op[0]
    listed = op.constant(1, "axes").ravel().tolist() if op.has(1) else []
    axes = {axis % x.rank for axis in listed} if listed or op.spec.empty_is_noop else range(x.rank)
    return b.reshaped(reduced(b, op.spec.function, x, axes), op.shape)


def reduced(b: Builder, function: str, x: Tensor, axes: Collection[int]) -> Tensor:
    """The axes stay, with one element each."""
    if x.size == 0:
        raise Unsupported("its operand is empty")
    if x.dtype not in (DType.FLOAT32, DType.INT32):
        return as_type(b, reduced(b, function, as_type(b, x, DType.INT32), axes), x.dtype)
    if function in _SUMS:
        before, after = _SUMS[function]
        total = reduced(b, "sum", applied(b, before, x) if before else x, axes)
        return applied(b, after, total) if after else total
    if function == "log_sum_exp":
        top = reduced(b, "max", x, axes)
        powers = applied(b, "exp", applied(b, "sub", x, top))
        return applied(b, "add", reduced(b, "log_sum", powers, axes), top)
    if not (axes := [axis for axis in axes if x.shape[axis] > 1]):
        return x
    layout = x.layout_for([a in axes if size > 1 else None for a, size in enumerate(x.shape)])
    places = np.array(sorted({place_in(layout, axis) for axis in axes}), np.int32)
    result = b.emit(Reduce(function, keep_dims=True), b.laid_out(x, layout), places)
    return b.tensor(result, resized(x.shape, dict.fromkeys(axes, 1)), layout)


@rule(ExactArgReduce)
def arg_reduce(b: Builder, op: Operation[ExactArgReduce]) -> Tensor:
    x, axis = op[0], op.constant(1, "axis").item() % op[0].rank
    last = x.shape[axis] - 1
    x = sliced(b, x, {axis: range(last, -1, -1)}) if op.spec.takes_last else x
    layout, shape = x.layout_around([axis]), resized(x.shape, {axis: 1})
    place, sizes = place_in(layout, axis), shape_in(layout, shape)
    result = Fact(DType.INT32, sizes[:place] + sizes[place + 1 :])
    operands = b.laid_out(x, layout), np.array(place, np.int32)
    found = b.tensor(
        b.emit(ExactArgReduce(op.spec.function), *operands, result=result), shape, layout
    )
    return b.reshaped(applied(b, "sub", last, found) if op.spec.takes_last else found, op.shape)


@rule(CumulativeSum)
def cumulative_sum(b: Builder, op: Operation[CumulativeSum]) -> Tensor:
    x, axis = op[0], op.constant(1, "axis").item() % op[0].rank
    layout, spec = x.layout_around([axis]), CumulativeSum(op.spec.exclusive, op.spec.reverse)
    result = b.emit(spec, b.laid_out(x, layout), np.array(place_in(layout, axis), np.int32))
    return b.tensor(result, x.shape, layout)


@rule(ExactSoftmax)
def softmax(b: Builder, op: Operation[ExactSoftmax]) -> Tensor:
    x, axis = op[0], op.spec.axis % op[0].rank
    if op.spec.flattens:
        x = b.reshaped(x, (*x.shape[:axis], prod(x.shape[axis:])))
    return b.reshaped(softmax_of(b, x, axis, op.spec.is_log, op.spec.beta), op.shape)


def softmax_of(b: Builder, x: Tensor, axis: int, is_log: bool = False, beta: float = 1) -> Tensor:
    layout = x.layout_ending_in(axis)
    stored = b.laid_out(x, layout)
    result = b.emit(ExactSoftmax(-1, False, is_log, beta), stored, result=b.fact(stored).typed())
    return b.tensor(result, x.shape, layout)


@rule(ExactNormalize)
def normalize(b: Builder, op: Operation[ExactNormalize]) -> Tensor:
    """A norm of 0 is raised to the least number, so that its zeros stay zeros."""
    x, is_l1 = op[0], op.spec.order == 1
    total = reduced(b, "l1" if is_l1 else "sum_square", x, [op.spec.axis % x.rank])
    total = applied(b, "max", total, float(np.finfo(np.float32).tiny))
    return applied(b, "div", x, total if is_l1 else applied(b, "sqrt", total))


@rule(LayerNorm)
def layer_norm(b: Builder, op: Operation[LayerNorm]) -> Tensor:
    x, spec = op[0], op.spec
    y = _normalized(b, x, spec.axis % x.rank, spec.epsilon, centers=spec.centers)
    return _affine(b, y, op[1], op.optional(2))


@rule(ExactGroupNorm)
def group_norm(b: Builder, op: Operation[ExactGroupNorm]) -> Tensor:
    x, (batch, channels, *spatial) = op[0], op.shape
    if groups := op.spec.groups:
        x = b.reshaped(x, (batch, groups, channels // groups, *spatial))
    y = b.reshaped(_normalized(b, x, 2, op.spec.epsilon), op.shape)
    scale, bias = (b.reshaped(op[at], (channels, *[1] * len(spatial))) for at in (1, 2))
    return _affine(b, y, scale, bias)


@rule(BatchNorm)
def batch_norm(b: Builder, op: Operation[BatchNorm]) -> Tensor:
    if op.spec.training:
        raise Unsupported("it is in training mode; export the model for inference")
    statistics = [op.constant(at, "statistics") for at in range(1, 5)]
    scale, shift = op.spec.as_affine(statistics, max(op[0].rank, 2))
    return _affine(b, op[0], *(Tensor.of(array.astype(np.float32)) for array in (scale, shift)))


def _normalized(b: Builder, x: Tensor, first: int, epsilon: float, centers: bool = True) -> Tensor:
    """Over the axes from `first` on, in the ops that TensorFlow's converter writes for a norm.

    The order of those elements does not matter, so each run of them is an axis and none moves.
    """
    shape = x.shape
    x = b.reshaped(x, (*shape[:first], *(run.size for runs in x.axes[first:] for run in runs)))
    axes = range(first, x.rank)
    if centers:
        mean = reduced(b, "mean", x, axes)
        x, squares = applied(b, "sub", x, mean), applied(b, "squared_difference", x, mean)
    else:
        squares = applied(b, "square", x)
    variance = applied(b, "add", reduced(b, "mean", squares, axes), epsilon)
    return b.reshaped(applied(b, "mul", x, applied(b, "rsqrt", variance)), shape)


def _affine(b: Builder, x: Tensor, scale: Tensor, shift: Tensor | None) -> Tensor:
    if scale.array is None or (scale.array != 1).any():
        x = applied(b, "mul", x, scale)
    return (
        applied(b, "add", x, shift) if shift and (shift.array is None or shift.array.any()) else x
    )
