"""Nodes as specs that leave nothing out, from which code can be generated."""

from dataclasses import replace

from tensorplan.formats.binding import Native
from tensorplan.formats.onnx.bindings.registry import dtype_attribute
from tensorplan.formats.onnx.dialect import Onnx
from tensorplan.formats.onnx.domains import MICROSOFT
from tensorplan.formats.onnx.exact_microsoft import SCALED_PAIR, of_microsoft, plain
from tensorplan.ir import Dialect, DType, Node, Op
from tensorplan.ops import exact
from tensorplan.ops.attention import Attention, RotaryEmbedding
from tensorplan.ops.conv import Conv
from tensorplan.ops.einsum import Einsum
from tensorplan.ops.elementwise import Cast, Elementwise
from tensorplan.ops.indexing import Scatter
from tensorplan.ops.matmul import MatMul
from tensorplan.ops.movement import Blocks
from tensorplan.ops.norm import GroupNorm, Softmax
from tensorplan.ops.pool import Pool
from tensorplan.ops.quantize import Dequantize, DynamicQuantize, Quantize
from tensorplan.ops.recurrent import Recurrent
from tensorplan.ops.reduce import ArgReduce
from tensorplan.ops.resize import Resize
from tensorplan.ops.selection import TopK
from tensorplan.ops.views import Identity

_UNSCALED = (0, None, 2), (1, None, 3)
_SELU = 1.67326319217681884765625, 1.05070102214813232421875
_RECURRENT_SETTINGS = {"hidden_size", "direction", "layout", "linear_before_reset", "input_forget"}


def exact_spec(node: Node, dialect: Dialect) -> Op | None:
    """None if no family says all that the node computes.

    Where a format keeps scales on its tensors, the spec is of the real numbers that they stand for.
    """
    found, spec = None, node.spec
    if isinstance(dialect, Onnx) and not node.domain:
        found = _of_onnx(Native(node, dialect.opsets.get("", 1)), spec)
    elif isinstance(dialect, Onnx) and node.domain == MICROSOFT:
        found = of_microsoft(Native(node), spec)
    elif dialect.name == "tflite":
        tensors = filter(None, (*node.inputs, *node.outputs))
        if any(tensor.quantization for tensor in tensors):  # on real numbers, the spec is exact
            spec = replace(spec, is_stand_in=False)
        found = _of_tflite(Native(node), spec)
    return found or (spec if spec.is_exact else None)


