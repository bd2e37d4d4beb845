"""Threads that work ahead of a consumer, in order and in bounded memory.

One reader groups a source's items into jobs, and deals the jobs to teams of threads in turn. A
team's threads share each job item by item. The consumer takes the jobs as they were dealt.
"""

import os
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import cycle
from threading import Condition, Event, Thread, current_thread
from typing import Any, Self

from tensorplan.pipeline.topology import Team

_READER_PATIENCE_S = 1  # a source that blocks cannot be interrupted; its reader ends when it can


class Job:
    """Items that become one result. This one has a single item, which it maps."""

    def __init__(self, function: Callable[[Any], Any], items: list[Any]) -> None:
        self.function, self.items = function, items
        self.unclaimed = iter(range(len(items)))  # `next` on it is atomic
        self.unfinished = len(items)
        self.errors: dict[int, BaseException] = {}

    def work(self, index: int) -> None:
        self.items[index] = self.function(self.items[index])

    def result(self) -> Any:
        self.raise_first_error()
        return self.items[0]

    def raise_first_error(self) -> None:
        if self.errors:
            raise self.errors[min(self.errors)]


class Executor(Iterator[Any]):
    """An iterator over the jobs' results. A job that fails raises, and later ones may follow.

    Threads run only between a call of `next` and an error, the end, `close` or the loss of the last
    reference, so a caller that walks away from an error leaves none behind.
    """

    def __init__(
        self,
        source: Iterable[Any],
        plan: Callable[[list[Any], int], Job],
        teams: Sequence[Team],
        *,
        depth: int,
        size: int = 1,
        drop_remainder: bool = False,
        interrupt: Event | None = None,
    ) -> None:
        """`plan` makes a job of `size` items for a team. Each team holds up to `depth` jobs.

        A source that ends soon after `interrupt` is set is waited for, however long that takes.
        """
        self._crew = _WorkerPool(iter(source), plan, teams, depth, size, drop_remainder, interrupt)
        self._close = weakref.finalize(self, self._crew.close)

    def __next__(self) -> Any:
        job = self._crew.take()
        if job is None:
            self.close()
            raise StopIteration
        try:
            return job.result()
        except BaseException as error:
            self._crew.pause()
            if isinstance(error, StopIteration):  # which would pass for the end
                raise RuntimeError("the function raised StopIteration") from error
            raise

    def close(self) -> None:
        """Stops the threads, once the calls in progress have returned."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _WorkerPool:
    """The threads and all that they share. A thread holds no state, so another can take over."""

    def __init__(
        self,
        source: Iterator[Any],
        plan: Callable[[list[Any], int], Job],
        teams: Sequence[Team],
        depth: int,
        size: int,
        drop_remainder: bool,
        interrupt: Event | None,
    ) -> None:
        self._source: Iterator[Any] | None = source  # None once it has ended
        self._interrupt = interrupt
        self._plan, self._size, self._drop_remainder = plan, size, drop_remainder
        self._teams, self._capacity = teams, depth * len(teams)
        self._turns = cycle(range(len(teams)))
        self._items: list[Any] = []  # of the next job
        self._jobs: deque[Job] = deque()
        self._queues: list[deque[Job]] = [deque() for _ in teams]  # jobs with items to claim
        self._changed = Condition()
        self._shift: object = None  # threads end when this is no longer theirs
        self._reader: Thread | None = None
        self._workers: list[Thread] = []

    def take(self) -> Job | None:
        with self._changed:
            if not self._shift and (self._jobs or self._source is not None):
                self._start()
            self._changed.wait_for(
                lambda: not self._jobs[0].unfinished if self._jobs else self._source is None
            )
            self._changed.notify_all()
            return self._jobs.popleft() if self._jobs else None

    def pause(self) -> None:
        with self._changed:
            self._shift = None
            self._changed.notify_all()
        if self._interrupt:
            self._interrupt.set()
        # The garbage collector may call this from one of the threads themselves.
        if self._reader and current_thread() not in (self._reader, *self._workers):
            for worker in self._workers:
                worker.join()
            self._reader.join(None if self._interrupt else _READER_PATIENCE_S)

    def close(self) -> None:
        self.pause()
        source = self._source  # a generator may be slow to end, so it must outlive the lock
        with self._changed:
            self._source, self._items = None, []
            for jobs in (self._jobs, *self._queues):
                jobs.clear()
            self._changed.notify_all()
        del source

    def _start(self) -> None:
        shift = self._shift = object()
        self._workers = [
            _started(self._work, shift, team, queue)
            for team, queue in zip(self._teams, self._queues, strict=True)
            for _ in range(team.threads)
        ]
        self._reader = _started(self._read, shift, self._reader)

    def _read(self, shift: object, predecessor: Thread | None) -> None:
        if predecessor:
            predecessor.join()
        while self._waited(shift, lambda: len(self._jobs) < self._capacity):
            if (source := self._source) is None:
                return
            try:
                for item in source:
                    self._items.append(item)
                    if len(self._items) == self._size or self._shift is not shift:
                        break
                else:
                    self._deal(is_last=True)
            except BaseException as error:
                self._deal(is_last=True, error=error)
            if len(self._items) == self._size:
                self._deal()

    def _deal(self, *, is_last: bool = False, error: BaseException | None = None) -> None:
        with self._changed:
            items, self._items = self._items, []
            is_kept = error is not None or (items and not (is_last and self._drop_remainder))
            if is_kept and self._source is not None:
                turn = next(self._turns)
                job = self._plan(items, turn)
                if error is not None:
                    job.errors[len(items)] = error
                self._jobs.append(job)
                self._queues[turn].append(job)
            if is_last:
                self._source = None
            self._changed.notify_all()

    def _work(self, shift: object, team: Team, queue: deque[Job]) -> None:
        if team.cpus:
            with suppress(OSError):  # the process has lost these CPUs since
                os.sched_setaffinity(0, team.cpus)  # on Linux, 0 is the calling thread
        while self._waited(shift, lambda: bool(queue)):
            self._share(shift, queue)

    def _share(self, shift: object, queue: deque[Job]) -> None:
        """Works on a team's first job until its last item is claimed."""
        with self._changed:
            if not queue:
                return
            job, done = queue[0], 0
        while self._shift is shift and (index := next(job.unclaimed, None)) is not None:
            try:
                job.work(index)
            except BaseException as error:
                job.errors[index] = error
            done += 1
        with self._changed:
            if self._shift is shift and queue and queue[0] is job:
                queue.popleft()
            job.unfinished -= done
            if done and not job.unfinished:
                self._changed.notify_all()

    def _waited(self, shift: object, condition: Callable[[], bool]) -> bool:
        """Whether `condition` came true before the shift ended."""
        with self._changed:
            self._changed.wait_for(lambda: self._shift is not shift or condition())
            return self._shift is shift


def _started(target: Callable[..., None], *arguments: object) -> Thread:
    thread = Thread(target=target, args=arguments, name="tensorplan-pipeline", daemon=True)
    thread.start()
    return thread
