"""Choosing the clusters to delegate. A strategy gives None if the pins do not fit the limits."""

from collections.abc import Callable, Iterator
from itertools import combinations
from math import inf
from typing import TypeAlias

import numpy as np

from tensorplan.ir import Array
from tensorplan.placement.exhaustive import exhaustive
from tensorplan.placement.mincut import minimum_cut
from tensorplan.placement.problem import Placement, Problem, flipped

_TOLLS = (0.25, 0.5, 1)  # of a call: a piece has a few tensors at its border to charge it to
_SEARCH_CLUSTERS = (
    400_000  # visited in all while trying moves, so the result is the same every time
)
_CLUSTERS_PER_TRY = 100  # what a try costs besides its clusters
_ROUNDING = 1 - 1e-12


def all_supported(problem: Problem) -> Placement | None:
    """All that the delegate takes. Past its limit, the largest pieces stay, as in LiteRT."""
    return problem.within_limits(problem.allowed, by_size=True)


def least_delegated(problem: Problem) -> Placement | None:
    """Delegates only what is pinned to the delegate."""
    return problem.within_limits(problem.required)


def best(problem: Problem) -> Placement | None:
    """The least predicted time: exact for a small problem, or without calls' cost and limits."""
    cut = minimum_cut(problem, problem.allowed)
    simple = [least_delegated(problem), all_supported(problem)]
    bound = problem.placed(cut)
    first = problem.within_limits(cut)
    if first and first.total_ns == bound.total_ns and not (problem.call_ns and bound.pieces[1:]):
        return _fastest([*simple, first])  # any other that delegates at all pays for a call too

    tolled = (minimum_cut(problem, problem.allowed, toll * problem.call_ns) for toll in _TOLLS)
    seeds = {seed.tobytes(): seed for seed in (cut, problem.allowed, *tolled)}
    found = [_pruned(problem, seed) for seed in seeds.values()]
    starts = {p.delegated.tobytes(): p for p in (*found, *simple) if p}
    search = _Search(problem)
    good = _fastest([search.improved(p) for p in sorted(starts.values(), key=_time)])
    return exhaustive(problem, good)


Strategy: TypeAlias = Callable[[Problem], Placement | None]
STRATEGIES: dict[str, Strategy] = {"all": all_supported, "best": best}


def _time(placement: Placement | None) -> float:
    return placement.total_ns if placement else inf


def _fastest(placements: list[Placement | None]) -> Placement | None:
    return min(placements, key=_time, default=None)


def _pruned(problem: Problem, delegated: Array) -> Placement | None:
    """Without the pieces that do not pay for their call, and with the others' borders redrawn."""
    placement = problem.within_limits(delegated)
    while placement and (pieces := placement.pieces):
        pairs = zip(pieces, problem.savings_ns(placement), strict=True)
        losing = [p for p, saving in pairs if saving < 0 and not problem.required[p].any()]
        kept = flipped(placement.delegated, [cluster for piece in losing for cluster in piece])
        trimmed = (problem.within_limits(seed) for seed in (kept, minimum_cut(problem, kept)))
        better = _fastest(list(trimmed))
        if _time(better) >= placement.total_ns * _ROUNDING:
            break
        placement = better
    return placement


class _Search:
    """Tries small changes for as long as they help, within one budget."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._free = problem, problem.allowed & ~problem.required
        self._tries = _SEARCH_CLUSTERS // (len(problem.flow.clusters) + _CLUSTERS_PER_TRY)

    def improved(self, placement: Placement) -> Placement:
        for moves in (self._of_pieces, self._of_clusters, self._of_pairs):
            start = placement
            for clusters in moves(start):
                if self._tries <= 0:
                    return placement
                self._tries -= 1
                tried = self._problem.within_limits(flipped(placement.delegated, clusters))
                if tried and tried.total_ns < placement.total_ns * _ROUNDING:
                    placement = tried
            if placement is not start:
                return self.improved(placement)
        return placement

    def _of_pieces(self, placement: Placement) -> Iterator[list[int]]:
        """Giving a piece back saves a call, and so may filling the gap between two."""
        return filter(None, ([s for s in group if self._free[s]] for group in placement.groups))

    def _of_clusters(self, placement: Placement) -> Iterator[list[int]]:
        return ([cluster] for cluster in np.flatnonzero(self._free).tolist())

    def _of_pairs(self, placement: Placement) -> Iterator[list[int]]:
        return map(list, combinations(np.flatnonzero(self._free).tolist(), 2))