def _of_onnx(node: Native, spec: Op) -> Op | None:
    match spec, node.op:
        case Softmax(axis), op:
            return exact.ExactSoftmax(axis, node.version < 13, op == "LogSoftmax")
        case Pool(function="max" | "average"), _:
            return exact.ExactPool(spec, node.flag("count_include_pad"))
        case Resize(aspect="stretch"), _ if not (
            node.flag("antialias") or node.flag("exclude_outside")
        ):
            is_old = node.op == "Upsample" or node.version < 11
            coordinates = node.text("coordinate_transformation_mode", "half_pixel")
            rounding = node.text("nearest_mode", "round_prefer_floor")
            settings = ("asymmetric", "simple") if is_old else (coordinates, rounding)
            coefficient = node.number("cubic_coeff_a", -0.75)
            return exact.ExactResize(spec, *settings, coefficient, wiring=spec.wiring)
        case GroupNorm(groups), op if op == "InstanceNormalization" or node.version >= 21:
            return exact.ExactGroupNorm(groups, node.number("epsilon", 1e-5))
        case ArgReduce(), op:
            takes_last = node.flag("select_last_index")
            return exact.ExactArgReduce(op[3:].lower(), takes_last, wiring=spec.wiring)
        case Blocks(size, to_depth), _:
            return exact.ExactBlocks(size, to_depth, False, node.text("mode", "DCR") == "CRD")
        case Recurrent(), _ if node.node.attributes.keys() <= _RECURRENT_SETTINGS:
            if node.flag("input_forget") or any(node.node.inputs[7:]):
                return None
            is_reversed = node.text("direction", "forward") == "reverse"
            return exact.ExactRecurrent(spec, is_reversed, node.flag("linear_before_reset"))
        case MatMul(scaled=True), "Gemm":
            return exact.ScaledMatMul(spec, node.number("alpha", 1.0), node.number("beta", 1.0))
        case MatMul(), "MatMulInteger":
            return exact.OnCodes(MatMul(), _UNSCALED)
        case MatMul(), "QLinearMatMul":
            return exact.OnCodes(MatMul(), SCALED_PAIR, result=(6, 7))
        case Conv(), "ConvInteger":
            return exact.OnCodes(plain(spec), _UNSCALED)
        case Conv(), "QLinearConv":
            return exact.OnCodes(plain(spec), SCALED_PAIR, result=(6, 7), bias=8)
        case Einsum(), _:
            return spec
        case TopK(axis), _:
            return exact.ExactTopK(axis, "max" if node.flag("largest", True) else "min")
        case Scatter(), op if node.text("reduction", "none") == "none":
            return exact.ExactScatter(None if op == "ScatterND" else node.integer("axis", 0))
        case _, "LpNormalization" if (order := node.integer("p", 2)) in (1, 2):
            return exact.ExactNormalize(node.integer("axis", -1), order)
        case Attention(heads, kv_heads), _ if _is_plain_attention(node):
            scale = node.number("scale") if node.has("scale") else None
            is_causal, softcap = node.flag("is_causal"), node.number("softcap", 0.0)
            return exact.ExactAttention(heads, kv_heads, scale, is_causal, softcap)
        case RotaryEmbedding(), _:
            sizes = node.integer("num_heads", 0), node.integer("rotary_embedding_dim", 0)
            return exact.ExactRotary(*sizes, node.flag("interleaved"))
        case Quantize() | Dequantize(), _ if not node.integer("block_size", 0):
            return exact.LinearQuantize(node.integer("axis", 1), isinstance(spec, Dequantize))
        case DynamicQuantize(), _:
            return spec
        case Elementwise(), "Elu":
            return Elementwise("elu", (node.number("alpha", 1.0), 1))
        case Elementwise(), "Selu":
            return Elementwise(
                "elu", (node.number("alpha", _SELU[0]), node.number("gamma", _SELU[1]))
            )
    return None


def _is_plain_attention(node: Native) -> bool:
    has_window = max(node.integer(f"{side}_window_size", -1) for side in ("left", "right")) >= 0
    is_float32 = dtype_attribute(node, "softmax_precision", DType.FLOAT32) is DType.FLOAT32
    return is_float32 and not (has_window or any(node.node.inputs[6:]))


def _of_tflite(node: Native, spec: Op) -> Op | None:
    match spec:
        case Softmax(axis):
            is_log = node.op == "LOG_SOFTMAX"
            return exact.ExactSoftmax(
                axis, False, is_log, 1 if is_log else node.number("beta", 0.0)
            )
        case Pool(function="max" | "average"):
            return exact.ExactPool(spec, activation=spec.activation)
        case Resize(mode):
            aligns, centres = node.flag("align_corners"), node.flag("half_pixel_centers")
            centred = "half_pixel" if mode == "linear" else "tf_half_pixel_for_nn"
            coordinates = "align_corners" if aligns else centred if centres else "asymmetric"
            rounding = "round_prefer_ceil" if aligns else "floor"
            found = exact.ExactResize(spec, coordinates, rounding, wiring=spec.wiring)
            return None if aligns and centres else found
        case ArgReduce():
            return exact.ExactArgReduce(node.op[4:].lower())
        case Blocks(size, to_depth):
            return exact.ExactBlocks(size, to_depth, True)
        case Elementwise("quantized_binary"):
            return replace(spec, function=node.op.lower())
        case Cast() if node.op == "DEQUANTIZE":
            return replace(spec, is_stand_in=False)
        case Quantize() | Dequantize():
            return Identity()
    return None
