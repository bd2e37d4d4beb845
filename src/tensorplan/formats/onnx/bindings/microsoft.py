"""ONNX Runtime's fused and quantized ops, as its ContribOperators.md defines them."""

from dataclasses import replace

from tensorplan.formats.binding import Native, like
from tensorplan.formats.onnx.bindings import layers
from tensorplan.formats.onnx.bindings.layers import gemm, recurrent, window
from tensorplan.formats.onnx.bindings.registry import contrib, dtype_attribute
from tensorplan.ir import DType, Op
from tensorplan.ops.attention import Attention, ProjectedAttention, RaggedAttention, RotaryEmbedding
from tensorplan.ops.conv import Conv, Filter
from tensorplan.ops.elementwise import Elementwise, GatedHalves, Pointwise, Where
from tensorplan.ops.experts import MixtureOfExperts
from tensorplan.ops.functions import weight
from tensorplan.ops.images import Regions
from tensorplan.ops.indexing import Gather, GatherNd
from tensorplan.ops.matmul import Distances, MatMul, PackedMatMul
from tensorplan.ops.movement import Concat, Triangle
from tensorplan.ops.norm import SOFTMAX_WEIGHT, EmbedLayerNorm, GroupNorm, SkipLayerNorm, Softmax
from tensorplan.ops.pool import Pool
from tensorplan.ops.quantize import BlockQuantizedLookup
from tensorplan.ops.reduce import Reduce
from tensorplan.ops.views import Unsqueeze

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
    RotaryEmbedding=RotaryEmbedding(wiring=(0, 2, 3, 1)),
    MRotaryEmbedding=RotaryEmbedding(wiring=(0, 2, 3, 1)),
    BiasSplitGelu=GatedHalves(weight("add", "add", "gelu", "mul")),
    CDist=Distances(),
    CropAndResize=Regions(15, wiring=(0, 1, 3)),  # four taps, and their weights
    ExpandDims=Unsqueeze(),
    GatedAdd=Pointwise(weight("mul", "add")),
    GatedRMSNorm=Pointwise(weight("square", "add", "mul", "mul", "swish", "mul")),
    GatherND=GatherNd(),
    GemmFastGelu=MatMul(activation="gelu_tanh"),
    MatMulInteger16=MatMul(wiring=(0, 1, None, like(DType.INT32))),
    QEmbedLayerNormalization=EmbedLayerNorm(wiring=(0, 2, 4, 8)),
    QLinearWhere=Where(wiring=(0, 1, 4)),
    ScaledSiLU=Pointwise(weight("mul", "swish")),
    TorchEmbedding=Gather(wiring=(0, 1)),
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


@contrib("NhwcConv", "NhwcFusedConv")
def channels_last_conv(node: Native) -> Op:
    layout, groups = replace(window(node), channels_last=True), node.integer("group", 1)
    return Conv(layout, Filter.OHWI, groups, wiring=(0, 1, 2), activation=_activation(node))


@contrib("NhwcMaxPool")
def channels_last_pool(node: Native) -> Op:
    return Pool("max", node.integers("kernel_shape"), replace(window(node), channels_last=True))


@contrib("QLinearConv")
def quantized_conv(node: Native) -> Op:
    return Conv(window(node), groups=node.integer("group", 1), wiring=(0, 3, 8, 7))


@contrib("FusedGemm", "FusedMatMul", "FusedMatMulActivation", "TransposeMatMul")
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


@contrib("GroupNorm", "SkipGroupNorm")
def group_norm(node: Native) -> Op:
    return GroupNorm(
        node.integer("groups"), activation="swish" if node.flag("activation") else None
    )


@contrib("Attention", "DecoderMaskedSelfAttention", "QAttention")
def projected_attention(node: Native) -> Op:
    return ProjectedAttention(
        node.integer("num_heads"),
        node.integers("qkv_hidden_sizes"),
        node.flag("past_present_share_buffer"),
        wiring=(0, 1, 8, 2) if node.op == "QAttention" else (0, 1, 4),
    )


@contrib("MultiHeadAttention")
def multi_head_attention(node: Native) -> Op:
    return Attention(node.integer("num_heads"), wiring=(0, 1, 2, 6, 7, None, 8))


@contrib("DecoderMaskedMultiHeadAttention")
def decoder_attention(node: Native) -> Op:
    return Attention(node.integer("num_heads"), wiring=(0, 1, 2, 5, 6, None, 7))


@contrib("GroupQueryAttention", "SparseAttention")
def group_query_attention(node: Native) -> Op:
    total, table = (6, 7) if node.op == "GroupQueryAttention" else (7, 9)
    return Attention(
        node.integer("num_heads"),
        node.integer("kv_num_heads"),
        window=max(node.integer("local_window_size", -1), 0),
        evicts=node.flag("sliding_window_cache"),
        wiring=(0, 1, 2, 3, 4, total, None, table if node.flag("do_rotary") else None),
    )


@contrib("PackedMultiHeadAttention", "PagedAttention")
def ragged_attention(node: Native) -> Op:
    wiring = (0, 1, 3, 4) if node.op == "PagedAttention" else (0, 1)
    return RaggedAttention(
        node.integer("num_heads"), node.integer("kv_num_heads", 0), wiring=wiring
    )


@contrib("LinearAttention")
def linear_attention(node: Native) -> Op | None:
    return None if node.integer("state_window", 0) else layers.linear_attention(node)


@contrib("CausalConvWithState")
def causal_conv(node: Native) -> Op | None:
    is_plain = node.node.attributes.keys() <= {"activation", "dilation", "ndim"}
    return layers.causal_conv(node) if is_plain and node.integer("ndim", 1) == 1 else None


@contrib("MoE")
def experts(node: Native) -> Op:
    return MixtureOfExperts(node.integer("k", 1), wiring=(0, 1, 2, 4, 6))


@contrib("QMoE")
def quantized_experts(node: Native) -> Op:
    bits = node.integer("expert_weight_bits", 4)
    return MixtureOfExperts(node.integer("k", 1), bits, wiring=(0, 1, 2, 5, 8))


@contrib("GatherBlockQuantized")
def block_quantized_gather(node: Native) -> Op:
    axes = node.integer("gather_axis", 0), node.integer("quantize_axis", 1)
    return BlockQuantizedLookup(*axes, max(8 // max(node.integer("bits", 4), 1), 1))


@contrib("GemmFloat8")
def float8_gemm(node: Native) -> Op:
    result = like(dtype_attribute(node, "dtype", DType.FLOAT32))
    return MatMul(node.flag("transA"), node.flag("transB"), wiring=(0, 1, 2, result))


@contrib("QLinearReduceMean")
def quantized_mean(node: Native) -> Op:
    return Reduce("mean", node.flag("keepdims"), wiring=(0, node.setting("axes")))


@contrib("Trilu")
def triangle(node: Native) -> Op:
    return Triangle(node.flag("upper", True))
