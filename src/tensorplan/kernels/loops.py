"""GatherNd's loops, compiled once for all dtypes, ranks and layouts.

Lookups go in blocks. One loop turns a block's indices into checked byte offsets, and vectorizes.
Another copies from those offsets, and does so little else that many cache misses overlap. Each is
inlined several times, with a common depth or width as a constant.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit, types

from tensorplan.jit import cached_njit
from tensorplan.kernels.layout import HEADER_NUMBERS
from tensorplan.kernels.memory import ADDRESS, copy, offset_by, prefetch, read, stack_array

_Function = TypeVar("_Function", bound=Callable[..., Any])

_BLOCK = 512  # offsets, which stay in the first cache
_AHEAD_BYTES = 4096  # how far prefetching runs before copying
_HEADER_BYTES, _AXIS_BYTES = 8 * HEADER_NUMBERS, 16


def _inlined(function: _Function) -> _Function:
    return cast(_Function, njit(function, inline="always"))


def compiled(function: _Function) -> _Function:
    return cast(_Function, njit(function, error_model="numpy", no_cpython_wrapper=True))


def exported(function: _Function, *parameters: Any) -> _Function:
    """The compiled function itself: Numba's dispatcher would take longer than a small gather."""
    return cast(_Function, cached_njit(function).compile(types.boolean(*parameters)))


@compiled
def _number(address: Any, position: int) -> Any:
    return read(np.int64, address, position)


@_inlined
def _locate_at(
    depth: int, kind: Any, rows: Any, count: int, axes: Any, wraps: int, to: Any
) -> bool:
    signs = 0  # negative once an index is below 0 or above the last
    for row in range(count):
        offset = 0
        for axis in range(depth):
            size, stride = _number(axes, 2 * axis), _number(axes, 2 * axis + 1)
            index = read(kind, rows, row * depth + axis)
            index += (index >> 63) & (size * wraps)
            signs |= index | (size - 1 - index)
            offset += index * stride
        to[row] = offset
    return signs >= 0


@compiled
def _locate(depth: int, kind: Any, rows: Any, count: int, axes: Any, wraps: int, to: Any) -> bool:
    """Writes each row's offset, and returns whether all its indices are in range."""
    if depth == 1:
        return _locate_at(1, kind, rows, count, axes, wraps, to)
    if depth == 2:
        return _locate_at(2, kind, rows, count, axes, wraps, to)
    if depth == 3:
        return _locate_at(3, kind, rows, count, axes, wraps, to)
    if depth == 4:
        return _locate_at(4, kind, rows, count, axes, wraps, to)
    return _locate_at(depth, kind, rows, count, axes, wraps, to)


@compiled
def _offset(position: int, axes: Any, rank: int) -> int:
    """Where a position along some axes lies, if they are counted through in row-major order."""
    offset = 0
    for axis in range(rank - 1, 0, -1):
        position, index = divmod(position, _number(axes, 2 * axis))
        offset += index * _number(axes, 2 * axis + 1)
    return offset + (position * _number(axes, 1) if rank else 0)


@compiled
def _add_batches(offsets: Any, start: int, count: int, each: int, axes: Any, rank: int) -> None:
    """Moves each offset into its batch. There are `each` lookups in one."""
    batch, done = start // each, 0
    while done < count:
        offset, end = _offset(batch, axes, rank), min((batch + 1) * each - start, count)
        for position in range(done, end):
            offsets[position] += offset
        batch, done = batch + 1, end


@_inlined
def _move_words(width: int, source: Any, offsets: Any, count: int, target: Any) -> None:
    for position in range(count):
        copy(offset_by(target, position * width), offset_by(source, offsets[position]), width)


@_inlined
def _move_rows(word: int, width: int, source: Any, offsets: Any, count: int, target: Any) -> None:
    """A row's last word may overlap the one before. Hardware cannot guess the next row."""
    ahead, last = min(max(_AHEAD_BYTES // width, 1), 16), width - word
    for position in range(count):
        to, row = offset_by(target, position * width), offset_by(source, offsets[position])
        coming = offset_by(source, offsets[min(position + ahead, count - 1)])
        start = 0
        while start < last:
            prefetch(offset_by(coming, start))
            prefetch(offset_by(to, start + _AHEAD_BYTES))
            copy(offset_by(to, start), offset_by(row, start), word)
            start += word
        prefetch(offset_by(coming, width - 1))
        copy(offset_by(to, last), offset_by(row, last), word)


@compiled
def _move(width: int, source: Any, offsets: Any, count: int, target: Any) -> None:
    """Copies `width` bytes from each offset, and lays them end to end."""
    if width == 4:
        _move_words(4, source, offsets, count, target)
    elif width == 8:
        _move_words(8, source, offsets, count, target)
    elif width == 2:
        _move_words(2, source, offsets, count, target)
    elif width == 1:
        _move_words(1, source, offsets, count, target)
    elif width >= 64:
        _move_rows(64, width, source, offsets, count, target)
    elif width >= 16:
        _move_rows(16, width, source, offsets, count, target)
    elif width >= 4:
        _move_rows(4, width, source, offsets, count, target)
    else:
        _move_words(width, source, offsets, count, target)


@compiled
def _move_scattered(layout: Any, axes: Any, table: Any, offsets: Any, count: int, to: Any) -> None:
    """Copies slices that are not contiguous: the same runs, from each offset."""
    run_bytes, runs, rank = _number(layout, 1), _number(layout, 2), _number(layout, 5)
    run_offsets = stack_array(_BLOCK)
    for first in range(0, runs, _BLOCK):
        some = min(_BLOCK, runs - first)
        for run in range(some):
            run_offsets[run] = _offset(first + run, axes, rank)
        for position in range(count):
            target = offset_by(to, (position * runs + first) * run_bytes)
            _move(run_bytes, offset_by(table, offsets[position]), run_offsets, some, target)


@compiled
def gather_between(first: int, last: int, arrays: Any, index_bytes: int, per_batch: int) -> bool:
    table, indices, result, layout = arrays
    wraps, run_bytes, runs = _number(layout, 0), _number(layout, 1), _number(layout, 2)
    depth, batch_rank = _number(layout, 3), _number(layout, 4)
    indexed_axes = offset_by(layout, _HEADER_BYTES)
    batch_axes = offset_by(indexed_axes, depth * _AXIS_BYTES)
    run_axes = offset_by(batch_axes, batch_rank * _AXIS_BYTES)
    offsets = stack_array(_BLOCK)
    for start in range(first, last, _BLOCK):
        count, rows = min(_BLOCK, last - start), offset_by(indices, start * depth * index_bytes)
        if index_bytes == 4:
            is_in_range = _locate(depth, np.int32, rows, count, indexed_axes, wraps, offsets)
        else:
            is_in_range = _locate(depth, np.int64, rows, count, indexed_axes, wraps, offsets)
        if not is_in_range:
            return False
        if batch_rank:
            _add_batches(offsets, start, count, per_batch, batch_axes, batch_rank)
        target = offset_by(result, start * runs * run_bytes)
        if runs == 1:
            _move(run_bytes, table, offsets, count, target)
        else:
            _move_scattered(layout, run_axes, table, offsets, count, target)
    return True


def _gather_all(
    table: Any, indices: Any, result: Any, layout: Any, index_bytes: int, per_batch: int, count: int
) -> bool:
    return gather_between(0, count, (table, indices, result, layout), index_bytes, per_batch)


PARAMETERS = *[ADDRESS] * 4, *[types.int64] * 3
gather_all = exported(_gather_all, *PARAMETERS)
