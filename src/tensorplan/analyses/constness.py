"""Which values are settled before a model runs."""

from collections.abc import Callable, Iterable

from tensorplan.ir import Effect, Graph, Node, Value
from tensorplan.ops.sources import Constant, Measure


class Constness:
    """Follows a graph in running order. Runtimes differ in what they compute on loading."""

    def __init__(
        self,
        stored: Iterable[Value] = (),
        folds: Callable[[Node], bool] = lambda node: True,
        knows_shape: Callable[[Node], bool] = lambda node: False,
    ) -> None:
        """`folds` says whether a node on constants is computed on loading, and `knows_shape`
        whether a node that reads a shape is."""
        self.values = set(stored)
        self._folds, self._knows_shape = folds, knows_shape

    @classmethod
    def of(cls, graph: Graph) -> "Constness":
        """With all folded that can be. An input's default is no constant: callers may set it."""
        constness = cls(set(graph.initializers).difference(graph.inputs))
        for node in graph.nodes:
            constness.visit(node)
        return constness

    def __contains__(self, value: Value | None) -> bool:
        return value in self.values

    def visit(self, node: Node) -> bool:
        """Whether the node's outputs are constants. They are noted if so."""
        spec, known = node.spec, self.values
        for value in node.inputs:
            if value is not None and value not in known:
                if not (isinstance(spec, Measure) and self._knows_shape(node)):
                    return False
                break
        if node.bodies or node.after or spec.effects is not Effect.NONE:
            return False
        if is_folded := isinstance(spec, Constant) or self._folds(node):
            known.update(filter(None, node.outputs))
        return is_folded
