"""The sliding window that convolutions and pools share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tensorplan.errors import ShapeError
from tensorplan.ir import Dim, Shape
from tensorplan.ir.dims import at_least, ceil_div, minimum


class Image(NamedTuple):
    batch: Dim
    channels: Dim
    spatial: Shape


class Axis(NamedTuple):
    """A window along one spatial axis."""

    extent: Dim  # of the kernel, with its dilation
    stride: int
    before: int
    after: int


@dataclass(frozen=True)
class Window:
    """Each tuple has one entry for each spatial axis, or none for the default."""

    strides: tuple[int, ...] = ()
    dilations: tuple[int, ...] = ()
    pads: tuple[tuple[int, int], ...] = ()
    same: Literal["upper", "lower"] | None = None  # keep the size; which end gets an odd pad
    ceil: bool = False
    channels_last: bool = False
    truncates: bool = False  # as ONNX Runtime's pools do, so a window may overhang a small image

    def split(self, shape: Shape) -> Image:
        if len(shape) < 2:
            raise ShapeError(f"expected batch, channel and spatial axes, found rank {len(shape)}")
        if self.channels_last:
            return Image(shape[0], shape[-1], shape[1:-1])
        return Image(shape[0], shape[1], shape[2:])

    def join(self, batch: Dim, channels: Dim, spatial: Sequence[Dim]) -> Shape:
        return (batch, *spatial, channels) if self.channels_last else (batch, channels, *spatial)

    def axes(self, kernel: Shape) -> Iterator[Axis]:
        rank = len(kernel)
        strides, dilations = self.strides or (1,) * rank, self.dilations or (1,) * rank
        pads = self.pads or ((0, 0),) * rank
        if not len(strides) == len(dilations) == len(pads) == rank:
            raise ShapeError(f"strides, dilations and pads must each cover {rank} spatial axes")
        if any(step < 1 for step in strides + dilations):
            raise ShapeError("strides and dilations must be positive")
        for size, stride, dilation, pad in zip(kernel, strides, dilations, pads, strict=True):
            yield Axis((size - 1) * dilation + 1, stride, *pad)

    def positions(self, spatial: Shape, kernel: Shape) -> Shape:
        """The output's spatial dims."""
        if len(spatial) != len(kernel):
            raise ShapeError(f"a {len(kernel)}-D window cannot slide over {len(spatial)} axes")
        return tuple(map(self._positions, spatial, self.axes(kernel)))

    def taps(self, spatial: Shape, kernel: Shape) -> Shape:
        """The kernel, as far as it reaches the padded image. Rounding up lets it be any larger."""
        if not self.ceil:
            return kernel
        axes = zip(spatial, kernel, self.axes(kernel), strict=False)
        return tuple(minimum(taps, size + axis.before + axis.after) for size, taps, axis in axes)

    def is_regular(self, spatial: Shape, kernel: Shape) -> Iterator[bool]:
        """For each axis, whether the formula of `positions` holds at every size."""
        for size, taps, axis in zip(spatial, kernel, self.axes(kernel), strict=True):
            if self.same:  # ONNX Runtime leaves the dilation out when it pads
                yield not self.truncates or axis.extent == taps
            elif self.ceil:
                # Before opset 22, onnx's inference counts a last window that starts in the padding,
                # and ONNX Runtime refuses a model that relies on the true size.
                room = size + axis.before + axis.after - axis.extent
                is_counted_alike = self._positions(size, axis) == ceil_div(room, axis.stride) + 1
                is_never_in_padding = at_least(axis.extent, axis.after + axis.stride)
                yield not self.truncates or is_counted_alike or bool(is_never_in_padding)
            else:
                is_plain = not self.truncates or axis.stride == 1
                fits = at_least(size + axis.before + axis.after, axis.extent)
                yield is_plain or isinstance(size, int) or bool(fits)

    def _positions(self, size: Dim, axis: Axis) -> Dim:
        if self.same:
            return ceil_div(size, axis.stride)
        room = size + axis.before + axis.after - axis.extent
        if self.truncates and not self.ceil and isinstance(room, int) and room < 0:
            return 1 - -room // axis.stride
        if not self.ceil:
            return room // axis.stride + 1
        # Rounding up adds a window only if it starts on the data or the padding before it.
        return minimum(ceil_div(room, axis.stride) + 1, ceil_div(size + axis.before, axis.stride))
