"""This machine's profile for one runtime."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from random import Random
from statistics import fmean

import numpy as np

from tensorplan.calibration.suites import ProbeSuite
from tensorplan.calibration.timing import ProbeTimings, time_probes
from tensorplan.cost.device import Device
from tensorplan.cost.host import host_cpu, processor_name
from tensorplan.cost.latency.calibration import Calibration, Runtime, Threading
from tensorplan.cost.latency.features import probe_features
from tensorplan.cost.latency.fitting import TimedKernels, fit
from tensorplan.engines.config import EngineConfig
from tensorplan.engines.onnxruntime import traced_kernels
from tensorplan.engines.registry import find_engine
from tensorplan.evaluation.feeds import seeded_feeds
from tensorplan.formats.scratch import written
from tensorplan.lowering.rules import LoweringRules
from tensorplan.lowering.storage import built_in_rules

TIMING_SHARE = 0.83  # of the time; the rest is for starting and for the fit
_LASTING_SHARE = 0.05  # of the time
_LEAST_SLOWDOWN = 1.3
_JITTER = 0.1  # of the way from the best to the worst


def calibrated_host(
    suite: ProbeSuite,
    threads: int | None,
    seconds: float,
    on_progress: Callable[[str, float], None],
) -> tuple[Device, ProbeTimings]:
    """Without `threads`, it uses as many as the runtime would by itself."""

    def report(done: float) -> None:
        on_progress("timing probes", done * TIMING_SHARE)

    threads = threads or find_engine(suite.backend).default_threads()
    found = time_probes(
        suite.probes(),
        suite.reference_model(),
        EngineConfig(suite.backend, threads),
        seconds * TIMING_SHARE,
        report,
        suite.handover_model() if threads > 1 else None,
    )
    if len(found.refusals) > len(found.timings):
        raise found.refusals[0]
    on_progress("fitting", TIMING_SHARE)
    return profile_of(found, suite, threads), found


def profile_of(found: ProbeTimings, suite: ProbeSuite, threads: int) -> Device:
    backend, rules = suite.backend, rules_for(suite)
    slowness = slowness_of([timing.handover_ns for timing in found.timings])
    samples = [
        TimedKernels(probe_features(timing.probe, rules, threads), timing.ns, slow)
        for timing, slow in zip(found.timings, slowness, strict=True)
    ]
    alone = [
        TimedKernels(probe_features(timing.probe, rules, 1), timing.one_thread_ns)
        for timing in found.timings
        if timing.one_thread_ns
    ]
    fitted = partial(fit, noise=found.noise, in_turn=True)
    threading = Threading(round(fmean(slowness), 3), fitted(alone)) if alone else None
    runtime = Runtime(
        backend, find_engine(backend).version(), processor_name(), threads, round(found.noise, 3)
    )
    return replace(
        host_cpu(threads),
        description=f"{runtime.hardware}, in {runtime}",
        source=f"{len(samples):,} probes timed by tensorplan calibrate; the peaks are nominal",
        calibration=Calibration(runtime, rules, fitted(samples), threading),
    )


def slowness_of(handover_ns: Sequence[float]) -> list[float]:
    """From the handover model's times: 0 where passing data was at its best, and 1 at its worst.

    The best and the worst are those that lasted a while. If they are alike, all is 0.
    """
    best, worst = np.quantile(handover_ns, (_LASTING_SHARE, 1 - _LASTING_SHARE))
    if worst <= best * _LEAST_SLOWDOWN:
        return [0.0] * len(handover_ns)
    shares = np.minimum((np.array(handover_ns) - best) / (worst - best), 1)
    return [float(share) if share > _JITTER else 0.0 for share in shares]


def rules_for(suite: ProbeSuite) -> LoweringRules:
    """The runtime's lowering rules, with the width of its blocks on this machine."""
    rules = built_in_rules(suite.backend)
    if not (rules.blocked and rules.block):
        return rules
    block = _channel_block(suite)
    return rules._replace(block=block) if block else rules._replace(blocked=())


def _channel_block(suite: ProbeSuite) -> int | None:
    """To which ONNX Runtime pads a convolution's one channel, if it has a blocked layout here."""
    builder = suite.builder(suite.blank, Random(0))
    model = builder.model([builder.conv(builder.image(1, 1, 8, 8), 1, (3, 3))])
    with written(model) as path:
        kernels = traced_kernels(path, seeded_feeds(model), EngineConfig(threads=1))
    return next((k.shapes[0][1] for k in kernels if k.op == "ReorderOutput"), None)
