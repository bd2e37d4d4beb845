"""Specs as TFLite's builtin ops. Kernels take int32 settings, and few take more than five axes."""

from collections.abc import Collection

import numpy as np

from tensorplan.formats.padding import padding_name
from tensorplan.formats.tflite import options
from tensorplan.ir import Attribute, DType, Graph, NativeOp, OpEncoder, Operand, Request
from tensorplan.ops.conv import Conv, Filter
from tensorplan.ops.elementwise import Cast, Elementwise
from tensorplan.ops.indexing import Gather
from tensorplan.ops.matmul import MatMul
from tensorplan.ops.mobile import FlatteningMatMul
from tensorplan.ops.movement import Concat, Pad, Transpose
from tensorplan.ops.reduce import Reduce
from tensorplan.ops.sources import ShapeOf
from tensorplan.ops.views import Identity, Reshape, Squeeze, Unsqueeze

_ARITHMETIC = {name: name.upper() for name in ("add", "div", "mul", "sub")}
_SAME_NAME = "abs exp gelu hard_swish log neg prelu relu relu6 rsqrt sqrt square tanh"
_OP_OF_FUNCTION = {name: name.upper() for name in _SAME_NAME.split()} | {
    "gelu_tanh": "GELU",
    "max": "MAXIMUM",
    "min": "MINIMUM",
    "sigmoid": "LOGISTIC",
}
_OP_OF_REDUCTION = {"mean": "MEAN", "sum": "SUM", "max": "REDUCE_MAX", "min": "REDUCE_MIN"}
_CAST_TYPES = (DType.BOOL, DType.UINT8, DType.INT32, DType.INT64, DType.FLOAT32)
_MAX_RANK, _MAX_RESHAPED_RANK = 5, 8


class TfliteEncoder(OpEncoder):
    declares_types = True

    def can_inline(self, function: Graph) -> bool:
        """An op's state would be copied, and no longer shared with the other callers."""
        return not any(value.data and not value.data.is_at_hand for value in function.initializers)

    def attribute_names(self, op: str) -> Collection[str] | None:
        return options.field_names(op.upper())

    def encode(self, request: Request) -> NativeOp | None:
        spec = request.spec
        ranks = (fact.rank or 0 for fact in (*request.facts, *request.results))
        if max(ranks) > (_MAX_RESHAPED_RANK if isinstance(spec, Reshape) else _MAX_RANK):
            return None
        fused: dict[str, Attribute] = {
            "fused_activation_function": (spec.activation or "none").upper()
        }
        is_float = all(fact.dtype is DType.FLOAT32 for fact in request.results)
        match spec:
            case Elementwise() if spec.function in _ARITHMETIC and len(request.operands) == 2:
                op = _ARITHMETIC[spec.function]
                return NativeOp(op, request.operands, fused) if is_float else None
            case Conv():
                return _convolution(spec, request, fused) if is_float else None
            case MatMul():
                return _product(spec, request, fused) if is_float else None
            case _ if spec.activation:
                return None
            case Elementwise() if is_float and (name := _OP_OF_FUNCTION.get(spec.function)):
                flags = {"approximate": True} if spec.function == "gelu_tanh" else {}
                return NativeOp(name, request.operands, flags)
        return _on_shapes(request)


def _on_shapes(request: Request) -> NativeOp | None:
    spec, x, result = request.spec, request.operands[0], request.results[0]
    setting = _int32(request.operand(1))
    match spec:
        case Identity() if result.is_static:
            return NativeOp("RESHAPE", [x, np.array(result.shape, np.int32)])
        case Reshape() if not (spec.zero_copies and 0 in (request.ints(1) or [0])):
            is_int32 = isinstance(setting, np.ndarray) or request.facts[1].dtype is DType.INT32
            return NativeOp("RESHAPE", [x, setting]) if is_int32 and result.rank else None
        case Squeeze() if axes := request.ints(1):
            return NativeOp("SQUEEZE", [x], {"squeeze_dims": axes})
        case Unsqueeze() if request.facts[1].size == 1:
            return NativeOp("EXPAND_DIMS", [x, setting])
        case Transpose() if setting is not None:
            return NativeOp("TRANSPOSE", [x, setting])
        case Concat(axis=int(axis)):
            return NativeOp("CONCATENATION", request.operands, {"axis": axis})
        case Pad(mode="constant", paired=True) if len(request.operands) == 2:
            return NativeOp("PAD", [x, setting])
        case Gather(axis=int(axis)) if request.facts[1].dtype in (DType.INT32, DType.INT64):
            return NativeOp(
                "GATHER", request.operands, {"axis": axis, "batch_dims": spec.batch_dims}
            )
        case Cast() if request.x.dtype in _CAST_TYPES and result.dtype in _CAST_TYPES:
            return NativeOp("CAST", [x])
        case ShapeOf(start=0, end=None):
            return NativeOp("SHAPE", [x], {"out_type": result.dtype.name})
        case Reduce() if request.ints(1) and (op := _OP_OF_REDUCTION.get(spec.function)):
            return NativeOp(op, [x, setting], {"keep_dims": spec.keep_dims})
    return None


def _int32(operand: Operand) -> Operand:
    return operand.astype(np.int32) if isinstance(operand, np.ndarray) else operand


def _convolution(spec: Conv, request: Request, fused: dict[str, Attribute]) -> NativeOp | None:
    op = {Filter.OHWI: "CONV_2D", Filter.IHWO: "DEPTHWISE_CONV_2D"}.get(spec.filter)
    x, weights, window = request.x, request.facts[1], spec.window
    padding = padding_name(window, x, spec.filter.split(weights.dims(4))[2])
    if op is None or padding is None or not window.channels_last or spec.multiplies:
        return None
    channels, inputs = request.results[0].dim(-1), x.dim(-1)
    if weights.dtype is not DType.FLOAT32 or not isinstance(channels, int):
        return None
    attributes: dict[str, Attribute] = {"padding": padding, **fused}
    for axis, step, gap in zip(
        "hw", window.strides or (1, 1), window.dilations or (1, 1), strict=True
    ):
        attributes |= {f"stride_{axis}": step, f"dilation_{axis}_factor": gap}
    if spec.filter is Filter.IHWO and isinstance(inputs, int):
        attributes["depth_multiplier"] = channels // inputs
    bias = request.operand(2)  # which the kernels need
    return NativeOp(
        op,
        [*request.operands[:2], np.zeros(channels, np.float32) if bias is None else bias],
        attributes,
    )


def _product(spec: MatMul, request: Request, fused: dict[str, Attribute]) -> NativeOp | None:
    a, b, bias = (request.operand(index) for index in range(3))
    if request.facts[1].dtype is not DType.FLOAT32 or spec.scaled:
        return None
    if spec.vectors and spec.transpose_b and not spec.transpose_a and request.facts[1].rank == 2:
        keeps = not isinstance(spec, FlatteningMatMul) and request.x.rank != 2
        is_row = bias is None or request.facts[2].rank == 1
        return (
            NativeOp("FULLY_CONNECTED", [a, b, bias], fused | {"keep_num_dims": keeps})
            if is_row
            else None
        )
    if spec.vectors or bias is not None or spec.activation:
        return None
    return NativeOp("BATCH_MATMUL", [a, b], {"adj_x": spec.transpose_a, "adj_y": spec.transpose_b})
