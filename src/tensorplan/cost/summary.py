"""A model's totals on a device, without its nodes: what sweeps, diffs and budgets compare."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tensorplan.cost.costs import Costs, CostTotals, NodeCost
from tensorplan.cost.deciders import deciding_inputs
from tensorplan.cost.device import Device
from tensorplan.cost.parameters import Parameters
from tensorplan.inference.symbols import Symbol
from tensorplan.ir import Dim, DType


class Summary(NamedTuple):
    device: Device
    totals: CostTotals
    parameters: Parameters
    peak_activation_bytes: Dim
    symbols: list[Symbol]  # that the totals are formulas over
    open_dims: list[Symbol]  # those of them that `deciding_inputs` would not settle
    deciding_inputs: Mapping[str, str]  # of the open branches, each with an example of a value
    open_branches: int
    first_blocked: str | None
    range_ns: tuple[float, float] | None  # of a prediction; a roofline has none
    uncalibrated_ns: Mapping[str, float]  # by class of kernel
    missing_peaks: Sequence[str]  # dtypes whose MACs were timed as float32's

    method: str  # of the source of time
    uses_tf32: bool

    @property
    def memory_bytes(self) -> Dim:
        """What must fit on the device."""
        return self.parameters.bytes + self.peak_activation_bytes

    @property
    def fits(self) -> bool | None:
        """None without the device's capacity, or where what is not counted could decide it."""
        if self.device.memory_gb is None or not isinstance(used := self.memory_bytes, int):
            return None
        if used > self.device.memory_gb * 1e9:
            return False
        return None if self.totals.unknown_shapes else True


def summary_of(costs: Costs) -> Summary:
    totals, peak, blocker = costs.totals, costs.peak_activation_bytes, costs.blocker
    prediction, branches = costs.prediction, [branch.node for branch in costs.open_branches]
    low, high = (prediction.low_ns, prediction.high_ns) if prediction else (None, None)
    symbols = costs.inference.symbols_in((totals.macs, totals.ops, totals.bytes, peak))
    root = costs.inference.root
    decided = {node: found for node in branches if (found := deciding_inputs(node, root))}
    return Summary(
        costs.device,
        totals,
        costs.parameters,
        peak,
        symbols,
        [symbol for symbol in symbols if symbol.node not in decided],
        {name: example for found in decided.values() for name, example in found.items()},
        len(branches),
        blocker.name if blocker else None,
        None if low is None or high is None else (low, high),
        prediction.uncalibrated if prediction else {},
        costs.missing_peaks,
        costs.target.time.method,
        costs.target.uses_tf32 and any(_multiplies_float32(line) for line in costs.lines),
    )


def _multiplies_float32(line: NodeCost) -> bool:
    return line.on_target.dtype is DType.FLOAT32 and line.on_target.macs != 0
