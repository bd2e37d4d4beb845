"""Some nodes of a model, as a model that runs on given tensors."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tensorplan.comparison.structure import Structure
from tensorplan.editing.editor import Editor
from tensorplan.editing.parts import detached
from tensorplan.ir import Array, ArrayData, Cloner, DType, Fact, Graph, Model, Node, Value


class RunnablePart(NamedTuple):
    model: Model
    feeds: dict[str, Array]


def cut(
    structure: Structure,
    outputs: Sequence[Value],
    given: Mapping[Value, Array],
) -> RunnablePart:
    """The nodes that make `outputs`. They read a tensor from `given` wherever it has one.

    That is so also for a tensor that the part makes itself: it is then both an input and an output.
    """
    nodes = _with_effects(structure, structure.behind(outputs, given.__contains__))
    made = {value for node in nodes for value in node.outputs}
    read = dict.fromkeys(value for node in nodes for value in node.reads())
    arrays = {value: given[value] for value in read if value in given}
    stored = [value for value in read if value not in made and value not in arrays]
    feedback = [value for value in structure.graph.feedback if value in made]
    fed = [value for value in arrays if value not in made]
    whole, cloner = structure.model, Cloner(share_functions=True)
    part = Graph(whole.graph.name, fed, [*outputs], nodes, stored, feedback=feedback)
    graph = detached(part, cloner)
    for value in part.values():
        _declare(cloner.values[value], value, structure)
    for value in () if whole.dialect.encoder.declares_types else outputs:
        cloner.values[value].declared = structure.fact(value).with_unknown_dims()
    for value in stored:
        if value in structure.sizes:
            cloner.values[value].data = ArrayData(structure.sizes[value])
    inputs, editor = {value: cloner.values[value] for value in fed}, Editor([graph])
    for at, value in enumerate(value for value in arrays if value in made):
        inputs[value] = Value(f"tensorplan_given_{at}", quantization=value.quantization)
        editor.replace_all_uses(cloner.values[value], inputs[value])
    editor.close()
    # Engines check every branch, and these sizes need not fit one that is not taken.
    is_open = any(node.bodies for node in nodes) and whole.dialect.name == "onnx"
    for value, twin in inputs.items():
        fact = Fact(structure.fact(value).dtype, arrays[value].shape)
        twin.declared = fact.with_unknown_dims() if is_open else fact
        twin.data, twin.is_resizable, twin.open_axes = None, False, ()
    graph.inputs = list(inputs.values())
    model = whole.with_graph(graph)
    return RunnablePart(model, {twin.name: arrays[value] for value, twin in inputs.items()})


def _with_effects(structure: Structure, nodes: list[Node]) -> list[Node]:
    """A part that reads variables needs the nodes that give them their first values."""
    types = (structure.fact(value).dtype for node in nodes for value in node.reads())
    if DType.RESOURCE not in types:
        return nodes
    starts = [node for node in structure.graph.nodes if not (node.outputs or node.reads())]
    return sorted({*nodes, *starts}, key=structure.position.__getitem__)


def _declare(twin: Value, value: Value, structure: Structure) -> None:
    """Stored shapes may be stale, so only a format that needs them keeps any."""
    fact = structure.fact(value)
    if value.data or not fact.dtype.bits:
        return
    if not structure.model.dialect.encoder.declares_types:
        twin.declared = Fact(fact.dtype)
    elif fact.is_static:
        twin.declared = fact.typed()
