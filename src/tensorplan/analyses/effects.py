"""What a node does besides giving its outputs, and so what must keep its order."""

from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import pairwise
from operator import or_

from tensorplan.ir import Effect, Graph, Node


class Effects:
    """Remembers each body's effects, since many nodes may call one function."""

    def __init__(self) -> None:
        self._of_graph: dict[Graph, Effect] = {}

    def of_node(self, node: Node) -> Effect:
        """The node's own, and those of whatever it runs."""
        if not node.bodies:
            return node.spec.effects
        return reduce(or_, map(self.of_graph, node.bodies), node.spec.effects)

    def of_graph(self, graph: Graph) -> Effect:
        if graph not in self._of_graph:
            self._of_graph[graph] = reduce(or_, {*map(self.of_node, graph.nodes)}, Effect.NONE)
        return self._of_graph[graph]

    def order(self, nodes: Iterable[Node]) -> Iterator[tuple[Node, Node]]:
        """Pairs of nodes of which the first must run first, though no tensor joins them."""
        return pairwise(node for node in nodes if self.of_node(node) is not Effect.NONE)
