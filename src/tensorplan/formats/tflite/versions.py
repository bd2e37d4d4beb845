"""The version of an op that a new node needs, and the first runtime that has that version.

The facts are those of TensorFlow Lite's `op_version.cc` and `runtime_version.cc`, for the forms of
the ops that rewrites, conversion and quantization build.
"""

from collections.abc import Iterator

from tensorplan.ir import NOTHING_KNOWN, DType, Fact, Node, Value

# The first runtime of each version of an op, from version 1.
_RUNTIMES = {
    "ABS": "1.13 2.4 2.5 2.6 2.12",
    "ADD": "1.5 1.14 2.4 2.6",
    "ARG_MAX ARG_MIN": "1.9 1.14 2.9",
    "AVERAGE_POOL_2D MAX_POOL_2D SOFTMAX": "1.5 1.14 2.3",
    "BATCH_MATMUL": "2.3 2.3 2.4 2.5",
    "BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND": "1.6 1.14 2.3 2.12",
    "BROADCAST_TO": "2.5 2.5 2.5",
    "CAST": "1.5 2.7 2.8 2.9 2.12",
    "CEIL COS ELU FLOOR_DIV GREATER LESS_EQUAL LOG_SOFTMAX": "1.14 1.14",
    "CONCATENATION": "1.5 1.14 2.3 2.14",
    "CONV_2D": "1.5 1.14 1.14 2.3 2.4 2.9",
    "CUMSUM": "2.4",
    "DEPTH_TO_SPACE": "2.1 2.5",
    "DEPTHWISE_CONV_2D": "1.5 1.12 1.14 2.2 2.3 2.3",
    "DEQUANTIZE": "1.13.1 1.14 1.15",
    "DIV": "1.6 2.3",
    "EQUAL GREATER_EQUAL LESS NOT_EQUAL SELECT": "1.14 1.14",
    "EXP": "1.7 2.12",
    "EXPAND_DIMS POW SHAPE SQRT": "1.10",
    "FLOOR NEG SIN": "1.9",
    "FLOOR_MOD": "1.13",
    "FULLY_CONNECTED": "1.5 1.10 1.14 1.14 2.0 2.1 2.3 2.3 2.3 2.11 2.15 2.17",
    "GATHER": "1.6 1.14 1.15 2.4 2.5",
    "GATHER_ND": "1.14 2.3 2.5",
    "GELU": "2.9 2.9",
    "HARD_SWISH": "1.15",
    "L2_NORMALIZATION SPACE_TO_DEPTH": "1.5 1.14",
    "LEAKY_RELU": "1.13.1 2.3",
    "LOG": "1.14 2.15",
    "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_PROD": "1.11",
    "LOGISTIC MAXIMUM MINIMUM TANH": "1.14 1.14 2.3 2.3",
    "MEAN": "1.6 1.14 2.4",
    "MIRROR_PAD": "1.13.1 2.3 2.12",
    "MUL": "1.5 1.14 1.15 2.3 2.6",
    "PACK": "1.11 1.14 2.3",
    "PAD": "1.5 1.14 2.4 2.6",
    "PADV2": "1.9 1.14 2.4 2.6",
    "PRELU": "1.8",
    "QUANTIZE": "1.14 1.15",
    "REDUCE_MAX REDUCE_MIN": "1.11 1.14 2.5",
    "RELU": "1.5 2.1 2.5",
    "RELU6": "1.5 1.14 2.5",
    "RELU_0_TO_1": "2.10",
    "RELU_N1_TO_1 RESHAPE": "1.5",
    "RESIZE_BILINEAR": "1.7 1.14 2.2 2.5",
    "RESIZE_NEAREST_NEIGHBOR": "1.13.1 1.14 2.3 2.4",
    "REVERSE_V2": "1.14 2.2 2.5",
    "ROUND": "1.14",
    "RSQRT": "1.10 2.5 2.15",
    "SELECT_V2": "2.2",
    "SIGN": "2.11 2.12",
    "SLICE": "1.14 1.14 1.14 2.4 2.5",
    "SPLIT": "1.5 1.14 1.14 2.3",
    "SPLIT_V": "1.13.1 2.3",
    "SQUARE": "1.12",
    "SQUARED_DIFFERENCE": "1.13.1 2.5",
    "SQUEEZE": "1.6 2.5",
    "STRIDED_SLICE": "1.6 1.14 2.1 2.2 2.5 2.6 2.14 2.14",
    "SUB": "1.6 1.14 2.3 2.4 2.4",
    "SUM": "1.10 1.15",
    "TILE": "1.10.1 2.2 2.8",
    "TOPK_V2": "1.7 1.14",
    "TRANSPOSE": "1.6 1.14 1.15 2.3 2.4 2.12",
    "TRANSPOSE_CONV": "1.9 2.2 2.3 2.13",
    "UNPACK": "1.11 1.14 2.2 2.3",
}
_RUNTIMES_OF = {op: runtimes.split() for ops, runtimes in _RUNTIMES.items() for op in ops.split()}

