"""The tensors whose range no sample shows, as they grow with the input or never ran."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from math import isclose

from tensorplan.ir import DType, Node, Value
from tensorplan.ops.containers import ConcatFromSequence, Container, SplitToSequence
from tensorplan.ops.control import Loop
from tensorplan.ops.elementwise import Cast, Clip, Dropout, Where
from tensorplan.ops.indexing import Scatter
from tensorplan.ops.movement import Movement
from tensorplan.ops.norm import GroupNorm, LayerNorm, SkipLayerNorm
from tensorplan.ops.recurrent import Recurrent
from tensorplan.ops.selection import Compress, NonZero
from tensorplan.ops.sources import Fill, Measure
from tensorplan.ops.views import View
from tensorplan.quantization.halves.dataflow import FloatDataflow, Unit
from tensorplan.quantization.halves.ranges import Ranges, Seen
from tensorplan.quantization.halves.sums import has_open_terms, is_mean, summed_axes

_MOVES = View | Movement | Where | Cast | Dropout | Fill | Compress | Scatter
_MOVES_ITEMS = Container | SplitToSequence | ConcatFromSequence
_ARITHMETIC = ("add", "sub", "mul", "div", "neg", "min", "max")
_BOUNDED = (
    *("sigmoid", "hard_sigmoid", "tanh", "softsign", "erf", "sign"),
    *("sin", "cos", "atan", "log", "reciprocal"),
)


def only_moves(unit: Unit) -> bool:
    """Whether its results hold elements of its inputs, and no others."""
    is_reducing = unit.node.attributes.get("reduction", "none") != "none"
    return isinstance(unit.spec, _MOVES | _MOVES_ITEMS) and not is_reducing


def is_norm(unit: Unit) -> bool:
    is_layer = isinstance(unit.spec, LayerNorm | SkipLayerNorm | GroupNorm)
    return is_layer or unit.node.op == "LpNormalization"


def keeps_size(unit: Unit, x: Value, _marks: object = None) -> bool:
    """Whether it is plain arithmetic, in which a huge `x` makes a huge result."""
    if unit.function == "div":
        return x is unit.inputs[0]
    return unit.function in _ARITHMETIC or only_moves(unit)


def unbounded(flow: FloatDataflow, ranges: Ranges) -> dict[Value, str]:
    """Each such tensor with the reason, up to the first op that bounds it, such as a norm."""
    sources = dict(_sources(flow, ranges))
    for loop in dict.fromkeys(u.node for u in flow.units if isinstance(u.node.spec, Loop)):
        sources |= dict.fromkeys(
            _accumulated(flow, loop), "its values build up over a loop's trips"
        )
    integers = flow.downstream(dict(_integers(flow, ranges)), keeps_size)
    return integers | flow.downstream(sources, partial(_grows_with, flow))


def _grows_with(flow: FloatDataflow, unit: Unit, x: Value, growing: Mapping[Value, object]) -> bool:
    if unit.function == "div" and unit.inputs[-1] in growing:
        return False  # as in a sum over its count
    is_index = flow.fact(x).dtype.is_integer and any(map(flow.is_float32, unit.outputs))
    return not (_is_bounded(unit) or (is_index and not isinstance(unit.spec, Cast)))


def _accumulated(flow: FloatDataflow, loop: Node) -> list[Value]:
    """The carried values that are computed from carried values, with nothing to bound them."""
    carried = [unit for unit in flow.units if unit.node is loop and len(unit.inputs) > 1]

    def in_one_trip(values: Iterable[Value]) -> dict[Value, None]:
        return flow.downstream(
            dict.fromkeys(values),
            lambda unit, x, marks: unit not in carried and _grows_with(flow, unit, x, marks),
        )

    reached = in_one_trip(unit.outputs[0] for unit in carried)
    changed = in_one_trip(y for y in reached if not only_moves(flow.writer[y]))
    return [y for unit in carried if unit.inputs[-1] in changed for y in unit.outputs]


def _is_bounded(unit: Unit) -> bool:
    if isinstance(unit.spec, Clip):
        return len(unit.inputs) == 3
    is_activation = unit.function in _BOUNDED or unit.node.op == "Softmax"
    return is_activation or is_norm(unit) or isinstance(unit.spec, Recurrent)


def _sources(flow: FloatDataflow, ranges: Ranges) -> Iterator[tuple[Value, str]]:
    counts = "it holds sizes or positions, which grow with the input"
    for unit in flow.units:
        reason = None
        if isinstance(unit.spec, Measure | NonZero):
            reason = counts if unit.outputs and flow.fact(unit.outputs[0]).array() is None else None
        elif not ranges.runs.get(unit.graph):
            can_run = any(y in flow.facts for y in unit.outputs)
            if can_run and not (only_moves(unit) or _is_bounded(unit)):
                reason = "it reads the result of a branch or loop that no sample reaches"
        elif has_open_terms(flow, unit) and not _is_average(flow, ranges, unit):
            if not all(map(flow.is_float32, unit.outputs)):
                reason = counts
            elif flow.half is DType.FLOAT16:  # bfloat16 has the range of float32
                reason = "it holds a sum that grows with the input"
        yield from ((y, reason) for y in unit.outputs if reason)
    for node in (node for graph in flow.model.graph.walk() for node in graph.nodes):
        if isinstance(node.spec, Loop) and node.spec.counter is not None:
            yield node.bodies[0].inputs[node.spec.counter], "it holds the count of a loop's trips"


def _is_average(flow: FloatDataflow, ranges: Ranges, unit: Unit) -> bool:
    """A product is one if a factor's weights add up to 1, as those of attention do."""
    sums = (ranges.weights_sum.get(pair, 0) for pair in summed_axes(flow, unit))
    return is_mean(unit) or any(isclose(total, 1, rel_tol=1e-3) for total in sums)


def _integers(flow: FloatDataflow, ranges: Ranges) -> Iterator[tuple[Value, str]]:
    """Wide integers that become floats, but for masks and the sums of quantized layers."""
    for unit in flow.units:
        if isinstance(unit.spec, Cast) and unit.writes:
            dtype, writer = flow.fact(unit.inputs[0]).dtype, flow.writer.get(unit.inputs[0])
            is_mask = ranges.tensors.get(unit.writes[0], Seen())[:2] == (0, 1)
            if dtype.is_integer and dtype.bits > 8 and not (is_mask or (writer and writer.macs)):
                yield unit.writes[0], f"it holds integers, which {flow.half} would round"
