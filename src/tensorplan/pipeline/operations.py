"""One node of a stage's function: on one element, and on a block of them at once."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tensorplan.errors import ShapeError, TensorplanError
from tensorplan.ir import LEFT_OUT, Array, Arrays, DType, Fact, Facts, Op
from tensorplan.kernels.evaluation import by_kernel
from tensorplan.ops.control import Branch, Call
from tensorplan.ops.elementwise import Cast, Elementwise, Select, Where
from tensorplan.ops.functions import FUNCTIONS
from tensorplan.ops.indexing import Gather, GatherNd, OneHot
from tensorplan.ops.movement import Movement
from tensorplan.ops.reduce import Reduce
from tensorplan.ops.sources import Constant, FillLike, Measure
from tensorplan.ops.state import Assertion, Barrier
from tensorplan.ops.views import Identities, View

Kernel: TypeAlias = Callable[[int, Arrays], Arrays]
"""From a number of rows and the operands. Those that vary have that many rows, as results do."""

Writer: TypeAlias = Callable[[Arrays, Array], object]
"""From the operands, and the array that is to hold the result."""

_DIVISIONS = ("div", "floor_div", "mod", "fmod")
_FLOATS = (DType.FLOAT32, DType.FLOAT64)
_ON_TWO_NUMBERS: dict[str, object] = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
_ON_TWO_NUMBERS |= {"max": np.maximum, "min": np.minimum}


class ElementError(TensorplanError):
    """A stage cannot make an element."""


def _one_hot(spec: OneHot, operands: Arrays, outputs: Facts) -> Arrays:
    indices, depth, on, off = operands
    hot = np.where(indices[..., None] == np.arange(depth.item()), on, off)
    return [np.moveaxis(hot, -1, spec.axis)]


def _assertion(spec: Assertion, operands: Arrays, outputs: Facts) -> Arrays:
    if not operands[0].all():
        raise ValueError(f"an assertion failed: {' '.join(map(str, operands[1:])):.300}")
    return []


# In place of the families' own rules.
_RULES: dict[type[Op], Callable[[Any, Arrays, Facts], Arrays]] = {
    Assertion: _assertion,
    Barrier: lambda *_: [],
    FillLike: lambda spec, operands, _: [np.full_like(operands[0], spec.value)],
    GatherNd: lambda spec, operands, _: by_kernel(spec, operands),
    Identities: lambda _, operands, __: operands,
    OneHot: _one_hot,
}


def can_compute(spec: Op, operands: Facts, outputs: Facts) -> bool:
    """A NumPy rule may decline some forms of its op, so it is tried on the smallest tensors."""
    if type(spec) in _RULES or isinstance(spec, Branch | Call | Constant | Measure):
        return True
    if type(spec).evaluate is Op.evaluate:
        return False
    with suppress(ArithmeticError, LookupError, TypeError, ValueError, ShapeError):
        samples = [fact.array() if fact.present else LEFT_OUT for fact in operands]
        arrays = [_ones(f) if x is None else x for f, x in zip(operands, samples, strict=True)]
        with np.errstate(all="ignore"):
            return spec.evaluate(arrays, [Fact.of_array(_ones(f)) for f in outputs]) is not None
    return True


def _ones(like: Fact) -> Array:
    return np.ones((1,) * (like.rank or 0), like.dtype.numpy)


def compute(spec: Op, operands: Arrays, outputs: Facts) -> Arrays:
    """Raises where TensorFlow does, though NumPy would go on."""
    if isinstance(spec, Elementwise) and spec.function in _DIVISIONS:
        if operands[1].dtype.kind in "iu" and operands[0].size and not operands[1].all():
            raise ZeroDivisionError("integer division by zero")
    elif isinstance(spec, Gather) and operands[1].min(initial=0) < 0:
        raise IndexError(f"index {operands[1].min()} is negative")
    if rule := _RULES.get(type(spec)):
        results: Arrays | None = rule(spec, operands, outputs)
    else:
        results = spec.evaluate(operands[: spec.arity], outputs)
    if results is None:
        raise ValueError("there is no rule for these operands")
    return [np.asarray(x, fact.dtype.numpy) for x, fact in zip(results, outputs, strict=True)]


def is_elementwise(spec: Op, operands: Facts, outputs: Facts) -> bool:
    if isinstance(spec, Select):
        return False  # its condition picks rows
    return isinstance(spec, Cast | Elementwise | Where) and outputs[0].dtype is not DType.STRING


def _ufunc(spec: Op, operands: Facts) -> np.ufunc | None:
    """NumPy's own function, where that is the whole rule."""
    if type(spec) is not Elementwise or any(f.dtype is not operands[0].dtype for f in operands):
        return None
    dtype, rule = operands[0].dtype, _ON_TWO_NUMBERS.get(spec.function)
    if dtype in _FLOATS:
        rule = np.divide if spec.function == "div" else rule or FUNCTIONS[spec.function].arrays
    elif not (dtype.is_integer and dtype.is_native):
        return None
    return rule if isinstance(rule, np.ufunc) and rule.nin == len(operands) else None


