"""Ops that several formats have, each costed as the elementwise steps that it stands for."""

from tensorplan.ir import DType
from tensorplan.ops.elementwise import Pointwise
from tensorplan.ops.functions import weight

FAKE_QUANTIZE = Pointwise(weight("clip", "sub", "mul", "round", "mul", "add"))
L2_NORMALIZE = Pointwise(weight("square", "add", "mul"))
LOG_CUM_SUM_EXP = Pointwise(weight("max", "exp", "log1p", "add"))
COMPLEX_ABS_WEIGHT = weight("square", "square", "add", "sqrt")


def local_response_norm(window: int) -> Pointwise:
    return Pointwise(window + weight("square", "mul", "add", "pow", "div"))


def bucketize(boundaries: int) -> Pointwise:
    return Pointwise(boundaries.bit_length(), DType.INT32)
