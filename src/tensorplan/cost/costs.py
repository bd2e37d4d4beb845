"""A whole model's costs on a device."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from tensorplan.cost.counting import OpCounts
from tensorplan.cost.device import Device, Timing
from tensorplan.cost.instances import NodeInstance, instances_of
from tensorplan.cost.latency.prediction import Prediction
from tensorplan.cost.memory import Memory, memory_of
from tensorplan.cost.parameters import Parameters, parameters_of
from tensorplan.cost.target import Target
from tensorplan.cost.timing import TimeSource
from tensorplan.cost.work import work_on_target
from tensorplan.heap import gc_paused
from tensorplan.inference import Inference
from tensorplan.ir import UNKNOWN, Dim
from tensorplan.ir.dims import total
from tensorplan.lowering import Lowered, lower


class NodeCost(NamedTuple):
    """MACs and ops are the graph's. Traffic and time are those of the target."""

    instance: NodeInstance
    on_target: OpCounts
    timing: Timing | None  # None while the counts are formulas
    is_uncalibrated: bool = False  # its kernel is outside what the device's calibration covers


class CostTotals(NamedTuple):
    """The cost of some nodes. Where any is inaccurate, a total of 0 is UNKNOWN instead."""

    nodes: int
    macs: Dim
    ops: Dim
    bytes: Dim
    latency_ns: float | None
    bound: str | None  # what most of the time is spent on
    unknown_shapes: int
    without_cost_rule: int

    @classmethod
    def of(cls, lines: Sequence[NodeCost]) -> "CostTotals":
        counts = Counter(line.instance.counts for line in lines).items()
        moved = Counter(line.on_target for line in lines).items()
        return cls(
            len(lines),
            total(n * count.macs for count, n in counts),
            total(n * count.ops for count, n in counts),
            total(n * count.bytes for count, n in moved),
            *_time(line.timing for line in lines),
            sum(n for count, n in counts if count.unknown_shapes),
            sum(n for count, n in counts if not count.has_rule),
        )._without_false_zeros()

    @classmethod
    def of_one(cls, line: NodeCost) -> "CostTotals":
        count = line.instance.counts
        time = _time([line.timing])
        gaps = count.unknown_shapes, not count.has_rule
        return cls(
            1, count.macs, count.ops, line.on_target.bytes, *time, *gaps
        )._without_false_zeros()

    @property
    def is_partial(self) -> bool:
        """Whether some node's shapes or cost rule are missing from these totals."""
        return bool(self.unknown_shapes or self.without_cost_rule)

    def _without_false_zeros(self) -> "CostTotals":
        if not self.is_partial:
            return self
        return self._replace(
            macs=self.macs or UNKNOWN,
            ops=self.ops or UNKNOWN,
            bytes=self.bytes or UNKNOWN,
            latency_ns=self.latency_ns or None,
        )


def _time(timings: Iterable[Timing | None]) -> tuple[float | None, str | None]:
    spent: defaultdict[str, float] = defaultdict(int)
    for timing in timings:
        if timing is None:
            return None, None
        spent[timing.bound] += timing.total_ns
    latency = sum(spent.values())
    return latency, max(spent, key=spent.__getitem__) if latency else None


@dataclass(frozen=True, eq=False)
class Costs:
    inference: Inference
    target: Target
    lowered: Lowered
    lines: Sequence[NodeCost]
    prediction: Prediction | None  # None: the times are a roofline's
    missing_peaks: Sequence[str]

    @property
    def device(self) -> Device:
        return self.target.device

    def timed_by(self, source: TimeSource) -> "Costs":
        """The same counts, with the times of another source."""
        work = {line.instance: line.on_target for line in self.lines}
        times, prediction, missing_peaks = source.times(self.lowered, work)
        lines = [NodeCost(instance, counts, times[instance]) for instance, counts in work.items()]
        target = replace(self.target, time=source)
        return Costs(self.inference, target, self.lowered, lines, prediction, missing_peaks)

    @cached_property
    def parameters(self) -> Parameters:
        return parameters_of(self.inference.model)

    @cached_property
    def memory(self) -> Memory:
        with gc_paused():
            return memory_of(self.lowered)

    @cached_property
    def totals(self) -> CostTotals:
        return CostTotals.of(self.lines)

    @cached_property
    def by_op(self) -> dict[str, CostTotals]:
        groups: defaultdict[str, list[NodeCost]] = defaultdict(list)
        for line in self.lines:
            groups[line.instance.node.op].append(line)
        return {op: CostTotals.of(lines) for op, lines in groups.items()}

    @property
    def peak_activation_bytes(self) -> Dim:
        peak = self.memory.peak_bytes
        return UNKNOWN if peak == 0 and self.totals.unknown_shapes else peak

    @property
    def blocker(self) -> NodeInstance | None:
        """The first node that keeps the totals from being whole."""
        return next((line.instance for line in self.lines if line.instance.counts.inaccurate), None)

    @property
    def open_branches(self) -> list[NodeInstance]:
        return [
            instance
            for instance, *_ in self.lines
            if instance.is_assumed and instance.is_open_branch
        ]


def costs_of(inference: Inference, device: Device) -> Costs:
    target = Target.of(device, inference.model.dialect)
    lowered = lower(inference, target.rules)
    work = work_on_target(lowered, instances_of(inference))
    times, prediction, missing_peaks = target.time.times(lowered, work)
    kernels = prediction.kernels if prediction else ()
    flagged = {instance for k in kernels if k.is_uncalibrated for instance in k.instances}
    lines = [
        NodeCost(instance, counts, times[instance], instance in flagged)
        for instance, counts in work.items()
    ]
    return Costs(inference, target, lowered, lines, prediction, missing_peaks)
