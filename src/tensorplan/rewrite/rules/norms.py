"""Layer norm and RMS norm, which exporters spell out in up to nine ops."""

import numpy as np

from tensorplan.ops import formulas
from tensorplan.ops.elementwise import Elementwise
from tensorplan.ops.formulas import Placeholder
from tensorplan.ops.norm import LayerNorm
from tensorplan.rewrite.rewriter import Match, Rewriter
from tensorplan.rewrite.rule import Phase, Replacement, Rounding, rule
from tensorplan.rewrite.rules.matching import Matcher, is_float_product, tensor_at

_X, _AXIS, _EPSILON = Placeholder(), Placeholder(is_number=True), Placeholder(is_number=True)
_NORMALIZED, _CENTERED = formulas.normalized(_X, _AXIS, _EPSILON), formulas.centered(_X, _AXIS)


@rule(Elementwise, phase=Phase.FUSE, rounding=Rounding.OF_RUNS)
def fuse_layer_norm(rewriter: Rewriter, match: Match[Elementwise]) -> Replacement:
    """Makes one LayerNorm, or RMSNorm, of its formula over the last axes."""
    if not (found := is_float_product(match) and Matcher(rewriter, match).find(_NORMALIZED)):
        return None
    x, axis, epsilon = tensor_at(found, _X), found[_AXIS], found[_EPSILON]
    assert isinstance(axis, int)
    assert isinstance(epsilon, float)
    fact = rewriter.fact(x)
    scaled = fact.like((fact.shape or ())[axis:])
    if not (scaled.is_static and epsilon > 0):
        return None
    # `fold-scale-and-bias` takes in the Mul and the Add that usually follow.
    ones = np.ones(scaled.static_shape, fact.dtype.numpy)
    difference = rewriter.function(x, "sub", sole=False)
    center = difference and Matcher(rewriter, difference).find(_CENTERED)
    if center and center[_AXIS] == axis:
        return rewriter.build(LayerNorm(axis, epsilon=epsilon), tensor_at(center, _X), ones)
    return rewriter.build(LayerNorm(axis, centers=False, epsilon=epsilon), x, ones)
