"""Activations that exporters spell out in small ops."""

from tensorplan.ops import formulas
from tensorplan.ops.elementwise import Elementwise
from tensorplan.ops.formulas import Placeholder, add, div, mul, relu6
from tensorplan.rewrite.rewriter import Match, Rewriter
from tensorplan.rewrite.rule import Phase, Replacement, Rounding, rule
from tensorplan.rewrite.rules.matching import Matcher, is_float_product, tensor_at

_X, _OTHER = Placeholder(), Placeholder()
_GELUS = {"gelu": formulas.gelu(_X), "gelu_tanh": formulas.gelu_tanh(_X)}
_RAMP = div(relu6(add(_X, 3)), 6)
_HARD_SWISHES = formulas.hard_swish(_X), mul(_X, _RAMP)
_GATED = mul(_OTHER, _RAMP)


@rule(Elementwise, phase=Phase.FUSE, rounding=Rounding.OF_RUNS)
def fuse_gelu(rewriter: Rewriter, match: Match[Elementwise]) -> Replacement:
    """Makes one GELU of its formula with erf, or with tanh."""
    if not is_float_product(match):
        return None
    matcher = Matcher(rewriter, match)
    for function, formula in _GELUS.items():
        if found := matcher.find(formula):
            return rewriter.build(Elementwise(function), tensor_at(found, _X))
    return None


@rule(Elementwise, phase=Phase.FUSE, rounding=Rounding.OF_RUNS)
def fuse_hard_swish(rewriter: Rewriter, match: Match[Elementwise]) -> Replacement:
    """Makes HardSigmoid of clip(x + 3, 0, 6) / 6, and HardSwish of x times that."""
    if not is_float_product(match):
        return None
    matcher = Matcher(rewriter, match)
    for found in filter(None, map(matcher.find, _HARD_SWISHES)):
        if fused := rewriter.attempt(Elementwise("hard_swish"), tensor_at(found, _X)):
            return fused
    if not (bound := matcher.find(_RAMP) or matcher.find(_GATED)):
        return None
    ramp = rewriter.build(formulas.hard_sigmoid(_X).spec, tensor_at(bound, _X))
    if _OTHER not in bound:
        return ramp
    return rewriter.build(Elementwise("mul"), tensor_at(bound, _OTHER), ramp)
