"""Each builtin op's rule against the interpreter. The files store no shapes for results."""

import numpy as np
import pytest

import tensorplan
from tests.formats.tflite import oracle
from tests.formats.tflite.oracle import File, Operator, Tensor, constant, options, state, weights

VALID, RELU6 = 1, 3
X, IMAGE = Tensor((2, 3, 4)), Tensor((2, 9, 8, 4))
MASK, INTS = Tensor((2, 3, 4), "bool"), Tensor((2, 3, 4), "int32")
BYTES = Tensor((2, 3, 4), "int8", scale=0.1)
STRIDES = {"strideH": 2, "strideW": 3}


def op(name, inputs, settings=None, gives=("float32",)):
    outputs = [Tensor((), kind) if isinstance(kind, str) else kind for kind in gives]
    return Operator(name, inputs, outputs, settings)


def lstm_weights(width, cells, outputs, *, coupled=False):
    """The 17 inputs that follow x."""

    def gates(*shape):
        return [None if coupled and gate == 0 else weights(*shape) for gate in range(4)]

    projection = weights(outputs, cells) if outputs != cells else None
    matrices = [*gates(cells, width), *gates(cells, outputs)]
    return [*matrices, None, None, None, *gates(cells), projection, None]


def rnn_weights():
    return [weights(5, 4), weights(5, 5), weights(5), state(2, 5)]


UNARY = """ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOG LOGISTIC LOG_SOFTMAX NEG RELU RELU6 RELU_0_TO_1
    RELU_N1_TO_1 ROUND SIGN SIN SQRT SQUARE TANH ZEROS_LIKE GELU L2_NORMALIZATION"""
BINARY = "ADD DIV FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM MUL POW PRELU SQUARED_DIFFERENCE SUB"
TESTS = "EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL"
TANH = {"fusedActivationFunction": 4}

