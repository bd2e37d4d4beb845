"""The work of every node that runs, through calls, branches and loops."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain

from tensorplan.analyses.liveness import idle_nodes
from tensorplan.analyses.routes import Routes, SwitchSide, Trips
from tensorplan.cost.counting import OpCounts, count
from tensorplan.inference import Frame, Inference, Visit
from tensorplan.ir import ABSENT, UNKNOWN, Dim, Fact, Node, Value
from tensorplan.ir.dims import product, substitute, sum_over, symbols, total, typical
from tensorplan.lowering.graph import Site, outermost
from tensorplan.ops.control import Branch
from tensorplan.ops.datasets import Applying


@dataclass(slots=True, eq=False)
class NodeInstance:
    """One node at one call site. Its counts cover all its runs."""

    node: Node
    frame: Frame[Fact]
    counts: OpCounts
    runs: Dim = 1
    is_assumed: bool = False  # the costlier side of an open branch, or a short batch as a full one
    is_open_branch: bool = False  # it is a branch that data decides

    @property
    def site(self) -> Site:
        return self.frame, self.node

    @property
    def name(self) -> str:
        return site_name(self.site)

    @property
    def outermost(self) -> Node:
        return outermost(self.site)

    @property
    def inaccurate(self) -> bool:
        return self.is_assumed or self.counts.inaccurate

    @property
    def inputs(self) -> list[Fact]:
        return [self.frame.facts[value] if value else ABSENT for value in self.node.inputs]

    @property
    def outputs(self) -> list[Fact]:
        return [self.frame.facts[value] if value else ABSENT for value in self.node.outputs]


def site_name(site: Site) -> str:
    """The node's label, after those of the nodes that it runs inside."""
    frame, node = site
    name, caller = node.label, frame.caller
    while caller:
        name, caller = f"{caller.node.label}/{name}", caller.frame.caller
    return name


def instances_of(inference: Inference) -> list[NodeInstance]:
    instances, sizes = _Walk(inference).instances(inference.root), inference.table.full_batches
    return (
        [_with_full_batches(instance, sizes) for instance in instances]
        if sizes
        else list(instances)
    )


def _with_full_batches(instance: NodeInstance, sizes: Mapping[str, Dim]) -> NodeInstance:
    if all(symbols(dim).isdisjoint(sizes) for dim in instance.counts[:4]):
        return instance
    return replace(
        instance, counts=instance.counts.map(lambda dim: substitute(dim, sizes)), is_assumed=True
    )


