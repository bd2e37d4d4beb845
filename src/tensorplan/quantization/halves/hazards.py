"""What has to stay in float32 whatever the samples' error, and why.

Samples show neither the longest input, nor silence, nor every mask. So most of these rules read
the graph, and only the last reads the ranges.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from math import inf

import numpy as np
from ml_dtypes import finfo

from tensorplan.ir import Data, DType, Effect, Value
from tensorplan.ops.control import Loop
from tensorplan.ops.elementwise import Cast, Clip
from tensorplan.ops.indexing import OneHot
from tensorplan.ops.matmul import MatMul
from tensorplan.ops.norm import BatchNorm, Softmax
from tensorplan.ops.pool import Pool
from tensorplan.ops.quantize import Dequantize, DynamicQuantize, Quantize
from tensorplan.ops.reduce import ArgReduce, Reduce
from tensorplan.ops.resize import Resize
from tensorplan.ops.selection import NonMaxSuppression, NonZero, TopK, Unique
from tensorplan.ops.signal import PairedFourier, ShortTimeFourier
from tensorplan.ops.sources import Range
from tensorplan.quantization.halves import growth
from tensorplan.quantization.halves.dataflow import FloatDataflow, Unit
from tensorplan.quantization.halves.masks import Masks
from tensorplan.quantization.halves.ranges import Ranges, Seen
from tensorplan.quantization.halves.sums import has_open_terms, is_sum

HEADROOM = 8  # how many times larger, or smaller, a tensor may get than the samples made it
_MOST_TERMS = 256  # that a runtime may add up in 16 bits, as WebGPU does

_COMPARISONS = ("equal", "greater", "greater_equal", "less", "less_equal")
_STEPS = ("floor", "ceil", "round", "sign", "mod", "fmod")
_SELECTIONS = ArgReduce | TopK | NonMaxSuppression | NonZero | Unique | OneHot
_COORDINATES = {"GridSample": 1, "RoiAlign": 1, "MaxRoiPool": 1, "DeformConv": 2}  # by input
_SUMS_POWERS = (
    *("ReduceL2", "ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp", "ReduceProd", "CumProd"),
    *("LpNormalization", "LpPool", "GlobalLpPool", "LRN", "MeanVarianceNormalization", "Det"),
)


class Hazards:
    def __init__(self, flow: FloatDataflow, ranges: Ranges) -> None:
        self._flow, self._ranges, self._half = flow, ranges, flow.half
        limits = finfo(flow.half.numpy)  # type: ignore[no-untyped-call]
        self._largest, self._smallest = float(limits.max), float(limits.smallest_normal)
        self._limit = self._largest / HEADROOM
        self._seen = ranges.tensors | {
            value: _range_of(data)
            for value, data in flow.constants.items()
            if data.dtype is DType.FLOAT32
        }
        self.masks = Masks(flow, self._seen, self._limit)
        self._unbounded = growth.unbounded(flow, ranges)

    def refusal(self, unit: Unit) -> str | None:
        return next(self._refusals(unit), None)

    def _refusals(self, unit: Unit) -> Iterator[str]:
        flow, node = self._flow, unit.node
        if not self._ranges.runs.get(unit.graph):
            yield "no sample reaches it"
        if unit in self._quantized:
            yield "it is quantized already"
        if not unit.tensors:
            if DType.UNKNOWN in (flow.fact(x).dtype for x in unit.inputs + unit.outputs):
                yield "the types of its tensors are unknown"
            elif any(map(flow.is_float32, unit.inputs + unit.outputs)):
                yield f"{node.op} does not take {self._half} in this model's opset"
            yield "it is not in float32"
        if node.op == "BitCast":
            yield "it reads a number's bits"
        if unit.spec.effects is Effect.RANDOM:
            yield "it would draw other random numbers"
        if node.op in _SUMS_POWERS or isinstance(unit.spec, PairedFourier | ShortTimeFourier):
            yield f"{node.op} needs more range inside than its result shows"
        if reason := self._exact.get(unit):
            yield reason
        yield from filter(None, map(self._unbounded.get, unit.tensors))
        if is_sum(unit):
            yield from self._of_sum(unit)
        saturates = self.masks.may_saturate(unit)
        for value in unit.tensors:
            if value not in self.masks:
                yield from self._of_range(unit, value)
            elif not saturates:
                yield f"it may hold a mask or a constant that is too large for {self._half}"

    def _of_sum(self, unit: Unit) -> Iterator[str]:
        """A mean is a sum until its last step."""
        x, y = (self._seen.get(side[0], Seen()) for side in (unit.inputs, unit.outputs))
        kernel = unit.spec.kernel if isinstance(unit.spec, Pool) else None
        terms = np.prod(kernel) if kernel else x.size / max(y.size, 1)
        if has_open_terms(self._flow, unit):
            yield "it adds up more terms as the input grows"
        if terms > _MOST_TERMS or terms * y.peak > self._limit:
            yield f"it adds up too much for runtimes that sum in {self._half}"

    def _of_range(self, unit: Unit, value: Value) -> Iterator[str]:
        data, seen = self._flow.constants.get(value), self._seen.get(value)
        if seen is None:
            yield "no sample reaches it"
        elif seen.peak > (self._largest if data else self._limit):
            yield f"its values are near or past {self._half}'s limit of {self._largest:.5g}"
        elif data is None:
            if 0 < seen.peak < self._smallest * HEADROOM:
                yield f"its values are so small that {self._half} would lose their digits"
            if isinstance(unit.spec, Softmax) and self._is_wide(unit.spec, value):
                yield f"its probabilities are too many, and so too small, for {self._half}"
        elif 0 < self._least_that_matters(unit, value, data) < self._smallest:
            yield f"it has a constant, such as an epsilon, that is too small for {self._half}"

    def _is_wide(self, spec: Softmax, value: Value) -> bool:
        width = self._flow.fact(value).dim(spec.axis)
        return isinstance(width, int) and width * self._smallest > 1

    def _least_that_matters(self, unit: Unit, value: Value, data: Data) -> float:
        """The size of what must not be flushed to zero in a constant, or 0 if all of it may be."""
        position = unit.node.inputs.index(value) if value in unit.node.inputs else 0
        if unit.function == "div" and position == 1:
            return float(np.abs(data.array()).min(initial=inf))
        if isinstance(unit.spec, BatchNorm) and position == 4:
            return float(data.array().min(initial=inf)) + unit.spec.epsilon
        is_bias = unit.function in ("add", "sub") or position >= 2
        return 0 if is_bias and data.size > 1 else self._seen[value].peak

    @cached_property
    def _quantized(self) -> set[Unit]:
        """With the float ops that a runtime fuses with them, such as a Conv between Q and DQ."""
        flow, found = self._flow, set[Unit]()
        for unit in flow.units:
            is_integer = unit.macs and not flow.fact(unit.inputs[0]).dtype.is_float
            if is_integer or isinstance(unit.spec, Quantize | DynamicQuantize | Dequantize):
                found.add(unit)
            if is_integer or isinstance(unit.spec, Dequantize):
                readers = [each for y in unit.outputs for each in flow.readers[y]]
                casts = [each for each in readers if isinstance(each.spec, Cast)]
                found.update(readers, *(flow.readers[each.outputs[0]] for each in casts))
        return found

    @cached_property
    def _exact(self) -> Mapping[Unit, str]:
        """The units that need more than 16 bits of their inputs, with those that lead to them."""
        flow, found = self._flow, dict[Unit, str]()
        for unit in flow.units:
            if operands := self._near_zero(unit):
                before = flow.upstream(operands, _keeps_near_zero)
                if unit.function in ("reciprocal", "pow"):  # whose result may be huge
                    before.update(*(flow.readers[y] for y in unit.outputs))
                reason = "it is part of a divisor, a root or a logarithm, which may be near 0"
                found |= dict.fromkeys({unit, *before}, reason)
            elif unit.function in ("sin", "cos", "tan"):
                before = flow.upstream(unit.inputs, growth.only_moves)
                found |= dict.fromkeys(
                    {unit, *before}, "it is part of an angle, which must be exact"
                )
        last = flow.upstream(flow.model.graph.outputs, growth.only_moves)
        reason = "it gives probabilities, of which 16 bits would round some to 0 or 1"
        found |= {u: reason for u in last if u.function == "sigmoid" or u.node.op == "Softmax"}
        deciding = {unit: xs for unit in flow.units if (xs := self._deciding(unit))}
        before = flow.upstream((x for xs in deciding.values() for x in xs), _is_light)
        reason = "it is part of a comparison, an index or a coordinate, which must be exact"
        found |= dict.fromkeys([*deciding, *filter(_is_light, before)], reason)
        sizes = (x for unit in flow.units for x in self._sizes(unit))
        before = flow.upstream(sizes, lambda unit: not self._decides(unit))
        reason = "its result decides a tensor's size, which must be exact"
        found |= dict.fromkeys(before, reason)
        for unit in flow.units:  # moving what may be rounded already does no more harm
            if (growth.only_moves(unit) or unit.function == "neg") and unit not in deciding:
                writers = [flow.writer.get(x) for x in unit.inputs if flow.is_float32(x)]
                if writers and all(each and each not in found for each in writers):
                    found.pop(unit, None)
        return found

    def _near_zero(self, unit: Unit) -> list[Value]:
        """The computed operands whose smallest values matter most."""
        operands = unit.inputs[1:] if unit.function == "div" else unit.inputs[:1]
        if unit.function == "pow":
            exponent = self._flow.fact(unit.inputs[-1]).array()
            operands = operands if exponent is None or (exponent < 1).any() else []
        elif unit.function not in ("div", "reciprocal", "sqrt", "log"):
            return []
        return [x for x in operands if self._flow.is_float32(x) and x not in self._flow.constants]

    def _deciding(self, unit: Unit) -> list[Value]:
        """The float operands in which the least rounding may change the result by a whole step."""
        flow = self._flow
        if (position := _COORDINATES.get(unit.node.op)) is not None:
            return [x for x in unit.node.inputs[position : position + 1] if x]
        is_truncation = (
            isinstance(unit.spec, Cast) and not flow.fact(unit.outputs[0]).dtype.is_float
        )
        is_sign_test = unit.function in _COMPARISONS[1:] and any(
            x in flow.constants and not self._seen.get(x, Seen()).peak for x in unit.inputs
        )
        if is_truncation or unit.function in _STEPS or (self._decides(unit) and not is_sign_test):
            return [x for x in unit.inputs if flow.is_float32(x)]
        return []

    def _decides(self, unit: Unit) -> bool:
        return unit.function in _COMPARISONS or isinstance(unit.spec, _SELECTIONS)

    def _sizes(self, unit: Unit) -> list[Value]:
        """The operands that set the size of its result, or the trips of its loop."""
        if isinstance(unit.node.spec, Loop) and unit.node.spec.limit is not None:
            return [x for x in unit.node.inputs[:1] if x]
        if isinstance(unit.spec, Range):
            return unit.inputs
        if unit.macs or unit.node.op.startswith("Gather"):
            return []
        is_scaled = isinstance(unit.spec, Resize)
        return [x for x in unit.settings if is_scaled or self._flow.fact(x).dtype.is_integer]


def _range_of(data: Data) -> Seen:
    array = data.array()
    low, high = np.fmin.reduce(array, None, initial=0), np.fmax.reduce(array, None, initial=0)
    return Seen(float(low), float(high), data.size)


def _is_light(unit: Unit) -> bool:
    """Whether it is neither a product nor a norm. What rounding does to those is measured."""
    return not (unit.macs or growth.is_norm(unit))


def _keeps_near_zero(unit: Unit) -> bool:
    is_sum_of_parts = isinstance(unit.spec, Reduce | Pool | MatMul | Clip)
    return is_sum_of_parts or unit.function in ("add", "max", "sqrt") or growth.only_moves(unit)
