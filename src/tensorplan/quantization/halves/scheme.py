"""The scheme: each layer is in float32, or in one 16-bit type."""

from collections import defaultdict
from collections.abc import Sequence

from tensorplan.ir import DType, Fact, Model, Node, Value
from tensorplan.quantization.halves.casts import CastPlanner
from tensorplan.quantization.halves.converter import Converter
from tensorplan.quantization.halves.dataflow import FloatDataflow, Unit, facts_of
from tensorplan.quantization.halves.hazards import Hazards
from tensorplan.quantization.halves.ranges import Ranges
from tensorplan.quantization.halves.switches import with_switches
from tensorplan.quantization.schemes import Precisions, Scheme

_BYTES_PER_MAC = 4  # what a MAC counts for beside memory traffic, so that MACs count most


class Halves(Scheme):
    """A layer is a product, with the lighter units that follow it up to the next product.

    Light units that follow no product, such as an embedding's, make layers of their own.
    """

    widest = DType.FLOAT32.value

    def __init__(self, flow: FloatDataflow, ranges: Ranges) -> None:
        self.model, self.narrower = flow.model, [flow.half.value]
        self._flow, self._ranges = flow, ranges
        hazards = Hazards(flow, ranges)
        self._converter, self._planner = Converter(flow, hazards.masks), CastPlanner(flow, ranges)
        self._refusals = {unit: why for unit in flow.units if (why := hazards.refusal(unit))}
        self._products = {unit.node: unit for unit in flow.units if unit.macs}
        self.macs = {node: self._sampled_macs(unit) for node, unit in self._products.items()}
        allowed = set(flow.units).difference(self._refusals)
        narrow = self._planner.narrow_units(allowed, allowed.intersection(self._products.values()))
        self._members = self._grouped(set(narrow))
        self.layers = list(self._members)

    def quantized(self, precisions: Precisions) -> Model:
        layers = [layer for layer in self.layers if precisions.get(layer) in self.narrower]
        allowed = {unit for layer in layers for unit in self._members[layer]}
        required = {units[0] for layer in layers if (units := self._members[layer])}
        return self._converter.converted(self._planner.narrow_units(allowed, required))

    def cost(self, layer: Node, precision: str) -> float:
        traffic = sum(map(self._planner.saved_bytes, self._members[layer]))
        return (self.macs.get(layer, 0) * _BYTES_PER_MAC + traffic) * DType(precision).bits / 16

    def refusal(self, layer: Node, precision: str) -> str | None:
        return self._refusals.get(self._products[layer]) if layer in self._products else None

    def switchable(self, layers: Sequence[Node], precision: str) -> Model:
        members = [self._members[layer] for layer in layers]
        return with_switches(self._flow, members, self._converter.masks)

    def narrow_products(self, model: Model) -> set[Node]:
        """The products that are in 16 bits in a result of `quantized`, which keeps their order."""
        facts, ops = facts_of(model), {node.op for node in self._products}
        old, new = (
            [node for graph in each.graph.walk() for node in graph.nodes if node.op in ops]
            for each in (self.model, model)
        )
        return {
            node
            for node, twin in zip(old, new, strict=True)
            if any(y in facts and facts[y].dtype is self._flow.half for y in twin.outputs if y)
        }.intersection(self._products)

    def kept_nodes(self) -> dict[str, list[Node]]:
        """The light nodes that must stay in float32, by the reason."""
        kept: defaultdict[str, dict[Node, None]] = defaultdict(dict)
        for unit, reason in self._refusals.items():
            if unit.tensors and not (unit.macs or unit.spec.is_view):
                kept[reason][unit.node] = None
        return {reason: list(nodes) for reason, nodes in kept.items()}

    def _sampled_macs(self, unit: Unit) -> float:
        def sampled(value: Value | None) -> Fact:
            fact = self._flow.fact(value)
            return fact.like(self._ranges.shapes[value]) if value in self._ranges.shapes else fact

        runs = self._ranges.runs.get(unit.graph, 0)
        macs = self._flow.macs(unit.node, sampled) if runs else 0
        return macs * runs if isinstance(macs, int) else 0

    def _grouped(self, narrow: set[Unit]) -> dict[Node, list[Unit]]:
        """The narrow units of each layer, its main one first. A refused product has none."""
        members: dict[Node, list[Unit]] = {}
        layer_of: dict[Value, Node] = {}
        ranks: dict[Node, tuple[bool, int]] = {}  # a unit joins the latest product before it
        for unit in self._flow.units:
            before = [layer_of[x] for x in unit.inputs if x in layer_of]
            layer = (
                unit.node if unit.macs else max(before, key=ranks.__getitem__, default=unit.node)
            )
            if unit in narrow:
                members.setdefault(layer, []).append(unit)
                ranks.setdefault(layer, (bool(unit.macs), len(members)))
            elif unit.macs:
                members[layer] = []
            if layer in ranks:
                layer_of |= dict.fromkeys(unit.outputs, layer)
        return members
