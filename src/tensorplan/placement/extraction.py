"""Pieces as standalone models, and standalone models joined into one again."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tensorplan.ir import ArrayData, Cloner, DType, Fact, Graph, Model, Node, Value
from tensorplan.placement.plan import Piece, Plan


def piece_models(plan: Plan) -> Iterator[Model]:
    """Each holds its own nodes and the weights that they read, and declares its borders' types."""
    position = {node: at for at, node in enumerate(plan.loaded.model.graph.nodes)}
    return (_extracted(plan, piece, position) for piece in plan.pieces)


def declared_type(plan: Plan, value: Value) -> Fact:
    """What holds for any input. A rank that depends on data is taken from the pinned values."""
    fact = plan.loaded.root.facts[value]
    if fact.shape is None:
        fact = plan.timed.root.facts[value].with_unknown_dims()
    return fact._replace(value=None)


def _extracted(plan: Plan, piece: Piece, position: Mapping[Node, int]) -> Model:
    facts, weights, nodes = plan.loaded.root.facts, plan.weights, plan.running(piece)
    if piece.repeated:
        nodes = sorted(piece.repeated + nodes, key=lambda node: position[_in_file(node, position)])

    def is_computed(value: Value) -> bool:
        """Sizes and indices are written out, since the shapes behind them are in other pieces."""
        return value.data is None and not value.quantization and facts[value].ints is not None

    # An engine runs nothing that no output needs, and may refuse a model that has no output.
    outputs = piece.outputs or [value for node in nodes for value in node.outputs if value][-1:]
    read = [*(value for node in nodes for value in node.reads()), *outputs]
    needed = list(weights.behind(read, set(), stop=is_computed))
    settled = {value.producer for value in needed if value.producer and not is_computed(value)}
    stored = [value for value in needed if value.producer not in settled]
    new = [
        v
        for node in piece.nodes
        if node in plan.replacements
        for v in plan.replacements[node].constants
    ]
    graph = detached(
        Graph(
            plan.loaded.model.graph.name,
            inputs=piece.inputs + [value for value in stored if value in weights.defaults],
            outputs=outputs,
            nodes=sorted(settled, key=position.__getitem__) + nodes,
            initializers=stored + new,
            feedback=[v for v in plan.loaded.model.graph.feedback if v.producer in nodes],
        ),
        cloner := Cloner(share_functions=True),
    )
    for value in stored:
        if value.data is None and (array := facts[value].array()) is not None:
            cloner.values[value].data = ArrayData(array)
    borders, is_unpinned = {*piece.inputs, *outputs}, _must_stay_open(plan, piece)
    for value, twin in cloner.values.items():
        if value in facts and (value in borders or (value.declared and value not in weights)):
            fact = declared_type(plan, value)
            if is_unpinned:
                fact = value.declared or fact.with_unknown_dims()
            twin.declared = value.declared if fact.dtype is DType.UNKNOWN else fact
    return _with_graph(plan.loaded.model, graph, plan.loaded.model.functions)


def _in_file(node: Node, position: Mapping[Node, int]) -> Node:
    return node if node in position else node.origins[0]


def _must_stay_open(plan: Plan, piece: Piece) -> bool:
    """Engines check every branch, and pinned sizes need not fit one that they rule out."""
    visits = plan.timed.root.visits
    if not any(len(visits[n].active) < len(n.bodies) for n in piece.nodes if n in visits):
        return False
    return any(v.declared and not v.declared.is_static for v in plan.loaded.model.graph.inputs)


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
    functions = {function.name: function for piece in pieces for function in piece.functions}
    return _with_graph(pieces[0], graph, list(functions.values()))


def _with_graph(model: Model, graph: Graph, functions: Sequence[Graph]) -> Model:
    called = {inner.name for inner in graph.walk() if inner.is_function}
    return replace(model, graph=graph, functions=[f for f in functions if f.name in called])
