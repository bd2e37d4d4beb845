"""Integer activations in a whole graph: 8 bits wide, or wider where 8 would lose too much."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import numpy as np

from tensorplan.editing import NodeBuilder
from tensorplan.ir import Array, Cloner, DType, Fact, Model, Node, Value
from tensorplan.ops.elementwise import Where
from tensorplan.ops.indexing import Gather
from tensorplan.ops.movement import Concat
from tensorplan.ops.norm import LayerNorm
from tensorplan.quantization.integers.equalizing import Equalizer
from tensorplan.quantization.integers.graph import FloatGraph
from tensorplan.quantization.integers.kernels import IntegerKernels
from tensorplan.quantization.integers.plan import Grid, IntegerNode, Stored
from tensorplan.quantization.integers.ranges import (
    GridSpans,
    normalized,
    root_of,
    softer_masks,
    softmax_watches,
)
from tensorplan.quantization.integers.weights import Rounded, Weighted, stored_biases
from tensorplan.quantization.schemes import FLOAT32, SWITCHES, Precisions, Scheme
from tensorplan.quantization.statistics import LARGEST, Observer, Watch
from tensorplan.rewrite.naming import make_names_unique

INT8, INT16 = "int8", "int16"
_MACS_PER_BYTE = 64  # that an accelerator does while it moves one


class IntegerScheme(Scheme):
    """A layer is a node that computes, with those after it that only move or clamp its result."""

    narrower = (INT8,)

    def __init__(self, model: Model, kernels: IntegerKernels, observe: Observer) -> None:
        self.kernels, self.widest = kernels, INT16 if kernels.wide else FLOAT32
        self._dtypes = {INT8: kernels.narrow, INT16: kernels.wide, FLOAT32: None}
        self.model = _conditioned(model, observe)
        self._graph = graph = FloatGraph(self.model)
        self.layers = [node for node in graph.nodes if not graph.carried(node)]
        self._weighted = {node: own for node in self.layers if (own := Weighted.of(graph, node))}
        self._readers: defaultdict[Value, list[Node]] = defaultdict(list)  # layers, by root
        for layer in self.layers:
            for root in self._roots_read(layer):
                self._readers[root].append(layer)
        self._seen = observe(self.model, self._watches())
        self._ranges = {bits: GridSpans(graph, self._seen, bits) for bits in (8, 16)}
        self._grid, self._rounded = cache(self._new_grid), cache(self._new_rounding)
        self._stored = cache(self._new_constant)

    # What a search asks

    def refusal(self, layer: Node, precision: str) -> str | None:
        if (dtype := self._dtypes[precision]) is None:
            return None
        if layer.bodies:
            return "it has subgraphs"
        return self.kernels.refusal(layer, self._graph.facts, dtype)

    def widest_of(self, layer: Node) -> str:
        return next(p for p in (self.widest, INT8, FLOAT32) if not self.refusal(layer, p))

    def cost(self, layer: Node, precision: str) -> float:
        graph = self._graph
        match, dtype = graph.match(layer), self._dtypes[self._given(layer, precision)]
        work = layer.spec.work(match.facts, match.results) if match.result.is_static else None
        sizes = [graph.facts[x].size for x in (*self._roots_read(layer), *graph.results(layer))]
        macs = work.macs if work and isinstance(work.macs, int) else 0
        elements = sum(size if isinstance(size, int) else 1 for size in sizes)
        return (macs + _MACS_PER_BYTE * elements) * (dtype.bits if dtype else 32) / 8

    def expected_noise(self, layer: Node, precision: str) -> float:
        """That of its own tensors, each as a share of the tensor's variance."""
        dtype, total = self._dtypes[precision] or self.kernels.narrow, 0.0
        for x in (*self._roots_read(layer), *self._graph.results(layer)):
            if (seen := self._seen.get(x)) and (usual := np.median(seen.deviation)):
                total += min((self._grid(x, dtype).scale / usual) ** 2 / 12, 1)
        return total

    def completed(self, precisions: Precisions) -> Precisions:
        """A layer between narrow ones gains nothing from its width, and costs two conversions."""
        graph, found = self._graph, dict(precisions)
        for layer in self.layers if self.kernels.wide else ():
            sources = [root.producer for root in self._roots_read(layer)]
            readers = [reader for y in graph.results(layer) for reader in self._readers[y]]
            is_between = sources and readers and all(n in precisions for n in (*sources, *readers))
            if is_between and not self.refusal(layer, INT8) and not self._gives_output(layer):
                found[layer] = INT8
        return found

    def quantized(self, precisions: Precisions) -> Model:
        graph = self._graph
        dtypes = {
            layer: self._dtypes[self._given(layer, precisions.get(layer, self.widest))]
            for layer in self.layers
        }
        plan: dict[Node, IntegerNode] = {}
        for node in graph.nodes:
            if x := graph.carried(node):
                root = root_of(graph, x)
                dtype = self._type_of(root, dtypes)
                if dtype and not self.kernels.refusal(node, graph.facts, dtype):
                    plan[node] = self._on_one_grid(node, self._written(root, dtype, plan))
            elif dtype := dtypes[node]:
                plan[node] = self.kernels.adjusted(node, self._planned(node, dtype, plan))
        return self.kernels.encoded(self.model, plan)

    def switchable(self, layers: Sequence[Node], precision: str) -> Model | None:
        """Only activations are rounded, as the weights have 8 bits in wide layers too."""
        if not (self.kernels.wide and (dtype := self._dtypes[precision])):
            return None
        cloner, graph = Cloner(), self._graph
        model = cloner.model(self.model)
        switches = Value(SWITCHES, declared=Fact(DType.BOOL, (len(layers),)))
        facts = {twin: graph.facts[x] for x, twin in cloner.values.items() if x in graph.facts}
        build = NodeBuilder(model.dialect, facts | {switches: Fact(DType.BOOL, (len(layers),))})
        places, rounded = {layer: at for at, layer in enumerate(layers)}, dict[Value, Value]()

        def through(x: Value, on: Value) -> Value:
            twin = cloner.values[x]
            if x not in rounded:
                grid = self._grid(root_of(graph, x), dtype)
                rounded[x] = self.kernels.round_trip(build, twin, grid)
                build.facts[rounded[x]] = build.facts[twin].typed()
            return build.build(Where(), on, rounded[x], twin)

        for node in self.model.graph.nodes:
            twin = cloner.nodes[node]
            if node not in places:
                build.nodes.append(twin)
                continue
            on = build.build(Gather(0), switches, np.array([places[node]], np.int32))
            for at, x in graph.data_inputs(node).items():
                if graph.is_activation(x) and graph.facts[x].rank:
                    twin.inputs[at] = through(x, on)
            build.nodes.append(twin)
            for y in (y for y in graph.results(node) if graph.facts[y].rank):
                named = cloner.values[y]
                cloner.values[y] = raw = build.new_value("unrounded", build.facts[named])
                twin.outputs[node.outputs.index(y)], raw.producer = raw, twin
                through(y, on)
                build.give(named)
                cloner.values[y] = named
        model.graph.nodes = build.nodes
        model.graph.inputs.append(switches)
        model.graph.initializers += build.constants
        make_names_unique(model)
        return model

    # Planning

    def _given(self, layer: Node, precision: str) -> str:
        return self.widest_of(layer) if precision == self.widest else precision

    def _roots_read(self, layer: Node) -> list[Value]:
        graph = self._graph
        read = filter(graph.is_activation, graph.data_inputs(layer).values())
        return list(dict.fromkeys(root_of(graph, x) for x in read))

    def _gives_output(self, layer: Node) -> bool:
        graph = self._graph
        return any(root_of(graph, y).producer is layer for y in graph.model.graph.outputs)

    def _watches(self) -> dict[Value, Watch]:
        graph = self._graph
        made = (y for layer in self.layers for y in graph.results(layer))
        carried = (root_of(graph, x) for node in graph.nodes if (x := graph.carried(node)))
        watches = dict.fromkeys([*self._readers, *made, *carried], Watch(counts=True))
        for each in self._weighted.values():
            known = watches.get(each.x, Watch())
            if (each.watch.taps or ()) >= (known.taps or ()):
                watches[each.x] = each.watch
        for x in normalized(graph):
            watches[x] = watches.get(x, Watch(counts=True))._replace(is_normalized=True)
        return watches | softmax_watches(graph)

    def _type_of(self, root: Value, dtypes: dict[Node, DType | None]) -> DType | None:
        """A tensor that comes as floats is quantized once, as finely as any reader needs."""
        if root.producer and (own := dtypes.get(root.producer)):
            return own
        wanted = [dtypes[reader] for reader in self._readers[root]]
        if not wanted:  # it is only moved to an output
            return self.kernels.wide
        return None if None in wanted else max(filter(None, wanted), key=lambda each: each.bits)

    def _written(self, root: Value, dtype: DType, plan: dict[Node, IntegerNode]) -> Grid:
        """The grid on which a tensor was written, if it is of this type."""
        if root.producer and root.producer in plan:
            grid = plan[root.producer].outputs[root.producer.outputs.index(root)]
            if grid and grid.dtype is dtype:
                return grid
        return self._grid(root, dtype)

    def _new_grid(self, root: Value, dtype: DType) -> Grid:
        """One that only a concatenation reads takes its grid, and so is rounded once."""
        graph, readers = self._graph, self._readers[root]
        if root.producer and (fixed := self.kernels.fixed_grid(root.producer, dtype)):
            return fixed
        if len(readers) == 1 and isinstance(readers[0].spec, Concat):
            return self._grid(graph.results(readers[0])[0], dtype)
        span = self._ranges[dtype.bits].of(root)
        return Grid.spanning(dtype, *span, is_symmetric=self.kernels.is_symmetric(dtype))

    def _on_one_grid(self, node: Node, grid: Grid) -> IntegerNode:
        graph, inputs = self._graph, list[Grid | Stored | None]([None] * len(node.inputs))
        for at, x in graph.data_inputs(node).items():
            array = graph.constant(x)
            inputs[at] = grid if array is None else Stored(grid.integers(array), grid)
        return IntegerNode(inputs, [grid if graph.is_float(y) else None for y in node.outputs])

    def _planned(self, node: Node, dtype: DType, plan: dict[Node, IntegerNode]) -> IntegerNode:
        graph = self._graph
        outputs = [self._grid(y, dtype) if y and graph.is_float(y) else None for y in node.outputs]
        data = graph.data_inputs(node)
        if isinstance(node.spec, Gather) and 0 in data:  # a table's rows keep its grid
            table = self._stored(data[0], dtype, self.kernels.is_symmetric(dtype))
            return IntegerNode([table, *[None] * len(node.inputs[1:])], [table.grid])
        if self.kernels.shares_grid(node) and outputs[0]:
            return self._on_one_grid(node, outputs[0])
        inputs: list[Grid | Stored | None] = [None] * len(node.inputs)
        for at, x in data.items():
            if graph.is_activation(x):
                inputs[at] = self._written(root_of(graph, x), dtype, plan)
            elif node not in self._weighted:
                inputs[at] = self._stored(x, dtype, self.kernels.stores_symmetric(node, dtype))
        grid = next((each for each in inputs if isinstance(each, Grid)), None)
        if grid and (own := self._weighted.get(node)):
            weights, biases = self._rounded(own)
            inputs[own.weights_at] = weights
            if own.bias_at is not None:
                inputs += [None] * (own.bias_at + 1 - len(inputs))
                inputs[own.bias_at] = self._biases(biases, grid, weights)
        elif grid and isinstance(node.spec, LayerNorm) and 2 in data:
            if (
                isinstance(gain := inputs[1], Stored)
                and (shift := graph.constant(data[2])) is not None
            ):
                inputs[2] = self._biases(shift, grid, gain)
        elif grid and (scaled := graph.scaled(node)) and root_of(graph, scaled[0]).producer:
            outputs = [Grid.of(dtype, grid.scale * scaled[1], grid.zero_point)]  # which is exact
        return IntegerNode(inputs, outputs)

    def _biases(self, biases: Array, x: Grid, weights: Stored) -> Stored:
        return stored_biases(biases, x, weights.grid, self.kernels.bias_type(x.dtype))

    def _new_constant(self, constant: Value, dtype: DType, is_symmetric: bool) -> Stored:
        array = self._graph.constant(constant)
        assert array is not None
        array = array.clip(-LARGEST, LARGEST)
        ends = float(array.min(initial=0)), float(array.max(initial=0))
        grid = Grid.spanning(dtype, *ends, is_symmetric=is_symmetric)
        return Stored(grid.integers(array), grid)

    def _new_rounding(self, own: Weighted) -> Rounded:
        """A filter that is all but dead gets steps that are coarse enough for its bias to fit."""
        root, kernels = root_of(self._graph, own.x), self.kernels
        least = max(
            1 / self._grid(root, dtype).scale / min(kernels.bias_type(dtype).range.hi, 2**39) * 2
            for dtype in filter(None, (kernels.narrow, kernels.wide))
        )
        by_channel = kernels.scales_by_channel(own.node)
        return own.rounded(self._seen[own.x], by_channel=by_channel, least=abs(own.biases) * least)


def _conditioned(model: Model, observe: Observer) -> Model:
    """The same function, with tensors that suit integers better."""
    graph = FloatGraph(model)
    equalizer = Equalizer(graph)
    seen = observe(model, equalizer.watches | softmax_watches(graph))
    return graph.with_constants(equalizer.constants(seen) | softer_masks(graph, seen))
