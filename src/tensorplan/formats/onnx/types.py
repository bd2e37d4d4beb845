"""Between ONNX's types and facts."""

from collections.abc import Callable

from onnx import GraphProto, TensorProto, TensorShapeProto, TypeProto

from tensorplan.errors import ModelError
from tensorplan.ir import NOTHING_KNOWN, UNKNOWN, Dim, DType, Fact
from tensorplan.ir.dims import DimNames, parse
from tensorplan.ops.containers import any_item, repeated

_RENAMED = {
    "FLOAT": DType.FLOAT32,
    "DOUBLE": DType.FLOAT64,
    "FLOAT4E2M1": DType.FLOAT4_E2M1FN,
    "FLOAT6E2M3": DType.FLOAT6_E2M3FN,
    "FLOAT6E3M2": DType.FLOAT6_E3M2FN,
    "FLOAT8E8M0": DType.FLOAT8_E8M0FNU,
    "UNDEFINED": DType.UNKNOWN,
}
_BY_NAME = {dtype.name.replace("_", ""): dtype for dtype in DType} | _RENAMED
_DTYPES = {code: _BY_NAME[name] for name, code in TensorProto.DataType.items() if name in _BY_NAME}
CODES = {dtype: code for code, dtype in _DTYPES.items()}


def dtype_of(code: int) -> DType:
    if code not in _DTYPES:
        raise ModelError(f"element type {code} is not one that this version of onnx defines")
    return _DTYPES[code]


def text(field: str | bytes) -> str:
    """A string field. Protobuf hands over bytes where it is not valid UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="backslashreplace")


def dim_names(graph: GraphProto) -> DimNames:
    dims = (dim for info in graph.input for dim in info.type.tensor_type.shape.dim)
    return DimNames(text(dim.dim_param) for dim in dims if dim.dim_param)


def fact_of(proto: TypeProto, named: Callable[[str], Dim] = parse) -> Fact:
    match proto.WhichOneof("value"):
        case "tensor_type":
            tensor = proto.tensor_type
            dims = (_dim(dim, named) for dim in tensor.shape.dim)
            return Fact(
                dtype_of(tensor.elem_type), tuple(dims) if tensor.HasField("shape") else None
            )
        case "sequence_type":
            return repeated(fact_of(proto.sequence_type.elem_type, named), UNKNOWN)
        case "optional_type":
            return Fact(DType.OPTIONAL, (), None, (fact_of(proto.optional_type.elem_type, named),))
        case None:
            return NOTHING_KNOWN
    return Fact(DType.OPAQUE, ())


def _dim(proto: TensorShapeProto.Dimension, named: Callable[[str], Dim]) -> Dim:
    if proto.HasField("dim_value"):
        return proto.dim_value if proto.dim_value >= 0 else UNKNOWN
    return named(text(proto.dim_param))


def type_of(fact: Fact, name: Callable[[Dim], str] = str) -> TypeProto | None:
    """None where ONNX cannot say as little as the fact does."""
    proto = TypeProto()
    if fact.dtype in (DType.SEQUENCE, DType.OPTIONAL):
        if (inner := type_of(any_item(fact), name)) is None:
            return None
        outer = proto.sequence_type if fact.dtype is DType.SEQUENCE else proto.optional_type
        outer.elem_type.CopyFrom(inner)
        return proto
    if not CODES.get(fact.dtype):
        return None
    proto.tensor_type.elem_type = CODES[fact.dtype]
    if fact.shape is not None:
        proto.tensor_type.shape.SetInParent()
    for dim in fact.shape or ():
        stored = proto.tensor_type.shape.dim.add()
        if isinstance(dim, int):
            stored.dim_value = dim
        elif dim is not UNKNOWN:
            stored.dim_param = name(dim)
    return proto
