"""Softmax and the normalizations."""

from collections.abc import Sequence

import numpy as np

from tensorplan.ir import Array, Arrays, Dim, DType, Fact, Facts, Op, Work, axis_of, family
from tensorplan.ir.dims import product
from tensorplan.ops.functions import weight
from tensorplan.ops.shapes import agree

SOFTMAX_WEIGHT = weight("max", "sub", "exp", "add", "mul")


def norm_ops(elements: Dim, groups: Dim, *, centers: bool = True) -> Dim:
    """An element is summed, centered, squared, summed, scaled twice and shifted."""
    return elements * (7 if centers else 4) + groups * weight("mul", "add", "rsqrt")


@family
class Softmax(Op):
    """x."""

    axis: int = -1

    def infer(self, operands: Facts) -> Facts:
        operands[0].dim(self.axis)
        return [operands[0].typed()]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return Work(operands[0].size * SOFTMAX_WEIGHT)


@family
class LayerNorm(Op):
    """x, scale, bias. Normalizes the axes from `axis` on, and also gives their two statistics."""

    axis: int = -1
    centers: bool = True  # RMS norm does not
    statistics: DType = DType.FLOAT32
    epsilon: float = 1e-5
    arity = 3
    is_complete = True

    def _groups(self, x: Fact) -> Fact:
        if x.shape is None:
            return Fact(self.statistics)
        kept = x.shape[: axis_of(self.axis, len(x.shape))]
        return Fact(self.statistics, kept + (1,) * (len(x.shape) - len(kept)))

    def infer(self, operands: Facts) -> Facts:
        x, scale, _ = operands
        result = x.typed(scale.dtype if scale.dtype.is_float else None)
        return [result, self._groups(x), self._groups(x)]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        x = operands[0]
        return Work(norm_ops(x.size, self._groups(x).size, centers=self.centers))


@family
class SkipLayerNorm(Op):
    """x, skip. Gives the norm of their sum over the last axis, its statistics, and the sum."""

    centers: bool = True
    arity = 2

    def infer(self, operands: Facts) -> Facts:
        x = operands[0].typed()
        statistic = x.with_dim(-1, 1).typed(DType.FLOAT32)
        return [x, statistic, statistic, x]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        x = operands[0]
        return Work(x.size + norm_ops(x.size, x.with_dim(-1, 1).size, centers=self.centers))


@family
class EmbedLayerNorm(Op):
    """ids, word table, segment table, and a tensor of the result's type for quantized tables.

    Gives the normalized embeddings, lengths, and their sum.
    """

    arity = 4

    def infer(self, operands: Facts) -> Facts:
        batch, length = operands[0].dims(2)
        like = operands[3] if operands[3].present else operands[1]
        embedded = like.like((batch, length, operands[1].dim(-1)))
        return [embedded, Fact(DType.INT32, (batch,)), embedded]

    def ranks(self, operands: Facts) -> Sequence[int | None]:
        return 2, 2

    def work(self, operands: Facts, outputs: Facts) -> Work:
        ids, embedded = operands[0], self.infer(operands)[0]
        tables = 3 if operands[2].present else 2
        ops = (tables - 1) * embedded.size + norm_ops(embedded.size, ids.size)
        return Work(ops, read_bytes=ids.nbytes + tables * embedded.typed(operands[1].dtype).nbytes)


@family
class GroupNorm(Op):
    """x, channels first. Without `groups`, each channel is normalized alone.

    A second output is what it normalized, where that is a sum.
    """

    groups: int | None = None

    def infer(self, operands: Facts) -> Facts:
        return [operands[0].typed()] * 2

    def work(self, operands: Facts, outputs: Facts) -> Work:
        (x,) = operands
        return Work(norm_ops(x.size, product((x.dim(0), self.groups or x.dim(1)))))


@family
class BatchNorm(Op):
    """x, scale, bias, mean, variance. Gives y, four statistics by channel, and a spare scalar."""

    training: bool = False
    channel_axis: int = 1
    epsilon: float = 1e-5
    arity = 5
    is_complete = True

    def infer(self, operands: Facts) -> Facts:
        x, scale, _, mean, _ = operands
        if x.rank != 1 and scale.rank == 1:
            agree(x.dim(self.channel_axis), scale.size, "the input's and the scale's channels")
        statistic = scale.typed(mean.dtype if mean.present else None)
        return [x.typed(), *[statistic] * 4, statistic.like(())]

    def as_affine(self, statistics: Arrays, rank: int) -> tuple[Array, Array]:
        """The float64 scale and shift that do at inference what the four operands after x do."""
        shape = (-1, *[1] * (rank - 1 - axis_of(self.channel_axis, rank)))
        gain, bias, mean, variance = (a.astype(np.float64).reshape(shape) for a in statistics)
        with np.errstate(all="ignore"):
            scale = gain / np.sqrt(variance + self.epsilon)
            return scale, bias - mean * scale

    def work(self, operands: Facts, outputs: Facts) -> Work:
        x = operands[0]
        channels = x.like([x.dim(self.channel_axis) if x.rank != 1 else 1])
        if not self.training:
            return Work(2 * x.size, 0, x.nbytes + 4 * channels.nbytes, x.nbytes)
        read, written = 2 * x.nbytes + 2 * channels.nbytes, x.nbytes + 4 * channels.nbytes
        return Work(4 * x.size + 11 * channels.size, 0, read, written)
