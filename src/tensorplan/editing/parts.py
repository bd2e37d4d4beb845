"""Parts of a graph as models of their own, and such models joined into one again."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tensorplan.inference import Inference
from tensorplan.ir import Cloner, Graph, Model, Node, Value


def subgraph(
    whole: Graph, nodes: Iterable[Node], outputs: Iterable[Value], fed: Sequence[Value] = ()
) -> Graph:
    """Some of a graph's nodes, still linked to the rest.

    Its inputs are `fed`, then the graph's own that it reads, then what else it reads but does not
    make. Weights stay weights unless they are `fed`.
    """
    kept, results, given = set(nodes), list(outputs), set(fed)
    ordered = [node for node in whole.nodes if node in kept]
    read = dict.fromkeys([*(value for node in ordered for value in node.reads()), *results])
    own = [value for value in whole.inputs if value in read]
    crossing = [value for value in read if value.producer and value.producer not in kept]
    return Graph(
        whole.name,
        inputs=list(dict.fromkeys([*fed, *own, *crossing])),
        outputs=results,
        nodes=ordered,
        initializers=[v for v in whole.initializers if v in read and v not in given],
        feedback=[value for value in whole.feedback if value.producer in kept],
    )


def part_of(
    model: Model, nodes: Iterable[Node], outputs: Iterable[Value], cloner: Cloner | None = None
) -> Model:
    """Some nodes of the main graph as a model. `cloner` learns which copy stands for what."""
    part = subgraph(model.graph, nodes, outputs)
    return replace(model, graph=detached(part, cloner or Cloner(share_functions=True)), path=None)


def exposing(model: Model, values: Iterable[Value]) -> Model:
    """The model with other tensors of its main graph as its outputs. It shares the nodes."""
    graph = replace(model.graph, outputs=list(dict.fromkeys(values)), source=None)
    return replace(model, graph=graph, path=None)


def detached(part: Graph, cloner: Cloner) -> Graph:
    """A copy of some of a graph's nodes that has no link to the rest."""
    outside = {earlier for node in part.nodes for earlier in node.after}.difference(part.nodes)
    cloner.nodes.update((node, node) for node in outside)
    graph = cloner.graph(part)
    for node in graph.nodes if outside else ():
        node.after = tuple(earlier for earlier in node.after if earlier not in outside)
    for value in (*graph.inputs, *graph.initializers):
        value.producer = None
    return graph


def declare_border(twin: Value, value: Value, inference: Inference, *, is_input: bool) -> None:
    """Gives a part's input or output the type that the value has in the whole model."""
    fact = inference.root.facts[value]._replace(value=None)
    is_resizable = any(given.is_resizable for given in inference.model.graph.inputs)
    if not is_resizable:
        twin.declared = fact
    elif is_input:  # it stores a size for each axis, and marks those that may change
        stored = value.declared.shape if value.declared else None
        twin.open_axes = tuple(
            at for at, dim in enumerate(stored or ()) if not isinstance(dim, int)
        )
        twin.declared, twin.is_resizable = fact, True


def joined(pieces: Sequence[Model], outputs: Sequence[str]) -> Model:
    """One model from pieces in running order. Tensors are matched by name."""
    graph, by_name = Graph(pieces[0].graph.name), dict[str, Value]()
    for piece in pieces:
        cloner, own = Cloner(share_functions=True), piece.graph
        cloner.values.update((v, by_name[v.name]) for v in own.values() if v.name in by_name)
        new = [node for node in own.nodes if not any(v in cloner.values for v in node.outputs)]
        inputs, initializers = (
            [value for value in values if value not in cloner.values]
            for values in (own.inputs, own.initializers)
        )
        part = detached(Graph("", inputs, [], new, initializers, feedback=own.feedback), cloner)
        by_name.update((value.name, value) for value in part.values())
        graph.inputs += part.inputs
        graph.initializers += part.initializers
        graph.nodes += part.nodes
        graph.feedback += part.feedback
    graph.outputs = [by_name[name] for name in dict.fromkeys(outputs) if name in by_name]
    functions = {(f.namespace, f.name): f for piece in pieces for f in piece.functions}
    return replace(pieces[0], functions=list(functions.values())).with_graph(graph)
