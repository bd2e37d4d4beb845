"""A model's main graph as a dataflow: without its weights, and with uncuttable parts joined."""

from collections import defaultdict
from collections.abc import Iterator
from graphlib import TopologicalSorter
from itertools import pairwise

from tensorplan.analyses.effects import Effects
from tensorplan.analyses.routes import Routes
from tensorplan.inference import Frame
from tensorplan.ir import DType, Effect, Fact, Node, Value
from tensorplan.lowering import Kernel, Lowered
from tensorplan.lowering.graph import kernels_of
from tensorplan.lowering.splitting.lowering import source_of
from tensorplan.lowering.splitting.subsets import Cluster, ClusterGraph
from tensorplan.lowering.splitting.weights import SettledValues
from tensorplan.ops.state import Variable, WriteVariable


def dataflow_of(lowered: Lowered, weights: SettledValues) -> tuple[ClusterGraph, list[Value]]:
    """The dataflow, and the value that each of its tensors stands for."""
    frame, kernels = lowered.inference.root, kernels_of(lowered.graph)
    graph = frame.graph
    values = [value for value in graph.values() if value not in weights]
    number = {value: index for index, value in enumerate(values)}
    position = {node: at for at, node in enumerate(graph.nodes)}
    cluster_of = {node: index for index, kernel in enumerate(kernels) for node in kernel.origins}
    members = [list(kernel.origins) for kernel in kernels]
    for group in lowered.groups:  # a dequantizer that groups share is listed with the first
        index = cluster_of[group.kernel.origins[0]]
        for node in group.dequantizers:
            if node not in cluster_of:
                cluster_of[node] = index
                members[index].append(node)
    running = [kernel.origins[0] for kernel in kernels]
    last_effect = {later: earlier for earlier, later in Effects().order(running)}

    def cluster(kernel: Kernel, nodes: list[Node]) -> Cluster:
        awaited = (*nodes[0].after, last_effect.get(nodes[0]))
        return Cluster(
            sorted(position[node] for node in nodes),
            [number[value] for value in map(source_of, kernel.arguments) if value in number],
            [number[value] for value in map(source_of, kernel.results)],
            [cluster_of[earlier] for earlier in awaited if earlier in cluster_of],
        )

    clusters = list(map(cluster, kernels, members))
    if ties := [(cluster_of[a], cluster_of[b]) for a, b in _ties(frame, kernels, weights)]:
        clusters = _joined(clusters, ties)
    return ClusterGraph(
        clusters, [number[value] for value in graph.outputs if value in number]
    ), values


def _ties(
    frame: Frame[Fact], kernels: list[Kernel], weights: SettledValues
) -> Iterator[tuple[Node, Node]]:
    """Pairs of nodes that must be in one piece."""
    # A tensor between a Switch and its Merge may be dead, or differ from trip to trip.
    routes = Routes(frame.graph)
    for node in routes.of_node:
        yield from ((earlier, node) for earlier in node.after if earlier not in weights.nodes)
    # Engines hand each other plain arrays only: no handle, sequence or type that NumPy lacks.
    bound = {
        value
        for value, fact in frame.facts.items()
        if not (fact.dtype.is_native or fact.dtype is DType.STRING) and value not in weights
    }.union(frame.graph.feedback, routes.of_value)
    for kernel in kernels if bound else ():
        read = map(source_of, kernel.arguments)
        yield from ((v.producer, kernel.origins[0]) for v in read if v in bound and v.producer)
    # Two handles may name one variable, and each piece would get a copy of its own.
    yield from pairwise(k.origins[0] for k in kernels if _holds_state(k.origins[0], frame))


def _holds_state(node: Node, frame: Frame[Fact]) -> bool:
    if node.spec.effects is Effect.NONE and not node.bodies:
        return False
    facts = [frame.facts[value] for value in (*node.inputs, *node.outputs) if value]
    if visit := frame.visits.get(node):
        facts += (f for body in visit.bodies for inner in body.walk() for f in inner.facts.values())
    on_variable = any(isinstance(n.spec, Variable | WriteVariable) for n in node.with_bodies())
    return on_variable or any(fact.dtype is DType.RESOURCE for fact in facts)


def _joined(clusters: list[Cluster], ties: list[tuple[int, int]]) -> list[Cluster]:
    """Makes one cluster of those that are tied, and of all that lie on a path between them."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    producers = {
        tensor: index for index, cluster in enumerate(clusters) for tensor in cluster.outputs
    }
    edges = [
        (needed, index)
        for index, cluster in enumerate(clusters)
        for needed in (*(producers[t] for t in cluster.inputs if t in producers), *cluster.after)
    ]
    ends = tuple(zip(*edges, *ties, *((b, a) for a, b in ties), strict=True))
    matrix = coo_array(([True] * len(ends[0]), ends), shape=(len(clusters), len(clusters)))
    component = connected_components(matrix, connection="strong")[1].tolist()

    members: defaultdict[int, list[Cluster]] = defaultdict(list)
    for label, cluster in zip(component, clusters, strict=True):
        members[label].append(cluster)
    needs: dict[int, set[int]] = {label: set() for label in members}
    for needed, index in edges:
        needs[component[index]].update({component[needed]} - {component[index]})
    order = {label: index for index, label in enumerate(TopologicalSorter(needs).static_order())}

    def join(label: int) -> Cluster:
        outputs = [tensor for cluster in members[label] for tensor in cluster.outputs]
        return Cluster(
            [node for cluster in members[label] for node in cluster.nodes],
            sorted(
                {tensor for cluster in members[label] for tensor in cluster.inputs} - set(outputs)
            ),
            outputs,
            [order[needed] for needed in needs[label]],
        )

    return [join(label) for label in order]
