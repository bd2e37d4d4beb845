"""Running a 16x8 model quickly. LiteRT has only reference kernels for its products."""

import numpy as np

from tensorplan.editing import NodeBuilder
from tensorplan.ir import Cloner, DType, Fact, Model, NativeOp, Node, Value
from tensorplan.quantization.integers.tflite import PRODUCTS
from tensorplan.quantization.integers.tflite_builder import applied, converted, grid_of
from tensorplan.quantization.integers.tflite_encoder import declared_facts, set_nodes


def with_float_products(model: Model) -> Model:
    """Products of int16 are computed in float32, from the same integers and onto the same grids."""
    if not any(map(_is_slow, model.graph.nodes)):
        return model
    model = Cloner().model(model)
    build = NodeBuilder(model.dialect, declared_facts(model.graph))
    for node in model.graph.nodes:
        if _is_slow(node) and (y := node.outputs[0]):
            inputs = [value and _as_floats(build, value) for value in node.inputs]
            floats = Fact(DType.FLOAT32, build.fact(y).shape)
            product = applied(build, NativeOp(node.op, inputs, node.attributes), floats, None)
            converted(build, product, grid_of(build, y))
            build.give(y)
        else:
            build.nodes.append(node)
    set_nodes(model, build)
    return model


def _is_slow(node: Node) -> bool:
    y = node.outputs[0] if node.op in PRODUCTS else None
    return bool(y and y.declared and y.declared.dtype is DType.INT16)


def _as_floats(build: NodeBuilder, value: Value) -> Value | None:
    if not (value.data and value.quantization):
        return converted(build, value, None)
    integers, (scales, _, axis) = value.data.array(), value.quantization  # which is symmetric
    along = np.array(scales, np.float32).reshape(-1, *[1] * (integers.ndim - axis - 1))
    return build.value(integers.astype(np.float32) * along)
