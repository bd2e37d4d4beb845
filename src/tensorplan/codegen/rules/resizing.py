"""Resizing, as lookups at positions that are computed once for each axis."""

from tensorplan.codegen.builder import Builder
from tensorplan.codegen.expressions import Load, Unsupported
from tensorplan.codegen.rules.elementwise import F32, along
from tensorplan.codegen.rules.reductions import floats
from tensorplan.codegen.rules.registry import Operation, rule
from tensorplan.codegen.tensors import Tensor, put
from tensorplan.ir import Dim, DType
from tensorplan.ops.exact import ExactResize


@rule(ExactResize)
def resize(b: Builder, op: Operation[ExactResize]) -> Tensor:
    spec, x = op.spec, op[0]
    if spec.resize.mode not in ("nearest", "linear", "cubic"):
        raise Unsupported(f"it has no {spec.resize.mode} resizing")
    axes = [axis % x.rank for axis in spec.resize.axes or range(x.rank)]
    scales = op.facts[1].array() if op.facts[2].size == 0 else None
    if scales is None and op.facts[2].size == 0:
        raise Unsupported("it needs the scales to be constant")
    for at, axis in enumerate(axes):
        old, new = x.shape[axis], op.shape[axis]
        if old == new and (scales is None or scales[at] == 1):
            continue
        ratio = Tensor.scalar(new, F32) / Tensor.scalar(old, F32)
        scale = ratio if scales is None else Tensor.scalar(float(scales[at]), F32)
        source = _source_positions(spec.coordinates, old, new, scale)
        if spec.resize.mode == "nearest":
            x = _picked(b, x, axis, _nearest(source, spec.rounding, scale))
            continue
        if spec.resize.mode == "cubic":
            x = _cubic(b, b.stored(floats(x)), axis, b.stored(source), spec.cubic_coefficient)
            continue
        source = b.stored(source.apply("clip", 0, source.like(old - 1)))
        x, low = b.stored(floats(x)), source.apply("floor")
        share = along(b.stored(source - low), axis, x.rank)
        x = (
            _picked(b, x, axis, low) * (share.like(1) - share)
            + _picked(b, x, axis, low + 1) * share
        )
    return x


def _cubic(b: Builder, x: Tensor, axis: int, source: Tensor, a: float) -> Tensor:
    """Keys's kernel over four neighbours. Those past an edge repeat it."""
    terms = []
    for tap in (-1, 0, 1, 2):
        place = source.apply("floor") + tap
        d = (source - place).apply("abs")
        near, far = (d * (a + 2) - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
        weight = along(b.stored(near if tap in (0, 1) else far), axis, x.rank)
        terms.append(_picked(b, x, axis, place) * weight)
    return sum(terms[1:], terms[0])


def _source_positions(coordinates: str, old: Dim, new: Dim, scale: Tensor) -> Tensor:
    """In float32 and in the order of ONNX's formulas, so that ties fall alike."""
    at, last = Tensor.count(new).cast(F32), Tensor.scalar(new - 1, F32)
    centred = (at + 0.5) / scale - 0.5
    forms = {
        "asymmetric": at / scale,
        "half_pixel": centred,
        "pytorch_half_pixel": last.apply("greater", 0).where(centred, at),
        "tf_half_pixel_for_nn": (at + 0.5) / scale,
        "align_corners": at * Tensor.scalar(old - 1, F32) / last.apply("max", 1),
    }
    if coordinates not in forms:
        raise Unsupported(f"it has no resizing with {coordinates} coordinates")
    return forms[coordinates]


def _nearest(source: Tensor, rounding: str, scale: Tensor) -> Tensor:
    floor, ceil = source.apply("floor"), source.apply("ceil")
    forms = {
        "floor": floor,
        "ceil": ceil,
        "round_prefer_floor": (source - 0.5).apply("ceil"),
        "round_prefer_ceil": (source + 0.5).apply("floor"),
        "simple": scale.apply("less", 1).where(ceil, floor),
    }
    if rounding not in forms:
        raise Unsupported(f"it has no resizing that rounds by {rounding}")
    return forms[rounding]


def _picked(b: Builder, x: Tensor, axis: int, positions: Tensor) -> Tensor:
    """The axis keeps its stride, which tells the layout, and the shift makes up for that."""
    old, (new,) = x.shape[axis], positions.shape
    if old == 1:
        return b.expanded(x, put(x.shape, axis, new))
    is_lazy = not isinstance(x.expression, Load) or axis in _shifted_axes(x)
    table = b.stored(x) if is_lazy else x
    strides, earlier = table.load.index.strides, table.load.shift
    index = positions.cast(DType.INT64).apply("clip", 0, Tensor.scalar(old - 1))
    shift = along(
        b.stored((index - Tensor.count(new)) * Tensor.scalar(strides[axis])), axis, x.rank
    )
    shape = put(x.shape, axis, new)
    shift = shift + Tensor(shape, earlier) if earlier else shift
    return b.looked_up(table, shape, strides, shift)


def _shifted_axes(x: Tensor) -> list[int]:
    return Tensor(x.shape, x.load.shift).varying_axes if x.load.shift else []
