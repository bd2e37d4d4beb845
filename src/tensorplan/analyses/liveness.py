"""How long each value is needed, when nodes run in a given order."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple, TypeVar

from tensorplan.ir import Dim, Effect, Graph, Node, Value, needed_for
from tensorplan.ir.dims import total

_Key = TypeVar("_Key", bound=Hashable)


class Lifetime(NamedTuple):
    """A buffer, and the positions of the first and the last node that it is alive for."""

    value: Value
    first: int
    last: int


def last_uses(uses: Iterable[Iterable[_Key]]) -> dict[_Key, int]:
    """For each thing that some steps use, the position of the last step that does."""
    return {key: position for position, used in enumerate(uses) for key in used}


def lifetimes(
    nodes: Sequence[Node],
    given: Iterable[Value],
    kept: Iterable[Value],
    aliases: dict[Value, Value],
) -> list[Lifetime]:
    """Of the values that `nodes` make, and of those `given` before the first.

    Those that are `kept` live to the end. An alias has no buffer of its own, and keeps alive that
    of the value which it maps to.
    """
    first = dict.fromkeys(given, 0)
    for position, node in enumerate(nodes):
        for value in node.outputs:
            if value is not None and value not in aliases:
                first[value] = position
    last: dict[Value | None, int] = last_uses(node.inputs for node in nodes)
    last.update(dict.fromkeys(kept, len(nodes) - 1))
    for alias, source in reversed(aliases.items()):  # a view of a view comes after it
        last[source] = max(last.get(source, 0), last.get(alias, 0))
    return [Lifetime(value, at, max(last.get(value, 0), at)) for value, at in first.items()]


def live_bytes(
    buffers: Iterable[Lifetime], size_of: Callable[[Value], Dim], positions: Sequence[int]
) -> Iterator[Dim]:
    """The bytes alive while the node at each of some rising positions runs."""
    changes: list[list[Dim]] = [[] for _ in range(len(positions) + 1)]
    for value, first, last in buffers:
        if (born := bisect_left(positions, first)) != (freed := bisect_right(positions, last)):
            size = size_of(value)
            changes[born].append(size)
            changes[freed].append(-size)
    return accumulate(map(total, changes[:-1]))


def local_peaks(buffers: Sequence[Lifetime]) -> set[int]:
    """The positions at which the most can be alive: the last birth before each death."""
    births = sorted({buffer.first for buffer in buffers})
    return {births[bisect_right(births, last) - 1] for last in {b.last for b in buffers}}


def idle_nodes(graph: Graph) -> set[Node]:
    """Those that never run, in a graph that runs only what an output or an effect needs."""
    if not graph.is_pruned:
        return set()
    acting = (node for node in graph.nodes if node.bodies or Effect.STATEFUL in node.spec.effects)
    return set(graph.nodes) - needed_for([*acting, *(value.producer for value in graph.outputs)])
