"""The fewest replicas of a server that keep a load's limits on latency."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil, inf
from typing import NamedTuple

from tensorplan.cost.largest import largest_that_fits
from tensorplan.generation.engine import Time, Workload
from tensorplan.generation.planning import Estimate, Setup, estimate
from tensorplan.generation.serving import Server
from tensorplan.generation.traffic import Latencies, Scheduler

_MOST_RUNNING = 1024  # vLLM's default --max-num-seqs on a large GPU
_SHORT_STEP = 2048  # tokens, with which a long prompt holds the other requests up for less
_MOST_UTILIZATION = 0.9  # past which a queue takes longer to settle than the simulation runs
_IDLE_UTILIZATION = 0.002  # at which hardly a request meets another


class Demand(NamedTuple):
    per_s: float
    max_first_token_ms: float | None
    max_each_token_ms: float | None
    percentile: float

    def excess(self, found: Latencies) -> float:
        """The largest ratio of a latency to its limit."""
        first = found.first_token_ns / 1e6 / (self.max_first_token_ms or inf)
        return max(first, found.each_token_ns / 1e6 / (self.max_each_token_ms or inf))


@dataclass(frozen=True, eq=False)
class Deployment:
    replica: Estimate  # whose times are at the load's percentile
    replicas: int
    load: Demand
    latencies: Latencies
    price: float | None  # of one GPU for an hour

    @property
    def total_gpus(self) -> int:
        return self.replicas * self.replica.gpus

    @property
    def cost_per_hour(self) -> float | None:
        return self.price and self.price * self.total_gpus

    @property
    def excess(self) -> float:
        return self.load.excess(self.latencies)


def deployment(
    setup: Setup, work: Workload, load: Demand, price: float | None
) -> Deployment | None:
    """If no number of replicas keeps the limits, the one that comes nearest.

    None if not even one request fits.
    """
    found = [_fewest(*choice, load, price) for choice in _choices(setup, work, load)]
    return min(found, key=lambda d: (max(d.excess, 1), d.replicas, d.excess), default=None)


def cheapest_first(deployments: Sequence[Deployment]) -> list[Deployment]:
    return sorted(deployments, key=lambda d: (d.cost_per_hour or d.total_gpus, d.excess))


def _choices(setup: Setup, work: Workload, load: Demand) -> Iterator[tuple[Setup, Workload]]:
    """Steps of two lengths, and batches that memory limits, or else the time for each token."""
    usual = setup.engine
    assert isinstance(usual, Server)
    fullest = work._replace(batch=_MOST_RUNNING)
    is_long = usual.step_tokens(fullest) > _SHORT_STEP
    for server in [usual, usual.with_steps_of(_SHORT_STEP)] if is_long else [usual]:
        yield from ((setup._replace(engine=server), w) for w in _batches(server, work, load))


def _batches(server: Server, work: Workload, load: Demand) -> list[Workload]:
    def fits(batch: Workload) -> bool:
        return server.footprint(batch).total <= (server.capacity_bytes or inf)

    def is_quick(batch: Workload) -> bool:
        limit = (load.max_each_token_ms or inf) * 1e6
        return fits(batch) and server.speed(batch).each_token.ns <= limit

    searches = (
        largest_that_fits(lambda size: work._replace(batch=size), holds, most=_MOST_RUNNING)
        for holds in (fits, is_quick)
    )
    return [*dict.fromkeys(found.result for found in searches if found.result)]


def _fewest(setup: Setup, work: Workload, load: Demand, price: float | None) -> Deployment:
    """Requests go to replicas at random. A router that knows their queues does a little better."""
    server = setup.engine
    assert isinstance(server, Server)
    scheduler = Scheduler(server, work)
    alone = Scheduler(server, work._replace(batch=1)).most_per_s()
    least = ceil(load.per_s / (_MOST_UTILIZATION * scheduler.most_per_s()))
    most = max(ceil(load.per_s / (_IDLE_UTILIZATION * alone)), least)

    def latencies(replicas: int) -> Latencies:
        return scheduler.latencies(load.per_s / replicas, load.percentile)

    replicas, found = most, latencies(most)
    if load.excess(found) <= 1:
        failing = largest_that_fits(
            lambda n: latencies(min(least + n - 1, most)), lambda found: load.excess(found) > 1
        )
        replicas, found = min(least + (failing.size or 0), most), failing.too_large or found
    # The batch is what the load reaches, with room for a burst that the simulation did not have.
    batch = min(work.batch, 2 * found.most_running)
    replica = estimate(setup, work._replace(batch=batch))
    steady = server.speed(work._replace(batch=max(found.most_running // 2, 1), rounds=10**9))
    speed = replica.speed._replace(
        first_token=_stretched(steady.first_token, found.first_token_ns),
        each_token=_stretched(steady.each_token, found.each_token_ns),
    )
    return Deployment(replace(replica, speed=speed), replicas, load, found, price)


def _stretched(time: Time, ns: float) -> Time:
    """What a percentile has over the mean is spent waiting for other requests."""
    if ns > time.ns:
        return Time.of([*time.by_cause.items(), ("queueing", ns - time.ns)])
    return Time.weighted((ns / time.ns, time))
