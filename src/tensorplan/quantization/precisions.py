"""The precisions that a layer can have, each as the ONNX nodes that engines run fast.

ONNX Runtime's own quantizer writes like nodes. It is not called because it reloads and rewrites
the whole model each time, and a search needs many mixtures of precisions.
"""

from collections.abc import Callable
from functools import partial
from math import gcd
from typing import NamedTuple

import numpy as np
from onnx import TensorProto
from scipy.linalg import hadamard

from tensorplan.formats.onnx.domains import MICROSOFT
from tensorplan.ir import Array, Operand, Value
from tensorplan.quantization import fused, rounding
from tensorplan.quantization.builder import LayerBuilder
from tensorplan.quantization.layers import Layer
from tensorplan.quantization.qdq import dequantized, through_integers

_ROTATED_BLOCK = 32


class Precision(NamedTuple):
    name: str
    encode: Callable[[LayerBuilder, Layer], Value]
    kinds: tuple[str, ...]  # of layer
    bits: float = 8  # of a weight, with its share of the scales
    is_calibrated: bool = False  # inputs past the samples' range are cut off
    gives_integers: bool = False  # a convolution's result is quantized too
    only_saves_traffic: bool = False  # so it is no faster where a layer is bound by compute
    spans_the_batch: bool = False  # with one scale, so a loud sample coarsens a quiet one
    skips_depthwise: bool = False
    takes_gptq: bool = False  # its rounding uses examples of the input, where there are some
    finer: str | None = None  # the name of one that is a little slower, and far more accurate

    @property
    def key(self) -> str:
        """By which an engine lists those that it has fast kernels for."""
        return f"{self.name} to integers" if self.gives_integers else self.name

    def __repr__(self) -> str:
        return self.name


# Products


def _smoothed(build: LayerBuilder, layer: Layer) -> tuple[Value, Array, Array]:
    """The same product, on an input whose channels are centred and of like size.

    Transformers have a few channels far larger than the rest, which would take all of 8 bits. The
    shift and half of the scale move into the bias and the weights, as in SmoothQuant (Xiao et al.,
    2023) and Outlier Suppression+ (Wei et al., 2023). Gives x, the weights and the bias.
    """
    seen = build.seen[layer.x]

    def shifted_and_scaled() -> tuple[Value, Array]:
        rows = np.max(
            [abs(each.weights()).max(1) for each in build.siblings[layer.x, layer.kind]], axis=0
        )
        scales = rounding.balance(seen.reach, rows)
        return build.op("Mul", build.op("Sub", layer.x, seen.mean), 1 / scales), scales

    x, scales = build.once(("smoothed", layer.x), shifted_and_scaled)
    weights = layer.weights()
    return x, weights * scales[:, None], layer.biases() + seen.mean @ weights


def _dynamic(build: LayerBuilder, layer: Layer) -> Value:
    """One scale for the whole input. ONNX Runtime fuses this pattern into one kernel."""
    quantize = partial(build.ops, "DynamicQuantizeLinear", [layer.x], 3)
    codes, scale, zero = build.once(("dynamic", layer.x), quantize)
    integers, scales = rounding.for_products(layer.weights())
    sums = build.op("MatMulInteger", codes, integers, zero, np.zeros(len(scales), np.int8))
    floats = build.op("Cast", sums, to=TensorProto.FLOAT)
    return build.biased(build.op("Mul", floats, build.op("Mul", scale, scales)), layer.biases())


def _by_row(build: LayerBuilder, layer: Layer, *, rotates: bool) -> Value:
    """Each row, such as a token, is scaled to fill the 8 bits on its own. None is ever cut off."""
    x, weights, biases = _smoothed(build, layer)
    if rotates:
        x, weights = _rotated(build, x, weights)

    def levelled() -> tuple[Value, Value]:
        sizes = build.op(
            "Add", build.last_axis_max(build.op("Abs", x)), np.array(1e-20, np.float32)
        )
        return build.op("Div", x, sizes), sizes

    rows, sizes = build.once(("levelled", x), levelled)
    matrix = _dequantized(build, *rounding.for_products(weights), axis=1)
    product = build.op("MatMul", quantized(build, rows, (-128 / 127, 1)), matrix)
    return build.biased(build.op("Mul", product, sizes), biases)


def _rotated(build: LayerBuilder, x: Value, weights: Array) -> tuple[Value, Array]:
    """The same product, with each large element spread over a block of channels.

    The input is multiplied by a Hadamard matrix, and the weights by its inverse, as in QuaRot
    (Ashkboos et al., 2024). Small blocks keep that cheap.
    """
    size = gcd(len(weights), _ROTATED_BLOCK)
    # Random signs keep channels that move together from piling up in one.
    signs = np.random.default_rng(0).choice([-1, 1], (size, 1))
    rotation = (signs * hadamard(size) / size**0.5).astype(np.float32)

    def turned() -> Value:
        blocks = build.op("Reshape", x, np.array([-1, size], np.int64))
        product = build.op("MatMul", blocks, rotation)
        return build.op("Reshape", product, build.op("Shape", x), allowzero=1)

    blocks = weights.reshape(-1, size, weights.shape[1])
    return build.once(("rotated", x), turned), (rotation.T @ blocks).reshape(weights.shape)


def _in_blocks(build: LayerBuilder, layer: Layer, bits: int, size: int) -> Value:
    """Accuracy level 4 has the kernel quantize its input in blocks too."""
    weights = layer.weights()
    inner, outer = weights.shape
    settings = {"K": inner, "N": outer, "bits": bits, "block_size": size, "accuracy_level": 4}
    inputs: list[Operand] = [layer.x, *rounding.by_block(weights, bits, size)]
    return build.biased(build.ops("MatMulNBits", inputs, 1, MICROSOFT, settings)[0], layer.biases())