class _Walk:
    def __init__(self, inference: Inference) -> None:
        self._inference, self._loops = inference, inference.loops
        self._count = cache(count)
        # By the ids of a spec and its facts, which hash faster. The inference keeps them alive.
        self._counts: dict[tuple[int, ...], OpCounts] = {}

    def instances(self, frame: Frame[Fact]) -> Iterator[NodeInstance]:
        if (routes := self._inference.routes(frame.graph)).of_value:
            yield from self._routed_instances(frame, routes)
            return
        idle = idle_nodes(frame.graph)
        for node in frame.graph.nodes:
            if node in idle:
                continue
            if node.bodies:
                yield from self._node_instances(node, frame)
            else:
                yield self._instance(node, frame)

    def _instance(self, node: Node, frame: Frame[Fact]) -> NodeInstance:
        facts, key = frame.facts, [id(node.spec), len(node.inputs)]
        for value in node.inputs + node.outputs:
            key.append(id(facts[value]) if value else 0)
        if (counts := self._counts.get(identity := tuple(key))) is None:
            own = NodeInstance(node, frame, _NOTHING)
            counts = self._count(node.spec, tuple(map(_unweighted, own.inputs)), tuple(own.outputs))
            self._counts[identity] = counts
        return NodeInstance(node, frame, counts)

    def _node_instances(self, node: Node, frame: Frame[Fact]) -> Iterator[NodeInstance]:
        """A node's own instance, and those of all that runs inside it."""
        instance, visit = self._instance(node, frame), frame.visits.get(node)
        if visit and isinstance(node.spec, Branch) and len(visit.active) > 1:
            instance.is_assumed = instance.is_open_branch = True
        yield instance
        if visit:
            yield from self._inner_instances(visit, is_open=instance.is_assumed)

    def _routed_instances(self, frame: Frame[Fact], routes: Routes) -> Iterator[NodeInstance]:
        """Walks a graph of Switch and Merge. A node on a side that is not counted has no runs."""
        instances: dict[Node, list[NodeInstance]] = {}
        open_sides: defaultdict[Value, defaultdict[SwitchSide, list[Node]]]
        open_sides = defaultdict(lambda: defaultdict(list))
        for node in frame.graph.nodes:
            if routes.is_dead(node, frame.facts):
                instances[node] = [NodeInstance(node, frame, _NOTHING, runs=0)]
                continue
            route = routes.of_node.get(node, ())
            runs = product(
                self._inference.trips.get((frame, guard.loop), 0)
                + (Trips(guard.loop, True) not in route)
                for guard in route
                if type(guard) is Trips and not guard.is_body
            )
            instances[node] = [
                _times(instance, runs) for instance in self._node_instances(node, frame)
            ]
            for guard in route:
                if type(guard) is SwitchSide and guard.is_taken(frame.facts) is None:
                    open_sides[guard.predicate][guard].append(node)
        for predicate, sides in reversed(open_sides.items()):  # inner branches come first
            switch = instances[routes.switches[predicate]][0]
            switch.is_assumed = switch.is_open_branch = True
            by_side = [
                [instance for node in nodes for instance in instances[node]]
                for nodes in sides.values()
            ]
            costliest = _costliest(by_side)
            for side in by_side:
                for instance in side:
                    instance.is_assumed = side is costliest
                    if side is not costliest:
                        instance.counts, instance.runs = _NOTHING, 0
        return chain.from_iterable(instances.values())

    def _inner_instances(self, visit: Visit[Fact], *, is_open: bool) -> Iterator[NodeInstance]:
        bodies = [list(self.instances(body)) for body in visit.active_bodies()]
        if is_open:
            yield from (replace(instance, is_assumed=True) for instance in _costliest(bodies))
            return
        loop = self._loops.get(visit)
        for instances in bodies:
            if isinstance(visit.node.spec, Applying):
                yield from (_repeated(instance, "", visit.inputs[0].size) for instance in instances)
            elif loop is None:
                yield from instances
            else:
                trips = loop.trips + (instances is not bodies[-1])  # a condition runs once more
                yield from (_repeated(instance, loop.index, trips) for instance in instances)


_NOTHING = OpCounts()
_MOST_SETTINGS = 8  # floats in an operand that work may depend on, such as the scales of a Resize


def _unweighted(fact: Fact) -> Fact:
    """Without the elements of a small weight, so that layers which differ only in those match."""
    is_weight = fact.value and len(fact.value) > _MOST_SETTINGS and fact.dtype.is_float
    return fact.typed() if is_weight else fact


def _times(instance: NodeInstance, runs: Dim) -> NodeInstance:
    return replace(instance, counts=instance.counts.times(runs), runs=instance.runs * runs)


def _repeated(instance: NodeInstance, index: str, trips: Dim) -> NodeInstance:
    def summed(dim: Dim) -> Dim:
        exact = sum_over(dim, index, trips)
        return substitute(dim, {index: 0}) * trips if exact is UNKNOWN else exact

    is_exact = all(sum_over(dim, index, trips) is not UNKNOWN for dim in instance.counts[:4])
    counted = instance.counts.map(summed)
    counted = counted._replace(unknown_shapes=counted.unknown_shapes or not is_exact)
    return replace(instance, counts=counted, runs=summed(instance.runs))


def _costliest(bodies: list[list[NodeInstance]]) -> list[NodeInstance]:
    """The side with the most ops, and among those the most bytes."""

    def cost(instances: list[NodeInstance]) -> tuple[int, int]:
        ops, moved = (
            total(r.counts.ops for r in instances),
            total(r.counts.bytes for r in instances),
        )
        return typical(ops), typical(moved)

    return max(bodies, key=cost)
