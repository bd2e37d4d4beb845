"""Standard ops without a family. Their shapes come from onnx's own inference."""

from collections.abc import Mapping

from onnx import GraphProto, NodeProto, TensorProto, checker, defs, helper, numpy_helper
from onnx.shape_inference import InferenceError, infer_node_outputs

from tensorplan.errors import ShapeError
from tensorplan.formats.binding import Native
from tensorplan.formats.onnx.attributes import encode
from tensorplan.formats.onnx.types import fact_of, type_of
from tensorplan.ir import NOTHING_KNOWN, UNKNOWN, Attribute, Data, Effect, Facts, Op, Work, family
from tensorplan.ops.functions import weight

# Ops for each element of the first output. An op that is not listed has no cost rule.
_WEIGHTS = {
    **dict.fromkeys(("CenterCropPad", "ReverseSequence", "EyeLike", "BitCast", "MaxUnpool"), 0),
    **dict.fromkeys(("TensorScatter", "Pack", "Unpack", "Col2Im"), 1),
    **dict.fromkeys(("HannWindow", "HammingWindow", "BlackmanWindow"), weight("cos", "mul", "add")),
    **dict.fromkeys(("CastMap", "CategoryMapper", "DictVectorizer", "LabelEncoder"), 1),
    "GridSample": 15,  # four taps, and their weights
    "RoiAlign": 32,  # four samples of four taps
    "AffineGrid": 5,
    "GeGLU": weight("gelu", "mul"),
    "SwiGLU": weight("swish", "mul"),
    "DequantizePacked": weight("shift", "sub", "mul"),
}
_RANDOM = ("Bernoulli", "Multinomial")


def bind_by_schema(native: Native) -> Op | None:
    node = native.node
    if node.bodies or not defs.has(node.op, native.version, node.domain):
        return None
    return Standard(
        node.domain, node.op, native.version, native.outputs, (*node.attributes.items(),)
    )


@family
class Standard(Op):
    """The node's own inputs."""

    domain: str
    op: str
    version: int
    outputs: int
    attributes: tuple[tuple[str, Attribute], ...]
    arity = None

    @property
    def effects(self) -> Effect:
        return Effect.RANDOM if self.op in _RANDOM else Effect.NONE

    def infer(self, operands: Facts) -> Facts:
        names = [f"x{i}" if operand.present else "" for i, operand in enumerate(operands)]
        given = {name: operand for name, operand in zip(names, operands, strict=True) if name}
        types = {name: proto for name, fact in given.items() if (proto := type_of(fact))}
        if len(types) < len(given):
            return []
        arrays = {name: fact.array() for name, fact in given.items()}
        known = {name: numpy_helper.from_array(a) for name, a in arrays.items() if a is not None}
        node = lone_node(self.domain, self.op, dict(self.attributes), operands, self.outputs)
        schema = defs.get_schema(self.op, self.version, self.domain)
        opsets = [helper.make_opsetid(self.domain, self.version)]
        try:
            inferred = infer_node_outputs(schema, node, types, known, opset_imports=opsets)
        except (InferenceError, checker.ValidationError) as error:
            raise ShapeError(" ".join(str(error).split())) from error
        dims = {str(dim): dim for fact in given.values() for dim in fact.all_dims()}
        return [
            fact_of(inferred[name], lambda text: dims.get(text, UNKNOWN))
            if name in inferred
            else NOTHING_KNOWN
            for name in node.output
        ]

    def work(self, operands: Facts, outputs: Facts) -> Work | None:
        if self.op not in _WEIGHTS or not outputs:
            return None
        return Work(outputs[0].size * _WEIGHTS[self.op])


def lone_node(
    domain: str, op: str, attributes: Mapping[str, Attribute], inputs: Facts, outputs: int
) -> NodeProto:
    """A node outside any graph, that reads x0, x1 and so on, and gives y0, y1 and so on."""
    node = NodeProto(op_type=op, domain=domain, output=[f"y{i}" for i in range(outputs)])
    node.input.extend(f"x{i}" if fact.present else "" for i, fact in enumerate(inputs))
    for name, attribute in attributes.items():
        node.attribute.append(encode(name, attribute, _inline, lambda _: GraphProto()))
    return node


def _inline(data: Data) -> TensorProto:
    return numpy_helper.from_array(data.array())
