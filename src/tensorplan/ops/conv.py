"""Convolutions, in any layout."""

from collections.abc import Iterable, Sequence
from enum import Enum

from tensorplan.errors import ShapeError
from tensorplan.ir import NOT_COUNTED, Dim, Fact, Facts, Op, Shape, Work, family
from tensorplan.ir.dims import maximum, minimum, product, total
from tensorplan.ops.functions import weight
from tensorplan.ops.shapes import agree, elements_of
from tensorplan.ops.window import Window


class Filter(Enum):
    """Where a filter keeps its output and its input channels. The other axes are spatial."""

    OIHW = (0, 1)
    IOHW = (1, 0)
    OHWI = (0, -1)
    IHWO = (-1, 0)
    HWIO = (-1, -2)
    HWOI = (-2, -1)

    def split(self, shape: Shape) -> tuple[Dim, Dim, Shape]:
        """Output channels, input channels, kernel."""
        channels = [axis % len(shape) for axis in self.value]
        kernel = tuple(dim for axis, dim in enumerate(shape) if axis not in channels)
        return shape[channels[0]], shape[channels[1]], kernel


@family
class Convolution(Op):
    window: Window = Window()
    filter: Filter = Filter.OIHW
    groups: int | None = 1  # None: as many as the channels imply
    arity = 4
    data = slice(3)
    is_complete = True

    def ranks(self, operands: Facts) -> Sequence[int | None]:
        x, weights = operands[:2]
        rank = max(x.rank or 0, weights.rank or 0, len(self.window.strides) + 2)
        return (rank, rank) if rank > 2 else (4, 4)

    def _work(self, operands: Facts, positions: Dim, results: Dim) -> Work:
        x, weights, bias, _ = operands
        return Work.of_macs(positions * weights.size, x.dtype, results if bias.present else 0)


@family
class Conv(Convolution):
    """x, weights, bias, and a tensor of the result's element type if that is not x's."""

    multiplies: bool = False  # depthwise: the filter's output axis is a multiplier of its input's

    def infer(self, operands: Facts) -> Facts:
        x, weights, _, like = operands
        result = like if like.present else x
        if x.shape is None and weights.shape is None:
            return [result.like(None)]
        rank = self.ranks(operands)[0] or 0
        image = self.window.split(x.dims(rank))
        outputs, inputs, kernel = self.filter.split(weights.dims(rank))
        if self.groups is not None:
            agree(image.channels, inputs * self.groups, "the input's and the filter's channels")
        elif self.multiplies:
            agree(image.channels, inputs, "the input's and the filter's channels")
        elif (
            isinstance(image.channels, int) and isinstance(inputs, int) and image.channels % inputs
        ):
            raise ShapeError(f"{image.channels} channels make no groups of the filter's {inputs}")
        spatial = self.window.positions(image.spatial, kernel)
        if any(isinstance(dim, int) and dim < 1 for dim in spatial) and 0 not in image.spatial:
            raise ShapeError("the filter is larger than the padded input")
        channels = outputs * inputs if self.multiplies else outputs
        return [result.like(self.window.join(image.batch, channels, spatial))]

    def positive_dims(self, operands: Facts, outputs: Facts) -> Iterable[Dim]:
        """Only ONNX's layout is known to refuse an image that is smaller than the filter."""
        is_strict = self.filter is Filter.OIHW and outputs[0].shape
        return self.window.split(outputs[0].shape or ()).spatial if is_strict else ()

    def work(self, operands: Facts, outputs: Facts) -> Work:
        image = self.window.split(operands[0].shape or ())
        channels, inputs, kernel = self.filter.split(operands[1].shape or ())
        spatial = self.window.positions(image.spatial, kernel)
        positions = image.batch * product(
            maximum(d, 1) if isinstance(d, int) else d for d in spatial
        )
        return self._work(
            operands, positions, positions * channels * (inputs if self.multiplies else 1)
        )


@family
class ConvTranspose(Convolution):
    """x, weights, bias, and the result's shape (whole, or its spatial part) if it is given."""

    output_padding: tuple[int, ...] = ()
    multiplies: bool = False  # depthwise: the filter's input axis is a multiplier of its output's

    def infer(self, operands: Facts) -> Facts:
        x, weights, _, target = operands
        if x.shape is None and weights.shape is None:
            return [x.like(None)]
        rank = self.ranks(operands)[0] or 0
        image = self.window.split(x.dims(rank))
        outputs, inputs, kernel = self.filter.split(weights.dims(rank))
        read = inputs * outputs if self.multiplies else inputs
        agree(image.channels, read, "the input's and the filter's channels")
        channels = outputs * (self.groups or 1)
        if not target.present:
            spatial = self._spatial(image.spatial, kernel)
        elif target.size == rank:
            whole = self.window.split(elements_of(target, rank, "dims"))
            spatial, channels = whole.spatial, whole.channels if self.groups is None else channels
        else:
            spatial = elements_of(target, rank - 2, "spatial dims")
        return [x.like(self.window.join(image.batch, channels, spatial))]

    def _spatial(self, sizes: Shape, kernel: Shape) -> Shape:
        extras = self.output_padding or (0,) * len(sizes)
        if len(extras) != len(sizes):
            raise ShapeError(f"output_padding must cover {len(sizes)} spatial axes")
        # ONNX Runtime does not pad out a filter that is shorter than its stride.
        return tuple(
            (size - 1) * axis.stride + minimum(axis.stride, axis.extent + extra)
            if self.window.same
            else (size - 1) * axis.stride + axis.extent + extra - axis.before - axis.after
            for size, axis, extra in zip(sizes, self.window.axes(kernel), extras, strict=True)
        )

    def work(self, operands: Facts, outputs: Facts) -> Work:
        # Each input position meets the whole filter once. The zeros that a stride inserts do not.
        image = self.window.split(operands[0].shape or ())
        result = outputs[0] if outputs else Fact(shape=(0,))
        return self._work(operands, image.batch * product(image.spatial), result.size)


@family
class ScaledConv(Op):
    """x, weights, bias, a side input. Gives relu(conv * a + bias + side * b)."""

    conv: Conv | None  # None: channels are packed in groups of four, which the rule does not cover
    arity = 4

    def infer(self, operands: Facts) -> Facts:
        return self.conv.infer(self.conv.operands(operands[:2])) if self.conv else []

    def ranks(self, operands: Facts) -> Sequence[int | None]:
        return 4, 4

    def work(self, operands: Facts, outputs: Facts) -> Work:
        if self.conv is None:
            return NOT_COUNTED
        (result,), work = self.infer(operands), self.conv.work(self.conv.operands(operands[:2]), ())
        side_steps = () if operands[3].size == 0 else ("mul", "add")
        steps = ("mul", "add", "relu", *side_steps)
        stages = tuple(result.size * weight(step) for step in steps)
        return work._replace(
            ops=work.ops + total(stages), written_bytes=result.nbytes, stages=stages
        )


@family
class CausalConv(Op):
    """x [batch, channels, length], depthwise weights, bias. Gives a tensor like x, and the last
    samples, which the next call goes on from."""

    dilation: int = 1
    arity = 3

    def infer(self, operands: Facts) -> Facts:
        x, weights, _ = operands
        return [x.typed(), x.with_dim(-1, (weights.dim(-1) - 1) * self.dilation)]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        x, weights, bias = operands
        return Work.of_macs(x.size * weights.dim(-1), x.dtype, x.size * bias.present)