# By the type of an op's data: the ops that need each version.
_BY_DTYPE = {
    DType.INT8: {
        2: "ABS ADD ARG_MAX ARG_MIN AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND CONCATENATION "
        "DEPTH_TO_SPACE DEQUANTIZE EQUAL EXP GATHER GELU GREATER GREATER_EQUAL L2_NORMALIZATION "
        "LESS LESS_EQUAL LOG LOGISTIC LOG_SOFTMAX MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD MUL "
        "NOT_EQUAL PACK PAD PADV2 REDUCE_MAX REDUCE_MIN RELU RELU6 RESIZE_BILINEAR "
        "RESIZE_NEAREST_NEIGHBOR RSQRT SELECT SLICE SOFTMAX SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT "
        "SPLIT_V SQUARED_DIFFERENCE STRIDED_SLICE SUB SUM TANH TOPK_V2 TRANSPOSE TRANSPOSE_CONV "
        "UNPACK",
        3: "BROADCAST_TO CAST CONV_2D DEPTHWISE_CONV_2D REVERSE_V2 TILE",
        4: "FULLY_CONNECTED",
    },
    DType.INT16: {
        2: "EXP LEAKY_RELU LOG SPLIT_V",
        3: "ABS ADD AVERAGE_POOL_2D BATCH_MATMUL BROADCAST_TO CONCATENATION DEQUANTIZE GATHER_ND "
        "LOGISTIC MAX_POOL_2D MEAN MIRROR_PAD PACK PAD PADV2 REDUCE_MAX REDUCE_MIN RELU RELU6 "
        "RSQRT SOFTMAX TANH TRANSPOSE_CONV",
        4: "BATCH_TO_SPACE_ND CONV_2D GATHER MAXIMUM MINIMUM MUL RESIZE_BILINEAR "
        "RESIZE_NEAREST_NEIGHBOR SLICE SPACE_TO_BATCH_ND SPLIT UNPACK",
        5: "DEPTHWISE_CONV_2D SUB TRANSPOSE",
        7: "FULLY_CONNECTED",
    },
    DType.INT32: {2: "SIGN", 3: "SPLIT", 5: "ABS"},
    DType.INT64: {4: "ADD SUB", 5: "MUL"},
    DType.UINT32: {2: "CAST", 4: "CONCATENATION"},
    DType.BOOL: {2: "REVERSE_V2", 3: "ARG_MAX ARG_MIN GATHER STRIDED_SLICE TRANSPOSE UNPACK"},
    DType.FLOAT16: {3: "DEQUANTIZE"},
    DType.FLOAT32: {2: "FLOOR_DIV"},
    DType.STRING: {2: "GATHER_ND SQUEEZE TILE", 3: "SLICE", 5: "STRIDED_SLICE"},
}
_VERSION_FOR = {
    (op, dtype): version
    for dtype, versions in _BY_DTYPE.items()
    for version, ops in versions.items()
    for op in ops.split()
}
_DATA_INPUT = {"SPLIT": 1, "TRANSPOSE_CONV": 2}  # where it is not the first
_PAST_FOUR_AXES = {"PAD": 4, "PADV2": 4, "SLICE": 5, "STRIDED_SLICE": 4, "TRANSPOSE": 4}
_BROADCAST_PAST_FOUR_AXES = {"DIV": 2, "MAXIMUM": 3, "MINIMUM": 3, "SUB": 3}
_ON_INT8_WEIGHTS_ALONE = {"CONV_2D": 5, "DEPTHWISE_CONV_2D": 6, "FULLY_CONNECTED": 9}
_FOR_ATTRIBUTES = {  # that are neither zero nor false
    ("BATCH_MATMUL", "asymmetric_quantize_inputs"): 4,
    ("FULLY_CONNECTED", "keep_num_dims"): 5,
    ("GATHER", "batch_dims"): 5,
    ("RESIZE_BILINEAR", "half_pixel_centers"): 3,
    ("RESIZE_NEAREST_NEIGHBOR", "align_corners"): 3,
    ("RESIZE_NEAREST_NEIGHBOR", "half_pixel_centers"): 3,
    ("STRIDED_SLICE", "ellipsis_mask"): 6,
    ("STRIDED_SLICE", "new_axis_mask"): 6,
    ("STRIDED_SLICE", "offset"): 8,
}


