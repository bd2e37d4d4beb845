"""The work of every node that runs, through calls, branches and loops."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain

from tensorplan.analyses.routes import Routes, Side, Trips
from tensorplan.cost.counting import Count, count
from tensorplan.inference import Frame, Inference, Visit
from tensorplan.ir import ABSENT, UNKNOWN, Dim, Effect, Fact, Graph, Node, Op, Value, needed_for
from tensorplan.ir.dims import product, substitute, sum_over, symbols, total, typical
from tensorplan.ops.control import Branch
from tensorplan.ops.datasets import Applying


@dataclass(slots=True, eq=False)
class Row:
    """One node at one call site. Its count covers all its runs."""

    node: Node
    frame: Frame[Fact]
    count: Count
    runs: Dim = 1
    is_assumed: bool = False  # the costlier side of an open branch, or a short batch as a full one
    is_open_branch: bool = False  # it is a branch that data decides

    @property
    def name(self) -> str:
        """The node's label, after those of the nodes that it runs inside."""
        name, caller = self.node.label, self.frame.caller
        while caller:
            name, caller = f"{caller.node.label}/{name}", caller.frame.caller
        return name

    @property
    def outermost(self) -> Node:
        """The node of the main graph that it is, or runs inside."""
        node, caller = self.node, self.frame.caller
        while caller:
            node, caller = caller.node, caller.frame.caller
        return node

    @property
    def inaccurate(self) -> bool:
        return self.is_assumed or self.count.inaccurate

    @property
    def inputs(self) -> list[Fact]:
        return [self.frame.facts[value] if value else ABSENT for value in self.node.inputs]

    @property
    def outputs(self) -> list[Fact]:
        return [self.frame.facts[value] if value else ABSENT for value in self.node.outputs]


def rows_of(inference: Inference) -> list[Row]:
    rows, sizes = _Walk(inference).rows(inference.root), inference.table.full_batches
    return [_with_full_batches(row, sizes) for row in rows] if sizes else list(rows)


def _with_full_batches(row: Row, sizes: Mapping[str, Dim]) -> Row:
    if all(symbols(dim).isdisjoint(sizes) for dim in row.count[:4]):
        return row
    return replace(row, count=row.count.map(lambda dim: substitute(dim, sizes)), is_assumed=True)


class _Walk:
    def __init__(self, inference: Inference) -> None:
        self._inference, self._loops = inference, inference.loops
        self._counts: dict[tuple[Op, tuple[Fact, ...], tuple[Fact, ...]], Count] = {}

    def rows(self, frame: Frame[Fact]) -> Iterator[Row]:
        if (routes := self._inference.routes(frame.graph)).of_value:
            yield from self._routed_rows(frame, routes)
            return
        idle = _unneeded(frame.graph) if frame.graph.is_pruned else ()
        for node in frame.graph.nodes:
            if node not in idle:
                yield from self._node_rows(node, frame)

    def _node_rows(self, node: Node, frame: Frame[Fact]) -> Iterator[Row]:
        row, visit = Row(node, frame, _NOTHING), frame.visits.get(node)
        key = node.spec, tuple(row.inputs), tuple(row.outputs)
        if (counted := self._counts.get(key)) is None:
            counted = self._counts[key] = count(*key)
        row.count = counted
        if visit and isinstance(node.spec, Branch) and len(visit.active) > 1:
            row.is_assumed = row.is_open_branch = True
        yield row
        if visit:
            yield from self._inner_rows(visit, is_open=row.is_assumed)

    def _routed_rows(self, frame: Frame[Fact], routes: Routes) -> Iterator[Row]:
        """For a graph of Switch and Merge. A node on a side that is not counted has no runs."""
        rows: dict[Node, list[Row]] = {}
        open_sides: defaultdict[Value, defaultdict[Side, list[Node]]]
        open_sides = defaultdict(lambda: defaultdict(list))
        for node in frame.graph.nodes:
            if routes.is_dead(node, frame.facts):
                rows[node] = [Row(node, frame, _NOTHING, runs=0)]
                continue
            route = routes.of_node.get(node, ())
            runs = product(
                self._inference.trips.get((frame, guard.loop), 0)
                + (Trips(guard.loop, True) not in route)
                for guard in route
                if type(guard) is Trips and not guard.is_body
            )
            rows[node] = [_times(row, runs) for row in self._node_rows(node, frame)]
            for guard in route:
                if type(guard) is Side and guard.is_taken(frame.facts) is None:
                    open_sides[guard.predicate][guard].append(node)
        for predicate, sides in reversed(open_sides.items()):  # inner branches come first
            switch = rows[routes.switches[predicate]][0]
            switch.is_assumed = switch.is_open_branch = True
            by_side = [[row for node in nodes for row in rows[node]] for nodes in sides.values()]
            costliest = _costliest(by_side)
            for side in by_side:
                for row in side:
                    row.is_assumed = side is costliest
                    if side is not costliest:
                        row.count, row.runs = _NOTHING, 0
        return chain.from_iterable(rows.values())

    def _inner_rows(self, visit: Visit[Fact], *, is_open: bool) -> Iterator[Row]:
        bodies = [list(self.rows(body)) for body in visit.active_bodies()]
        if is_open:
            yield from (replace(row, is_assumed=True) for row in _costliest(bodies))
            return
        loop = self._loops.get(visit)
        for rows in bodies:
            if isinstance(visit.node.spec, Applying):
                yield from (_repeated(row, "", visit.inputs[0].size) for row in rows)
            elif loop is None:
                yield from rows
            else:
                trips = loop.trips + (rows is not bodies[-1])  # a condition runs once more
                yield from (_repeated(row, loop.index, trips) for row in rows)


_NOTHING = Count()


def _unneeded(graph: Graph) -> set[Node]:
    acting = (node for node in graph.nodes if node.bodies or Effect.STATEFUL in node.spec.effects)
    return set(graph.nodes) - needed_for([*acting, *(value.producer for value in graph.outputs)])


def _times(row: Row, runs: Dim) -> Row:
    return replace(row, count=row.count.map(lambda dim: dim * runs), runs=row.runs * runs)


def _repeated(row: Row, index: str, trips: Dim) -> Row:
    def summed(dim: Dim) -> Dim:
        exact = sum_over(dim, index, trips)
        return substitute(dim, {index: 0}) * trips if exact is UNKNOWN else exact

    is_exact = all(sum_over(dim, index, trips) is not UNKNOWN for dim in row.count[:4])
    counted = row.count.map(summed)
    counted = counted._replace(unknown_shapes=counted.unknown_shapes or not is_exact)
    return replace(row, count=counted, runs=summed(row.runs))


def _costliest(bodies: list[list[Row]]) -> list[Row]:
    """The side with the most ops, and among those the most bytes."""

    def cost(rows: list[Row]) -> tuple[int, int]:
        ops, moved = total(r.count.ops for r in rows), total(r.count.bytes for r in rows)
        return typical(ops), typical(moved)

    return max(bodies, key=cost)
