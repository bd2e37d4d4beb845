"""Models in which chosen layers have other precisions."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorplan.analyses.constness import is_pure
from tensorplan.editing import Editor
from tensorplan.formats.onnx.domains import MICROSOFT, with_domain
from tensorplan.ir import BodyRef, Cloner, DType, Fact, Graph, Model, NativeOp, Node, Value
from tensorplan.quantization.builder import LayerBuilder
from tensorplan.quantization.layers import Layer
from tensorplan.quantization.precisions import Precision, as_it_is, limits_of, quantized
from tensorplan.quantization.schemes import SWITCHES
from tensorplan.quantization.statistics import Observed
from tensorplan.rewrite.naming import make_names_unique

Mixture: TypeAlias = Mapping[Layer, Precision]
"""Layers that it leaves out stay as they are."""

_ON_INTEGERS = ("Add", "Mul", "Relu", "Clip", "Concat", "MaxPool", "GlobalAveragePool")


class MixedModel(NamedTuple):
    model: Model
    layers: list[Layer | None]  # that each node of its main graph belongs to


@dataclass(frozen=True)
class Quantizer:
    model: Model
    layers: Sequence[Layer]
    seen: Mapping[Value, Observed]
    rounded: dict[Hashable, Any] = field(default_factory=dict)

    def taking(self, precision: Precision) -> list[Layer]:
        """The layers that can have a precision."""

        def is_seen(layer: Layer) -> bool:
            if layer.x not in self.seen or layer.kind != "conv":
                return layer.x in self.seen or layer.kind == "table"
            groups = layer.op.attributes.get("group", 1)
            channels = len(self.seen[layer.x].mean) / layer.weights().shape[1]
            return layer.y in self.seen and channels == groups

        fitting = [layer for layer in self.layers if layer.kind in precision.kinds]
        if precision.skips_depthwise:
            fitting = [layer for layer in fitting if not layer.is_depthwise]
        return [layer for layer in fitting if not self.seen or is_seen(layer)]

    def quantized(self, mixture: Mixture) -> MixedModel:
        edit = _Edit(self)
        integers: set[Value] = set()  # the tensors that are read through uint8 only
        for layer in self.layers:
            if precision := mixture.get(layer):
                if precision.gives_integers and _follows_integers(layer.x, integers):
                    edit.quantize_for_all(layer)
                    integers.add(layer.x)
                edit.replace(layer, precision.encode(edit.build, layer))
                if precision.gives_integers:
                    integers.add(layer.y)
                    edit.build.shared["quantized", layer.y] = edit.build.twins[layer.y]
        return edit.finish()

    def switchable(self, layers: Sequence[Layer], precision: Precision) -> Model:
        """With one more input, `SWITCHES`, that says for each of these layers whether it is narrow.

        So one session can try them all, where loading a model for each would take far longer.
        """
        edit = _Edit(self)
        build, result = edit.build, Fact(DType.FLOAT32, None)
        switches = Value(SWITCHES, declared=Fact(DType.BOOL, (len(layers),)))
        edit.model.graph.inputs.append(switches)
        for index, layer in enumerate(layers):
            bodies = []
            for encode in (precision.encode, as_it_is):
                y = encode(build, layer)
                y.declared = result
                bodies.append(Graph(y.name, [], [y], build.nodes, build.constants))
                build.nodes, build.constants, build.shared = [], [], {}
            switch = build.op("Gather", switches, np.array(index, np.int64))
            branch = NativeOp(
                "If", [switch], {"then_branch": BodyRef(0), "else_branch": BodyRef(1)}
            )
            edit.replace(layer, build.native(branch, [result], bodies)[0])
        return edit.finish().model


def _follows_integers(value: Value, integers: set[Value], steps: int = 4) -> bool:
    """Whether a few ops that engines have integer kernels for make it from quantized tensors."""
    node = value.producer
    if value in integers or not (node and steps and node.op in _ON_INTEGERS):
        return False
    sources = [x for x in node.inputs if x and not x.data]
    return all(x in integers or _follows_integers(x, integers, steps - 1) for x in sources)


class _Edit:
    """A copy of the model, while its layers are replaced."""

    def __init__(self, quantizer: Quantizer) -> None:
        self._cloner = cloner = Cloner()
        self.model = cloner.model(quantizer.model)
        self.build = LayerBuilder(
            self.model.dialect, cloner.values, quantizer.layers, quantizer.seen, quantizer.rounded
        )
        self._editor = Editor([self.model.graph])
        self._owners = {cloner.nodes[n]: layer for layer in quantizer.layers for n in layer.nodes}

    def replace(self, layer: Layer, y: Value) -> None:
        old = [self._cloner.nodes[node] for node in layer.nodes]
        self._insert(layer, old[-1])
        self._editor.transfer_output(self._cloner.values[layer.y], y)
        self._erase(old[::-1])

    def quantize_for_all(self, layer: Layer) -> None:
        """Has every reader of a layer's input take it through uint8."""
        x = self._cloner.values[layer.x]
        readers, through = (
            list(x.users),
            quantized(self.build, layer.x, limits_of(self.build, layer.x)),
        )
        assert x.producer
        self._insert(layer, x.producer, after=True)
        for reader in readers:
            self._editor.replace_input(reader, x, through)

    def finish(self) -> MixedModel:
        graph = self.model.graph
        needed = {v for v in graph.initializers if self._editor.uses(v) or v in graph.inputs}
        graph.initializers = [value for value in graph.initializers if value in needed]
        self._editor.close()
        make_names_unique(self.model)
        is_extended = any(n.domain == MICROSOFT for inner in graph.walk() for n in inner.nodes)
        model = with_domain(self.model, MICROSOFT) if is_extended else self.model
        return MixedModel(model, [self._owners.get(node) for node in graph.nodes])

    def _insert(self, layer: Layer, beside: Node, *, after: bool = False) -> None:
        build = self.build
        for node in build.nodes:
            node.name, node.origins = f"{layer.op.label}/{node.op}", layer.nodes
            self._owners[node] = layer
        self._editor.insert(build.nodes, beside, after=after)
        self.model.graph.initializers += build.constants
        build.nodes, build.constants = [], []

    def _erase(self, nodes: list[Node]) -> None:
        """Erases nodes, and the nodes that only they needed."""
        editor = self._editor
        for node in nodes:
            for value in editor.erase(node) if node in editor.places else ():
                source = value.producer
                if source and is_pure(source) and not any(map(editor.uses, source.outputs)):
                    nodes.append(source)
