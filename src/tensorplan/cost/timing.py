"""Sources of time. Each says by which `method` it came by its figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple, Protocol

from tensorplan.cost.counting import OpCounts
from tensorplan.cost.device import Device, Timing, lacks_peak, roofline
from tensorplan.cost.instances import NodeInstance
from tensorplan.cost.latency.calibration import Calibration
from tensorplan.cost.latency.prediction import Prediction, predict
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
