"""Seeded int8 networks of the layers that run on microcontrollers, with branches and odd sizes."""

from math import prod
from random import Random

import numpy as np

from tests.arena.single_ops import quantized
from tests.formats.tflite.oracle import File, Operator, Tensor, constant, options

SAME, VALID = 0, 1


class Network:
    def __init__(self, shape, seed=0, dtype="int8"):
        self.random, self.numbers, self.dtype = Random(seed), np.random.default_rng(seed), dtype
        self.operators, self.x = [], self.tensor(shape)

    def tensor(self, shape, like=None):
        fields = quantized(0.05, self.random.randint(-9, 9)) if self.dtype == "int8" else {}
        return Tensor(tuple(shape), self.dtype, fields=like.fields if like else fields)

    def add(self, op, inputs, shape, settings=None, like=None):
        self.operators.append(Operator(op, inputs, [self.tensor(shape, like)], settings))
        return self.operators[-1].outputs[0]

    def _weights(self, shape, axis):
        drawn, channels = self.numbers.integers(-127, 128, shape), shape[axis]
        scale = 0.015 / (prod(shape) / channels) ** 0.5
        bias = self.numbers.integers(-99, 99, channels)
        if self.dtype != "int8":
            return constant(drawn * scale), constant(bias / 99)
        return (
            constant(drawn, "int8", fields=quantized([scale] * channels, axis=axis)),
            constant(bias, fields=quantized([0.05 * scale] * channels)),
        )

    def window(self, op, x, channels=None, kernel=(3, 3), stride=1, padding=SAME, dilation=1):
        extents = [(k - 1) * dilation + 1 for k in kernel]
        if any(extent > size for extent, size in zip(extents, x.shape[1:3], strict=True)):
            padding = SAME
        sizes = [
            -(-(size if padding == SAME else size - extent + 1) // stride)
            for size, extent in zip(x.shape[1:3], extents, strict=True)
        ]
        shape = (x.shape[0], *sizes, channels or x.shape[3])
        fields = {"padding": padding, "strideH": stride, "strideW": stride}
        if "POOL" in op:
            pool = options("Pool2D", filterHeight=kernel[0], filterWidth=kernel[1], **fields)
            return self.add(op, [x], shape, pool, like=x)
        fields |= {"dilationHFactor": dilation, "dilationWFactor": dilation}
        if op == "CONV_2D":
            weights = self._weights((shape[3], *kernel, x.shape[3]), 0)
            return self.add(op, [x, *weights], shape, options("Conv2D", **fields))
        settings = options("DepthwiseConv2D", depthMultiplier=shape[3] // x.shape[3], **fields)
        return self.add(op, [x, *self._weights((1, *kernel, shape[3]), 3)], shape, settings)

    def conv(self, x, channels, kernel=(1, 1), **settings):
        return self.window("CONV_2D", x, channels, kernel, **settings)

    def bottleneck(self, x, wide, narrow, **settings):
        return self.conv(self.window("DEPTHWISE_CONV_2D", self.conv(x, wide), **settings), narrow)

    def grow(self, x, earlier):
        """One random layer, or a few."""
        pick, (batch, height, width, channels) = self.random.choice, x.shape
        sliding = {"stride": pick([1, 1, 2, 3]), "padding": pick([SAME, SAME, VALID])}
        sliding["kernel"] = pick([(1, 1), (2, 2), (3, 3), (3, 3), (5, 3), (1, 4)])
        peer = pick([tensor for tensor in earlier if tensor.shape == x.shape])
        kinds = "conv conv bottleneck bottleneck depthwise pool binary binary unary scale pad"
        match pick(f"{kinds} concat slice view gate".split()):
            case "conv":
                return self.conv(x, pick([3, 4, 8, 16]), dilation=pick([1, 1, 2]), **sliding)
            case "bottleneck":
                y = self.bottleneck(x, pick([24, 33, 48]), pick([channels, 4]), **sliding)
                return self.add("ADD", [x, y], y.shape, options("Add")) if y.shape == x.shape else y
            case "depthwise":
                return self.window("DEPTHWISE_CONV_2D", x, channels * pick([1, 2]), **sliding)
            case "pool":
                return self.window(pick(["AVERAGE_POOL_2D", "MAX_POOL_2D"]), x, **sliding)
            case "binary":
                op = pick(["ADD", "SUB", "MUL"])
                return self.add(op, [peer, x], x.shape, options(op.title()))
            case "unary":
                return self.add(pick(["HARD_SWISH", "RELU"]), [x], x.shape)
            case "scale":
                shape = pick([(channels,), (1, height, 1, 1), (1, 1, width, channels)])
                factors = self.numbers.integers(10, 40, shape)
                factors = constant(factors, self.dtype, fields=self.tensor(shape).fields)
                return self.add("MUL", [x, factors], x.shape, options("Mul"))
            case "pad":
                pads = [[0, 0], [pick([0, 1, 3]), pick([0, 2])], [1, 0], [0, pick([0, 1])]]
                shape = [size + sum(pad) for size, pad in zip(x.shape, pads, strict=True)]
                return self.add("PAD", [x, pads], shape, like=x)
            case "concat":
                axis, other = pick([1, 3]), pick([x, self.add("RELU", [peer], x.shape, like=x)])
                shape = [size * (1 + (at == axis)) for at, size in enumerate(x.shape)]
                settings = options("Concatenation", axis=axis)
                return self.add("CONCATENATION", [other, x], shape, settings, like=x)
            case "slice":
                start = self.random.randrange(height // 2 + 1)
                shape = [batch, max(height - start - pick([0, 1]), 1), width, channels]
                return self.add("SLICE", [x, [0, start, 0, 0], shape], shape, like=x)
            case "view":
                shape = [batch, width, height, channels]
                return self.add("RESHAPE", [x, shape], shape, like=x)
        settings = options("Reducer", keepDims=True)
        mean = self.add("MEAN", [x, [1, 2]], (batch, 1, 1, channels), settings)
        return self.add("MUL", [x, self.conv(mean, channels)], x.shape, options("Mul"))

    def save(self, path, also=()):
        """Its outputs are the tensors that nothing reads, and those in `also`."""
        read = [tensor for op in self.operators for tensor in op.inputs]
        ends = [op.outputs[0] for op in self.operators if op.outputs[0] not in read]
        return File().subgraph(self.operators, outputs=[*dict.fromkeys([*ends, *also])]).save(path)


def random_model(seed, path):
    pick = Random(seed).choice
    shape = (pick([1, 1, 1, 2]), pick([1, 17, 24, 32]), pick([9, 16, 24]), pick([1, 3, 4]))
    network = Network(shape, seed, pick(["int8", "int8", "int8", "float32"]))
    tensors = [network.x]
    for _ in range(pick([2, 5, 9, 14])):
        tensors.append(network.grow(pick([*tensors[-3:], *tensors[-1:] * 6]), tensors))
    return network.save(path, also=pick([[], [], [pick(tensors[1:])]]))


def small_mobilenet(path, pixels=48):
    """Its peak is in a bottleneck, and its head has the image's size built in."""
    network = Network((1, pixels, pixels, 3))
    y = network.bottleneck(network.conv(network.x, 8, (3, 3), stride=2), 48, 8, stride=2)
    y = network.window("AVERAGE_POOL_2D", y, kernel=y.shape[1:3], padding=VALID)
    network.add("RESHAPE", [y, [1, 8]], (1, 8), like=y)
    return network.save(path)
