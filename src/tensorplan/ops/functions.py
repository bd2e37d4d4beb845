"""The elementwise functions: what each costs, and how it acts on arrays, formulas and ranges."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tensorplan.ir import Array, Element, Facts, Interval
from tensorplan.ir.dims import maximum, minimum, negate
from tensorplan.ops import arithmetic as formulas


class Function(NamedTuple):
    weight: int  # ops an element
    arrays: Callable[..., Any] | None = None  # takes the operands, then the spec's parameters
    integers: Callable[..., Element] | None = None
    floats: Callable[..., Element] | None = None
    ranges: Callable[..., Interval] | None = None
    is_test: bool = False  # gives booleans
    operands: int | None = 1  # None: one or more, which it takes two at a time
    optional: int = 0  # further operands, any of which may be left out

    def takes(self, given: Facts) -> bool:
        needed = self.operands or max(len(given), 1)
        is_whole = all(operand.present for operand in given[:needed])
        return is_whole and needed <= len(given) <= needed + self.optional


def _folded(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *operands: reduce(function, operands)


def _divide(a: Array, b: Array) -> Any:
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


def _power(base: Array, exponent: Array) -> Any:
    """None where runtimes and NumPy part: runtimes raise integers by way of float64."""
    result = np.power(base.astype(np.float64), exponent.astype(np.float64))
    if base.dtype.kind == "f":
        return result
    is_exact = (exponent >= 0).all() and (abs(result) < min(2**53, np.iinfo(base.dtype).max)).all()
    return result if is_exact else None


def _by_nonzero(divide: Callable[[Array, Array], Any]) -> Callable[[Array, Array], Any]:
    """NumPy gives 0 for an integer divided by 0, where runtimes fail."""
    return lambda a, b: None if b.dtype.kind in "iu" and not b.all() else divide(a, b)


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _erf(x: Array) -> Any:
    return np.vectorize(math.erf, otypes=[x.dtype])(x)


def _gelu_tanh(x: Array) -> Any:
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def _clip(x: Array, low: Array | None = None, high: Array | None = None) -> Any:
    """A bound that is left out is the type's last finite number, so infinity does not pass."""
    limits = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
    least, most = (
        limit if bound is None or not np.size(bound) else bound
        for bound, limit in ((low, limits.min), (high, limits.max))
    )
    return np.minimum(np.maximum(x, least), most).reshape(x.shape)


def _test(arrays: Callable[..., Any], integers: Callable[..., Element] | None = None) -> Function:
    return Function(1, arrays, integers, is_test=True)


_add, _min, _max = _folded(operator.add), _folded(np.minimum), _folded(np.maximum)
_EXP, _DIV = 10, 2  # the weights of which the other transcendental functions are made up

