"""How long a model really takes on this machine, in total and kernel by kernel."""

from collections.abc import Sequence
from functools import partial
from statistics import median, quantiles
from typing import NamedTuple

from tensorplan.cost.device import Device
from tensorplan.cost.host import host_cpu, is_this_processor
from tensorplan.cost.latency.calibration import Runtime
from tensorplan.cost.timing import MeasuredKernel
from tensorplan.engines.config import EngineConfig
from tensorplan.engines.registry import engine_names, find_engine, own_backend
from tensorplan.engines.sessions import opened
from tensorplan.evaluation.feeds import seeded_feeds
from tensorplan.evaluation.profiles import measured_kernels
from tensorplan.evaluation.timing import run_times_ns, spread
from tensorplan.inference import Pins
from tensorplan.ir import Model

_SECONDS, _RUNS = 1.0, 5
_MOST_TRACED_RUNS = 9


class Measurement(NamedTuple):
    runtime: Runtime
    runs: int
    ns: float  # the median
    range_ns: tuple[float, float]  # of nine runs in ten
    kernels: Sequence[MeasuredKernel]  # empty where the runtime cannot be profiled
    is_of_device: bool  # whether the device that was asked for is known to be this machine


def measure(model: Model, pins: Pins, device: Device) -> Measurement:
    """On seeded inputs, in the runtime and on the threads of `device`, or the format's own."""
    calibrated = device.calibration and device.calibration.runtime
    backend, feeds = own_backend(model), seeded_feeds(model, pins)
    if calibrated and calibrated.name in engine_names():
        backend = (
            calibrated.name
            if model.dialect.name in find_engine(calibrated.name).formats
            else backend
        )
    is_alike = calibrated and calibrated.name == backend
    threads = (
        calibrated.threads if calibrated and is_alike else find_engine(backend).default_threads()
    )
    with opened(model, config := EngineConfig(backend, threads)) as session:
        times = run_times_ns(partial(session, feeds), _SECONDS, _RUNS)
    low, *_, high = quantiles(times, n=20, method="inclusive")
    runtime, total = Runtime(backend, threads=threads, noise=spread(times)), median(times)
    runs = min(len(times), _MOST_TRACED_RUNS)
    kernels = measured_kernels(model, feeds, config, total, runs)
    is_here = is_this_processor(calibrated.hardware) if calibrated else device == host_cpu()
    return Measurement(runtime, len(times), total, (low, high), kernels, is_here)
