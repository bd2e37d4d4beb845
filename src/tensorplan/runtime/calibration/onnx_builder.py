"""Sketches in ONNX. A quantized one has its layers between conversions, as quantizers write."""

from collections.abc import Sequence
from functools import cache
from math import prod

from tensorplan.formats.onnx import from_text
from tensorplan.formats.onnx.bindings.elementwise import COSTS_LIKE, FUNCTION_OF, REDUCTION_OF
from tensorplan.ir import DType, Model, Value
from tensorplan.runtime.calibration.graph_builder import GraphBuilder, Pair

_SCALE = 0.05


@cache
def blank_model() -> Model:
    return from_text('<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]> g () => () {}')


class OnnxGraphBuilder(GraphBuilder):
    channel_axis = 1
    functions = {function: op for op, function in reversed((FUNCTION_OF | COSTS_LIKE).items())} | {
        "gelu": "Gelu",
        "hard_sigmoid": "HardSigmoid",
        "leaky_relu": "LeakyRelu",
        "where": "Where",
    }
    reductions = {function: op for op, function in REDUCTION_OF.items()}  # noqa: RUF012

    def indices(self, *elements: int) -> Value:
        return self.constant(elements, DType.INT64)

    def apply(self, function: str, *operands: Value | float) -> Value:
        if function == "relu6":
            x, low, high = operands[0], self.constant(0), self.constant(6)
            assert isinstance(x, Value)
            return self.layer(self.op("Clip", x, low, high))
        if function == "gelu_tanh":
            assert isinstance(operands[0], Value)
            return self.layer(self.op("Gelu", operands[0], approximate="tanh"))
        return super().apply(function, *operands)

    def activations(self, *shape: int) -> Value:
        return self.layer(self.input(*shape))

    def layer(self, result: Value) -> Value:
        if not self.is_quantized:
            return result
        scale, zero = self.constant(_SCALE), self.constant(128, DType.UINT8)
        return self.op(
            "DequantizeLinear", self.op("QuantizeLinear", result, scale, zero), scale, zero
        )

    def _learned(self, *shape: int, fan_in: int = 1) -> Value:
        if not self.is_quantized:
            return self.weights(*shape, fan_in=fan_in)
        dtype = DType.INT8 if len(shape) > 1 else DType.INT32
        scale = self.constant(_SCALE if len(shape) > 1 else _SCALE**2)
        return self.op(
            "DequantizeLinear", self.weights(*shape, dtype=dtype), scale, self.constant(0, dtype)
        )

    def conv(
        self, x: Value, channels: int, window: Pair, stride: int = 1, groups: int = 1
    ) -> Value:
        sizes = window[4 - len(self.shape(x)) :]
        each = self.channels(x) // groups
        weights = self._learned(channels, each, *sizes, fan_in=each * prod(sizes))
        pads = tuple(0 if size == stride else size // 2 for size in sizes) * 2
        strides = tuple(min(stride, dim) for dim in self.shape(x)[2:])
        result = self.op(
            "Conv", x, weights, self.bias(channels), pads=pads, strides=strides, group=groups
        )
        return self.layer(result)

    def bias(self, channels: int) -> Value:
        return self._learned(channels)

    def conv_transpose(self, x: Value, channels: int, window: int, stride: int) -> Value:
        rank = len(self.shape(x)) - 2
        weights = self.weights(
            self.channels(x), channels, *[window] * rank, fan_in=self.channels(x)
        )
        return self.op(
            "ConvTranspose", x, weights, self.weights(channels), strides=(stride,) * rank
        )

    def pool(self, function: str, x: Value, window: int, stride: int) -> Value:
        pads = (0 if window == stride else window // 2,) * 4
        op = f"{function.title()}Pool"
        return self.layer(
            self.op(op, x, kernel_shape=(window,) * 2, strides=(stride,) * 2, pads=pads)
        )

    def global_pool(self, x: Value) -> Value:
        return self.layer(self.op("GlobalAveragePool", x))

    def upsample(self, mode: str, x: Value, factor: int) -> Value:
        scales = self.constant([1, 1, factor, factor])
        if mode == "linear":
            return self.layer(self.op("Resize", x, None, scales, mode=mode))
        rounding = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return self.layer(self.op("Resize", x, None, scales, mode=mode, **rounding))

    def linear(self, x: Value, columns: int, *, bias: bool = True) -> Value:
        inner = self.shape(x)[-1]
        result = self.layer(self.op("MatMul", x, self._learned(inner, columns, fan_in=inner)))
        return (
            self.op("Add", result, self.weights(columns))
            if bias and not self.is_quantized
            else result
        )

    def matmul(self, a: Value, b: Value) -> Value:
        return self.layer(self.op("MatMul", a, b))

    def softmax(self, x: Value) -> Value:
        return self.layer(self.op("Softmax", x))

    def layer_norm(self, x: Value) -> Value:
        width = self.shape(x)[-1]
        return self.op("LayerNormalization", x, self.weights(width), self.weights(width))

    def reduce(self, function: str, x: Value, *axes: int) -> Value:
        return self.op(self.reductions[function], x, self.indices(*axes))

    def reshape(self, x: Value, *shape: int) -> Value:
        return self.layer(self.op("Reshape", x, self.indices(*shape)))

    def transpose(self, x: Value, *order: int) -> Value:
        return self.layer(self.op("Transpose", x, perm=order))

    def concat(self, axis: int, *parts: Value) -> Value:
        return self.layer(self.op("Concat", *parts, axis=axis))

    def halves(self, x: Value, axis: int) -> list[Value]:
        return self.node("Split", [x], {"axis": axis, "num_outputs": 2}, results=2)

    def slice(self, x: Value, axis: int, end: int, step: int = 1) -> Value:
        return self.op("Slice", x, *map(self.indices, (0, end, axis, step)))

    def pad(self, x: Value, amounts: Sequence[int], *, reflects: bool = False) -> Value:
        mode = "reflect" if reflects else "constant"
        return self.op("Pad", x, self.indices(*amounts, *amounts), mode=mode)

    def tile(self, x: Value, repeats: Sequence[int]) -> Value:
        shape = (dim * times for dim, times in zip(self.shape(x), repeats, strict=True))
        return self.op("Expand", x, self.indices(*shape))

    def gather(self, table: Value, indices: Sequence[int], axis: int) -> Value:
        picks = self.op("Add", self.input(1, dtype=DType.INT64), self.indices(*indices))
        return self.op("Gather", table, picks, axis=axis)
