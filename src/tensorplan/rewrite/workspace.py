"""The editor that rewrites use. It also keeps the worklist, and counts the file's bytes.

Initializers stand in as Constant nodes, so that rules treat all constants alike.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from heapq import heappop, heappush

from tensorplan.analyses.effects import Effects
from tensorplan.analyses.routes import Routes
from tensorplan.editing.editor import Editor, Place, Position
from tensorplan.ir import Effect, Fact, Graph, Model, Node, Value
from tensorplan.ops.sources import Constant
from tensorplan.ops.state import Variable
from tensorplan.ops.views import Identity

_NODE_BYTES = 48  # less than any format spends on a node and the name of its output


def holder(value: Value) -> Node:
    """The Constant node that stands in for an initializer."""
    value.producer = Node("", "", "", [], [value], {}, Constant(value.data))
    return value.producer


def holders(graph: Graph) -> list[Node]:
    """One for each initializer but the inputs' defaults, which are no constants."""
    inputs = set(graph.inputs)
    return [holder(value) for value in graph.initializers if value not in inputs]


def stored_bytes(node: Node) -> int:
    """About what a node takes in a file."""
    tensor = node.spec.tensor if isinstance(node.spec, Constant) else None
    return tensor.stored_bytes if tensor else _NODE_BYTES


class Workspace(Editor):
    def __init__(self, model: Model, facts: dict[Value, Fact]) -> None:
        self.model, self.facts, self.effects = model, facts, Effects().of_node
        self.encoder = model.dialect.encoder
        self.routed: set[Node] = set()  # between a Switch and a Merge: edges say whether they run
        self.bytes = 0
        self._firsts: dict[tuple[Graph, Hashable], Node] = {}
        self._lone_readers: dict[Value | None, Node] = {}
        self._queue: list[tuple[Position, Node]] = []
        self._queued: set[Node] = set()
        super().__init__([model.graph, *model.functions])

    def _first_nodes(self, graph: Graph) -> Iterable[Node]:
        self.routed.update(Routes(graph).of_node)
        return holders(graph) + graph.nodes

    def _add(self, node: Node, place: Place) -> None:
        super()._add(node, place)
        self.bytes += stored_bytes(node)

    def erase(self, node: Node) -> list[Value]:
        self.bytes -= stored_bytes(node)
        return super().erase(node)

    def is_exact(self, node: Node) -> bool:
        """An Identity of a variable is how TensorFlow 1 takes a snapshot, so it does something."""
        if type(node.spec) is not Identity:
            return node.spec.is_exact
        sources = (value.producer for value in node.reads())
        return node.spec.is_exact and not any(n and isinstance(n.spec, Variable) for n in sources)

    def is_dead(self, node: Node) -> bool:
        """A node without outputs is there to be run for its own sake."""
        for value in node.outputs:
            if value and (value.users or self.graph_output_uses.get(value)):
                return False
        if not node.outputs or self.followers.get(node):
            return False
        return Effect.STATEFUL not in self.effects(node)

    def reads_alone(self, node: Node) -> bool:
        """Whether one of its inputs has no other reader. If it gains one, the node is queued."""
        for value in node.inputs:
            if value and len(value.users) == 1:
                self._lone_readers[value] = node
                return True
        return False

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

    def _changed(self, nodes: Iterable[Node]) -> None:
        for node in list(nodes):
            lone = (self._lone_readers.pop(value, None) for value in node.inputs)
            self.enqueue([node, *(reader for reader in lone if reader in self.places)])

    def pending(self, first: Iterable[Node]) -> Iterator[Node]:
        """These nodes in running order, with those that are queued along the way."""
        queue, waiting = self._queue, self.in_order(n for n in first if n not in self._queued)
        self._queued.update(waiting)
        ahead = [(self.places[node].position, node) for node in reversed(waiting)]
        while queue or ahead:  # the heap holds only what changes add, so it stays small
            _, node = (
                heappop(queue) if queue and (not ahead or queue[0] < ahead[-1]) else ahead.pop()
            )
            self._queued.remove(node)
            if node in self.places:
                yield node

    def insert(self, nodes: Sequence[Node], beside: Node, *, after: bool = False) -> None:
        """Also adds the new functions that they call to the model."""
        super().insert(nodes, beside, after=after)
        for body in (body for node in nodes for body in node.bodies):
            if body.is_function and body not in self._members and body not in self.model.functions:
                self.model.functions = [*self.model.functions, body]
                self.open(body)

    def remove(self, node: Node) -> list[Node]:
        """Erases a node and what only it needed, and gives them all."""
        doomed, removed = [node], []
        while doomed:
            if (node := doomed.pop()) not in self.places:
                continue
            removed.append(node)
            for value in self.erase(node):
                if value.producer in self.places and self.is_dead(value.producer):
                    doomed.append(value.producer)
                elif len(value.users) == 1:  # a pattern may have waited for this
                    self.enqueue(value.users)
        return removed

    def _store_nodes(self, graph: Graph, nodes: list[Node]) -> None:
        inputs = set(graph.inputs)
        graph.initializers = [value for value in graph.initializers if value in inputs]
        graph.nodes = []
        for node in nodes:
            if self._is_initializer(node):
                (value,) = filter(None, node.outputs)
                value.producer = None
                graph.initializers.append(value)
            else:
                graph.nodes.append(node)

    def _is_initializer(self, node: Node) -> bool:
        """Constant nodes become initializers too, as those take less room and no time."""
        if not isinstance(node.spec, Constant) or not node.op:
            return not node.op
        is_output = any(value and self.graph_output_uses[value] for value in node.outputs)
        return self.encoder.prefers_initializers and any(node.outputs) and not is_output
