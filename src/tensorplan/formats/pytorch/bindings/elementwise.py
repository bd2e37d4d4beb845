"""Elementwise ops, conversions and reductions."""

from typing import Any

from tensorplan.formats.binding import like
from tensorplan.formats.pytorch.bindings.registry import binds
from tensorplan.formats.pytorch.calls import Call, scalar_dtype, type_of
from tensorplan.ir import DType, Fact, Op, Value
from tensorplan.ops import composites
from tensorplan.ops.elementwise import (
    Cast,
    Clip,
    Dropout,
    Elementwise,
    GatedHalves,
    Pointwise,
    Where,
)
from tensorplan.ops.functions import FUNCTIONS, weight
from tensorplan.ops.implied import Differences
from tensorplan.ops.quantize import Dequantize, Quantize
from tensorplan.ops.reduce import ArgReduce, CumulativeSum, Reduce, ReduceWithIndices
from tensorplan.ops.views import Identity

_SAME_NAME = """abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or
    bitwise_xor ceil cos cosh div erf erfc exp expm1 floor fmod log log1p mish mul neg pow
    reciprocal relu relu6 round rsqrt sigmoid sign sin sinh sqrt square sub tan tanh xlogy"""
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "lt": "less",
    "le": "less_equal",
}
_FUNCTION_OF = {
    **{op: op for op in _SAME_NAME.split()},
    **_COMPARISONS,
    **{f"logical_{op}": op for op in ("and", "or", "xor", "not")},
    **{f"__{i}{op}__": f"bitwise_{op}" for op in ("and", "or", "xor") for i in ("", "i")},
    "floor_divide": "floor_div",
    "hardswish": "hard_swish",
    "isfinite": "is_finite",
    "isinf": "is_inf",
    "isnan": "is_nan",
    "maximum": "max",
    "minimum": "min",
    "multiply": "mul",
    "remainder": "mod",
    "silu": "swish",
    "true_divide": "div",
}
_ON_SIZES = {
    **{op: op for op in ("add", "sub", "mul", "mod", "neg", "pow")},
    **_COMPARISONS,
    "and": "and",
    "or": "or",
    "floordiv": "floor_div",
    "truediv": "div",
    "sym_max": "max",
    "sym_min": "min",
    "sym_not": "not",
}
_COSTS_LIKE = {
    **dict.fromkeys(("elu", "celu", "selu"), ("elu",)),
    **dict.fromkeys(("log2", "log10", "exp2"), ("log",)),
    **dict.fromkeys(("threshold", "nan_to_num", "hardshrink", "softshrink"), ("threshold",)),
    **dict.fromkeys(("__lshift__", "__rshift__", "trunc"), ("shift",)),
    "addcdiv": ("div", "add"),
    "addcmul": ("mul", "add"),
    "hardsigmoid": ("hard_sigmoid",),
    "leaky_relu": ("leaky_relu",),
    "lerp": ("sub", "mul", "add"),
    "log_sigmoid": ("softplus", "neg"),
    "polar": ("cos", "sin", "mul", "mul"),
    "prelu": ("prelu",),
    "softplus": ("softplus",),
}
_REDUCTIONS = {
    **{op: op for op in ("sum", "mean", "prod", "all", "any")},
    **dict.fromkeys(("norm", "linalg_vector_norm"), "l2"),
    **dict.fromkeys(("var", "std"), "sum_square"),
    "amax": "max",
    "amin": "min",
    "logsumexp": "log_sum_exp",
}


def _applied(call: Call, function: str, operands: list[Any]) -> Op:
    """PyTorch promotes the operands to one type, which is the result's unless that is a test's."""
    dtype = call.result.dtype
    if FUNCTIONS[function].is_test:
        dtype = _widest(operands)
    wiring = tuple(call.source(operand, dtype) for operand in operands)
    return Elementwise(function, wiring=wiring, is_stand_in=call.get("alpha", 1) != 1)


def _widest(operands: list[Any]) -> DType:
    """A tensor's type wins over a number's of the same kind."""

    def ranked(operand: Any) -> tuple[bool, bool, bool, int, DType]:
        is_tensor = isinstance(operand, Value)
        dtype = type_of(operand).dtype if is_tensor else scalar_dtype(operand)
        return dtype.is_float, dtype.is_integer, is_tensor, dtype.bits, dtype

    return max(map(ranked, operands))[-1]


