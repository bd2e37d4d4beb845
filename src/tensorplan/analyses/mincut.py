"""Choosing vertices for their gains, where a tensor costs if only some of its ends are chosen.

That is a minimum cut, with the chosen on the source's side. A tensor is a hyperedge over its ends.
Lawler's construction turns it into edges: every end leads to one new vertex, an edge of the
tensor's cost leads on to a second, and that leads back.
"""

import numpy as np

from tensorplan.ir import Array

_FULL = 2**29  # SciPy's capacities are int32, and a residual is the sum of two


def best_subset(
    gains: Array, required: Array, allowed: Array, costs: Array, tensors: Array, vertices: Array
) -> Array:
    """Whether each vertex is chosen. Where it makes no difference, it is not.

    `gains`, `required` and `allowed` have an entry for each vertex, and `costs` for each tensor.
    `tensors` and `vertices` list the ends in pairs. The vertex past the last is never chosen.
    """
    free = np.flatnonzero(allowed & ~required)
    if not len(free):
        return required.copy()
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import breadth_first_order, maximum_flow

    source, sink = len(free), len(free) + 1
    vertex_of = np.where(np.append(required, False), source, sink)
    vertex_of[free] = np.arange(len(free))
    ends = vertex_of[vertices]
    is_open = np.isin(tensors, tensors[ends < source])
    ends = ends[is_open]
    opened, tensors = np.unique(tensors[is_open], return_inverse=True)
    costs, gains = costs[opened], gains[free]

    # No cut that is worth making costs more than choosing none of the free vertices.
    most = gains[gains > 0].sum() + costs[np.unique(tensors[ends == source])].sum()
    if not most:
        return required.copy()
    entries = sink + 1 + 2 * np.arange(len(opened))
    each, endless = np.arange(len(free)), np.full(len(ends), np.inf)
    edges = [
        (np.full_like(each, source), each, gains),
        (each, np.full_like(each, sink), -gains),
        (ends, entries[tensors], endless),
        (entries, entries + 1, costs),
        (entries[tensors] + 1, ends, endless),
    ]
    tails, heads, capacities = map(np.concatenate, zip(*edges, strict=True))
    size = sink + 1 + 2 * len(opened)
    graph = csr_array((capacities.clip(0), (tails, heads)), shape=(size, size))
    graph.data = np.minimum(graph.data * (_FULL / 2 / most), _FULL).round().astype(np.int32)

    residual = graph - maximum_flow(graph, source, sink).flow
    residual.eliminate_zeros()
    reached = breadth_first_order(residual, source, return_predecessors=False)
    chosen = required.copy()
    chosen[free[reached[reached < source]]] = True
    return chosen
