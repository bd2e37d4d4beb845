"""A TFLite model as it would be with smaller inputs."""

from itertools import zip_longest

from tensorplan.errors import ShapeError
from tensorplan.formats.tflite.stored import stored_fact
from tensorplan.inference.evaluation import apply
from tensorplan.ir import ABSENT, Cloner, Fact, Facts, Model, Node, Value


def with_inputs(model: Model, shapes: dict[Value, tuple[int, ...]]) -> tuple[Model, bool] | None:
    """A copy, and whether it would have to be exported again. None if it cannot have these sizes.

    A classifier's head often has the image's size built in, as a pool's window or a reshape's
    target. Such a layer keeps its output, as it would in a model that was built for the new size.
    """
    cloner = Cloner()
    model, needs_export = cloner.model(model), False
    facts = {cloner.values[v]: Fact(stored_fact(v).dtype, shape) for v, shape in shapes.items()}
    for node in model.graph.nodes:
        if not any(value in facts for value in node.inputs):
            continue
        for value, fact in zip_longest(node.outputs, inferred(node, facts)[: len(node.outputs)]):
            if value and fact and fact.is_static and fact.size:
                facts[value] = fact
            elif value and sum(size > 1 for size in stored_fact(value).static_shape) > 1:
                return None
            else:
                needs_export = True
    for value, fact in facts.items():
        value.declared = Fact(stored_fact(value).dtype, fact.shape)
    return model, needs_export


def inferred(node: Node, facts: dict[Value, Fact]) -> Facts:
    """The outputs, if the inputs are as `facts` has them or else as stored. Empty if it fails."""

    def fact(value: Value | None) -> Fact:
        if value is None:
            return ABSENT
        return value.data.fact if value.data else facts.get(value) or stored_fact(value)

    try:
        return apply(node.spec, [*map(fact, node.inputs)])
    except ShapeError:
        return []
