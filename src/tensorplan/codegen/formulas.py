"""Each elementwise function, written once for scalars and vectors of any width.

Names and operands are those of `ops.functions`. The polynomials are minimax fits.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce

from tensorplan.codegen.values import BOOL, F32, I32, Number, Val
from tensorplan.ir import DType

_ROUNDER = 1.5 * 2**23  # adding it leaves a small number's nearest integer in the low bits
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.12194440e-4
_EXP = (0.0082903085, 0.041897967, 0.16667637, 0.4999915, 0.9999997, 1)
_ROUGH_EXP = (0.16517954, 0.5041311, 1.0001959, 1)  # within 1e-4
_ERF = (
    (0.00027148606, 0.007464402, 0.06380297, 0.289366, 1.128379),
    (1.6222515e-05, 0.0018807669, 0.022441048, 0.15316555, 0.5897711, 1),
)
_TANH = (
    (1.426917e-08, 2.1251e-05, 0.003534024, 0.13413244, 1),
    (8.1450986e-07, 0.00033488602, 0.02602274, 0.46746567, 1),
)


def at_least(x: Val, bound: Number) -> Val:
    """NaN in `x` stays. This is one instruction, where a maximum that keeps either's is four."""
    return (x < bound).select(bound, x)


def at_most(x: Val, bound: Number) -> Val:
    return (x > bound).select(bound, x)


def clip(x: Val, low: Number, high: Number) -> Val:
    return at_most(at_least(x, low), high)


def _polynomial(x: Val, coefficients: Sequence[float]) -> Val:
    y = x.fn.lift(coefficients[0], F32)
    for coefficient in coefficients[1:]:
        y = y * x + coefficient
    return y


def _exp(x: Val, coefficients: Sequence[float]) -> Val:
    """As 2^(n - 1) times twice e^r, which reaches the largest floats. Below e^-87 it gives 0."""
    x = at_least(x, -87.5)
    shifted = x * math.log2(math.e) + (_ROUNDER + 126)
    n = shifted - (_ROUNDER + 126)
    rest = (
        n * -math.log(2) + x if coefficients is _ROUGH_EXP else n * -_LN2_LOW + (n * -_LN2_HIGH + x)
    )
    return _polynomial(rest, [2 * c for c in coefficients]) * (shifted.bits(I32) << 23).bits(F32)


def exp(x: Val) -> Val:
    return _exp(at_most(x, 89.5), _EXP)


def exp_of_negative(x: Val, *, is_rough: bool = False) -> Val:
    return _exp(x, _ROUGH_EXP if is_rough else _EXP)


