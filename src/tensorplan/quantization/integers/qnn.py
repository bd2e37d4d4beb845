"""QDQ models as Qualcomm's NPU takes them: uint8 or uint16 activations, and int8 weights."""

import numpy as np

from tensorplan.editing import NodeBuilder
from tensorplan.ir import Cloner, DType, Model, Node, Value
from tensorplan.ops.elementwise import Elementwise
from tensorplan.ops.norm import LayerNorm
from tensorplan.quantization.integers.graph import FloatGraph
from tensorplan.quantization.integers.kernels import IntegerKernels
from tensorplan.quantization.integers.plan import Grid, IntegerNode, IntegerPlan, Stored
from tensorplan.quantization.qdq import dequantized, through_integers
from tensorplan.rewrite.naming import make_names_unique

OPSET = 21  # the first whose QuantizeLinear has 16 bits


class QnnKernels(IntegerKernels):
    narrow, wide = DType.UINT8, DType.UINT16

    def encoded(self, model: Model, plan: IntegerPlan) -> Model:
        return _Encoder(model).encoded(plan)

    def round_trip(self, build: NodeBuilder, x: Value, grid: Grid) -> Value:
        return through_integers(build, x, *_parameters(grid))

    def stores_symmetric(self, node: Node, dtype: DType) -> bool:
        return dtype is DType.UINT16 and isinstance(node.spec, LayerNorm)

    def fixed_grid(self, node: Node, dtype: DType) -> Grid | None:
        function = node.spec.function if isinstance(node.spec, Elementwise) else None
        if dtype is DType.UINT16 and function == "sigmoid":
            return Grid.of(dtype, 2**-16, 0)
        return (
            Grid.of(dtype, 2**-15, 2**15) if dtype is DType.UINT16 and function == "tanh" else None
        )


def _parameters(grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    scales, zeros, _ = grid.quantization
    shape = (len(scales),) if scales[1:] else ()
    return np.array(scales, np.float32).reshape(shape), np.array(zeros, grid.dtype.numpy).reshape(
        shape
    )


class _Encoder:
    """Each tensor keeps its name for its dequantized value, so that `compare` can match it."""

    def __init__(self, model: Model) -> None:
        self._graph, self._cloner = FloatGraph(model), Cloner()
        self._model = self._cloner.model(model)
        self._build = NodeBuilder(model.dialect, {})
        self._on_grid: dict[tuple[Value, Grid], Value] = {}

    def encoded(self, plan: IntegerPlan) -> Model:
        graph, build = self._model.graph, self._build
        for node in self._graph.model.graph.nodes:
            twin = self._cloner.nodes[node]
            if node in plan:
                self._add(node, twin, plan[node])
            else:
                build.nodes.append(twin)
        graph.nodes = build.nodes
        graph.initializers += build.constants
        graph.drop_unread_constants()
        make_names_unique(self._model)
        return self._model

    def _add(self, node: Node, twin: Node, planned: IntegerNode) -> None:
        build, start = self._build, len(self._build.nodes)
        twin.inputs += [None] * (len(planned.inputs) - len(twin.inputs))
        for at, (x, wanted) in enumerate(zip(twin.inputs, planned.inputs, strict=True)):
            if isinstance(wanted, Stored):
                twin.inputs[at] = self._constant(wanted)
            elif x and wanted:
                twin.inputs[at] = self._read(x, wanted)
        build.nodes.append(twin)
        for at, (y, grid) in enumerate(zip(twin.outputs, planned.outputs, strict=True)):
            if y and grid:
                twin.outputs[at] = raw = Value(f"{y.name}_unrounded", twin)
                through_integers(build, raw, *_parameters(grid))
                build.give(y)
                self._on_grid[y, grid] = y
        for new in build.nodes[start:]:
            new.name = new.name if new is twin else f"{node.label}/{new.op}"

    def _read(self, x: Value, grid: Grid) -> Value:
        if (x, grid) not in self._on_grid:
            self._on_grid[x, grid] = through_integers(self._build, x, *_parameters(grid))
        return self._on_grid[x, grid]

    def _constant(self, stored: Stored) -> Value:
        integers, grid = stored
        return dequantized(self._build, integers, *_parameters(grid), axis=grid.quantization.axis)
