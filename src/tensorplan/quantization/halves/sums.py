"""The units that add up many terms, and whether their number grows with an open dim."""

from tensorplan.ir import Dim, Fact, Value
from tensorplan.ir.dims import substitute, symbols
from tensorplan.ops.einsum import Einsum
from tensorplan.ops.matmul import MatMul
from tensorplan.ops.pool import Pool
from tensorplan.ops.reduce import CumulativeSum, Reduce
from tensorplan.quantization.halves.dataflow import FloatDataflow, Unit


def is_sum(unit: Unit) -> bool:
    """Whether it reduces by adding, as a mean also does."""
    return isinstance(unit.spec, Reduce | Pool) and unit.spec.function not in ("max", "min")


def is_mean(unit: Unit) -> bool:
    return isinstance(unit.spec, Reduce | Pool) and unit.spec.function in ("mean", "average")


def has_open_terms(flow: FloatDataflow, unit: Unit) -> bool:
    """Whether larger inputs may make each element of its result a sum of more terms."""
    facts = [flow.fact(x) for x in unit.node.inputs]
    result = flow.fact(unit.outputs[0]) if unit.outputs else Fact()
    match unit.spec:
        case Pool(kernel=tuple()):
            return False
        case Reduce() | Pool() if is_sum(unit):
            return _ratio_varies(facts[0].size, result.size, facts[:1])
        case CumulativeSum():
            axis = facts[1].item
            return not (isinstance(axis, int) and isinstance(facts[0].dim(axis), int))
        case MatMul():
            inner = (flow.fact(x).dim(axis) for x, axis in summed_axes(flow, unit))
            return not any(isinstance(dim, int) for dim in inner)
        case Einsum():
            return _ratio_varies(unit.macs or facts[0].size, result.size, facts)
    is_scatter_add = unit.node.attributes.get("reduction") in ("add", "mul")
    return is_scatter_add and not facts[-1].is_static


def summed_axes(flow: FloatDataflow, unit: Unit) -> list[tuple[Value, int]]:
    """A product's factors, each with the axis that is summed. For Einsum, the last is assumed."""
    factors = unit.inputs[:2]
    if isinstance(unit.spec, Einsum):
        return [(x, -1) for x in factors if flow.fact(x).rank]
    if not isinstance(unit.spec, MatMul):
        return []
    axes = -2 if unit.spec.transpose_a else -1, -1 if unit.spec.transpose_b else -2
    pairs = zip(factors, axes, strict=False)
    return [(x, -1 if flow.fact(x).rank == 1 else axis) for x, axis in pairs]


def _ratio_varies(terms: Dim, results: Dim, operands: list[Fact]) -> bool:
    if not all(fact.is_known for fact in operands):
        return not any(fact.is_static for fact in operands)
    names = symbols(terms) | symbols(results)
    counts = [
        substitute(dim, dict.fromkeys(names, n)) for n in (960, 3840) for dim in (terms, results)
    ]
    return counts[0] * counts[3] != counts[1] * counts[2]
