"""The few ways in which shapes meet: they agree, they broadcast, or axes are picked from them."""

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import zip_longest

from tensorplan.errors import ContradictionError, ShapeError
from tensorplan.ir import UNKNOWN, Dim, DType, Fact, Facts, Shape, axis_of
from tensorplan.ir.dims import broadcast as broadcast_dims
from tensorplan.ir.dims import equal


def agree(a: Dim, b: Dim, what: str = "dims") -> Dim:
    """The plainer of two dims that must be equal for the op to run."""
    if a == b or b is UNKNOWN:
        return a
    if equal(a, b) is False:
        raise ShapeError(f"{what} differ: {a} and {b}")
    if a is UNKNOWN or isinstance(b, int):
        return b
    return a if isinstance(a, int) or len(str(a)) <= len(str(b)) else b


def agree_shapes(a: Shape | None, b: Shape | None) -> Shape | None:
    if a is None or b is None:
        return b if a is None else a
    if len(a) != len(b):
        raise ShapeError(f"ranks differ: {len(a)} and {len(b)}")
    return tuple(map(agree, a, b))


def broadcast(*shapes: Shape | None) -> Shape | None:
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes):
        return None
    if all(shape == known[0] for shape in known):
        return known[0] if known else ()
    columns = zip_longest(*map(reversed, known), fillvalue=1)
    return tuple(map(_broadcast_column, columns))[::-1]


def _broadcast_column(column: Shape) -> Dim:
    sizes = [dim for dim in dict.fromkeys(column) if isinstance(dim, int) and dim != 1]
    if sizes[1:]:
        raise ContradictionError(f"cannot broadcast {sizes[0]} with {sizes[1]}")
    return sizes[0] if sizes else broadcast_dims(*column)


def common_dtype(facts: Facts) -> DType:
    """The element type that all the operands must share."""
    dtypes = {fact.dtype for fact in facts} - {DType.UNKNOWN, DType.ABSENT}
    if len(dtypes) > 1:
        raise ShapeError(f"element types differ: {' and '.join(sorted(dtypes))}")
    return dtypes.pop() if dtypes else DType.UNKNOWN


def axes_of(axes: Iterable[int], rank: int) -> list[int]:
    return [axis_of(axis, rank) for axis in axes]


def given_axes(axes: Fact, rank: int) -> Sequence[int] | None:
    """The axes that an operand lists, or all of them if it is absent. None if it is unknown."""
    if not axes.present:
        return range(rank)
    return None if axes.ints is None else axes_of(axes.ints, rank)


def elements_of(fact: Fact, count: int, what: str) -> Shape:
    """The `count` elements of a setting, UNKNOWN where they are."""
    elements = fact.elements
    if elements is None:
        return (UNKNOWN,) * count
    if len(elements) != count:
        raise ShapeError(f"expected {count} {what}, found {len(elements)}")
    return elements


def as_shape(fact: Fact) -> Shape | None:
    """The shape that a tensor spells out. Only a vector of integers does."""
    return fact.elements if fact.rank == 1 and fact.dtype.is_integer else None


def unless_minus_one(sizes: Fact, outputs: Facts) -> Facts:
    """For ops that read a size of -1 as "the rest": a formula may come out as -1 too."""
    formulas = (size for size in sizes.elements or () if not isinstance(size, int))
    if all(size is UNKNOWN or equal(size, -1) is False for size in formulas):
        return outputs
    return [output.with_unknown_dims() for output in outputs]


def with_axis(fact: Fact, axis: int, size: Dim) -> Fact:
    if fact.shape is None:
        return fact.typed()
    axis = axis_of(axis, len(fact.shape) + 1)
    return fact.like((*fact.shape[:axis], size, *fact.shape[axis:]))


def without_axis(fact: Fact, axis: int) -> Fact:
    if fact.shape is None:
        return fact.typed()
    axis = axis_of(axis, len(fact.shape))
    return fact.like(fact.shape[:axis] + fact.shape[axis + 1 :])


def either(facts: Facts) -> Fact:
    """What is known of a value that is one of `facts`. Dims that differ become UNKNOWN."""
    return reduce(_either, facts)


def _either(a: Fact, b: Fact) -> Fact:
    if a == b or not b.present:
        return a
    if not a.present:
        return b
    dtype = common_dtype([a, b])
    shape = value = None
    if a.shape is not None and b.shape is not None and len(a.shape) == len(b.shape):
        shape = tuple(x if x == y else UNKNOWN for x, y in zip(a.shape, b.shape, strict=True))
    if a.shape == b.shape and a.value is not None and b.value is not None:
        value = [x if x == y else UNKNOWN for x, y in zip(a.value, b.value, strict=True)]
    merged = Fact(dtype, shape, None, _either_parts(a, b))
    return merged if value is None else merged.holding(value)


def _either_parts(a: Fact, b: Fact) -> tuple[Fact, ...]:
    if a.dtype is DType.SEQUENCE and (a.shape != b.shape or len(a.parts) != len(b.parts)):
        filled = [fact for fact in (a, b) if fact.shape != (0,)]  # an empty one has no items
        items = [part for fact in filled for part in fact.parts]
        return (either(items),) if items and all(fact.parts for fact in filled) else ()
    return tuple(map(_either, a.parts, b.parts)) if len(a.parts) == len(b.parts) else ()
