"""A whole model's costs on a device."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from tensorplan.cost.device import Device, Timing, roofline
from tensorplan.cost.latency.prediction import Prediction, predict
from tensorplan.cost.memory import Memory, memory_of
from tensorplan.cost.parameters import Parameters, parameters_of
from tensorplan.cost.rows import Row, rows_of
from tensorplan.inference import Inference
from tensorplan.ir import UNKNOWN, Dim
from tensorplan.ir.dims import total


class Line(NamedTuple):
    row: Row
    timing: Timing | None  # None while the row's counts are formulas
    is_uncalibrated: bool = False  # its kernel is outside what the device's calibration covers


class Sum(NamedTuple):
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
    def of(cls, lines: Sequence[Line]) -> "Sum":
        counts = Counter(line.row.count for line in lines).items()
        return cls(
            len(lines),
            total(n * count.macs for count, n in counts),
            total(n * count.ops for count, n in counts),
            total(n * count.bytes for count, n in counts),
            *_time(line.timing for line in lines),
            sum(n for count, n in counts if count.unknown_shapes),
            sum(n for count, n in counts if not count.has_rule),
        )._without_false_zeros()

    @classmethod
    def of_one(cls, line: Line) -> "Sum":
        count = line.row.count
        time = _time([line.timing])
        gaps = count.unknown_shapes, not count.has_rule
        return cls(1, count.macs, count.ops, count.bytes, *time, *gaps)._without_false_zeros()

    def _without_false_zeros(self) -> "Sum":
        if not (self.unknown_shapes or self.without_cost_rule):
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
    device: Device
    lines: Sequence[Line]
    parameters: Parameters
    memory: Memory
    prediction: Prediction | None = None  # None: the times are a roofline's

    @cached_property
    def totals(self) -> Sum:
        return Sum.of(self.lines)

    @cached_property
    def by_op(self) -> dict[str, Sum]:
        groups: defaultdict[str, list[Line]] = defaultdict(list)
        for line in self.lines:
            groups[line.row.node.op].append(line)
        return {op: Sum.of(lines) for op, lines in groups.items()}

    @property
    def peak_activation_bytes(self) -> Dim:
        peak = self.memory.peak_bytes
        return UNKNOWN if peak == 0 and self.totals.unknown_shapes else peak

    @property
    def blocker(self) -> Row | None:
        """The first node that keeps the totals from being whole."""
        return next((line.row for line in self.lines if line.row.count.inaccurate), None)

    @property
    def open_branches(self) -> list[Row]:
        return [row for row, *_ in self.lines if row.is_assumed and row.is_open_branch]


def costs_of(inference: Inference, device: Device) -> Costs:
    timed = cache(lambda count: roofline(count, device))
    rooflines = {row: timed(row.count) for row in rows_of(inference)}
    prediction = device.calibration and predict(inference, rooflines, device, device.calibration)
    if prediction:
        lines = _predicted(rooflines, prediction)
    else:
        lines = [Line(row, timing) for row, timing in rooflines.items()]
    parameters, memory = parameters_of(inference.model), memory_of(inference)
    return Costs(inference, device, lines, parameters, memory, prediction or None)


def _predicted(rooflines: Mapping[Row, Timing | None], prediction: Prediction) -> list[Line]:
    """A roofline still says what bounds each node."""
    flagged = {
        row for kernel in prediction.kernels if kernel.is_uncalibrated for row in kernel.rows
    }
    lines = []
    for row, ns in prediction.by_row(rooflines).items():
        bounds = rooflines[row]
        timing = None if bounds is None or ns is None else bounds._replace(total_ns=ns)
        lines.append(Line(row, timing, row in flagged))
    return lines
