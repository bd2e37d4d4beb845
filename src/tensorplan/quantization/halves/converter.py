"""Writing a copy of a model in which chosen units compute in 16 bits."""

from collections.abc import Collection, Container
from functools import cache

import numpy as np

from tensorplan.editing.editor import Editor
from tensorplan.formats.onnx.types import CODES
from tensorplan.formats.skeleton import LARGE_BYTES
from tensorplan.ir import (
    NOTHING_KNOWN,
    Array,
    ArrayData,
    Cloner,
    Data,
    DType,
    Graph,
    Model,
    Node,
    Value,
)
from tensorplan.ops.sources import Measure
from tensorplan.quantization.halves.dataflow import FloatDataflow, Unit
from tensorplan.quantization.halves.drafts import Drafts
from tensorplan.quantization.halves.masks import saturated, saturating
from tensorplan.rewrite.naming import make_names_unique


class Converter:
    """A tensor gets at most one cast, just after the node that gives it."""

    def __init__(self, flow: FloatDataflow, masks: Container[Value]) -> None:
        self.flow, self.masks = flow, masks
        self.rounded = cache(self._rounded)  # all mixtures share the weights

    def converted(self, units: Collection[Unit]) -> Model:
        return _Conversion(self, units).model

    def _rounded(self, value: Value) -> Data:
        return self.narrowed(self.flow.constants[value].array(), value)

    def narrowed(self, array: Array, value: Value) -> Data:
        array = saturated(array, self.flow.half) if value in self.masks else array
        return ArrayData(np.asarray(array).astype(self.flow.half.numpy))


class _Conversion:
    """Each of the model's values stays the float32 form of its tensor, and may get a narrow one."""

    def __init__(self, converter: Converter, units: Collection[Unit]) -> None:
        self._converter, self._flow = converter, converter.flow
        self._twins, self._drafts = Cloner(), Drafts(self._flow.model.dialect)
        self.model = self._twins.model(self._flow.model)
        self._narrow: dict[Value, Value] = {}
        self._made_narrow = {y for unit in units for y in unit.writes}
        for unit in units:
            self._retype(unit)
        at_hand = self._made_narrow | (self._flow.constants.keys() & self._narrow.keys())
        for unit in self._flow.units:  # a Shape needs no cast
            if isinstance(unit.spec, Measure) and (x := unit.node.inputs[0]) and x in at_hand:
                self._twins.nodes[unit.node].inputs[0] = self._narrow[x]
        graphs = list(self.model.graph.walk())
        self._read = {x for graph in graphs for node in graph.nodes for x in node.inputs}
        self._read.update(*(graph.outputs for graph in graphs))
        for graph in self._flow.model.graph.walk():
            self._add_casts(graph)
        Editor([self.model.graph]).close()  # which finds the captures
        make_names_unique(self.model)

    def _narrow_form(self, value: Value) -> Value:
        if value not in self._narrow:
            half = self._flow.half
            declared = value.declared and value.declared.typed(half)
            self._narrow[value] = Value(f"{value.name}_{half}", declared=declared)
        return self._narrow[value]

    def _retype(self, unit: Unit) -> None:
        node, half = self._twins.nodes[unit.node], self._flow.half
        for value, owner, position in unit.reads:
            narrow = self._narrow_form(value)
            if isinstance(owner, Node):
                node.inputs[position] = narrow
            else:
                self._twins.graphs[owner].outputs[position] = narrow
                narrow.declared = narrow.declared or NOTHING_KNOWN.typed(half)
        for value in unit.writes:
            narrow = self._narrow_form(value)
            if value.producer:
                node.outputs[unit.node.outputs.index(value)], narrow.producer = narrow, node
            else:
                body = self._flow.homes[value]
                self._twins.graphs[body].inputs[body.inputs.index(value)] = narrow
                narrow.declared = narrow.declared or NOTHING_KNOWN.typed(half)
        if unit.writes and node.op == "Cast":
            self._set_attribute(node, "to", CODES[half])
        elif node.op == "ConstantOfShape":
            fill = node.attributes.get("value")
            array = fill.array() if isinstance(fill, Data) else np.zeros(1, np.float32)
            self._set_attribute(node, "value", self._converter.narrowed(array, unit.writes[0]))

    def _set_attribute(self, node: Node, name: str, item: int | Data) -> None:
        node.attributes, node.source = {**node.attributes, name: item}, None
        node.spec = self.model.dialect.bind(node)

    def _add_casts(self, graph: Graph) -> None:
        twin = self._twins.graphs[graph]
        twin.nodes, twin.initializers = [], []
        for value in dict.fromkeys(graph.inputs + graph.initializers):
            if self._settle(value, twin) and value.data:
                twin.initializers.append(self._twins.values[value])
        self._drafts.move_into(twin)
        for node in graph.nodes:
            is_needed = [self._settle(value, twin) for value in node.outputs if value]
            if all(is_needed):
                twin.nodes.append(self._twins.nodes[node])
            self._drafts.move_into(twin)

    def _settle(self, value: Value, graph: Graph) -> bool:
        """Gives each form of a tensor a source. False for a constant that only has 16 bits."""
        if (narrow := self._narrow.get(value)) is None:
            return True
        wide, half, data = (
            self._twins.values[value],
            self._flow.half,
            self._flow.constants.get(value),
        )
        is_wide_read = wide in self._read
        if value in self._made_narrow:
            if is_wide_read:
                self._drafts.cast(narrow, DType.FLOAT32)
                self._drafts.give(wide)
            else:
                narrow.name = value.name
        elif data and not (is_wide_read and data.nbytes >= LARGE_BYTES):  # weights are stored once
            narrow.data = self._converter.rounded(value)
            graph.initializers.append(narrow)
            if not is_wide_read:
                narrow.name = value.name
                return False
        else:
            x = saturating(self._drafts, wide, half) if value in self._converter.masks else wide
            self._drafts.cast(x, half)
            self._drafts.give(narrow)
        return True
