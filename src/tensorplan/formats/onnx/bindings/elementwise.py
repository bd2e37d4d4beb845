"""Elementwise ops, conversions and reductions."""

import numpy as np

from tensorplan.formats.binding import Native, like
from tensorplan.formats.onnx.bindings.registry import contrib, dtype_attribute, standard
from tensorplan.formats.onnx.types import dtype_of
from tensorplan.ir import DType, Fact, Op
from tensorplan.ops import composites
from tensorplan.ops.elementwise import Cast, Clip, Dropout, Elementwise, Pointwise, Where
from tensorplan.ops.quantize import Dequantize, DynamicQuantize, Quantize
from tensorplan.ops.reduce import ArgReduce, CumulativeSum, Reduce

_LARGEST = float(np.finfo(np.float32).max)
_SAME_NAME = """Abs Acos Acosh Add And Asin Asinh Atan Atanh Ceil Cos Cosh Div Equal Erf Exp
    Expm1 Floor Greater Less Log Log1p Max Mean Min Mish Mul Neg Not Or Pow PRelu Reciprocal
    Relu Round Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Tan Tanh Xor"""
FUNCTION_OF = {op: op.lower() for op in _SAME_NAME.split()} | {
    "BitwiseAnd": "bitwise_and",
    "BitwiseNot": "bitwise_not",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "GreaterOrEqual": "greater_equal",
    "HardSwish": "hard_swish",
    "IsNaN": "is_nan",
    "LessOrEqual": "less_equal",
    "Sum": "add",
}
COSTS_LIKE = {  # each has attributes that its function does not take
    **dict.fromkeys(("Elu", "Celu", "Selu"), "elu"),
    **dict.fromkeys(("Shrink", "ThresholdedRelu"), "threshold"),
    "BitShift": "shift",
    "IsInf": "is_inf",
    "Swish": "swish",
}
REDUCTION_OF = {
    "ReduceL1": "l1",
    "ReduceL2": "l2",
    "ReduceLogSum": "log_sum",
    "ReduceLogSumExp": "log_sum_exp",
    "ReduceMax": "max",
    "ReduceMean": "mean",
    "ReduceMin": "min",
    "ReduceProd": "prod",
    "ReduceSum": "sum",
    "ReduceSumSquare": "sum_square",
}

standard.fixed(**{op: Elementwise(function) for op, function in FUNCTION_OF.items()})
standard.fixed(**{op: Elementwise(name, is_stand_in=True) for op, name in COSTS_LIKE.items()})
standard.fixed(
    CastLike=Cast(),
    CumProd=Pointwise(),
    DynamicQuantizeLinear=DynamicQuantize(),
    LogCumSumExp=composites.LOG_CUM_SUM_EXP,
    Where=Where(),
)


@standard("Mod")
def mod(node: Native) -> Op:
    return Elementwise("fmod" if node.flag("fmod") else "mod")


@standard("Gelu")
def gelu(node: Native) -> Op:
    return Elementwise("gelu_tanh" if node.text("approximate", "none") == "tanh" else "gelu")


@standard("LeakyRelu")
def leaky_relu(node: Native) -> Op:
    return Elementwise("leaky_relu", (node.number("alpha", 0.01),))


@standard("HardSigmoid")
def hard_sigmoid(node: Native) -> Op:
    return Elementwise("hard_sigmoid", (node.number("alpha", 0.2), node.number("beta", 0.5)))


@standard("Clip")
def clip(node: Native) -> Op:
    if node.version >= 11:
        return Clip()
    return Clip(parameters=(node.number("min", -_LARGEST), node.number("max", _LARGEST)))


@standard("Cast")
def cast(node: Native) -> Op | None:
    if node.version < 6:
        return None
    spec = Cast.to(dtype_of(node.integer("to")))
    is_usual = node.flag("saturate", True) and node.text("round_mode", "up") == "up"
    return spec if is_usual else spec.as_stand_in()


@standard("Dropout")
def dropout(node: Native) -> Op:
    return Dropout(may_train=node.inputs > 2, mask_is_boolean=node.version >= 10)


@standard("QuantizeLinear")
@contrib("QuantizeLinear")
def quantize(node: Native) -> Op:
    dtype = dtype_attribute(node, "output_dtype")
    if dtype is DType.UNKNOWN:
        return Quantize(wiring=(0, 2))
    return Quantize(wiring=(0, like(dtype)))


@standard("DequantizeLinear")
@contrib("DequantizeLinear")
def dequantize(node: Native) -> Op:
    dtype = dtype_attribute(node, "output_dtype")
    return Dequantize(wiring=(0, 1 if dtype is DType.UNKNOWN else like(dtype)))


@standard(*REDUCTION_OF)
def reduce(node: Native) -> Op:
    return Reduce(
        REDUCTION_OF[node.op],
        keep_dims=node.flag("keepdims", True),
        empty_is_noop=node.flag("noop_with_empty_axes"),
        wiring=(0, node.setting("axes", 1)),
    )


@standard("ArgMax", "ArgMin")
def arg_reduce(node: Native) -> Op:
    return ArgReduce(node.flag("keepdims", True), wiring=(0, Fact.scalar(node.integer("axis", 0))))


@standard("CumSum")
def cumulative_sum(node: Native) -> Op:
    return CumulativeSum(node.flag("exclusive"), node.flag("reverse"))
