"""Elementwise ops, conversions and reductions."""

from tensorplan.formats.binding import Native, like
from tensorplan.formats.tflite.bindings.registry import activation, builtin, given, result_type
from tensorplan.formats.tflite.schema import dtype_named
from tensorplan.ir import DType, Op
from tensorplan.ops import composites
from tensorplan.ops.elementwise import Cast, Clip, Elementwise, Pointwise, Select, Where
from tensorplan.ops.mobile import Densify
from tensorplan.ops.quantize import Dequantize, Quantize
from tensorplan.ops.reduce import ArgReduce, CumulativeSum, Reduce
from tensorplan.ops.views import Bitcast

_SAME_NAME = """ABS ATAN2 BITWISE_XOR CEIL COS ELU EQUAL EXP FLOOR FLOOR_DIV GREATER GREATER_EQUAL
    HARD_SWISH LESS LESS_EQUAL LOG NEG NOT_EQUAL POW PRELU RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND
    RSQRT SIGN SIN SQRT SQUARE TANH STABLEHLO_ABS STABLEHLO_ADD STABLEHLO_FLOOR STABLEHLO_LOG
    STABLEHLO_RSQRT STABLEHLO_TANH"""
_FUNCTIONS = {op: op.removeprefix("STABLEHLO_").lower() for op in _SAME_NAME.split()} | {
    "ADD_N": "add",
    "FLOOR_MOD": "mod",
    "LOGICAL_AND": "and",
    "LOGICAL_NOT": "not",
    "LOGICAL_OR": "or",
    "LOGISTIC": "sigmoid",
    "MAXIMUM": "max",
    "MINIMUM": "min",
    "STABLEHLO_AND": "bitwise_and",
    "STABLEHLO_COSINE": "cos",
    "STABLEHLO_DIVIDE": "div",
    "STABLEHLO_EXPONENTIAL": "exp",
    "STABLEHLO_LOGISTIC": "sigmoid",
    "STABLEHLO_MAXIMUM": "max",
    "STABLEHLO_MINIMUM": "min",
    "STABLEHLO_MULTIPLY": "mul",
    "STABLEHLO_NEGATE": "neg",
    "STABLEHLO_OR": "bitwise_or",
    "STABLEHLO_POWER": "pow",
    "STABLEHLO_REMAINDER": "fmod",
    "STABLEHLO_SUBTRACT": "sub",
}
_REDUCTIONS = {
    "MEAN": "mean",
    "REDUCE_ALL": "all",
    "REDUCE_ANY": "any",
    "REDUCE_MAX": "max",
    "REDUCE_MIN": "min",
    "REDUCE_PROD": "prod",
    "SUM": "sum",
}
_OPS_OF_PARTS = {"COMPLEX_ABS": composites.COMPLEX_ABS_WEIGHT, "IMAG": 0, "REAL": 0}

builtin.fixed(**{op: Elementwise(function) for op, function in _FUNCTIONS.items()})
builtin.fixed(
    DENSIFY=Densify(0),
    FAKE_QUANT=composites.FAKE_QUANTIZE,
    SELECT=Select(),
    RIGHT_SHIFT=Elementwise("shift", is_stand_in=True),
    STABLEHLO_SHIFT_LEFT=Elementwise("shift", is_stand_in=True),
    SELECT_V2=Where(),
    STABLEHLO_CLAMP=Clip(wiring=(1, 0, 2)),
    STABLEHLO_SELECT=Where(),
)


@builtin("ADD", "DIV", "MUL", "SQUARED_DIFFERENCE", "SUB")
def arithmetic(node: Native) -> Op:
    is_quantized = any(value and value.quantization for value in node.node.outputs)
    function = "quantized_binary" if is_quantized else node.op.lower()
    return Elementwise(function, activation=activation(node))


@builtin("LEAKY_RELU")
def leaky_relu(node: Native) -> Op:
    return Elementwise("leaky_relu", (node.number("alpha", 0.0),))


@builtin("GELU")
def gelu(node: Native) -> Op:
    return Elementwise("gelu_tanh" if node.flag("approximate") else "gelu")


@builtin("BUCKETIZE")
def bucketize(node: Native) -> Op:
    return composites.bucketize(len(node.many("boundaries", float)))


@builtin(*_OPS_OF_PARTS)
def complex_part(node: Native) -> Op:
    return Pointwise(_OPS_OF_PARTS[node.op], result_type(node, DType.FLOAT32))


@builtin("CAST", "STABLEHLO_CONVERT")
def cast(node: Native) -> Op:
    return Cast.to(result_type(node, dtype_named(node.text("out_data_type", ""))))


@builtin("BITCAST")
def bitcast(node: Native) -> Op:
    return Bitcast(result_type(node, DType.UNKNOWN))


@builtin("QUANTIZE")
def quantize(node: Native) -> Op:
    return Quantize(wiring=(0, like(result_type(node, DType.INT8))))


@builtin("DEQUANTIZE")
def dequantize(node: Native) -> Op:
    dtype = result_type(node, DType.FLOAT32)
    if given(node).dtype.is_float:  # a cast, by which delegates know that float16 will do
        return Cast.to(dtype).as_stand_in()
    return Dequantize(wiring=(0, like(dtype)))


@builtin(*_REDUCTIONS)
def reduce(node: Native) -> Op:
    return Reduce(_REDUCTIONS[node.op], node.flag("keep_dims"), empty_is_noop=True)


@builtin("ARG_MAX", "ARG_MIN")
def arg_reduce(node: Native) -> Op:
    return ArgReduce(dtype=result_type(node, dtype_named(node.text("output_type", "INT64"))))


@builtin("CUMSUM")
def cumulative_sum(node: Native) -> Op:
    return CumulativeSum(node.flag("exclusive"), node.flag("reverse"))
