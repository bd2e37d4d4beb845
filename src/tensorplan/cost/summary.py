"""A model's totals on a device, without its nodes: what sweeps, diffs and budgets compare."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tensorplan.cost.costs import Costs, CostTotals
from tensorplan.cost.device import Device
from tensorplan.cost.parameters import Parameters
from tensorplan.inference.symbols import Symbol
from tensorplan.ir import Dim


class Summary(NamedTuple):
    device: Device
    totals: CostTotals
    parameters: Parameters
    peak_activation_bytes: Dim
    symbols: list[Symbol]  # that the totals are formulas over
    open_branches: int
    first_blocked: str | None
    range_ns: tuple[float, float] | None  # of a prediction; a roofline has none
    uncalibrated_ns: Mapping[str, float]  # by class of kernel
    missing_peaks: Sequence[str]  # dtypes whose MACs were timed as float32's

    @property
    def memory_bytes(self) -> Dim:
        """What must fit on the device."""
        return self.parameters.bytes + self.peak_activation_bytes


def summary_of(costs: Costs) -> Summary:
    totals, peak, blocker = costs.totals, costs.peak_activation_bytes, costs.blocker
    prediction = costs.prediction
    low, high = (prediction.low_ns, prediction.high_ns) if prediction else (None, None)
    return Summary(
        costs.device,
        totals,
        costs.parameters,
        peak,
        costs.inference.symbols_in((totals.macs, totals.ops, totals.bytes, peak)),
        len(costs.open_branches),
        blocker.name if blocker else None,
        None if low is None or high is None else (low, high),
        prediction.uncalibrated if prediction else {},
        costs.missing_peaks,
    )
