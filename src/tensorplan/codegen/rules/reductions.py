"""Reductions, softmax and the normalizations."""

from collections.abc import Sequence

from tensorplan.codegen.builder import Builder
from tensorplan.codegen.expressions import Unsupported
from tensorplan.codegen.rules.elementwise import F32, along, applied
from tensorplan.codegen.rules.registry import Operation, rule
from tensorplan.codegen.rules.softmax import softmax_of
from tensorplan.codegen.tensors import Tensor
from tensorplan.ir import DType
from tensorplan.ir.dims import product
from tensorplan.ops.exact import ExactArgReduce, ExactGroupNorm, ExactNormalize, ExactSoftmax
from tensorplan.ops.norm import BatchNorm, LayerNorm
from tensorplan.ops.reduce import Reduce

_REDUCTIONS = {  # a function before, how elements are combined, and a function after
    "sum": (None, "add", None),
    "prod": (None, "mul", None),
    "min": (None, "min", None),
    "max": (None, "max", None),
    "all": (None, "min", None),
    "any": (None, "max", None),
    "l1": ("abs", "add", None),
    "l2": ("square", "add", "sqrt"),
    "sum_square": ("square", "add", None),
    "log_sum": (None, "add", "log"),
}


def floats(x: Tensor) -> Tensor:
    if x.dtype is not F32:
        raise Unsupported(f"it computes this in float32, not in {x.dtype}")
    return x


def mean(b: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    return b.reduced("add", x, axes) / x.like(product(x.shape[axis] for axis in axes))


@rule(Reduce)
def reduce(b: Builder, op: Operation[Reduce]) -> Tensor:
    x, function = op[0], op.spec.function
    listed = op.ints(1) or (() if op.spec.empty_is_noop else range(x.rank))
    axes = sorted({axis % x.rank for axis in listed})
    if function == "mean":
        y = mean(b, floats(x), axes)
    elif function == "log_sum_exp":
        x = b.shared(floats(x))
        top = b.reduced("quick_max", x, axes)
        top = b.stored(top.apply("is_finite").where(top, x.like(0)))
        y = b.reduced("add", (x - top).apply("exp"), axes).apply("log") + top
    elif function in _REDUCTIONS and x.dtype is not DType.BFLOAT16:
        before, how, after = _REDUCTIONS[function]
        numbers = x.cast(DType.UINT8) if x.dtype is DType.BOOL else x
        y = b.reduced(how, applied(b, before, numbers) if before else numbers, axes).cast(x.dtype)
        y = applied(b, after, y) if after else y
    else:
        raise Unsupported(f"it has no {function} of {x.dtype}")
    return b.reshaped(y, op.shape)


@rule(ExactArgReduce)
def arg_reduce(b: Builder, op: Operation[ExactArgReduce]) -> Tensor:
    """As in ONNX Runtime and OpenVINO, NaN is never better than the best so far, nor worse."""
    x, (axis,), takes_last = b.shared(op[0]), op.ints(1), op.spec.takes_last
    places = along(Tensor.count(x.shape[axis]), axis, x.rank)
    is_best = x.apply("equal", b.reduced(f"quick_{op.spec.function}", x, [axis]))
    found = is_best.where(places, places.like(0 if takes_last else x.shape[axis] - 1))
    y = b.reduced("max" if takes_last else "min", found, [axis])
    if x.dtype is F32:
        y = x.sliced(axis, 0, 1).apply("is_nan").where(y.like(0), y)
    return b.reshaped(y, op.shape).cast(op.results[0].dtype)


@rule(ExactSoftmax)
def softmax(b: Builder, op: Operation[ExactSoftmax]) -> Tensor:
    spec = op.spec
    scores = floats(op[0]) if spec.beta == 1 else floats(op[0]) * spec.beta
    first = spec.axis % scores.rank
    axes = range(first, scores.rank if spec.flattens else first + 1)
    return softmax_of(b, scores, axes, is_log=spec.is_log)


def _statistics(
    b: Builder, x: Tensor, axes: Sequence[int], epsilon: float, *, centers: bool = True
) -> tuple[Tensor, Tensor]:
    """The mean, and 1 over the deviation. Two passes keep a large mean from drowning that."""
    centre = b.stored(mean(b, x, axes)) if centers else x.like(0)
    variance = mean(b, (x - centre).apply("square"), axes)
    return centre, b.stored((variance + epsilon).apply("rsqrt"))


@rule(LayerNorm)
def layer_norm(b: Builder, op: Operation[LayerNorm]) -> list[Tensor]:
    return normalized(b, op.spec, op[0], op[1], op.optional(2))


def normalized(
    b: Builder, spec: LayerNorm, x: Tensor, scale: Tensor, bias: Tensor | None
) -> list[Tensor]:
    x, axes = b.shared(floats(x)), range(spec.axis % x.rank, x.rank)
    centre, gain = _statistics(b, x, axes, spec.epsilon, centers=spec.centers)
    y = applied(b, "mul", (x - centre) * gain, scale)
    y = applied(b, "add", y, bias) if bias else y
    return [y, centre, gain] if spec.centers else [y]


@rule(ExactNormalize)
def normalize(b: Builder, op: Operation[ExactNormalize]) -> Tensor:
    x, is_l1 = b.shared(floats(op[0])), op.spec.order == 1
    sums = b.reduced("add", x.apply("abs" if is_l1 else "square"), [op.spec.axis])
    norm = b.stored(sums if is_l1 else sums.apply("sqrt"))
    return norm.apply("equal", 0).where(x.like(0), x / norm)


@rule(ExactGroupNorm)
def group_norm(b: Builder, op: Operation[ExactGroupNorm]) -> Tensor:
    x = b.shared(floats(op[0]))
    batch, channels, *spatial = x.shape
    groups, ones = op.spec.groups or channels, (1,) * len(spatial)
    b.same(channels // groups * groups, channels)
    grouped = x.split(1, groups, channels // groups)
    centre, gain = (
        b.reshaped(each.expanded((*grouped.shape[:3], *ones)), (batch, channels, *ones))
        for each in _statistics(b, grouped, range(2, grouped.rank), op.spec.epsilon)
    )
    scale, bias = (along(op[at], 1, x.rank) for at in (1, 2))
    return applied(b, "add", applied(b, "mul", (x - centre) * gain, scale), bias)


@rule(BatchNorm)
def batch_norm(b: Builder, op: Operation[BatchNorm]) -> Tensor:
    if op.spec.training:
        raise Unsupported("it does not train")
    x = floats(op[0])
    vectors = (along(floats(op[at]), op.spec.channel_axis, x.rank) for at in range(1, 5))
    gain, bias, centre, variance = b.aligned(*vectors)
    scale = gain / (variance + op.spec.epsilon).apply("sqrt")
    return applied(b, "add", applied(b, "mul", x, scale), bias - centre * scale)