CASES = [
    *(op(name, [X]) for name in UNARY.split()),
    *(op(name, [X, weights(3, 1)]) for name in BINARY.split()),
    *(op(name, [X, weights(4)], gives=["bool"]) for name in TESTS.split()),
    *(op(f"LOGICAL_{name}", [MASK, [True]], gives=["bool"]) for name in ("AND", "OR")),
    *(op(name, [INTS, [1]], gives=["int32"]) for name in ("BITWISE_XOR", "RIGHT_SHIFT")),
    *(op(f"STABLEHLO_{name}", [X, X]) for name in ("ADD", "MAXIMUM", "MINIMUM", "MULTIPLY")),
    op("ADD_N", [X, X, X]),
    op("ATAN2", [X, X]),
    op("LOGICAL_NOT", [MASK], gives=["bool"]),
    op("LEAKY_RELU", [X], options("LeakyRelu", alpha=0.1)),
    op("FAKE_QUANT", [X], options("FakeQuant", min=-1.0, max=1.0, numBits=8)),
    op("SELECT", [Tensor((2,), "bool"), X, X]),
    op("SELECT_V2", [Tensor((4,), "bool"), X, 0.0]),
    op("CAST", [X], gives=["int64"]),
    op("BITCAST", [X], gives=["uint8"]),
    op("BUCKETIZE", [X], options("Bucketize", boundaries=[0.0, 1.0]), ["int32"]),
    op("QUANTIZE", [X], gives=[Tensor((), "int16", scale=0.1)]),
    op("DEQUANTIZE", [BYTES]),
    op("DEQUANTIZE", [weights(3, 2, dtype="float16")]),
    op("ADD", [BYTES, BYTES], options("Add"), [Tensor((), "int8", scale=0.2)]),
    *(
        op(name, [X, [-1, 0]], options("Reducer", keepDims=name == "SUM"))
        for name in ("MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "SUM")
    ),
    *(op(f"REDUCE_{name}", [MASK, 1], options("Reducer"), ["bool"]) for name in ("ALL", "ANY")),
    op("ARG_MAX", [X, [1]], options("ArgMax", outputType=4), ["int64"]),
    op("ARG_MIN", [X, -1], options("ArgMin", outputType=2), ["int32"]),
    op("CUMSUM", [X, 1], options("Cumsum", reverse=True)),
    # Layers
    op("CONV_2D", [IMAGE, weights(6, 3, 2, 2), weights(6)], options("Conv2D", **STRIDES)),
    op(
        "CONV_2D",
        [IMAGE, weights(6, 3, 2, 4), weights(6)],
        options("Conv2D", padding=VALID, strideH=1, strideW=2, dilationHFactor=3),
    ),
    op(
        "DEPTHWISE_CONV_2D",
        [IMAGE, weights(1, 3, 2, 8), weights(8)],
        options("DepthwiseConv2D", depthMultiplier=2, **STRIDES),
    ),
    op(
        "CONV_3D",
        [Tensor((1, 5, 6, 7, 2)), weights(2, 3, 1, 2, 4), None],
        options("Conv3D", padding=VALID, strideD=1, **STRIDES),
    ),
    op(
        "TRANSPOSE_CONV",
        [[2, 17, 24, 5], weights(5, 3, 3, 4), IMAGE],
        options("TransposeConv", **STRIDES),
    ),
    op(
        "CONV_3D_TRANSPOSE",
        [[1, 2, 6, 12, 3], weights(2, 2, 2, 3, 2), Tensor((1, 2, 3, 4, 2))],
        options("Conv3D", strideD=1, **STRIDES),
    ),
    *(
        op(name, [IMAGE], options("Pool2D", padding=pad, filterHeight=3, filterWidth=2, **STRIDES))
        for name, pad in (("AVERAGE_POOL_2D", 0), ("L2_POOL_2D", VALID), ("MAX_POOL_2D", VALID))
    ),
    op("FULLY_CONNECTED", [X, weights(5, 12), None], options("FullyConnected")),
    op("FULLY_CONNECTED", [X, weights(5, 4), weights(5)], options("FullyConnected")),
    op("FULLY_CONNECTED", [X, weights(5, 4)], options("FullyConnected", keepNumDims=True)),
    op("BATCH_MATMUL", [X, weights(7, 1, 5, 3)], options("BatchMatMul", adjX=True, adjY=True)),
    op("SOFTMAX", [X], options("Softmax", beta=1.0)),
    op("LOCAL_RESPONSE_NORMALIZATION", [IMAGE], options("LocalResponseNormalization", radius=1)),
    op("RESIZE_BILINEAR", [IMAGE, [5, 13]], options("ResizeBilinear")),
    op("RESIZE_NEAREST_NEIGHBOR", [IMAGE, [18, 3]], options("ResizeNearestNeighbor")),
    op("RFFT2D", [X, [2, 8]], gives=["complex64"]),
    *(op(name, [Tensor((3, 2), "complex64")]) for name in ("COMPLEX_ABS", "IMAG", "REAL")),
    op(
        "LSTM",
        [Tensor((2, 4)), *lstm_weights(4, 6, 6), state(2, 6), state(2, 6)],
        options("LSTM", **TANH),
    ),
    op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        [X, *lstm_weights(4, 6, 5, coupled=True), state(2, 5), state(2, 6)],
        options("UnidirectionalSequenceLSTM", **TANH),
    ),
    *(
        op(
            "BIDIRECTIONAL_SEQUENCE_LSTM",
            [X, *lstm_weights(4, 6, 6) * 2, *(state(3, 6) for _ in range(4)), *[None] * 9],
            options("BidirectionalSequenceLSTM", mergeOutputs=merged, **TANH),
            ["float32"] * (2 - merged),
        )
        for merged in (False, True)
    ),
    op("RNN", [Tensor((2, 4)), *rnn_weights()], options("RNN")),
    op("UNIDIRECTIONAL_SEQUENCE_RNN", [X, *rnn_weights()], options("SequenceRNN")),
    op(
        "BIDIRECTIONAL_SEQUENCE_RNN",
        [X, *rnn_weights(), *rnn_weights(), None, None, None],
        options("BidirectionalSequenceRNN", mergeOutputs=True),
    ),
    op(
        "SVDF",
        [Tensor((2, 4)), weights(6, 4), weights(6, 5), weights(3), state(2, 30)],
        options("SVDF", rank=2),
    ),
    # Tensors
    op("RESHAPE", [X, [-1, 6]]),
    op("RESHAPE", [X], options("Reshape", newShape=[4, -1])),
    op("RESHAPE", [X, [[3, 8]]], options("Reshape", newShape=[3, 8])),
    op("RESHAPE", [Tensor((1, 1))], options("Reshape", newShape=[0])),
    op("SQUEEZE", [Tensor((1, 3, 1))], options("Squeeze")),
    op("SQUEEZE", [Tensor((1, 3, 1))], options("Squeeze", squeezeDims=[-1])),
    op("EXPAND_DIMS", [X, -2]),
    op("TRANSPOSE", [X, [2, 0, 1]]),
    op("CONCATENATION", [X, weights(2, 5, 4)], options("Concatenation", axis=-2)),
    op("PACK", [X, X], options("Pack", valuesCount=2, axis=-1)),
    op("UNPACK", [X], options("Unpack", num=3, axis=1), ["float32"] * 3),
    op("SPLIT", [-1, X], options("Split", numSplits=2), ["float32"] * 2),
    op("SPLIT_V", [X, [1, -1], 1], options("SplitV", numSplits=2), ["float32"] * 2),
    op("SLICE", [X, [0, 1, 1], [1, -1, 2]]),
    op(
        "STRIDED_SLICE",
        [X, [1, 0, -1], [2, 0, 0], [1, 2, -1]],
        options("StridedSlice", endMask=2, shrinkAxisMask=1),
    ),
    op(
        "STRIDED_SLICE",
        [X, [0, 0, 1], [0, 0, 3], [1, 1, 1]],
        options("StridedSlice", ellipsisMask=1, newAxisMask=2),
    ),
    op("STRIDED_SLICE", [X, [1, 1, 1], [1, 2, 2], [1] * 3], options("StridedSlice", offset=True)),
    op(
        "STRIDED_SLICE",
        [X, Tensor((3,), "int32"), [1, 2, 2], [1] * 3],
        options("StridedSlice", offset=True),
    ),
    op("PAD", [X, [[0, 1], [2, 0], [1, 3]]]),
    op("PADV2", [X, [[0, 1], [2, 0], [1, 3]], 1.0]),
    op("MIRROR_PAD", [X, [[0, 1], [2, 0], [1, 3]]], options("MirrorPad", mode=1)),
    op("TILE", [X, [2, 1, 3]]),
    op("BROADCAST_TO", [X, [5, 2, 3, 4]]),
    op("BROADCAST_ARGS", [[2, 1], [3, 1, 4]], gives=["int32"]),
    op("REVERSE_V2", [X, [1]]),
    op("REVERSE_SEQUENCE", [X, [1, 3]], options("ReverseSequence", seqDim=1)),
    op("DEPTH_TO_SPACE", [IMAGE], options("DepthToSpace", blockSize=2)),
    op("SPACE_TO_DEPTH", [Tensor((1, 4, 6, 3))], options("SpaceToDepth", blockSize=2)),
    op("SPACE_TO_BATCH_ND", [IMAGE, [2, 3], [[1, 0], [2, 2]]]),
    op("BATCH_TO_SPACE_ND", [IMAGE, [2, 1], [[1, 0], [2, 2]]]),
    op("MATRIX_DIAG", [X]),
    op("MATRIX_SET_DIAG", [X, weights(2, 3)]),
    op("DYNAMIC_UPDATE_SLICE", [X, weights(1, 2, 4), [1, 0, 0]]),
    op("GATHER", [X, [[0, 1, 1, 0, 3]] * 2], options("Gather", axis=2, batchDims=1)),
    op("GATHER_ND", [X, [[[0, 1], [1, 2]]]]),
    op("EMBEDDING_LOOKUP", [[0, 2, 1], weights(5, 4)]),
    op("EMBEDDING_LOOKUP", [[0, 2, 1], weights(5, 4, dtype="int8", scale=0.1)]),
    op("ONE_HOT", [[[0, 2]], 5, 1.0, 0.0], options("OneHot", axis=1)),
    op("SCATTER_ND", [[[1], [3]], Tensor((2, 4)), [5, 4]]),
    op("SPARSE_TO_DENSE", [[[0, 1], [2, 2]], [3, 4], Tensor((2,)), 0.0], options("SparseToDense")),
    op("SEGMENT_SUM", [X, [0, 1]]),
    *(op(f"UNSORTED_SEGMENT_{how}", [X, [3, 0], 5]) for how in ("MAX", "MIN", "PROD", "SUM")),
    op("TOPK_V2", [X, 2], gives=["float32", "int32"]),
    op("UNIQUE", [Tensor((9,), "int32")], options("Unique", idxOutType=4), ["int32", "int64"]),
    op("WHERE", [MASK], gives=["int64"]),
    op("NON_MAX_SUPPRESSION_V4", [Tensor((6, 4)), Tensor((6,)), 4, 0.5, 0.0], None, ["int32"] * 2),
    op(
        "NON_MAX_SUPPRESSION_V5",
        [Tensor((6, 4)), Tensor((6,)), 9, 0.5, 0.0, 0.0],
        gives=["int32", "float32", "int32"],
    ),
    op("DILATE", [X, [1, 3, 2], 0.0]),
    op(
        "STABLEHLO_PAD",
        [X, 0.0],
        options(
            "StablehloPad",
            edgePaddingLow=[0, -1, 2],
            edgePaddingHigh=[1, 0, 0],
            interiorPadding=[0, 2, 1],
        ),
    ),
    *(
        op(
            "STABLEHLO_GATHER",
            [X, constant(np.zeros(shape), "int64")],
            options(
                "StablehloGather",
                offsetDims=axes,
                collapsedSliceDims=[0],
                startIndexMap=[1, 0],
                indexVectorDim=shape.index(2),
                sliceSizes=[1, 2, 3],
            ),
            [Tensor((1, 1, 1, 1))],  # the kernel takes the rank from the file
        )
        for shape, axes in (((5, 6, 2), [2, 3]), ((2, 5, 6), [0, 2]))
    ),
    op(
        "REDUCE_WINDOW",
        [IMAGE, 0.0, *(constant(x, "int64") for x in ([1, 2, 3, 1], [1, 2, 1, 3], [1, 3, 1, 1]))],
        options("ReduceWindow", reduceFunction=1),
    ),
    op("SHAPE", [X], options("Shape", outType=4), ["int64"]),
    op("RANK", [X], gives=["int32"]),
    op("FILL", [[2, 5], Tensor()]),
    op("RANGE", [1, 12, 3], gives=["int32"]),
    *(op(f"RANDOM_{name}", [[2, 5]], options("Random")) for name in ("STANDARD_NORMAL", "UNIFORM")),
    op("MULTINOMIAL", [Tensor((2, 5)), 3], options("Random"), ["int64"]),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.op)
