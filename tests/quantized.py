"""A small CNN, as ONNX Runtime's quantizer writes it in each of its two formats."""

import numpy as np
import onnx
from onnxruntime import quantization

from tests import oracle

_NODES = """g (float[1, 16, 32, 32] x) => (float[1, 10] y) {
    a = Conv <pads = [1, 1, 1, 1]> (x, w1, b) r = Relu (a)
    c = Conv <pads = [1, 1, 1, 1]> (r, w2, b) s = Sigmoid (c) m = Mul (c, s)
    d = Add (m, r) p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (d)
    g = GlobalAveragePool (p) f = Reshape (g, flat) e = Gemm (f, w3, b3) y = Softmax (e) }"""
_WEIGHTS = {"w1": (32, 16, 3, 3), "w2": (32, 32, 3, 3), "b": (32,), "w3": (32, 10), "b3": (10,)}


class _Samples(quantization.CalibrationDataReader):
    def __init__(self, random):
        self._left = [{"x": random.standard_normal((1, 16, 32, 32), np.float32)} for _ in "ab"]

    def get_next(self):
        return self._left.pop() if self._left else None


def cnn(folder, quant_format):
    random, model = np.random.default_rng(0), oracle.proto(_NODES)
    arrays = {name: random.standard_normal(s, np.float32) / 9 for name, s in _WEIGHTS.items()}
    for name, array in (arrays | {"flat": np.array([1, 32])}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    for node in model.graph.node:
        node.name = f"{node.op_type}_{node.output[0]}"
    path = folder / f"{quant_format}.onnx"
    quantization.quantize_static(
        model,
        path,
        _Samples(random),
        quantization.QuantFormat[quant_format],
        activation_type=quantization.QuantType.QUInt8,
    )
    return path
