"""Checks that a model keeps the IR's invariants, and stays within the limits."""

from tensorplan.errors import LimitError, ModelError
from tensorplan.ir.graph import Graph, Node, Value
from tensorplan.ir.model import Model
from tensorplan.limits import MAX_NESTING, MAX_NODES


def verify(model: Model) -> None:
    """Raises ModelError unless each value is defined once, and before it is read."""
    expanded_size(model.graph)
    if model.graph.captures:
        raise ModelError(f"nothing defines '{model.graph.captures[0].name}'")
    for graph in model.graphs():
        _verify_graph(graph)


def expanded_size(graph: Graph) -> int:
    """The number of nodes with every call expanded, found without expanding any."""
    measured: dict[Graph, tuple[int, int]] = {}

    def measure(graph: Graph, callers: tuple[Graph, ...]) -> tuple[int, int]:
        if graph in callers:
            raise ModelError(f"function '{graph.name}' calls itself")
        check_nesting(len(callers))
        if graph not in measured:
            inner = [measure(b, (*callers, graph)) for node in graph.nodes for b in node.bodies]
            size = len(graph.nodes) + sum(size for size, _ in inner)
            measured[graph] = size, max((depth + 1 for _, depth in inner), default=0)
        return measured[graph]

    size, depth = measure(graph, ())
    check_nesting(depth)
    check_size(size)
    return size


def check_size(nodes: int) -> None:
    if nodes > MAX_NODES:
        raise LimitError(
            f"the model, with calls expanded, is over the limit of {MAX_NODES:,} nodes"
        )


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise LimitError(f"subgraphs and calls nest deeper than the limit of {MAX_NESTING}")


def _verify_graph(graph: Graph) -> None:
    if graph.is_function and graph.captures:
        raise ModelError(f"function '{graph.name}' captures '{graph.captures[0].name}'")
    for value in graph.initializers:
        if value.data is None or value.producer is not None:
            raise ModelError(f"initializer '{value.name}' is not a constant")
    defined: set[Value] = {*graph.inputs, *graph.initializers, *graph.captures}
    feedback = set(graph.feedback)
    done: set[Node] = set()
    for node in graph.nodes:
        for value in node.reads():
            if value not in defined and value not in feedback:
                raise ModelError(f"{node} reads '{value.name}' before anything defines it")
        for earlier in node.after:
            if earlier not in done:
                raise ModelError(f"{node} must run after {earlier}, which does not come first")
        for value in filter(None, node.outputs):
            if value in defined or value.producer is not node:
                raise ModelError(f"{node} defines '{value.name}', which has another definition")
            defined.add(value)
        done.add(node)
    for value in (*graph.outputs, *feedback):
        if value not in defined:
            raise ModelError(f"nothing defines '{value.name}', an output of '{graph.name}'")
