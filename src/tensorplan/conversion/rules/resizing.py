"""Resizing. TFLite's op is used where it reads the same positions, and lookups otherwise."""

from collections.abc import Callable

import numpy as np

from tensorplan.conversion.builder import Builder, Unsupported
from tensorplan.conversion.rules.elementwise import applied
from tensorplan.conversion.rules.movement import taken
from tensorplan.conversion.rules.registry import Operation, rule
from tensorplan.conversion.tensors import Layout, Tensor, resized, shape_in
from tensorplan.ir import Array, Fact
from tensorplan.ops.exact import ExactResize
from tensorplan.ops.resize import Resize

# TFLite's coordinates and rounding for each mode. Vela takes the first at the most scales.
_FORMS = {
    "linear": [("asymmetric", ""), ("half_pixel", ""), ("align_corners", "")],
    "nearest": [
        ("asymmetric", "floor"),
        ("tf_half_pixel_for_nn", "floor"),
        ("align_corners", "round_prefer_ceil"),
    ],
}
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
}


@rule(ExactResize)
def resize(b: Builder, op: Operation[ExactResize]) -> Tensor:
    x, mode = op[0], op.spec.resize.mode
    if mode not in _FORMS:
        raise Unsupported(f"TFLite has no {mode} resizing")
    axes = [axis % x.rank for axis in op.spec.resize.axes or range(x.rank)]
    ratios = [np.float32(op.shape[axis]) / np.float32(x.shape[axis]) for axis in axes]
    scales = ratios if op.has(2) else op.constant(1, "scales").astype(np.float32)
    positions = {
        axis: _positions(op.spec, x.shape[axis], op.shape[axis], scale)
        for axis, scale in zip(axes, scales, strict=True)
        if scale != 1 and x.shape != op.shape
    }
    if positions and (y := _by_kernel(b, x, mode, positions)):
        return y
    for axis, sources in positions.items():
        below = np.floor(sources).astype(np.int64)
        y, share = taken(b, x, axis, below), (sources - below).astype(np.float32)
        if share.any():
            if not x.dtype.is_float:
                raise Unsupported("linear resizing needs floats; cast the image first")
            share = share.reshape(-1, *[1] * (x.rank - 1 - axis))
            above = taken(b, x, axis, np.minimum(below + 1, x.shape[axis] - 1))
            y = applied(b, "mul", y, Tensor.of(1 - share))
            y = applied(b, "add", y, applied(b, "mul", above, Tensor.of(share)))
        x = y
    return x


def _positions(spec: ExactResize, old: int, new: int, scale: np.float32) -> Array:
    """Where each new element is read. In float32 and in ONNX's order, so that ties fall alike."""
    at = np.arange(new, dtype=np.float32)
    centred = (at + 0.5) / scale - 0.5
    forms = {
        "asymmetric": at / scale,
        "half_pixel": centred,
        "half_pixel_symmetric": centred + old / 2 * (1 - new / (scale * old)),
        "pytorch_half_pixel": centred if new > 1 else at,
        "tf_half_pixel_for_nn": (at + 0.5) / scale,
        "align_corners": at * (old - 1) / max(new - 1, 1),
    }
    if spec.coordinates not in forms:
        raise Unsupported(f"TFLite has no resizing with {spec.coordinates} coordinates")
    sources = forms[spec.coordinates]
    if spec.resize.mode == "nearest":
        simple = "ceil" if scale < 1 else "floor"
        sources = _ROUNDINGS[simple if spec.rounding == "simple" else spec.rounding](sources)
    return np.clip(sources, 0, old - 1)


def _kernel_positions(coordinates: str, rounding: str, old: int, new: int) -> Array:
    """As TFLite's kernels compute them: by a product with the inverse of the scale."""
    is_aligned = coordinates == "align_corners" and new > 1
    step = (
        np.float32(old - 1) / np.float32(new - 1)
        if is_aligned
        else np.float32(old) / np.float32(new)
    )
    at = np.arange(new, dtype=np.float32) + (0.5 if "half_pixel" in coordinates else 0)
    sources = at * step - (0.5 if coordinates == "half_pixel" else 0)
    return np.clip(_ROUNDINGS[rounding](sources) if rounding else sources, 0, old - 1)


def _by_kernel(b: Builder, x: Tensor, mode: str, positions: dict[int, Array]) -> Tensor | None:
    if not x.dtype.is_float or (layout := _image_layout(x, sorted(positions))) is None:
        return None
    shape = resized(x.shape, {axis: len(sources) for axis, sources in positions.items()})
    new = shape_in(layout, shape)
    for form in _FORMS[mode]:
        if all(
            np.allclose(_kernel_positions(*form, x.shape[axis], shape[axis]), sources, 3e-7, 1e-6)
            for axis, sources in positions.items()
        ):
            spec, sizes = ExactResize(Resize(mode, (1, 2)), *form), np.array(new[1:3], np.int32)
            result = b.emit(spec, b.laid_out(x, layout), None, sizes, result=Fact(x.dtype, new))
            return b.tensor(result, shape, layout)
    return None


def _image_layout(x: Tensor, axes: list[int]) -> Layout | None:
    """A layout whose two middle axes hold those that are resized, in the order of x's memory."""
    order = [axis for group in x.layout for axis in group]
    places = sorted(map(order.index, axes))
    first, last = places[0], places[-1]
    if last - first > 1:
        return None
    if first == last and len(order) == 4 and first in (1, 2):
        first, last = 1, 2
    middle = [(axis,) for axis in order[first : last + 1]]
    return tuple(order[:first]), *[()] * (2 - len(middle)), *middle, tuple(order[last + 1 :])
