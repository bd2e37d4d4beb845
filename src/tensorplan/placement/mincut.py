"""The fastest placement when pieces cost nothing and are not limited: a minimum cut."""

from tensorplan.analyses.mincut import best_subset
from tensorplan.ir import Array
from tensorplan.placement.problem import Problem


def minimum_cut(problem: Problem, allowed: Array, toll_ns: float = 0) -> Array:
    """Which clusters to delegate, if each crossing tensor cost `toll_ns` more than it does."""
    ends, costs_ns = problem.ends, problem.transfer_ns + toll_ns
    return best_subset(
        problem.gain_ns, problem.required, allowed, costs_ns, ends.tensors, ends.clusters
    )
