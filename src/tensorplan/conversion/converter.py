"""A walk over a model's nodes, which hands each to its family's rule."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from tensorplan.conversion.builder import Builder, Unsupported, narrow_type, narrowed
from tensorplan.conversion.images import channel_axes
from tensorplan.conversion.ports import Converted, PortMapping
from tensorplan.conversion.refusals import open_shape_error, unsupported_error
from tensorplan.conversion.rules import RULES, Operation
from tensorplan.conversion.rules.elementwise import applied
from tensorplan.conversion.simplifying import fused, pinned, simplified, spec_of
from tensorplan.conversion.tensors import Tensor, in_order
from tensorplan.errors import UsageError, blaming, holding_warnings
from tensorplan.formats.tflite.blank import blank_model
from tensorplan.formats.transforms import frozen
from tensorplan.heap import gc_paused
from tensorplan.inference import NO_PINS, Pins, infer
from tensorplan.ir import (
    LEFT_OUT,
    Array,
    ArrayData,
    Dialect,
    Graph,
    Model,
    Node,
    Op,
    Operand,
    Value,
    needed_for,
)
from tensorplan.ops.sources import Constant
from tensorplan.ops.views import Identity
from tensorplan.rewrite import Match
from tensorplan.rewrite.naming import make_names_unique


def to_tflite(model: Model, pins: Pins = NO_PINS) -> Converted:
    """A float32 TFLite model of static shapes. Inputs and outputs keep their names and order."""
    with blaming(model.origin), gc_paused():
        if model.dialect.name == "tflite":
            raise UsageError("this is a TFLite model already")
        original = pinned(frozen(model), pins.resolved(model.graph.inputs))
        for value in original.graph.inputs:
            if not (value.declared and value.declared.is_static):
                raise open_shape_error(value)
        walk = _Walk(simplified(original), model.dialect)
        inputs = {value.name: walk.input(value) for value in walk.graph.inputs}
        if refused := walk.nodes():
            raise unsupported_error(model, original, refused)
        outputs = {value.name: walk.output(value) for value in dict.fromkeys(walk.graph.outputs)}
        converted = replace(blank_model(), graph=walk.finished(), origin=model.origin)
        make_names_unique(converted)
        return Converted(fused(converted), inputs, outputs)


class _Walk:
    """Constants keep their own types until a rule reads them as data."""

    def __init__(self, model: Model, dialect: Dialect) -> None:
        self.graph, self._dialect, self._b = model.graph, dialect, Builder()
        with holding_warnings():
            self._facts = infer(model, Pins(trust_defaults=False)).root.facts
        self._channels = channel_axes(self.graph, self._facts)
        self._constants: dict[Value, Array] = {}
        self._tensors: dict[Value, Tensor] = {}
        self._inputs: dict[Value, Value] = {}
        self._outputs: dict[Value, Value] = {}
        self._taken: set[Value] = set()  # the new model's inputs and outputs

    def input(self, value: Value) -> PortMapping:
        port, fact = self._port(value), self._facts[value]
        try:
            stored = fact.typed(narrow_type(fact.dtype)).like(map(fact.dim, port.permutation))
        except Unsupported as error:
            raise UsageError(f"input '{value.name}' is {fact}, and {error}") from None
        if fact.size == 0:
            self._constants[value] = np.empty(fact.static_shape, fact.dtype.numpy)
        new = self._inputs[value] = self._b.new_value("input", stored)
        new.name = value.name
        self._taken.add(new)
        self._tensors[value] = self._b.tensor(new, fact.static_shape, in_order(port.permutation))
        return port

    def nodes(self) -> dict[Node, str]:
        """Converts all that the outputs need. Gives the nodes that cannot be written, and why."""
        needed, refused = needed_for(value.producer for value in self.graph.outputs), {}
        for node in filter(needed.__contains__, self.graph.nodes):
            if not all(map(self._is_defined, node.reads())):
                continue  # it follows a refused node whose result has no static type
            try:
                self._node(node)
            except Unsupported as error:
                refused[node] = str(error)
                self._stand_in_for(node)
        return refused

    def output(self, value: Value) -> PortMapping:
        b, port = self._b, self._port(value)
        b.origin, b.scope = value.producer, value.name
        if value in self._inputs:
            self._outputs[value] = self._inputs[value]
            return port
        try:
            stored = b.value(b.laid_out(self._tensor(value), in_order(port.permutation)))
        except Unsupported as error:
            raise UsageError(f"output '{value.name}' cannot be written: {error}") from None
        assert stored
        if stored in self._taken or not stored.producer:
            stored = b.build(Identity(), stored)
        stored.name, self._outputs[value] = value.name, stored
        self._taken.add(stored)
        return port

    def finished(self) -> Graph:
        outputs = [self._outputs[value] for value in self.graph.outputs]
        needed = needed_for(value.producer for value in outputs)
        nodes = [node for node in self._b.nodes if node in needed]
        read = {value for node in nodes for value in node.inputs}
        constants = [value for value in self._b.constants if value in read]
        for value in constants:  # a search writes them many times, so they are transposed once
            assert value.data
            value.data = ArrayData(np.asarray(value.data.array(), order="C"))
        return Graph("main", list(self._inputs.values()), outputs, nodes, constants)

    def _port(self, value: Value) -> PortMapping:
        fact = self._facts[value]
        axes, channels = range(fact.rank or 0), self._channels.get(value)
        order = sorted(axes, key=lambda axis: axis == channels) if len(axes) > 2 else axes
        return PortMapping(tuple(order), fact.dtype)

    def _is_defined(self, value: Value) -> bool:
        return value in self._tensors or value in self._constants or value.data is not None

    def _constant(self, operand: Operand) -> Array | None:
        if not isinstance(operand, Value):
            return operand
        if operand.data and operand not in self._constants and operand not in self._inputs:
            self._constants[operand] = operand.data.array()
        return self._constants.get(operand)

    def _tensor(self, operand: Operand) -> Tensor:
        if (array := self._constant(operand)) is not None:
            return Tensor.of(narrowed(array))
        if not isinstance(operand, Value) or operand not in self._tensors:
            raise Unsupported("an operand is missing")
        return self._tensors[operand]

    def _node(self, node: Node) -> None:
        b, spec = self._b, spec_of(node, self._dialect)
        if isinstance(node.spec, Constant) and node.spec.tensor and node.outputs[0]:
            self._constants[node.outputs[0]] = node.spec.tensor.array()
            return
        match = Match(node, spec or node.spec, self._facts)
        if spec and not all(fact.is_static for fact in match.results if fact.present):
            raise Unsupported("the shape of its result depends on data")
        if self._folded(match):
            return
        if spec is None or type(spec) not in RULES or spec.effects:
            raise Unsupported("there is no rule for this op")
        b.origin, b.scope = node, next(value.name for value in node.outputs if value)
        first = len(b.nodes)
        made = RULES[type(spec)](b, Operation(match, self._tensor, self._constant))
        tensors = [made] if isinstance(made, Tensor) else list(made)
        if spec.activation:
            tensors[0] = applied(b, spec.activation, tensors[0])
        for at, value in enumerate(node.outputs):
            if value and at < len(tensors):
                self._define(value, tensors[at], b.nodes[first:])
            elif value and self._is_read(value):
                raise Unsupported(f"TFLite's op does not give '{value.name}'")

    def _is_read(self, value: Value) -> bool:
        return value in self.graph.outputs or any(value in n.reads() for n in self.graph.nodes)

    def _define(self, value: Value, x: Tensor, drafted: list[Node]) -> None:
        if x.array is not None:
            self._constants[value] = x.array
            return
        self._tensors[value] = x
        if isinstance(x.source, Value) and x.source.producer in drafted:
            x.source.name = value.name

    def _folded(self, match: Match[Op]) -> bool:
        """Computes a node on constants. `rewrite` leaves those that would make its file larger."""
        spec, results = match.spec, match.results
        if spec.effects or not all(fact.is_static and fact.dtype.bits for fact in results):
            return False
        arrays = [
            np.empty(fact.static_shape, fact.dtype.numpy) if fact.size == 0 else fact.array()
            for fact in results
        ]
        operands = [LEFT_OUT if x is None else self._constant(x) for x in match.operands]
        known = [array for array in operands if array is not None]
        is_computed = spec.is_exact and not spec.activation and len(known) == len(operands)
        if is_computed and any(array is None for array in arrays):
            with np.errstate(all="ignore"), suppress(IndexError, ValueError):
                arrays = [*(spec.evaluate(known, results) or arrays)]
        for value, fact, array in zip(match.node.outputs, results, arrays, strict=False):
            if value and array is not None:
                typed = array.astype(fact.dtype.numpy, copy=False)
                self._constants[value] = np.broadcast_to(typed, fact.static_shape)
        return all(value in self._constants for value in filter(None, match.node.outputs))

    def _stand_in_for(self, node: Node) -> None:
        """Lets the walk go on, so that one error names all the nodes that stand in the way."""
        for value in filter(None, node.outputs):
            if (fact := self._facts[value]).is_static:
                with suppress(Unsupported):
                    new = self._b.new_value("refused", fact.typed(narrow_type(fact.dtype)))
                    layout = in_order(range(fact.rank or 0))
                    self._tensors[value] = self._b.tensor(new, fact.static_shape, layout)
