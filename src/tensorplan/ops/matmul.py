"""Matrix products."""

from collections.abc import Sequence

import numpy as np

from tensorplan.errors import ShapeError
from tensorplan.ir import Arrays, Dim, DType, Fact, Facts, Op, Shape, Work, family
from tensorplan.ir.dims import maximum, product, total
from tensorplan.ops.shapes import agree, broadcast, elements_of


@family
class MatMul(Op):
    """a, b, a bias, and a tensor of the result's element type if that is not a's.

    Leading axes broadcast. With `vectors`, an operand may have rank 1, as in NumPy.
    """

    transpose_a: bool = False
    transpose_b: bool = False
    vectors: bool = True
    scaled: bool = False  # the product or the bias is multiplied by a constant
    arity = 4
    data = slice(3)
    takes_scalars = False
    is_complete = True

    def _matrices(self, a: Shape, b: Shape) -> tuple[Shape, Shape, Shape]:
        """The batch dims, then a's (rows, inner) and b's (inner, columns), less a vector's 1."""
        if min(len(a), len(b)) < (1 if self.vectors else 2):
            raise ShapeError("an operand has too few axes to be multiplied")
        left = a[-2:][::-1] if self.transpose_a else a[-2:]
        right = b[-2:][::-1] if self.transpose_b else b[-2:]
        return broadcast(a[:-2], b[:-2]) or (), left, right

    def infer(self, operands: Facts) -> Facts:
        a, b, _, like = operands
        result = like if like.present else a
        if a.shape is None or b.shape is None:
            return [result.like(None)]
        batch, left, right = self._matrices(a.shape, b.shape)
        agree(left[-1], right[0], "the inner dims")
        return [result.like(batch + left[:-1] + right[1:])]

    def ranks(self, operands: Facts) -> Sequence[int | None]:
        return [max(fact.rank or 2, 1 if self.vectors else 2) for fact in operands[:2]]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        a, b, bias, _ = operands
        batch, left, right = self._matrices(a.shape or (), b.shape or ())
        results = product(batch + left[:-1] + right[1:])
        extra = results * (bias.present + self.scaled)
        dtype = b.dtype if b.dtype.is_integer else a.dtype  # a float is quantized on the way in
        return Work.of_macs(results * _inner(left[-1], right[0]), dtype, extra)

    def evaluate(self, operands: Arrays, outputs: Facts) -> Arrays | None:
        if self != MatMul(self.transpose_a, self.transpose_b, self.vectors) or operands[2].size:
            return None
        a, b = operands[:2]
        return [np.asarray((a.mT if self.transpose_a else a) @ (b.mT if self.transpose_b else b))]


def _inner(a: Dim, b: Dim) -> Dim:
    """They are equal, unless one was unknown and stands at its smallest."""
    return maximum(a, b) if isinstance(a, int) and isinstance(b, int) else agree(a, b)


@family
class PackedMatMul(Op):
    """a, and an `inner` x `columns` matrix that is stored at `bits` a weight."""

    inner: int
    columns: int
    bits: int
    arity = 2

    def infer(self, operands: Facts) -> Facts:
        agree(operands[0].dim(-1), self.inner, "the inner dims")
        return [operands[0].with_dim(-1, self.columns)]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        a = operands[0]
        unpacking = self.inner * self.columns
        return Work.of_macs(a.with_dim(-1, self.inner).size * self.columns, a.dtype, unpacking)

    def packing(self, operand: int, dtype: DType) -> int:
        return max(8 // max(self.bits, 1), 1) if operand == 1 else 1


@family
class GroupedMatMul(Op):
    """rows [m, k], matrices [groups, k, n], and for each row the groups that it meets [m, s]."""

    transposed: bool = False  # the matrices are [groups, n, k]

    arity = 3

    def infer(self, operands: Facts) -> Facts:
        (rows, inner), (_, depth, columns) = operands[0].dims(2), operands[1].dims(3)
        depth, columns = (columns, depth) if self.transposed else (depth, columns)
        agree(inner, depth, "the inner dims")
        return [Fact(operands[0].dtype, (rows, operands[2].dim(-1), columns))]

    def ranks(self, operands: Facts) -> Sequence[int | None]:
        return 2, 3, 2

    def work(self, operands: Facts, outputs: Facts) -> Work:
        rows, matrices, picks = operands
        return Work.of_macs(picks.size * matrices.dim(1) * matrices.dim(2), rows.dtype)


@family
class SparseMatMul(Op):
    """A sparse matrix's indices, values and shape, then a dense matrix."""

    transpose_a: bool = False
    transpose_b: bool = False
    arity = 4

    def infer(self, operands: Facts) -> Facts:
        _, values, shape, dense = operands
        a = values.like(elements_of(shape, 2, "dims"))
        plain = MatMul(self.transpose_a, self.transpose_b, vectors=False)
        return plain.infer(plain.operands([a, dense.like(dense.dims(2))]))

    def ranks(self, operands: Facts) -> Sequence[int | None]:
        return 2, 1, 1, 2

    def work(self, operands: Facts, outputs: Facts) -> Work:
        *sparse, dense = operands
        met = dense.like((sparse[1].size, dense.dim(0 if self.transpose_b else 1)))
        read = total(fact.nbytes for fact in (*sparse, met))
        return Work.of_macs(met.size, dense.dtype)._replace(read_bytes=read)


@family
class Distances(Op):
    """Two matrices. Gives the distance from each row of the first to each row of the second."""

    arity = 2

    def infer(self, operands: Facts) -> Facts:
        (rows, width), (others, other_width) = (operand.dims(2) for operand in operands)
        agree(width, other_width, "the rows' lengths")
        return [operands[0].like((rows, others))]

    def ranks(self, operands: Facts) -> Sequence[int | None]:
        return 2, 2

    def work(self, operands: Facts, outputs: Facts) -> Work:
        a, b = operands
        return Work.of_macs(a.size * b.dim(0), a.dtype, 2 * (a.size + b.size + a.dim(0) * b.dim(0)))
