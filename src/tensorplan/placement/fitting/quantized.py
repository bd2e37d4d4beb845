"""Rewrites of quantized nodes. None makes a tensor that would need a scale of its own."""

from dataclasses import replace

import numpy as np

from tensorplan.ir import DType, NativeOp, Operand, Quantization, Value
from tensorplan.ops.elementwise import Elementwise
from tensorplan.ops.indexing import Gather
from tensorplan.ops.movement import Transpose
from tensorplan.ops.quantize import Dequantize, Quantize
from tensorplan.ops.views import View
from tensorplan.placement.fitting.goal import FitGoal
from tensorplan.quantization.qdq import dequantized, through_integers
from tensorplan.rewrite import Match, Replacement, Rewriter


def on_integers(goal: FitGoal, rewriter: Rewriter, match: Match[Quantize]) -> Replacement:
    """Makes one MUL of TFLite's DEQUANTIZE, a float op that is a product, and QUANTIZE.

    The converter leaves those for ops that have no int8 kernel. Both forms round the same real
    number, once, onto the same scale.
    """
    output, inner = match.output, rewriter.source(match.x, Elementwise, sole=True)
    if not (output and output.quantization and inner and match.result.dtype is DType.INT8):
        return None
    if not (goal.is_refused(rewriter, inner.node) and (x := _integers(rewriter, inner.x))):
        return None
    other = inner.operands[1] if len(inner.operands) == 2 else None
    number = rewriter.constant(other) if rewriter.fact(other).shape == () else None
    factor: Value | None
    match inner.spec.function:
        case "square":
            factor = x
        case "neg":
            factor = _exactly(rewriter, -1)
        case "div" if number is not None and 1e-30 < abs(number) < 1e30:
            factor = _exactly(rewriter, 1 / float(number))
        case "mul":
            factor = _integers(rewriter, other)
        case _:
            return None
    if factor is None:
        return None
    product = NativeOp("MUL", [x, factor], {"fused_activation_function": "NONE"})
    return goal.taken(rewriter, *rewriter.native(product, [match.result.typed()], like=output))


def _integers(rewriter: Rewriter, operand: Operand) -> Value | None:
    """The int8 tensor with one scale that `operand` is dequantized from."""
    node = operand.producer if isinstance(operand, Value) else None
    x = node.inputs[0] if node and isinstance(node.spec, Dequantize) else None
    is_per_tensor = bool(x and x.quantization and len(x.quantization.scales) == 1)
    return x if is_per_tensor and rewriter.fact(x).dtype is DType.INT8 else None


def _exactly(rewriter: Rewriter, number: float) -> Value:
    """One step of a scale that is the number itself."""
    value = rewriter.value(np.array(np.sign(number), np.int8))
    assert value
    value.quantization = Quantization((float(np.float32(abs(number))),), (0,))
    return value


def as_qdq_group(goal: FitGoal, rewriter: Rewriter, match: Match[Dequantize]) -> Replacement:
    """Puts ONNX's conversions round an op that picks or moves bare integers, such as the rows of a
    quantized embedding. With one scale and zero point throughout, they change no element."""
    node, inner = match.node, rewriter.source(match.x, Gather, View, Transpose, sole=True)
    parameters = node.inputs[1:]
    if node.op != "DequantizeLinear" or len(parameters) != 2 or not inner:
        return None
    arrays = [rewriter.constant(value) for value in parameters]
    if not all(array is not None and array.size == 1 for array in arrays):
        return None
    if match.result.dtype is not DType.FLOAT32 or not goal.is_refused(rewriter, inner.node):
        return None
    scale, zero = parameters
    reals = dequantized(rewriter, inner.x, scale, zero, node.domain)
    moved = rewriter.build(replace(inner.spec, wiring=None), reals, *inner.operands[1:])
    return through_integers(rewriter, goal.taken(rewriter, moved), scale, zero, node.domain)
