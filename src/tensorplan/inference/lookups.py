"""Refusing sizes at which a model would look past the end of a table.

Positions are made as a Range over a length. Shapes alone do not show that a position embedding or
a rotary table is too short for them.
"""

from tensorplan.errors import ShapeError
from tensorplan.inference.solver import Frame
from tensorplan.ir import ABSENT, Fact, Node, Op, Value
from tensorplan.ops.elementwise import Cast, Elementwise
from tensorplan.ops.movement import Expand, Tile, Transpose
from tensorplan.ops.sources import Range

_MAX_STEPS = 16


def check_lookups(frame: Frame[Fact]) -> None:
    """For the main graph, unless some of its nodes may not run."""
    lookups = [node for node in frame.graph.nodes if type(node.spec).lookup is not Op.lookup]
    for node in () if frame.graph.is_pruned else lookups:
        match node.spec.lookup(_operands(node, frame)):
            case operand, int(length):
                largest = _largest(_input(node, operand), frame, _MAX_STEPS)
                if largest is not None and largest >= length:
                    raise ShapeError(
                        f"{node}: it would look up position {largest} in a table of {length}"
                    )


def _largest(value: Value | None, frame: Frame[Fact], steps: int) -> int | None:
    """The largest element that a tensor surely holds, if it is made from a Range."""
    node = value.producer if value else None
    if not (value and node and steps and frame.facts[value].is_static and frame.facts[value].size):
        return None
    spec, operands = node.spec, _operands(node, frame)
    if isinstance(spec, Range):
        match [fact.item for fact in operands], frame.facts[value].size:
            case [int(start), _, int(step)], int(count):
                return max(start, start + (count - 1) * step)
    is_widening = isinstance(spec, Cast) and frame.facts[value].dtype.bits >= 32
    if spec.is_view or is_widening or isinstance(spec, Expand | Tile | Transpose):
        return _largest(_input(node, 0), frame, steps - 1)
    if isinstance(spec, Elementwise) and spec.function == "add" and len(operands) == 2:
        for index, other in enumerate(reversed(operands)):
            if isinstance(offset := other.item, int):
                largest = _largest(_input(node, index), frame, steps - 1)
                return None if largest is None else largest + offset
    return None


def _operands(node: Node, frame: Frame[Fact]) -> list[Fact]:
    return [*node.spec.operands([frame.facts[v] if v else ABSENT for v in node.inputs])]


def _input(node: Node, operand: int) -> Value | None:
    index = node.spec.input_of(operand)
    return node.inputs[index] if index is not None and index < len(node.inputs) else None
