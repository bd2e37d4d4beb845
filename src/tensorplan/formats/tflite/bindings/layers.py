"""The layers of a network: products, windows, norms and recurrence. Images are channels last."""

from dataclasses import replace

from tensorplan.formats.binding import Native, like
from tensorplan.formats.tflite.bindings.registry import (
    activation,
    builtin,
    given,
    other_result_type,
)
from tensorplan.ir import UNKNOWN, Dim, Fact, Op, Wiring
from tensorplan.ops import composites
from tensorplan.ops.conv import Conv, ConvTranspose, Filter
from tensorplan.ops.elementwise import Pointwise
from tensorplan.ops.matmul import MatMul
from tensorplan.ops.mobile import FlatteningMatMul
from tensorplan.ops.norm import SOFTMAX_WEIGHT, Softmax
from tensorplan.ops.pool import Pool
from tensorplan.ops.recurrent import StatefulRecurrent, Svdf
from tensorplan.ops.resize import Resize
from tensorplan.ops.signal import Fourier
from tensorplan.ops.window import Window

_FILTERS = {
    "CONV_2D": Filter.OHWI,
    "CONV_3D": Filter.HWIO,
    "CONV_3D_TRANSPOSE": Filter.HWOI,
    "DEPTHWISE_CONV_2D": Filter.IHWO,
    "TRANSPOSE_CONV": Filter.OHWI,
}
_POOLS = {"AVERAGE_POOL_2D": "average", "L2_POOL_2D": "norm", "MAX_POOL_2D": "max"}

builtin.fixed(
    RESIZE_BILINEAR=Resize("linear", (1, 2), wiring=(0, None, 1)),
    RESIZE_NEAREST_NEIGHBOR=Resize("nearest", (1, 2), wiring=(0, None, 1)),
    RFFT2D=Fourier(2, real=True),
)


def _window(node: Native) -> Window:
    axes = "dhw" if "3D" in node.op else "hw"
    return Window(
        strides=tuple(node.integer(f"stride_{axis}", 1) for axis in axes),
        dilations=tuple(node.integer(f"dilation_{axis}_factor", 1) for axis in axes),
        same="upper" if node.text("padding", "SAME") == "SAME" else None,
        channels_last=True,
    )


def _typed(node: Native) -> Wiring | None:
    """x, weights and bias, with the result's type where it is not x's."""
    dtype = other_result_type(node)
    return (0, 1, 2, like(dtype)) if dtype else None


def _last(fact: Fact) -> Dim:
    return fact.shape[-1] if fact.shape else UNKNOWN


@builtin("CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D")
def conv(node: Native) -> Op:
    """No option gives the number of groups. The channels of the input and of the filter do."""
    layout, filter_shape = _FILTERS[node.op], given(node, 1).shape or ()
    channels = _last(given(node))
    each = layout.split(filter_shape)[1] if len(filter_shape) > 2 else UNKNOWN
    groups = channels // each if isinstance(channels, int) and isinstance(each, int) and each else 0
    return Conv(
        _window(node), layout, groups or None, wiring=_typed(node), activation=activation(node)
    )


@builtin("CONV_3D_TRANSPOSE", "TRANSPOSE_CONV")
def conv_transpose(node: Native) -> Op:
    layout = _FILTERS[node.op]
    return ConvTranspose(_window(node), layout, wiring=(2, 1, 3, 0), activation=activation(node))


@builtin(*_POOLS)
def pool(node: Native) -> Op:
    kernel = node.integer("filter_height"), node.integer("filter_width")
    return Pool(_POOLS[node.op], kernel, _window(node), activation=activation(node))


@builtin("FULLY_CONNECTED")
def fully_connected(node: Native) -> Op:
    x, weights = given(node), given(node, 1)
    is_plain = node.flag("keep_num_dims") or (x.rank == 2 and _last(x) == _last(weights))
    family = MatMul if is_plain else FlatteningMatMul
    return family(transpose_b=True, wiring=_typed(node), activation=activation(node))


@builtin("BATCH_MATMUL")
def batch_matmul(node: Native) -> Op:
    return MatMul(node.flag("adj_x"), node.flag("adj_y"), vectors=False, wiring=_typed(node))


@builtin("LOG_SOFTMAX", "SOFTMAX")
def softmax(node: Native) -> Op:
    dtype = other_result_type(node)  # int8 logits may give int16
    return Pointwise(SOFTMAX_WEIGHT, dtype) if dtype else Softmax()


@builtin("L2_NORMALIZATION")
def l2_norm(node: Native) -> Op:
    return replace(composites.L2_NORMALIZE, activation=activation(node))


@builtin("LOCAL_RESPONSE_NORMALIZATION")
def local_response_norm(node: Native) -> Op:
    return composites.local_response_norm(2 * max(node.integer("radius", 0), 0) + 1)


@builtin("BIDIRECTIONAL_SEQUENCE_LSTM", "LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(node: Native) -> Op | None:
    """Inputs 1 to 4 weigh x for each gate, 5 to 8 the last output, and 16 is the projection."""
    directions = _directions(node, backward=(21, 25, 33), forward=(4, 8, 16), auxiliary=39)
    if not directions or node.text("kernel_type", "FULL") != "FULL":
        return None
    is_coupled = not given(node, 1).present
    merged = node.flag("merge_outputs")
    return StatefulRecurrent(4, is_coupled, directions, merged, wiring=(0, 4, 8, 16))


@builtin("BIDIRECTIONAL_SEQUENCE_RNN", "RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(node: Native) -> Op | None:
    directions = _directions(node, backward=(5, 6), forward=(1, 2), auxiliary=9)
    merged = node.flag("merge_outputs")
    return StatefulRecurrent(1, False, directions, merged, wiring=(0, 1, 2)) if directions else None


def _directions(
    node: Native, backward: tuple[int, ...], forward: tuple[int, ...], auxiliary: int
) -> int:
    """1 or 2. 0 for two directions that differ in size, or that have a second sequence."""
    if not node.op.startswith("BIDIRECTIONAL"):
        return 1
    is_alike = all(given(node, a) == given(node, b) for a, b in zip(backward, forward, strict=True))
    return 2 if is_alike and not given(node, auxiliary).size else 0


@builtin("SVDF")
def svdf(node: Native) -> Op:
    return Svdf(node.integer("rank"), activation=activation(node))
