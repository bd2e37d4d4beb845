"""A map on threads. Each takes a run of elements, and writes its results into their final place.

Threads trade the GIL at every NumPy call, so a few long calls beat one for each element.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from threading import Event, Lock
from typing import NamedTuple

from tensorplan.kernels.buffers import Ring
from tensorplan.pipeline.executor import Executor, Job
from tensorplan.pipeline.functions import Block, Function, rows_of, split
from tensorplan.pipeline.operations import ElementError
from tensorplan.pipeline.topology import Team

_RUN_BYTES = 4 << 20  # of the largest tensor in one call


class Mapped(NamedTuple):
    runs: list[Block]
    results: Block | None  # None if an element failed, or if the results differ in shape


def mapped_on(
    teams: Sequence[Team],
    blocks: Iterable[Block],
    function: Function,
    batch_size: int | None,
    interrupt: Event,
) -> Executor:
    """Gives a `Mapped` for each batch, or without a `batch_size` for each run."""
    threads = max(team.threads for team in teams)
    depth = 1 + -(-threads // (batch_size or 1))  # to keep every thread busy
    rings = [defaultdict[int, Ring](lambda: Ring(depth + 2)) for _ in teams]

    def plan(groups: list[list[Block]], team: int) -> Job:
        return _Group(function, groups[0] if groups else [], rings[team])

    groups = _groups(blocks, function, batch_size, threads)
    return Executor(groups, plan, teams, depth=depth, interrupt=interrupt)


def _groups(
    blocks: Iterable[Block], function: Function, batch_size: int | None, threads: int
) -> Iterator[list[Block]]:
    """The runs of each batch: at least one for each thread, where there are the elements."""
    group, held = list[Block](), 0
    for block in blocks:
        share = -(-(batch_size or len(block[0])) // threads)
        rows = min(function.rows_within(block, _RUN_BYTES), share)
        if batch_size is None:
            yield from ([run] for run in split(block, rows))
            continue
        while taken := min(len(block[0]), batch_size - held):
            group += split(rows_of(block, 0, taken), rows)
            block, held = rows_of(block, taken), held + taken
            if held == batch_size:
                yield group
                group, held = [], 0
    if group:
        yield group


class _Group(Job):
    """Runs whose results lie one after another in the same arrays."""

    def __init__(self, function: Function, runs: list[Block], rings: Mapping[int, Ring]) -> None:
        super().__init__(function, runs)
        self._mapping, self._rings = function, rings
        self._starts = [0, *accumulate(len(run[0]) for run in runs)]
        self._allocating, self._has_failed = Lock(), False
        self._results: Block | None = None

    def work(self, index: int) -> None:
        try:
            if results := self._allocated():
                rows = rows_of(results, *self._starts[index : index + 2])
                self._mapping.write(self.items[index], rows)
        except ElementError:
            self._has_failed = True

    def _allocated(self) -> Block | None:
        """As late as can be, when the ring is likeliest to have memory that was used before."""
        with self._allocating:
            if self._results is None and not self._has_failed:
                layout, *others = set(map(self._mapping.layout, self.items))
                self._has_failed = layout is None or bool(others)
                self._results = tuple(
                    self._rings[at].empty((self._starts[-1], *shape), dtype)
                    for at, (dtype, shape) in enumerate(layout or ())
                )
            return None if self._has_failed else self._results

    def result(self) -> Mapped:
        self.raise_first_error()
        return Mapped(self.items, None if self._has_failed else self._results)
