"""Offsets that keep an arena low: quick heuristics first, then a search if they miss the bound.

Effort is counted in work and not in time, so that a model always gets the same plan.
"""

from collections.abc import Iterator

import numpy as np

from tensorplan.arena.buffers import Buffers, best_fit_in_time, first_fit
from tensorplan.ir import Array

_FIRST_FIT_WORK = 5_000_000  # conflicts, over all passes
_CONFLICTS_PER_BUFFER = 12  # that take as long as one more buffer does
_SEARCH_WORK = 1_600_000_000  # visits to sections; about two seconds
_SEARCH_ROUNDS = 8
_MAX_SEARCHED_BUFFERS = 3000


def allocate(buffers: Buffers) -> Array:
    """Offsets at which no two buffers that are alive together overlap.

    They are multiples of any number that divides all the sizes.
    """
    best = best_fit_in_time(buffers)
    passes = _FIRST_FIT_WORK // (buffers.conflict_count + _CONFLICTS_PER_BUFFER * len(buffers) + 1)
    for _, order in zip(range(passes), _orders(buffers), strict=False):
        if buffers.height(best) > buffers.lower_bound:
            best = min(best, first_fit(buffers, order), key=buffers.height)
    if buffers.height(best) > buffers.lower_bound and len(buffers) <= _MAX_SEARCHED_BUFFERS:
        chosen = np.flatnonzero(buffers.size)
        best[chosen] = _searched(buffers[chosen], best[chosen])
        best[buffers.size == 0] = 0
    return best


def _orders(buffers: Buffers) -> Iterator[Array]:
    size, steps = buffers.size, buffers.last - buffers.first + 1
    yield np.lexsort((buffers.first, -size))
    yield np.argsort(-size.astype(float) * steps, kind="stable")
    yield np.lexsort((-size, -steps))
    yield np.lexsort((-size, buffers.first))


def _searched(buffers: Buffers, best: Array) -> Array:
    """Tries the lower bound, where pruning is strongest, and then bisects."""
    from tensorplan.arena.search import search  # Numba takes most of a second to import

    too_low = target = buffers.lower_bound
    for turn in range(_SEARCH_ROUNDS):
        found = search(
            *buffers.sections, buffers.size, target, _SEARCH_WORK // _SEARCH_ROUNDS, turn
        )
        if found is None:
            too_low = target
        else:
            best = found
        if (height := buffers.height(best)) == buffers.lower_bound:
            break
        # A failure proves nothing, so the bound gets more tries as the bisection goes on.
        too_low = too_low if too_low < height else buffers.lower_bound
        target = buffers.lower_bound if turn % 3 == 1 else (too_low + height) // 2
    return best
