"""A tensor of the original model, as a strided view of a TFLite tensor.

Reshaping or transposing a view makes no node. An op that can work in any order of axes takes the
order that its operand is stored in, so a TRANSPOSE is written only where an op needs another.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import prod
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from tensorplan.ir import Array, DType, Fact, Value

Sizes: TypeAlias = tuple[int, ...]
Layout: TypeAlias = tuple[tuple[int, ...], ...]
"""For each axis of a TFLite tensor, the axes of the original that it holds. A batch of sequences
[N, C, L], stored as the images [N, 1, L, C], has the layout ((0,), (), (2,), (1,))."""

USUAL_RANK = 4  # the most that all kernels of TFLite Micro and Vela take
_T = TypeVar("_T")


class Run(NamedTuple):
    """Elements at equal distances in memory."""

    size: int
    stride: int


@dataclass(frozen=True, eq=False)
class Tensor:
    source: Value | Array  # a constant is an array of the tensor's own shape
    dtype: DType
    axes: tuple[tuple[Run, ...], ...]  # an axis that a reshape merged may be several runs
    layout: Layout  # the one that is nearest to how the source is stored

    @classmethod
    def stored(cls, source: Value | Array, dtype: DType, shape: Sizes, layout: Layout) -> Tensor:
        """The tensor of `shape` that `source` holds in `layout`."""
        order = [axis for group in layout for axis in group]
        if isinstance(source, np.ndarray):
            array = source.reshape([shape[axis] for axis in order])
            return cls.of(array.transpose(np.argsort(order).tolist()))
        return cls(source, dtype, _dense(shape, order), layout)

    @classmethod
    def of(cls, array: Array) -> Tensor:
        order = range(array.ndim)
        return cls(array, Fact.of_array(array).dtype, _dense(array.shape, order), in_order(order))

    @property
    def shape(self) -> Sizes:
        return tuple(prod(run.size for run in runs) for runs in self.axes)

    @property
    def rank(self) -> int:
        return len(self.axes)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def array(self) -> Array | None:
        return self.source if isinstance(self.source, np.ndarray) else None

    def stride(self, axis: int) -> int:
        """The longest step along an axis. 0 if it has one element."""
        return max((run.stride for run in self.axes[axis]), default=0)

    def transposed(self, order: Sequence[int]) -> Tensor:
        if self.array is not None:
            return Tensor.of(self.array.transpose(order))
        layout = tuple(tuple(map(order.index, group)) for group in self.layout)
        return replace(self, axes=tuple(self.axes[axis] for axis in order), layout=layout)

    def swapped(self) -> Tensor:
        """With the last two axes exchanged."""
        return self.transposed([*range(self.rank - 2), self.rank - 1, self.rank - 2])

    def viewed(self, shape: Sizes) -> Tensor | None:
        """Under another shape. None if that cuts across the runs, so that elements must move."""
        if self.array is not None:
            return Tensor.of(self.array.reshape(shape))
        if shape == self.shape:
            return self
        left, axes = list(coalesced(run for runs in self.axes for run in runs))[::-1], []
        for size in shape:
            runs, needed = [], size
            while needed > 1:
                run = left.pop()
                if needed % run.size and run.size % needed:
                    return None
                if (rest := run.size // needed) > 1:
                    left.append(Run(rest, run.stride))
                    run = Run(needed, run.stride * rest)
                runs.append(run)
                needed //= run.size
            axes.append(tuple(runs))
        view = replace(self, axes=tuple(axes))
        order = sorted(filter(view.stride, range(len(shape))), key=view.stride, reverse=True)
        for axis in (axis for axis, size in enumerate(shape) if size == 1):
            order.insert(order.index(axis - 1) + 1 if axis else 0, axis)
        return replace(view, layout=in_order(order))

    def unshuffled(self, axis: int) -> tuple[Tensor, Array | None]:
        """With an axis in the order of memory, and the old index of each element on it.

        The indices are None if they are in that order already.
        """
        runs = self.axes[axis]
        order = sorted(range(len(runs)), key=lambda at: -runs[at].stride)
        if order == sorted(order):
            return self, None
        indices = np.arange(self.shape[axis]).reshape([run.size for run in runs]).transpose(order)
        axes = (*self.axes[:axis], tuple(runs[at] for at in order), *self.axes[axis + 1 :])
        return replace(self, axes=axes), indices.ravel()

    def layout_for(self, roles: Sequence[Hashable]) -> Layout:
        """The own layout, in four axes if it can be. Axes share one only if their roles are equal.

        An axis whose role is None may share with any.
        """
        groups: list[tuple[int, ...]] = []
        for group in self.layout:
            groups += [group] if _can_share(group, roles) else in_order(group)
        return compacted(groups, roles)

    def layout_around(self, axes: Iterable[int]) -> Layout:
        """For an op that works along some axes, and treats the others alike."""
        own = set(axes)
        return self.layout_for(
            [a if a in own else "other" if size > 1 else None for a, size in enumerate(self.shape)]
        )

    def layout_ending_in(self, axis: int) -> Layout:
        """For an op that works along the last axis."""
        groups = [
            others
            for group in self.layout
            if (others := tuple(a for a in group if a != axis)) or not group
        ]
        return compacted([*(groups or [()]), (axis,)], [a == axis for a in range(self.rank)])


def in_order(order: Iterable[int]) -> Layout:
    return tuple((axis,) for axis in order)


def shape_in(layout: Layout, shape: Sizes) -> Sizes:
    return tuple(prod(shape[axis] for axis in group) for group in layout)


def place_in(layout: Layout, axis: int) -> int:
    return next(at for at, group in enumerate(layout) if axis in group)


def spread(layout: Layout, by_axis: Mapping[int, _T], defaults: Sequence[_T]) -> list[_T]:
    """An op's settings for each stored axis, from those for some axes of the original."""
    placed = {place_in(layout, axis): setting for axis, setting in by_axis.items()}
    return [placed.get(at, default) for at, default in enumerate(defaults)]


