"""Ops as several of TFLite's integer nodes, for runtimes that lack their own kernels.

The grids between those nodes follow from the op's own, so they need no samples.
"""

from collections.abc import Callable, Sequence
from math import pi, sqrt
from typing import NamedTuple

import numpy as np

from tensorplan.editing import MatchFailure, NodeBuilder
from tensorplan.ir import Attribute, DType, Fact, NativeOp, Node, Value
from tensorplan.quantization.integers.plan import Grid, Stored
from tensorplan.quantization.integers.tflite_builder import (
    applied,
    constant,
    converted,
    grid_of,
    integer_node,
)

_GELU_KNEE = 4.0  # past it, the gate is within 2e-5 of 0 or 1
_GELU_CUBIC = 0.044715
_GELU_GAIN = 2 * sqrt(2 / pi)


class Expansion(NamedTuple):
    """A node to write. Each method gives its result, or raises MatchFailure."""

    build: NodeBuilder
    node: Node
    inputs: Sequence[Value]  # on their grids
    result: Fact
    grid: Grid

    def prelu(self) -> Value:
        x, slope = self.inputs
        if self.build.fact(x).shape != self.result.shape:
            raise MatchFailure
        below = self._op("MINIMUM", [x, self._on_grid_of(x, 0)], self._grid_of(x))
        parts = self._op("RELU", [x], self.grid), self._op("MUL", [below, slope], self.grid)
        return self._op("ADD", parts, self.grid)

    def hard_swish(self) -> Value:
        (x,) = self.inputs
        raised = self._op("ADD", [x, 3], self._up_to(6), fused_activation_function="RELU6")
        return self._op("MUL", [x, self._op("MUL", [raised, 1 / 6], self._up_to(1))], self.grid)

    def gelu(self) -> Value:
        """By its formula with tanh, which is within 5e-4 of the exact one."""
        x = self._widened(self.inputs[0])
        near = converted(self.build, x, _wide(_GELU_KNEE))  # which saturates
        cubic = _GELU_GAIN * _GELU_CUBIC
        steepest = _GELU_GAIN + cubic * _GELU_KNEE**2
        square = self._op("MUL", [near, near], _wide(_GELU_KNEE**2))
        slope = self._op("MUL", [square, cubic], _wide(steepest))
        slope = self._op("ADD", [slope, _GELU_GAIN], _wide(steepest))
        logit = self._op("MUL", [near, slope], _wide(steepest * _GELU_KNEE))
        gate = self._op("LOGISTIC", [logit], Grid.of(DType.INT16, 2**-15, 0))
        wide = self.grid if self.grid.dtype is DType.INT16 else _wide(_reach(self.grid))
        return converted(self.build, self._op("MUL", [x, gate], wide), self.grid)

    def squared_difference(self) -> Value:
        difference = self._op("SUB", self.inputs, self._up_to(sqrt(_reach(self.grid))))
        return self._op("MUL", [difference, difference], self.grid)

    def clamp(self) -> Value:
        low = -1 if self.node.op == "RELU_N1_TO_1" else 0
        x = converted(self.build, self.inputs[0], self.grid)
        x = self._op("MAXIMUM", [x, self._on_grid_of(x, low)], self.grid)
        return self._op("MINIMUM", [x, self._on_grid_of(x, 1)], self.grid)

    def bilinear(self) -> Value:
        """Enlarging by a whole factor averages the nearest pixels over one pixel's width."""
        x, attributes = self.inputs[0], self.node.attributes
        given, made = self.build.fact(x), self.result
        if not (given.is_static and made.is_static and attributes.get("half_pixel_centers")):
            raise MatchFailure
        (batch, height, width, channels), sizes = made.static_shape, given.static_shape
        if height % sizes[1] or width % sizes[2] or attributes.get("align_corners"):
            raise MatchFailure
        resize = NativeOp("RESIZE_NEAREST_NEIGHBOR", [x, 2 * np.array([height, width], np.int32)])
        doubled = Fact(made.dtype, (batch, 2 * height, 2 * width, channels))
        steps = integer_node(self.build, resize, [doubled], [self.grid])
        window = {"filter_height": 2 * height // sizes[1], "filter_width": 2 * width // sizes[2]}
        return self._op(
            "AVERAGE_POOL_2D", steps, self.grid, padding="SAME", stride_h=2, stride_w=2, **window
        )

    def cast(self) -> Value:
        """Of whole numbers, such as a mask. They are their own integers on a grid of ones."""
        if self.inputs[0].quantization or _reach(self.grid) > 2**15:
            raise MatchFailure
        whole = self._op("CAST", self.inputs, Grid.of(DType.INT16, 1, 0))
        return converted(self.build, whole, self.grid)

    def _op(
        self, op: str, inputs: Sequence[Value | float], grid: Grid, **attributes: Attribute
    ) -> Value:
        """Its result has the shape of the node's."""
        operands = [x if isinstance(x, Value) else self._number(x, grid.dtype) for x in inputs]
        return applied(self.build, NativeOp(op, operands, attributes), self.result, grid)

    def _number(self, number: float, dtype: DType) -> Value:
        grid = Grid.spanning(dtype, number, number, is_symmetric=True)
        return constant(self.build, Stored(grid.integers(np.array([number])), grid))

    def _on_grid_of(self, x: Value, number: float) -> Value:
        grid = self._grid_of(x)
        return constant(self.build, Stored(grid.integers(np.array([number])), grid))

    def _grid_of(self, x: Value) -> Grid:
        grid = grid_of(self.build, x)
        assert grid
        return grid

    def _up_to(self, reach: float) -> Grid:
        return Grid.spanning(self.grid.dtype, -reach, reach, is_symmetric=True)

    def _widened(self, x: Value) -> Value:
        grid = self._grid_of(x)
        return x if grid.dtype is DType.INT16 else converted(self.build, x, _wide(_reach(grid)))


EXPANSIONS: dict[str, Callable[[Expansion], Value]] = {
    "CAST": Expansion.cast,
    "GELU": Expansion.gelu,
    "HARD_SWISH": Expansion.hard_swish,
    "PRELU": Expansion.prelu,
    "RELU_0_TO_1": Expansion.clamp,
    "RELU_N1_TO_1": Expansion.clamp,
    "RESIZE_BILINEAR": Expansion.bilinear,
    "SQUARED_DIFFERENCE": Expansion.squared_difference,
}


def _wide(reach: float) -> Grid:
    return Grid.spanning(DType.INT16, -reach, reach, is_symmetric=True)


def _reach(grid: Grid) -> float:
    """How far from zero the grid goes."""
    ends = grid.dtype.range
    return float(grid.scale * max(ends.hi - grid.zero_point, grid.zero_point - ends.lo))
