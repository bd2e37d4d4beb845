"""Mixtures of experts. A token passes through only the few experts that it is routed to."""

from collections.abc import Sequence

from tensorplan.ir import Dim, DType, Facts, Op, Work, family
from tensorplan.ir.dims import minimum, total
from tensorplan.ops.functions import weight
from tensorplan.ops.norm import SOFTMAX_WEIGHT


@family
class MixtureOfExperts(Op):
    """x, the router's scores, and up to three stacks of matrices [experts, rows, columns]."""

    chosen: int  # experts for each token
    bits: int = 0  # of a weight, where several are packed into each byte
    arity = 5

    def infer(self, operands: Facts) -> Facts:
        return [operands[0].typed()]

    def ranks(self, operands: Facts) -> Sequence[int | None]:
        return None, None, 3, 3

    def packing(self, operand: int, dtype: DType) -> int:
        return max(8 // self.bits, 1) if self.bits and operand > 1 and dtype.bits == 8 else 1

    def work(self, operands: Facts, outputs: Facts) -> Work:
        """Weights are read for as many experts as the tokens can reach."""
        x, scores, *stacks = operands
        matrices = [stack.with_dim(0, 1) for stack in stacks if stack.present]
        visits: Dim = x.with_dim(-1, self.chosen).size
        sizes = [matrix.size * self.packing(2, matrix.dtype) for matrix in matrices]
        weights, inner = total(sizes), sizes[1] // x.dim(-1)
        others = scores.size * SOFTMAX_WEIGHT + visits * (inner * weight("swish") + 2 * x.dim(-1))
        read = minimum(visits, stacks[0].dim(0)) * total(matrix.nbytes for matrix in matrices)
        work = Work.of_macs(visits * weights, x.dtype, others)
        return work._replace(read_bytes=x.nbytes + scores.nbytes + read)
