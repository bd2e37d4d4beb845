"""Trying every placement of a few clusters, by bounding the times of all of them at once."""

from math import inf

import numpy as np

from tensorplan.ir import Array
from tensorplan.placement.problem import Placement, Problem

MAX_FREE_CLUSTERS = 16  # a problem with no more is solved exactly
WINDOW = 10  # of a larger one, so many clusters in a row are solved together
_MAX_CELLS = 1 << 22  # placements times clusters
_MAX_CLUSTERS_FOR_WINDOWS = 100


def exhaustive(problem: Problem, known: Placement | None) -> Placement | None:
    """`known`, or a faster placement."""
    free, size = np.flatnonzero(problem.allowed & ~problem.required), len(problem.allowed)
    if len(free) <= MAX_FREE_CLUSTERS and size << len(free) <= _MAX_CELLS:
        return _best_varying(problem, free, known)
    for start in range(0, len(free), WINDOW // 2) if size <= _MAX_CLUSTERS_FOR_WINDOWS else ():
        known = _best_varying(problem, free[start : start + WINDOW], known)
    return known


def _best_varying(problem: Problem, free: Array, known: Placement | None) -> Placement | None:
    """The other clusters stay where `known` has them."""
    fixed = known.delegated if known else problem.required
    sides = np.repeat(fixed[:, None], 1 << len(free), axis=1)  # each column is a placement
    sides[free] = np.arange(1 << len(free)) >> np.arange(len(free))[:, None] & 1
    least_ns = _lower_bounds_ns(problem, sides)
    for column in np.argsort(least_ns, kind="stable").tolist():
        if least_ns[column] >= (known.total_ns if known else inf):
            break
        tried = problem.within_limits(sides[:, column].copy())
        if tried and (known is None or tried.total_ns < known.total_ns):
            known = tried
    return known


def _lower_bounds_ns(problem: Problem, sides: Array) -> Array:
    """Exact but for the calls that splitting adds. Past the limit on pieces, it is infinite."""
    total_ns = problem.host_ns.sum() - problem.gain_ns @ sides
    ends, with_caller = problem.ends, np.vstack([sides, np.zeros_like(sides[:1])])
    for tensor in np.unique(ends.tensors).tolist():
        there = with_caller[ends.clusters[ends.tensors == tensor]]
        total_ns += problem.transfer_ns[tensor] * (there.any(axis=0) & ~there.all(axis=0))
    # As in `Dataflow.groups`: a cluster's turn is the first of its side after those that it needs.
    turns = np.zeros(sides.shape, np.int32)
    for index, needs in enumerate(problem.flow.needs):
        turn = turns[list(needs)].max(axis=0, initial=0)
        turns[index] = turn + ((turn & 1) != (sides[index] != sides[0]))
    pieces = (turns.max(axis=0) + 1 + sides[0]) // 2
    bounds: Array = np.where(
        pieces > problem.limits.max_pieces, inf, total_ns + pieces * problem.call_ns
    )
    return bounds
