"""Which tensors are images, and where their channels are."""

from collections.abc import Iterator, Mapping
from math import prod

from tensorplan.ir import Fact, Graph, Node, Value
from tensorplan.ops.conv import Convolution
from tensorplan.ops.elementwise import Cast, Elementwise, Where
from tensorplan.ops.movement import Blocks, Concat, Pad, Split, Tile, Transpose
from tensorplan.ops.norm import BatchNorm, GroupNorm, LayerNorm, Softmax
from tensorplan.ops.pool import Pool
from tensorplan.ops.reduce import Reduce
from tensorplan.ops.resize import Resize
from tensorplan.ops.slicing import Slice
from tensorplan.ops.views import View
from tensorplan.rewrite import Match
from tensorplan.rewrite.rules.transposes import order_of

_KEEP_AXES = (
    *(Elementwise, Cast, Where, Concat, Pad, Split, Slice, Tile, Resize),
    *(BatchNorm, GroupNorm, LayerNorm, Softmax, Reduce),
)


def channel_axes(graph: Graph, facts: dict[Value, Fact]) -> dict[Value, int]:
    """The channel axis of what windows read and write, and of all that shares its axes."""
    axes: dict[Value, int] = {}
    for node in graph.nodes:
        if (axis := _own_channel_axis(node, facts)) is not None:
            axes.update((value, axis) for value in (node.inputs[0], node.outputs[0]) if value)
    links = [link for node in graph.nodes for link in _links(node, facts)]
    for x, y, forward in links:
        if x in axes and axes[x] in forward:
            axes.setdefault(y, forward[axes[x]])
    for x, y, forward in reversed(links):
        for axis in (axis for axis, image in forward.items() if image == axes.get(y)):
            axes.setdefault(x, axis)
    return axes


def _own_channel_axis(node: Node, facts: dict[Value, Fact]) -> int | None:
    spec = node.spec
    if not isinstance(spec, Convolution | Pool | Blocks | Resize):
        return None
    x, y = (facts[value] if value else Fact() for value in (node.inputs[0], node.outputs[0]))
    if not (x.shape and y.shape):
        return None
    if isinstance(spec, Resize):
        is_plain = x.rank == 4 and x.shape[:2] == y.shape[:2] and x.shape[3] != y.shape[3]
        return 1 if is_plain else None
    is_last = spec.channels_last if isinstance(spec, Blocks) else spec.window.channels_last
    return len(x.shape) - 1 if is_last else 1


def _links(
    node: Node, facts: dict[Value, Fact]
) -> Iterator[tuple[Value, Value, Mapping[int, int]]]:
    """An operand, a result, and which axis of the result each axis of the operand becomes."""
    spec = node.spec
    for x in filter(None, node.inputs[spec.data]):
        for y in filter(None, node.outputs):
            if x.data or not (facts[x].is_static and facts[y].is_static):
                continue
            old, new = facts[x].static_shape, facts[y].static_shape
            if isinstance(spec, Transpose):
                order = order_of(Match(node, spec, facts)) or ()
                yield x, y, {axis: at for at, axis in enumerate(order)}
            elif len(old) == len(new) and (
                isinstance(spec, _KEEP_AXES) or (spec.is_view and old == new)
            ):
                yield x, y, {axis: axis for axis in range(len(old))}
            elif isinstance(spec, View):
                before, after = _spans(old), _spans(new)
                yield x, y, {axis: after[span] for span, axis in before.items() if span in after}


def _spans(shape: tuple[int, ...]) -> dict[tuple[int, int], int]:
    """Each axis, by what a reshape must keep of it: the elements before it, and its size."""
    return {(prod(shape[:axis]), size): axis for axis, size in enumerate(shape) if size > 1}
