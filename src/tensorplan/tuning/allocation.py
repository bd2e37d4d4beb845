"""Choosing a precision for each layer, for the most gain within a budget of error.

The errors that layers add are nearly independent, so their squares add up. That makes this a
multiple-choice knapsack, which is solved greedily.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import isfinite
from typing import Generic, NamedTuple, TypeVar

_L = TypeVar("_L")
_P = TypeVar("_P")


class Option(NamedTuple, Generic[_P]):
    """One precision for one layer."""

    precision: _P
    gain: float  # time or bytes saved
    noise: float  # the square of the error that it alone causes


def allocated(options: Mapping[_L, Sequence[Option[_P]]], budget: float) -> dict[_L, Option[_P]]:
    """Takes the upgrades that cost the least noise for their gain, as long as they fit."""
    upgrades = [(*step, layer) for layer, own in options.items() for step in _upgrades(own)]
    chosen: dict[_L, Option[_P]] = {}
    for _, option, layer in sorted(upgrades, key=lambda upgrade: upgrade[0]):
        added = option.noise - (chosen[layer].noise if layer in chosen else 0)
        if added <= budget:
            chosen[layer], budget = option, budget - added
    return chosen


def _upgrades(options: Iterable[Option[_P]]) -> Iterator[tuple[float, Option[_P]]]:
    """The lower convex hull of noise against gain, from the layer as it is, with each slope."""
    gain = noise = 0.0
    while better := [o for o in options if o.gain > gain and isfinite(o.noise)]:
        slopes = [(o.noise - noise) / (o.gain - gain) for o in better]
        slope, option = min(zip(slopes, better, strict=True), key=lambda p: (p[0], -p[1].gain))
        yield slope, option
        gain, noise = option.gain, option.noise
