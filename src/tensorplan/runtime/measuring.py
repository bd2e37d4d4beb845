"""How long a model really takes on this machine, in total and by op type."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from statistics import median, quantiles
from typing import NamedTuple

from tensorplan.cost.device import Device
from tensorplan.cost.host import host_cpu, processor_name
from tensorplan.cost.latency.calibration import Runtime
from tensorplan.inference import Pins
from tensorplan.ir import Model
from tensorplan.runtime.backends import Options, open_file, own_backend, written
from tensorplan.runtime.feeds import seeded_feeds
from tensorplan.runtime.stopwatch import default_threads, run_times_ns, spread
from tensorplan.runtime.tracing import Traced, traced_kernels

_SECONDS, _RUNS = 1.0, 5
_MOST_TRACED_RUNS = 9


class Spent(NamedTuple):
    kernels: int
    ns: float


class Measurement(NamedTuple):
    runtime: Runtime
    runs: int
    ns: float  # the median
    range_ns: tuple[float, float]  # of nine runs in ten
    by_op: dict[str, Spent]  # empty where the runtime has no profiler
    is_of_device: bool  # whether the device that was asked for is known to be this machine


def measure(model: Model, pins: Pins, device: Device) -> Measurement:
    """On seeded inputs, in the format's own runtime. `device` may say on how many threads."""
    backend, feeds = own_backend(model), seeded_feeds(model, pins)
    calibrated = device.calibration and device.calibration.runtime
    is_alike = calibrated and calibrated.name == backend
    threads = calibrated.threads if calibrated and is_alike else default_threads(backend)
    options, traced = Options(threads), []
    with written(model) as path:
        # The session ends with this line, or its idle threads would slow the profiler's.
        times = run_times_ns(partial(open_file(model, path, None, options), feeds), _SECONDS, _RUNS)
        if backend == "onnxruntime":
            traced = traced_kernels(path, feeds, options, min(len(times), _MOST_TRACED_RUNS))
    low, *_, high = quantiles(times, n=20, method="inclusive")
    runtime, total = Runtime(backend, threads=threads, noise=spread(times)), median(times)
    is_here = calibrated.hardware == processor_name() if calibrated else device == host_cpu()
    return Measurement(runtime, len(times), total, (low, high), _by_op(traced, total), is_here)


def _by_op(traced: Sequence[Traced], total_ns: float) -> dict[str, Spent]:
    """The profiler slows each kernel, so it only says how the time without it is shared out."""
    excess = max(sum(kernel.ns for kernel in traced) - total_ns, 0) / (len(traced) or 1)
    overhead = min([excess, *(kernel.ns for kernel in traced)])
    spent: defaultdict[str, float] = defaultdict(float)
    for kernel in traced:
        spent[kernel.op] += kernel.ns - overhead
    counts, whole = Counter(kernel.op for kernel in traced), sum(spent.values())
    return {op: Spent(counts[op], total_ns * ns / whole) for op, ns in spent.items() if whole}
