"""Specs as TFLite's builtin ops. Kernels take int32 settings, and few take more than five axes."""

from collections.abc import Collection

import numpy as np

from tensorplan.formats.padding import padding_name
from tensorplan.formats.tflite import options
from tensorplan.ir import Attribute, DType, Graph, NativeOp, OpEncoder, Operand, Request
from tensorplan.ops.conv import Conv, ConvTranspose, Filter
from tensorplan.ops.elementwise import Cast, Elementwise, Where
from tensorplan.ops.exact import ExactArgReduce, ExactBlocks, ExactPool, ExactResize, ExactSoftmax
from tensorplan.ops.indexing import Gather
from tensorplan.ops.matmul import MatMul
from tensorplan.ops.mobile import FlatteningMatMul
from tensorplan.ops.movement import Concat, Pad, Transpose
from tensorplan.ops.reduce import CumulativeSum, Reduce
from tensorplan.ops.resize import Resize
from tensorplan.ops.slicing import MASKS, SizedSlice, StridedSlice
from tensorplan.ops.sources import ShapeOf
from tensorplan.ops.views import Identity, Reshape, Squeeze, Unsqueeze
from tensorplan.ops.window import Window

_ARITHMETIC = {name: name.upper() for name in ("add", "div", "mul", "sub")}
_SAME_NAME = """abs ceil cos exp floor gelu hard_swish log neg pow prelu relu relu6 round rsqrt sign
    sin sqrt square squared_difference tanh"""
_COMPARISONS = "equal greater greater_equal less less_equal not_equal"
_ON_NUMBERS = {name: name.upper() for name in _COMPARISONS.split()} | {
    "max": "MAXIMUM",
    "min": "MINIMUM",
    "mod": "FLOOR_MOD",
}
_OP_OF_FUNCTION = {
    DType.BOOL: {name: f"LOGICAL_{name.upper()}" for name in ("and", "not", "or")},
    DType.INT32: _ON_NUMBERS | {"floor_div": "FLOOR_DIV"},
    DType.FLOAT32: _ON_NUMBERS
    | {name: name.upper() for name in _SAME_NAME.split()}
    | {"sigmoid": "LOGISTIC"},
}
_OP_OF_REDUCTION = {"mean": "MEAN", "sum": "SUM"} | {
    name: f"REDUCE_{name.upper()}" for name in ("max", "min", "prod")
}
_OP_OF_RESIZING = {"linear": "RESIZE_BILINEAR", "nearest": "RESIZE_NEAREST_NEIGHBOR"}
# By a resizing's mode and coordinates: the rounding that its kernel has, and its options.
_RESIZE_OPTIONS: dict[tuple[str, str], tuple[str | None, dict[str, Attribute]]] = {
    ("linear", "asymmetric"): (None, {}),
    ("linear", "half_pixel"): (None, {"half_pixel_centers": True}),
    ("linear", "align_corners"): (None, {"align_corners": True}),
    ("nearest", "asymmetric"): ("floor", {}),
    ("nearest", "tf_half_pixel_for_nn"): ("floor", {"half_pixel_centers": True}),
    ("nearest", "align_corners"): ("round_prefer_ceil", {"align_corners": True}),
}
_CAST_TYPES = (
    *(DType.BOOL, DType.UINT8, DType.INT8, DType.INT16, DType.INT32, DType.INT64),
    *(DType.FLOAT16, DType.FLOAT32, DType.FLOAT64),
)
_NUMBERS = (DType.FLOAT32, DType.INT32)
_MAX_RANK, _MAX_RANK_OF = 5, {Reshape: 8, Transpose: 6}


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
        if max(ranks) > _MAX_RANK_OF.get(type(spec), _MAX_RANK):
            return None
        fused: dict[str, Attribute] = {
            "fused_activation_function": (spec.activation or "none").upper()
        }
        is_float = all(fact.dtype is DType.FLOAT32 for fact in request.results)
        match spec:
            case Elementwise() if spec.function in _ARITHMETIC and len(request.operands) == 2:
                op, is_number = _ARITHMETIC[spec.function], request.results[0].dtype in _NUMBERS
                return NativeOp(op, request.operands, fused) if is_number else None
            case Conv():
                return _convolution(spec, request, fused) if is_float else None
            case ConvTranspose():
                return _transposed_convolution(spec, request, fused) if is_float else None
            case ExactPool():
                return _pool(spec, request, fused) if is_float else None
            case MatMul():
                return _product(spec, request, fused) if is_float else None
            case _ if spec.activation:
                return None
            case Elementwise():
                return _function(spec, request)
        return _on_shapes(request) or (
            _along_axes(request) if request.x.dtype in _NUMBERS else None
        )


