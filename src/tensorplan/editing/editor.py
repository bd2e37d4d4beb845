"""A graph while it changes: who reads each value, and where each node stands.

While an editor is open, it keeps `Value.users` true, and the graphs' own lists of nodes are stale.
`close` writes them back.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import count
from math import inf
from typing import NamedTuple, TypeAlias

from tensorplan.ir import Graph, Node, Value
from tensorplan.ir.graph import EMPTY

Position: TypeAlias = tuple[float, ...]
"""Sorts in running order. It ends in infinity, so that there is always room just before it."""


class Place(NamedTuple):
    graph: Graph
    position: Position


def subgraphs(node: Node) -> list[Graph]:
    """The bodies that belong to the node alone."""
    return [body for body in node.bodies if not body.is_function]


class Editor:
    """Edits graphs and their subgraphs in place. A node in a subgraph is a user like any other."""

    def __init__(self, graphs: Sequence[Graph]) -> None:
        self.places: dict[Node, Place] = {}
        self.graph_output_uses: Counter[Value] = Counter()
        self.followers: defaultdict[Node, dict[Node, None]] = defaultdict(dict)  # by control edges
        self.outer: dict[Graph, Graph] = {}
        self._members: defaultdict[Graph, dict[Node, None]] = defaultdict(dict)
        self._roots: list[Graph] = []
        self._serial = count()
        for graph in graphs:
            self.open(graph)

    def open(self, graph: Graph) -> None:
        self._roots.append(graph)
        self._open(graph, (next(self._serial),))

    def _open(self, graph: Graph, prefix: Position) -> None:
        self.graph_output_uses.update(graph.outputs)
        for index, node in enumerate(self._first_nodes(graph)):
            self._add(node, Place(graph, (*prefix, index, inf)))

    def _first_nodes(self, graph: Graph) -> Iterable[Node]:
        return graph.nodes

    def _add(self, node: Node, place: Place) -> None:
        self.places[node] = place
        self._members[place.graph][node] = None
        for value in filter(None, node.inputs):
            _add_user(value, node)
        for earlier in node.after:
            self.followers[earlier][node] = None
        for index, body in enumerate(subgraphs(node)) if node.bodies else ():
            self.outer[body] = place.graph
            self._open(body, (*place.position, index))

    def _changed(self, nodes: Iterable[Node]) -> None:
        """A hook for subclasses, called with each node that is new or had an input replaced."""

    # Questions

    def uses(self, value: Value | None) -> int:
        """How many nodes read a value, and how many graphs give it as an output."""
        return len(value.users) + self.graph_output_uses.get(value, 0) if value else 0

    def is_ordered(self, node: Node) -> bool:
        """Whether control edges tie the node to others."""
        return bool(node.after or self.followers.get(node))

    def in_order(self, nodes: Iterable[Node]) -> list[Node]:
        return sorted(nodes, key=lambda node: self.places[node].position)

    def nodes_of(self, graph: Graph) -> list[Node]:
        """A graph's nodes as they are now, in running order."""
        return self.in_order(self._members[graph])

    # Changes

    def insert(self, nodes: Sequence[Node], beside: Node, *, after: bool = False) -> None:
        """Puts nodes just before another, or just after it."""
        graph, position = self.places[beside]
        prefix = (*position, inf) if after else position[:-1]
        for node in nodes:
            self._add(node, Place(graph, (*prefix, next(self._serial), inf)))
        self._changed(nodes)

    def replace_input(self, node: Node, old: Value, new: Value) -> None:
        node.replace_input(old, new)
        _remove_user(old, node)
        _add_user(new, node)
        self._changed([node])

    def replace_all_uses(self, old: Value, new: Value) -> None:
        """Makes the nodes that read `old` read `new`. A graph's outputs stay as they are."""
        for node in list(old.users):
            self.replace_input(node, old, new)

    def transfer_output(self, old: Value, new: Value) -> None:
        """Makes the producer of `new` produce `old` instead, which thus keeps its name."""
        assert old.producer
        assert new.producer
        old.producer.outputs = [None if value is old else value for value in old.producer.outputs]
        old.producer = new.producer
        old.producer.outputs = [old if value is new else value for value in old.producer.outputs]
        self._changed(old.users)
        self.replace_all_uses(new, old)

    def transfer_followers(self, old: Node, new: Sequence[Node]) -> None:
        """Makes the nodes that wait for `old` wait for `new`."""
        for follower in self.followers.pop(old, {}):
            follower.after = (*(node for node in follower.after if node is not old), *new)
            for node in new:
                self.followers[node][follower] = None

    def erase(self, node: Node) -> list[Value]:
        """Forgets a node and its subgraphs, and gives the values that lost a user."""
        del self._members[self.places.pop(node).graph][node]
        released = [value for value in node.inputs if value]
        for value in released:
            _remove_user(value, node)
        for earlier in node.after:
            self.followers[earlier].pop(node, None)
        for body in subgraphs(node):
            self.graph_output_uses.subtract(body.outputs)
            released += body.outputs
            for inner in list(self._members[body]):
                released += self.erase(inner)
        return released

    def close(self) -> None:
        """Writes the nodes and the captures back into the graphs."""
        for graph in self._roots:
            self._close(graph)

    def _close(self, graph: Graph) -> None:
        self._store_nodes(graph, self.nodes_of(graph))
        for node in graph.nodes:
            for value in filter(None, node.inputs):
                value.users = EMPTY
            for body in subgraphs(node) if node.bodies else ():
                self._close(body)
        if graph in self.outer:
            reads = [value for node in graph.nodes for value in node.reads()] + graph.outputs
            defined = set(graph.values())
            graph.captures = [value for value in dict.fromkeys(reads) if value not in defined]

    def _store_nodes(self, graph: Graph, nodes: list[Node]) -> None:
        graph.nodes = nodes


def _add_user(value: Value, node: Node) -> None:
    if value.users is EMPTY:
        value.users = {}
    value.users[node] = None


def _remove_user(value: Value, node: Node) -> None:
    value.users.pop(node, None)
