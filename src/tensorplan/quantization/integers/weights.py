"""The weights of convolutions and products, in any layout, and their rounding to int8."""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple, Self

import numpy as np

from tensorplan.ir import Array, DType, Node, Value
from tensorplan.ir.graph import Quantization
from tensorplan.ops.conv import Conv, Convolution, ConvTranspose
from tensorplan.ops.matmul import MatMul
from tensorplan.quantization import rounding
from tensorplan.quantization.integers.graph import FloatGraph
from tensorplan.quantization.integers.plan import Grid, Stored
from tensorplan.quantization.statistics import Observed, Watch


class Rounded(NamedTuple):
    weights: Stored
    biases: Array  # which take back what rounding the weights adds on average


@dataclass(frozen=True, eq=False)
class Weighted:
    """A node that multiplies its input's channels by constant weights."""

    node: Node
    x: Value
    stored: Array
    biases: Array  # zeros if it has none
    channel_axis: int  # of the input and the output
    axes: tuple[int, int]  # of `stored`: its outputs and its inputs
    groups: int
    weights_at: int  # among the node's inputs
    bias_at: int | None  # None if the op has no place for one

    @classmethod
    def of(cls, graph: FloatGraph, node: Node) -> Self | None:
        spec, match = node.spec, graph.match(node)
        if not (isinstance(spec, Convolution | MatMul) and spec.is_exact):
            return None
        x, stored = match.x, graph.constant(match.operands[1])
        if not (isinstance(x, Value) and graph.is_activation(x)) or stored is None:
            return None
        if isinstance(spec, MatMul):
            if stored.ndim != 2 or spec.transpose_a:
                return None
            axis, axes = -1, ((0, 1) if spec.transpose_b else (1, 0))
        else:
            outputs, inputs = (each % stored.ndim for each in spec.filter.value)
            axis, axes = -1 if spec.window.channels_last else 1, (outputs, inputs)
        channels, count = graph.facts[x].dim(axis), stored.shape[axes[0]]
        if not isinstance(channels, int) or channels % stored.shape[axes[1]]:
            return None
        groups, given = channels // stored.shape[axes[1]], match.operands[2]
        biases = np.zeros(1, np.float32) if given is None else graph.constant(given)
        is_grouped = groups > 1 and not isinstance(spec, Conv)
        if is_grouped or match.result.dim(axis) != count or not np.isfinite(stored).all():
            return None
        if biases is None or biases.shape[-1:] not in ((), (1,), (count,)) or biases.size > count:
            return None
        biases = np.broadcast_to(biases.ravel(), count)
        bias_at = None if node.op == "MatMul" or node.op.startswith("BATCH") else spec.input_of(2)
        return cls(node, x, stored, biases, axis, axes, groups, spec.input_of(1) or 1, bias_at)

    @property
    def taps(self) -> tuple[int, ...]:
        return tuple(n for axis, n in enumerate(self.stored.shape) if axis not in self.axes)

    @property
    def watch(self) -> Watch:
        """Examples are taken where they show what the filter meets."""
        spec = self.node.spec
        is_dense = isinstance(spec, Conv) and all(gap == 1 for gap in spec.window.dilations)
        has_examples = self.groups == 1 and (is_dense or isinstance(spec, MatMul))
        return Watch(self.channel_axis, self.taps if has_examples else None, counts=True)

    def filters(self) -> Array:
        """The weights as [groups, outputs, taps, inputs]."""
        moved = np.moveaxis(self.stored, self.axes, (0, -1))
        return moved.reshape(self.groups, -1, prod(self.taps), moved.shape[-1])

    def as_stored(self, filters: Array) -> Array:
        whole = filters.reshape(len(self.biases), *self.taps, filters.shape[-1])
        return np.ascontiguousarray(np.moveaxis(whole, (0, -1), self.axes))

    def by_input(self, channels: Array) -> Array:
        """A number for each input channel, laid out to broadcast over `filters`."""
        return channels.reshape(self.groups, 1, 1, -1)

    def rounded(
        self, seen: Observed, *, by_channel: bool = True, least: Array | float = 0
    ) -> Rounded:
        """With GPTQ where there are examples of the input. `least` bounds each output's scale."""
        filters = self.filters()
        matrix = filters.reshape(len(self.biases), -1).T
        if not by_channel:
            least = max(float(abs(matrix).max()) / 127, float(np.max(least)))
        examples, depth, rows = seen.examples, filters.shape[-1], None
        if examples is not None and examples.shape[1:] == (*self.taps, depth):
            centred = examples.astype(np.float32) - (0 if self.bias_at is None else seen.mean)
            rows = centred.reshape(len(centred), len(matrix))
        integers, scales = rounding.by_output(matrix, rounding.feedback_of(rows), least)
        biases = self.biases
        if self.bias_at is not None and not isinstance(self.node.spec, ConvTranspose):
            biases = biases - rounding.mean_error(matrix, integers * scales, seen.mean, depth)
        own = tuple(scales[: None if by_channel else 1].tolist())
        grid = Grid(DType.INT8, Quantization(own, (0,) * len(own), self.axes[0] if own[1:] else 0))
        return Rounded(Stored(self.as_stored(integers.T.reshape(filters.shape)), grid), biases)


def stored_biases(biases: Array, x: Grid, weights: Grid, dtype: DType) -> Stored:
    """On the grid of the sums that they are added to."""
    steps = np.float32(x.scale) * np.array(weights.quantization.scales, np.float32)
    integers = np.rint(biases / steps.astype(np.float64)).clip(-dtype.range.hi, dtype.range.hi)
    quantization = Quantization(tuple(steps.tolist()), (0,) * len(steps))
    return Stored(integers.astype(dtype.numpy), Grid(dtype, quantization))
