"""Copies of graphs and models. Weights and source records are shared, not copied."""

from collections.abc import Callable
from dataclasses import fields, replace
from functools import cache
from operator import attrgetter
from typing import Any, TypeVar

from tensorplan.ir.graph import EMPTY, Graph, Node, Value
from tensorplan.ir.model import Model

_Item = TypeVar("_Item", Node, Value)


class Cloner:
    """Copies graphs, and remembers which copy stands for which original."""

    def __init__(self, *, share_functions: bool = False) -> None:
        self.values: dict[Value, Value] = {}
        self.nodes: dict[Node, Node] = {}
        self.graphs: dict[Graph, Graph] = {}
        self._share_functions = share_functions

    def model(self, model: Model) -> Model:
        """The copy is for changing, so the original's file does not stand for it."""
        functions = [self.graph(function) for function in model.functions]
        return replace(model, graph=self.graph(model.graph), functions=functions, path=None)

    def graph(self, graph: Graph) -> Graph:
        if graph not in self.graphs:
            self.values.update((value, _twin(value)) for value in graph.values())
            self.graphs[graph] = replace(
                graph,
                nodes=[self._node(node) for node in graph.nodes],
                inputs=self._mapped(graph.inputs),
                outputs=self._mapped(graph.outputs),
                initializers=self._mapped(graph.initializers),
                captures=self._mapped(graph.captures),
                feedback=self._mapped(graph.feedback),
            )
        return self.graphs[graph]

    def _body(self, body: Graph) -> Graph:
        return body if body.is_function and self._share_functions else self.graph(body)

    def _mapped(self, values: list[Value]) -> list[Value]:
        return [self.values.get(value, value) for value in values]

    def _node(self, node: Node) -> Node:
        twin = self.nodes[node] = _copy(node)
        twin.inputs = [value and self.values.get(value, value) for value in node.inputs]
        twin.outputs = [value and self.values[value] for value in node.outputs]
        if node.bodies:
            twin.bodies = tuple(map(self._body, node.bodies))
        if node.after:
            twin.after = tuple(self.nodes[earlier] for earlier in node.after)
        for value in filter(None, twin.outputs):
            value.producer = twin
        return twin


def _twin(value: Value) -> Value:
    twin = _copy(value)
    twin.users = EMPTY
    return twin


def _copy(item: _Item) -> _Item:
    """`copy.copy`, in a fifth of the time."""
    kind: type = type(item)
    return type(item)(*_fields_of(kind)(item))


@cache
def _fields_of(kind: type) -> Callable[[object], tuple[Any, ...]]:
    return attrgetter(*(field.name for field in fields(kind)))
