"""The operator sets that have bindings."""

from tensorplan.formats.binding import Bindings, Native
from tensorplan.formats.onnx.types import dtype_of
from tensorplan.ir import DType

standard, contrib, ml = Bindings(), Bindings(), Bindings()
BY_DOMAIN = {"": standard, "com.microsoft": contrib, "ai.onnx.ml": ml}


def dtype_attribute(node: Native, name: str, default: DType = DType.UNKNOWN) -> DType:
    code = node.integer(name, 0)
    return dtype_of(code) if code else default
