"""A float32 model in which a switch for each layer adds that layer's rounding.

Weights stay as they are, so that runtimes can pack them. That leaves out a part of each product's
noise, which is about as large as what rounding its other factor adds.
"""

from collections.abc import Container, Sequence

import numpy as np

from tensorplan.editing.editor import Editor
from tensorplan.ir import Cloner, DType, Fact, Model, Value
from tensorplan.quantization.halves.dataflow import FloatDataflow, Unit
from tensorplan.quantization.halves.drafts import Drafts
from tensorplan.quantization.halves.growth import only_moves
from tensorplan.quantization.schemes import SWITCHES
from tensorplan.rewrite.naming import make_names_unique


def with_switches(
    flow: FloatDataflow, layers: Sequence[Sequence[Unit]], masks: Container[Value]
) -> Model:
    twins, drafts = Cloner(), Drafts(flow.model.dialect)
    model = twins.model(flow.model)
    model.graph.inputs.append(
        switches := Value(SWITCHES, declared=Fact(DType.BOOL, (len(layers),)))
    )
    rounding = {
        unit.node: (unit, number)
        for number, units in enumerate(layers)
        for unit in units
        if not unit.node.bodies and (unit is units[0] or not only_moves(unit))
    }

    def rounded(x: Value, number: int) -> Value:
        is_on = drafts.op("Gather", switches, np.array(number, np.int64))
        return drafts.op("Where", is_on, drafts.cast(drafts.cast(x, flow.half), DType.FLOAT32), x)

    for graph in flow.model.graph.walk():
        (own := twins.graphs[graph]).nodes = []
        for node in graph.nodes:
            twin, (unit, number) = twins.nodes[node], rounding.get(node, (None, 0))
            for x, _, position in unit.reads if unit and unit.macs else ():
                if x not in masks and x not in flow.constants:
                    twin.inputs[position] = rounded(twins.values[x], number)
            drafts.move_into(own)
            own.nodes.append(twin)
            for y in (y for y in unit.writes if y not in masks) if unit else ():
                twin.outputs[node.outputs.index(y)] = exact = Value(f"{y.name}_exact", twin)
                rounded(exact, number)
                drafts.give(twins.values[y])
        drafts.move_into(own)
    Editor([model.graph]).close()  # which finds the captures
    make_names_unique(model)
    return model
