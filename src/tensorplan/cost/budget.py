"""Limits on time and memory, and the largest size that keeps within them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tensorplan.cost.device import is_number
from tensorplan.cost.largest import largest_that_fits
from tensorplan.cost.summary import Summary
from tensorplan.errors import LimitError, ShapeError, UsageError, option, speaks_flags, warn

_LARGEST_FIRST_SIZE = 4096  # by which a model that runs at all has run


class Breach(NamedTuple):
    resource: Literal["latency", "memory", "RAM", "flash"]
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
        """Totals with gaps are lower bounds. If those are within the budget, the answer is unknown,
        and this raises an error."""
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
        missing = {"values": values, "dims": dims}
        wanted = [option(name, **given) for name, given in missing.items() if given]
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
    """It takes cost never to fall as the size grows."""
    least, smallest = _smallest_that_runs(summary_at)
    if breaches := budget.breaches(smallest):
        return LargestSize(None, smallest, breaches[0].resource)

    def summary_if_it_runs(size: int) -> Summary | None:
        try:
            return smallest if size == least else summary_at(size)
        except (ShapeError, LimitError):
            return None

    size, best, too_large, is_at_end = largest_that_fits(
        summary_if_it_runs, lambda summary: not budget.breaches(summary), least=least
    )
    if too_large:
        return LargestSize(size, best or smallest, budget.breaches(too_large)[0].resource)
    return LargestSize(size, best or smallest, None if is_at_end else "model")


def _smallest_that_runs(summary_at: Callable[[int], Summary], size: int = 1) -> tuple[int, Summary]:
    try:
        return size, summary_at(size)
    except ShapeError:
        if size >= _LARGEST_FIRST_SIZE:
            raise
    return _smallest_that_runs(summary_at, 2 * size)
