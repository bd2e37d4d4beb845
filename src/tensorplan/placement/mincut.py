"""The fastest placement when pieces cost nothing and are not limited: a minimum cut.

The source's side is the delegate and the sink's the host. A tensor is a hyperedge over its ends,
paid for once if they are not all on one side. Lawler's construction turns it into edges: every
end leads to one new vertex, an edge of the tensor's cost leads on to a second, and that leads back.
"""

import numpy as np

from tensorplan.ir import Array
from tensorplan.placement.problem import Problem

_FULL = 2**29  # SciPy's capacities are int32, and a residual is the sum of two


def minimum_cut(problem: Problem, allowed: Array, toll_ns: float = 0) -> Array:
    """Which clusters to delegate, if each crossing tensor cost `toll_ns` more than it does."""
    required = problem.required
    free = np.flatnonzero(allowed & ~required)
    if not len(free):
        return required.copy()
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import breadth_first_order, maximum_flow

    source, sink = len(free), len(free) + 1
    vertex_of = np.where(np.append(required, False), source, sink)
    vertex_of[free] = np.arange(len(free))
    tensors, ends = problem.ends.tensors, vertex_of[problem.ends.clusters]
    is_open = np.isin(tensors, tensors[ends < source])
    ends = ends[is_open]
    opened, tensors = np.unique(tensors[is_open], return_inverse=True)
    transfer_ns, gain_ns = problem.transfer_ns[opened] + toll_ns, problem.gain_ns[free]

    # No cut that is worth making costs more than leaving every free cluster on the host.
    most_ns = gain_ns[gain_ns > 0].sum() + transfer_ns[np.unique(tensors[ends == source])].sum()
    if not most_ns:
        return required.copy()
    entries = sink + 1 + 2 * np.arange(len(opened))
    clusters, endless = np.arange(len(free)), np.full(len(ends), np.inf)
    edges = [
        (np.full_like(clusters, source), clusters, gain_ns),
        (clusters, np.full_like(clusters, sink), -gain_ns),
        (ends, entries[tensors], endless),
        (entries, entries + 1, transfer_ns),
        (entries[tensors] + 1, ends, endless),
    ]
    tails, heads, costs_ns = map(np.concatenate, zip(*edges, strict=True))
    size = sink + 1 + 2 * len(opened)
    graph = csr_array((costs_ns.clip(0), (tails, heads)), shape=(size, size))
    graph.data = np.minimum(graph.data * (_FULL / 2 / most_ns), _FULL).round().astype(np.int32)

    residual = graph - maximum_flow(graph, source, sink).flow
    residual.eliminate_zeros()
    reached = breadth_first_order(residual, source, return_predecessors=False)
    delegated = required.copy()
    delegated[free[reached[reached < source]]] = True
    return delegated
