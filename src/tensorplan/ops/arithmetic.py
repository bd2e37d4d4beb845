"""Arithmetic on the elements of small tensors, where some elements are formulas.

A boolean is a formula that is 0 or 1. A float that was made from a dim is a `Ratio`, and is
followed only through steps that float32 makes without rounding.
"""

from collections.abc import Callable
from fractions import Fraction
from math import isfinite

from tensorplan.ir import UNKNOWN, Dim, Element, Expr, Ratio
from tensorplan.ir.dims import (
    at_least,
    ceil_div,
    is_positive,
    maximum,
    negate,
    regardless_of_emptiness,
)

_MAX_DENOMINATOR = 256


def ratio(element: Element) -> Ratio | None:
    if isinstance(element, Ratio):
        return element
    if isinstance(element, float):
        if not isfinite(element) or Fraction(element).denominator > _MAX_DENOMINATOR:
            return None
        return Ratio(*element.as_integer_ratio())
    return None if element is UNKNOWN else Ratio(element, 1)


def on_ratios(function: Callable[..., Element]) -> Callable[..., Element]:
    """Lifts a function of ratios that floats hold exactly to one of any elements."""

    def lifted(*elements: Element) -> Element:
        ratios = [ratio(element) for element in elements]
        if any(r is None or r.denominator.bit_count() != 1 for r in ratios):
            return UNKNOWN
        result = function(*ratios)
        if isinstance(result, Ratio) and result.numerator is UNKNOWN:
            return UNKNOWN
        if isinstance(result, Ratio) and isinstance(result.numerator, int):
            return result.numerator / result.denominator
        return result

    return lifted


@on_ratios
def add_floats(a: Ratio, b: Ratio) -> Ratio:
    scale = max(a.denominator, b.denominator)
    return Ratio(sum(r.numerator * (scale // r.denominator) for r in (a, b)), scale)


@on_ratios
def multiply_floats(a: Ratio, b: Ratio) -> Ratio:
    return Ratio(a.numerator * b.numerator, a.denominator * b.denominator)


def subtract_floats(a: Element, b: Element) -> Element:
    return add_floats(a, multiply_floats(b, -1))


@on_ratios
def divide_floats(a: Ratio, b: Ratio) -> Element:
    if not isinstance(b.numerator, int) or b.numerator <= 0:
        return UNKNOWN
    return Ratio(a.numerator * b.denominator, a.denominator * b.numerator)


def rounded(divide: Callable[[Dim, Dim], Dim]) -> Callable[[Element], Element]:
    """Floor or ceiling. One rounded division never crosses a whole number, so any ratio will do."""

    def apply(element: Element) -> Element:
        exact = ratio(element)
        return UNKNOWN if exact is None else to_float(divide(*exact))

    return apply


floor = rounded(lambda a, b: a // b)
ceil = rounded(ceil_div)


def to_float(element: Element) -> Element:
    if isinstance(element, Expr):
        return element if element is UNKNOWN else Ratio(element, 1)
    return element if isinstance(element, Ratio) else float(element)


def to_integer(element: Element) -> Dim:
    if isinstance(element, float):
        return int(element) if isfinite(element) else UNKNOWN
    return truncating_divide(*element) if isinstance(element, Ratio) else element


def truncating_divide(a: Dim, b: Dim) -> Dim:
    if b == 0 or not at_least(b, 0):
        return -truncating_divide(a, -b) if at_least(-1, b) else UNKNOWN
    return maximum(a, 0) // b - maximum(-a, 0) // b


def truncating_mod(a: Dim, b: Dim) -> Dim:
    return a - truncating_divide(a, b) * b


def floor_divide(a: Dim, b: Dim) -> Dim:
    return UNKNOWN if b == 0 else a // b


def floor_mod(a: Dim, b: Dim) -> Dim:
    return UNKNOWN if b == 0 else a % b


def power(a: Dim, b: Element) -> Dim:
    if not isinstance(a, Expr) or not isinstance(b, int):
        return UNKNOWN
    return a**b


def greater(a: Dim, b: Dim) -> Dim:
    return regardless_of_emptiness(is_positive, a - b)


def differ(a: Dim, b: Dim) -> Dim:
    return greater(a, b) + greater(b, a)


def same(a: Dim, b: Dim) -> Dim:
    return negate(differ(a, b))


def choose(condition: Element, a: Element, b: Element) -> Element:
    if isinstance(condition, int):
        return a if condition else b
    if a == b:
        return a
    if isinstance(condition, Expr) and isinstance(a, Dim) and isinstance(b, Dim):
        return b + condition * (a - b)
    return UNKNOWN
