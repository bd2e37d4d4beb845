"""ONNX Runtime's common fused and quantized ops, as specs that leave nothing out."""

from dataclasses import replace
from typing import TypeVar

from tensorplan.formats.binding import Native
from tensorplan.ir import Op
from tensorplan.ops import exact
from tensorplan.ops.attention import Attention, ProjectedAttention
from tensorplan.ops.conv import Conv
from tensorplan.ops.elementwise import Elementwise
from tensorplan.ops.matmul import MatMul
from tensorplan.ops.movement import Concat
from tensorplan.ops.norm import SkipLayerNorm
from tensorplan.ops.pool import Pool

_S = TypeVar("_S", bound=Op)
SCALED_PAIR = (0, 1, 2), (3, 4, 5)
_WITHOUT_PARAMETERS = ("", "Relu", "Sigmoid", "Tanh")


def plain(spec: _S) -> _S:
    """For operands that are given in the family's own order."""
    return replace(spec, wiring=None, is_stand_in=False)


def of_microsoft(node: Native, spec: Op) -> Op | None:
    if node.op.startswith("Fused") and node.text("activation", "") not in _WITHOUT_PARAMETERS:
        return None
    return _fused(node, spec) or _quantized(node, spec)


def _fused(node: Native, spec: Op) -> Op | None:
    inputs = node.node.inputs
    match spec, node.op:
        case _, "Gelu" | "BiasGelu":
            return exact.Biased("gelu")
        case _, "FastGelu":
            return exact.Biased("gelu_tanh")
        case _, "QuickGelu":
            return Elementwise("swish", (node.number("alpha", 1.702),))
        case Conv(), "FusedConv" if not any(inputs[3:]):
            return plain(spec)
        case MatMul(), "FusedGemm" | "FusedMatMul":
            alpha, beta = node.number("alpha", 1.0), node.number("beta", 1.0)
            return exact.ScaledMatMul(spec, alpha, beta, activation=spec.activation)
        case SkipLayerNorm(centers), _:
            wiring = None if centers else (0, 1, 2, None, 3)
            return exact.ExactSkipLayerNorm(node.number("epsilon", 1e-12), centers, wiring=wiring)
        case _, "EmbedLayerNormalization":
            return exact.ExactEmbedLayerNorm(node.number("epsilon", 1e-12))
        case ProjectedAttention(heads, sizes), "Attention" if not any(inputs[4:5] + inputs[6:]):
            found = _attention(node, heads)
            return found and replace(found, hidden_sizes=sizes, wiring=(0, 0, 0, 2, 3, 5, 1))
        case Attention(heads), "MultiHeadAttention" if not any(inputs[6:]):
            return _attention(node, heads)
    return None


def _attention(node: Native, heads: int) -> exact.PaddedAttention | None:
    if node.flag("unidirectional") or node.flag("do_rotary"):
        return None
    scale, padding_score = node.number("scale", 0.0), node.number("mask_filter_value", -10000.0)
    return exact.PaddedAttention(heads, scale or None, padding_score)


def _quantized(node: Native, spec: Op) -> Op | None:
    def unary(inner: Op) -> Op:
        return exact.OnCodes(inner, SCALED_PAIR[:1], result=(3, 4))

    match spec, node.op:
        case _, "QLinearAdd" | "QLinearMul":
            return exact.OnCodes(Elementwise(node.op[7:].lower()), SCALED_PAIR, result=(6, 7))
        case _, "QLinearSigmoid":
            return unary(Elementwise("sigmoid"))
        case _, "QLinearLeakyRelu":
            return unary(Elementwise("leaky_relu", (node.number("alpha", 0.01),)))
        case Pool(), "QLinearAveragePool" | "QLinearGlobalAveragePool" if not node.flag(
            "ceil_mode"
        ):
            return unary(exact.ExactPool(plain(spec), node.flag("count_include_pad")))
        case Concat(), "QLinearConcat":
            codings = tuple((at, at + 1, at + 2) for at in range(2, node.inputs, 3))
            return exact.OnCodes(plain(spec), codings, result=(0, 1))
        case MatMul(), "QGemm" if node.number("alpha", 1.0) == 1:
            result = (7, 8) if any(node.node.inputs[7:]) else None
            return exact.OnCodes(plain(spec), SCALED_PAIR, result, bias=6)
        case _, "MatMulIntegerToFloat":
            return exact.OnCodes(MatMul(), ((0, 2, 4), (1, 3, 5)), bias=6)
        case _, "DynamicQuantizeMatMul":
            return exact.OnCodes(
                MatMul(), ((0, None, None), (1, 2, 3)), bias=4, quantizes_first=True
            )
    return None
