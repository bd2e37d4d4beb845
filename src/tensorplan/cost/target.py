"""A target: what a model is to run on."""

from dataclasses import dataclass, replace

from tensorplan.cost.device import TF32, Device
from tensorplan.cost.timing import Calibrated, Roofline, TimeSource
from tensorplan.ir import Dialect, DType
from tensorplan.lowering import LoweringRules
from tensorplan.lowering.storage import built_in_rules


@dataclass(frozen=True)
class Target:
    """A device with a runtime, which takes every op. A delegate takes some: see `placement`."""

    device: Device
    rules: LoweringRules  # how its runtime lowers a graph
    time: TimeSource
    peaks: Device  # `device`, with the rate at which that runtime really multiplies float32

    @classmethod
    def of(cls, device: Device, dialect: Dialect) -> "Target":
        if calibration := device.calibration:
            return cls(device, calibration.rules, Calibrated(device, calibration), device)
        peaks = device
        if dialect.uses_tf32 and (rate := device.matrix_gigaops.get(TF32)):
            peaks = replace(device, matrix_gigaops={**device.matrix_gigaops, DType.FLOAT32: rate})
        return cls(device, built_in_rules("generic"), Roofline(peaks), peaks)

    @property
    def uses_tf32(self) -> bool:
        return self.peaks is not self.device
