"""Writing an integer plan as a TFLite model, with QUANTIZE and DEQUANTIZE between its grids."""

from collections.abc import Callable, Hashable, Sequence
from itertools import zip_longest
from typing import TypeAlias

from tensorplan.editing import NodeBuilder
from tensorplan.ir import NOTHING_KNOWN, Cloner, DType, Fact, Graph, Model, Node, Value
from tensorplan.quantization.integers.plan import Grid, IntegerNode, IntegerPlan, Stored
from tensorplan.quantization.integers.tflite_builder import constant, converted
from tensorplan.rewrite.naming import make_names_unique

Form: TypeAlias = Callable[
    [NodeBuilder, Node, Sequence[Value | None], Sequence[Grid | None]], Sequence[Value]
]
"""Drafts what stands for a node, from its inputs as integers and its outputs' grids."""


def declared_facts(graph: Graph) -> dict[Value, Fact]:
    return {v: v.data.fact if v.data else v.open_type or NOTHING_KNOWN for v in graph.values()}


def set_nodes(model: Model, build: NodeBuilder) -> None:
    """Makes the builder's nodes the main graph's, with the constants that they read."""
    graph = model.graph
    graph.nodes = build.nodes
    graph.initializers += build.constants
    graph.drop_unread_constants()
    for node in graph.nodes:
        node.name = node.name or next((value.name for value in node.outputs if value), "")
    make_names_unique(model)


class PlanEncoder:
    def __init__(
        self, model: Model, plan: IntegerPlan, form_of: Callable[[Node, DType], Form]
    ) -> None:
        cloner = Cloner()
        self._model, self._plan, self._form_of = (
            cloner.model(model),
            plan,
            form_of,
        )
        self._originals = model.graph.nodes
        self._build = NodeBuilder(model.dialect, declared_facts(self._model.graph))
        self._written: dict[Value, Value] = {}  # what a planned node writes in place of each
        self._reads: dict[Hashable, Value] = {}
        self._first_grids: dict[Value, Grid] = {}
        for node, planned in plan.items():
            for value, grid in zip(node.inputs, planned.inputs, strict=False):
                if value and isinstance(grid, Grid):
                    twin = cloner.values[value]
                    known = self._first_grids.get(twin, grid)
                    self._first_grids[twin] = max(known, grid, key=_precedence)

    def encoded(self) -> Model:
        graph, build = self._model.graph, self._build
        for original, node in zip(self._originals, graph.nodes, strict=True):
            if planned := self._plan.get(original):
                self._add_planned(original, node, planned)
            else:
                node.inputs = [value and self._read(value, None) for value in node.inputs]
                build.nodes.append(node)
        graph.outputs = [self._output(value) for value in graph.outputs]
        set_nodes(self._model, build)
        return self._model

    def _add_planned(self, original: Node, node: Node, planned: IntegerNode) -> None:
        inputs = [
            self._stored(wanted, value.name if value else f"{node.name}_bias")
            if isinstance(wanted, Stored)
            else value and self._read(value, wanted)
            for value, wanted in zip_longest(node.inputs, planned.inputs)
        ]
        grids = [grid for grid in (*planned.outputs, *planned.inputs) if isinstance(grid, Grid)]
        form = self._form_of(original, grids[0].dtype if grids else DType.INT8)
        first = len(self._build.nodes)
        results = form(self._build, node, inputs, planned.outputs)
        for new in self._build.nodes[first:]:
            new.origins = (original,)
            for value in filter(None, new.outputs):
                value.name = f"{node.name}_{new.op.lower()}"
        for old, result in zip(node.outputs, results, strict=True):
            if old:
                result.name, self._written[old] = old.name, result

    def _stored(self, stored: Stored, name: str) -> Value:
        """Nodes that share their weights' integers share one tensor."""
        key = id(stored.integers), stored.grid
        if key not in self._reads:
            self._reads[key] = constant(self._build, stored, name)
        return self._reads[key]

    def _read(self, value: Value, grid: Grid | None) -> Value:
        """Floats are rounded once, so that a model's input can become one tensor of integers."""
        if (value, grid) not in self._reads:
            if grid and value.data:
                found = constant(self._build, Stored(grid.integers(value.data.array()), grid))
            else:
                source = self._written.get(value, value)
                if grid and not source.quantization and grid != self._first_grids[value]:
                    source = self._read(value, self._first_grids[value])
                found = converted(self._build, source, grid)
            self._reads[value, grid] = found
        return self._reads[value, grid]

    def _output(self, value: Value) -> Value:
        """It keeps its name, and its place in the signatures."""
        found = self._read(value, None)
        found.name, found.source = value.name, value.source
        return found


def _precedence(grid: Grid) -> tuple[int, float]:
    """Other grids are made from the one with the most bits, and then the widest range."""
    return grid.dtype.bits, grid.scale
