"""Which values are settled before a model runs.

Runtimes differ in which of these they really compute on loading. Each target's lowering says.
"""

from collections.abc import Callable

from tensorplan.ir import Effect, Graph, Node, Value


def is_pure(node: Node) -> bool:
    """Whether the node's outputs depend on its inputs alone, and it does nothing else."""
    return node.spec.effects is Effect.NONE and not node.bodies


def is_foldable(node: Node, is_constant: Callable[[Value], bool]) -> bool:
    """Whether the node gives the same outputs in every run."""
    return all(map(is_constant, filter(None, node.inputs))) and is_pure(node)


def stored_values(graph: Graph) -> set[Value]:
    """The initializers that are constants. An input's default is none, as callers may set it."""
    return set(graph.initializers).difference(graph.inputs)


def constants_of(graph: Graph) -> set[Value]:
    """The stored values, and all that is computed from them alone."""
    constants = stored_values(graph)
    for node in graph.nodes:
        if is_foldable(node, constants.__contains__):
            constants.update(filter(None, node.outputs))
    return constants
