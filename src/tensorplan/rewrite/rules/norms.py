"""Layer norm and RMS norm, which exporters spell out in up to nine ops."""

import numpy as np

from tensorplan.ir import Operand
from tensorplan.ops.elementwise import Elementwise
from tensorplan.ops.norm import LayerNorm
from tensorplan.ops.reduce import Reduce
from tensorplan.ops.shapes import axes_of
from tensorplan.rewrite.rule import Replacement, Rounding, Stage, rule
from tensorplan.rewrite.rules.activations import FUSED_DTYPES
from tensorplan.rewrite.rules.terms import power_of, product_in, scalar_of, shifted
from tensorplan.rewrite.site import Match, Site


@rule(Elementwise, stage=Stage.FUSE, rounding=Rounding.OF_RUNS)
def fuse_layer_norm(site: Site, match: Match[Elementwise]) -> Replacement:
    """Makes one LayerNorm, or RMSNorm, of its formula over the last axes."""
    if match.spec.function not in ("mul", "div") or match.result.dtype not in FUSED_DTYPES:
        return None
    x, padded = _normalized(site, match)
    variance, epsilon = shifted(site, padded)
    mean, axis = _mean(site, variance)
    if mean is None or not epsilon > 0:
        return None
    coefficient, factors = product_in(site, mean.x)
    if coefficient != 1 or [base for f in factors for base in power_of(site, f)] != [x, x]:
        return None
    fact = site.fact(x)
    scaled = fact.like((fact.shape or ())[axis:])
    if not scaled.is_static:
        return None
    # `fold-scale-and-bias` takes in the Mul and the Add that usually follow.
    ones = np.ones(scaled.static_shape, fact.dtype.numpy)
    if difference := site.function(x, "sub", sole=False):
        center, center_axis = _mean(site, difference.operands[1])
        if center and center.x is difference.x and center_axis == axis:
            return site.build(LayerNorm(axis, epsilon=epsilon), center.x, ones)
    return site.build(LayerNorm(axis, centers=False, epsilon=epsilon), x, ones)


def _normalized(site: Site, match: Match[Elementwise]) -> tuple[Operand, Operand]:
    """x and v, if the node gives x / sqrt(v)."""
    if match.spec.function == "div":
        root = site.function(match.operands[1], "sqrt")
        return match.x, root.x if root else None
    for x, factor in (match.operands, match.operands[::-1]):
        if inverse := site.function(factor, "rsqrt"):
            return x, inverse.x
        inverse = site.function(factor, "reciprocal", "div")
        if inverse and (inverse.spec.function == "reciprocal" or scalar_of(site, inverse, 0) == 1):
            root = site.function(inverse.operands[-1], "sqrt")
            return x, root.x if root else None
    return None, None


def _mean(site: Site, operand: Operand) -> tuple[Match[Reduce] | None, int]:
    """A mean over the last axes that keeps them, and the first of those axes from the end."""
    match = site.source(operand, Reduce, sole=True)
    if match is None or (match.spec.function, match.spec.keep_dims) != ("mean", True):
        return None, 0
    x, axes = match.facts
    if x.rank is None or not axes.ints:
        return None, 0
    are_last = sorted(axes_of(axes.ints, x.rank)) == [*range(x.rank - len(axes.ints), x.rank)]
    return match if are_last else None, -len(axes.ints)
