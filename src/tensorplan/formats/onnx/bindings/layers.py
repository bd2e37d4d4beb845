"""The layers of a network: products, windows, norms, attention and recurrence."""

from dataclasses import replace
from typing import Literal

from tensorplan.errors import ModelError
from tensorplan.formats.binding import Native, like
from tensorplan.formats.onnx.bindings.registry import dtype_attribute, standard
from tensorplan.ir import DType, Fact, Op, Wiring
from tensorplan.ops import composites
from tensorplan.ops.attention import Attention, LinearAttention, RotaryEmbedding
from tensorplan.ops.conv import CausalConv, Conv, ConvTranspose, Filter
from tensorplan.ops.einsum import Einsum
from tensorplan.ops.elementwise import Pointwise
from tensorplan.ops.functions import weight
from tensorplan.ops.images import Regions
from tensorplan.ops.losses import LabelLoss
from tensorplan.ops.matmul import GroupedMatMul, MatMul
from tensorplan.ops.norm import BatchNorm, GroupNorm, LayerNorm, Softmax
from tensorplan.ops.pool import Pool
from tensorplan.ops.recurrent import Recurrent
from tensorplan.ops.resize import Resize
from tensorplan.ops.signal import PairedFourier, ShortTimeFourier
from tensorplan.ops.window import Window

_SAME: dict[str, Literal["upper", "lower"]] = {"SAME_UPPER": "upper", "SAME_LOWER": "lower"}
_POOLS = {"MaxPool": "max", "AveragePool": "average", "LpPool": "norm"}
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_CONV_WIRING: dict[str, Wiring | None] = {
    "Conv": None,
    "ConvInteger": (0, 1, None, like(DType.INT32)),
    "QLinearConv": (0, 3, 8, 7),
    "DeformConv": (0, 1, 3),
}

standard.fixed(
    InstanceNormalization=GroupNorm(),
    LpNormalization=composites.L2_NORMALIZE,
    MatMul=MatMul(),
    MatMulInteger=MatMul(wiring=(0, 1, None, like(DType.INT32)), is_stand_in=True),
    MeanVarianceNormalization=Pointwise(weight("add", "sub", "square", "add", "mul")),
    QLinearMatMul=MatMul(wiring=(0, 3, None, 7), is_stand_in=True),
    RotaryEmbedding=RotaryEmbedding(),
    **{f"Global{op}": Pool(function) for op, function in _POOLS.items()},
)


def window(node: Native) -> Window:
    auto_pad = node.text("auto_pad", "NOTSET")
    pads = () if auto_pad in (*_SAME, "VALID") else node.integers("pads")
    if len(pads) % 2:
        raise ModelError("attribute 'pads' must have two entries for each spatial axis")
    return Window(
        strides=node.integers("strides"),
        dilations=node.integers("dilations"),
        pads=tuple(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True)),
        same=_SAME.get(auto_pad),
        ceil=node.flag("ceil_mode"),
        channels_last=node.flag("channels_last"),
    )


@standard("Gemm")
def gemm(node: Native) -> MatMul:
    scaled = (node.number("alpha", 1.0), node.number("beta", 1.0)) != (1, 1)
    return MatMul(node.flag("transA"), node.flag("transB"), scaled=scaled, is_stand_in=scaled)


@standard("GroupedMatMul")
def grouped_matmul(node: Native) -> Op:
    return GroupedMatMul(node.flag("transB"))


@standard("Einsum")
def einsum(node: Native) -> Op:
    return Einsum(node.text("equation"))


@standard(*_CONV_WIRING)
def conv(node: Native) -> Op:
    spec = Conv(window(node), groups=node.integer("group", 1), wiring=_CONV_WIRING[node.op])
    return spec if node.op == "Conv" else spec.as_stand_in()


