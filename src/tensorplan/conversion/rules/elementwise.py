"""Elementwise ops. They work in the layout of their largest operand."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import reduce
from typing import TypeAlias

import numpy as np

from tensorplan.conversion.builder import Builder, Unsupported, narrow_type
from tensorplan.conversion.rules.magnitudes import is_finite_softmax
from tensorplan.conversion.rules.registry import Operation, rule
from tensorplan.conversion.tensors import USUAL_RANK, Sizes, Tensor
from tensorplan.ir import Array, DType, Fact, Op, Request, Value
from tensorplan.ops.elementwise import AddAll, AddBias, Cast, Clip, Elementwise, Where
from tensorplan.ops.equivalents import equivalents
from tensorplan.ops.exact import Biased
from tensorplan.ops.formulas import Expression, Placeholder, Term

Number: TypeAlias = Tensor | float  # a float takes the type of the tensor beside it
_RELUS: dict[tuple[float, float], str] = {(0, np.inf): "relu", (0, 6): "relu6"}


@rule(Elementwise, AddAll, AddBias)
def elementwise(b: Builder, op: Operation[Elementwise]) -> Tensor:
    return applied(b, op.spec.function, *op.tensors(), parameters=op.spec.parameters)


@rule(Biased)
def biased(b: Builder, op: Operation[Biased]) -> Tensor:
    return applied(b, op.spec.function, applied(b, "add", op[0], op[1]) if op.has(1) else op[0])


@rule(Clip)
def clip(b: Builder, op: Operation[Clip]) -> Tensor:
    x = op[0]
    limits = np.finfo(np.float32) if x.dtype.is_float else np.iinfo(x.dtype.numpy)

    def bound(position: int, default: float) -> Number:
        """A bound at the end of the type's range bounds nothing."""
        if op.spec.parameters:
            number = op.spec.parameters[position - 1]
        elif (array := op.known(position)) is not None:
            number = array.item()
        else:
            return b.reshaped(op[position], ()) if op.has(position) else default
        is_at_end = number <= float(limits.min) if default < 0 else number >= float(limits.max)
        return default if is_at_end else number

    return clipped(b, x, bound(1, -np.inf), bound(2, np.inf))


@rule(Where)
def where(b: Builder, op: Operation[Where]) -> Tensor:
    return selected(b, *op.tensors())


def selected(b: Builder, condition: Tensor, yes: Number, no: Number) -> Tensor:
    sides = _tensors([yes, no])
    if condition.array is not None and (condition.array.all() or not condition.array.any()):
        taken = sides[0] if condition.array.all() else sides[1]
        if taken.shape == np.broadcast_shapes(*(x.shape for x in (condition, *sides))):
            return taken
    return broadcast(b, Where(), [condition, *sides])


def _tensors(operands: Sequence[Number]) -> list[Tensor]:
    dtype = next((x.dtype for x in operands if isinstance(x, Tensor)), DType.FLOAT32)
    return [x if isinstance(x, Tensor) else Tensor.of(np.array(x, dtype.numpy)) for x in operands]


@rule(Cast)
def cast(b: Builder, op: Operation[Cast]) -> Tensor:
    return as_type(b, op[0], narrow_type(op.match.result.dtype))


def as_type(b: Builder, x: Tensor, dtype: DType) -> Tensor:
    if x.array is not None:
        return Tensor.of(x.array.astype(dtype.numpy))
    return x if x.dtype is dtype else broadcast(b, Cast.to(dtype), [x])


def clipped(b: Builder, x: Tensor, least: Number, most: Number) -> Tensor:
    if x.dtype in (DType.INT8, DType.UINT8):
        wide = (as_type(b, y, DType.INT32) if isinstance(y, Tensor) else y for y in (least, most))
        return as_type(b, clipped(b, as_type(b, x, DType.INT32), *wide), x.dtype)
    if x.dtype.is_float and not isinstance(least, Tensor) and not isinstance(most, Tensor):
        if (least, most) in _RELUS:
            return applied(b, _RELUS[least, most], x)
        if least == 0:
            x, least = applied(b, "relu", x), -np.inf
    x = x if least == -np.inf else applied(b, "max", x, least)
    return x if most == np.inf else applied(b, "min", x, most)


def applied(
    b: Builder, function: str, *operands: Number, parameters: tuple[float, ...] = ()
) -> Tensor:
    """One of `ops.functions.FUNCTIONS`."""
    spec, tensors = Elementwise(function, parameters), _tensors(operands)
    if preferred := _preferred(b, spec, tensors):
        return preferred
    facts = [Fact(x.dtype, ()) for x in tensors]
    if b.encoder.encode(Request(spec, [None] * len(facts), facts, facts[:1])):
        return broadcast(b, spec, tensors)
    given = {Placeholder(): x for x in tensors}
    for term in equivalents(Term(spec, list(given)), facts, facts[0]):
        return _evaluated(b, term, given)
    raise Unsupported(f"TFLite has no {function} for {facts[0].dtype.value}")


