"""Work that nothing needs, and work that is done twice."""

import numpy as np

from tensorplan.analyses.redundancy import expression_key
from tensorplan.ir import Array, DType, Op
from tensorplan.ops.elementwise import Elementwise
from tensorplan.ops.sources import Constant
from tensorplan.rewrite.rewriter import Match, Rewriter
from tensorplan.rewrite.rule import Replacement, rule

_COMMUTATIVE = {"add", "mul", "and", "or", "xor", "equal", "not_equal"}
_SAMPLED_ELEMENTS = 64


@rule(Op, reads_spec=False, minds_effects=True)
def dead_code(rewriter: Rewriter, match: Match[Op]) -> Replacement:
    """Removes nodes and constants that no output depends on."""
    return () if rewriter.is_dead() else None


@rule(Constant, reads_spec=False)
def share_constants(rewriter: Rewriter, match: Match[Constant]) -> Replacement:
    """Keeps one copy of constants that are equal bit for bit."""
    array, output = rewriter.constant(match.output), match.output
    if array is None or output is None or match.result.dtype is DType.STRING:
        return None
    # A sample tells most large tensors apart without reading them.
    sample = array.flat[:: array.size // _SAMPLED_ELEMENTS + 1].tobytes()
    twin = rewriter.twin((match.result.dtype, array.shape, sample, output.quantization))
    other = rewriter.constant(twin.outputs[0]) if twin else None
    if twin is None or other is None:
        return None
    is_same = array.size < _SAMPLED_ELEMENTS or np.array_equal(_bits(array), _bits(other))
    return twin.outputs if is_same else None


def _bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}" if array.itemsize <= 8 else f"V{array.itemsize}")


@rule(Op, reads_spec=False)
def merge_duplicates(rewriter: Rewriter, match: Match[Op]) -> Replacement:
    """Computes the same op on the same inputs once. Random and stateful ops stay apart."""
    node, spec = match.node, match.spec
    if not node.inputs or node.bodies or rewriter.reads_alone():  # a twin reads all the same
        return None
    if any(fact.dtype.is_container for fact in match.results):
        return None
    commutes = isinstance(spec, Elementwise) and spec.function in _COMMUTATIVE
    commutes = commutes and match.result.dtype.bits > 0  # adding strings joins them
    twin = rewriter.twin(expression_key(node, commutes=commutes and len(node.inputs) == 2))
    return twin.outputs if twin else None
