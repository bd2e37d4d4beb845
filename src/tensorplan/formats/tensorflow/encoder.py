"""Specs as TensorFlow's public ops. A node names its types; Grappler fuses when a model loads."""

from collections.abc import Sequence

import numpy as np

from tensorplan.formats.padding import padding_name
from tensorplan.formats.tensorflow.bindings.elementwise import FUNCTION_OF, REDUCTION_OF
from tensorplan.formats.tensorflow.protos import Proto
from tensorplan.ir import (
    Attribute,
    DType,
    Fact,
    Graph,
    NativeOp,
    OpEncoder,
    Operand,
    Request,
    needed_for,
)
from tensorplan.ops.conv import Conv, ConvTranspose, Filter
from tensorplan.ops.elementwise import Cast, Clip, Elementwise
from tensorplan.ops.indexing import Gather
from tensorplan.ops.matmul import MatMul
from tensorplan.ops.movement import Concat, Pad, Transpose
from tensorplan.ops.reduce import Reduce
from tensorplan.ops.sources import ShapeOf
from tensorplan.ops.views import Identity, Reshape, Squeeze, Unsqueeze

_OP_OF_FUNCTION = {name: op for op, name in FUNCTION_OF.items()} | {
    "add": "AddV2",
    "reciprocal": "Reciprocal",
    "round": "Round",
}
_OP_OF_REDUCTION = {name: op for op, name in REDUCTION_OF.items() if name not in ("all", "any")}
_INT32 = Fact(DType.INT32)


class TensorFlowEncoder(OpEncoder):
    def can_inline(self, function: Graph) -> bool:
        """A call runs its function's control outputs. Inlined, only a result asks for one."""
        proto: Proto = function.source
        required = set(proto.control_ret.values()) if proto else set()
        if required and not function.outputs:
            return False
        behind = (needed_for([value.producer]) for value in function.outputs)
        return all(required <= {node.name for node in nodes} for nodes in behind)

    def encode(self, request: Request) -> NativeOp | None:
        spec, dtype = request.spec, request.x.dtype
        if spec.activation or not dtype.bits:
            return None
        match spec:
            case Elementwise():
                form = _elementwise(spec, request) if dtype.is_float else None
            case Conv():
                form = _convolution(spec, request)
            case ConvTranspose():
                form = _transposed_convolution(spec, request)
            case MatMul():
                form = _product(spec, request)
            case Cast():
                types = {"SrcT": Fact(dtype), "DstT": Fact(request.results[0].dtype)}
                return NativeOp("Cast", request.operands[:1], types)
            case Gather(axis=int(axis), batch_dims=0):
                types = {"Tparams": Fact(dtype), "Tindices": Fact(request.facts[1].dtype)}
                inputs = *request.operands[:2], np.array(axis, np.int32)
                return NativeOp("GatherV2", inputs, {**types, "Taxis": _INT32})
            case _:
                form = _on_shapes(request)
        return form and form._replace(attributes={"T": Fact(dtype), **form.attributes})


def _elementwise(spec: Elementwise, request: Request) -> NativeOp | None:
    operands = [operand for operand in request.operands if operand is not None]
    if isinstance(spec, Clip):
        are_scalars = len(operands) == 3 and all(fact.rank == 0 for fact in request.facts[1:])
        return NativeOp("ClipByValue", operands) if are_scalars else None
    if spec.function == "leaky_relu":
        return NativeOp("LeakyRelu", operands, {"alpha": float(spec.parameters[0])})
    if spec.parameters or len(operands) > 2 or spec.function not in _OP_OF_FUNCTION:
        return None
    if spec.function == "add" and _is_bias(*request.facts):
        return NativeOp("BiasAdd", operands)  # which runtimes and converters fuse, unlike AddV2
    return NativeOp(_OP_OF_FUNCTION[spec.function], operands)


def _is_bias(x: Fact, *others: Fact) -> bool:
    return (x.rank or 0) > 1 and x.is_known and [f.shape for f in others] == [(x.dim(-1),)]


