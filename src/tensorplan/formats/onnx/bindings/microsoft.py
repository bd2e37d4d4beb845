"""ONNX Runtime's fused and quantized ops, as its ContribOperators.md defines them."""

from dataclasses import replace

from tensorplan.formats.binding import Native, like
from tensorplan.formats.onnx.bindings.layers import gemm, recurrent, window
from tensorplan.formats.onnx.bindings.registry import contrib
from tensorplan.ir import DType, Op
from tensorplan.ops import composites
from tensorplan.ops.attention import Attention, ProjectedAttention
from tensorplan.ops.conv import Conv, Filter
from tensorplan.ops.elementwise import Elementwise, Pointwise
from tensorplan.ops.functions import weight
from tensorplan.ops.matmul import MatMul, PackedMatMul
from tensorplan.ops.movement import Concat
from tensorplan.ops.norm import SOFTMAX_WEIGHT, EmbedLayerNorm, GroupNorm, SkipLayerNorm, Softmax
from tensorplan.ops.pool import Pool

_ACTIVATIONS = {
    "Clip": "clip",
    "HardSigmoid": "hard_sigmoid",
    "LeakyRelu": "leaky_relu",
    "Relu": "relu",
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
}

contrib.fixed(
    BiasAdd=Elementwise("add"),
    BiasGelu=Elementwise("bias_gelu"),
    BiasSoftmax=Pointwise(SOFTMAX_WEIGHT + 1),
    DynamicQuantizeMatMul=MatMul(wiring=(0, 1, 4)),
    EmbedLayerNormalization=EmbedLayerNorm(wiring=(0, 2, 4)),
    FastGelu=Pointwise(weight("gelu_tanh")),
    Gelu=Elementwise("gelu"),
    MatMulIntegerToFloat=MatMul(wiring=(0, 1, 6, 2)),
    QLinearAdd=Elementwise("quantized_binary", wiring=(0, 3)),
    QLinearMul=Elementwise("quantized_binary", wiring=(0, 3)),
    QLinearLeakyRelu=Pointwise(),  # these two look each byte up in a table
    QLinearSigmoid=Pointwise(),
    QLinearSoftmax=Softmax(),
    QuickGelu=Elementwise("swish"),
    RotaryEmbedding=composites.ROTARY_EMBEDDING,
    SkipLayerNormalization=SkipLayerNorm(),
    SkipSimplifiedLayerNormalization=SkipLayerNorm(centers=False),
)
contrib("DynamicQuantizeLSTM")(recurrent)


def _activation(node: Native) -> str | None:
    return _ACTIVATIONS.get(node.text("activation", ""))


@contrib("FusedConv")
def fused_conv(node: Native) -> Op:
    groups = node.integer("group", 1)
    return Conv(window(node), groups=groups, wiring=(0, 1, 2), activation=_activation(node))


@contrib("NhwcConv")
def channels_last_conv(node: Native) -> Op:
    return Conv(replace(window(node), channels_last=True), Filter.OHWI, node.integer("group", 1))


@contrib("QLinearConv")
def quantized_conv(node: Native) -> Op:
    return Conv(window(node), groups=node.integer("group", 1), wiring=(0, 3, 8, 7))


@contrib("FusedGemm", "FusedMatMul", "TransposeMatMul")
def fused_matmul(node: Native) -> Op | None:
    if node.flag("transBatchA") or node.flag("transBatchB"):
        return None
    return replace(gemm(node), activation=_activation(node))


@contrib("QGemm")
def quantized_gemm(node: Native) -> Op:
    result = 8 if node.inputs > 8 else like(DType.FLOAT32)
    return MatMul(node.flag("transA"), node.flag("transB"), wiring=(0, 3, 6, result))


@contrib("MatMulNBits", "MatMulBnb4")
def packed_matmul(node: Native) -> Op:
    return PackedMatMul(node.integer("K"), node.integer("N"), node.integer("bits", 4))


@contrib("QLinearAveragePool", "QLinearGlobalAveragePool")
def quantized_pool(node: Native) -> Op:
    return Pool("average", node.integers("kernel_shape") or None, window(node))


@contrib("QLinearConcat")
def quantized_concat(node: Native) -> Op:
    return Concat(node.integer("axis"), wiring=tuple(range(2, node.inputs, 3)))


@contrib("GroupNorm")
def group_norm(node: Native) -> Op:
    return GroupNorm(
        node.integer("groups"), activation="swish" if node.flag("activation") else None
    )


@contrib("Attention", "QAttention")
def projected_attention(node: Native) -> Op:
    return ProjectedAttention(
        node.integer("num_heads"),
        node.integers("qkv_hidden_sizes"),
        node.flag("past_present_share_buffer"),
        wiring=(0, 1, 4) if node.op == "Attention" else (0, 1, 8, 2),
    )


@contrib("MultiHeadAttention")
def multi_head_attention(node: Native) -> Op:
    return Attention(node.integer("num_heads"), wiring=(0, 1, 2, 6))


@contrib("GroupQueryAttention")
def group_query_attention(node: Native) -> Op:
    heads = node.integer("num_heads"), node.integer("kv_num_heads")
    return Attention(*heads, wiring=(0, 1, 2, 3, 6))
