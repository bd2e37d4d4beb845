"""From a graph in its running order to an offset for each tensor."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from tensorplan.arena.allocation import allocate
from tensorplan.arena.buffers import UNPLACED, Buffers, lowest_gap
from tensorplan.arena.dataflow import Dataflow
from tensorplan.arena.footprint import Footprint, Placed
from tensorplan.arena.sharing import Block, buffers_of, ways_to_share
from tensorplan.ir import Array

_INTERLOCKING_WORK = 30_000  # tensors that are placed, over all tries
_INTERLOCKING_TRIES = 120
_CONFLICTS_PER_TENSOR = 50  # that take as long as one more tensor does


def placed_in_order(flow: Dataflow) -> list[Placed]:
    """Plans the arena for the nodes' order as it is."""
    layouts = (_laid_out(flow, blocks) for blocks in ways_to_share(flow))
    best = min(layouts, key=lambda placed: max((p.offset + p.size for p in placed), default=0))
    return sorted(best, key=lambda item: item.first)


def _laid_out(flow: Dataflow, blocks: Sequence[Block]) -> list[Placed]:
    lifetimes = flow.lifetimes
    members = [
        [Placed(block.scratch_of, 0, block.size, block.first, block.last)]
        if block.scratch_of
        else [Placed(v, at, flow.sizes[v], *lifetimes[v][1:]) for v, at in block.offsets.items()]
        for block in blocks
    ]
    starts = allocate(buffers := buffers_of(blocks))
    if any(len({item.size for item in items}) > 1 for items in members):
        bound = Footprint(flow.nodes, _at(members, starts), None).lower_bound_bytes
        starts = _Interlocking(members, buffers).lowered(starts, bound)
    return _at(members, starts)


def _at(members: Sequence[list[Placed]], starts: Array) -> list[Placed]:
    return [
        item._replace(offset=start + item.offset)
        for items, start in zip(members, starts.tolist(), strict=True)
        for item in items
    ]


class _Interlocking:
    """Places blocks by the tensors in them, to use the room in those that are only partly filled.

    A concatenation's block fills piece by piece, and a sliced tensor empties slice by slice.
    """

    def __init__(self, members: Sequence[list[Placed]], blocks: Buffers) -> None:
        items = [item for block in members for item in block]
        self._tensors = Buffers.of((item.first, item.last, item.size) for item in items)
        self._inner, self._blocks = np.array([item.offset for item in items]), blocks
        self._ranges = [range(*ends) for ends in pairwise(accumulate(map(len, members), initial=0))]

    def lowered(self, starts: Array, bound: int) -> Array:
        """Climbs on the order in which blocks are placed. Those that end on top move forward."""
        blocks, random = self._blocks, np.random.default_rng(0)
        work = len(self._tensors) + self._tensors.conflict_count // _CONFLICTS_PER_TENSOR
        priorities, best = np.log1p(blocks.size), starts
        tried, least = priorities, np.inf
        for _ in range(min(_INTERLOCKING_WORK // work, _INTERLOCKING_TRIES)):
            if blocks.height(best) <= bound:
                break
            found = self._first_fit(np.argsort(-tried, kind="stable"))
            ends, best = found + blocks.size, min(best, found, key=blocks.height)
            if (excess := np.maximum(ends - bound, 0).sum() + 4 * ends.max()) <= least:
                priorities, least, is_on_top = tried, excess, ends > bound
            shaken = random.normal(0, 0.7, len(blocks)) * (random.random(len(blocks)) < 0.2)
            tried = priorities + shaken + is_on_top * random.exponential(0.5, len(blocks))
        return best

    def _first_fit(self, order: Array) -> Array:
        tensors, inner = self._tensors, self._inner
        offsets, starts = np.full(len(tensors), UNPLACED), np.zeros(len(order), np.int64)
        for block in order:
            taken: list[tuple[int, int]] = []  # starts at which one of its tensors hits another
            for tensor in (own := self._ranges[block]):
                others = tensors.conflicts[tensor]
                others = others[offsets[others] != UNPLACED]
                level = offsets[others] - inner[tensor]
                low, high = level - tensors.size[tensor], level + tensors.size[others]
                taken += zip(low.tolist(), high.tolist(), strict=True)
            starts[block] = lowest_gap(taken, 0)
            offsets[own] = starts[block] + inner[own]
        return starts
