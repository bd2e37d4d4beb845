"""A model while it is rewritten: who reads what, where each node stands, and what to look at next.

Every change goes through here, so the worklist hears of it. Initializers stand in as Constant
nodes, and `close` puts the graphs back in the IR's own form.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from heapq import heappop, heappush
from itertools import count
from math import inf
from typing import NamedTuple, TypeAlias

from tensorplan.analyses.routes import Routes
from tensorplan.ir import Effect, Fact, Graph, Model, Node, Value
from tensorplan.ops.sources import Constant
from tensorplan.ops.state import Variable
from tensorplan.ops.views import Identity

Position: TypeAlias = tuple[float, ...]
"""Sorts in running order. It ends in infinity, so that there is always room just before it."""

_NODE_BYTES = 48  # less than any format spends on a node and the name of its output


class Place(NamedTuple):
    graph: Graph
    position: Position


def holder(value: Value) -> Node:
    """The Constant node that stands in for an initializer."""
    value.producer = Node("", "", "", [], [value], {}, Constant(value.data))
    return value.producer


def holders(graph: Graph) -> list[Node]:
    """One for each initializer but the inputs' defaults, which are no constants."""
    inputs = set(graph.inputs)
    return [holder(value) for value in graph.initializers if value not in inputs]


def subgraphs(node: Node) -> list[Graph]:
    """The bodies that belong to the node alone."""
    return [body for body in node.bodies if not body.is_function]


def stored_bytes(node: Node) -> int:
    """About what a node takes in a file."""
    tensor = node.spec.tensor if isinstance(node.spec, Constant) else None
    return tensor.stored_bytes if tensor else _NODE_BYTES


