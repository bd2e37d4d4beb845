"""Additive masks: huge numbers that a softmax turns into zeros.

A plain cast would make them infinite, and a row that is all masked would then give NaN. On their
way to a softmax they can saturate instead, with room left for the scores that are added to them.
Samples need not mask anything, so masks are found from their constants.
"""

from collections.abc import Mapping

import numpy as np

from tensorplan.ir import Array, Data, DType, Value
from tensorplan.ops.attention import Attention
from tensorplan.quantization.halves.dataflow import FloatDataflow, Unit
from tensorplan.quantization.halves.drafts import Drafts
from tensorplan.quantization.halves.growth import keeps_size, only_moves
from tensorplan.quantization.halves.ranges import Seen

_BOUNDS = {DType.FLOAT16: 2.0**15, DType.BFLOAT16: 2.0**127}  # half of each type's range


class Masks:
    """The tensors that may hold a huge constant, whether or not it is a mask."""

    def __init__(self, flow: FloatDataflow, seen: Mapping[Value, Seen], limit: float) -> None:
        self._flow, self._seen, self._limit = flow, seen, limit
        self._softened: set[Value] = set()  # those that only softmaxes read, in the end
        latest_first = [y for unit in reversed(flow.units) for y in unit.outputs]
        for value in latest_first + flow.model.graph.inputs:
            readers, is_output = flow.readers[value], value in flow.model.graph.outputs
            if readers and not is_output and all(self._softens(unit, value) for unit in readers):
                self._softened.add(value)
        sources = [x for x in flow.constants if x in seen and seen[x].peak > limit]
        sources = [x for x in sources if self._is_added(x)]
        sources += [x for x in flow.model.graph.inputs if x in seen and x in self._softened]
        for unit in flow.units:
            if isinstance(fill := unit.node.attributes.get("value"), Data) and unit.writes:
                sources += unit.writes if np.abs(fill.array()).max() > limit else ()
        self._values = flow.downstream(dict.fromkeys(sources), keeps_size)

    def __contains__(self, value: object) -> bool:
        return value in self._values

    def may_saturate(self, unit: Unit) -> bool:
        """Whether the unit computes the same in the end if its huge values saturate."""
        held = [use.value for use in unit.reads if use.value in self]
        if unit.function == "add" and len(held) > 1:
            return False
        tops = (self._seen.get(x, Seen()).high for x in unit.tensors if x in self)
        if max(tops, default=0) > self._limit:
            return False
        is_passed_on = all(y in self._softened for y in unit.writes if y in self)
        return is_passed_on and all(self._softens(unit, x) for x in held)

    def _softens(self, unit: Unit, x: Value) -> bool:
        if (
            unit.node.op == "Attention"
            and isinstance(unit.spec, Attention)
            and not unit.node.domain
        ):
            return x not in unit.node.inputs[:3] + unit.node.inputs[4:]
        if only_moves(unit) or unit.function in ("add", "min", "max"):
            return self._softened.issuperset(unit.outputs)
        return unit.node.op == "Softmax"

    def _is_added(self, constant: Value) -> bool:
        """Whether arithmetic hands it on, or attention takes it. A large weight is no mask."""
        readers = self._flow.readers[constant]
        return any(keeps_size(u, constant) or self._softens(u, constant) for u in readers)


def saturated(array: Array, half: DType) -> Array:
    """Infinities stay, as a model may count on the NaN that they lead to."""
    return np.where(np.isinf(array), array, array.clip(-_BOUNDS[half], _BOUNDS[half]))


def saturating(drafts: Drafts, x: Value, half: DType) -> Value:
    """`saturated`, as nodes."""
    low, high, largest = (
        np.array(number, np.float32)
        for number in (-_BOUNDS[half], _BOUNDS[half], np.finfo(np.float32).max)
    )
    is_infinite = drafts.op("Greater", drafts.op("Abs", x), largest)
    return drafts.op("Where", is_infinite, x, drafts.op("Clip", x, low, high))
