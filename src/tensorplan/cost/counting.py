"""The work of one op, counted at its smallest shape where the real one is unknown."""

from collections.abc import Callable
from itertools import zip_longest
from typing import NamedTuple

from tensorplan.errors import ShapeError
from tensorplan.inference.evaluation import checking_operands
from tensorplan.ir import UNKNOWN, Dim, DType, Fact, Facts, Op, Work
from tensorplan.ir.dims import total
from tensorplan.ops.functions import weight


class OpCounts(NamedTuple):
    ops: Dim = 0
    macs: Dim = 0
    read_bytes: Dim = 0
    written_bytes: Dim = 0
    dtype: DType = DType.UNKNOWN  # of the multiplications
    resident: bool = False
    has_rule: bool = True
    unknown_shapes: bool = False  # the counts are then the least that they can be
    stages: tuple[Dim, ...] = ()  # the shares of `ops` that are each timed alone

    @property
    def bytes(self) -> Dim:
        return self.read_bytes + self.written_bytes

    @property
    def inaccurate(self) -> bool:
        return self.unknown_shapes or not self.has_rule

    def map(self, change: Callable[[Dim], Dim]) -> "OpCounts":
        ops, macs, read, written = map(change, self[:4])
        changed = self._replace(ops=ops, macs=macs, read_bytes=read, written_bytes=written)
        return changed._replace(stages=tuple(map(change, self.stages))) if self.stages else changed

    def times(self, runs: Dim) -> "OpCounts":
        return self.map(lambda dim: dim * runs)


def smallest(fact: Fact, rank: int | None = None) -> tuple[Fact, bool]:
    """The fact with 1 for each unknown dim and `rank` dims, and whether that was a guess."""
    if not fact.present or (fact.is_known and rank in (None, fact.rank)):
        return fact, False
    dims = [1 if dim is UNKNOWN else dim for dim in fact.shape or ()]
    rank = len(dims) if rank is None else rank
    return fact._replace(shape=(*dims, *[1] * rank)[:rank]), fact.shape != ()


def count(spec: Op, inputs: Facts, outputs: Facts) -> OpCounts:
    """`outputs` may describe fewer than the op has, and may be ABSENT where they are left out."""
    operands = spec.operands(inputs)
    ranks = spec.ranks(operands)
    fitted = [smallest(fact, rank) for fact, rank in zip_longest(operands, ranks[: len(operands)])]
    results = [smallest(fact) for fact in outputs]
    is_guess = any(guessed for _, guessed in fitted + results)
    is_guess |= not spec.takes_scalars and any(fact.rank == 0 for fact in operands[: len(ranks)])
    try:
        with checking_operands():
            work = spec.work([fact for fact, _ in fitted], [fact for fact, _ in results])
    except ShapeError:
        if not is_guess:
            raise
        work = Work()  # the smallest shapes do not fit together
    work = Work(is_counted=False) if work is None else work
    fused = results[0][0].size * weight(spec.activation) if spec.activation and results else 0
    amounts = (
        work.ops + fused,
        work.macs,
        _bytes(inputs) if work.read_bytes is None else work.read_bytes,
        _bytes(outputs) if work.written_bytes is None else work.written_bytes,
    )
    ops, macs, read, written = (0 if amount is UNKNOWN else amount for amount in amounts)
    moves_bytes = work.read_bytes != 0 or work.written_bytes != 0
    is_guess |= work.is_least or UNKNOWN in amounts
    is_guess |= moves_bytes and any(map(_is_unsized, (*inputs, *outputs)))
    flags = work.resident, work.is_counted, is_guess
    return OpCounts(ops, macs, read, written, work.dtype, *flags, work.stages)


def _is_unsized(fact: Fact) -> bool:
    return fact.nbytes is UNKNOWN and not fact.dtype.is_container


def least_bytes(fact: Fact) -> Dim:
    size = smallest(fact)[0].nbytes
    return 0 if size is UNKNOWN else size


def _bytes(facts: Facts) -> Dim:
    return total(map(least_bytes, facts))
