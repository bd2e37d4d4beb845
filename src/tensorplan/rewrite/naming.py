"""Giving new and inlined nodes and values names that nothing else in their scope has."""

from collections import Counter
from collections.abc import Iterable, Iterator

from tensorplan.editing.editor import subgraphs
from tensorplan.ir import Graph, Model, Node, Value
from tensorplan.ops.datasets import Stage


def make_names_unique(model: Model) -> None:
    """Inputs and outputs keep their names, and nodes from the file go before new ones."""
    for root in (model.graph, *model.functions):
        graphs = list(_with_subgraphs(root))
        values = [value for graph in graphs for value in graph.values()]
        _rename(dict.fromkeys(root.inputs + root.outputs + values))
        for graph in graphs:
            _rename(sorted(graph.nodes, key=lambda node: node.source is None))
    for node in model.graph.nodes:
        if isinstance(node.spec, Stage) and node.outputs[0]:  # a dataset goes by its stage's name
            node.outputs[0].name = node.name


def _with_subgraphs(graph: Graph) -> Iterator[Graph]:
    yield graph
    for node in graph.nodes:
        for body in subgraphs(node):
            yield from _with_subgraphs(body)


def _rename(items: Iterable[Node | Value]) -> None:
    taken = {item.name for item in items}
    repeats: Counter[str] = Counter()
    for item in items:
        stem = item.name
        if stem and repeats[stem]:
            while item.name in taken:
                item.name = f"{stem}_{repeats[stem]}"
                repeats[stem] += 1
            taken.add(item.name)
        else:
            repeats[stem] = 1
