"""Proving that attention's softmax gives no NaN, so that PyTorch's guard against one can go.

The guard is a comparison and a select on every score, which an NPU would leave to the CPU.
"""

import numpy as np

from tensorplan.conversion.builder import Builder
from tensorplan.ir import DType, Value
from tensorplan.ops.elementwise import Cast, Elementwise, Where
from tensorplan.ops.matmul import MatMul
from tensorplan.ops.movement import Transpose
from tensorplan.ops.norm import Softmax

_LARGEST_SCORE = np.float32(1e20)  # a model whose products pass this has overflowed already
_UNBOUNDED = np.float32(np.inf)
_MAX_DEPTH = 8


def is_finite_softmax(b: Builder, value: Value) -> bool:
    """Whether `value` is a softmax of scores, with masks that cannot make any of them infinite."""
    if not (value.producer and isinstance(value.producer.spec, Softmax)):
        return False
    with np.errstate(all="ignore"):
        return bool(np.isfinite(_magnitude(b, value.producer.inputs[0], _MAX_DEPTH)))


def _magnitude(b: Builder, value: Value | None, depth: int) -> np.float32:
    """A bound on the elements' absolute values."""
    if value and value.data:
        return np.float32(np.abs(value.data.array()).max())
    if not (depth and value and (node := value.producer)):
        return _UNBOUNDED

    def of(position: int) -> np.float32:
        return _magnitude(b, node.inputs[position], depth - 1)

    match node.spec:
        case MatMul():
            return _LARGEST_SCORE
        case Elementwise("add" | "sub"):
            return of(0) + of(1)
        case Elementwise("mul"):
            return of(0) * of(1)
        case Where():
            return np.float32(np.maximum(of(1), of(2)))
        case Cast() if b.fact(node.inputs[0]).dtype is DType.BOOL:
            return np.float32(1)
        case spec if spec.is_view or isinstance(spec, Transpose):
            return of(0)
    return _UNBOUNDED
