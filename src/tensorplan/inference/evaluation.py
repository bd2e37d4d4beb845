"""One node's rule: its outputs' types and, where they are small, their elements."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from math import prod

import numpy as np

from tensorplan.errors import LimitError, ShapeError
from tensorplan.ir import LEFT_OUT, UNKNOWN, Array, Arrays, DType, Effect, Element, Fact, Facts, Op
from tensorplan.limits import MAX_DIM, MAX_RANK


@contextmanager
def checking_operands() -> Iterator[None]:
    """Rules are written for well-formed nodes. Another lacks an operand, or has a bad index."""
    try:
        yield
    except (ArithmeticError, LookupError, ValueError) as error:
        raise ShapeError(f"its operands or attributes are malformed ({error})") from error


def apply(spec: Op, inputs: Facts, *, is_strict: bool = False) -> Facts:
    """With `is_strict`, only the dims that hold at every size are given."""
    operands = spec.operands(inputs)
    with checking_operands():
        outputs = spec.infer(operands)
        for output in outputs:
            _check(output)
        if is_strict and outputs:
            outputs = spec.guaranteed(operands, outputs)
    if outputs and all(output.value is None and output.is_small for output in outputs):
        # What NumPy refuses, a runtime may compute, or the node may never run.
        with suppress(ArithmeticError, LookupError, ValueError):
            return _with_elements(spec, operands, outputs)
    return outputs


def _check(fact: Fact) -> None:
    static = [dim for dim in fact.shape or () if isinstance(dim, int)]
    if static and min(static) < 0:
        raise ShapeError(f"the result would be {fact}")
    size = fact.size if len(fact.shape or ()) <= MAX_RANK else MAX_DIM + 1
    if max([*static, size if isinstance(size, int) else 0]) > MAX_DIM:
        raise LimitError(f"a result is past the limits of {MAX_RANK} dims and 2**63 - 1 elements")


def _with_elements(spec: Op, operands: Facts, outputs: Facts) -> Facts:
    if spec.effects is not Effect.NONE or spec.activation or spec.is_stand_in:
        return outputs
    arrays = [fact.array() if fact.present else LEFT_OUT for fact in operands]
    known = [array for array in arrays if array is not None]
    with np.errstate(all="ignore"):
        if len(known) == len(arrays):
            results = _cast(spec.evaluate(known, outputs), outputs)
        else:
            results = _evaluate_dims(spec, operands, arrays, outputs)
    if results is None:
        return outputs
    pairs = zip(outputs, results, strict=True)
    return [fact.holding(_elements(array, fact)) for fact, array in pairs]


def _elements(array: Array, fact: Fact) -> Iterable[Element]:
    elements = np.broadcast_to(array, fact.static_shape).ravel().tolist()
    return elements if array.dtype != object else (_stored(e, fact.dtype) for e in elements)


def _stored(element: Element, dtype: DType) -> Element:
    """A number that Python's own arithmetic gave, as a tensor of `dtype` would hold it."""
    if isinstance(element, int | float) and dtype.is_float:
        with np.errstate(all="ignore"):
            return float(dtype.numpy.type(element))
    return UNKNOWN if isinstance(element, int) and element not in dtype.range else element


def _cast(results: Arrays | None, outputs: Facts) -> Arrays | None:
    if results is None:
        return None
    return [array.astype(fact.dtype.numpy) for array, fact in zip(results, outputs, strict=True)]


def _evaluate_dims(
    spec: Op, operands: Facts, arrays: list[Array | None], outputs: Facts
) -> Arrays | None:
    """Data may be partly known. Settings must be known whole."""
    data = range(len(operands))[spec.data]
    if all(operands[index].value is None for index in data):
        return None
    mixed = []
    for index, (fact, array) in enumerate(zip(operands, arrays, strict=True)):
        if index in data and fact.present and fact.is_small:
            size = prod(fact.static_shape)
            elements = np.fromiter(fact.value or [UNKNOWN] * size, object, size)
            mixed.append(elements.reshape(fact.static_shape))
        elif array is None:
            return None
        else:
            mixed.append(array)
    return spec.evaluate_dims(mixed, operands, outputs)
