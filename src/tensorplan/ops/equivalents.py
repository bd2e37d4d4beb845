"""Other ways to compute an op. Each is an identity over the reals, so only rounding can differ."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial, reduce
from math import inf

import numpy as np

from tensorplan.ir import DType, Fact, Facts, Value, axis_of
from tensorplan.ops import formulas
from tensorplan.ops.elementwise import Clip, Elementwise
from tensorplan.ops.formulas import Expression, Term, add, div, function, mul, root, sub, tanh
from tensorplan.ops.movement import Concat
from tensorplan.ops.norm import BatchNorm, LayerNorm
from tensorplan.ops.views import Flatten, Reshape, Squeeze, Unsqueeze

neg, minimum, maximum, absolute, relu = map(function, ("neg", "min", "max", "abs", "relu"))
exp, log, sigmoid, softplus = map(function, ("exp", "log", "sigmoid", "softplus"))
square, prelu = function("square"), function("prelu")


def clip(x: Expression, least: float, most: float) -> Term:
    return Term(Clip(), (x, least, most))


def _bounded(x: Expression, least: Expression, most: Expression, dtype: DType) -> Term:
    """A bound that is left out is the last finite number, so infinity does not pass."""
    largest = float(np.finfo(dtype.numpy).max)
    raised = maximum(x, -largest if least is None else least)
    return minimum(raised, largest if most is None else most)


def _with_products(formula: Term) -> Term:
    """Multiplies where a formula raises to a power or divides by a number, which costs less."""

    @cache
    def changed(term: Term) -> Term:
        operands = [changed(x) if isinstance(x, Term) else x for x in term.operands]
        match getattr(term.spec, "function", None), operands:
            case "pow", [x, 2 | 3 as exponent]:
                return square(x) if exponent == 2 else mul(square(x), x)
            case "div", [x, float(number)]:
                return mul(x, 1 / number)
        return Term(term.spec, operands)

    return changed(formula)


def _sum(*xs: Expression) -> list[Term]:
    return [reduce(add, xs[2:], add(*xs[:2]))] if xs[2:] else []


def _mean(*xs: Expression) -> list[Term]:
    return [mul(reduce(add, xs), 1 / len(xs))]


def _extreme(own: Callable[..., Term], other: Callable[..., Term], *xs: Expression) -> list[Term]:
    """Takes a Max or Min of many operands in pairs, or of two as its opposite on negatives."""
    return [reduce(own, xs[2:], own(*xs[:2])) if xs[2:] else neg(other(*map(neg, xs)))]


# By function. Each takes the operands and then the spec's parameters, and the cheapest comes first.
_ELEMENTWISE: dict[str, Callable[..., list[Term]]] = {
    "abs": lambda x: [maximum(x, neg(x))],
    "add": _sum,
    "gelu": lambda x: [_with_products(formulas.gelu(x))],
    "gelu_tanh": lambda x: [_with_products(formulas.gelu_tanh(x))],
    "hard_sigmoid": lambda x, alpha, beta: [clip(add(mul(x, alpha), beta), 0, 1)],
    "hard_swish": lambda x: [formulas.hard_swish(x)],
    "leaky_relu": lambda x, alpha: (
        [maximum(x, mul(x, alpha)), prelu(x, alpha)] if 0 < alpha < 1 else [prelu(x, alpha)]
    ),
    "max": partial(_extreme, maximum, minimum),
    "mean": _mean,
    "min": partial(_extreme, minimum, maximum),
    "mish": lambda x: [mul(x, tanh(softplus(x)))],
    "neg": lambda x: [mul(x, -1)],
    "prelu": lambda x, slope: [sub(relu(x), mul(relu(neg(x)), slope))],
    "reciprocal": lambda x: [div(1, x)],
    "relu": lambda x: [maximum(x, 0), clip(x, 0, inf)],
    "relu6": lambda x: [clip(x, 0, 6)],
    "rsqrt": lambda x: [div(1, root(x))],
    "softplus": lambda x: [add(relu(x), log(add(exp(neg(absolute(x))), 1)))],
    "softsign": lambda x: [div(x, add(absolute(x), 1))],
    "square": lambda x: [mul(x, x)],
    "squared_difference": lambda a, b: [square(sub(a, b))],
    "sub": lambda a, b: [add(a, neg(b))],
    "swish": lambda x: [mul(x, sigmoid(x))],
}


def equivalents(term: Term, facts: Facts, result: Fact) -> Iterator[Term]:
    """`facts` are the operands'."""
    spec, operands, x = term.spec, term.operands, facts[0]
    match spec:
        case Flatten() | Squeeze() | Unsqueeze() if result.is_static and result.size:
            yield Term(Reshape(), (operands[0], np.array(result.shape, np.int64)))
        case Concat(axis=None) if isinstance(axis := facts[-1].item, int):
            yield from equivalents(Term(Concat(axis), operands[:-1]), facts[:-1], result)
        case Concat(axis=int()) if (half := len(operands) // 2) and operands[2:]:
            halves = operands[:half], operands[half:]
            yield Term(spec, [Term(spec, part) if part[1:] else part[0] for part in halves])
        case _ if not result.dtype.is_float:
            return
        case Clip() if result.dtype.is_native:
            if x.rank or all(fact.rank == 0 for fact in facts[1:] if fact.present):
                bounds = [*operands[1:], *spec.parameters, None, None]
                yield _bounded(operands[0], bounds[0], bounds[1], result.dtype)
        case Elementwise("pow") if facts[1].shape == () and facts[1].value == (2,):
            yield square(operands[0])
        case Elementwise("pow") if facts[1].shape == () and facts[1].value == (3,):
            yield mul(square(operands[0]), operands[0])
        case Elementwise() if rule := _ELEMENTWISE.get(spec.function):
            yield from rule(*operands, *spec.parameters)
        case LayerNorm() if x.rank and spec.statistics is x.dtype:
            axes, (data, scale, bias) = np.arange(axis_of(spec.axis, x.rank), x.rank), operands
            formula = formulas.layer_norm(
                data, scale, bias, axes, spec.epsilon, centers=spec.centers
            )
            yield _with_products(formula)
        case BatchNorm(training=False) if x.rank:
            yield from _batch_norm(spec, x, operands)


def _batch_norm(spec: BatchNorm, x: Fact, operands: Sequence[Expression]) -> Iterator[Term]:
    stored = [v.data.array() for v in operands[1:] if isinstance(v, Value) and v.data]
    if x.rank and len(stored) == 4:
        scale, shift = (a.astype(x.dtype.numpy) for a in spec.as_affine(stored, x.rank))
        yield add(mul(operands[0], scale), shift)
