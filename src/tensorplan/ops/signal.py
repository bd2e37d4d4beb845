"""Fourier transforms, and the audio features that are made of them."""

from tensorplan.ir import Dim, DType, Fact, Facts, Op, Work, family
from tensorplan.ir.dims import maximum, product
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
