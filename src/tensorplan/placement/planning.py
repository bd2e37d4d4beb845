"""Making a plan: clusters are placed, rewritten where that pays, and the result is priced."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from math import inf
from typing import NamedTuple

import numpy as np

from tensorplan.errors import no_such
from tensorplan.ir import Node, Value
from tensorplan.lowering.splitting.subsets import Subset
from tensorplan.placement.decomposing import DecompositionCost
from tensorplan.placement.fallbacks import fallbacks_of
from tensorplan.placement.plan import Cut, Plan, PlannedPiece, Rewrite, Suggestion
from tensorplan.placement.problem import Placement, Problem, flipped
from tensorplan.placement.problem_builder import ProblemBuilder
from tensorplan.placement.strategies import STRATEGIES, Strategy, all_supported


class _Choice(NamedTuple):
    problem: Problem
    placement: Placement | None
    fits: Mapping[int, DecompositionCost]  # that the problem allows

    @property
    def total_ns(self) -> float:
        return self.placement.total_ns if self.placement else inf


def make_plan(
    builder: ProblemBuilder,
    strategy: str,
    values: Mapping[str, object],
    *,
    rewrite_to_fit: bool,
    place: Strategy | None = None,
) -> Plan:
    """`place` stands in for the named strategy, to make a plan that it can be compared with."""
    if strategy not in STRATEGIES:
        raise no_such("strategy", strategy, STRATEGIES)
    place = place or STRATEGIES[strategy]
    plain = _choose(builder, place, {})
    fitted = _with_rewrites(builder, place, plain)
    problem, placement, fits = fitted if rewrite_to_fit else plain
    if placement is None:
        raise builder.pin_error(problem)
    suggestion = None
    if not rewrite_to_fit and fitted is not plain and (better := fitted.placement):
        rewrites = _rewrites(builder, better, fitted.fits)
        suggestion = Suggestion(rewrites, len(better.pieces), better.total_ns)

    subsets = builder.flow.subsets(placement.groups, placement.delegated.tolist())
    everything, rewrites = all_supported(problem), _rewrites(builder, placement, fits)
    replaced = (
        (n, builder.decomposer.replacement(n)) for rewrite in rewrites for n in rewrite.nodes
    )
    return Plan(
        builder.loaded,
        builder.timed,
        builder.weights,
        builder.delegate,
        builder.cost_model,
        strategy,
        values,
        pieces=_pieces(builder, problem, subsets),
        cuts=list(_cuts(builder, subsets)),
        fallbacks=fallbacks_of(builder, problem, placement, everything),
        host_only_ns=float(problem.host_ns.sum()),
        all_supported_ns=everything and everything.total_ns,
        planned_ns=placement.total_ns,
        rewrites=rewrites,
        replacements={node: replacement for node, replacement in replaced if replacement},
        suggestion=suggestion,
        break_even=_break_even(builder, problem, placement if placement.pieces else everything),
        host_lacks=builder.host_lacks,
    )


def piece_of(builder: ProblemBuilder, clusters: list[int]) -> PlannedPiece:
    """Some clusters as one delegated piece, with all the others on the host."""
    others = sorted(set(range(len(builder.nodes))).difference(clusters))
    sides = flipped(np.zeros(len(builder.nodes), bool), clusters).tolist()
    subsets = builder.flow.subsets([group for group in (clusters, others) if group], sides)
    return _pieces(builder, builder.problem, subsets)[0]


def _break_even(
    builder: ProblemBuilder, problem: Problem, placement: Placement | None
) -> float | None:
    """The speed-up at which offloading gains nothing; infinite if calls and transfers undo it.

    None if nothing is offloaded, if the host cannot do without, or if a node's time is unknown.
    """
    if not (placement and placement.pieces) or builder.host_lacks:
        return None
    there = placement.delegated
    if any(builder.cost_model.is_partial(builder.nodes[c]) for c in np.flatnonzero(there)):
        return None
    overhead_ns = placement.total_ns - np.where(there, problem.device_ns, problem.host_ns).sum()
    spared_ns = problem.host_ns[there].sum()
    return float(spared_ns / (spared_ns - overhead_ns)) if spared_ns > overhead_ns else inf


def _choose(
    builder: ProblemBuilder, place: Strategy, fits: Mapping[int, DecompositionCost]
) -> _Choice:
    problem = builder.fitted(fits)
    is_possible = not (problem.required & ~problem.allowed).any()
    return _Choice(problem, place(problem) if is_possible else None, fits)


def _with_rewrites(builder: ProblemBuilder, place: Strategy, plain: _Choice) -> _Choice:
    """The choice with the rewrites that lower its time, or that make it run at all."""
    if not (fits := builder.fits()):
        return plain
    choice = _choose(builder, place, fits)
    # `best` leaves a node alone where its rewrite does not pay. `all` ignores cost, so
    # each op's rewrites are dropped in turn, to see whether the plan gets faster.
    optional = [cluster for cluster in fits if not builder.needs_delegate(cluster)]
    for op in sorted({builder.nodes[c][0].op for c in optional}) if place is all_supported else ():
        others = {s: fit for s, fit in choice.fits.items() if builder.nodes[s][0].op != op}
        choice = min(_choose(builder, place, others), choice, key=lambda c: c.total_ns)
    is_used = choice.placement and _rewrites(builder, choice.placement, choice.fits)
    is_wanted = choice.total_ns < plain.total_ns or len(optional) < len(fits)
    return choice if is_used and is_wanted else plain


def _rewrites(
    builder: ProblemBuilder, placement: Placement, fits: Mapping[int, DecompositionCost]
) -> list[Rewrite]:
    groups: defaultdict[tuple[str, tuple[str, ...]], list[Node]] = defaultdict(list)
    for cluster, fit in fits.items():
        if placement.delegated[cluster]:
            groups[builder.nodes[cluster][0].op, fit.ops] += builder.nodes[cluster]
    return [Rewrite(op, into, nodes) for (op, into), nodes in groups.items()]


def _pieces(builder: ProblemBuilder, problem: Problem, subsets: list[Subset]) -> list[PlannedPiece]:
    """The last piece also gives the outputs that are weights, and lists what nothing reads."""
    graph, weights = builder.loaded.model.graph, builder.weights
    stored_outputs = [value for value in dict.fromkeys(graph.outputs) if value in weights]
    handed_on = sorted(set(builder.flow.outputs))
    subsets = subsets or [Subset(False, [], handed_on, handed_on)]  # a graph in which nothing runs
    seen: set[Value] = set()
    unlisted = set(weights.nodes)
    position = {node: at for at, node in enumerate(graph.nodes) if node in unlisted}
    dequantizers = {group.kernel.origins[0]: group.dequantizers for group in builder.lowered.groups}
    pieces = []
    for subset in subsets:
        is_last = subset is subsets[-1]
        positions = (at for index in subset.clusters for at in builder.flow.clusters[index].nodes)
        nodes = [graph.nodes[at] for at in sorted(positions)]
        shared = dict.fromkeys(source for node in nodes for source in dequantizers.get(node, ()))
        own = set(nodes) if shared else ()
        repeated = [node for node in shared if node not in own]
        read = weights.behind((value for node in repeated + nodes for value in node.reads()), seen)
        settled = set(unlisted) if is_last else {v.producer for v in read if v.producer} & unlisted
        unlisted.difference_update(settled)
        times = problem.device_ns if subset.delegated else problem.host_ns
        outputs = [builder.values[tensor] for tensor in subset.outputs]
        pieces.append(
            PlannedPiece(
                subset.delegated,
                nodes,
                sorted(settled, key=position.__getitem__),
                repeated,
                [
                    v
                    for tensor in subset.inputs
                    if (v := builder.values[tensor]).producer not in shared
                ],
                outputs + stored_outputs if is_last else outputs,
                float(times[subset.clusters].sum()) + (problem.call_ns if subset.delegated else 0),
            )
        )
    return pieces


def _cuts(builder: ProblemBuilder, subsets: list[Subset]) -> Iterator[Cut]:
    """A tensor that goes from one delegated piece to another stays on the device."""
    on_device: set[int] = set()
    for_host = set(builder.flow.outputs).union(*(s.inputs for s in subsets if not s.delegated))
    for index, subset in enumerate(subsets):
        if not subset.delegated:
            continue
        inbound = [tensor for tensor in subset.inputs if tensor not in on_device]
        outbound = [tensor for tensor in subset.outputs if tensor in for_host]
        on_device.update(subset.inputs, subset.outputs)
        for tensors in filter(None, (inbound, outbound)):
            values = [builder.values[tensor] for tensor in tensors]
            size = int(np.sum(builder.bytes[tensors]))
            yield Cut(
                index, tensors is inbound, values, size, size / builder.delegate.link_gb_per_s
            )
