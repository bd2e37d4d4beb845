"""From a model to a program, or to the nodes that stand in the way."""

from contextlib import suppress

from tensorplan.codegen.builder import Builder
from tensorplan.codegen.expressions import Unsupported
from tensorplan.codegen.fusion import fuse
from tensorplan.codegen.isa import Isa
from tensorplan.codegen.steps import Program
from tensorplan.codegen.walk import Walk
from tensorplan.errors import ShapeError, holding_warnings
from tensorplan.heap import gc_paused
from tensorplan.inference.result import infer_quietly
from tensorplan.ir import (
    Model,
    Node,
)
from tensorplan.ops import containers
from tensorplan.ops.control import Control
from tensorplan.rewrite import rewrite
from tensorplan.rewrite.rules import select


def simplified(model: Model) -> Model:
    """Rewrites take out sequences, and the branches that sizes decide. Other models need none."""
    specs = (node.spec for node in model.graph.nodes)
    if not any(isinstance(s, Control) or type(s).__module__ == containers.__name__ for s in specs):
        return model
    with gc_paused(), holding_warnings():
        return rewrite(model, select()).model


def program_of(model: Model, isa: Isa, *, allows_bfloat16: bool = False) -> Program:
    model = simplified(model)
    with gc_paused():
        walk = Walk(model, Builder(isa, allows_bfloat16=allows_bfloat16))
        inputs = [walk.input(value) for value in model.graph.inputs if not value.data]
        walk.graph(model.graph)
        outputs = [walk.output(value) for value in dict.fromkeys(model.graph.outputs)]
        fuse(program := Program(inputs, outputs, walk.b.block, walk.b.failures))
    return program


def refusals(model: Model, isa: Isa) -> dict[Node, str]:
    """The main graph's nodes that cannot be compiled, and why. It is empty if the model can be."""
    try:
        program_of(model, isa)
    except (Unsupported, ShapeError) as error:
        return _node_by_node(model, isa) or dict.fromkeys(model.graph.nodes, str(error))
    return {}


def _node_by_node(model: Model, isa: Isa) -> dict[Node, str]:
    walk, refused = Walk(model, Builder(isa, allows_bfloat16=False)), {}
    facts = infer_quietly(model).root.facts
    walk.begin(model.graph)
    for value in (value for value in model.graph.inputs if not value.data):
        with suppress(Unsupported):
            walk.input(value)
    for node in model.graph.nodes:
        try:
            walk.node(node)
        except (Unsupported, ShapeError) as error:
            refused[node] = str(error)
            for value in filter(None, node.outputs):
                with suppress(Unsupported):
                    walk.input(value, facts[value])
    return refused
