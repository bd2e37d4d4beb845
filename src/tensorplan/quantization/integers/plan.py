"""Which integers each node reads and writes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from tensorplan.ir import Array, DType, Node
from tensorplan.ir.graph import Quantization


class Grid(NamedTuple):
    """The real numbers that a tensor's integers stand for."""

    dtype: DType
    quantization: Quantization

    @classmethod
    def of(cls, dtype: DType, scale: float, zero_point: int) -> Self:
        return cls(dtype, Quantization((float(np.float32(scale)),), (zero_point,)))

    @classmethod
    def spanning(cls, dtype: DType, low: float, high: float, *, is_symmetric: bool) -> Self:
        """The finest that has zero and these ends."""
        least, most = int(dtype.range.lo), int(dtype.range.hi)
        low, high = min(low, 0), max(high, 0)
        if is_symmetric:
            middle = (least + most + 1) // 2
            return cls.of(dtype, max(-low, high) / (most - middle) or 1, middle)
        scale = (high - low) / (most - least) or 1
        return cls.of(dtype, scale, least + round(-low / scale))

    @property
    def scale(self) -> float:
        """Of a grid that is the same in every channel."""
        (scale,) = self.quantization.scales
        return scale

    @property
    def zero_point(self) -> int:
        return self.quantization.zero_points[0]

    def integers(self, x: Array) -> Array:
        """The nearest to `x`, on a grid that is the same in every channel."""
        steps = np.rint(np.asarray(x, np.float64) / self.scale) + self.zero_point
        return np.asarray(steps.clip(self.dtype.range.lo, self.dtype.range.hi), self.dtype.numpy)

    def reals(self, integers: Array) -> Array:
        return np.asarray((integers.astype(np.float32) - self.zero_point) * self.scale, np.float32)


class Stored(NamedTuple):
    """A constant as integers, in the shape that it had."""

    integers: Array
    grid: Grid


class IntegerNode(NamedTuple):
    """An entry for each of a node's own inputs and outputs. None leaves that tensor as it is.

    An input may be read on another grid than it was written on, and the encoder converts it.
    `inputs` is longer than the node's own where a bias is added.
    """

    inputs: Sequence[Grid | Stored | None]
    outputs: Sequence[Grid | None]


IntegerPlan: TypeAlias = Mapping[Node, IntegerNode]
"""For nodes of the main graph. Those that it leaves out compute on floats."""