def _on_shapes(request: Request) -> NativeOp | None:
    spec, x = request.spec, request.operands[0]
    setting, kind = _setting(request)
    match spec:
        case Identity():
            return NativeOp("Identity", [x])
        case Reshape() if not (spec.zero_copies and 0 in (request.ints(1) or [0])):
            return NativeOp("Reshape", [x, setting], {"Tshape": kind})
        case Squeeze() if axes := request.ints(1):
            return NativeOp("Squeeze", [x], {"squeeze_dims": axes})
        case Unsqueeze() if request.facts[1].size == 1:
            return NativeOp("ExpandDims", [x, setting], {"Tdim": kind})
        case Transpose() if setting is not None:
            return NativeOp("Transpose", [x, setting], {"Tperm": kind})
        case Concat(axis=int(axis)) if (count := len(request.operands)) > 1:
            return NativeOp("ConcatV2", [*request.operands, np.array(axis, np.int32)], {"N": count})
        case Pad(mode="constant", paired=True) if len(request.operands) == 2:
            return NativeOp("Pad", [x, setting], {"Tpaddings": kind})
        case ShapeOf(start=0, end=None):
            return NativeOp("Shape", [x], {"out_type": Fact(spec.dtype)})
        case Reduce() if request.ints(1) and (op := _OP_OF_REDUCTION.get(spec.function)):
            return NativeOp(op, [x, setting], {"Tidx": kind, "keep_dims": spec.keep_dims})
    return None


def _setting(request: Request) -> tuple[Operand, Fact]:
    """The second operand and its type. A new constant is int32 if it fits, as converters expect."""
    operand = request.operand(1)
    if isinstance(operand, np.ndarray) and np.all(operand.astype(np.int32) == operand):
        return operand.astype(np.int32), _INT32
    return operand, _INT32 if operand is None else Fact(request.facts[1].dtype)


def _window(spec: Conv | ConvTranspose, request: Request) -> dict[str, Attribute] | None:
    window, rank = spec.window, request.facts[1].rank
    if request.operand(2) is not None or rank not in (4, 5):
        return None  # no public op takes a bias
    kernel = spec.filter.split(request.facts[1].dims(rank))[2]

    def by_axis(spatial: Sequence[int], others: int) -> tuple[int, ...]:
        spatial = spatial or (others,) * len(kernel)
        return (others, *spatial, others) if window.channels_last else (others, others, *spatial)

    axes = "DHW"[-len(kernel) :]
    attributes: dict[str, Attribute] = {
        "data_format": f"N{axes}C" if window.channels_last else f"NC{axes}",
        "strides": by_axis(window.strides, 1),
        "dilations": by_axis(window.dilations, 1),
    }
    is_explicit = any(map(any, window.pads))
    if not (is_explicit and isinstance(spec, ConvTranspose)) and (
        padding := padding_name(window, request.x, kernel)
    ):
        return attributes | {"padding": padding}
    if not is_explicit or rank == 5:
        return None
    ends = zip(*(by_axis(side, 0) for side in zip(*window.pads, strict=True)), strict=True)
    return attributes | {"padding": "EXPLICIT", "explicit_paddings": sum(ends, ())}


def _convolution(spec: Conv, request: Request) -> NativeOp | None:
    if spec.filter is not Filter.HWIO or not (attributes := _window(spec, request)):
        return None
    op = "DepthwiseConv2dNative" if spec.multiplies else f"Conv{(request.facts[1].rank or 0) - 2}D"
    return NativeOp(op, request.operands[:2], attributes)


def _transposed_convolution(spec: ConvTranspose, request: Request) -> NativeOp | None:
    is_plain = spec.filter is Filter.HWOI and not spec.multiplies and request.facts[1].rank == 4
    if not (is_plain and request.operand(3) is not None and (attributes := _window(spec, request))):
        return None
    return NativeOp("Conv2DBackpropInput", [request.operands[i] for i in (3, 1, 0)], attributes)


def _product(spec: MatMul, request: Request) -> NativeOp | None:
    a, b = request.facts[:2]
    has_more = any(operand is not None for operand in request.operands[2:])
    if has_more or spec.vectors or spec.scaled or not (a.dtype is b.dtype and a.dtype.is_float):
        return None
    if a.rank == b.rank == 2:
        op, flags = "MatMul", {"transpose_a": spec.transpose_a, "transpose_b": spec.transpose_b}
    else:
        op, flags = "BatchMatMulV2", {"adj_x": spec.transpose_a, "adj_y": spec.transpose_b}
    return NativeOp(op, request.operands[:2], flags)