_UNARY = {
    "neg": Function(1, np.negative, operator.neg, ranges=operator.neg),
    "abs": Function(1, np.abs, lambda x: maximum(x, -x), ranges=lambda x: x.maximum(-x)),
    "sign": Function(1, np.sign),
    "floor": Function(1, np.floor, floats=formulas.floor),
    "ceil": Function(1, np.ceil, floats=formulas.ceil),
    "round": Function(1, np.rint),
    "square": Function(1, np.square, lambda x: x * x),
    "reciprocal": Function(_DIV, np.reciprocal),
    "sqrt": Function(5, np.sqrt),
    "rsqrt": Function(5, lambda x: 1 / np.sqrt(x)),
    "exp": Function(_EXP, np.exp),
    "expm1": Function(_EXP, np.expm1),
    "log": Function(_EXP, np.log),
    "log1p": Function(_EXP, np.log1p),
    "erf": Function(_EXP, _erf),
    "erfc": Function(_EXP, np.vectorize(math.erfc, otypes=[float])),
    **{name: Function(_EXP, getattr(np, name)) for name in ("sin", "cos", "tan")},
    **{name: Function(_EXP, getattr(np, name)) for name in ("sinh", "cosh", "tanh")},
    **{
        f"a{name}": Function(_EXP, getattr(np, f"arc{name}"))
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
    # Activations
    "relu": Function(1, lambda x: np.maximum(x, 0), lambda x: maximum(x, 0)),
    "relu6": Function(2, lambda x: np.clip(x, 0, 6)),
    "relu_n1_to_1": Function(2, lambda x: np.clip(x, -1, 1)),
    "relu_0_to_1": Function(2, lambda x: np.clip(x, 0, 1)),
    "leaky_relu": Function(2, lambda x, alpha: np.where(x < 0, x * alpha, x)),
    "threshold": Function(2),
    "hard_sigmoid": Function(4, lambda x, alpha, beta: np.clip(x * alpha + beta, 0, 1)),
    "hard_swish": Function(5, lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    "sigmoid": Function(_EXP + 1 + _DIV, _sigmoid),
    "swish": Function(_EXP + 2 + _DIV),
    "elu": Function(_EXP + 3),
    "softplus": Function(2 * _EXP + 1, lambda x: np.logaddexp(x, 0)),
    "softsign": Function(2 + _DIV, lambda x: x / (1 + np.abs(x))),
    "mish": Function(3 * _EXP + 2),
    "gelu": Function(_EXP + 4, lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2),
    "gelu_tanh": Function(_EXP + 4, _gelu_tanh),
    # Tests and bits
    "is_nan": _test(np.isnan),
    "is_inf": Function(1, is_test=True),
    "is_finite": _test(np.isfinite),
    "not": _test(np.logical_not, negate),
    "bitwise_not": Function(1, np.invert),
}
_BINARY = {
    "sub": Function(1, np.subtract, operator.sub, formulas.subtract_floats, operator.sub),
    "mul": Function(1, np.multiply, operator.mul, formulas.multiply_floats, operator.mul),
    "div": Function(_DIV, _by_nonzero(_divide), formulas.truncating_divide, formulas.divide_floats),
    "floor_div": Function(
        _DIV, _by_nonzero(np.floor_divide), formulas.floor_divide, ranges=operator.floordiv
    ),
    "mod": Function(8, _by_nonzero(np.mod), formulas.floor_mod, ranges=operator.mod),
    "fmod": Function(8, _by_nonzero(np.fmod), formulas.truncating_mod),
    "pow": Function(2 * _EXP + 1, _power, formulas.power),
    "quantized_binary": Function(9),  # two operands to real numbers, one op, and back
    "squared_difference": Function(2, lambda a, b: np.square(a - b)),
    "atan2": Function(_EXP + _DIV, np.arctan2),
    "div_no_nan": Function(_DIV + 1),
    "truncate_div": Function(_DIV + 1, lambda a, b: np.trunc(_divide(a, b))),
    "complex": Function(1),
    "mul_no_nan": Function(2),
    "xlogy": Function(_EXP + 2),
    "prelu": Function(2, lambda x, slope: np.where(x < 0, x * slope, x)),
    "bias_gelu": Function(_EXP + 5),
    "equal": _test(np.equal, formulas.same),
    "not_equal": _test(np.not_equal, formulas.differ),
    "greater": _test(np.greater, formulas.greater),
    "less": _test(np.less, lambda a, b: formulas.greater(b, a)),
    "greater_equal": _test(np.greater_equal, lambda a, b: formulas.greater(a + 1, b)),
    "less_equal": _test(np.less_equal, lambda a, b: formulas.greater(b + 1, a)),
    "and": _test(np.logical_and, operator.mul),
    "or": _test(np.logical_or, maximum),
    "xor": _test(np.logical_xor, lambda a, b: a + b - 2 * a * b),
    "bitwise_and": Function(1, np.bitwise_and),
    "bitwise_or": Function(1, np.bitwise_or),
    "bitwise_xor": Function(1, np.bitwise_xor),
    "shift": Function(1),
}
_VARIADIC = {
    "add": Function(1, _add, _add, _folded(formulas.add_floats), _add),
    "mean": Function(1, lambda *xs: _add(*xs) / len(xs)),
    "min": Function(1, _min, minimum, ranges=_folded(Interval.minimum)),
    "max": Function(1, _max, maximum, ranges=_folded(Interval.maximum)),
}
FUNCTIONS: dict[str, Function] = {
    **_UNARY,
    **{name: function._replace(operands=2) for name, function in _BINARY.items()},
    **{name: function._replace(operands=None) for name, function in _VARIADIC.items()},
    "clip": Function(2, _clip, optional=2),
}


def weight(*functions: str) -> int:
    """The ops an element of applying each of `functions` once."""
    return sum(FUNCTIONS[name].weight for name in functions)
