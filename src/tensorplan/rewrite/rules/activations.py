"""Activations that exporters spell out in small ops."""

from itertools import permutations
from math import pi, sqrt

from tensorplan.ir import DType, Operand
from tensorplan.ops.elementwise import Clip, Elementwise
from tensorplan.rewrite.rule import Replacement, Rounding, Stage, rule
from tensorplan.rewrite.rules.terms import is_about, power_of, product_in, product_of, shifted
from tensorplan.rewrite.site import Match, Site

FUSED_DTYPES = (DType.FLOAT16, DType.FLOAT32)
_GELU_CUBIC = 0.044715
_HARD_SIGMOID = Elementwise("hard_sigmoid", (1 / 6, 0.5))


def _is_float_product(match: Match[Elementwise]) -> bool:
    return match.spec.function in ("mul", "div") and match.result.dtype in FUSED_DTYPES


@rule(Elementwise, stage=Stage.FUSE, rounding=Rounding.OF_RUNS)
def fuse_gelu(site: Site, match: Match[Elementwise]) -> Replacement:
    """Makes one GELU of its formula with erf, or with tanh."""
    if not _is_float_product(match):
        return None
    coefficient, factors = product_of(site, match)
    dtype = match.result.dtype
    for x, gate in permutations(factors) if coefficient == 0.5 and len(factors) == 2 else ():
        curved, shift = shifted(site, gate)
        if shift != 1 or not (curve := site.function(curved, "erf", "tanh")):
            continue
        scale, inner = product_in(site, curve.x)
        if curve.spec.function == "erf":
            if inner == [x] and is_about(scale, sqrt(0.5), dtype):
                return site.build(Elementwise("gelu"), x)
        elif (
            is_about(scale, sqrt(2 / pi), dtype) and _is_cubic(site, inner[0], x) and not inner[1:]
        ):
            return site.build(Elementwise("gelu_tanh"), x)
    return None


def _is_cubic(site: Site, operand: Operand, x: Operand) -> bool:
    """Whether `operand` is x + 0.044715 * x**3."""
    total = site.function(operand, "add")
    others = [term for term in total.operands if term is not x] if total else []
    if not total or len(total.operands) != 2 or len(others) != 1:
        return False
    coefficient, factors = product_in(site, others[0])
    is_cube = [base for factor in factors for base in power_of(site, factor)] == [x] * 3
    return is_cube and is_about(coefficient, _GELU_CUBIC, total.result.dtype)


@rule(Elementwise, stage=Stage.FUSE, rounding=Rounding.OF_RUNS)
def fuse_hard_swish(site: Site, match: Match[Elementwise]) -> Replacement:
    """Makes HardSigmoid of clip(x + 3, 0, 6) / 6, and HardSwish of x times that."""
    if not _is_float_product(match):
        return None
    coefficient, factors = product_of(site, match)
    dtype = match.result.dtype
    for gate, *others in permutations(factors) if len(factors) <= 2 else ():
        if coefficient == 1 and (ramp := site.function(gate, "hard_sigmoid")):
            pairs = zip(ramp.spec.parameters, _HARD_SIGMOID.parameters, strict=True)
            if others == [ramp.x] and all(is_about(a, b, DType.FLOAT32) for a, b in pairs):
                return site.build(Elementwise("hard_swish"), ramp.x)
        elif is_about(coefficient, 1 / 6, dtype) and (clipped := relu6_of(site, gate)):
            x, shift = shifted(site, clipped.x)
            if shift != 3:
                continue
            if others == [x] and (fused := site.attempt(Elementwise("hard_swish"), x)):
                return fused
            ramped = site.build(_HARD_SIGMOID, x)
            return site.build(Elementwise("mul"), *others, ramped) if others else ramped
    return None


def relu6_of(site: Site, operand: Operand) -> Match[Elementwise] | None:
    match = site.function(operand, "relu6", "clip")
    if match is None or not isinstance(match.spec, Clip):
        return match
    bounds = match.spec.parameters or [n for fact in match.facts[1:] for n in fact.value or [None]]
    return match if tuple(bounds) == (0, 6) else None