def resized(shape: Sizes, by_axis: Mapping[int, int]) -> Sizes:
    return tuple(by_axis.get(axis, size) for axis, size in enumerate(shape))


def compacted(
    groups: Sequence[tuple[int, ...]], roles: Sequence[Hashable], rank: int = USUAL_RANK
) -> Layout:
    """Merges neighbours until `rank` axes are left. Those without a role go first."""
    layout = list(groups) or [()]
    while len(layout) > rank:
        pairs = [
            (at, a, b) for at, (a, b) in enumerate(pairwise(layout)) if _can_share(a + b, roles)
        ]
        if not pairs:
            break
        at, a, b = min(pairs, key=lambda pair: all(_roles_of(group, roles) for group in pair[1:]))
        layout[at : at + 2] = [a + b]
    return tuple(layout)


def coalesced(runs: Iterable[Run]) -> tuple[Run, ...]:
    """With each run that continues the one before it joined to that."""
    joined: list[Run] = []
    for run in runs:
        if joined and joined[-1].stride == run.size * run.stride:
            joined[-1] = Run(joined[-1].size * run.size, run.stride)
        else:
            joined.append(run)
    return tuple(joined)


def _roles_of(group: tuple[int, ...], roles: Sequence[Hashable]) -> set[Hashable]:
    return {roles[axis] for axis in group} - {None}


def _can_share(group: tuple[int, ...], roles: Sequence[Hashable]) -> bool:
    return len(_roles_of(group, roles)) <= 1


def _dense(shape: Sizes, order: Sequence[int]) -> tuple[tuple[Run, ...], ...]:
    strides = {axis: prod(shape[a] for a in order[at + 1 :]) for at, axis in enumerate(order)}
    return tuple((Run(size, strides[a]),) if size != 1 else () for a, size in enumerate(shape))
