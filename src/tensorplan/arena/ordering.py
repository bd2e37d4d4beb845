"""The order of nodes that needs the least memory.

What is alive depends only on the set of nodes that have run, so this is dynamic programming over
those sets, one size at a time. It is exact until there are more sets than its work allows. From
then on it keeps the most promising, as a beam search.
"""

from collections import Counter
from dataclasses import replace
from heapq import nsmallest
from random import Random
from typing import NamedTuple, TypeAlias

from tensorplan.arena.dataflow import Dataflow
from tensorplan.ir import Node, Value

_WORK = 400_000  # moves that the beam may weigh, over all levels
_WORK_PER_NODE = 30  # beyond that; past it, a graph is too wide for even one state

_Trail: TypeAlias = "tuple[int, _Trail] | None"


class Ordered(NamedTuple):
    flow: Dataflow
    is_optimal: bool  # no order has a lower peak


class _State(NamedTuple):
    """Some nodes have run. Counts are kept only where they have begun to fall."""

    peak: int
    alive: int
    key: int  # a hash of the set of nodes
    ready: list[int]
    waiting: dict[int, int]  # by node: its predecessors that have not run
    unread: dict[int, int]  # by buffer: its readers that have not run
    trail: _Trail


class _Move(NamedTuple):
    peak: int
    alive: int
    node: int
    state: int  # its place in the beam


def lowest_peak_order(flow: Dataflow) -> Ordered:
    """The given order stays unless another needs less."""
    graph, given = _Graph(flow), list(range(len(flow.nodes)))
    best, peak, is_optimal = given, graph.peak_of(given), True
    if peak > graph.floor and (other := graph.peak_of(deep := graph.depth_first())) < peak:
        best, peak = deep, other
    if peak > graph.floor:
        found, is_optimal = _search(graph, peak)
        best = found or best
    if best is not given:
        flow = replace(flow, nodes=[flow.nodes[node] for node in best])
    return Ordered(flow, is_optimal)