@binds(*_FUNCTION_OF)
def elementwise(call: Call) -> Op:
    function = _FUNCTION_OF[call.op]
    if rounding := call.get("rounding_mode"):
        function = "floor_div" if rounding == "floor" else "truncate_div"
    return _applied(call, function, [*call.arguments.values()][: FUNCTIONS[function].operands or 2])


@binds(*_ON_SIZES, domain="_operator")
@binds("sym_max sym_min sym_not", domain="torch")
def on_sizes(call: Call) -> Op:
    return _applied(call, _ON_SIZES[call.op], [*call.arguments.values()])


@binds("rsub")
def reversed_subtraction(call: Call) -> Op:
    return _applied(call, "sub", [call.get("other"), call.get("self")])


@binds("gelu")
def gelu(call: Call) -> Op:
    is_tanh = call.get("approximate") == "tanh"
    return _applied(call, "gelu_tanh" if is_tanh else "gelu", [call.get("self")])


@binds(*_COSTS_LIKE)
def pointwise(call: Call) -> Op:
    return Pointwise(weight(*_COSTS_LIKE[call.op]), call.result.dtype)


@binds("glu")
def gated(call: Call) -> Op:
    return GatedHalves(weight("sigmoid", "mul"))


@binds("clamp clip clamp_min clamp_max hardtanh")
def clamp(call: Call) -> Op:
    bounds = call.get("min"), call.get("max")
    if call.op == "hardtanh":
        bounds = call.get("min_val", -1), call.get("max_val", 1)
    operands = call.get("self"), *bounds
    return Clip(wiring=tuple(call.source(operand, call.result.dtype) for operand in operands))


@binds("where masked_fill")
def where(call: Call) -> Op:
    names = ("condition", "self", "other") if call.op == "where" else ("mask", "value", "self")
    sides = (call.source(call.arguments[name], call.result.dtype) for name in names[1:])
    return Where(wiring=(*call.wired(names[0]), *sides))


@binds("to _to_copy type_as item _local_scalar_dense")
@binds("convert_element_type", domain="prims")
@binds("sym_float sym_int", domain="torch")
@binds("trunc", domain="math")
def cast(call: Call) -> Op:
    x = type_of(call.node.inputs[0])
    return Identity() if x.dtype is call.result.dtype else Cast.to(call.result.dtype)


@binds("dropout feature_dropout alpha_dropout native_dropout")
def dropout(call: Call) -> Op:
    if call.get("train"):
        return Dropout(may_train=True, wiring=(0, None, Fact.scalar(True, DType.BOOL)))
    return Identity()


@binds("quantize_per_tensor quantize_per_channel", domain="quantized_decomposed")
def quantize(call: Call) -> Op:
    return Quantize(wiring=(0, like(call.result.dtype)))


@binds("dequantize_per_tensor dequantize_per_channel", domain="quantized_decomposed")
def dequantize(call: Call) -> Op:
    return Dequantize(wiring=(0, like(call.result.dtype)))


@binds("fake_quantize_per_tensor_affine fake_quantize_per_channel_affine")
def fake_quantize(call: Call) -> Op:
    return composites.FAKE_QUANTIZE


@binds(*_REDUCTIONS)
def reduce(call: Call) -> Op:
    wiring = call.source(call.get("self"), call.result.dtype), call.vector(call.get("dim"))
    is_other = _REDUCTIONS[call.op] in ("l2", "sum_square")
    keeps = bool(call.get("keepdim"))
    return Reduce(_REDUCTIONS[call.op], keeps, wiring=wiring, is_stand_in=is_other)


@binds("max min")
def extreme(call: Call) -> Op:
    if call.has("other"):
        return _applied(call, call.op, [call.get("self"), call.get("other")])
    kind = ReduceWithIndices if call.has("dim") else Reduce
    return kind(call.op, bool(call.get("keepdim")), wiring=(0, call.vector(call.get("dim"))))


@binds("argmax argmin")
def arg_reduce(call: Call) -> Op:
    return ArgReduce(bool(call.get("keepdim")), wiring=(0, call.vector(call.get("dim"))))


@binds("diff")
def differences(call: Call) -> Op:
    wiring = call.wired("self", "prepend", "append")
    return Differences(call.integer("dim", -1), call.integer("n", 1), wiring=wiring)


@binds("cumsum cumprod")
def cumulative(call: Call) -> Op:
    wiring = call.source(call.get("self"), call.result.dtype), *call.wired("dim")
    return CumulativeSum(wiring=wiring, is_stand_in=call.op != "cumsum")