def needed_by(node: Node) -> tuple[int, str] | None:
    """None for an op that nothing here builds."""
    if node.domain or node.op not in _RUNTIMES_OF or not node.inputs:
        return None
    version = max(_versions(node))
    runtime = _RUNTIMES_OF[node.op][version - 1]
    return version, runtime if runtime.count(".") == 2 else f"{runtime}.0"


def _versions(node: Node) -> Iterator[int]:
    """The version that each trait of the node needs."""
    op, attributes, facts = node.op, node.attributes, list(map(_type, node.inputs))
    x = facts[min(_DATA_INPUT.get(op, 0), len(facts) - 1)]
    yield _VERSION_FOR.get((op, x.dtype), 1)
    yield from (_FOR_ATTRIBUTES.get((op, name), 1) for name in attributes if attributes[name])
    if max(fact.rank or 0 for fact in facts) > 4:
        yield _PAST_FOUR_AXES.get(op, 1)
        if len({fact.shape for fact in facts}) > 1:
            yield _BROADCAST_PAST_FOUR_AXES.get(op, 1)
    if x.dtype is DType.FLOAT32 and facts[1:] and facts[1].dtype is DType.INT8:
        yield _ON_INT8_WEIGHTS_ALONE.get(op, 1)
    result, scales = _type(node.outputs[0]), list(map(_scales, (*node.inputs, *node.outputs)))
    match op:
        case "BROADCAST_TO":
            yield 2  # version 1 was withdrawn
        case "CAST" if {x.dtype, result.dtype} & {DType.FLOAT16, DType.FLOAT64}:
            yield 5
        case "CAST" if DType.UINT16 in (x.dtype, result.dtype):
            yield 4
        case "CAST" if result.dtype is DType.INT8:
            yield 3
        case "CONV_2D" if x.rank and x.dim(-1) != facts[1].dim(-1):  # in groups
            yield 6
        case "DEPTHWISE_CONV_2D":
            dilations = {attributes.get(f"dilation_{axis}_factor", 1) for axis in "hw"}
            yield 1 if dilations == {1} else 2
        case "FULLY_CONNECTED" if len(scales[1]) > 1:
            yield 12  # an older runtime would apply the first scale to every channel
        case "FULLY_CONNECTED" if len(facts) == 2:
            yield 6
        case "MUL" if all(scales) and scales[0][0] * scales[1][0] >= scales[2][0]:
            yield 3
        case "QUANTIZE" if result.dtype is DType.INT16:
            yield 2
        case "TRANSPOSE" if (x.rank or 0) > 5:
            yield 6
        case "TRANSPOSE_CONV" if node.spec.activation:
            yield 4
        case "TRANSPOSE_CONV" if any(node.inputs[3:]):
            yield 3


def _type(value: Value | None) -> Fact:
    return (value and (value.data.fact if value.data else value.declared)) or NOTHING_KNOWN


def _scales(value: Value | None) -> tuple[float, ...]:
    return value.quantization.scales if value and value.quantization else ()


def release(version: str) -> list[int]:
    """A runtime's version, in a form that sorts."""
    return [int(part) for part in version.split(".") if part.isdecimal()]