# Ranges that are fixed beforehand


def quantized(build: LayerBuilder, x: Value, limits: tuple[float, float]) -> Value:
    """`x` through uint8 and back."""
    pair = partial(through_integers, build, build.twins.get(x, x), *rounding.for_range(*limits))
    return build.once(("quantized", x), pair)


def limits_of(build: LayerBuilder, x: Value) -> tuple[float, float]:
    """Pooling stays on integers only if it keeps its input's range."""
    while (node := x.producer) and node.op == "MaxPool" and node.inputs[0] in build.seen:
        x = node.inputs[0] or x
    return build.seen[x].limits


def _dequantized(build: LayerBuilder, integers: Array, scales: Array, axis: int) -> Value:
    zeros = np.zeros(len(scales), integers.dtype)
    return dequantized(build, integers, scales, zeros, axis=axis)


def _static_conv(build: LayerBuilder, layer: Layer, *, gives_integers: bool) -> Value:
    weights, limits = layer.weights(), limits_of(build, layer.x)
    inner_last = np.moveaxis(weights, 1, -1)  # the order in which kernels sum
    matrix = inner_last.reshape(len(weights), -1).T
    # A filter that is all but dead gets steps that are coarse enough for its bias to fit in int32.
    least = abs(layer.biases()) / rounding.for_range(*limits)[0] / np.float32(2**30)
    if weights.shape[1] == 1:  # depthwise kernels widen before they sum
        integers, scales = rounding.by_channel(matrix, 1, least)
    else:
        integers, scales = rounding.for_products(matrix, weights.shape[1], least)
    scales, means = scales.reshape(-1), build.seen[layer.x].mean
    added = rounding.mean_error(matrix, integers * scales, means, weights.shape[1])
    biases = (layer.biases() - added).astype(np.float32)
    integers = np.moveaxis(integers.T.reshape(inner_last.shape), -1, 1)

    x, kernel = quantized(build, layer.x, limits), _dequantized(build, integers, scales, axis=0)
    steps = scales * rounding.for_range(*limits)[0]
    if not gives_integers or abs(biases / steps).max() >= 2**31:
        return build.rest_of(layer, build.like(layer.op, x, kernel, biases))
    bias = _dequantized(build, np.rint(biases / steps).astype(np.int32), steps, axis=0)
    y = build.rest_of(layer, build.like(layer.op, x, kernel, bias))
    return quantized(build, y, limits_of(build, layer.y))


# Weights alone, which engines widen again on loading


def _with_weights(
    build: LayerBuilder, layer: Layer, dtype: str, widened: Callable[[Array], Value]
) -> Value:
    assert layer.stored.data
    stored = layer.stored.data.array()
    key = dtype, layer.stored, layer.channel_axis
    weights: Operand = build.once(key, lambda: widened(stored))
    position = 0 if layer.kind == "table" else 1
    if layer.op.inputs[position] is not layer.stored:
        weights = build.op("Transpose", weights, perm=(1, 0))
    inputs = [weights if at == position else x for at, x in enumerate(layer.op.inputs)]
    return build.rest_of(layer, build.like(layer.op, *inputs))


def _float16_weights(build: LayerBuilder, layer: Layer) -> Value:
    def widened(stored: Array) -> Value:
        limit = np.finfo(np.float16).max
        return build.op("Cast", stored.clip(-limit, limit).astype(np.float16), to=TensorProto.FLOAT)

    return _with_weights(build, layer, "float16", widened)


def _int8_weights(build: LayerBuilder, layer: Layer) -> Value:
    def widened(stored: Array) -> Value:
        integers, scales = rounding.by_channel(stored, layer.channel_axis)
        # ONNX Runtime would run a DequantizeLinear each time. It folds these two.
        return build.op("Mul", build.op("Cast", integers, to=TensorProto.FLOAT), scales)

    return _with_weights(build, layer, "int8", widened)


def as_it_is(build: LayerBuilder, layer: Layer) -> Value:
    return build.rest_of(layer, build.like(layer.op, *layer.op.inputs))


_ANY_KIND = ("matmul", "conv", "table")
_INT4 = Precision(
    "int4 weights",
    partial(_in_blocks, bits=4, size=32),
    ("matmul",),
    bits=5,
    only_saves_traffic=True,
)

_ROTATED = Precision("int8 rotated", partial(_by_row, rotates=True), ("matmul",))
_BY_ROW = _ROTATED._replace(
    name="int8 by row", encode=partial(_by_row, rotates=False), finer=_ROTATED.name
)
_STATIC = Precision(
    "int8 static",
    partial(_static_conv, gives_integers=False),
    ("conv",),
    is_calibrated=True,
)

FOR_SPEED = (
    Precision(
        "int8",
        fused.in_int8,
        ("matmul", "conv"),
        is_calibrated=True,
        skips_depthwise=True,
        takes_gptq=True,
    ),
    Precision("bfloat16", fused.in_bfloat16, ("matmul", "conv"), bits=16, skips_depthwise=True),
    _ROTATED,
    _BY_ROW,
    Precision("int8 dynamic", _dynamic, ("matmul",), spans_the_batch=True, finer=_BY_ROW.name),
    _STATIC,
    # ONNX Runtime has no convolution from integers to floats.
    _STATIC._replace(encode=partial(_static_conv, gives_integers=True), gives_integers=True),
    _INT4._replace(name="int8 in blocks", encode=partial(_in_blocks, bits=8, size=128), bits=8.25),
    _INT4,
)
FOR_SIZE = (
    Precision("float16 weights", _float16_weights, _ANY_KIND, bits=16),
    Precision("int8 weights", _int8_weights, _ANY_KIND),
    _INT4,
)
