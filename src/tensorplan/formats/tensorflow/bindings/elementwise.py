"""Elementwise ops, conversions and reductions."""

import re

from tensorplan.formats.binding import Native, like
from tensorplan.formats.tensorflow.bindings.registry import channel_axis, dtype, standard
from tensorplan.ir import DType, Fact, Op
from tensorplan.ops import composites
from tensorplan.ops.elementwise import (
    AddAll,
    AddBias,
    Cast,
    Clip,
    Elementwise,
    Pointwise,
    Select,
    Where,
)
from tensorplan.ops.functions import weight
from tensorplan.ops.quantize import Dequantize, QuantizeInRange
from tensorplan.ops.reduce import ArgReduce, CumulativeSum, Reduce
from tensorplan.ops.views import Bitcast

_SAME_NAME = """Abs Acos Acosh Add Asin Asinh Atan Atan2 Atanh BitwiseAnd BitwiseOr BitwiseXor Ceil
    Cos Cosh Div DivNoNan Elu Equal Erf Erfc Exp Expm1 Floor FloorDiv Greater GreaterEqual IsFinite
    IsInf IsNan Less LessEqual Log Log1p Mul MulNoNan Neg NotEqual Pow Reciprocal Relu Relu6 Round
    Rsqrt Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Square SquaredDifference Sub Tan Tanh
    Xlogy"""
FUNCTION_OF = {op: re.sub(r"\B([A-Z])", r"_\1", op).lower() for op in _SAME_NAME.split()} | {
    "AddV2": "add",
    "FloorMod": "mod",
    "Inv": "reciprocal",
    "Invert": "bitwise_not",
    "LogicalAnd": "and",
    "LogicalNot": "not",
    "LogicalOr": "or",
    "Maximum": "max",
    "Minimum": "min",
    "Mod": "fmod",
    "RealDiv": "div",
    "Rint": "round",
    "TruncateMod": "fmod",
}
_COSTS_LIKE = {
    "LeftShift": "shift",
    "RightShift": "shift",
    "Selu": "elu",
    "Xdivy": "div_no_nan",
    "Xlog1py": "xlogy",
}
REDUCTION_OF = {op: op.lower() for op in ("All", "Any", "Max", "Mean", "Min", "Prod", "Sum")} | {
    "EuclideanNorm": "l2"
}
_FAKE_QUANTIZERS = """FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars
    FakeQuantWithMinMaxVarsPerChannel QuantizeAndDequantize QuantizeAndDequantizeV2
    QuantizeAndDequantizeV3 QuantizeAndDequantizeV4"""
_OPS_OF_PARTS = {
    "Angle": weight("atan2"),
    "ComplexAbs": composites.COMPLEX_ABS_WEIGHT,
    "Imag": 0,
    "Real": 0,
}
_SPECIAL = Pointwise(weight("log", "log", "div"))  # a polynomial or a series of about this length

standard.fixed(**{op: Elementwise(function) for op, function in FUNCTION_OF.items()})
standard.fixed(**{op: Elementwise(name, is_stand_in=True) for op, name in _COSTS_LIKE.items()})
standard.fixed(**dict.fromkeys(_FAKE_QUANTIZERS.split(), composites.FAKE_QUANTIZE))
standard.fixed(**dict.fromkeys(("BesselI0e", "Digamma", "Erfinv", "Lgamma", "Ndtri"), _SPECIAL))
standard.fixed(
    AccumulateNV2=AddAll(),
    AddN=AddAll(),
    BiasAddV1=AddBias(),
    CheckNumerics=Pointwise(),
    CheckNumericsV2=Pointwise(),
    ClipByValue=Clip(),
    Conj=Pointwise(),
    Cumprod=Pointwise(),
    CumulativeLogsumexp=composites.LOG_CUM_SUM_EXP,
    L2Loss=Reduce("half_sum_square"),
    PopulationCount=Pointwise(dtype=DType.UINT8),
    Select=Select(),
    SelectV2=Where(),
)


@standard("BiasAdd")
def bias_add(node: Native) -> Op:
    return AddBias() if channel_axis(node) == -1 else Pointwise()


@standard("LeakyRelu")
def leaky_relu(node: Native) -> Op:
    return Elementwise("leaky_relu", (node.number("alpha", 0.2),))


@standard("TruncateDiv")
def truncate_div(node: Native) -> Op:
    return Elementwise("div" if dtype(node, "T").is_integer else "truncate_div")


@standard("Bucketize")
def bucketize(node: Native) -> Op:
    return composites.bucketize(len(node.many("boundaries", float)))


@standard(*_OPS_OF_PARTS)
def complex_part(node: Native) -> Op:
    return Pointwise(_OPS_OF_PARTS[node.op], dtype(node, "Tout", DType.FLOAT32))


@standard("Complex")
def complex_(node: Native) -> Op:
    return Elementwise("complex")


@standard("Cast")
def cast(node: Native) -> Op:
    wanted = dtype(node, "DstT")
    return Pointwise(dtype=wanted) if node.flag("Truncate") else Cast.to(wanted)


@standard("Bitcast")
def bitcast(node: Native) -> Op:
    return Bitcast(dtype(node, "type"))


@standard("QuantizeV2")
def quantize(node: Native) -> Op:
    return QuantizeInRange(wiring=(0, like(dtype(node, "T")), 1))


@standard("Dequantize")
def dequantize(node: Native) -> Op:
    return Dequantize(wiring=(0, like(dtype(node, "dtype", DType.FLOAT32))))


@standard(*REDUCTION_OF)
def reduce(node: Native) -> Op:
    return Reduce(REDUCTION_OF[node.op], node.flag("keep_dims"), empty_is_noop=True)


@standard("ArgMax", "ArgMin")
def arg_reduce(node: Native) -> Op:
    return ArgReduce(dtype=dtype(node, "output_type", DType.INT64))


@standard("InTopK", "InTopKV2")
def in_top_k(node: Native) -> Op:
    return ArgReduce(dtype=DType.BOOL, wiring=(0, Fact.scalar(1)))


@standard("Cumsum")
def cumulative_sum(node: Native) -> Op:
    return CumulativeSum(node.flag("exclusive"), node.flag("reverse"))