def test_shapes_equal_the_interpreters_and_work_is_counted(case, tmp_path):
    path = File().subgraph([case]).save(tmp_path / "op.tflite")
    found = oracle.check_shapes(path)
    assert bool(found["symbols"]) == (case.op in ("UNIQUE", "WHERE"))
    coverage = tensorplan.analyze(path, ignore_stored_shapes=True).coverage
    assert (coverage.unknown_shapes, coverage.without_cost_rule) == (0, 0)


@pytest.mark.parametrize("case", [c for c in CASES if c.options], ids=lambda case: case.op)
def test_a_node_without_a_source_is_encoded_from_its_attributes(case, tmp_path):
    path = File().subgraph([case]).save(tmp_path / "op.tflite")
    model = tensorplan.load(path)
    model.graph.nodes[0].source = None
    tensorplan.save(model, tmp_path / "copy.tflite")
    operators = (
        oracle.unpacked(p).subgraphs[0].operators[0] for p in (path, path.with_stem("copy"))
    )
    old, found = (operator.builtinOptions or operator.builtinOptions2 for operator in operators)
    assert type(found) is type(case.options)
    np.testing.assert_equal(vars(found), vars(old))


def analysis_of(operator, tmp_path):
    path = File().subgraph([operator]).save(tmp_path / "op.tflite")
    return tensorplan.analyze(path, ignore_stored_shapes=True).totals