def _function(spec: Elementwise, request: Request) -> NativeOp | None:
    dtype, operands = request.x.dtype, request.operands
    if len(operands) > 2 or any(fact.dtype is not dtype for fact in request.facts):
        return None
    match spec.function, spec.parameters, dtype:
        case "gelu_tanh", _, DType.FLOAT32:
            return NativeOp("GELU", operands, {"approximate": True})
        case "leaky_relu", [alpha], DType.FLOAT32:
            return NativeOp("LEAKY_RELU", operands, {"alpha": float(alpha)})
        case "elu", [] | [1, 1], DType.FLOAT32:
            return NativeOp("ELU", operands)
    op = _OP_OF_FUNCTION.get(dtype, {}).get(spec.function)
    return NativeOp(op, operands) if op else None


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
        case Pad(mode="constant", paired=True) if len(request.operands) == 3:
            return NativeOp("PADV2", [x, setting, request.operands[2]])
        case Pad(mode="reflect" | "symmetric", paired=True) if len(request.operands) == 2:
            return NativeOp("MIRROR_PAD", [x, setting], {"mode": spec.mode.upper()})
        case SizedSlice():
            return NativeOp("SLICE", [x, *map(_int32, request.operands[1:])])
        case StridedSlice() if type(spec) is StridedSlice:
            masks: dict[str, Attribute] = {mask: getattr(spec, mask) for mask in MASKS}
            return NativeOp("STRIDED_SLICE", [x, *map(_int32, request.operands[1:])], masks)
        case Gather(axis=int(axis)) if request.facts[1].dtype in (DType.INT32, DType.INT64):
            return NativeOp(
                "GATHER", request.operands, {"axis": axis, "batch_dims": spec.batch_dims}
            )
        case Where() if type(spec) is Where and result.dtype in (*_NUMBERS, DType.BOOL):
            return NativeOp("SELECT_V2", request.operands)
        case Cast() if request.x.dtype in _CAST_TYPES and result.dtype in _CAST_TYPES:
            return NativeOp("CAST", [x])
        case ShapeOf(start=0, end=None):
            return NativeOp("SHAPE", [x], {"out_type": result.dtype.name})
        case Reduce() if request.ints(1) and (op := _OP_OF_REDUCTION.get(spec.function)):
            return NativeOp(op, [x, setting], {"keep_dims": spec.keep_dims})
    return None


