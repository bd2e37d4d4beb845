"""A whole model from a trace in which only the first layer of each kind ran. See `tracing.py`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tensorplan.formats.pytorch.calls import Origin
from tensorplan.formats.pytorch.types import Weight
from tensorplan.ir import Graph, Node, Value, needed_for

_WRAPPER = "model."  # the attribute under which tracing's own module holds the model


def with_all_layers(trace: Graph) -> Graph:
    """The marks go, and each layer's cache becomes inputs and outputs."""
    return _Expansion(trace).graph()


def _mark(node: Node) -> tuple[str, str]:
    """A mark's role and layer. Both are empty for any other node."""
    if (node.domain, node.op) != ("tensorplan", "mark"):
        return "", ""
    return str(node.attributes["role"]), str(node.attributes["layer"])


class _Expansion:
    def __init__(self, trace: Graph) -> None:
        self._trace, self._graph = trace, Graph(trace.name, trace.inputs[:])
        self._weights = {v.data.name: v for v in trace.initializers if isinstance(v.data, Weight)}
        self._values: dict[Value, Value] = {}  # the latest copy of each
        self._pasts: defaultdict[str, list[Value]] = defaultdict(list)
        self._numbers: Counter[str] = Counter()

    def graph(self) -> Graph:
        graph, bodies, nodes = self._graph, dict[str, list[Node]](), iter(self._trace.nodes)
        for node in nodes:
            role, layer = _mark(node)
            if role == "past":
                self._pasts[layer] += filter(None, node.outputs)
            elif role == "enter":
                bodies[layer] = [node, *_until_leaving(nodes)]
                self._layer(bodies[layer], node, layer, layer)
            elif twin := role.removeprefix("like "):
                self._layer(bodies[twin], node, twin, layer)
            else:
                self._copy(node, "", "")
        graph.outputs.insert(0, self._latest(self._trace.outputs[0]))
        graph.outputs[0].name = "logits" if self._pasts else "output"
        for value in graph.inputs:  # which export names for the dict that holds them
            value.name = value.name.removeprefix("inputs_")
        needed = needed_for([value.producer for value in graph.outputs])
        graph.nodes = [node for node in graph.nodes if node in needed]
        for name, value in self._weights.items():
            value.name = name.removeprefix(_WRAPPER)
            graph.initializers.append(value)
        return graph

    def _latest(self, value: Value | None) -> Value:
        assert value
        return self._values.get(value, value)

    def _state_name(self, kind: str, layer: str) -> str:
        stem = f"{kind}.{layer.rpartition('.')[2]}"
        self._numbers[stem] += 1
        return f"{stem}.{self._numbers[stem] - 1}"

    def _layer(self, body: Sequence[Node], call: Node, twin: str, layer: str) -> None:
        enter, *nodes, leave = body
        values, graph = self._values, self._graph
        values[_result(enter)] = self._latest(call.inputs[0])
        for past in self._pasts.get(twin, ()):
            values[past] = Value(self._state_name("past", layer), declared=past.declared)
            graph.inputs.append(values[past])
        for value in {value for node in nodes for value in node.inputs if value and value.data}:
            if isinstance(value.data, Weight) and value.data.name.startswith(f"{twin}."):
                values[value] = self._weights[layer + value.data.name.removeprefix(twin)]
        for node in nodes:
            if _mark(node)[0] == "present":
                graph.outputs.append(self._latest(node.inputs[0]))
                graph.outputs[-1].name = self._state_name("present", layer)
            else:
                self._copy(node, twin, layer)
        values[_result(leave if twin == layer else call)] = self._latest(leave.inputs[0])

    def _copy(self, node: Node, twin: str, layer: str) -> None:
        prefix = layer and f"{'.'.join(layer.split('.')[-2:])}."
        assert isinstance(node.source, Origin)
        modules = tuple(
            (layer + name.removeprefix(twin) if name.startswith(twin) else name).removeprefix(
                _WRAPPER
            )
            for name in node.source.modules[1:]
        )
        inputs = [value and self._values.get(value, value) for value in node.inputs]
        made = replace(node, name=prefix + node.name, inputs=inputs, source=Origin(modules))
        made.outputs = [
            old and Value(prefix + old.name, made, old.declared) for old in node.outputs
        ]
        pairs = zip(node.outputs, made.outputs, strict=True)
        self._values.update((old, new) for old, new in pairs if old and new)
        self._graph.nodes.append(made)


def _until_leaving(nodes: Iterator[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        if _mark(node)[0] == "leave":
            return


def _result(node: Node) -> Value:
    return next(filter(None, node.outputs))
