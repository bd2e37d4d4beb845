"""A model's learned weights."""

from collections.abc import Hashable, Iterator
from functools import cache
from math import prod
from typing import NamedTuple

from tensorplan.ir import Data, DType, Fact, Model, Op
from tensorplan.ops.state import Variable


class Parameters(NamedTuple):
    elements: int
    bytes: int


def parameters_of(model: Model) -> Parameters:
    """Variables, and constants that some node reads as data. Each counts once."""
    found: dict[Hashable, tuple[Data, int]] = {}
    packing_of, in_attributes = cache(_packing), 0
    for graph in model.graph.walk():
        for node in graph.nodes:
            if held := node.spec.held_parameters:
                in_attributes += held
            for index, value in enumerate(node.inputs):
                data = value and value.data
                if (
                    data
                    and data.is_weight
                    and (packing := packing_of(node.spec, index, data.dtype))
                ):
                    found[data.storage] = data, packing
    variables = list(_learned_variables(model))
    return Parameters(
        in_attributes
        + sum(data.size * packing for data, packing in found.values())
        + sum(prod(fact.static_shape) for fact in variables),
        in_attributes * DType.FLOAT32.bits // 8
        + sum(data.nbytes for data, _ in found.values())
        + sum(size for fact in variables if isinstance(size := fact.nbytes, int)),
    )


def _learned_variables(model: Model) -> Iterator[Fact]:
    for node in model.graph.nodes:
        spec = node.spec
        if (
            isinstance(spec, Variable)
            and spec.is_learned
            and spec.held.rank
            and spec.held.is_static
        ):
            yield spec.held


def _packing(spec: Op, index: int, dtype: DType) -> int:
    """The weights in each element of an input, or 0 if the input is only a setting."""
    operands = range(spec.arity or 0)
    fed = [operand for operand in operands if spec.input_of(operand) == index]
    if not fed:
        return 1
    return max(
        (spec.packing(operand, dtype) for operand in fed if operand in operands[spec.data]),
        default=0,
    )
