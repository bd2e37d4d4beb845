"""What runs a decoder, and the terms in which it answers."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol


class Workload(NamedTuple):
    """`batch` requests at once, each of `prompt` tokens in and `generate` tokens out."""

    prompt: int
    generate: int
    batch: int
    rounds: int = 10  # of a load test, as in the InferenceMAX benchmark

    @property
    def context(self) -> int:
        return self.prompt + self.generate

    @property
    def mean_context(self) -> int:
        """While it generates."""
        return self.prompt + self.generate // 2


class MemoryUse(NamedTuple):
    """Bytes, over all devices."""

    weights: int
    cache: int
    activations: int
    runtime: int  # what the engine takes beside them
    on_host: int = 0  # the part of those that is not in the device's memory

    @property
    def total(self) -> int:
        return self.weights + self.cache + self.activations + self.runtime

    @property
    def on_device(self) -> int:
        return self.total - self.on_host


class Time(NamedTuple):
    """Nanoseconds, by what they are spent on: compute, or moving weights, the cache and so on."""

    by_cause: Mapping[str, float]

    @classmethod
    def of(cls, parts: Iterable[tuple[str, float]]) -> "Time":
        spent: defaultdict[str, float] = defaultdict(float)
        for cause, ns in parts:
            spent[cause] += ns
        ranked = sorted(spent.items(), key=lambda part: -part[1])
        return cls({cause: ns for cause, ns in ranked if ns > 0})

    @classmethod
    def weighted(cls, *times: tuple[float, "Time"]) -> "Time":
        return cls.of((c, n * ns) for n, time in times for c, ns in time.by_cause.items())

    @property
    def ns(self) -> float:
        return sum(self.by_cause.values())

    @property
    def bound(self) -> str:
        return next(iter(self.by_cause))


class Speed(NamedTuple):
    first_token: Time
    each_token: Time
    running: int  # the requests that run at once. The others wait for memory.
    notes: Sequence[str] = ()

    def tokens_per_s(self, work: Workload) -> float:
        """Generated for all the requests together, with their prompts' time counted."""
        latency = self.first_token.ns + (work.generate - 1) * self.each_token.ns
        return work.batch * work.generate / latency * 1e9


class Command(NamedTuple):
    """That starts a server as it was priced."""

    words: Sequence[str]  # none if the server would not start
    notes: Sequence[str] = ()


def flag_words(flags: Mapping[str, object]) -> list[str]:
    """A flag stands alone if it is True, and is left out if it is None or False."""
    words: list[str] = []
    for flag, value in flags.items():
        if value is not None and value is not False:
            words += [f"--{flag}"] if value is True else [f"--{flag}", str(value)]
    return words


class PricedEngine(Protocol):
    @property
    def name(self) -> str | None: ...

    @property
    def method(self) -> str:
        """How it comes by its times: calibrated, fitted, scaled or roofline."""

    @property
    def description(self) -> str: ...

    @property
    def capacity_bytes(self) -> float | None: ...

    def footprint(self, work: Workload) -> MemoryUse: ...

    def speed(self, work: Workload) -> Speed: ...
