"""A backtracking search for offsets that keep buffers under a given height.

Time is cut into sections, and each section has a floor below which nothing more is placed. A step
picks a section that lies in a valley of the floors, and decides which buffer sits on its floor, or
that none does. A branch fails once a section's floor plus its unplaced bytes passes the height.
That bound, and raising a floor to the lowest offset that any of its buffers can still get, are
from MiniMalloc (Moffitt, ASPLOS 2024). The search restarts often, and goes first to the sections
that failed most.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from tensorplan.ir import Array
from tensorplan.jit import cached_njit

_Function = TypeVar("_Function", bound=Callable[..., Any])

_WALL = 2**62  # the floor of a section that has nothing left to place
_NONE = -1
_FAILURES_PER_RUN = 30  # times the next term of Luby's sequence


def _compiled(function: _Function) -> _Function:
    return cast(_Function, cached_njit(function))


def search(
    start: Array, stop: Array, size: Array, height: int, work: int, seed: int
) -> Array | None:
    """Offsets for buffers that span the sections from `start` up to `stop`.

    None if there are none, or if none were found within `work`, which counts visits to sections.
    """
    random = np.random.default_rng(seed)
    failures, offsets = np.ones(int(stop.max())), np.empty_like(size)
    spent, run, term = 0, 1, 1
    span = (stop - start).astype(float)
    while spent < work:
        merit = span ** random.uniform(0, 2) * size ** random.uniform(0, 1)
        order = np.argsort(-merit * random.lognormal(0, 0.3, len(size)))
        allowed = _FAILURES_PER_RUN * term
        found, is_exhausted, used = _run(
            start[order], stop[order], size[order], height, failures, allowed, work - spent
        )
        spent += used
        if len(found):
            offsets[order] = found
            return offsets
        if is_exhausted:
            break
        failures = 1 + 0.9 * (failures - 1)
        run, term = (run + 1, 1) if run & -run == term else (run, 2 * term)
    return None


@_compiled
def _run(
    start: Array, stop: Array, size: Array, height: int, failures: Array, allowed: int, work: int
) -> tuple[Array, bool, int]:
    """One depth-first search, which tries buffers in the order given."""
    count, sections = len(size), len(failures)
    depths = 4 * count + sections
    floors = np.empty((depths, sections), np.int64)
    floors[0] = 0
    section_at, tried_at = np.zeros(depths, np.int64), np.zeros(depths, np.int64)
    offsets, unplaced = np.full(count, _NONE, np.int64), np.zeros(sections, np.int64)
    lowest, options = np.zeros(sections, np.int64), np.zeros(sections, np.int64)
    for buffer in range(count):
        unplaced[start[buffer] : stop[buffer]] += size[buffer]
    depth, placed, spent, is_new, is_whole = 0, 0, 0, True, True
    while depth >= 0:
        if placed == count:
            return offsets, False, spent
        if allowed < 0 or spent > work:
            return offsets[:0], False, spent
        floor = floors[depth]
        if is_new:
            spent += _raise_floors(start, stop, offsets, floor, lowest, options)
            section = _choose(floor, unplaced, options, height, failures)
            if section == _NONE or depth + 1 == depths:
                is_whole &= section == _NONE
                depth, allowed, is_new = depth - 1, allowed - 1, False
                continue
            section_at[depth], tried_at[depth] = section, _NONE
        section, tried = section_at[depth], tried_at[depth]
        if tried == count:
            depth -= 1
            continue
        if tried != _NONE:
            offsets[tried], placed = _NONE, placed - 1
            for covered in range(start[tried], stop[tried]):
                unplaced[covered] += size[tried]
        buffer, raised = _next_option(start, stop, size, offsets, floor, section, tried)
        tried_at[depth], depth, is_new = buffer, depth + 1, True
        for covered in range(sections):
            floors[depth, covered] = floor[covered]
        if buffer == count:
            floors[depth, section] = raised
            continue
        offsets[buffer], placed = floor[section], placed + 1
        for covered in range(start[buffer], stop[buffer]):
            floors[depth, covered] += size[buffer]
            unplaced[covered] -= size[buffer]
    return offsets[:0], is_whole, spent


@_compiled
def _raise_floors(
    start: Array, stop: Array, offsets: Array, floor: Array, lowest: Array, options: Array
) -> int:
    """Also counts, in `options`, the buffers that could sit on each floor. Gives the work done."""
    work = len(offsets) + 4 * len(floor)
    for section in range(len(floor)):
        lowest[section], options[section] = _WALL, 0
    for buffer in range(len(offsets)):
        if offsets[buffer] == _NONE:
            first, end, offset = np.uint64(start[buffer]), np.uint64(stop[buffer]), 0
            for section in range(first, end):
                offset = max(offset, floor[section])
            for section in range(first, end):
                lowest[section] = min(lowest[section], offset)
                options[section] += floor[section] == offset
            work += 16 + stop[buffer] - start[buffer]
    for section in range(len(floor)):
        floor[section] = lowest[section]
    return work


@_compiled
def _choose(floor: Array, unplaced: Array, options: Array, height: int, failures: Array) -> int:
    """The most constrained section in any valley, or _NONE if some section is too full."""
    sections, is_too_full = len(floor), False
    for section in range(sections):
        if unplaced[section] and floor[section] + unplaced[section] > height:
            failures[section] += 1
            is_too_full = True
    if is_too_full:
        return _NONE
    best, least, left = _NONE, np.inf, 0
    while left < sections:
        level, right = floor[left], left + 1
        while right < sections and floor[right] == level:
            right += 1
        is_valley = (left == 0 or floor[left - 1] > level) and (
            right == sections or floor[right] > level
        )
        if is_valley and level < _WALL:
            for section in range(left, right):
                slack = (height - level - unplaced[section]) / height
                score = (options[section] + (slack > 0) + slack) / failures[section]
                if score < least:
                    best, least = section, score
        left = right
    return best


@_compiled
def _next_option(
    start: Array, stop: Array, size: Array, offsets: Array, floor: Array, section: int, tried: int
) -> tuple[int, int]:
    """The next buffer after `tried` that can sit on a section's floor.

    Past the last, it gives their number, and the next level at which a buffer could rest there.
    """
    level, left, right = floor[section], section, section + 1
    while left > 0 and floor[left - 1] == level:
        left -= 1
    while right < len(floor) and floor[right] == level:
        right += 1
    raised = min(floor[left - 1] if left else _WALL, floor[right] if right < len(floor) else _WALL)
    for buffer in range(len(size)):
        if offsets[buffer] == _NONE and left <= start[buffer] and stop[buffer] <= right:
            if not start[buffer] <= section < stop[buffer]:
                raised = min(raised, level + size[buffer])
            elif buffer > tried:
                return buffer, level
    return len(size), raised
