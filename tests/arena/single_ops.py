"""A model of one op for each of TFLite Micro's builtin kernels, in any element type."""

from math import prod

import numpy as np

from tests.formats.tflite.oracle import File, Operator, Tensor, constant, options, record

DTYPES = ("float32", "int8", "int16", "int32", "int64", "uint8", "bool")
IMAGE = (1, 6, 6, 5)
_UNARY = "ABS CEIL COS EXP FLOOR HARD_SWISH LOG LOGICAL_NOT NEG RELU RELU6 ROUND RSQRT SIN SQRT"
_BINARY = "FLOOR_DIV FLOOR_MOD LOGICAL_AND LOGICAL_OR MAXIMUM MINIMUM PRELU SQUARED_DIFFERENCE"
_COMPARISONS = "EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL"


def quantized(scales, zero_point=0, axis=0):
    scales = np.atleast_1d(scales).tolist()
    fields = {"scale": scales, "zeroPoint": [zero_point] * len(scales), "quantizedDimension": axis}
    return {"quantization": record("QuantizationParameters", **fields)}


def single_ops(dtype):
    """Each operator by its name, which starts with that of its op."""
    is_quantized = dtype in ("int8", "int16", "uint8")
    random = np.random.default_rng(0)

    def t(*shape, dtype=dtype, scale=0.05, zero=0, **fields):
        is_scaled = is_quantized and dtype in ("int8", "int16", "uint8")
        return Tensor(shape, dtype, fields=(quantized(scale, zero) if is_scaled else {}) | fields)

    def w(*shape, axis=None, kind="int8" if dtype == "int16" else dtype, scale=0.01):
        scales = [scale] * (1 if axis is None else shape[axis])
        fields = quantized(scales, axis=axis or 0) if is_quantized else {}
        return constant(random.integers(1, 5, shape), kind, fields=fields)

    def bias(size, axis=None):
        kind = {"int8": "int32", "uint8": "int32", "int16": "int64"}.get(dtype, dtype)
        return w(size, axis=axis, kind=kind, scale=0.0005)

    def x():
        return t(*IMAGE)

    def unit(*shape, signed=False):
        if dtype == "int16":
            return t(*shape, scale=2**-15)
        return t(*shape, scale=2**-7) if signed else t(*shape, scale=2**-8, zero=-128)

    def lstm():
        cell = "int16" if is_quantized else dtype
        gates = [*(w(7, 5) for _ in range(4)), *(w(7, 7) for _ in range(4)), None, None, None]
        states = t(2, 7, isVariable=True), t(2, 7, dtype=cell, scale=2**-11, isVariable=True)
        return [t(2, 3, 5), *gates, *(bias(7) for _ in range(4)), None, None, *states, *[None] * 4]

    def svdf():
        kind = "int16" if is_quantized else dtype
        state = t(2, 24, dtype=kind, isVariable=True)
        return [t(2, 5), w(6, 5), w(6, 4, kind=kind), bias(3), state]

    window = {"strideW": 1, "strideH": 1}
    pool = options("Pool2D", filterWidth=2, filterHeight=2, **window)
    conv, reducer = options("Conv2D", **window), options("Reducer")
    depthwise = options("DepthwiseConv2D", depthMultiplier=2, **window)
    pads, padded = [[0, 0], [1, 1], [1, 1], [0, 0]], (1, 8, 8, 5)
    dense, product = options("FullyConnected"), options("BatchMatMul")
    logs = t(4, 5, scale=1 / 16, zero=127)
    cases = {
        **{op: ([x()], [x()]) for op in f"{_UNARY} SQUARE ELU ZEROS_LIKE".split()},
        **{op: ([x(), x()], [x()]) for op in _BINARY.split()},
        **{op: ([x(), x()], [t(*IMAGE, dtype="bool")]) for op in _COMPARISONS.split()},
        **{op: ([x(), x()], [x()], options(op.title())) for op in ("ADD", "DIV", "MUL", "SUB")},
        **{
            f"{op} broadcast": ([x(), t(5)], [x()], options(op.title()))
            for op in ("ADD", "MUL", "SUB")
        },
        **{
            f"{op} of {len(axes)} axes": ([x(), axes], [t(*shape)], reducer)
            for op in ("MEAN", "REDUCE_ALL", "REDUCE_MAX", "REDUCE_MIN", "SUM")
            for axes, shape in (([1, 2], (1, 5)), ([3], (1, 6, 6)))
        },
        **{op: ([x()], [x()], pool) for op in ("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D")},
        "ADD_N": ([x(), x(), x()], [x()]),
        "ARG_MAX": ([x(), [3]], [t(1, 6, 6, dtype="int32")], options("ArgMax", outputType=2)),
        "ARG_MIN": ([x(), [3]], [t(1, 6, 6, dtype="int32")], options("ArgMin", outputType=2)),
        "BATCH_MATMUL": ([t(2, 3, 5), t(2, 5, 7)], [t(2, 3, 7)], product),
        "BATCH_MATMUL by weights": ([t(2, 3, 5), w(5, 7, kind=dtype)], [t(2, 3, 7)], product),
        "BATCH_MATMUL adjoint": (
            [t(2, 5, 3), t(2, 7, 5)],
            [t(2, 3, 7)],
            options("BatchMatMul", adjX=True, adjY=True),
        ),
        "BATCH_TO_SPACE_ND": ([t(4, 3, 3, 5), [2, 2], [[0, 0], [0, 0]]], [x()]),
        "BROADCAST_ARGS": ([t(2), constant([1, 1], dtype)], [t(2)]),
        "BROADCAST_TO": ([t(1, 6, 1, 5), list(IMAGE)], [x()]),
        "CAST": ([x()], [t(*IMAGE, dtype="float32")], options("Cast")),
        "CONCATENATION": ([x(), x()], [t(1, 12, 6, 5)], options("Concatenation", axis=1)),
        "CONV_2D": ([x(), w(7, 3, 3, 5, axis=0), bias(7, 0)], [t(1, 6, 6, 7)], conv),
        "CONV_2D per tensor": ([x(), w(9, 3, 3, 5), bias(9)], [t(1, 6, 6, 9)], conv),
        "CUMSUM": ([x(), constant(1)], [x()], options("Cumsum")),
        "DEPTHWISE_CONV_2D": (
            [x(), w(1, 3, 3, 10, axis=3), bias(10, 0)],
            [t(1, 6, 6, 10)],
            depthwise,
        ),
        "DEPTH_TO_SPACE": ([t(1, 3, 3, 20)], [x()], options("DepthToSpace", blockSize=2)),
        "DEQUANTIZE": ([x()], [t(*IMAGE, dtype="float32")]),
        "DYNAMIC_UPDATE_SLICE": ([x(), t(1, 2, 2, 5), [0, 1, 1, 0]], [x()]),
        "EMBEDDING_LOOKUP": ([[0, 2], t(3, 5)], [t(2, 5)]),
        "EXPAND_DIMS": ([x(), [0]], [t(1, *IMAGE)]),
        "FILL": ([list(IMAGE), t()], [x()]),
        "FULLY_CONNECTED": ([t(2, 5), w(7, 5), bias(7)], [t(2, 7)], dense),
        "FULLY_CONNECTED per channel": ([t(2, 5), w(7, 5, axis=0), bias(7, 0)], [t(2, 7)], dense),
        "GATHER": ([x(), [0, 2]], [t(1, 2, 6, 5)], options("Gather", axis=1)),
        "GATHER_ND": ([x(), [[0, 2]]], [t(1, 6, 5)]),
        "L2_NORMALIZATION": ([x()], [unit(*IMAGE, signed=True)], options("L2Norm")),
        "LEAKY_RELU": ([x()], [x()], options("LeakyRelu", alpha=0.1)),
        "LOGISTIC": ([t(*IMAGE, scale=2**-12)], [unit(*IMAGE)]),
        "LOG_SOFTMAX": ([t(4, 5)], [logs]),
        "MIRROR_PAD": ([x(), pads], [t(*padded)], options("MirrorPad")),
        "PACK": ([x(), x()], [t(2, *IMAGE)], options("Pack", valuesCount=2)),
        "PAD": ([x(), pads], [t(*padded)]),
        "PADV2": ([x(), pads, t(1)], [t(*padded)]),
        "QUANTIZE": ([x()], [Tensor(IMAGE, "int8", scale=0.1)]),
        "RESHAPE": ([x(), [prod(IMAGE)]], [t(prod(IMAGE))]),
        "RESIZE_BILINEAR": ([x(), [8, 8]], [t(*padded)], options("ResizeBilinear")),
        "RESIZE_NEAREST_NEIGHBOR": ([x(), [8, 8]], [t(*padded)], options("ResizeNearestNeighbor")),
        "REVERSE_V2": ([x(), [1]], [x()]),
        "SELECT_V2": ([t(*IMAGE, dtype="bool"), x(), x()], [x()]),
        "SHAPE": ([x()], [t(4, dtype="int32")], options("Shape", outType=2)),
        "SLICE": ([x(), [0, 1, 0, 0], [1, 2, 6, 5]], [t(1, 2, 6, 5)]),
        "SOFTMAX": ([x()], [unit(*IMAGE)], options("Softmax", beta=1.0)),
        "SPACE_TO_BATCH_ND": ([x(), [2, 2], [[0, 0], [0, 0]]], [t(4, 3, 3, 5)]),
        "SPACE_TO_DEPTH": ([x()], [t(1, 3, 3, 20)], options("SpaceToDepth", blockSize=2)),
        "SPLIT": (
            [constant(1), x()],
            [t(1, 3, 6, 5), t(1, 3, 6, 5)],
            options("Split", numSplits=2),
        ),
        "SPLIT_V": (
            [x(), [2, 4], constant(1)],
            [t(1, 2, 6, 5), t(1, 4, 6, 5)],
            options("SplitV", numSplits=2),
        ),
        "SQUEEZE": ([x()], [t(6, 6, 5)], options("Squeeze", squeezeDims=[0])),
        "STRIDED_SLICE": (
            [x(), [0, 1, 0, 0], [1, 3, 6, 5], [1, 1, 1, 1]],
            [t(1, 2, 6, 5)],
            options("StridedSlice"),
        ),
        "SVDF": (svdf(), [t(2, 3)], options("SVDF", rank=2, fusedActivationFunction=1)),
        "TANH": ([t(*IMAGE, scale=2**-12)], [unit(*IMAGE, signed=True)]),
        "TRANSPOSE": ([x(), [0, 3, 1, 2]], [t(1, 5, 6, 6)]),
        "TRANSPOSE_CONV": (
            [[1, 6, 6, 7], w(7, 3, 3, 5, axis=0), x(), bias(7, 0)],
            [t(1, 6, 6, 7)],
            options("TransposeConv", **window),
        ),
        "UNIDIRECTIONAL_SEQUENCE_LSTM": (
            lstm(),
            [t(2, 3, 7)],
            options("UnidirectionalSequenceLSTM", fusedActivationFunction=4),
        ),
        "UNPACK": ([t(2, 6, 5)], [t(6, 5), t(6, 5)], options("Unpack", num=2)),
    }
    return {name: Operator(name.split()[0], *case) for name, case in cases.items()}


def saved(operator, path):
    return File().subgraph([operator]).save(path)
