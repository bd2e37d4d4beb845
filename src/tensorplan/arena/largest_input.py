"""The largest input at which a model would keep its limit on RAM."""

from math import prod
from typing import NamedTuple

from tensorplan.arena.sizing import Limits, Sizer

_MAX_SIZES_SKIPPED = 32  # in a row, for a model that runs only at multiples of some number


class LargestInput(NamedTuple):
    name: str
    shape: tuple[int, ...]
    arena_bytes: int
    needs_export: bool


def largest_input(sizer: Sizer, max_ram: float) -> LargestInput | None:
    """Bisects on the longest side of the largest input. Inputs of the same shape shrink with it."""
    shapes, limits = sizer.input_shapes, Limits(max_ram)
    largest = max(shapes, key=lambda value: prod(shapes[value]), default=None)
    if largest is None or not (axes := _scaled_axes(old := shapes[largest])):
        return None
    longest = max(old[axis] for axis in axes)
    low, high, best = 0, longest, None
    while high - low > 1:
        middle = (low + high) // 2
        for side in range(middle, max(low, middle - _MAX_SIZES_SKIPPED), -1):
            shape = tuple(
                max(size * side // longest, 1) if axis in axes else size
                for axis, size in enumerate(old)
            )
            if resized := sizer.resized({v: shape for v in shapes if shapes[v] == old}):
                break
        if resized and (arena := resized.sizer.plan(limits).footprint.arena_bytes) > max_ram:
            high = side
            continue
        if resized:
            best = LargestInput(largest.name, shape, arena, resized.needs_export)
        low = middle
    return best


def _scaled_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """An image's height and width, whichever end has its channels, or else the longest axis."""
    if len(shape) == 4 and shape[1] > 1 < shape[2] and shape[3] <= shape[1]:
        return 1, 2
    if len(shape) == 4 and shape[2] > 1 < shape[3]:
        return 2, 3
    return (shape.index(max(shape)),) if shape else ()
