"""int8 and bfloat16 for an engine that fuses the conversions into its products, as `native` does.

The nodes are standard, so any runtime gives the same results. Weights are stored as uint8, since
x86 without VNNI saturates on int8 ones of full range.
"""

from collections.abc import Callable, Iterable
from math import gcd, prod
from typing import NamedTuple

import numpy as np
from ml_dtypes import bfloat16
from onnx import TensorProto
from scipy.linalg import hadamard

from tensorplan.ir import Array, Value
from tensorplan.quantization import rounding
from tensorplan.quantization.builder import LayerBuilder
from tensorplan.quantization.layers import Layer
from tensorplan.quantization.qdq import dequantized, through_integers

_LARGEST_ROTATION, _SMALLEST_ROTATION = 128, 16
_GPTQ_RATE = 8e10
_MIDDLE = np.array(128, np.uint8)


class _Rounded(NamedTuple):
    integers: Array  # [inputs, outputs]
    scales: Array
    biases: Array


def in_bfloat16(build: LayerBuilder, layer: Layer) -> Value:
    """Both operands are rounded, and the sums are float32."""

    def widened(x: Value | Array) -> Value:
        return build.op("Cast", x, to=TensorProto.FLOAT)

    def rounded() -> Value:
        return widened(build.op("Cast", layer.x, to=TensorProto.BFLOAT16))

    x = build.once(("bfloat16", layer.x), rounded)
    weights = widened(np.ascontiguousarray(layer.weights().astype(bfloat16)))
    if layer.kind == "conv":
        return build.rest_of(layer, build.like(layer.op, x, weights, layer.biases()))
    return build.biased(build.op("MatMul", x, weights), layer.biases())


def in_int8(build: LayerBuilder, layer: Layer) -> Value:
    return (_conv if layer.kind == "conv" else _product)(build, layer)


def gptq_seconds(layers: Iterable[Layer]) -> float:
    """Roughly how long its covariances, factors and updates take on one core."""
    shapes = (
        (layer.weights().size // len(layer.biases()), len(layer.biases())) for layer in layers
    )
    return sum(inner**2 * (2048 + inner + outer) for inner, outer in shapes) / _GPTQ_RATE


def _stored(build: LayerBuilder, integers: Array, scales: Array, axis: int) -> Value:
    codes = np.ascontiguousarray(integers).view(np.uint8) ^ _MIDDLE
    return dequantized(build, codes, scales, np.full(len(scales), _MIDDLE), axis=axis)


def _sizes(build: LayerBuilder, layer: Layer) -> Array:
    """For each input channel, the root mean square of the weights that it meets in any layer."""

    def squares(each: Layer) -> Array:
        weights = each.weights()
        if each.kind == "matmul":
            return np.asarray(np.einsum("io,io->i", weights, weights))
        groups = len(build.seen[layer.x].mean) // weights.shape[1]
        grouped = weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)
        return np.asarray(np.square(grouped).sum((1, 3)).ravel())

    return np.asarray(np.sqrt(sum(map(squares, build.siblings[layer.x, layer.kind]))))


def _rounded(
    build: LayerBuilder, layer: Layer, matrix: Array, rows: Callable[[], Array | None]
) -> tuple[Array, Array]:
    """With GPTQ if there are enough examples of the input. Its readers share one factor."""
    key = layer.x, layer.kind, len(matrix)
    if build.rounded.get("feedback", (None,))[0] != key:
        build.rounded["feedback"] = key, rounding.feedback_of(rows())
    return rounding.by_output(matrix, build.rounded["feedback"][1])


def _product(build: LayerBuilder, layer: Layer) -> Value:
    """The input is centred, balanced and rotated, as for `int8 rotated` but in larger blocks, and
    each of its rows gets a scale of its own."""
    seen = build.seen[layer.x]
    size = gcd(len(seen.mean), _LARGEST_ROTATION)
    size = size if size >= _SMALLEST_ROTATION else 1
    rotation = hadamard(size).astype(np.float32)

    def balanced() -> Array:
        # Random signs keep channels that move together from piling up in one.
        signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), len(seen.mean))
        return np.asarray(rounding.balance(seen.deviation, _sizes(build, layer)) * signs)

    scales = build.kept(("balance", layer.x, layer.kind), balanced)

    def examples() -> Array | None:
        if seen.examples is None or seen.examples.shape[1:] != scales.shape:
            return None
        rows = (seen.examples.astype(np.float32) - seen.mean) / scales
        return np.asarray((rows.reshape(-1, size) @ rotation).reshape(rows.shape))

    def weights() -> _Rounded:
        matrix = layer.weights()
        blocks = (matrix * (scales / size)[:, None]).reshape(-1, size, matrix.shape[1])
        turned = (rotation @ blocks).reshape(matrix.shape)
        return _Rounded(
            *_rounded(build, layer, turned, examples), layer.biases() + seen.mean @ matrix
        )

    def rows() -> tuple[Value, Value]:
        x = build.op("Add", build.op("Mul", layer.x, 1 / scales), -seen.mean / scales)
        if size > 1:
            blocks = build.op("Reshape", x, np.array([-1, size], np.int64))
            turned = build.op("MatMul", blocks, rotation)
            x = build.op("Reshape", turned, build.op("Shape", x), allowzero=1)
        largest = build.op(
            "Add", build.last_axis_max(build.op("Abs", x)), np.array(1e-20, np.float32)
        )
        levelled = build.op("Mul", x, build.op("Reciprocal", largest))
        return through_integers(build, levelled, np.array(1 / 127, np.float32), _MIDDLE), largest

    x, largest = build.once(("rows", layer.x), rows)
    integers, steps, biases = build.kept(layer, weights)
    product = build.op("MatMul", x, _stored(build, integers, steps, axis=1))
    return build.biased(build.op("Mul", product, largest), biases)


def _conv(build: LayerBuilder, layer: Layer) -> Value:
    """The input's channels are balanced against the weights, and share one fixed range."""
    seen, (outputs, depth, *taps) = build.seen[layer.x], layer.weights().shape
    groups = len(seen.mean) // depth

    def balanced() -> Array:
        return rounding.balance(np.maximum(seen.high, -seen.low), _sizes(build, layer))

    scales = build.kept(("balance", layer.x, layer.kind), balanced)

    def examples() -> Array | None:
        if seen.examples is None or seen.examples.shape[1:] != (*taps, depth):
            return None
        rows = (seen.examples.astype(np.float32) - seen.mean) / scales
        return np.asarray(rows.reshape(len(rows), -1))

    def weights() -> _Rounded:
        by_output = np.repeat(scales.reshape(groups, 1, depth), outputs // groups, 0)
        exact = layer.weights().reshape(outputs, depth, -1).swapaxes(1, 2) * by_output
        matrix = exact.reshape(outputs, -1).T
        integers, steps = _rounded(build, layer, matrix, examples)
        added = rounding.mean_error(matrix, integers * steps, seen.mean / scales, depth)
        return _Rounded(integers, steps, layer.biases() - added)

    def image() -> Value:
        x = build.op("Mul", layer.x, (1 / scales).reshape(-1, *[1] * len(taps)))
        limits = seen._replace(low=seen.low / scales, high=seen.high / scales).limits
        return through_integers(build, x, *rounding.for_range(*limits))

    integers, steps, biases = build.kept(layer, weights)
    filters = (
        integers.T.reshape(outputs, prod(taps), depth).swapaxes(1, 2).reshape(outputs, depth, *taps)
    )
    x, kernel = build.once(("image", layer.x), image), _stored(build, filters, steps, axis=0)
    return build.rest_of(layer, build.like(layer.op, x, kernel, biases))
