"""A GPU's profile from a table of timings."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

from tensorplan.calibration.tables import Entry, KernelCase
from tensorplan.cost.device import Device
from tensorplan.cost.latency.calibration import Calibration, Runtime
from tensorplan.cost.latency.features import KernelFeatures, probe_features
from tensorplan.cost.latency.fitting import TimedKernels, fit
from tensorplan.errors import blaming
from tensorplan.lowering.storage import built_in_rules

_rules = cache(built_in_rules)


def fitted_gpu(nominal: Device, entries: Iterable[Entry], runtime: Runtime) -> Device:
    kernels = fit([TimedKernels(features_for(case), ns) for case, ns in entries])
    return replace(nominal, calibration=Calibration(runtime, _rules("eager"), kernels))


@cache
def features_for(case: KernelCase) -> Sequence[KernelFeatures]:
    with blaming(f"{case.op} at {', '.join(map(str, case.sizes))}"):
        probe = case.probe()
    return probe_features(probe, _rules("eager"), threads=1)
