"""`estimate_op`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from math import ceil
from numbers import Integral, Real
from operator import add
from typing import Any

import numpy as np

from tensorplan.api.analysis import DeviceSource
from tensorplan.api.types import TensorType, fact_of
from tensorplan.cost.catalog import find_device
from tensorplan.cost.counting import count
from tensorplan.cost.device import roofline
from tensorplan.errors import UsageError, blaming
from tensorplan.formats import dialect_named
from tensorplan.inference.evaluation import apply
from tensorplan.ir import NOTHING_KNOWN, ArrayData, Attribute, Facts, Node, Op, Value


@dataclass(frozen=True)
class OpCost:
    """The work of an op and its roofline time. Costs add up, with `+` or `sum`."""

    ops: int = 0
    macs: int = 0
    bytes: int = 0
    compute_ns: int = 0
    memory_ns: int = 0
    intermediate_memory_ns: int = 0
    total_ns: int = 0
    nodes: int = 0
    nodes_with_unknown_shapes: int = 0
    nodes_without_cost_rule: int = 0

    @property
    def unknown_shapes(self) -> bool:
        """Whether an unknown dim was counted as 1."""
        return self.nodes_with_unknown_shapes > 0

    @property
    def inaccurate(self) -> bool:
        """Whether the figures are only a lower bound."""
        return self.unknown_shapes or self.nodes_without_cost_rule > 0

    def __add__(self, other: OpCost) -> OpCost:
        if not isinstance(other, OpCost):
            return NotImplemented
        return OpCost(*map(add, astuple(self), astuple(other)))

    def __radd__(self, other: int) -> OpCost:
        return self if other == 0 else NotImplemented


def estimate_op(
    op: str,
    inputs: Sequence[TensorType],
    outputs: Sequence[TensorType] | None = None,
    attrs: Mapping[str, Any] | None = None,
    dialect: str = "tensorflow",
    device: DeviceSource = None,
) -> OpCost:
    """The cost of one op, under its name and attributes in `dialect`: tensorflow, onnx or tflite.

    Only the `outputs` that are listed count as written. None stands for all that the op gives.
    An ONNX op is read as of the latest opset, and another domain goes first: `com.microsoft.Gelu`.
    """
    found_device, language = find_device(device), dialect_named(dialect)
    domain, _, name = op.replace("::", ".").replace(":", ".").rpartition(".")
    with blaming(op):
        given = _facts(inputs)
        results = [NOTHING_KNOWN] if outputs is None else _facts(outputs)
        attributes = {key: _attribute(key, item) for key, item in (attrs or {}).items()}
    node = Node(op, name, domain, _values(given), _values(results), attributes, Op())
    spec = language.bind(node)
    with blaming(op):
        if outputs is None:
            results = [*apply(spec, given)]
        counted = count(spec, given, results)
        if (timing := roofline(counted, found_device)) is None:
            raise UsageError("a time needs sizes; give each dim as a number, or as -1")
    ops, macs, moved = (n for n in (counted.ops, counted.macs, counted.bytes) if isinstance(n, int))
    gaps = int(counted.unknown_shapes), int(not counted.has_rule)
    return OpCost(ops, macs, moved, *timing[:3], ceil(timing.total_ns), 1, *gaps)


def _facts(tensors: Sequence[TensorType]) -> Facts:
    if isinstance(tensors, TensorType):
        raise UsageError("inputs and outputs are lists of TensorType")
    return [fact_of(tensor) for tensor in tensors]


def _values(facts: Facts) -> list[Value | None]:
    return [Value("", declared=fact) if fact.present else None for fact in facts]


def _attribute(name: str, item: object) -> Attribute:
    match item:
        case bool() | str():
            return item
        case np.bool_():
            return bool(item)
        case np.ndarray(ndim=1) if name != "value":  # a list, but for a constant's tensor
            return _attribute(name, item.tolist())
        case bytes():
            return item.decode(errors="replace")
        case Integral():
            return int(item)
        case Real():
            return float(item)
        case list() | tuple():
            return tuple(_attribute(name, element) for element in item)
        case np.ndarray():
            return ArrayData(item)
        case TensorType():
            return fact_of(item)
    raise UsageError(f"attribute '{name}' cannot be a {type(item).__name__}")
