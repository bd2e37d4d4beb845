"""Timing probes until the time is up, and watching whether the machine keeps its pace meanwhile."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median
from time import perf_counter
from typing import NamedTuple

from tensorplan.engines import onnxruntime
from tensorplan.engines.base import RunError, Tensors
from tensorplan.engines.config import EngineConfig
from tensorplan.engines.decoding import as_ort_values, run_step
from tensorplan.engines.sessions import opened
from tensorplan.evaluation.feeds import seeded_feeds
from tensorplan.evaluation.timing import run_times_ns, spread
from tensorplan.formats.scratch import written
from tensorplan.inference import Inference
from tensorplan.ir import Model
from tensorplan.ops.attention import Attention

_PROBE_S, _PROBE_RUNS = 0.008, 3
_CHECKS = 60  # how often the reference model is timed
_HANDOVER_EVERY, _ONE_THREAD_EVERY = 5, 3  # probes


class ProbeTiming(NamedTuple):
    probe: Inference
    ns: float
    one_thread_ns: float | None = None  # of some probes, if the others had several threads
    handover_ns: float = 0  # the handover model's latest time, if there are several threads


@dataclass
class ProbeTimings:
    timings: list[ProbeTiming] = field(default_factory=list)
    reference_ns: list[float] = field(default_factory=list)  # the times of one model, now and then
    refusals: list[RunError] = field(default_factory=list)

    @property
    def noise(self) -> float:
        return spread(self.reference_ns)


def time_probes(
    probes: Iterable[Inference],
    reference_model: Model,
    config: EngineConfig,
    seconds: float,
    on_progress: Callable[[float], None],
    handover_model: Model | None = None,
) -> ProbeTimings:
    """Time that is spent in `on_progress` does not count. Several threads need a `handover_model`.

    The reference model runs on one thread, so that its noise is not that of passing data.
    """
    alone = replace(config, threads=1)
    found, start, handover_ns = ProbeTimings(), perf_counter(), 0.0
    for index, probe in enumerate(probes):
        done = ((now := perf_counter()) - start) / seconds
        if done >= 1 and (found.timings or found.refusals):
            break
        on_progress(done)
        start += perf_counter() - now
        if len(found.reference_ns) <= done * _CHECKS:
            found.reference_ns.append(time_ns(reference_model, alone))
        if handover_model and index % _HANDOVER_EVERY == 0:
            handover_ns = time_ns(handover_model, config)
        try:
            timed = partial(time_ns, probe.model, shared=_in_place(probe))
            is_timed_alone = handover_model and index % _ONE_THREAD_EVERY == 0
            times = timed(config), timed(alone) if is_timed_alone else None
            found.timings.append(ProbeTiming(probe, *times, handover_ns))
        except RunError as error:  # runtimes differ in their ops, from one version to the next
            found.refusals.append(error)
    return found


def _in_place(probe: Inference) -> dict[str, str]:
    """The inputs that are a cache with room to spare, each with the output to write over it."""
    facts, shared = probe.root.facts, {}
    for node in probe.model.graph.nodes:
        if isinstance(node.spec, Attention):
            for past, present in zip(node.inputs[3:5], node.outputs[1:], strict=False):
                if past and present and facts[past] == facts[present]:
                    shared[past.name] = present.name
    return shared


def time_ns(model: Model, config: EngineConfig, shared: Mapping[str, str] | None = None) -> float:
    """Times a model in a new session: an idle one's threads would spin, and slow the next."""
    feeds = seeded_feeds(model)
    if shared:
        return _time_in_place_ns(model, config, feeds, shared)
    with opened(model, config) as session:
        return median(run_times_ns(lambda: session(feeds), _PROBE_S, _PROBE_RUNS))


def _time_in_place_ns(
    model: Model, config: EngineConfig, feeds: Tensors, shared: Mapping[str, str]
) -> float:
    """A plain run would copy the whole cache."""
    with written(model) as path:
        try:
            step = partial(run_step, onnxruntime.start(path, config), as_ort_values(feeds), shared)
            return median(run_times_ns(step, _PROBE_S, _PROBE_RUNS))
        except Exception as error:  # the engine's errors have no common base
            raise RunError(f"onnxruntime cannot run the model: {error}") from error
