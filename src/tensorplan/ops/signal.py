"""Fourier transforms, and the audio features that are made of them."""

from tensorplan.ir import UNKNOWN, Dim, DType, Fact, Facts, Op, Work, family
from tensorplan.ir.dims import at_least, maximum, product
from tensorplan.ops.functions import weight
from tensorplan.ops.shapes import elements_of

_REAL = {DType.COMPLEX64: DType.FLOAT32, DType.COMPLEX128: DType.FLOAT64}
_COMPLEX = {real: whole for whole, real in _REAL.items()}
_OPS_PER_STAGE = 5  # of a radix-2 transform, for each complex element


@family
class Fourier(Op):
    """x, and for a `real` signal its lengths. Transforms the last `axes` axes."""

    axes: int = 1
    real: bool = False
    inverse: bool = False
    arity = 2
    data = slice(1)

    def _lengths(self, operands: Facts) -> list[Dim]:
        x, given = operands
        if self.real:
            return list(elements_of(given, self.axes, "lengths"))
        return [x.dim(axis) for axis in range(-self.axes, 0)]

    def infer(self, operands: Facts) -> Facts:
        x, lengths = operands[0], self._lengths(operands)
        if not self.real:
            return [x.typed()]
        if not self.inverse:
            lengths[-1] = lengths[-1] // 2 + 1
        dtype = (_REAL if self.inverse else _COMPLEX).get(x.dtype, DType.UNKNOWN)
        return [Fact(dtype, None if x.shape is None else (*x.shape[: -self.axes], *lengths))]

    def ranks(self, operands: Facts) -> list[int]:
        return [max(operands[0].rank or 0, self.axes)]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        length = product(self._lengths(operands))
        signals = product((operands[0].shape or ())[: -self.axes])
        of_stage = signals * length * _OPS_PER_STAGE // (2 if self.real else 1)
        return Work.of_halvings(of_stage, length)


@family
class Spectrogram(Op):
    """Samples by channel. Gives channels, frames and bins. A frame is padded to a power of 2."""

    window: int
    stride: int

    def _frames(self, samples: Fact) -> Fact:
        length, channels = samples.dims(2)
        count = maximum((length - self.window) // self.stride + 1, 0)
        return samples.like((channels, count, 1 << (self.window - 1).bit_length()))

    def infer(self, operands: Facts) -> Facts:
        frames = self._frames(operands[0])
        return [frames.with_dim(-1, frames.dim(-1) // 2 + 1)]

    def ranks(self, operands: Facts) -> list[int]:
        return [2]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        frames = self._frames(operands[0])
        transform = Fourier(real=True).work([frames, Fact.vector([frames.dim(-1)])], ())
        return Work(transform.ops + 3 * frames.size)  # the window, and the magnitudes


@family
class Cepstrum(Op):
    """A spectrogram. Sums its bins into mel `bands`, and takes the DCT of their logarithms."""

    bands: int
    coefficients: int

    def infer(self, operands: Facts) -> Facts:
        return [operands[0].like(operands[0].dims(3)).with_dim(-1, self.coefficients)]

    def ranks(self, operands: Facts) -> list[int]:
        return [3]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        channels, frames, bins = operands[0].dims(3)
        of_band = weight("log") + 2 * self.coefficients
        return Work(
            channels * frames * (bins * weight("sqrt", "mul", "add", "add") + self.bands * of_band)
        )


@family
class PairedFourier(Op):
    """x, the length, the axis. A last axis of 1 holds real numbers, and one of 2 complex ones."""

    inverse: bool = False
    one_sided: bool = False
    arity = 3
    data = slice(1)

    def _length(self, operands: Facts) -> tuple[int, Dim] | None:
        x, length, given = operands
        axis = given.item if given.present else -2
        if not isinstance(axis, int):
            return None
        whole = 2 * (x.dim(axis) - 1) if self.inverse and self.one_sided else x.dim(axis)
        return axis, length.item if length.present else whole

    def infer(self, operands: Facts) -> Facts:
        x = operands[0].with_dim(-1, 1 if self.inverse and self.one_sided else 2)
        if (found := self._length(operands)) is None:
            return [x.with_unknown_dims().with_dim(-1, x.dim(-1))]
        axis, length = found
        return [
            x.with_dim(axis, length // 2 + 1 if self.one_sided and not self.inverse else length)
        ]

    def work(self, operands: Facts, outputs: Facts) -> Work | None:
        if (found := self._length(operands)) is None:
            return None
        axis, length = found
        elements = operands[0].with_dim(axis, length).with_dim(-1, 1).size
        return Work.of_halvings(elements * _OPS_PER_STAGE // (2 if self.one_sided else 1), length)


@family
class ShortTimeFourier(Op):
    """A signal [batch, samples] with or without an axis of parts, the step, a window, its length.

    Gives [batch, frames, bins, 2].
    """

    one_sided: bool = True
    arity = 4

    def _frames(self, operands: Facts) -> Fact:
        signal, step, window, given = operands
        length = given.item if given.present else window.dim(0) if window.present else signal.dim(1)
        return signal.like((signal.dim(0), (signal.dim(1) - length) // step.item + 1, length, 2))

    def infer(self, operands: Facts) -> Facts:
        frames = self._frames(operands)
        return [frames.with_dim(2, frames.dim(2) // 2 + 1) if self.one_sided else frames]

    def guaranteed(self, operands: Facts, outputs: Facts) -> Facts:
        """Runtimes round otherwise where the signal is shorter than one frame."""
        frames = outputs[0].dim(1)
        return outputs if at_least(frames, 1) else [outputs[0].with_dim(1, UNKNOWN)]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        frames = self._frames(operands).with_dim(-1, 1)
        of_stage = frames.size * _OPS_PER_STAGE // (2 if self.one_sided else 1)
        work = Work.of_halvings(of_stage, frames.dim(2))
        return work._replace(ops=work.ops + frames.size * operands[2].present)
