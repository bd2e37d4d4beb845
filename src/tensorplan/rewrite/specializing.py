"""Writing what the user pins into the model, so that rules can build on it."""

import numpy as np

from tensorplan.errors import no_such, warn
from tensorplan.inference import Pins, infer
from tensorplan.inference.assumptions import Assumption, Assumptions
from tensorplan.inference.pins import input_facts, value_array
from tensorplan.inference.symbols import Symbols
from tensorplan.ir import ArrayData, Cloner, Fact, Graph, Model, Value
from tensorplan.ir.dims import substitute


def specialized(model: Model, pins: Pins) -> Model:
    """A copy whose inputs declare the pinned shapes. One with a pinned value is a constant now."""
    if not (pins.shapes or pins.dims or pins.values):
        return model
    table = Symbols(pins.dim_values())
    stated = input_facts(model.graph, pins, table)
    for name in pins.dim_names():
        if name not in table.by_name:
            raise no_such("dim of an input", name, table.by_name)
    model = Cloner().model(model)
    graph = model.graph
    facts = infer(model, pins, strict=Assumptions.of(Assumption.STORED_SHAPES)).root.facts
    inputs = dict(zip(graph.inputs, stated, strict=True))
    for value in graph.values():
        fact = inputs.get(value, facts[value])
        if value.name in pins.shapes and value in inputs:
            value.open_axes = tuple(a for a in value.open_axes if type(fact.dim(a)) is not int)
            value.declared, value.is_resizable = fact.typed(), False
        elif value.declared and not value.data and not fact.dtype.is_container:
            if fact.is_static or model.dialect.encoder.declares_types:
                value.declared = fact.typed()
            else:
                value.declared = value.declared.map_dims(lambda d: substitute(d, table.values))
    for value in [value for value in graph.inputs if value.name in pins.values]:
        _fix(graph, value, facts[value], pins.values[value.name])
    return model


def _fix(graph: Graph, value: Value, fact: Fact, given: object) -> None:
    if not fact.is_static:
        warn(
            f"input '{value.name}' stays an input, as it is {fact}: its value serves the check only"
        )
        return
    array = value_array(given, fact.dtype, value.name)
    if value not in graph.initializers:
        graph.initializers.append(value)
    graph.inputs.remove(value)
    value.data = ArrayData(np.broadcast_to(array, fact.static_shape))
    value.declared, value.is_resizable, value.open_axes = None, False, ()
