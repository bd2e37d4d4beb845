"""Buffers with lifetimes, and simple ways to give them offsets."""

from bisect import bisect_left, insort
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from heapq import heappop, heappush
from typing import Self

import numpy as np

from tensorplan.errors import LimitError
from tensorplan.ir import Array

UNPLACED = -1
MAX_CONFLICTS = 20_000_000  # pairs of buffers that are alive together, for `first_fit`
_MAX_TOTAL_BYTES = 2**61


@dataclass(frozen=True, eq=False)
class Buffers:
    """Buffer `i` takes `size[i]` bytes from step `first[i]` to step `last[i]`, both included."""

    first: Array
    last: Array
    size: Array

    @classmethod
    def of(cls, buffers: Iterable[tuple[int, int, int]]) -> Self:
        """From each buffer's first step, last step and size."""
        rows = list(buffers)
        if sum(size for *_, size in rows) > _MAX_TOTAL_BYTES:
            raise LimitError("the tensors are too large to plan: they take over 2^61 bytes")
        return cls(*np.array(rows, np.int64).reshape(-1, 3).T.copy())

    def __len__(self) -> int:
        return len(self.size)

    def __getitem__(self, chosen: Array) -> "Buffers":
        return Buffers(self.first[chosen], self.last[chosen], self.size[chosen])

    def height(self, offsets: Array) -> int:
        return int((offsets + self.size).max(initial=0))

    @cached_property
    def sections(self) -> tuple[Array, Array]:
        """Each buffer's range among the steps at which most is alive: its start and its stop."""
        births = np.unique(self.first)
        peaks = np.unique(births[np.searchsorted(births, self.last, "right") - 1])
        return np.searchsorted(peaks, self.first), np.searchsorted(peaks, self.last, "right")

    @cached_property
    def lower_bound(self) -> int:
        """The most bytes that are alive at once."""
        return int(alive(*self.sections, self.size).max(initial=0))

    @cached_property
    def conflict_count(self) -> int:
        ended = np.searchsorted(np.sort(self.last), self.first)
        return len(self) * (len(self) - 1) // 2 - int(ended.sum())

    @cached_property
    def conflicts(self) -> list[Array]:
        """For each buffer, the others that are alive with it."""
        if self.conflict_count > MAX_CONFLICTS:
            raise LimitError(f"more than {MAX_CONFLICTS:,} pairs of tensors are alive together")
        by_birth = np.argsort(self.first, kind="stable").astype(np.int32)
        ends = np.searchsorted(self.first[by_birth], self.last[by_birth], "right")
        counts = ends - np.arange(1, len(self) + 1)
        older = np.repeat(by_birth, counts)
        younger = by_birth[np.arange(len(older)) + np.repeat(ends - counts.cumsum(), counts)]
        owners, others = np.concatenate([older, younger]), np.concatenate([younger, older])
        stops = np.bincount(owners, minlength=len(self)).cumsum()
        return np.split(others[np.argsort(owners)], stops[:-1])


def alive(start: Array, stop: Array, size: Array) -> Array:
    """The bytes alive at each step, for buffers that live from `start` up to `stop`."""
    changes = np.zeros(stop.max(initial=0) + 1, np.int64)
    np.add.at(changes, start, size)
    np.subtract.at(changes, stop, size)
    return changes.cumsum()[:-1]


def first_fit(buffers: Buffers, order: Array, fixed: Array | None = None) -> Array:
    """Gives each buffer of `order` in turn the lowest offset that is free all its life."""
    offsets = np.full(len(buffers), UNPLACED) if fixed is None else fixed.copy()
    conflicts, sizes = buffers.conflicts, buffers.size
    ends = np.where(offsets == UNPLACED, UNPLACED, offsets + sizes)
    for buffer, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        others = conflicts[buffer]
        offset = lowest_gap(zip(offsets[others].tolist(), ends[others].tolist(), strict=True), size)
        offsets[buffer], ends[buffer] = offset, offset + size
    return offsets


def lowest_gap(taken: Iterable[tuple[int, int]], size: int) -> int:
    """Where `size` bytes first fit among some spans, which may overlap."""
    offset = 0
    for start, end in sorted(taken):
        if start - offset >= size:
            break
        if end > offset:
            offset = end
    return offset


def best_fit_in_time(buffers: Buffers) -> Array:
    """Allocates as a heap would while the model runs. Many conflicts do not slow it."""
    heap, offsets = _Heap(), np.zeros(len(buffers), np.int64)
    order = np.lexsort((-buffers.size, -buffers.last, buffers.first))
    rows = np.stack([order, buffers.first[order], buffers.last[order], buffers.size[order]], 1)
    held: list[tuple[int, int, int]] = []
    for buffer, first, last, size in rows[buffers.size[order] > 0].tolist():
        while held and held[0][0] < first:
            heap.free(*heappop(held)[1:])
        offsets[buffer] = offset = heap.take(size)
        heappush(held, (last, offset, offset + size))
    return offsets


class _Heap:
    """Gaps are kept by size, and by both their ends so that neighbours merge."""

    def __init__(self) -> None:
        self._top = 0
        self._by_size: list[tuple[int, int]] = []
        self._ends: dict[int, int] = {}
        self._starts: dict[int, int] = {}

    def take(self, size: int) -> int:
        at = bisect_left(self._by_size, (size, 0))
        if at == len(self._by_size):
            self._top += size
            return self._top - size
        room, start = self._by_size[at]
        self._forget(start, start + room)
        if room > size:
            self.free(start + size, start + room)
        return start

    def free(self, start: int, end: int) -> None:
        if start in self._starts:
            start = self._forget(self._starts[start], start)[0]
        if end in self._ends:
            end = self._forget(end, self._ends[end])[1]
        if end == self._top:
            self._top = start
        else:
            insort(self._by_size, (end - start, start))
            self._ends[start], self._starts[end] = end, start

    def _forget(self, start: int, end: int) -> tuple[int, int]:
        del self._by_size[bisect_left(self._by_size, (end - start, start))]
        del self._ends[start], self._starts[end]
        return start, end
