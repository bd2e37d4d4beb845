"""The requests that a service will meet, and its times under several callers at once."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from math import prod
from statistics import fmean
from time import perf_counter_ns
from typing import NamedTuple

import numpy as np

from tensorplan.engines.base import Executable, Tensors
from tensorplan.evaluation.arrays import shapes_of

_FEWEST_REQUESTS, _MOST_REQUESTS = 3, 9


class Traffic(NamedTuple):
    requests: Sequence[Tensors]  # each is as likely as another
    clients: int | None = None  # that call at the same time, each as soon as it has its answer
    is_for_tail: bool = False  # the 99th percentile counts, and not the throughput


class LoadTest(NamedTuple):
    """What callers met."""

    requests: int
    requests_per_s: float
    median_ms: float
    p99_ms: float


def size_of(feeds: Tensors) -> int:
    return sum(map(prod, shapes_of(feeds).values()))


def typical(samples: Sequence[Tensors]) -> Tensors:
    """The first of those that are nearest to the mean size."""
    mean = fmean(map(size_of, samples))
    return min(samples, key=lambda feeds: abs(size_of(feeds) - mean))


def mix_of(requests: Sequence[Tensors], affordable_size: float) -> list[Tensors]:
    """A few that stand for all: sorted by size, each is the typical one of an equal share."""
    if len({repr(shapes_of(feeds)) for feeds in requests}) == 1:
        return [requests[0]]
    ordered = sorted(requests, key=size_of)
    affordable = int(affordable_size / max(fmean(map(size_of, ordered)), 1))
    shares = min(max(affordable, _FEWEST_REQUESTS), _MOST_REQUESTS, len(ordered))
    return [
        typical([ordered[at] for at in part])
        for part in np.array_split(range(len(ordered)), shares)
    ]


def under_load(run: Executable, traffic: Traffic, seconds: float) -> LoadTest:
    """Each client goes through the requests at least once, and on until the time is up."""
    requests, clients, start_ns = traffic.requests, traffic.clients or 1, perf_counter_ns()

    def call(client: int) -> list[int]:
        times: list[int] = []
        for turn in count(client):
            before_ns = perf_counter_ns()
            if times and not len(times) % len(requests) and before_ns - start_ns > seconds * 1e9:
                break
            run(requests[turn % len(requests)])
            times.append(perf_counter_ns() - before_ns)
        return times

    with ThreadPoolExecutor(clients) as pool:
        times = np.concatenate(list(pool.map(call, range(clients))))
    rate = len(times) / (perf_counter_ns() - start_ns) * 1e9
    median_ns, p99_ns = np.percentile(times, [50, 99]).tolist()
    return LoadTest(len(times), rate, median_ns / 1e6, p99_ns / 1e6)
