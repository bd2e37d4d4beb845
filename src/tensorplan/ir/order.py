"""What nodes wait for, and an order in which they can run."""

from collections.abc import Iterable
from heapq import heappop, heappush

from tensorplan.errors import ModelError
from tensorplan.ir.graph import Graph, Node

_MAX_CYCLE_SHOWN = 6


def needed_for(ends: Iterable[Node | None]) -> set[Node]:
    """Some nodes, with all that must run before them."""
    needed, pending = set(), list(ends)
    while pending:
        if (node := pending.pop()) and node not in needed:
            needed.add(node)
            pending += [*node.after, *(value.producer for value in node.reads())]
    return needed


def sort_nodes(graph: Graph) -> None:
    """Sorts topologically. Nodes that are in order already stay as they are."""
    position = {node: index for index, node in enumerate(graph.nodes)}
    feedback = set(graph.feedback)

    def needs(node: Node) -> list[Node]:
        producers = [value.producer for value in node.reads() if value not in feedback]
        return [other for other in (*producers, *node.after) if other and other in position]

    waiting = {node: len(needs(node)) for node in graph.nodes}
    followers: dict[Node, list[Node]] = {node: [] for node in graph.nodes}
    for node in graph.nodes:
        for needed in needs(node):
            followers[needed].append(node)

    ready = [position[node] for node in graph.nodes if not waiting[node]]
    ordered = []
    while ready:
        ordered.append(graph.nodes[heappop(ready)])
        for follower in followers[ordered[-1]]:
            waiting[follower] -= 1
            if not waiting[follower]:
                heappush(ready, position[follower])

    if len(ordered) < len(graph.nodes):
        trail: dict[Node, int] = {}
        node = next(node for node in graph.nodes if waiting[node])
        while node not in trail:
            trail[node] = len(trail)
            node = next(needed for needed in needs(node) if waiting[needed])
        raise _cycle_error([node, *reversed(list(trail)[trail[node] :])])
    graph.nodes = ordered


def _cycle_error(cycle: list[Node]) -> ModelError:
    labels = [f"'{node.label}'" for node in cycle[:_MAX_CYCLE_SHOWN]]
    if len(cycle) > _MAX_CYCLE_SHOWN:
        labels.append("...")
    return ModelError(f"the graph has a cycle: {' -> '.join(labels)}")