def _along_axes(request: Request) -> NativeOp | None:
    spec, x, setting = request.spec, request.operands[0], _int32(request.operand(1))
    is_float = request.x.dtype is DType.FLOAT32
    match spec:
        case ExactSoftmax(axis=-1, is_log=False) if is_float:
            return NativeOp("SOFTMAX", [x], {"beta": float(spec.beta)})
        case ExactSoftmax(axis=-1, is_log=True, beta=1) if is_float:
            return NativeOp("LOG_SOFTMAX", [x])
        case ExactArgReduce(takes_last=False):
            attributes = {"output_type": request.results[0].dtype.name}
            return NativeOp(f"ARG_{spec.function.upper()}", [x, setting], attributes)
        case CumulativeSum():
            flags = {"exclusive": spec.exclusive, "reverse": spec.reverse}
            return NativeOp("CUMSUM", [x, setting], flags)
        case ExactBlocks(channels_last=True, by_channel=False):
            op = "SPACE_TO_DEPTH" if spec.to_depth else "DEPTH_TO_SPACE"
            return NativeOp(op, [x], {"block_size": spec.size})
        case ExactResize(Resize(mode, (1, 2))) if (mode, spec.coordinates) in _RESIZE_OPTIONS:
            rounding, flagged = _RESIZE_OPTIONS[mode, spec.coordinates]
            if is_float and rounding in (None, spec.rounding) and request.operand(2) is not None:
                return NativeOp(_OP_OF_RESIZING[mode], [x, _int32(request.operands[2])], flagged)
    return None


def _int32(operand: Operand) -> Operand:
    is_integers = isinstance(operand, np.ndarray) and operand.dtype.kind in "iu"
    return np.asarray(operand, np.int32) if is_integers else operand


def _convolution(spec: Conv, request: Request, fused: dict[str, Attribute]) -> NativeOp | None:
    op = {Filter.OHWI: "CONV_2D", Filter.IHWO: "DEPTHWISE_CONV_2D"}.get(spec.filter)
    x, weights, window = request.x, request.facts[1], spec.window
    padding = padding_name(window, x, spec.filter.split(weights.dims(4))[2])
    if op is None or padding is None or not window.channels_last or spec.multiplies:
        return None
    channels, inputs = request.results[0].dim(-1), x.dim(-1)
    if weights.dtype is not DType.FLOAT32 or not isinstance(channels, int):
        return None
    attributes: dict[str, Attribute] = {"padding": padding, **_strides(window), **fused}
    for axis, gap in zip("hw", window.dilations or (1, 1), strict=True):
        attributes[f"dilation_{axis}_factor"] = gap
    if spec.filter is Filter.IHWO and isinstance(inputs, int):
        attributes["depth_multiplier"] = channels // inputs
    bias = request.operand(2)  # which the kernels need
    return NativeOp(
        op,
        [*request.operands[:2], np.zeros(channels, np.float32) if bias is None else bias],
        attributes,
    )


def _transposed_convolution(
    spec: ConvTranspose, request: Request, fused: dict[str, Attribute]
) -> NativeOp | None:
    """The kernel works out its padding from the result's shape, which must be given whole."""
    window, shape = spec.window, request.ints(3) or ()
    is_plain = spec.filter is Filter.OHWI and spec.groups == 1 and set(window.dilations) <= {1}
    is_named = window.same != "lower" and not any(map(any, window.pads))
    if not (is_plain and is_named and window.channels_last and len(shape) == 4):
        return None
    x, weights, bias, _ = request.operands
    attributes = {"padding": "SAME" if window.same else "VALID", **_strides(window), **fused}
    biases = [] if bias is None else [bias]
    return NativeOp("TRANSPOSE_CONV", [np.array(shape, np.int32), weights, x, *biases], attributes)


def _pool(spec: ExactPool, request: Request, fused: dict[str, Attribute]) -> NativeOp | None:
    """An average leaves the padding out."""
    kernel, window = spec.pool.kernel or (), spec.pool.window
    if len(kernel) != 2 or not window.channels_last or window.ceil or set(window.dilations) - {1}:
        return None
    padding = padding_name(window, request.x, kernel)
    if padding is None or (spec.counts_padding and padding == "SAME"):
        return None
    sizes: dict[str, Attribute] = {"filter_height": kernel[0], "filter_width": kernel[1]}
    attributes = {"padding": padding, **sizes, **_strides(window), **fused}
    return NativeOp(f"{spec.pool.function.upper()}_POOL_2D", request.operands[:1], attributes)


def _strides(window: Window) -> dict[str, Attribute]:
    return dict(zip(("stride_h", "stride_w"), window.strides or (1, 1), strict=True))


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
