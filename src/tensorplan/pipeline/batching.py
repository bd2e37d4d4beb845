"""Map-and-batch: workers write each result straight into its place in the batch."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import count
from operator import index as as_integer
from threading import Lock
from typing import Any

import numpy as np

from tensorplan.ir import Array
from tensorplan.kernels.buffers import Ring
from tensorplan.ops.datasets import AUTOTUNE
from tensorplan.pipeline import topology
from tensorplan.pipeline.executor import Executor, Job

_LEAST_RING_BYTES = 128 << 10  # smaller arrays do not get pages of their own from `malloc`


def map_and_batch(
    iterable: Iterable[Any],
    fn: Callable[[Any], Any],
    batch_size: int,
    *,
    num_parallel_calls: int | None = None,
    drop_remainder: bool = False,
    numa_nodes: Iterable[Iterable[int]] | None = None,
) -> Executor:
    """An iterator over batches of `fn(item)`, in order. It has `close`, and works in a `with`.

    `fn` returns an array or a scalar, or tuples and dicts of them, and runs on
    `num_parallel_calls` threads: by default, one a CPU. Each batch is made by threads that are
    pinned to one NUMA node. `numa_nodes` lists each node's CPUs, in place of the machine's own.
    """
    threads = None if num_parallel_calls == AUTOTUNE else num_parallel_calls
    for name, number in (("batch_size", batch_size), ("num_parallel_calls", threads)):
        if number is not None and as_integer(number) < 1:
            raise ValueError(f"{name} must be 1 or more, not {number}")
    teams = topology.teams(threads, topology.numa_nodes() if numa_nodes is None else numa_nodes)
    size = as_integer(batch_size)
    depth = 1 + max(-(-team.threads // size) for team in teams)  # to keep every thread busy
    rings = [defaultdict[int, Ring](lambda: Ring(depth + 1)) for _ in teams]

    def plan(group: list[Any], team: int) -> Job:
        return _Batch(fn, group, rings[team])

    return Executor(iterable, plan, teams, depth=depth, size=size, drop_remainder=drop_remainder)


class _Batch(Job):
    def __init__(
        self, function: Callable[[Any], Any], items: list[Any], rings: Mapping[int, Ring]
    ) -> None:
        super().__init__(function, items)
        self._rings = rings  # of the team, for each array of an element
        self._shapes: list[Any] = [None] * len(items)
        self._allocating = Lock()
        self._columns: Any = None
        self._column_shapes: Any = None

    def work(self, index: int) -> None:
        item, self.items[index] = self.items[index], None
        element = _map_leaves(_as_array, self.function(item))
        shapes = self._shapes[index] = _map_leaves(lambda array: list(array.shape), element)
        with self._allocating:
            if self._columns is None:
                rings, rows = map(self._rings.__getitem__, count()), len(self.items)
                self._columns = _map_leaves(lambda like: _Column(rows, like, next(rings)), element)
                self._column_shapes = shapes
        if shapes == self._column_shapes:
            _map_leaves(lambda column, array: column.put(index, array), self._columns, element)

    def result(self) -> Any:
        """Any worker may have been first, so shapes are judged only now, against element 0's."""
        for index, shapes in enumerate(self._shapes[: min(self.errors, default=None)]):
            if shapes != self._shapes[0]:
                raise ValueError(
                    f"cannot batch elements of different shapes: element 0 of the batch has "
                    f"{self._shapes[0]} and element {index} has {shapes}"
                )
        self.raise_first_error()
        return _map_leaves(_Column.finished, self._columns)


class _Column:
    """One array of a batch. Its pages are first touched by the workers that fill it."""

    def __init__(self, rows: int, like: Array, ring: Ring) -> None:
        memory = ring if rows * like.nbytes >= _LEAST_RING_BYTES else np
        self._array = memory.empty((rows, *like.shape), like.dtype)
        self._misfits: dict[int, Array] = {}  # of another dtype, as 0.5 is after 0

    def put(self, row: int, array: Array) -> None:
        if array.dtype == self._array.dtype:
            self._array[row, ...] = array
        else:
            self._misfits[row] = array

    def finished(self) -> Array:
        if not self._misfits:
            return self._array
        rows = range(len(self._array))
        return np.stack([self._misfits.get(row, self._array[row, ...]) for row in rows])


def _as_array(leaf: object) -> Array:
    return np.asarray(leaf, object if isinstance(leaf, str | bytes) else None)


def _map_leaves(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Applies a function to what lies in the same place in trees of tuples and dicts."""
    if isinstance(tree, tuple):
        branches = [_map_leaves(function, *each) for each in zip(tree, *others, strict=True)]
        return getattr(tree, "_make", tuple)(branches)
    if isinstance(tree, Mapping):
        return {key: _map_leaves(function, tree[key], *(o[key] for o in others)) for key in tree}
    return function(tree, *others)
