"""Elementwise ops and conversions."""

from functools import reduce

import numpy as np

from tensorplan.codegen.builder import DTYPES, Builder
from tensorplan.codegen.expressions import Const, Unsupported
from tensorplan.codegen.formulas import FORMULAS, ON_FLOATS
from tensorplan.codegen.rules.registry import Operation, rule
from tensorplan.codegen.rules.softmax import log_of_softmax
from tensorplan.codegen.tensors import Tensor
from tensorplan.ir import DType
from tensorplan.ops.elementwise import (
    AddAll,
    AddBias,
    Cast,
    Clip,
    Dropout,
    Elementwise,
    Select,
    Where,
)
from tensorplan.ops.exact import Biased, LinearQuantize
from tensorplan.ops.quantize import DynamicQuantize

F32 = DType.FLOAT32
_DIVISIONS = ("div", "floor_div", "mod", "fmod")
_ROOTS = {0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}
_MOST_MULTIPLIED_POWER = 4


def applied(
    b: Builder, function: str, *operands: Tensor, parameters: tuple[float, ...] = ()
) -> Tensor:
    x, *others = b.aligned(*operands)
    is_allowed = x.dtype is F32 if function in ON_FLOATS else x.dtype is not DType.BFLOAT16
    if function not in FORMULAS or x.dtype not in DTYPES or not is_allowed:
        raise Unsupported(f"it has no {function} for {x.dtype}")
    if function in _DIVISIONS and x.dtype.is_integer:
        (divisor,) = others
        if not (divisor.is_constant and divisor.array().all()):
            is_sound = b.checked(divisor.apply("not_equal", 0), "an integer is divided by zero")
            others = [is_sound.where(divisor, divisor.like(1))]
    return x.apply(function, *others, *parameters)


@rule(Elementwise, AddAll, AddBias)
def elementwise(b: Builder, op: Operation[Elementwise]) -> Tensor:
    operands, function = [op[at] for at in range(len(op.facts))], op.spec.function
    if function == "log" and (y := log_of_softmax(b, operands[0])) is not None:
        return y
    if function == "pow":
        x, exponent = b.aligned(*operands)
        power = exponent.expression.value if isinstance(exponent.expression, Const) else None
        if power in range(1, _MOST_MULTIPLIED_POWER + 1):
            return reduce(Tensor.__mul__, [x] * int(power or 0))
        if power in _ROOTS:
            return applied(b, _ROOTS[power], x)
        operands = [x, exponent.cast(x.dtype)]
    return applied(b, function, *operands, parameters=op.spec.parameters)


@rule(Biased)
def biased(b: Builder, op: Operation[Biased]) -> Tensor:
    x = applied(b, "add", op[0], bias) if (bias := op.optional(1)) else op[0]
    return applied(b, op.spec.function, x)


@rule(Clip)
def clip(b: Builder, op: Operation[Clip]) -> Tensor:
    x = op[0]
    largest = float(np.finfo(np.float32).max)
    limits = (-largest, largest) if x.dtype.is_float else (x.dtype.range.lo, x.dtype.range.hi)
    given = (op.optional(at) for at in (1, 2))
    pairs = zip(given, op.spec.parameters or limits, strict=True)
    return applied(
        b, "clip", x, *(b.reshaped(bound or x.like(limit), ()) for bound, limit in pairs)
    )


@rule(Where, Select)
def where(b: Builder, op: Operation[Where]) -> Tensor:
    condition = op[0]
    while isinstance(op.spec, Select) and condition.rank < op[1].rank:
        condition = condition.with_axis(condition.rank)
    condition, yes, no = b.aligned(condition, op[1], op[2])
    return condition.where(yes, no)


@rule(Dropout)
def dropout(b: Builder, op: Operation[Dropout]) -> Tensor:
    if op.facts[2].present and op.facts[2].item != 0:
        raise Unsupported("it draws no random numbers")
    return op[0]


@rule(Cast)
def cast(b: Builder, op: Operation[Cast]) -> Tensor:
    return converted(op[0], op.results[0].dtype)


def converted(x: Tensor, dtype: DType) -> Tensor:
    """Weights may be stored in any type."""
    if x.dtype in DTYPES and dtype in DTYPES:
        return x.cast(dtype)
    if not (x.is_constant and dtype in DTYPES and x.dtype.bits):
        raise Unsupported(f"it does not convert {x.dtype} to {dtype}")
    return Tensor.deferred(dtype, x.shape, lambda: x.array().astype(dtype.numpy))


def quantized(x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    if zero.dtype not in DTYPES or not zero.dtype.is_integer or zero.dtype.bits > 16:
        raise Unsupported(f"it does not quantize to {zero.dtype}")
    return x.apply("quantize", scale.apply("reciprocal"), zero, dtype=zero.dtype)


def dequantized(codes: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    if not codes.dtype.is_integer or scale.dtype is not F32:
        raise Unsupported(f"it does not dequantize {codes.dtype} to {scale.dtype}")
    if codes.dtype.bits < 8:
        codes, zero = converted(codes, DType.INT8), converted(zero, DType.INT8)
    return codes.apply("dequantize", scale, zero, dtype=F32)


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """A scalar, or a vector that broadcasts along an axis."""
    flat = vector.reshaped(() if vector.size == 1 else (vector.size,))
    if flat is None:
        raise Unsupported("it needs one scale for each entry of an axis")
    for _ in range(rank - 1 - axis % rank if flat.rank else 0):
        flat = flat.with_axis(1)
    return flat


@rule(LinearQuantize)
def linear_quantize(b: Builder, op: Operation[LinearQuantize]) -> Tensor:
    x, spec = op[0], op.spec
    zero = op.optional(2) or Tensor.scalar(0, x.dtype if spec.is_inverse else op.results[0].dtype)
    x, scale, zero = b.aligned(x, *(along(v, spec.axis, x.rank) for v in (op[1], zero)))
    return (dequantized if spec.is_inverse else quantized)(x, scale, zero)


@rule(DynamicQuantize)
def dynamic_quantize(b: Builder, op: Operation[DynamicQuantize]) -> list[Tensor]:
    return dynamically_quantized(b, op[0])


def dynamically_quantized(b: Builder, x: Tensor) -> list[Tensor]:
    """The integers, their scale and their zero point."""
    x = b.shared(x)
    ends = {f: b.reduced(f"quick_{f}", x, range(x.rank)) for f in ("min", "max")}
    low, high = (b.reshaped(end, ()).apply(f, 0) for f, end in ends.items())
    scale = b.stored(high.apply("equal", low).where(x.like(1), (high - low) / 255))
    zero = b.stored(
        (low.apply("neg") / scale).apply("clip", 0, 255).apply("round").cast(DType.UINT8)
    )
    return [quantized(x, scale, zero), scale, zero]
