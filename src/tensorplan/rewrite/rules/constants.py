"""Results that are known before the model runs."""

import numpy as np

from tensorplan.ir import DType, Op
from tensorplan.kernels.evaluation import evaluate
from tensorplan.ops.movement import Movement
from tensorplan.ops.sources import Constant
from tensorplan.ops.views import Reshape, View
from tensorplan.rewrite.rewriter import Match, Rewriter
from tensorplan.rewrite.rule import Replacement, Rounding, rule


def _is_refused_target(match: Match[Op]) -> bool:
    """ONNX Runtime reshapes to a real 0 beside a -1, but only if it cannot see that on loading."""
    if not (match.output and {0, -1}.issubset(match.result.ints or ())):
        return False
    readers = (node.spec for node in match.output.users)
    return any(isinstance(spec, Reshape) and not spec.zero_copies for spec in readers)


@rule(Op, needs_elements=True, rounding=Rounding.OF_CONSTANTS)
def fold_shapes(rewriter: Rewriter, match: Match[Op]) -> Replacement:
    """Replaces shape arithmetic, and other small results that inference knows, by constants."""
    if isinstance(match.spec, Constant) or _is_refused_target(match):
        return None
    arrays = [None if fact.dtype.is_container else fact.array() for fact in match.results]
    return arrays if any(array is not None for array in arrays) else None


@rule(Op, rounding=Rounding.OF_CONSTANTS)
def fold_constants(rewriter: Rewriter, match: Match[Op]) -> Replacement:
    """Computes ops on constants now, unless the results would make the file larger."""
    if not (match.node.inputs and match.result.is_static):
        return None
    spec, results = match.spec, match.results
    if not all(fact.is_static and fact.dtype.bits for fact in results):
        return None
    if (arrays := rewriter.constant_operands(match)) is None or _is_refused_target(match):
        return None
    dtypes = {fact.dtype for fact in (*match.facts, *results)} - {DType.ABSENT}
    if not isinstance(spec, Movement | View) and not all(dtype.is_native for dtype in dtypes):
        return None  # NumPy would not round as a runtime does
    if not rewriter.can_afford(
        sum(fact.nbytes for fact in results if isinstance(fact.nbytes, int))
    ):
        return None
    with np.errstate(all="ignore"):
        try:
            found = evaluate(spec, arrays, results)
        except (IndexError, ValueError):
            return None  # it would fail in a runtime too, but may be on a path that never runs
        return found and [
            np.broadcast_to(array.astype(fact.dtype.numpy, copy=False), fact.static_shape)
            for array, fact in zip(found, results, strict=True)
        ]
