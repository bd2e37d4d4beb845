"""Other ways to compute an op. Each is an identity over the reals, so only rounding can differ."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from math import inf, sqrt
from typing import Any, TypeAlias

import numpy as np

from tensorplan.ir import Array, DType, Fact, Facts, Op, Value, axis_of
from tensorplan.ops.elementwise import Clip, Elementwise
from tensorplan.ops.movement import Concat
from tensorplan.ops.norm import BatchNorm, LayerNorm
from tensorplan.ops.reduce import Reduce
from tensorplan.ops.views import Flatten, Reshape, Squeeze, Unsqueeze

Operand: TypeAlias = "Term | Value | Array | float | None"  # a float takes the result's type


@dataclass(frozen=True, eq=False)
class Term:
    spec: Op
    operands: Sequence[Operand]


def _function(name: str) -> Callable[..., Term]:
    return lambda *operands: Term(Elementwise(name), operands)


add, sub, mul, div, neg = map(_function, ("add", "sub", "mul", "div", "neg"))
minimum, maximum, absolute, relu = map(_function, ("min", "max", "abs", "relu"))
exp, log, root, erf, tanh = map(_function, ("exp", "log", "sqrt", "erf", "tanh"))
sigmoid, softplus, square, prelu = map(_function, ("sigmoid", "softplus", "square", "prelu"))


def clip(x: Operand, least: float, most: float) -> Term:
    return Term(Clip(), (x, least, most))


def _bounded(x: Operand, least: Operand, most: Operand, dtype: DType) -> Term:
    """A bound that is left out is the last finite number, so infinity does not pass."""
    largest = float(np.finfo(dtype.numpy).max)
    raised = maximum(x, -largest if least is None else least)
    return minimum(raised, largest if most is None else most)


def _gelu_tanh(x: Operand) -> Term:
    inner = mul(add(x, mul(mul(square(x), x), 0.044715)), sqrt(2 / np.pi))
    return mul(mul(x, 0.5), add(tanh(inner), 1))


# By function. Each takes the operands and then the spec's parameters, and the cheapest comes first.
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "abs": lambda x: [maximum(x, neg(x))],
    "add": lambda *xs: [reduce(add, xs)] if xs[2:] else [],
    "gelu": lambda x: [mul(mul(x, 0.5), add(erf(mul(x, sqrt(0.5))), 1))],
    "gelu_tanh": lambda x: [_gelu_tanh(x)],
    "hard_sigmoid": lambda x, alpha, beta: [clip(add(mul(x, alpha), beta), 0, 1)],
    "hard_swish": lambda x: [mul(x, Term(Elementwise("hard_sigmoid", (1 / 6, 0.5)), (x,)))],
    "leaky_relu": lambda x, alpha: (
        [maximum(x, mul(x, alpha))] * (0 < alpha < 1) + [prelu(x, alpha)]
    ),
    "max": lambda *xs: [reduce(maximum, xs) if xs[2:] else neg(minimum(*map(neg, xs)))],
    "mean": lambda *xs: [mul(reduce(add, xs), 1 / len(xs))],
    "min": lambda *xs: [reduce(minimum, xs) if xs[2:] else neg(maximum(*map(neg, xs)))],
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
            yield _layer_norm(spec, x.rank, *operands)
        case BatchNorm(training=False) if x.rank:
            yield from _batch_norm(spec, x, operands)


def _layer_norm(spec: LayerNorm, rank: int, x: Operand, scale: Operand, bias: Operand) -> Term:
    def mean(of: Operand) -> Term:
        return Term(Reduce("mean", keep_dims=True), (of, np.arange(axis_of(spec.axis, rank), rank)))

    centered = sub(x, mean(x)) if spec.centers else x
    scaled = mul(div(centered, root(add(mean(square(centered)), spec.epsilon))), scale)
    return scaled if bias is None else add(scaled, bias)


def _batch_norm(spec: BatchNorm, x: Fact, operands: Sequence[Operand]) -> Iterator[Term]:
    stored = [v.data.array() for v in operands[1:] if isinstance(v, Value) and v.data]
    if x.rank and len(stored) == 4:
        scale, shift = (a.astype(x.dtype.numpy) for a in spec.as_affine(stored, x.rank))
        yield add(mul(operands[0], scale), shift)
