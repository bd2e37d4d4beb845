"""Ops on integers that carry their own scales. Each is a float op between conversions."""

from tensorplan.codegen.builder import Builder
from tensorplan.codegen.expressions import Unsupported
from tensorplan.codegen.rules.elementwise import (
    F32,
    along,
    applied,
    dequantized,
    dynamically_quantized,
    quantized,
)
from tensorplan.codegen.rules.registry import RULES, Operation, rule
from tensorplan.codegen.tensors import Tensor
from tensorplan.ir import DType, Fact, Op
from tensorplan.ops.conv import Conv
from tensorplan.ops.exact import Coding, OnCodes
from tensorplan.ops.matmul import MatMul


@rule(OnCodes)
def on_codes(b: Builder, op: Operation[OnCodes]) -> Tensor:
    spec, inner = op.spec, op.spec.inner
    parts = [
        _parts(b, op, coding, _channel_axis(inner, at)) for at, coding in enumerate(spec.codings)
    ]
    if spec.quantizes_first:
        parts[0] = dynamically_quantized(b, op[0])
    reals = [dequantized(*b.aligned(*each)) for each in parts]
    facts = inner.operands([Fact(F32, x.shape) for x in reals])
    y = RULES[type(inner)](b, Operation(inner, facts, op.results, reals.__getitem__))
    assert isinstance(y, Tensor)
    if bias := None if spec.bias is None else op.optional(spec.bias):
        if bias.dtype is not F32:
            steps = parts[0][1] * b.reshaped(parts[1][1], (parts[1][1].size,))
            bias = applied(b, "mul", bias.cast(F32), steps)
        y += b.expanded(along(bias, 1, y.rank) if isinstance(inner, Conv) else bias, y.shape)
    if spec.result:
        zero = op.optional(spec.result[1]) or Tensor.scalar(0, parts[0][0].dtype)
        return quantized(y, b.reshaped(op[spec.result[0]], ()), b.reshaped(zero, ()))
    return y if op.results[0].dtype is F32 else _sums(y)


def _channel_axis(inner: Op, operand: int) -> int | None:
    """Along which an operand may have many scales."""
    if operand == 1 and isinstance(inner, Conv | MatMul):
        return 0 if isinstance(inner, Conv) or inner.transpose_b else -1
    return None


def _parts(b: Builder, op: Operation[OnCodes], coding: Coding, axis: int | None) -> list[Tensor]:
    """The integers, and a scale and a zero point that broadcast over them."""
    codes, *settings = (None if at is None else op.optional(at) for at in coding)
    if codes is None:
        raise Unsupported("an operand is empty")
    scale, zero = settings[0] or Tensor.scalar(1, F32), settings[1] or codes.like(0)
    if any(x.size != 1 and (axis is None or x.rank > 1 or codes.rank < 2) for x in (scale, zero)):
        raise Unsupported("it needs one scale and one zero point, or one for each output")
    return [codes, *(along(x, axis or 0, codes.rank) for x in (scale, zero))]


def _sums(y: Tensor) -> Tensor:
    """The integers behind a product whose scales are all 1."""
    for scaled in y.operands_of("mul")[:1]:
        for sums in scaled.operands_of("cast"):
            return sums
    return y.apply("round").cast(DType.INT32)  # exact up to 2^24
