"""One GatherNd on several threads, which meet on a board of int64.

Each thread takes its own part first, so that repeated calls find their data in its cache, and then
any part that is left. A helper stays for a while after a job, as waking takes longer than most.
"""

from typing import Any

from numba import types

from tensorplan.kernels.loops import PARAMETERS, compiled, exported, gather_between
from tensorplan.kernels.memory import (
    ADDRESS,
    address_at,
    compare_exchange,
    fetch_add,
    load_acquire,
    store_release,
)

# What different threads write is on different cache lines.
AWAKE, _OWNER, _ROUND, _JOB, _DONE, _FAULTS, _CLAIMS, _SPACING = 0, 16, 32, 33, 48, 49, 64, 16
_PATIENCE = 400_000  # looks at the board, which take about a tenth of a millisecond


def board_size(threads: int) -> int:
    return _CLAIMS + threads * _SPACING


@compiled
def _take_parts(board: Any, round_: int, thread: int, threads: int) -> None:
    for turn in range(thread, thread + threads):
        part = turn % threads
        if compare_exchange(board, _CLAIMS + part * _SPACING, round_ - 1, round_):
            table, indices = address_at(board, _JOB), address_at(board, _JOB + 1)
            arrays = table, indices, address_at(board, _JOB + 2), address_at(board, _JOB + 3)
            index_bytes, per_batch = load_acquire(board, _JOB + 4), load_acquire(board, _JOB + 5)
            count = load_acquire(board, _JOB + 6)
            first, last = count * part // threads, count * (part + 1) // threads
            if not gather_between(first, last, arrays, index_bytes, per_batch):
                store_release(board, _FAULTS, 1)
            fetch_add(board, _DONE, 1)


def _help(board: Any, thread: int, threads: int) -> bool:
    seen, looks = 0, 0
    while looks < _PATIENCE:
        looks += 1
        round_ = load_acquire(board, _ROUND)
        if round_ != seen:
            _take_parts(board, round_, thread, threads)
            seen, looks = round_, 0
    fetch_add(board, AWAKE, -1)
    return True


def _gather_shared(
    table: Any,
    indices: Any,
    result: Any,
    layout: Any,
    index_bytes: int,
    per_batch: int,
    count: int,
    board: Any,
    threads: int,
) -> bool:
    """A caller that finds the board in use works alone."""
    if not compare_exchange(board, _OWNER, 0, 1):
        return gather_between(0, count, (table, indices, result, layout), index_bytes, per_batch)
    store_release(board, _JOB, table)
    store_release(board, _JOB + 1, indices)
    store_release(board, _JOB + 2, result)
    store_release(board, _JOB + 3, layout)
    store_release(board, _JOB + 4, index_bytes)
    store_release(board, _JOB + 5, per_batch)
    store_release(board, _JOB + 6, count)
    store_release(board, _FAULTS, 0)
    round_ = fetch_add(board, _ROUND, 1) + 1
    _take_parts(board, round_, 0, threads)
    while load_acquire(board, _DONE) < round_ * threads:
        pass
    is_in_range: bool = load_acquire(board, _FAULTS) == 0
    store_release(board, _OWNER, 0)
    return is_in_range


help_gather = exported(_help, ADDRESS, types.int64, types.int64)
gather_shared = exported(_gather_shared, *PARAMETERS, ADDRESS, types.int64)
