"""Timing probes until the time is up, and watching whether the machine keeps its pace meanwhile."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from statistics import median
from time import monotonic

from tensorplan.inference import Inference
from tensorplan.ir import Model
from tensorplan.runtime.backends import Options, RunError, opened
from tensorplan.runtime.feeds import seeded_feeds
from tensorplan.runtime.stopwatch import run_times_ns, spread

_PROBE_S, _PROBE_RUNS = 0.008, 3
_CHECKS = 60  # of the pace, in the whole time_probes


@dataclass
class ProbeTimings:
    timings: list[tuple[Inference, float]] = field(default_factory=list)  # in nanoseconds
    reference_ns: list[float] = field(default_factory=list)  # the times of one model, now and then
    refusals: list[RunError] = field(default_factory=list)

    @property
    def noise(self) -> float:
        return spread(self.reference_ns)


def time_probes(
    probes: Iterable[Inference],
    reference_model: Model,
    options: Options,
    seconds: float,
    on_progress: Callable[[float], None],
) -> ProbeTimings:
    """Time that is spent in `on_progress` does not count."""
    found, start = ProbeTimings(), monotonic()
    for probe in probes:
        done = ((now := monotonic()) - start) / seconds
        if done >= 1 and (found.timings or found.refusals):
            break
        on_progress(done)
        start += monotonic() - now
        if len(found.reference_ns) <= done * _CHECKS:
            found.reference_ns.append(time_ns(reference_model, options))
        try:
            found.timings.append((probe, time_ns(probe.model, options)))
        except RunError as error:  # runtimes differ in their ops, from one version to the next
            found.refusals.append(error)
    return found


def time_ns(model: Model, options: Options) -> float:
    """Each has a new session: an idle one's threads would spin, and slow the next."""
    feeds = seeded_feeds(model)
    with opened(model, options=options) as session:
        return median(run_times_ns(lambda: session(feeds), _PROBE_S, _PROBE_RUNS))