def test_a_window_may_pad_and_dilate_its_input(tmp_path):
    window = options("StablehloReduceWindow", windowDimensions=[1, 2, 3], bodySubgraphIndex=1)
    window.windowStrides, window.padding = [1, 2, 1], [0, 0, 1, 2, 0, -1]
    window.baseDilations, window.windowDilations = [1, 2, 2], [1, 1, 2]
    file = File().subgraph([op("STABLEHLO_REDUCE_WINDOW", [X, 0.0], window)])
    file.subgraph([op("STABLEHLO_ADD", [Tensor(), Tensor()])])
    path = file.save(tmp_path / "op.tflite")
    assert oracle.check_shapes(path)["symbols"] == {}
    assert tensorplan.analyze(path).totals.ops == (2 * 4 * 2) * 6


def test_a_fused_activation_adds_its_ops(tmp_path):
    settings = options("FullyConnected", fusedActivationFunction=RELU6)
    totals = analysis_of(op("FULLY_CONNECTED", [X, weights(5, 4), weights(5)], settings), tmp_path)
    results = 2 * 3 * 5
    assert (totals.macs, totals.parameters) == (results * 4, 25)
    assert totals.ops == results * (2 * 4 + 1 + 2)


def test_an_lstm_counts_each_weight_once_a_step_and_its_state_as_no_parameter(tmp_path):
    inputs = [X, *lstm_weights(4, 6, 5, coupled=True), state(2, 5), state(2, 6)]
    settings = options("UnidirectionalSequenceLSTM", **TANH)
    totals = analysis_of(op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, settings), tmp_path)
    matrices = 3 * 6 * (4 + 5) + 5 * 6
    assert (totals.macs, totals.parameters) == (2 * 3 * matrices, matrices + 3 * 6)


def test_a_quantized_lookup_reads_only_its_rows(tmp_path):
    table = weights(1000, 8, dtype="int8", scale=0.1)
    totals = analysis_of(op("EMBEDDING_LOOKUP", [Tensor((3,), "int32"), table]), tmp_path)
    assert totals.bytes == 3 * 8 + 3 + 3 * 8 * 4
