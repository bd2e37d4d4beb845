"""Limits on time and memory, and the largest size that keeps within them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tensorplan.cost.device import is_number
from tensorplan.cost.summary import Summary
from tensorplan.errors import LimitError, ShapeError, UsageError, option, speaks_flags, warn
from tensorplan.limits import MAX_SEARCHED_SIZE

_LARGEST_FIRST_SIZE = 4096  # by which a model that runs at all has run


class Breach(NamedTuple):
    resource: Literal["latency", "memory"]
    used: float  # nanoseconds or bytes
    allowed: float


def check_limit(limit: float | None) -> None:
    if limit is not None and not (is_number(limit) and limit > 0):
        raise UsageError(f"a budget must be a number above zero, not {limit!r}")


@dataclass(frozen=True)
class Budget:
    latency_ms: float | None = None
    memory_bytes: float | None = None

    def __post_init__(self) -> None:
        check_limit(self.latency_ms)
        check_limit(self.memory_bytes)

    def __bool__(self) -> bool:
        return bool(self.latency_ms or self.memory_bytes)

    def breaches(self, summary: Summary) -> list[Breach]:
        """Totals with gaps are lower bounds, which can break a budget but cannot keep one."""
        found = [use for use in self._uses(summary) if use.used > use.allowed]
        if self and not found and summary.totals.unknown_shapes:
            raise _unchecked(summary)
        if self.latency_ms and not found and summary.totals.without_cost_rule:
            warn(f"the time leaves out ops without a cost rule, such as '{summary.first_blocked}'")
        return found

    def _uses(self, summary: Summary) -> Iterator[Breach]:
        if self.latency_ms:
            if summary.totals.latency_ns is None:
                raise _unchecked(summary)
            yield Breach("latency", summary.totals.latency_ns, float(self.latency_ms) * 1e6)
        if self.memory_bytes:
            if not isinstance(used := summary.memory_bytes, int):
                raise _unchecked(summary)
            yield Breach("memory", used, self.memory_bytes)


def _unchecked(summary: Summary) -> UsageError:
    if summary.symbols or summary.deciding_inputs:
        dims = dict.fromkeys((symbol.name for symbol in summary.open_dims), "N")
        values = {
            k: v if speaks_flags.get() else v.title() for k, v in summary.deciding_inputs.items()
        }
        wanted = [option("values", **values)] * bool(values)
        wanted += [option("dims", **dims)] * bool(dims)
        return UsageError(f"a budget needs numbers; add {' and '.join(wanted)}")
    lacks_rule = summary.totals.without_cost_rule
    return UsageError(
        f"the budget cannot be checked, as the cost of '{summary.first_blocked}' is unknown; "
        + ("register the op's rules" if lacks_rule else f"add {option('shapes')}")
    )


class LargestSize(NamedTuple):
    size: int | None  # None if not even the smallest fits
    summary: Summary  # at `size`, or else at the smallest size that runs
    limited_by: str | None  # "latency", "memory", "model", or None if nothing limits it


def largest_size(summary_at: Callable[[int], Summary], budget: Budget) -> LargestSize:
    """Doubles, then bisects. It takes cost never to fall as the size grows.

    Midpoints are multiples of ever smaller powers of two, so a model that runs only at multiples
    of 32 is searched on those.
    """
    low, best = _smallest_that_runs(summary_at)
    if breaches := budget.breaches(best):
        return LargestSize(None, best, breaches[0].resource)
    high, limited_by = None, "model"
    while high is None or high - low > 1:
        size = 2 * low if high is None else (low + high) // 2
        if size > MAX_SEARCHED_SIZE:
            return LargestSize(low, best, None)
        try:
            summary = summary_at(size)
        except (ShapeError, LimitError):
            high = size
            continue
        if breaches := budget.breaches(summary):
            high, limited_by = size, breaches[0].resource
        else:
            low, best = size, summary
    return LargestSize(low, best, limited_by)


def _smallest_that_runs(summary_at: Callable[[int], Summary], size: int = 1) -> tuple[int, Summary]:
    try:
        return size, summary_at(size)
    except ShapeError:
        if size >= _LARGEST_FIRST_SIZE:
            raise
    return _smallest_that_runs(summary_at, 2 * size)
