"""The part of a model between named tensors, as a model."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from tensorplan.analyses.routes import Routes
from tensorplan.analyses.state import changes_state, touched_state
from tensorplan.editing.parts import declare_border, detached, subgraph
from tensorplan.errors import UsageError, no_such, option
from tensorplan.inference import Inference
from tensorplan.ir import Cloner, DType, Graph, Model, Node, Value


def part_between(inference: Inference, starts: Sequence[str], ends: Sequence[str]) -> Model:
    """Without `ends`, the outputs are those of the model that depend on `starts`.

    The model's own inputs stay where the part still needs them, and so does every write to a
    variable that it reads.
    """
    whole = inference.model.graph
    fed, wanted = (_named(inference, names) for names in (starts, ends))
    outputs = wanted or _outputs_after(whole, fed)
    for value in set(fed).intersection(wanted):
        raise UsageError(f"'{value.name}' is given as both the start and the end")
    nodes, read = _needed_by(outputs, fed)
    for value in fed:
        if value not in read:
            raise UsageError(f"no output of the part depends on '{value.name}'")
    touched = touched_state(whole, inference.root.facts)
    writers = [
        node for node in _running(inference.model) if node in touched and changes_state(node)
    ]
    while True:  # what a write needs may read other variables
        state = set[Hashable]().union(*(touched.get(node, ()) for node in nodes))
        effects = [node for node in writers if node not in nodes and state & touched[node]]
        if not (effects := effects + _effects_within(whole, nodes, read, fed, bool(state))):
            break
        more_nodes, more_read = _needed_by((v for node in effects for v in node.reads()), fed)
        nodes |= more_nodes.union(effects)
        read |= more_read
    for node in nodes:
        for value in set(fed).intersection(node.outputs):
            raise UsageError(
                f"'{value.name}' cannot be an input, as {node} is needed for another of its "
                f"outputs; name those with {option('from')} too"
            )
    cut = set(fed)
    part = replace(subgraph(whole, nodes, outputs, fed), source=whole.source)
    graph = detached(part, cloner := Cloner(share_functions=True))
    for value in {*fed, *outputs}.difference(whole.inputs, set(whole.outputs) - cut):
        declare_border(cloner.values[value], value, inference, is_input=value in cut)
    for value in fed:
        cloner.values[value].data = None
    return replace(inference.model, graph=graph, path=None)


def _named(inference: Inference, names: Sequence[str]) -> list[Value]:
    """A name is a tensor's, an input's alias, or that of a node, which stands for its outputs."""
    graph = inference.model.graph
    known = {node.name: [v for v in node.outputs if v] for node in graph.nodes if node.name}
    known |= {value.alias: [value] for value in graph.inputs if value.alias}
    tensors = {value.name: [value] for value in graph.values()}
    known |= {f"{name}:0": found for name, found in tensors.items()} | tensors
    routed, values = Routes(graph).of_value, list[Value]()
    for name in names:
        if not known.get(name):
            raise no_such("tensor of the main graph", name, tensors)
        for value in known[name]:
            dtype = inference.root.facts[value].dtype
            if value in routed:
                raise UsageError(f"'{name}' is inside a loop or a branch, where no cut can pass")
            if dtype in (DType.UNKNOWN, DType.RESOURCE):
                raise UsageError(f"no cut can pass through '{name}', whose type is {dtype}")
        values += known[name]
    return list(dict.fromkeys(values))


def _outputs_after(graph: Graph, starts: Iterable[Value]) -> list[Value]:
    reached = set(starts)
    for _ in range(1 + bool(graph.feedback)):
        for node in graph.nodes:
            if not reached.isdisjoint(node.reads()):
                reached.update(filter(None, node.outputs))
    return [value for value in graph.outputs if value in reached]


def _needed_by(values: Iterable[Value], fed: Sequence[Value]) -> tuple[set[Node], set[Value]]:
    nodes, read, pending, cut = set[Node](), set[Value](), list(values), set(fed)
    while pending:
        if (value := pending.pop()) not in read:
            read.add(value)
            if value not in cut and value.producer and value.producer not in nodes:
                nodes.add(value.producer)
                pending += value.producer.reads()
    return nodes, read


def _running(model: Model) -> list[Node]:
    """TensorFlow runs only what the outputs need or wait for, and not, say, an initializer."""
    graph = model.graph
    if model.dialect.name != "tensorflow":
        return graph.nodes
    needed = {value.producer for value in graph.outputs}
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update(node.after, (value.producer for value in node.reads()))
    return [node for node in graph.nodes if node in needed]


def _effects_within(
    graph: Graph, nodes: set[Node], read: set[Value], fed: Sequence[Value], has_state: bool
) -> list[Node]:
    """The other nodes that are run for their own sake, such as one that sets variables up, where
    the part has state or waits for them, and has the inputs that they need."""
    available, awaited = {*fed, *graph.initializers}, {e for node in nodes for e in node.after}
    available.update(value for value in graph.inputs if value in read)
    for node in reversed(graph.nodes):
        awaited.update(node.after if node in awaited else ())
    kept = []
    for node in graph.nodes:
        if available.issuperset(node.reads()):
            available.update(filter(None, node.outputs))
            if node not in nodes and (node in awaited or (has_state and not node.outputs)):
                kept.append(node)
    return kept
