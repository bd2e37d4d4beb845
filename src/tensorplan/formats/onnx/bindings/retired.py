"""Experimental ops that ONNX has dropped. Old converters wrote them, and ONNX Runtime runs them."""

from tensorplan.errors import ModelError
from tensorplan.formats.binding import Native
from tensorplan.formats.onnx.bindings.registry import standard
from tensorplan.ir import Fact, Op
from tensorplan.limits import MAX_DIM
from tensorplan.ops.elementwise import Pointwise
from tensorplan.ops.functions import weight
from tensorplan.ops.slicing import Slice

standard.fixed(
    Affine=Pointwise(weight("mul", "add")),
    DynamicSlice=Slice(is_stand_in=True),
    ImageScaler=Pointwise(weight("mul", "add")),
    ParametricSoftplus=Pointwise(weight("mul", "softplus", "mul")),
    Scale=Pointwise(weight("mul")),
    ScaledTanh=Pointwise(weight("mul", "tanh", "mul")),
)


@standard("Crop")
def crop(node: Native) -> Op:
    border, size = node.integers("border"), node.integers("scale")
    if len(border) != 4 or len(size) not in (0, 2):
        raise ModelError("'border' must have 4 entries, and 'scale' 2")
    left, top, right, bottom = border
    ends = (top + size[0], left + size[1]) if size else (-bottom or MAX_DIM, -right or MAX_DIM)
    settings = map(Fact.vector, ((top, left), ends, (2, 3)))
    return Slice(wiring=(0, *settings), is_stand_in=True)