def writer(spec: Op, operands: Facts, varies: Sequence[bool], outputs: Facts) -> Writer | None:
    """None unless the op can put its result into a given array, which may be an operand."""
    if not (outputs and is_elementwise(spec, operands, outputs)):
        return None
    aligned, source, result = (
        _aligner(operands, varies, outputs),
        operands[0].dtype,
        outputs[0].dtype,
    )
    if ufunc := _ufunc(spec, operands):
        return lambda arrays, out: ufunc(*aligned(arrays), out=out)
    is_numeric = source.is_native and (source.is_float or source.is_integer)
    if isinstance(spec, Cast) and varies[0] and is_numeric and result in _FLOATS:
        return lambda arrays, out: np.copyto(out, arrays[0], "unsafe")
    return None


def makes_its_result(spec: Op, operands: Facts) -> bool:
    """Whether the result is sure to share no memory with an operand."""
    return isinstance(spec, Cast) or _ufunc(spec, operands) is not None


def kernel(spec: Op, operands: Facts, varies: Sequence[bool], outputs: Facts) -> Kernel:
    """One call for a whole block where the op allows, and otherwise one for each row."""
    if isinstance(spec, Select) and operands[0].rank == operands[1].rank:
        spec = Where()
    if is_elementwise(spec, operands, outputs):
        aligned = _aligner(operands, varies, outputs)
        return lambda _, arrays: compute(spec, aligned(arrays), outputs)
    varying = [index for index, does in enumerate(varies) if does]
    if isinstance(spec, Reduce) and spec.empty_is_noop and varying == [0]:
        rank = operands[0].rank or 1
        return lambda _, arrays: compute(spec, [arrays[0], arrays[1] % rank + 1], outputs)
    if varying == [_operand_that_leads(spec, operands)]:
        return lambda rows, arrays: compute(
            spec, arrays, [fact.like((rows, *fact.static_shape)) for fact in outputs]
        )

    def row_by_row(rows: int, arrays: Arrays) -> Arrays:
        pairs = list(zip(arrays, varies, strict=True))
        each = ([x[row, ...] if does else x for x, does in pairs] for row in range(rows))
        columns = zip(*(compute(spec, given, outputs) for given in each), strict=True)
        return [np.stack(column) if rows > 1 else column[0][None] for column in columns]

    def as_views(rows: int, arrays: Arrays) -> Arrays:
        """What is a view of the first row, as a crop is, is the same view of every other."""
        x, *settings = arrays
        firsts = compute(spec, [x[0, ...], *settings], outputs)
        if not all(np.may_share_memory(first, x) for first in firsts):
            return row_by_row(rows, arrays) if rows > 1 else [first[None] for first in firsts]
        return [as_strided(f, (rows, *f.shape), (x.strides[0], *f.strides)) for f in firsts]

    only_moves = isinstance(spec, Movement) and varying == [0]
    return as_views if only_moves and operands[0].dtype.is_native else row_by_row


def _aligner(operands: Facts, varies: Sequence[bool], outputs: Facts) -> Callable[[Arrays], Arrays]:
    """Gives the operands that vary the result's rank, so that their rows broadcast together."""
    rank = len(outputs[0].static_shape)
    indices = [
        (slice(None), *[None] * (rank - len(fact.static_shape))) if does else ...
        for fact, does in zip(operands, varies, strict=True)
    ]
    return lambda arrays: [array[index] for array, index in zip(arrays, indices, strict=True)]


def _operand_that_leads(spec: Op, operands: Facts) -> int | None:
    """The one whose leading axes, whatever they are, become the result's."""
    match spec:
        case View() | FillLike() | OneHot(axis=-1):
            return 0
        case GatherNd(batch_dims=0):
            return 1
        case Gather(batch_dims=0) if (operands[2].item if spec.axis is None else spec.axis) == 0:
            return 1
    return None
