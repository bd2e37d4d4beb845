"""Convolutions and pools. TFLite's are over two axes, so a sequence is an image of one row."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tensorplan.conversion.builder import Builder, Unsupported, narrowed
from tensorplan.conversion.rules.elementwise import applied
from tensorplan.conversion.rules.movement import padded, sliced
from tensorplan.conversion.rules.reductions import reduced
from tensorplan.conversion.rules.registry import Operation, rule
from tensorplan.conversion.tensors import Sizes, Tensor, in_order, resized, shape_in
from tensorplan.formats.padding import padding_name
from tensorplan.ir import Array, Fact, Op, Operand, Value
from tensorplan.ops.conv import Conv, Convolution, ConvTranspose, Filter
from tensorplan.ops.elementwise import Elementwise
from tensorplan.ops.exact import ExactPool
from tensorplan.ops.pool import Pool
from tensorplan.ops.window import Window

_NHWC = in_order((0, 2, 3, 1))
_NEVER_NEGATIVE = [Elementwise(name) for name in ("abs", "relu", "relu6", "sigmoid")]


class _Slide(NamedTuple):
    """A window along one axis."""

    size: int = 1  # of the input
    results: int = 1
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0  # as the model states it

    @property
    def extent(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def reach(self) -> int:
        """The padding that all the windows need, at both ends together."""
        return (self.results - 1) * self.stride + self.extent - self.size

    @property
    def pads(self) -> tuple[int, int]:
        """The padding that windows really read."""
        return self.before, max(self.reach - self.before, 0)

    def taps_within(self, start: int, end: int) -> Array:
        starts = np.arange(self.results) * self.stride - self.before
        return np.minimum(starts + self.taps, end) - np.maximum(starts, start)


def _slides(window: Window, x: Tensor, kernel: Sizes, shape: Sizes) -> list[_Slide]:
    """For the height and the width."""
    if window.channels_last or len(kernel) > 2:
        raise Unsupported("only windows over one or two axes, with channels first, are converted")
    slides = [_Slide()] * (2 - len(kernel))
    dilations = window.dilations or (1,) * len(kernel)
    for at, axis in enumerate(window.axes(kernel)):
        slide = _Slide(x.shape[2 + at], shape[2 + at], kernel[at], axis.stride, dilations[at])
        pads = _halves(max(slide.reach, 0), window) if window.same else (axis.before, axis.after)
        slides.append(slide._replace(before=pads[0], after=pads[1]))
    return slides


def _halves(total: int, window: Window) -> tuple[int, int]:
    before = total // 2 if window.same == "upper" else total - total // 2
    return before, total - before


def _window(slides: list[_Slide], *, pads: bool) -> Window:
    return Window(
        tuple(slide.stride for slide in slides),
        tuple(slide.dilation if slide.taps > 1 else 1 for slide in slides),
        tuple(slide.pads for slide in slides) if pads else (),
        channels_last=True,
    )


def _pads_itself(x: Tensor, slides: list[_Slide]) -> bool:
    """Whether SAME or VALID pads x as the slides do."""
    image, kernel = Fact(x.dtype, shape_in(_NHWC, x.shape)), tuple(s.taps for s in slides)
    return padding_name(_window(slides, pads=True), image, kernel) is not None


def _pads(slides: list[_Slide]) -> dict[int, tuple[int, int]]:
    return {axis: slide.pads for axis, slide in enumerate(slides, 2)}


def _image(b: Builder, x: Tensor) -> Tensor:
    """With four axes, stored channels last."""
    x = b.reshaped(x, (*x.shape[:2], *[1] * (4 - x.rank), *x.shape[2:]))
    return replace(x, layout=x.layout if x.array is not None else _NHWC)


def _slid(
    b: Builder, spec: Op, x: Tensor, channels: int, counts: list[int], *others: Operand
) -> Tensor:
    shape = (x.shape[0], channels, *counts)
    result = Fact(x.dtype, shape_in(_NHWC, shape))
    return b.tensor(b.emit(spec, b.laid_out(x, _NHWC), *others, result=result), shape, _NHWC)


def _restored(b: Builder, y: Tensor, shape: Sizes) -> Tensor:
    """A sequence keeps the layout of an image, so that the ops between windows need no reshape."""
    y = b.reshaped(y, shape)
    return replace(y, layout=((0,), (), (2,), (1,))) if y.rank == 3 and y.array is None else y


def _learned(op: Operation[Convolution]) -> tuple[Array, Array]:
    """Weights with four axes, and a bias."""
    weights = narrowed(op.constant(1, "weights"))
    bias = op.constant(2, "bias") if op.has(2) else np.zeros(op.shape[1])
    return weights[:, :, None] if weights.ndim == 3 else weights, narrowed(bias)


@rule(Conv)
def conv(b: Builder, op: Operation[Conv]) -> Tensor:
    slides = _slides(op.spec.window, op[0], op[1].shape[2:], op.shape)
    return _restored(b, _convolved(b, _image(b, op[0]), *_learned(op), slides), op.shape)


def _convolved(b: Builder, x: Tensor, weights: Array, bias: Array, slides: list[_Slide]) -> Tensor:
    """`weights` are OIHW. Shuffled channels are not moved if the weights can be, in their place."""
    groups = x.shape[1] // weights.shape[1]
    if groups == 1:
        x, order = x.unshuffled(1)
        weights = weights if order is None else weights[:, order]
    is_named = _pads_itself(x, slides)
    x, window = x if is_named else padded(b, x, _pads(slides)), _window(slides, pads=is_named)
    if groups > 1 and weights.shape[1] == 1:
        spec, weights = Conv(window, Filter.IHWO, None), weights.transpose(1, 2, 3, 0)
    else:
        spec, weights = Conv(window, Filter.OHWI, groups), weights.transpose(0, 2, 3, 1)
    return _slid(b, spec, x, len(bias), [slide.results for slide in slides], weights, bias)


@rule(ConvTranspose)
def conv_transpose(b: Builder, op: Operation[ConvTranspose]) -> Tensor:
    """It is the gradient of a convolution from the result to x, whose slides these are."""
    spec, x = op.spec, op[0]
    slides = _slides(replace(spec.window, same=None), x, op[1].shape[2:], op.shape)
    slides = [slide._replace(size=slide.results, results=slide.size) for slide in slides]
    if spec.window.same or op.has(3):
        extras = (0, 0, *spec.output_padding)[-2:]
        totals = [max(slide.reach + extra, 0) for slide, extra in zip(slides, extras, strict=True)]
        befores = [_halves(total, spec.window)[0] for total in totals]
        slides = [s._replace(before=before) for s, before in zip(slides, befores, strict=True)]
    is_plain = all(s.extent == s.taps and s.before - s.reach < s.stride for s in slides)
    x, (weights, bias) = _image(b, x), _learned(op)
    if is_plain and spec.groups == 1:
        return _restored(b, _transposed(b, x, weights, bias, slides), op.shape)
    grouped = weights.reshape(spec.groups or 1, -1, *weights.shape[1:]).swapaxes(1, 2)
    flipped = grouped.reshape(len(bias), *grouped.shape[2:])[:, :, ::-1, ::-1]
    x, slides = _spaced_out(b, x, slides)
    return _restored(b, _convolved(b, x, flipped, bias, slides), op.shape)


def _transposed(b: Builder, x: Tensor, weights: Array, bias: Array, slides: list[_Slide]) -> Tensor:
    """Where SAME crops otherwise than the model does, a slice crops the whole result."""
    is_same = all(
        s.size == s.results * s.stride and s.reach >= 0 and s.before == s.reach // 2 for s in slides
    )
    starts = [0 if is_same else slide.before for slide in slides]
    sizes = [s.size if is_same else s.size + max(s.reach, s.before) for s in slides]
    window = replace(_window(slides, pads=False), same="upper" if is_same else None)
    others = weights.transpose(1, 2, 3, 0), bias, np.array([x.shape[0], *sizes, len(bias)])
    y = _slid(b, ConvTranspose(window, Filter.OHWI), x, len(bias), sizes, *others)
    kept = (range(start, start + s.size) for start, s in zip(starts, slides, strict=True))
    return sliced(b, y, dict(enumerate(kept, 2)))


def _spaced_out(b: Builder, x: Tensor, slides: list[_Slide]) -> tuple[Tensor, list[_Slide]]:
    """x with zeros between its pixels, and the slides of a plain convolution over that."""
    plain = []
    for axis, slide in enumerate(slides, 2):
        shape, before = x.shape, slide.extent - 1 - slide.before
        x = b.reshaped(x, (*shape[: axis + 1], 1, *shape[axis + 1 :]))
        x = padded(b, x, {axis + 1: (0, slide.stride - 1)})
        x = _image(b, b.reshaped(x, resized(shape, {axis: shape[axis] * slide.stride})))
        end = min(slide.size + slide.before, x.shape[axis])
        x = sliced(b, x, {axis: range(max(-before, 0), end)})
        plain.append(
            _Slide(x.shape[axis], slide.size, slide.taps, 1, slide.dilation, max(before, 0))
        )
    return x, plain


@rule(ExactPool)
def pool(b: Builder, op: Operation[ExactPool]) -> Tensor:
    x, spec = op[0], op.spec.pool
    is_max = spec.function == "max"
    is_whole = spec.kernel == x.shape[2:] and set(op.shape[2:]) == {1} and not spec.window.same
    if set(spec.window.dilations) - {1}:
        raise Unsupported("TFLite's pools have no dilation")
    if not spec.kernel or (is_whole and not any(map(any, spec.window.pads))):
        return reduced(b, "max" if is_max else "mean", x, range(2, x.rank))
    x, slides = _image(b, x), _slides(spec.window, x, spec.kernel, op.shape)
    y = _max_pool(b, x, slides) if is_max else _average_pool(b, x, slides, op.spec.counts_padding)
    return _restored(b, y, op.shape)


def _pooled(b: Builder, function: str, x: Tensor, slides: list[_Slide], *, pads: bool) -> Tensor:
    spec = Pool(function, tuple(slide.taps for slide in slides), _window(slides, pads=pads))
    return _slid(b, ExactPool(spec), x, x.shape[1], [slide.results for slide in slides])


def _max_pool(b: Builder, x: Tensor, slides: list[_Slide]) -> Tensor:
    """Padding must never be the greatest. Zeros, or else a mirror image of what the window covers
    anyway, also leave the tensor's range as it was, which matters once it is quantized."""
    if _pads_itself(x, slides):
        return _pooled(b, "max", x, slides, pads=True)
    if (
        isinstance(x.source, Value)
        and x.source.producer
        and x.source.producer.spec in _NEVER_NEGATIVE
    ):
        x = padded(b, x, _pads(slides))
    elif all(max(slide.pads) <= min(slide.taps // 2, slide.size) for slide in slides):
        x = padded(b, x, _pads(slides), "symmetric")
    else:
        x = padded(b, x, _pads(slides), fill=-np.inf)
    return _pooled(b, "max", x, slides, pads=False)


def _average_pool(b: Builder, x: Tensor, slides: list[_Slide], counts_padding: bool) -> Tensor:
    """SAME leaves the padding out of an average, and PAD puts it in. A product mends the rest."""
    if not counts_padding and _pads_itself(x, slides):
        return _pooled(b, "average", x, slides, pads=True)
    y = _pooled(b, "average", padded(b, x, _pads(slides)), slides, pads=False)
    spans = [(-s.before, s.size + s.after) if counts_padding else (0, s.size) for s in slides]
    rows, columns = (s.taps / s.taps_within(*span) for s, span in zip(slides, spans, strict=True))
    factors = np.outer(rows, columns).astype(np.float32)
    return y if (factors == 1).all() else applied(b, "mul", y, Tensor.of(factors))
