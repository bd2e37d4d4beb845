"""A float model's main graph, as the planner looks at it."""

from collections import defaultdict
from collections.abc import Mapping

from tensorplan.analyses.constness import stored_values
from tensorplan.inference.result import infer_quietly
from tensorplan.ir import Array, ArrayData, Cloner, DType, Model, Node, Op, Operand, Value
from tensorplan.ops.elementwise import Clip, Elementwise
from tensorplan.ops.movement import Concat, Movement
from tensorplan.ops.pool import Pool
from tensorplan.ops.rearranging import Stack
from tensorplan.ops.resize import Resize
from tensorplan.ops.sources import ShapeOf
from tensorplan.ops.views import View
from tensorplan.rewrite import Match
from tensorplan.rewrite.naming import make_names_unique

_CLAMPS = {"relu": (0, float("inf")), "relu6": (0, 6), "relu_n1_to_1": (-1, 1)}


class FloatGraph:
    def __init__(self, model: Model) -> None:
        self.model, graph = model, model.graph
        self.facts = infer_quietly(model).root.facts
        self._stored = {value for value in stored_values(graph) if value.data}
        self.readers: defaultdict[Value, list[Node | None]] = defaultdict(list)  # None: the caller
        for node in graph.nodes:
            for value in dict.fromkeys(node.reads()):
                self.readers[value].append(node)
        for value in graph.outputs:
            self.readers[value].append(None)
        self.nodes = [node for node in graph.nodes if self._computes_on_floats(node)]

    def match(self, node: Node) -> Match[Op]:
        return Match(node, node.spec, self.facts)

    def constant(self, operand: Operand) -> Array | None:
        if not isinstance(operand, Value):
            return operand
        return operand.data.array() if operand in self._stored and operand.data else None

    def is_activation(self, operand: Operand) -> bool:
        is_computed = isinstance(operand, Value) and operand not in self._stored
        return is_computed and self.is_float(operand)

    def is_float(self, operand: Operand) -> bool:
        return isinstance(operand, Value) and self.facts[operand].dtype is DType.FLOAT32

    def data_inputs(self, node: Node) -> dict[int, Value]:
        """The float inputs by position, without settings such as a resize's scales."""
        spec, operands = node.spec, self.match(node).operands
        wanted = range(len(operands))[slice(1) if isinstance(spec, Clip | Resize) else spec.data]
        places = {at for operand in wanted if (at := spec.input_of(operand)) is not None}
        return {
            at: x
            for at, x in enumerate(node.inputs)
            if x and self.is_float(x) and (at in places or self.is_activation(x))
        }

    def results(self, node: Node) -> list[Value]:
        return [y for y in node.outputs if y and self.is_float(y)]

    def carried(self, node: Node) -> Value | None:
        """The activation whose grid the node hands on, as it only moves, picks or clamps it."""
        spec, read = node.spec, [*self.data_inputs(node).values()]
        if not (read and self.is_activation(x := read[0]) and self.results(node)):
            return None
        if spec.activation or any(map(self.is_activation, read[1:])):
            return None
        moves = isinstance(spec, View | Movement | Resize) and not isinstance(spec, Concat | Stack)
        picks = isinstance(spec, Pool) and spec.function == "max"
        clamps = self.clamp_limits(node) and x.producer and self.readers[x] == [node]
        return x if moves or picks or clamps else None

    def clamp_limits(self, node: Node) -> tuple[float, float] | None:
        spec = node.spec
        if not isinstance(spec, Clip):
            return _CLAMPS.get(spec.function) if isinstance(spec, Elementwise) else None
        if spec.parameters:
            return spec.parameters[0], spec.parameters[1]
        limits = []
        for bound, default in zip([*node.inputs[1:], None, None], ("-inf", "inf"), strict=False):
            if bound and (array := self.constant(bound)) is None:
                return None
            limits.append(float(array.item() if bound and array is not None else default))
        return limits[0], limits[1]

    def scaled(self, node: Node) -> tuple[Value, float] | None:
        """The activation and the factor, if the node multiplies one by a positive number."""
        spec = node.spec
        if not isinstance(spec, Elementwise) or spec.activation or len(node.inputs) != 2:
            return None
        for at in {"mul": (0, 1), "div": (0,)}.get(spec.function, ()):
            x, number = node.inputs[at], self.constant(node.inputs[1 - at])
            if x and self.is_activation(x) and number is not None and number.size == 1:
                factor = float(number.item())
                if 0 < factor < float("inf"):
                    return x, factor if spec.function == "mul" else 1 / factor
        return None

    def with_constants(self, arrays: Mapping[tuple[Node, int], Array]) -> Model:
        """A copy of the model in which some inputs of nodes, by position, are other constants."""
        cloner = Cloner()
        model = cloner.model(self.model)
        graph = model.graph
        for (node, at), array in arrays.items():
            old = node.inputs[at]
            assert old
            cloner.nodes[node].inputs[at] = new = Value(old.name, data=ArrayData(array))
            graph.initializers.append(new)
        graph.drop_unread_constants()
        make_names_unique(model)
        return model

    def _computes_on_floats(self, node: Node) -> bool:
        """Conversions to floats do not: the first reader of their result quantizes it."""
        if isinstance(node.spec, ShapeOf) or self._stored.intersection(node.outputs):
            return False
        return bool(node.bodies and self.results(node)) or bool(self.data_inputs(node))