@standard("ConvTranspose")
def conv_transpose(node: Native) -> Op:
    return ConvTranspose(
        window(node),
        Filter.IOHW,
        node.integer("group", 1),
        node.integers("output_padding"),
        wiring=(0, 1, 2, node.setting("output_shape") if node.integers("output_shape") else None),
    )


@standard(*_POOLS)
def pool(node: Native) -> Op:
    return Pool(
        _POOLS[node.op], node.integers("kernel_shape"), replace(window(node), truncates=True)
    )


@standard("Resize", "Upsample")
def resize(node: Native) -> Op:
    wiring: Wiring = (0, 2, 3) if node.op == "Resize" and node.version >= 11 else (0, 1)
    if node.has("scales"):
        wiring = (0, Fact.vector(node.many("scales", float), DType.FLOAT32))
    return Resize(
        node.text("mode", "nearest").replace("bilinear", "linear"),
        node.integers("axes") or None,
        node.text("keep_aspect_ratio_policy", "stretch"),
        wiring=wiring,
    )


@standard("Softmax", "LogSoftmax")
def softmax(node: Native) -> Op:
    return Softmax(node.integer("axis", -1 if node.version >= 13 else 1))


@standard("Hardmax")
def hardmax(node: Native) -> Op:
    return Pointwise(weight("max", "equal"))


@standard("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def layer_norm(node: Native) -> Op:
    statistics = dtype_attribute(node, "stash_type", DType.FLOAT32)
    centers, epsilon = node.op == "LayerNormalization", node.number("epsilon", 1e-5)
    return LayerNorm(node.integer("axis", -1), centers, statistics, epsilon)


@standard("GroupNormalization")
def group_norm(node: Native) -> Op:
    return GroupNorm(node.integer("num_groups"))


@standard("BatchNormalization")
def batch_norm(node: Native) -> Op:
    training = node.flag("training_mode") if node.version >= 14 else node.outputs > 1
    is_by_element = not node.flag("spatial", True)
    return BatchNorm(training, epsilon=node.number("epsilon", 1e-5), is_stand_in=is_by_element)


@standard("LRN")
def local_response_norm(node: Native) -> Op:
    return composites.local_response_norm(node.integer("size"))


@standard("Attention")
def attention(node: Native) -> Op:
    heads = node.integer("q_num_heads", 0), node.integer("kv_num_heads", 0)
    return Attention(*heads, wiring=(0, 1, 2, 4, 5))


@standard(*_GATES)
def recurrent(node: Native) -> Op:
    return Recurrent(
        _GATES.get(node.op, _GATES["LSTM"]),
        node.integer("hidden_size") if node.has("hidden_size") else None,
        directions=2 if node.text("direction", "forward") == "bidirectional" else 1,
        batch_first=node.flag("layout"),
        optional_states=(5, 6),
        wiring=(0, 2),
    )


@standard("LinearAttention")
def linear_attention(node: Native) -> Op:
    heads = node.integer("q_num_heads"), node.integer("kv_num_heads")
    corrects = "delta" in node.text("update_rule", "gated_delta")
    return LinearAttention(*heads, node.integer("v_num_heads", 0), corrects)


@standard("CausalConvWithState")
def causal_conv(node: Native) -> Op:
    return CausalConv(node.integer("dilation", 1))


@standard("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def loss(node: Native) -> Op:
    return LabelLoss(node.text("reduction", "mean") != "none", node.op.startswith("Softmax"))


@standard("DFT")
def fourier(node: Native) -> Op:
    axis = Fact.scalar(node.integer("axis", 1)) if node.version < 20 else 2
    return PairedFourier(node.flag("inverse"), node.flag("onesided"), wiring=(0, 1, axis))


@standard("STFT")
def short_time_fourier(node: Native) -> Op:
    return ShortTimeFourier(node.flag("onesided", True))


@standard("MaxRoiPool")
def region_pool(node: Native) -> Op:
    return Regions(1, wiring=(0, 1, node.setting("pooled_shape")))
