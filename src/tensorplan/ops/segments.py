"""Ops that send each slice of their input to the place that an index names."""

import numpy as np

from tensorplan.ir import UNKNOWN, Arrays, Dim, Facts, Op, Work, family
from tensorplan.ops.shapes import as_shape

_COMBINERS: dict[str, np.ufunc] = {"sum": np.add, "prod": np.multiply}


@family
class ScatterInto(Op):
    """shape, updates, indices. Gives a new tensor of that shape, with the updates written in."""

    arity = 3
    data = slice(1, 3)

    def infer(self, operands: Facts) -> Facts:
        return [operands[1].like(as_shape(operands[0]))]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return Work(operands[1].size)


@family
class SegmentReduce(Op):
    """x, the segment of each slice, and the number of segments unless the last id decides it."""

    function: str = ""  # sum and prod are computed, as converters make shapes with them
    arity = 3
    data = slice(2)

    def infer(self, operands: Facts) -> Facts:
        x, ids, count = operands
        if x.shape is None or ids.shape is None:
            return [x.like(None)]
        segments = count.item if count.present else ids.ints[-1] + 1 if ids.ints else UNKNOWN
        return [x.like((segments, *x.shape[len(ids.shape) :]))]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return Work(operands[0].size)

    def evaluate(self, operands: Arrays, outputs: Facts) -> Arrays | None:
        if (combine := _COMBINERS.get(self.function)) is None:
            return None
        x, ids = operands[0], operands[1].astype(int)
        result = np.full(outputs[0].static_shape, combine.identity, x.dtype)
        combine.at(result, ids[ids >= 0], x[ids >= 0])  # a negative id drops its slice
        return [result]

    def evaluate_dims(self, operands: Arrays, facts: Facts, outputs: Facts) -> Arrays | None:
        is_known = facts[0].dtype.is_integer and facts[1].ints is not None
        return self.evaluate(operands, outputs) if is_known else None


@family
class Partition(Op):
    """x, the part that each slice goes to. Gives the `count` parts."""

    count: int
    arity = 2

    def infer(self, operands: Facts) -> Facts:
        x, ids = operands
        if x.shape is None or ids.shape is None:
            return [x.like(None)] * self.count
        return [x.like((UNKNOWN, *x.shape[len(ids.shape) :]))] * self.count

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return Work(operands[1].size)


@family
class Stitch(Op):
    """Some tensors of indices, then as many of slices. Undoes `Partition`; later slices win."""

    arity = None

    def infer(self, operands: Facts) -> Facts:
        indices, slices = operands[: len(operands) // 2], operands[len(operands) // 2]
        if slices.shape is None or indices[0].rank is None:
            return [slices.like(None)]
        length: Dim = UNKNOWN
        if all(fact.ints is not None for fact in indices):
            length = max((index + 1 for fact in indices for index in fact.ints or ()), default=0)
        return [slices.like((length, *slices.shape[indices[0].rank :]))]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return Work()

    def evaluate(self, operands: Arrays, outputs: Facts) -> Arrays:
        half = len(operands) // 2
        result = np.zeros(outputs[0].static_shape, operands[half].dtype)
        for indices, slices in zip(operands[:half], operands[half:], strict=True):
            result[indices.astype(int).ravel()] = slices.reshape(indices.size, *result.shape[1:])
        return [result]

    def evaluate_dims(self, operands: Arrays, facts: Facts, outputs: Facts) -> Arrays:
        return self.evaluate(operands, outputs)


@family
class PickedSegmentReduce(Op):
    """A table, rows to pick, and then `SegmentReduce`'s other operands: a bag of embeddings."""

    arity = 4
    data = slice(1)

    def infer(self, operands: Facts) -> Facts:
        return SegmentReduce().infer([operands[0], *operands[2:]])

    def work(self, operands: Facts, outputs: Facts) -> Work:
        table, rows, segments, _ = operands
        picked = table.with_dim(0, rows.size)
        return Work(picked.size, read_bytes=picked.nbytes + rows.nbytes + segments.nbytes)


@family
class Histogram(Op):
    """Integers, the number of bins, weights. With `by_row`, each row of a matrix has its own."""

    by_row: bool = False
    arity = 3

    def infer(self, operands: Facts) -> Facts:
        x, bins, weights = operands
        if self.by_row and x.shape is None:
            return [weights.like(None)]
        return [weights.like((*(x.shape or ())[: -1 if self.by_row else 0], bins.item))]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return Work(operands[0].size)