def _search(graph: "_Graph", ceiling: int) -> tuple[list[int], bool]:
    """An order that peaks below the ceiling, or an empty one, and whether none is better."""
    beam, work, is_exact = [graph.start()], _WORK, True
    for remaining in range(len(graph.keys), 0, -1):
        moves = _moves(graph, beam, ceiling)
        work -= sum(len(state.ready) + len(state.waiting) // 8 for state in beam)
        if not moves or work < -_WORK_PER_NODE * len(graph.keys):
            return [], is_exact and not moves
        width = max(work // (remaining * max(len(state.ready) for state in beam)), 1)
        is_exact &= len(moves) <= width
        beam = [graph.after(beam[move.state], move) for move in nsmallest(width, moves)]
    order, trail = [], beam[0].trail
    while trail:
        node, trail = trail
        order.append(node)
    return order[::-1], is_exact or beam[0].peak == graph.floor


def _moves(graph: "_Graph", beam: list[_State], ceiling: int) -> list[_Move]:
    """The best way to each set that has one more node, where it peaks below the ceiling."""
    best: dict[int, _Move] = {}
    for place, state in enumerate(beam):
        moves = []
        for node in state.ready:
            moves.append(move := graph.move(state, node, place))
            if move.peak == state.peak and move.alive <= state.alive:
                moves = [move]  # it costs nothing now, and only frees memory for the others
                break
        for move in moves:
            key = state.key ^ graph.keys[move.node]
            if move.peak < ceiling and (key not in best or move < best[key]):
                best[key] = move
    return list(best.values())


class _Graph:
    """Nodes and buffers as numbers. A view counts as the buffer that it looks at."""

    def __init__(self, flow: Dataflow) -> None:
        owners = (value for value in flow.sizes if value not in flow.views)
        buffer_of: dict[Value, int] = {value: index for index, value in enumerate(owners)}
        self.sizes = [flow.sizes[value] for value in buffer_of]
        for node in flow.nodes:
            views = (value for value in flow.outputs_of(node) if value in flow.views)
            buffer_of.update({view: buffer_of[flow.views[view]] for view in views})
        self.reads = [{buffer_of[value] for value in flow.inputs_of(node)} for node in flow.nodes]
        self.overwritable = [
            {buffer_of[value] for value in flow.overwritable.get(node, ())} for node in flow.nodes
        ]
        self.readers = Counter(buffer for reads in self.reads for buffer in reads)
        self.readers.update(buffer_of[value] for value in flow.kept if value in buffer_of)
        made = [
            [buffer_of[value] for value in flow.outputs_of(node) if value not in flow.views]
            for node in flow.nodes
        ]
        self.stays = [sum(self.sizes[b] for b in each if self.readers[b]) for each in made]
        self.takes = [
            sum(self.sizes[buffer] for buffer in each) + flow.scratch.get(node, 0)
            for node, each in zip(flow.nodes, made, strict=True)
        ]
        given = {buffer_of[value] for value in flow.given if value in buffer_of}
        self.given = sum(self.sizes[buffer] for buffer in given if self.readers[buffer])
        self.floor = max([sum(self.sizes[b] for b in given), *map(self._least, range(len(made)))])
        self.followers, self.predecessors = _edges(flow)
        random = Random(0)
        self.keys = [random.getrandbits(96) for _ in flow.nodes]

    def _least(self, node: int) -> int:
        """What is alive while a node runs, in any order."""
        reused = max((self.sizes[buffer] for buffer in self.overwritable[node]), default=0)
        return sum(self.sizes[buffer] for buffer in self.reads[node]) + self.takes[node] - reused

    def start(self) -> _State:
        ready = [node for node, count in enumerate(self.predecessors) if not count]
        return _State(self.floor, self.given, 0, ready, {}, {}, None)

    def depth_first(self) -> list[int]:
        """Finishes each branch before it begins the next."""
        order, pending, waiting = [], self.start().ready[::-1], self.predecessors.copy()
        while pending:
            order.append(node := pending.pop())
            for follower in reversed(self.followers[node]):
                waiting[follower] -= 1
                if not waiting[follower]:
                    pending.append(follower)
        return order

    def peak_of(self, order: list[int]) -> int:
        state = self.start()
        for node in order:
            move = self.move(state, node, 0)
            self._read(node, state.unread)
            state = state._replace(peak=move.peak, alive=move.alive)
        return state.peak

    def move(self, state: _State, node: int, place: int) -> _Move:
        freed = reused = 0
        for buffer in self.reads[node]:
            if state.unread.get(buffer, self.readers[buffer]) == 1:
                freed += self.sizes[buffer]
                if buffer in self.overwritable[node]:
                    reused = self.sizes[buffer]
        peak = max(state.peak, state.alive + self.takes[node] - reused)
        return _Move(peak, state.alive + self.stays[node] - freed, node, place)

    def after(self, state: _State, move: _Move) -> _State:
        node, ready = move.node, state.ready.copy()
        waiting, unread = state.waiting.copy(), state.unread.copy()
        ready.remove(node)
        for follower in self.followers[node]:
            if left := waiting.pop(follower, self.predecessors[follower]) - 1:
                waiting[follower] = left
            else:
                ready.append(follower)
        self._read(node, unread)
        key = state.key ^ self.keys[node]
        return _State(move.peak, move.alive, key, ready, waiting, unread, (node, state.trail))

    def _read(self, node: int, unread: dict[int, int]) -> None:
        for buffer in self.reads[node]:
            if left := unread.pop(buffer, self.readers[buffer]) - 1:
                unread[buffer] = left


def _edges(flow: Dataflow) -> tuple[list[list[int]], list[int]]:
    """Each node's followers, and the number of its predecessors."""
    index: dict[Node | None, int] = {node: position for position, node in enumerate(flow.nodes)}
    pairs = [(value.producer, node) for node in flow.nodes for value in node.inputs if value]
    edges = {(index[a], index[b]) for a, b in (*pairs, *flow.waits) if a in index and b in index}
    followers: list[list[int]] = [[] for _ in flow.nodes]
    predecessors = [0] * len(flow.nodes)
    for earlier, later in sorted(edges):
        if earlier < later:  # a loop's back edge sets no order
            followers[earlier].append(later)
            predecessors[later] += 1
    return followers, predecessors