def _preferred(b: Builder, spec: Elementwise, operands: list[Tensor]) -> Tensor | None:
    """A form that has integer kernels, where the op itself has none or is missing."""
    x, y = operands[0], operands[-1]
    number = y.array.item() if y.array is not None and y.size == 1 and y.rank <= x.rank else None
    match spec.function, spec.parameters:
        case "add" | "max" | "min" | "mean", _ if len(operands) == 1:
            return x
        case "add" | "max" | "min", _ if len(operands) > 2:
            return reduce(lambda first, second: applied(b, spec.function, first, second), operands)
        case "neg", _:
            return applied(b, "mul", x, -1)
        case "square", _:
            return applied(b, "mul", x, x)
        case "pow", _ if number in (1, 2, 3):
            return reduce(lambda power, _: applied(b, "mul", power, x), range(int(number) - 1), x)
        case "pow", _ if number in (0.5, -0.5):
            return applied(b, "sqrt" if number > 0 else "rsqrt", x)
        case "pow", _ if x.dtype.is_float and y.dtype is not x.dtype:
            return applied(b, "pow", x, as_type(b, y, x.dtype))
        case "equal" | "xor", _ if x.dtype is DType.BOOL:
            test = "equal" if spec.function == "equal" else "not_equal"
            return applied(b, test, *(as_type(b, side, DType.INT32) for side in operands))
        case "abs" | "relu", _ if x.dtype is DType.INT32:
            return applied(b, "max", x, applied(b, "neg", x) if spec.function == "abs" else 0)
        case _ if not x.dtype.is_float:
            return None
        case "div", _ if (inverse := _inverse(b, y)) is not None:
            return applied(b, "mul", x, inverse)
        case "reciprocal", _:
            return _inverse(b, x)
        case "swish", [beta]:
            return applied(b, "mul", x, applied(b, "sigmoid", applied(b, "mul", x, beta)))
        case "is_nan", _ if isinstance(x.source, Value) and is_finite_softmax(b, x.source):
            return Tensor.of(np.broadcast_to(False, x.shape))
        case "is_nan", _:
            return applied(b, "not_equal", x, x)
        case "prelu", _ if number is not None:
            return applied(b, "leaky_relu", x, parameters=(number,))
        case "hard_sigmoid", [alpha, beta]:
            slope = float(np.float32(6 * alpha))
            ramp = applied(b, "add", x if slope == 1 else applied(b, "mul", x, slope), 6 * beta)
            return applied(b, "mul", applied(b, "relu6", ramp), 1 / 6)
        case "elu", [alpha, gamma] if (alpha, gamma) != (1, 1):
            below = applied(b, "mul", applied(b, "elu", applied(b, "min", x, 0)), alpha)
            return applied(b, "mul", applied(b, "add", applied(b, "relu", x), below), gamma)
    return None


def _inverse(b: Builder, x: Tensor) -> Tensor | None:
    """1 / x, where that takes no division."""
    if isinstance(x.source, np.ndarray):
        with np.errstate(all="ignore"):
            inverse = np.asarray(1 / x.source)
        is_normal = np.isfinite(inverse) & (np.abs(inverse) >= np.finfo(np.float32).tiny)
        return Tensor.of(inverse) if is_normal.all() else None
    if (root := x.source.producer) and root.spec == Elementwise("sqrt"):
        return replace(x, source=b.emit(Elementwise("rsqrt"), *root.inputs))
    return None


def _evaluated(b: Builder, term: Term, given: dict[Placeholder, Tensor]) -> Tensor:
    def operand(expression: Expression) -> Number:
        if isinstance(expression, Term):
            return _evaluated(b, expression, given)
        assert isinstance(expression, Placeholder | int | float)
        return given[expression] if isinstance(expression, Placeholder) else expression

    assert isinstance(term.spec, Elementwise)
    operands = map(operand, term.operands)
    return applied(b, term.spec.function, *operands, parameters=term.spec.parameters)


def broadcast(b: Builder, spec: Op, operands: Sequence[Tensor]) -> Tensor:
    """One node on operands that broadcast together."""
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    operands = [with_rank(b, x, len(shape)) for x in operands]
    leader = largest(operands)
    if (sources := _as_stored(b, leader, operands)) is not None:
        result = b.emit(spec, *sources)
        return replace(leader, source=result, dtype=b.fact(result).dtype)
    layout = leader.layout_for(broadcast_roles(shape, [x.shape for x in operands]))
    stored = [b.laid_out(x, layout) for x in operands]
    if any(isinstance(x, Value) for x in stored):
        stored = [x if isinstance(x, Value) else _without_leading_ones(x) for x in stored]
    return b.tensor(b.emit(spec, *stored), shape, layout)


def _as_stored(b: Builder, leader: Tensor, operands: list[Tensor]) -> list[Value | Array] | None:
    """The operands' sources, if all are numbers or the same view of tensors of one shape."""
    stored = b.fact(leader.source).static_shape
    sources: list[Value | Array] = []
    for x in operands:
        if x.array is not None and x.size == 1:
            sources.append(x.array.reshape(()))
        elif x.array is None and x.axes == leader.axes and b.fact(x.source).shape == stored:
            sources.append(x.source)
        else:
            return None
    return sources if leader.array is None and len(stored) <= USUAL_RANK else None


def broadcast_roles(shape: Sizes, shapes: Sequence[Sizes]) -> list[Hashable]:
    """Two axes can be stored as one if the same operands are repeated along both."""
    return [
        tuple(own[axis] == 1 for own in shapes) if size > 1 else None
        for axis, size in enumerate(shape)
    ]


def with_rank(b: Builder, x: Tensor, rank: int) -> Tensor:
    return b.reshaped(x, (1,) * (rank - x.rank) + x.shape)


def largest(operands: Sequence[Tensor]) -> Tensor:
    """The operand that would cost the most to transpose."""
    return max(operands, key=lambda x: (x.array is None, x.size))


def _without_leading_ones(array: Array) -> Array:
    first = next((axis for axis, size in enumerate(array.shape) if size > 1), array.ndim)
    return array.reshape(array.shape[first:])