def log(x: Val) -> Val:
    is_tiny = x < 2.0**-126
    bits = is_tiny.select(x * 2.0**24, x).bits(I32)
    power = (bits - 0x3F3504F3) >> 23  # which leaves a mantissa from 1/sqrt(2) to sqrt(2)
    mantissa = (bits - (power << 23)).bits(F32)
    s = (mantissa - 1) / (mantissa + 1)
    series = s * _polynomial(s * s, [2 / n for n in (9, 7, 5, 3, 1)])
    y = cast(is_tiny.select(power - 24, power), F32) * math.log(2) + series
    special = x.compare("eq", 0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(y, special)


def _log1p(x: Val) -> Val:
    """The quotient makes up for what rounding 1 + x has lost."""
    whole = x + 1
    is_plain = whole.compare("eq", 1) | x.compare("eq", math.inf)
    return is_plain.select(x, log(whole) * (x / (whole - 1)))


def _saturating(fit: tuple[Sequence[float], Sequence[float]], limit: float, x: Val) -> Val:
    square = x * x
    ratio = x * _polynomial(square, fit[0]) / _polynomial(square, fit[1])
    return (square > limit**2).select(x.fn.lift(1, F32).intrinsic("copysign", x), ratio)


erf, tanh = partial(_saturating, _ERF, 3.8), partial(_saturating, _TANH, 8.5)


def _sigmoid(x: Val) -> Val:
    return 1 / (1 + exp(-x))


def _softplus(x: Val) -> Val:
    return at_least(x, 0) + _log1p(exp_of_negative(-_abs(x)))


def _gelu(x: Val) -> Val:
    half = x * 0.5
    return half * erf(x * math.sqrt(0.5)) + half


def _gelu_tanh(x: Val) -> Val:
    scale = -2 * math.sqrt(2 / math.pi)
    return x / (1 + exp(x * (x * x * (0.044715 * scale) + scale)))


def _abs(x: Val) -> Val:
    return x.intrinsic("fabs") if x.dtype is F32 else (x < 0).select(-x, x)


def _extreme(name: str, a: Val, b: Val) -> Val:
    return a.intrinsic(f"{name}imum" if a.dtype is F32 else a.sign + name, b)


def _quotient(a: Val, b: Val) -> Val:
    """Rules refuse an integer 0. Dividing by it, or the least integer by -1, would trap."""
    if a.dtype is F32:
        return a / b
    is_negation = b.compare("eq", -1) & (b < 0)
    return is_negation.select(-a, a / (is_negation | b.compare("eq", 0)).select(1, b))


def _fmod(a: Val, b: Val) -> Val:
    return a.binary("rem", b) if a.dtype is F32 else a - _quotient(a, b) * b


def floor_mod(a: Val, b: Val) -> Val:
    rest = _fmod(a, b)
    return (rest.compare("ne", 0) & ((rest < 0) ^ (b < 0))).select(rest + b, rest)


def floor_div(a: Val, b: Val) -> Val:
    return (a / b).intrinsic("floor") if a.dtype is F32 else _quotient(a - floor_mod(a, b), b)


def cast(x: Val, dtype: DType) -> Val:
    if x.dtype is dtype:
        return x
    if dtype is BOOL:
        return x.compare("ne", 0)
    if x.dtype is DType.BFLOAT16:
        return cast((x.convert("zext", I32) << 16).bits(F32), dtype)
    if dtype is DType.BFLOAT16:  # to the nearest, and to even on a tie
        bits = (x := cast(x, F32)).bits(I32)
        rounded = x.compare("ne", x).select(0x7FC00000, bits + 0x7FFF + ((bits >> 16) & 1))
        return (rounded >> 16).convert("trunc", dtype)
    if dtype is F32:
        return x.convert(f"{x.sign}itofp", F32)
    if x.dtype is F32:
        whole = x.convert("fptosi", DType.INT64 if dtype.bits > 32 else I32)
        return cast(x.fn.emit(f"freeze {whole}", whole.dtype, x.lanes), dtype)
    if x.dtype is BOOL or x.dtype.bits < dtype.bits:
        return x.convert("sext" if x.sign == "s" else "zext", dtype)
    return x.convert("trunc", dtype) if x.dtype.bits > dtype.bits else x.bits(dtype)


def _quantize(x: Val, inverse: Val, zero: Val) -> Val:
    """Gives the type of `zero`, which has up to 16 bits."""
    start = _ROUNDER - cast(zero, F32)
    low, high = start + zero.dtype.range.lo, start + zero.dtype.range.hi
    return cast(clip(x * inverse + _ROUNDER, low, high).bits(I32), zero.dtype) + zero


def _hadamard(x: Val, size: int) -> Val:
    """Multiplies each `size` lanes by Sylvester's Hadamard matrix."""
    x = x.spread(size)
    for distance in (1 << n for n in range(size.bit_length() - 1)):
        other = x.shuffle(lane ^ distance for lane in range(x.lanes))
        x = x * x.fn.vector((-1 if n & distance else 1 for n in range(x.lanes)), F32) + other
    return x


def _test(name: str) -> Callable[[Val, Val], Val]:
    return lambda a, b: a.compare(name, b)


def _intrinsic(name: str) -> Callable[..., Val]:
    return lambda x, *others: x.intrinsic(name, *others)


def _folded(function: Callable[[Val, Val], Val]) -> Callable[..., Val]:
    return lambda *operands: reduce(function, operands)


HADAMARD_SIZES = {f"hadamard_{size}": size for size in (16, 32, 64, 128, 256)}

ON_FLOATS: dict[str, Callable[..., Val]] = {
    **{name: _intrinsic(name) for name in ("floor", "ceil", "sqrt", "sin", "cos", "pow")},
    "round": _intrinsic("rint"),
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / x.intrinsic("sqrt"),
    "exp": exp,
    "log": log,
    "log1p": _log1p,
    "erf": erf,
    "tanh": tanh,
    "mean": lambda *xs: reduce(operator.add, xs) / len(xs),
    "leaky_relu": lambda x, alpha: (x < 0).select(x * alpha, x),
    "prelu": lambda x, slope: (x < 0).select(x * slope, x),
    "hard_sigmoid": lambda x, alpha, beta: clip(x * alpha + beta, 0, 1),
    "hard_swish": lambda x: x * clip(x * (1 / 6) + 0.5, 0, 1),
    "sigmoid": _sigmoid,
    "swish": lambda x, gain=1: x * _sigmoid(x * gain),
    "elu": lambda x, alpha=1, gain=1: (x < 0).select((exp(x) - 1) * alpha, x) * gain,
    "softplus": _softplus,
    "softsign": lambda x: x / (1 + _abs(x)),
    "mish": lambda x: x * tanh(_softplus(x)),
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
    "is_nan": lambda x: x.compare("ne", x),
    "is_finite": lambda x: _abs(x) < math.inf,
}
FORMULAS: dict[str, Callable[..., Val]] = {
    **ON_FLOATS,
    "add": _folded(operator.add),
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _quotient,
    "floor_div": floor_div,
    "mod": floor_mod,
    "fmod": _fmod,
    "neg": operator.neg,
    "abs": _abs,
    "sign": lambda x: (x > 0).select(1, (x < 0).select(-1, x)),
    "square": lambda x: x * x,
    "squared_difference": lambda a, b: (a - b) * (a - b),
    "min": _folded(partial(_extreme, "min")),
    "max": _folded(partial(_extreme, "max")),
    "clip": clip,
    "relu": lambda x: at_least(x, 0),
    "relu6": lambda x: clip(x, 0, 6),
    "relu_n1_to_1": lambda x: clip(x, -1, 1),
    "relu_0_to_1": lambda x: clip(x, 0, 1),
    "equal": _test("eq"),
    "not_equal": _test("ne"),
    "greater": operator.gt,
    "less": operator.lt,
    "greater_equal": operator.ge,
    "less_equal": operator.le,
    **dict.fromkeys(("and", "bitwise_and"), operator.and_),
    **dict.fromkeys(("or", "bitwise_or"), operator.or_),
    **dict.fromkeys(("xor", "bitwise_xor"), operator.xor),
    **dict.fromkeys(("not", "bitwise_not"), operator.invert),
    # These are no keys of `FUNCTIONS`.
    "where": Val.select,
    "quantize": _quantize,
    "dequantize": lambda codes, scale, zero: cast(cast(codes, I32) - cast(zero, I32), F32) * scale,
    **{name: partial(_hadamard, size=size) for name, size in HADAMARD_SIZES.items()},
}
