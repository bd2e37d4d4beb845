"""Small models with seeded weights, and samples for them."""

import numpy as np
from onnx import numpy_helper

from tests import oracle


def with_weights(text, opset=17, **shapes):
    """A shape gives normal weights that keep a layer's outputs near 1. An array stands as it is."""
    model, random = oracle.proto(text, opset), np.random.default_rng(0)
    for name, shape in shapes.items():
        array = shape
        if isinstance(shape, tuple):
            inputs = shape[0] if len(shape) == 2 else np.prod(shape[1:])
            array = np.float32(random.normal(size=shape) / inputs**0.5)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def mlp(opset=17):
    return with_weights(
        """g (float[batch, rows, 64] x) => (float[batch, rows, 64] y) {
            [up] a = MatMul (x, w1)  b = Add (b1, a)  c = Relu (b)
            [gate] d = MatMul (x, w2)  e = Mul (c, d)
            t = Transpose (w3)  [down] y = MatMul (e, t)
        }""",
        opset,
        w1=(64, 96),
        b1=(96,),
        w2=(64, 96),
        w3=(64, 96),
    )


def cnn():
    return with_weights(
        """g (float[batch, 4, 12, 12] x) => (float[batch, 10] y) {
            [stem] a = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)  b = Relu (a)
            c = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (b)
            [depthwise] d = Conv <group = 16, pads = [1, 1, 1, 1]> (c, w2)
            [grouped] e = Conv <group = 2> (d, w3, b1)  f = Add (e, c)  g = Relu (f)
            [last] h = Conv (g, w4)  i = GlobalAveragePool (h)  j = Flatten (i)
            [head] y = Gemm <transB = 1> (j, w5, b5)
        }""",
        w1=(16, 4, 3, 3),
        b1=(16,),
        w2=(16, 1, 3, 3),
        w3=(16, 8, 1, 1),
        w4=(32, 16, 1, 1),
        w5=(10, 32),
        b5=(10,),
    )


def tied():
    return with_weights(
        """g (int64[batch, rows] x) => (float[batch, rows, 500] y) {
            [table] a = Gather (w, x)  t = Transpose (w)  [head] y = MatMul (a, t)
        }""",
        w=(500, 64),
    )


def normal(*shape, seed=0):
    return np.float32(np.random.default_rng(seed).normal(size=shape))
