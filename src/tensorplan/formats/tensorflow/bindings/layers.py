"""The layers of a network: products, windows and norms."""

from tensorplan.formats.binding import Native, like
from tensorplan.formats.tensorflow.bindings.elementwise import FUNCTION_OF
from tensorplan.formats.tensorflow.bindings.registry import (
    channel_axis,
    dtype,
    is_packed,
    pool_kernel,
    spatial,
    standard,
    window,
)
from tensorplan.ir import DType, Op
from tensorplan.ops import composites
from tensorplan.ops.conv import Conv, ConvTranspose, Filter, ScaledConv
from tensorplan.ops.einsum import Einsum
from tensorplan.ops.matmul import MatMul, SparseMatMul
from tensorplan.ops.norm import BatchNorm, Softmax
from tensorplan.ops.pool import Pool, PoolByOperands
from tensorplan.ops.rearranging import Patches

_FUSED_ACTIVATIONS = {
    **{op: FUNCTION_OF[op] for op in ("Elu", "Relu", "Relu6", "Sigmoid", "Tanh")},
    "GeluApproximate": "gelu_tanh",
    "GeluExact": "gelu",
    "LeakyRelu": "leaky_relu",
}

standard.fixed(LogSoftmax=Softmax(), Softmax=Softmax())


@standard("MatMul")
def matmul(node: Native) -> Op:
    return MatMul(node.flag("transpose_a"), node.flag("transpose_b"), vectors=False)


@standard("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(node: Native) -> Op | None:
    adjoints, result = (node.flag("adj_x"), node.flag("adj_y")), dtype(node, "Tout")
    if any(adjoints) and dtype(node, "T").startswith("complex"):
        return MatMul(*adjoints, vectors=False, scaled=True)  # the operands are conjugated too
    wiring = None if result is dtype(node, "Ta") else (0, 1, None, like(result))
    return MatMul(*adjoints, vectors=False, wiring=wiring)


@standard("SparseTensorDenseMatMul")
def sparse_matmul(node: Native) -> Op:
    return SparseMatMul(node.flag("adjoint_a"), node.flag("adjoint_b"))


@standard("Einsum", "XlaEinsum")
def einsum(node: Native) -> Op:
    return Einsum(node.text("equation"))


@standard("Conv2D", "Conv3D", "DepthwiseConv2dNative")
def conv(node: Native) -> Op:
    """No attribute gives the number of groups. The channels of the input and of the filter do."""
    return Conv(window(node), Filter.HWIO, None, multiplies=node.op.startswith("Depthwise"))


@standard("Conv")
def conv_of_any_rank(node: Native) -> Op | None:
    return conv(node) if node.integer("batch_dims", 1) == 1 else None


@standard("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput")
def conv_transpose(node: Native) -> Op:
    is_depthwise = node.op.startswith("Depthwise")
    return ConvTranspose(
        window(node), Filter.HWOI, None, multiplies=is_depthwise, wiring=(2, 1, None, 0)
    )


@standard("FusedConv2DBiasActivation")
def scaled_conv(node: Native) -> Op:
    if is_packed(node):
        return ScaledConv(None)
    layout = Filter.OIHW if node.text("filter_format", "HWIO") == "OIHW" else Filter.HWIO
    return ScaledConv(Conv(window(node), layout, None))


@standard("_FusedConv2D", "_FusedDepthwiseConv2dNative", "_FusedMatMul")
def fused(node: Native) -> Op | None:
    """What Grappler's remapper writes. Only a bias, with an activation or without, is covered."""
    first, *others = node.many("fused_ops", str) or ("",)
    activation = _FUSED_ACTIVATIONS.get(others[0]) if others else None
    if first != "BiasAdd" or len(others) > bool(activation) or is_packed(node):
        return None
    if node.op == "_FusedMatMul":
        flags = node.flag("transpose_a"), node.flag("transpose_b")
        return MatMul(*flags, vectors=False, activation=activation)
    return Conv(window(node), Filter.HWIO, None, "Depthwise" in node.op, activation=activation)


@standard("AvgPool", "AvgPool3D", "MaxPool", "MaxPool3D", "MaxPoolWithArgmax")
def pool(node: Native) -> Op | None:
    function, kernel = "max" if node.op.startswith("Max") else "average", pool_kernel(node)
    is_plain = dtype(node, "Targmax", DType.INT64) is DType.INT64
    return Pool(function, kernel, window(node)) if kernel and is_plain else None


@standard("MaxPoolV2")
def pool_by_operands(node: Native) -> Op | None:
    return None if is_packed(node) else PoolByOperands(Pool("max", None, window(node)))


@standard("ExtractImagePatches", "ExtractVolumePatches")
def patches(node: Native) -> Op:
    return Patches(spatial(node, "ksizes"), window(node, dilations="rates"))


@standard("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(node: Native) -> Op:
    return BatchNorm(
        node.flag("is_training", True), channel_axis(node), node.number("epsilon", 1e-4)
    )


@standard("LRN")
def local_response_norm(node: Native) -> Op:
    return composites.local_response_norm(2 * max(node.integer("depth_radius", 5), 0) + 1)
