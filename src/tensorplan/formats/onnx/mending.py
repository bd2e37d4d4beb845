"""What onnx's inliner and version converter leave undone, mended in a model's proto."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, helper
from onnx.numpy_helper import from_array, to_array

from tensorplan.errors import UsageError
from tensorplan.limits import MAX_RANK

_CAST_LIKE_SINCE = 15


def graphs_in(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("g"):
            yield from graphs_in(attribute.g)


def specialize_calls(model: ModelProto) -> None:
    """The inliner forgets a function's default attributes. So each call gets a copy of its function
    in which the attributes are filled in."""
    written = {(f.domain, f.name, f.overload): f for f in model.functions}
    copies: list[FunctionProto] = []

    def fill(nodes: Iterable[NodeProto], given: Mapping[str, AttributeProto]) -> None:
        for node in nodes:
            for attribute in list(node.attribute):
                if attribute.ref_attr_name in given:
                    name = attribute.name
                    attribute.CopyFrom(given[attribute.ref_attr_name])
                    attribute.name = name
                elif attribute.ref_attr_name:
                    node.attribute.remove(attribute)
                elif attribute.HasField("g"):
                    fill(attribute.g.node, given)
            if function := written.get((node.domain, node.op_type, node.overload)):
                copies.append(own := FunctionProto())
                own.CopyFrom(function)
                own.overload = node.overload = f"call{len(copies)}"
                fill(own.node, {a.name: a for a in (*function.attribute_proto, *node.attribute)})

    fill(model.graph.node, {})
    del model.functions[:]
    model.functions.extend(copies)


def mend_converted(model: ModelProto, old: int, new: int) -> None:
    """For a model that the converter has taken from opset `old` to `new`."""
    scales = dict(_float_constants(model.graph)) if old == 10 else {}
    for graph in list(graphs_in(model.graph))[::-1]:
        nodes: list[NodeProto] = []
        for node in graph.node:
            if node.domain in ("", "ai.onnx"):
                nodes += _prelude(node, old, new, scales)
            nodes.append(node)
        if len(nodes) > len(graph.node):
            mended = GraphProto(node=nodes)
            del graph.node[:]
            graph.node.extend(mended.node)


def _float_constants(main: GraphProto) -> Iterator[tuple[str, Sequence[float]]]:
    for graph in graphs_in(main):
        constants = (node for node in graph.node if node.op_type == "Constant")
        named = [(node.output[0], node.attribute[0].t) for node in constants if node.attribute]
        for name, tensor in (*named, *((t.name, t) for t in graph.initializer)):
            is_short = len(tensor.dims) == 1 and tensor.dims[0] <= MAX_RANK
            if is_short and tensor.data_type == tensor.FLOAT and not tensor.data_location:
                yield name, to_array(tensor).tolist()


def _prelude(
    node: NodeProto, old: int, new: int, scales: Mapping[str, Sequence[float]]
) -> Iterator[NodeProto]:
    """Mends a node, and gives the nodes that it then needs before it."""
    if node.op_type == "GroupNormalization" and old < 21 <= new:
        yield from _by_channel(node)
    elif node.op_type == "Resize" and old == 10:
        if min(scales.get(node.input[2], [0]), default=1) < 1 and _is_nearest(node):
            yield from _shrinking_apart(node)
    elif node.op_type in ("Clip", "Pad") and old < 11 and new >= _CAST_LIKE_SINCE:
        # An attribute became an operand of type float32, whatever the data's type.
        for index in range(1 if node.op_type == "Clip" else 2, len(node.input)):
            if given := node.input[index]:
                node.input[index] = f"{node.output[0]}_operand{index}"
                yield helper.make_node("CastLike", [given, node.input[0]], [node.input[index]])


def _by_channel(norm: NodeProto) -> Iterator[NodeProto]:
    """A scale and a bias were given for each group, and are now given for each channel."""
    groups = next((a.i for a in norm.attribute if a.name == "num_groups"), None)
    if not groups:
        raise UsageError(f"node '{norm.name or norm.output[0]}' has no num_groups")

    def step(op: str, role: str, *inputs: str, **attributes: object) -> NodeProto:
        names = [name if name in norm.input else f"{norm.output[0]}_{name}" for name in inputs]
        return helper.make_node(op, names, [f"{norm.output[0]}_{role}"], **attributes)  # type: ignore[arg-type]

    for role, elements in {"groups": [groups], "one": [1], "rest": [-1]}.items():
        yield step("Constant", role, value=from_array(np.array(elements, np.int64)))
    yield step("Shape", "channels", norm.input[0], start=1, end=2)
    yield step("Div", "width", "channels", "groups")
    for index in (1, 2):
        yield step("Unsqueeze", f"column{index}", norm.input[index], "one")
        yield step("Expand", f"table{index}", f"column{index}", "width")
        yield (flat := step("Reshape", f"channels{index}", f"table{index}", "rest"))
        norm.input[index] = flat.output[0]


def _is_nearest(resize: NodeProto) -> bool:
    return all(a.s == b"nearest" for a in resize.attribute if a.name == "mode")


def _shrinking_apart(resize: NodeProto) -> Iterator[NodeProto]:
    """ONNX Runtime rounded positions up along axes that shrink, and down along those that grow."""
    x, region, scales = resize.input[:3]
    one, down, up, shrunk = (f"{resize.output[0]}_{role}" for role in ("one", "down", "up", "x"))
    yield helper.make_node("Constant", [], [one], value=from_array(np.array(1, np.float32)))
    yield helper.make_node("Min", [scales, one], [down])
    yield helper.make_node("Max", [scales, one], [up])
    yield helper.make_node(
        "Resize",
        [x, region, down],
        [shrunk],
        coordinate_transformation_mode="asymmetric",
        nearest_mode="ceil",
    )
    resize.input[0], resize.input[2] = shrunk, up
