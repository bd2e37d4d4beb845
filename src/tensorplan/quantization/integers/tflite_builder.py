"""Drafting TFLite's nodes on integers. The format keeps each grid on its tensor."""

from collections.abc import Sequence

import numpy as np

from tensorplan.editing import NodeBuilder
from tensorplan.ir import DType, Fact, NativeOp, Value
from tensorplan.quantization.integers.plan import Grid, Stored


def integer_node(
    build: NodeBuilder, op: NativeOp, like: Sequence[Fact], grids: Sequence[Grid | None]
) -> list[Value]:
    """Drafts a node whose outputs have the shapes of `like`. One without a grid has its type."""
    if op.op in ("ADD", "SUB"):  # or int16 takes another kernel if all scales are powers of two
        op = op._replace(attributes={**op.attributes, "pot_scale_int16": False})
    pairs = list(zip(like, grids, strict=True))
    results = [Fact(grid.dtype if grid else fact.dtype, fact.shape) for fact, grid in pairs]
    outputs = build.native(op, results)
    for value, grid in zip(outputs, grids, strict=True):
        value.quantization = grid and grid.quantization
    if node := outputs[0].producer:
        node.spec = build.dialect.bind(node)  # which depends on the grids
    return outputs


def applied(build: NodeBuilder, op: NativeOp, like: Fact, grid: Grid | None) -> Value:
    """`integer_node`, for one output."""
    return integer_node(build, op, [like], [grid])[0]


def grid_of(build: NodeBuilder, x: Value) -> Grid | None:
    return x.quantization and Grid(build.fact(x).dtype, x.quantization)


def converted(build: NodeBuilder, x: Value, grid: Grid | None) -> Value:
    """`x` on another grid, or without one as floats."""
    if grid_of(build, x) == grid:
        return x
    op, floats = "QUANTIZE" if grid else "DEQUANTIZE", Fact(DType.FLOAT32, build.fact(x).shape)
    result = applied(build, NativeOp(op, [x]), floats, grid)
    result.name = f"{x.name}_{build.fact(result).dtype}"
    return result


def constant(build: NodeBuilder, stored: Stored, name: str = "constant") -> Value:
    value = build.value(np.asarray(stored.integers))
    assert value
    value.name, value.quantization = name, stored.grid.quantization
    return value
