"""The largest input at which a model would keep its limit on RAM."""

from math import prod
from typing import NamedTuple

from tensorplan.arena.sizing import ChipBudget, Resized, Sizer
from tensorplan.cost.largest import largest_that_fits
from tensorplan.ir import Value

_MAX_STRIDE = 128  # of a model that runs only at multiples of some number
_MIN_GAP = 32  # sizes that are tried in a row, as those that run may be unevenly spaced


class LargestInput(NamedTuple):
    name: str
    shape: tuple[int, ...]
    arena_bytes: int
    needs_export: bool


def largest_input(sizer: Sizer, max_ram: float) -> LargestInput | None:
    """Bisects on the longest side of the largest input. Inputs of the same shape shrink with it."""
    shapes, limits = sizer.input_shapes, ChipBudget(max_ram)
    largest = max(shapes, key=lambda value: prod(shapes[value]), default=None)
    if largest is None or not (axes := _scaled_axes(sizer, largest)):
        return None
    old = shapes[largest]
    longest = max(old[axis] for axis in axes)

    def shape_at(side: int) -> tuple[int, ...]:
        return tuple(
            max(size * side // longest, 1) if axis in axes else size
            for axis, size in enumerate(old)
        )

    def resized_to(side: int) -> Resized | None:
        return sizer.resized({v: shape_at(side) for v in shapes if shapes[v] == old})

    def planned_at(side: int) -> LargestInput | None:
        if not (resized := resized_to(side)):
            return None
        arena_bytes = resized.sizer.plan(limits).footprint.arena_bytes
        return LargestInput(largest.name, shape_at(side), arena_bytes, resized.needs_export)

    shorter = range(longest - 1, max(longest - 1 - _MAX_STRIDE, 0), -1)
    if not (next_side := next((side for side in shorter if resized_to(side)), None)):
        return None
    return largest_that_fits(
        planned_at,
        lambda planned: planned.arena_bytes <= max_ram,
        most=next_side,
        max_gap=max(longest - next_side, _MIN_GAP) - 1,
    ).result


def _scaled_axes(sizer: Sizer, value: Value) -> tuple[int, ...]:
    """An image's height and width, or else the longest axis."""
    shape = sizer.input_shapes[value]
    if len(shape) == 4:
        windows = (
            getattr(n.spec, "window", None) for n in sizer.model.graph.nodes if value in n.inputs
        )
        window = next(filter(None, windows), None)
        has_channels_last = window.channels_last if window else shape[2] != shape[3] <= shape[1]
        axes = (1, 2) if has_channels_last else (2, 3)
        if all(shape[axis] > 1 for axis in axes):
            return axes
    return (shape.index(max(shape)),) if shape else ()
