"""Where the casts go: the units whose 16-bit form saves more than the casts around it cost."""

from collections.abc import Collection

import numpy as np

from tensorplan.analyses.mincut import best_subset
from tensorplan.ir import Value
from tensorplan.quantization.halves.dataflow import FloatDataflow, Unit
from tensorplan.quantization.halves.ranges import Ranges, Seen

# Costs are bytes of memory traffic.
_SAVED, _CAST = 2, 6  # for each element
_LAUNCH = 1 << 16  # of any kernel, however small


class CastPlanner:
    def __init__(self, flow: FloatDataflow, ranges: Ranges) -> None:
        self._flow, self._ranges = flow, ranges
        self._gains = np.array([self.saved_bytes(unit) for unit in flow.units], float)
        tensors = list(dict.fromkeys(x for unit in flow.units for x in unit.tensors))
        tensors = [x for x in tensors if x not in flow.constants]
        costs = [
            (_CAST * self._size(x) + _LAUNCH) * ranges.runs.get(flow.homes[x], 0) for x in tensors
        ]
        self._costs = np.array(costs, float)
        numbers, outside = {unit: at for at, unit in enumerate(flow.units)}, len(flow.units)
        ends: list[tuple[int, int]] = []
        for at, x in enumerate(tensors):
            for unit in (flow.writer.get(x), *flow.readers[x]):
                ends.append((at, numbers[unit] if unit and x in unit.tensors else outside))
            if x in flow.model.graph.outputs:
                ends.append((at, outside))
        self._ends = np.array(ends, int).reshape(-1, 2).T

    def saved_bytes(self, unit: Unit) -> float:
        if unit.spec.is_view:
            return 0
        return _SAVED * sum(map(self._size, unit.tensors)) * self._ranges.runs.get(unit.graph, 0)

    def narrow_units(self, allowed: Collection[Unit], required: Collection[Unit]) -> list[Unit]:
        units = self._flow.units
        must, may = (np.array([u in some for u in units], bool) for some in (required, allowed))
        chosen = best_subset(self._gains, must, may, self._costs, self._ends[0], self._ends[1])
        return [unit for unit, is_chosen in zip(units, chosen, strict=True) if is_chosen]

    def _size(self, value: Value) -> float:
        data = self._flow.constants.get(value)
        return data.size if data else self._ranges.tensors.get(value, Seen()).size
