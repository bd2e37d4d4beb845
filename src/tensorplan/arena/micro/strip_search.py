"""Choosing which layers to compute in strips, and in how many.

Strips lower the peak, but each adds ops, whose persistent bytes may cost more than it saves. The
search first weighs the regions around the fullest steps. Dynamic programming over the steps then
joins regions that do not overlap into the choices that no other beats in both work and memory.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorplan.arena.buffers import alive
from tensorplan.arena.dataflow import ALIGNMENT, Dataflow
from tensorplan.arena.micro.interpreter import tensor_bytes
from tensorplan.arena.micro.layers import RowLayer, layer_of
from tensorplan.arena.micro.strip_costs import Estimator, StripCost, row_bytes
from tensorplan.arena.micro.strips import Region, Strips
from tensorplan.arena.sharing import buffers_of, ways_to_share
from tensorplan.ir import Value

MAX_LAYERS = 24  # in a region
_NUMBERS = (*range(2, 13), 14, 16, 20, 24, 32, 48, 64)  # of strips
_PATIENCE = 2  # numbers in a row that gain nothing, after which no more are tried
_WORK = 1_500_000  # layers of strips that are estimated, after which the fullest steps must do
_MAX_CHOICES = 300  # kept at each step


class Choice(NamedTuple):
    cost: StripCost
    strips: tuple[Strips, ...] = ()


def strip_choices(flow: Dataflow, estimator: Estimator) -> list[Choice]:
    """The ways to compute in strips, from the least work to the least memory."""
    search = _Search(flow, estimator)
    floor = search.weigh_regions()
    ending = defaultdict(list)
    for choices in search.weighed.values():
        for choice in choices:
            ending[choice.strips[0].region.stop].append(choice)
    upto = [[Choice(StripCost(peak_bytes=floor))]]  # by the number of steps that are covered
    for stop, size in enumerate(search.alive, 1):
        plain = Choice(StripCost(peak_bytes=size))
        pairs = [(upto[-1], plain), *((upto[c.strips[0].region.first], c) for c in ending[stop])]
        joined = (
            Choice(a.cost.then(b.cost), a.strips + b.strips) for heads, b in pairs for a in heads
        )
        upto.append(_unbeaten(joined) if size > floor or ending[stop] else upto[-1])
    found, least = [], max(search.alive, default=0)
    for choice in upto[-1]:
        if choice.cost.arena_bytes < least:
            found.append(choice)
            least = choice.cost.arena_bytes
    return found


def _unbeaten(choices: Iterable[Choice]) -> list[Choice]:
    """Sorts choices by work, and drops each that needs no less memory than an earlier one."""
    kept: list[Choice] = []
    front: list[tuple[int, int]] = []
    for choice in sorted(choices, key=lambda choice: choice.cost):
        persistent, arena = choice.cost.persistent_bytes, choice.cost.arena_bytes
        if not any(p <= persistent and a <= arena for p, a in front):
            front = [(p, a) for p, a in front if p < persistent or a < arena]
            front.append((persistent, arena))
            kept.append(choice)
    if len(kept) <= _MAX_CHOICES:
        return kept
    ranks = np.argsort([choice.cost.arena_bytes for choice in kept], kind="stable")
    spread = ranks[np.linspace(0, len(kept) - 1, _MAX_CHOICES).astype(int)]
    return [kept[index] for index in sorted(spread)]


class _Search:
    def __init__(self, flow: Dataflow, estimator: Estimator) -> None:
        buffers = min(map(buffers_of, ways_to_share(flow)), key=lambda way: way.lower_bound)
        steps = len(flow.nodes)

        def profile(first: Sequence[int]) -> list[int]:
            sizes = alive(np.maximum(first, 0), buffers.last + 1, buffers.size).tolist()
            return [*sizes, *[0] * steps][:steps]

        self.alive = profile(buffers.first.tolist())  # while each node runs
        self._held = profile((buffers.first + 1).tolist())  # just before it
        self.weighed: dict[tuple[int, int], list[Choice]] = {}
        self._layers = [layer_of(node) for node in flow.nodes]
        self._lifetimes, self._estimator, self._work = flow.lifetimes, estimator, _WORK

    def weigh_regions(self) -> int:
        """Goes down from the fullest step. Gives a peak that no strips can get under."""
        floor = 0
        for step in sorted(range(len(self.alive)), key=lambda step: -self.alive[step]):
            if self.alive[step] <= floor or self._work < 0:
                return max(floor, self.alive[step])
            least = self.alive[step]
            for region in self._regions_around(step):
                if (key := (region.first, region.stop)) not in self.weighed:
                    self.weighed[key] = _unbeaten(self._weigh(region, floor))
                least = min([least, *(choice.cost.peak_bytes for choice in self.weighed[key])])
            floor = max(floor, least)
        return floor

    def _regions_around(self, step: int) -> Iterator[Region]:
        for first in range(step, max(step - MAX_LAYERS, -1), -1):
            layers, needed_until = list[RowLayer](), first
            for at, layer in enumerate(self._layers[first : first + MAX_LAYERS], first):
                if layer is None or layer.axis != (layers or [layer])[0].axis:
                    break
                made = {earlier.output for earlier in layers}
                if made.intersection(layer.node.inputs).difference(layer.cut):
                    break
                layers.append(layer)
                if at >= step and at > first and needed_until <= at:
                    yield Region(first, layers.copy(), self._consumed(layers, at))
                if (last := self._lifetimes[layer.output].last) == at:
                    break  # nothing reads it
                needed_until = max(needed_until, last)

    def _consumed(self, layers: Sequence[RowLayer], last: int) -> Value | None:
        """The first layer's input, if it dies with the layers and its slices need no copies."""
        x, lifetime = layers[0].cut[0], self._lifetimes.get(layers[0].cut[0])
        size, is_contiguous = row_bytes(x, layers[0].axis)
        is_read_whole = any(x in layer.node.inputs and x not in layer.cut for layer in layers)
        is_sliceable = is_contiguous and size % ALIGNMENT == 0 and not is_read_whole
        return x if lifetime and lifetime.last <= last and is_sliceable else None

    def _weigh(self, region: Region, floor: int) -> Iterator[Choice]:
        held, unstripped = self._held[region.first], max(self.alive[region.first : region.stop])
        if max(held, tensor_bytes(region.output)) >= unstripped:
            return
        can_pad_apart = any(layer.can_pad_apart for layer in region.layers)
        for pads_apart in (False, True) if can_pad_apart else (False,):
            least, misses = None, 0
            for number in (number for number in _NUMBERS if number <= region.rows):
                strips = Strips(region, number, pads_apart)
                self._work -= number * len(region.layers)
                if (cost := self._estimator.cost(strips, held)) is None:
                    break
                if cost.arena_bytes < unstripped:
                    yield Choice(cost, (strips,))
                if least is None or cost.arena_bytes < least:
                    least, misses = cost.arena_bytes, 0
                elif (misses := misses + 1) > _PATIENCE:
                    break
                if cost.peak_bytes <= floor:
                    break
