"""Ops that exporters spell out in small ones, each written once as the formula that they use.

Rewrites match these to fuse them, decompositions build them, and a runtime's rules name them.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import pi, sqrt
from typing import TypeAlias

from tensorplan.ir import Array, Op, Value
from tensorplan.ops.elementwise import Elementwise
from tensorplan.ops.reduce import Reduce

Leaf: TypeAlias = "Value | Array | Placeholder | float | None"  # a float takes the result's type
Expression: TypeAlias = "Term | Leaf"


@dataclass(frozen=True, eq=False)
class Term:
    spec: Op
    operands: Sequence[Expression]


@dataclass(frozen=True, eq=False)
class Placeholder:
    """Stands for whatever a graph has in its place."""

    is_number: bool = False


def function(name: str, *parameters: float) -> Callable[..., Term]:
    return lambda *operands: Term(Elementwise(name, parameters), operands)


add, sub, mul, div, power = map(function, ("add", "sub", "mul", "div", "pow"))
root, erf, tanh, relu6 = map(function, ("sqrt", "erf", "tanh", "relu6"))
hard_sigmoid = function("hard_sigmoid", 1 / 6, 0.5)


def gelu(x: Expression) -> Term:
    return mul(mul(x, 0.5), add(erf(div(x, sqrt(2))), 1))


def gelu_tanh(x: Expression) -> Term:
    inner = mul(add(x, mul(power(x, 3), 0.044715)), sqrt(2 / pi))
    return mul(mul(x, 0.5), add(tanh(inner), 1))


def hard_swish(x: Expression) -> Term:
    return mul(x, hard_sigmoid(x))


def mean(x: Expression, axes: Expression) -> Term:
    return Term(Reduce("mean", keep_dims=True), (x, axes))


def centered(x: Expression, axes: Expression) -> Term:
    return sub(x, mean(x, axes))


def normalized(x: Expression, axes: Expression, epsilon: Expression) -> Term:
    """x over its root mean square."""
    return div(x, root(add(mean(power(x, 2), axes), epsilon)))


def layer_norm(
    x: Expression,
    scale: Expression,
    bias: Expression,
    axes: Expression,
    epsilon: Expression,
    *,
    centers: bool = True,
) -> Term:
    scaled = mul(normalized(centered(x, axes) if centers else x, axes, epsilon), scale)
    return scaled if bias is None else add(scaled, bias)


def longest_path(expression: Expression) -> list[Term]:
    """The terms from the deepest one up to the result, each an operand of the next."""
    if not isinstance(expression, Term):
        return []
    paths: Iterator[list[Term]] = map(longest_path, expression.operands)
    return [*max(paths, key=len), expression]


def is_number(expression: Expression) -> bool:
    if isinstance(expression, Placeholder):
        return expression.is_number
    return isinstance(expression, int | float)
