"""Sources of time. Each says by which `method` it came by its figures."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple, Protocol

from tensorplan.cost.counting import OpCounts
from tensorplan.cost.device import Device, Timing, lacks_peak, roofline
from tensorplan.cost.instances import NodeInstance
from tensorplan.cost.latency.calibration import Calibration
from tensorplan.cost.latency.prediction import Prediction, predict
from tensorplan.ir import Node
from tensorplan.lowering import Lowered
from tensorplan.memo import by_identity


class Times(NamedTuple):
    by_instance: Mapping[NodeInstance, Timing | None]  # None while the counts are formulas
    prediction: Prediction | None = None  # by kernel, from a source that knows the kernels
    missing_peaks: Sequence[str] = ()  # dtypes whose MACs were timed as float32's, for want of one


class TimeSource(Protocol):
    @property
    def method(self) -> str: ...

    def times(self, lowered: Lowered, work: Mapping[NodeInstance, OpCounts]) -> Times:
        """`work` is what each node does on the target, in running order."""


@dataclass(frozen=True)
class Roofline:
    """A bound from a device's peak rates."""

    peaks: Device
    method: ClassVar[str] = "roofline"

    def times(self, lowered: Lowered, work: Mapping[NodeInstance, OpCounts]) -> Times:
        timed = by_identity(partial(roofline, device=self.peaks))
        dtypes = {counts.dtype for counts in work.values() if counts.macs != 0}
        missing = sorted(dtype.value for dtype in dtypes if lacks_peak(self.peaks, dtype))
        return Times({instance: timed(counts) for instance, counts in work.items()}, None, missing)


@dataclass(frozen=True)
class Calibrated:
    """A prediction from the rates of a runtime's kernels. A roofline says what bounds each node."""

    peaks: Device
    calibration: Calibration
    method: ClassVar[str] = "calibrated"

    def times(self, lowered: Lowered, work: Mapping[NodeInstance, OpCounts]) -> Times:
        rooflines = Roofline(self.peaks).times(lowered, work).by_instance
        prediction = predict(lowered, rooflines, self.peaks, self.calibration)
        times: dict[NodeInstance, Timing | None] = {}
        for instance, ns in prediction.by_instance(rooflines).items():
            bounds = rooflines[instance]
            times[instance] = None if bounds is None or ns is None else bounds._replace(total_ns=ns)
        return Times(times, prediction)


class MeasuredKernel(NamedTuple):
    op: str  # as the engine calls it
    nodes: tuple[Node, ...]  # of the main graph, which it stands for
    ns: float


@dataclass(frozen=True)
class Profiled:
    """Kernels that were timed here. Nodes that share one divide it as their rooflines do."""

    peaks: Device
    kernels: Sequence[MeasuredKernel]
    method: ClassVar[str] = "measured"

    def times(self, lowered: Lowered, work: Mapping[NodeInstance, OpCounts]) -> Times:
        rooflines = Roofline(self.peaks).times(lowered, work).by_instance
        bounds = {instance: timing or Timing(0, 0, 0, 0) for instance, timing in rooflines.items()}
        inside: defaultdict[Node, list[NodeInstance]] = defaultdict(list)
        for instance in work:
            inside[instance.outermost].append(instance)
        spent = dict.fromkeys(work, 0.0)
        for kernel in self.kernels:
            weights = {i: bounds[i].total_ns + 1 for node in kernel.nodes for i in inside[node]}
            whole = sum(weights.values())
            for instance, weight in weights.items():
                spent[instance] += kernel.ns * weight / whole
        return Times({i: bounds[i]._replace(total_ns=ns) for i, ns in spent.items()})
