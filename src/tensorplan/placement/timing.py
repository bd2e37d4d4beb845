"""How long nodes take on each side, and tensors between them."""

from collections import defaultdict
from functools import cache

from tensorplan.cost.costs import costs_of
from tensorplan.cost.counting import Count, least_bytes
from tensorplan.cost.device import Device, roofline
from tensorplan.inference import Inference
from tensorplan.ir import UNKNOWN, Dim, Fact, Node
from tensorplan.ir.dims import substitute, symbol, symbols

NOMINAL = "nominal"
_STAND_IN_BATCH = 1
_STAND_IN_SIZE = 128


class Clock:
    """Times a model. Placing needs numbers, so a dim that is open gets a stand-in size."""

    def __init__(self, inference: Inference, host: Device, device: Device | None, speedup: float):
        self.host, self.device, self.speedup = host, device, speedup
        self.stand_ins: dict[str, int] = {}  # those that some time rests on
        self.inaccurate: set[Node] = set()  # for want of a shape or a cost rule
        shapes = (inference.root.facts[value].shape for value in inference.model.graph.inputs)
        named = {name for name in inference.table.by_name if "batch" in name.lower()}
        self._batches = named or {str(shape[0]) for shape in shapes if shape and shape[1:]}
        self._inference = inference
        self._predicted: set[Device] = set()
        self.bytes_of = cache(self._bytes_of)

    def basis(self, device: Device | None) -> str:
        """What a side's times rest on. Stand-in sizes are always timed by peak rates."""
        return "calibrated" if device in self._predicted and not self.stand_ins else NOMINAL

    def both_ns(self, inference: Inference) -> tuple[dict[Node, float], dict[Node, float]]:
        """The time of each node of the main graph on the host, and on the delegate."""
        on_host = self._node_ns(inference, self.host)
        if self.device:
            return on_host, self._node_ns(inference, self.device)
        return on_host, {node: time / self.speedup for node, time in on_host.items()}

    def _node_ns(self, inference: Inference, device: Device) -> dict[Node, float]:
        @cache
        def supposed_ns(count: Count) -> float:
            timing = roofline(count.map(self._sized), device)
            return timing.total_ns if timing else 0

        times: defaultdict[Node, float] = defaultdict(float)
        costs = costs_of(inference, device)
        if costs.prediction:
            self._predicted.add(device)
        for line in costs.lines:
            node = line.row.outermost
            times[node] += line.timing.total_ns if line.timing else supposed_ns(line.row.count)
            if line.row.count.inaccurate:
                self.inaccurate.add(node)
        return times

    def _bytes_of(self, fact: Fact) -> int:
        return self._sized(least_bytes(fact))

    def _sized(self, dim: Dim) -> int:
        for name in sorted(symbols(dim).difference(self.stand_ins)):
            self.stand_ins[name] = _STAND_IN_BATCH if name in self._batches else _STAND_IN_SIZE
            for found in self._inference.symbols_in([symbol(name)]):
                if found.at_most is not UNKNOWN:
                    self.stand_ins[name] = min(self._sized(found.at_most), _STAND_IN_SIZE)
        size = substitute(dim, self.stand_ins)
        return max(size, 0) if isinstance(size, int) else 0
