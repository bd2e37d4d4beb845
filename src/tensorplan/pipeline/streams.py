"""The stages, as generators of blocks. Each takes what is upstream of it first."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, count
from threading import Event
from typing import NamedTuple, TypeAlias

import numpy as np

from tensorplan.ir import Arrays, DType, Node
from tensorplan.pipeline import topology
from tensorplan.pipeline.executor import Executor, Job
from tensorplan.pipeline.functions import Block, Function, rows_of
from tensorplan.pipeline.mapping import mapped_on
from tensorplan.pipeline.operations import ElementError
from tensorplan.pipeline.topology import Team

Blocks: TypeAlias = Generator[Block, None, None]
Stream: TypeAlias = Callable[["Upstream"], Blocks]

_COUNTED_ROWS = 16_384
_THREAD_BYTES = 512 << 10  # the work on one run of elements that pays for handing it to a thread
_LEAST_ROW_BYTES = 16 << 10  # an op that takes smaller elements one by one never lets go of the GIL


class _InterruptedError(Exception):
    """The stage that was reading has been closed."""


class Upstream(NamedTuple):
    stages: Sequence[Stream]
    interrupts: tuple[Event, ...] = ()  # of later stages, whose threads read these

    def blocks(self) -> closing[Blocks]:
        """One pass. Leaving the `with` stops every thread that it has started."""
        return closing(self._blocks())

    def _blocks(self) -> Blocks:
        with closing(self.stages[-1](self._replace(stages=self.stages[:-1]))) as blocks:
            for block in blocks:
                if any(map(Event.is_set, self.interrupts)):
                    raise _InterruptedError  # a filter may never let an element through
                yield block

    def until(self, interrupt: Event) -> Upstream:
        return self._replace(interrupts=(*self.interrupts, interrupt))


class Batching(NamedTuple):
    stage: Node
    size: int
    drop_remainder: bool


def counted(_: Upstream, numbers: range, dtype: DType) -> Blocks:
    while part := numbers[:_COUNTED_ROWS]:
        yield ((part.start + np.arange(len(part)) * numbers.step).astype(dtype.numpy, copy=False),)
        numbers = numbers[_COUNTED_ROWS:]


def sliced(_: Upstream, tensors: Arrays) -> Blocks:
    if len(tensors[0]):
        yield tuple(tensors)


def taken(upstream: Upstream, left: int) -> Blocks:
    with upstream.blocks() as blocks:
        while left and (block := next(blocks, None)):
            yield (block := rows_of(block, 0, left))
            left -= len(block[0])


def skipped(upstream: Upstream, left: int) -> Blocks:
    with upstream.blocks() as blocks:
        for block in blocks:
            if left < len(block[0]):
                yield rows_of(block, left)
            left = max(left - len(block[0]), 0)


def repeated(upstream: Upstream, times: int) -> Blocks:
    for _ in count() if times < 0 else range(times):
        with upstream.blocks() as blocks:
            if not (first := next(blocks, None)):
                return
            yield first
            yield from blocks


def cached(upstream: Upstream, passes: list[list[Block]]) -> Blocks:
    """`passes` gets the first that comes to its end."""
    if passes:
        yield from passes[0]
        return
    kept = []
    with upstream.blocks() as blocks:
        for block in blocks:
            kept.append(tuple(np.broadcast_to(x, x.shape) for x in block))  # read-only
            yield kept[-1]
    passes.append(kept)


def prefetched(upstream: Upstream, depth: int) -> Blocks:
    def plan(blocks: list[Block], _: int) -> Job:
        return Job(tuple, blocks)

    interrupt = Event()
    with (
        upstream.until(interrupt).blocks() as blocks,
        Executor(blocks, plan, [Team(1)], depth=depth, interrupt=interrupt) as ahead,
    ):
        yield from ahead


def filtered(upstream: Upstream, predicate: Function) -> Blocks:
    with upstream.blocks() as blocks:
        for block, (is_kept,) in predicate.over(blocks):
            if is_kept.all():
                yield block
            elif is_kept.any():
                yield tuple(component[is_kept] for component in block)


def batched(upstream: Upstream, batching: Batching) -> Blocks:
    with upstream.blocks() as blocks:
        yield from _grouped(blocks, batching)


def _grouped(blocks: Iterable[Block], batching: Batching) -> Iterator[Block]:
    """Batches that lie within one block are not copied."""
    size, pending, held = batching.size, list[Block](), 0
    for block in blocks:
        if pending:
            pending.append(rows_of(block, 0, size - held))
            block, held = rows_of(block, size - held), held + len(pending[-1][0])
            if held < size:
                continue
            yield _joined(pending, batching.stage)
        whole, held = divmod(len(block[0]), size)
        if whole:
            yield tuple(x[: whole * size].reshape(whole, size, *x.shape[1:]) for x in block)
        pending = [rows_of(block, whole * size)] if held else []
    if pending and not batching.drop_remainder:
        yield _joined(pending, batching.stage)


def _joined(blocks: Sequence[Block], stage: Node) -> Block:
    shapes = list(dict.fromkeys(str([list(x.shape[1:]) for x in block]) for block in blocks))
    if shapes[1:]:
        raise ElementError(
            f"{stage}: cannot batch elements of different shapes: {shapes[0]} and {shapes[1]}"
        )
    return tuple(np.concatenate(parts)[None] for parts in zip(*blocks, strict=True))


def mapped(
    upstream: Upstream, function: Function, threads: int | None, batching: Batching | None = None
) -> Blocks:
    """Small elements are mapped a block at a time, and large ones in runs on `threads`."""

    def in_turn(blocks: Iterable[Block]) -> Iterator[Block]:
        results = (result for _, result in function.over(blocks))
        return _grouped(results, batching) if batching else results

    interrupt, size = Event(), batching.size if batching else None
    with upstream.until(interrupt).blocks() as later:
        if not (first := next(later, None)):
            return
        blocks, is_large = chain([first], later), _pays_for_threads(function, first, size)
        del first
        if threads == 0 or not is_large:
            yield from in_turn(blocks)
            return
        teams = topology.teams(threads, topology.numa_nodes())
        with mapped_on(teams, blocks, function, size, interrupt) as executor:
            for runs, results in executor:
                if results is None:  # this way finds the element that is at fault
                    yield from in_turn(runs)
                elif not batching:
                    yield results
                elif len(results[0]) == size or not batching.drop_remainder:
                    yield tuple(component[None] for component in results)


def _pays_for_threads(function: Function, block: Block, batch_size: int | None) -> bool:
    row_bytes, rows = function.row_bytes(block), len(block[0])
    return (
        row_bytes >= _LEAST_ROW_BYTES and row_bytes * min(rows, batch_size or rows) >= _THREAD_BYTES
    )
