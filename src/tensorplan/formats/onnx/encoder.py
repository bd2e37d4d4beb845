"""Specs as ONNX's standard ops, in the form that a model's opset has them."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
from onnx import FunctionProto, TensorProto, defs

from tensorplan.formats.onnx.attributes import decode
from tensorplan.formats.onnx.bindings.elementwise import FUNCTION_OF, REDUCTION_OF
from tensorplan.formats.onnx.layout import LAYOUT
from tensorplan.formats.onnx.tensors import Tensors
from tensorplan.formats.onnx.types import CODES
from tensorplan.formats.skeleton import Spans
from tensorplan.ir import (
    Attribute,
    BodyRef,
    DType,
    Graph,
    NativeOp,
    Node,
    OpEncoder,
    Operand,
    ParameterRef,
    Request,
)
from tensorplan.ops.conv import Conv, ConvTranspose, Filter
from tensorplan.ops.elementwise import Cast, Clip, Elementwise, Where
from tensorplan.ops.indexing import Gather
from tensorplan.ops.matmul import MatMul
from tensorplan.ops.movement import Concat, Expand, Pad, Split, Tile, Transpose
from tensorplan.ops.norm import LayerNorm
from tensorplan.ops.pool import Pool
from tensorplan.ops.reduce import Reduce
from tensorplan.ops.slicing import Slice
from tensorplan.ops.sources import ShapeOf
from tensorplan.ops.views import Flatten, Identity, Reshape, Squeeze, Unsqueeze

_OP_OF_FUNCTION = {function: op for op, function in FUNCTION_OF.items() if op != "Sum"} | {
    "leaky_relu": "LeakyRelu",
    "hard_sigmoid": "HardSigmoid",
    "gelu": "Gelu",
}
_OP_OF_REDUCTION = {function: op for op, function in REDUCTION_OF.items()}
_BY_NAME_ALONE = {Expand: "Expand", Identity: "Identity", Tile: "Tile", Where: "Where"}
_AUTO_PAD = {"upper": "SAME_UPPER", "lower": "SAME_LOWER"}
_NUMPY_BROADCASTING_SINCE = 7

# The standard allows these ops more types than ONNX Runtime has kernels for.
_FLOATS = (DType.FLOAT16, DType.FLOAT32)
_RUNS_ON = {
    **dict.fromkeys(("Gelu", "HardSigmoid", "HardSwish"), _FLOATS),
    **dict.fromkeys(("Gemm", "LayerNormalization", "RMSNormalization"), (*_FLOATS, DType.FLOAT64)),
}


@dataclass(frozen=True)
class OnnxEncoder(OpEncoder):
    opsets: Mapping[str, int]

    prefers_initializers = True

    @property
    def version(self) -> int:
        return self.opsets.get("", 0)

    def defaults(self, node: Node) -> Mapping[str, Attribute]:
        return {} if node.domain else _defaults(node.op, self.version)

    def seed_attributes(self, node: Node, seed: int) -> Mapping[str, Attribute]:
        return {"seed": seed if node.op == "Dropout" else float(seed)}

    def attribute_names(self, op: str) -> Collection[str] | None:
        return _attribute_names().get(op.lower())

    def can_inline(self, function: Graph) -> bool:
        """A function may import other versions of ops than the model does."""
        imports = function.source.opset_import if isinstance(function.source, FunctionProto) else ()
        nodes = (node for graph in function.walk() for node in graph.nodes)
        is_open = any(isinstance(a, ParameterRef) for n in nodes for a in n.attributes.values())
        return not is_open and all(self.opsets.get(i.domain) == i.version for i in imports)

    def encode(self, request: Request) -> NativeOp | None:
        if request.spec.activation or self.version < _NUMPY_BROADCASTING_SINCE:
            return None
        form = self._form(request)
        if form is None or not _takes(form.op, self.version, request.x.dtype):
            return None
        inputs = list(form.inputs)
        while inputs[-1] is None:
            inputs.pop()
        return form._replace(inputs=inputs)

    def _form(self, request: Request) -> NativeOp | None:
        spec, operands = request.spec, request.operands
        match spec:
            case Clip():
                return self._clip(spec, request)
            case Elementwise():
                return _elementwise(spec, operands=list(operands))
            case Cast():
                code = CODES.get(request.results[0].dtype)
                return NativeOp("Cast", operands[:1], {"to": code}) if code else None
            case Reshape(zero_copies=False) if 0 in (request.ints(1) or [0]):
                return (
                    NativeOp("Reshape", operands, {"allowzero": 1}) if self.version >= 14 else None
                )
            case Reshape():
                return NativeOp("Reshape", operands)
            case Flatten():
                return NativeOp("Flatten", operands, {"axis": spec.axis})
            case Squeeze() | Unsqueeze():
                return self._with_list(type(spec).__name__, "axes", 13, request, {})
            case Transpose():
                order = request.ints(1)
                return NativeOp("Transpose", operands[:1], {"perm": order}) if order else None
            case Concat(axis=int(axis)) | Gather(axis=int(axis), batch_dims=0):
                return NativeOp(type(spec).__name__, operands, {"axis": axis})
            case Split(axis=int(axis)) if request.operand(1) is not None:
                return self._with_list("Split", "split", 13, request, {"axis": axis})
            case Slice() if self.version >= 10:
                return NativeOp("Slice", operands)
            case Pad(paired=False) if self.version >= (11 if request.operand(3) is None else 18):
                return NativeOp("Pad", operands, {"mode": spec.mode})
            case ShapeOf(dtype=DType.INT64):
                bounds = {"start": spec.start or None, "end": spec.end}
                given = {name: bound for name, bound in bounds.items() if bound is not None}
                return (
                    NativeOp("Shape", operands, given) if self.version >= 15 or not given else None
                )
            case Reduce(empty_is_noop=False) if op := _OP_OF_REDUCTION.get(spec.function):
                since = 13 if op == "ReduceSum" else 18
                return self._with_list(op, "axes", since, request, {"keepdims": +spec.keep_dims})
            case LayerNorm(statistics=DType.FLOAT32):
                op = "LayerNormalization" if spec.centers else "RMSNormalization"
                is_allowed = spec.centers or request.operand(2) is None
                attributes: dict[str, Attribute] = {"axis": spec.axis, "epsilon": spec.epsilon}
                return NativeOp(op, operands, attributes) if is_allowed else None
            case Pool("average" | "max", None) if not spec.window.channels_last:
                return NativeOp(f"Global{spec.function.title()}Pool", operands)
            case MatMul(scaled=False):
                return self._product(spec, request)
            case Conv(multiplies=False) | ConvTranspose():
                return _convolution(spec, request)
        op = _BY_NAME_ALONE.get(type(spec))
        return NativeOp(op, operands) if op else None

    def _with_list(
        self, op: str, name: str, since: int, request: Request, attributes: dict[str, Attribute]
    ) -> NativeOp | None:
        """An op whose second operand was an attribute before opset `since`."""
        if self.version >= since or request.operand(1) is None:
            return NativeOp(op, request.operands, attributes)
        listed = request.ints(1)
        return NativeOp(op, request.operands[:1], attributes | {name: listed}) if listed else None

    def _clip(self, spec: Clip, request: Request) -> NativeOp | None:
        if self.version >= 11:
            bounds = [np.array(bound, request.x.dtype.numpy) for bound in spec.parameters]
            return NativeOp("Clip", [*request.operands, *bounds])
        attributes = dict(zip(("min", "max"), spec.parameters, strict=False))
        for name, fact in zip(("min", "max"), request.facts[1:], strict=False):
            if fact.present:
                if (bound := fact.array()) is None:
                    return None
                attributes[name] = float(bound.item())
        return NativeOp("Clip", request.operands[:1], attributes)

    def _product(self, spec: MatMul, request: Request) -> NativeOp | None:
        flags = {"transA": spec.transpose_a, "transB": spec.transpose_b}
        attributes = {name: 1 for name, is_set in flags.items() if is_set}
        has_bias = request.operand(2) is not None
        if not (attributes or has_bias):
            return NativeOp("MatMul", request.operands[:2])
        are_matrices = all(fact.rank == 2 for fact in request.facts[:2])
        is_allowed = are_matrices and (has_bias or self.version >= 11)
        return NativeOp("Gemm", request.operands[:3], attributes) if is_allowed else None


def _elementwise(spec: Elementwise, operands: list[Operand]) -> NativeOp | None:
    if spec.function == "gelu_tanh":
        return NativeOp("Gelu", operands, {"approximate": "tanh"})
    op = _OP_OF_FUNCTION.get(spec.function)
    if op == "Add" and len(operands) != 2:
        op = "Sum"
    attributes = dict(zip(("alpha", "beta"), map(float, spec.parameters), strict=False))
    return NativeOp(op, operands, attributes) if op else None


def _convolution(spec: Conv | ConvTranspose, request: Request) -> NativeOp | None:
    window, is_transposed = spec.window, isinstance(spec, ConvTranspose)
    layout, shape = Filter.IOHW if is_transposed else Filter.OIHW, request.facts[1].shape
    if window.channels_last or spec.filter is not layout or spec.groups is None:
        return None
    attributes: dict[str, Attribute | None] = {
        "auto_pad": window.same and _AUTO_PAD[window.same],
        "dilations": window.dilations,
        "group": spec.groups,
        "pads": tuple(pad for side in zip(*window.pads, strict=True) for pad in side),
        "strides": window.strides,
    }
    if shape and request.facts[1].is_static:  # optional, but some importers need it
        attributes["kernel_shape"] = request.facts[1].static_shape[2:]
    if isinstance(spec, ConvTranspose):
        attributes |= {"output_padding": spec.output_padding, "output_shape": request.ints(3)}
    given = {name: attribute for name, attribute in attributes.items() if attribute}
    return NativeOp(type(spec).__name__, request.operands[:3], given)


@cache
def _takes(op: str, version: int, dtype: DType) -> bool:
    """Whether the opset has the op, for a first input of this type."""
    if not defs.has(op, version) or dtype not in _RUNS_ON.get(op, [dtype]):
        return False
    if dtype is DType.UNKNOWN or dtype not in CODES:
        return op in ("Identity", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Concat")
    name = TensorProto.DataType.Name(CODES[dtype]).lower()
    return f"tensor({name})" in defs.get_schema(op, version).inputs[0].types


@cache
def _defaults(op: str, version: int) -> Mapping[str, Attribute]:
    attributes = defs.get_schema(op, version).attributes if defs.has(op, version) else {}
    return {
        name: decode(attribute.default_value, Tensors(None, Spans(LAYOUT)), lambda _: BodyRef(0))
        for name, attribute in attributes.items()
        if attribute.default_value.type
    }


@cache
def _attribute_names() -> Mapping[str, set[str]]:
    """ONNX Runtime lists its own ops beside the standard's."""
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

    names: defaultdict[str, set[str]] = defaultdict(set)
    for schema in (*defs.get_all_schemas_with_history(), *get_all_operator_schema()):
        names[schema.name.lower()].update(schema.attributes)
    return dict(names)
