"""Ops that read or write the elements at given indices."""

from collections.abc import Iterable

import numpy as np

from tensorplan.errors import ContradictionError, ShapeError
from tensorplan.ir import NOT_COUNTED, Array, Arrays, Dim, Facts, Op, Work, axis_of, family
from tensorplan.ir.dims import at_least
from tensorplan.ops.movement import Movement
from tensorplan.ops.shapes import agree


def lookup_work(outputs: Facts, index_bytes: Dim) -> Work:
    """A lookup reads what it returns, not the whole table."""
    if not outputs:
        return NOT_COUNTED
    return Work(outputs[0].size, read_bytes=outputs[0].nbytes + index_bytes)


@family
class Gather(Movement):
    """table, indices, and the axis if `axis` is None."""

    axis: int | None = 0
    batch_dims: int = 0
    arity = 3

    def infer(self, operands: Facts) -> Facts:
        table, indices, given = operands
        axis = given.item if self.axis is None else self.axis
        if table.shape is None or indices.shape is None or not isinstance(axis, int):
            return [table.like(None)]
        axis = axis_of(axis, len(table.shape))
        length = table.shape[axis]
        for index in indices.ints or ():
            if isinstance(length, int) and not -length <= index < length:
                raise ContradictionError(f"index {index} is out of range for an axis of {length}")
        picked = indices.shape[self.batch_dims :]
        return [table.like((*table.shape[:axis], *picked, *table.shape[axis + 1 :]))]

    def positive_dims(self, operands: Facts, outputs: Facts) -> Iterable[Dim]:
        table, indices, _ = operands
        is_read = self.axis is not None and at_least(indices.size, 1)
        return [table.dim(self.axis or 0)] if is_read else ()

    def lookup(self, operands: Facts) -> tuple[int, Dim] | None:
        return None if self.axis is None else (1, operands[0].dim(self.axis))

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return lookup_work(outputs, operands[1].size)  # Grappler counts a byte an index

    def evaluate(self, operands: Arrays, outputs: Facts) -> Arrays | None:
        if self.batch_dims:
            return None
        table, indices, given = operands
        axis = given.item() if self.axis is None else self.axis
        return [np.take(table, indices.ravel(), axis).reshape(outputs[0].static_shape)]


@family
class GatherElements(Movement):
    """table, indices of the same rank."""

    axis: int = 0
    arity = 2

    def infer(self, operands: Facts) -> Facts:
        return [operands[0].like(operands[1].shape)]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return lookup_work(outputs, operands[1].nbytes)

    def evaluate(self, operands: Arrays, outputs: Facts) -> Arrays:
        table, indices = operands
        index: list[Array] = list(np.indices(indices.shape, sparse=True))
        index[self.axis] = indices
        return [table[tuple(index)]]


@family
class GatherNd(Movement):
    """table, indices whose last axis picks an element or a slice."""

    batch_dims: int = 0
    wraps: bool = True  # negative indices count from the end
    arity = 2

    def infer(self, operands: Facts) -> Facts:
        table, indices = operands
        depth = indices.dim(-1)
        if table.shape is None or indices.shape is None or not isinstance(depth, int):
            return [table.like(None)]
        batch = self.batch_dims
        if not 0 <= batch < len(indices.shape) or batch + depth > len(table.shape):
            raise ShapeError(f"cannot index {depth} axes after {batch} batch axes")
        shared = map(agree, table.shape[:batch], indices.shape[:batch])
        return [table.like((*shared, *indices.shape[batch:-1], *table.shape[batch + depth :]))]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return lookup_work(outputs, operands[1].nbytes)

    def evaluate(self, operands: Arrays, outputs: Facts) -> Arrays | None:
        table, indices = operands
        if not self.wraps and (indices < 0).any():
            return None
        batches = np.indices(indices.shape[:-1], sparse=True)[: self.batch_dims]
        picked = table[(*batches, *np.moveaxis(indices, -1, 0), ...)]
        return [np.broadcast_to(picked, outputs[0].static_shape)]


@family
class Scatter(Op):
    """x, indices, updates. Gives a copy of x with the updates written in."""

    arity = 3

    def infer(self, operands: Facts) -> Facts:
        return [operands[0].typed()]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return Work(operands[2].size)


@family
class OneHot(Op):
    """indices, depth, a tensor of the result's element type."""

    axis: int = -1
    arity = 3
    data = slice(1)

    def infer(self, operands: Facts) -> Facts:
        indices, depth, like = operands
        if indices.shape is None:
            return [like.like(None)]
        dims, known = list(indices.shape), depth.array()
        size = int(known.item()) if known is not None and known.size == 1 else depth.item
        dims.insert(axis_of(self.axis, len(dims) + 1), size)
        return [like.like(dims)]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return Work(operands[0].size)
