"""From a graph in its running order to an offset for each tensor."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np

from tensorplan.arena.allocation import allocate
from tensorplan.arena.buffers import UNPLACED, Buffers, lowest_gap
from tensorplan.arena.dataflow import Dataflow
from tensorplan.arena.footprint import Placed
from tensorplan.arena.sharing import Block, buffers_of, ways_to_share
from tensorplan.ir import Array

_INTERLOCKING_WORK = 30_000  # tensors that are placed, over all tries
_INTERLOCKING_TRIES = 24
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
    buffers = buffers_of(blocks)
    starts = allocate(buffers)
    if any(len({item.size for item in items}) > 1 for items in members):
        starts = min(starts, *_interlocked(members, buffers, starts), key=buffers.height)
    return [
        item._replace(offset=start + item.offset)
        for items, start in zip(members, starts.tolist(), strict=True)
        for item in items
    ]


def _interlocked(
    members: Sequence[list[Placed]], blocks: Buffers, starts: Array
) -> Iterator[Array]:
    """Other starts for the blocks, which use the room in those that are only partly filled.

    A concatenation's block fills piece by piece, and a sliced tensor may die before its slice.
    """
    items = [item for block in members for item in block]
    tensors = Buffers.of((item.first, item.last, item.size) for item in items)
    inner = np.array([item.offset for item in items])
    ranges = [range(*ends) for ends in pairwise(accumulate(map(len, members), initial=0))]
    work, random = (
        len(items) + tensors.conflict_count // _CONFLICTS_PER_TENSOR,
        np.random.default_rng(0),
    )
    yield starts
    for turn in range(min(_INTERLOCKING_WORK // work, _INTERLOCKING_TRIES)):
        keys = -blocks.size * random.lognormal(0, turn / 16, len(blocks)) if turn else starts
        offsets, found = np.full(len(items), UNPLACED), np.zeros_like(starts)
        for block in np.argsort(keys, kind="stable"):
            taken = []  # as starts of the block, at which one of its tensors would hit another
            for tensor in ranges[block]:
                others = tensors.conflicts[tensor]
                others = others[offsets[others] != UNPLACED]
                low = offsets[others] - inner[tensor]
                spans = low - tensors.size[tensor], low + tensors.size[others]
                taken += zip(*(side.tolist() for side in spans), strict=True)
            found[block] = lowest_gap(taken, 0)
            offsets[ranges[block]] = found[block] + inner[ranges[block]]
        yield found
