"""Seeded placement problems, and their best placement by brute force."""

from itertools import product

import numpy as np

from tensorplan.lowering.splitting.subsets import Cluster, ClusterGraph
from tensorplan.placement.problem import Ends, PieceLimits, Problem

GRAPH_INPUTS = 2


def random_flow(random, size):
    clusters, tensors = [], GRAPH_INPUTS
    for index in range(size):
        ages = random.geometric(0.4, random.integers(1, 4))
        made = random.choice([1, 1, 1, 2])
        after = [int(random.integers(index))] if index and random.random() < 0.1 else []
        inputs = sorted({max(tensors - int(age), 0) for age in ages})
        clusters.append(Cluster([index], inputs, list(range(tensors, tensors + made)), after))
        tensors += made
    return ClusterGraph(clusters, sorted({tensors - 1, int(random.integers(tensors))}))


def random_problem(seed, *, with_pieces, sizes=(2, 13)):
    """`with_pieces` adds a cost per call and limits."""
    random = np.random.default_rng(seed)
    size = random.integers(*sizes)
    flow, host_ns = random_flow(random, size), random.lognormal(8, 1.2, size)
    allowed = random.random(size) < 0.85
    limits = PieceLimits(
        random.choice([1, 2, np.inf, np.inf]),
        random.choice([1, 1, 2, 3]),
        random.choice([4, 99, 99]),
    )
    return Problem(
        flow,
        Ends.of(flow),
        host_ns,
        device_ns=host_ns * random.lognormal(-1.2, 0.9, size),
        transfer_ns=random.lognormal(6.5, 1.2, flow.clusters[-1].outputs[-1] + 1),
        call_ns=random.lognormal(7.5, 1) if with_pieces else 0,
        allowed=allowed,
        required=allowed & (random.random(size) < (0 if with_pieces else 0.08)),
        nodes=np.ones(size, int),
        weight_bytes=np.zeros(size),
        limits=limits if with_pieces else PieceLimits(),
    )


def total_ns(problem, delegated):
    """The time of a placement, or infinity if it is past the limits."""
    flow, limits, most = problem.flow, problem.limits, int(min(problem.limits.max_nodes, 99))
    groups = [group for group in flow.groups(delegated) if delegated[group[0]]]
    sizes = [len(group[start:][:most]) for group in groups for start in range(0, len(group), most)]
    if len(sizes) > limits.max_pieces or any(size < limits.min_nodes for size in sizes):
        return np.inf
    sides = {tensor: {False} for tensor in (*range(GRAPH_INPUTS), *flow.outputs)}
    total = problem.call_ns * len(sizes)
    for index, (cluster, side) in enumerate(zip(flow.clusters, delegated, strict=True)):
        total += problem.device_ns[index] if side else problem.host_ns[index]
        for tensor in (*cluster.inputs, *cluster.outputs):
            sides.setdefault(tensor, set()).add(side)
    return total + sum(problem.transfer_ns[t] for t, seen in sides.items() if len(seen) == 2)


def least_ns(problem):
    pairs = zip(problem.required.tolist(), problem.allowed.tolist(), strict=True)
    return min(total_ns(problem, sides) for sides in product(*map(set, pairs)))