class Workspace:
    def __init__(self, model: Model, facts: dict[Value, Fact]) -> None:
        self.model, self.facts, self.builder = model, facts, model.dialect.builder
        self.places: dict[Node, Place] = {}
        self.readers: defaultdict[Value, dict[Node, None]] = defaultdict(dict)
        self.exposed: Counter[Value] = Counter()  # the outputs of graphs
        self.followers: defaultdict[Node, dict[Node, None]] = defaultdict(dict)  # by control edges
        self.outer: dict[Graph, Graph] = {}
        self.routed: set[Node] = set()  # between a Switch and a Merge: edges say whether they run
        self.bytes = 0
        self._members: defaultdict[Graph, dict[Node, None]] = defaultdict(dict)
        self._firsts: dict[tuple[Graph, Hashable], Node] = {}
        self._effects: dict[Graph, Effect] = {}
        self._queue: list[tuple[Position, Node]] = []
        self._queued: set[Node] = set()
        self._serial = count()
        for graph in (model.graph, *model.functions):
            self._open(graph, (next(self._serial),))

    def _open(self, graph: Graph, prefix: Position) -> None:
        self.exposed.update(graph.outputs)
        self.routed.update(Routes(graph).of_node)
        for index, node in enumerate(holders(graph) + graph.nodes):
            self._add(node, Place(graph, (*prefix, index, inf)))

    def _add(self, node: Node, place: Place) -> None:
        self.places[node] = place
        self._members[place.graph][node] = None
        self.bytes += stored_bytes(node)
        for value in filter(None, node.inputs):
            self.readers[value][node] = None
        for earlier in node.after:
            self.followers[earlier][node] = None
        for index, body in enumerate(subgraphs(node)):
            self.outer[body] = place.graph
            self._open(body, (*place.position, index))

    def effects(self, node: Node) -> Effect:
        """The node's own, and those of whatever it runs."""
        effects = node.spec.effects
        for body in node.bodies:
            if body not in self._effects:
                self._effects[body] = Effect.NONE
                for inner in body.nodes:
                    self._effects[body] |= self.effects(inner)
            effects |= self._effects[body]
        return effects

    def is_exact(self, node: Node) -> bool:
        """An Identity of a variable is how TensorFlow 1 takes a snapshot, so it does something."""
        sources = (value.producer for value in node.reads()) if type(node.spec) is Identity else ()
        return node.spec.is_exact and not any(n and isinstance(n.spec, Variable) for n in sources)

    def is_ordered(self, node: Node) -> bool:
        """Whether control edges tie the node to others."""
        return bool(node.after or self.followers.get(node))

    def is_used(self, value: Value | None) -> bool:
        return value is not None and bool(self.readers.get(value) or self.exposed.get(value))

    def is_dead(self, node: Node) -> bool:
        """A node without outputs is there to be run for its own sake."""
        if any(map(self.is_used, node.outputs)) or not node.outputs or self.followers.get(node):
            return False
        return Effect.STATEFUL not in self.effects(node)

    def first(self, key: Hashable, node: Node) -> Node | None:
        """An earlier node in scope that was noted under `key`. If none was, notes this one."""
        graph, position = self.places[node]
        scope: Graph | None = graph
        while scope:
            other = self._firsts.get((scope, key))
            if other in self.places:
                if self.places[other].position < position:
                    return other
                if other is not node and scope is graph:
                    self.enqueue([other])
            scope = self.outer.get(scope)
        self._firsts[graph, key] = node
        return None

    def enqueue(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node not in self._queued:
                self._queued.add(node)
                heappush(self._queue, (self.places[node].position, node))

    def pending(self) -> Iterator[Node]:
        """The queued nodes in running order, with those that are queued along the way."""
        while self._queue:
            _, node = heappop(self._queue)
            self._queued.remove(node)
            if node in self.places:
                yield node

    def insert(self, nodes: list[Node], before: Node) -> None:
        graph, position = self.places[before]
        for node in nodes:
            self._add(node, Place(graph, (*position[:-1], next(self._serial), inf)))
        self.enqueue(nodes)
        for body in (body for node in nodes for body in node.bodies):
            if body.is_function and body not in self._members and body not in self.model.functions:
                self.model.functions = [*self.model.functions, body]
                self._open(body, (next(self._serial),))

    def nodes_of(self, graph: Graph) -> list[Node]:
        """As they are now, in running order, with the stand-ins for initializers."""
        return sorted(self._members[graph], key=lambda node: self.places[node].position)

    def redirect(self, old: Value, new: Value) -> None:
        """Makes the nodes that read `old` read `new`."""
        readers = self.readers.pop(old, {})
        for node in readers:
            node.inputs = [new if value is old else value for value in node.inputs]
        self.readers[new].update(readers)
        self.enqueue(readers)

    def hand_over(self, old: Value, new: Value) -> None:
        """Makes the producer of `new` produce `old` instead, which thus keeps its name."""
        assert old.producer
        assert new.producer
        old.producer.outputs = [None if value is old else value for value in old.producer.outputs]
        old.producer = new.producer
        old.producer.outputs = [old if value is new else value for value in old.producer.outputs]
        self.enqueue(self.readers.get(old, ()))
        self.redirect(new, old)

    def reorder(self, old: Node, new: list[Node]) -> None:
        """Makes the nodes that wait for `old` wait for `new`."""
        for follower in self.followers.pop(old, {}):
            follower.after = (*(node for node in follower.after if node is not old), *new)
            for node in new:
                self.followers[node][follower] = None

    def remove(self, node: Node) -> None:
        """Also removes what only this node needed."""
        doomed = [node]
        while doomed:
            if (node := doomed.pop()) not in self.places:
                continue
            for value in self._drop(node):
                if value.producer in self.places and self.is_dead(value.producer):
                    doomed.append(value.producer)
                elif len(self.readers[value]) == 1:  # a pattern may have waited for this
                    self.enqueue(self.readers[value])

    def _drop(self, node: Node) -> list[Value]:
        """Forgets a node and its subgraphs, and gives the values that lost a reader."""
        del self._members[self.places.pop(node).graph][node]
        self.bytes -= stored_bytes(node)
        released = [value for value in node.inputs if value]
        for value in released:
            self.readers[value].pop(node, None)
        for earlier in node.after:
            self.followers[earlier].pop(node, None)
        for body in subgraphs(node):
            self.exposed.subtract(body.outputs)
            released += body.outputs
            for inner in list(self._members[body]):
                released += self._drop(inner)
        return released

    def close(self) -> None:
        """Writes the nodes, initializers and captures back into the graphs."""
        for graph in (self.model.graph, *self.model.functions):
            self._close(graph)

    def _close(self, graph: Graph) -> None:
        inputs = set(graph.inputs)
        graph.initializers = [value for value in graph.initializers if value in inputs]
        graph.nodes = []
        for node in self.nodes_of(graph):
            if self._is_initializer(node):
                (value,) = filter(None, node.outputs)
                value.producer = None
                graph.initializers.append(value)
                continue
            graph.nodes.append(node)
            for body in subgraphs(node):
                self._close(body)
        if graph in self.outer:
            reads = [value for node in graph.nodes for value in node.reads()] + graph.outputs
            defined = set(graph.values())
            graph.captures = [value for value in dict.fromkeys(reads) if value not in defined]

    def _is_initializer(self, node: Node) -> bool:
        """Constant nodes become initializers too, as those take less room and no time."""
        if not isinstance(node.spec, Constant) or not node.op:
            return not node.op
        is_output = any(value and self.exposed[value] for value in node.outputs)
        return self.builder.prefers_initializers and any(node.outputs) and not is_output
