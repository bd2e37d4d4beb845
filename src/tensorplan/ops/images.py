"""Images that are decoded, or sampled at computed places. Channels are last."""

from tensorplan.ir import UNKNOWN, DType, Fact, Facts, Op, Work, family
from tensorplan.ops.shapes import elements_of


@family
class Resample(Op):
    """images, a height and a width, and what has a row for each result, such as boxes to crop."""

    taps: int
    dtype: DType | None = None  # of the result; None: the images'
    arity = 3
    data = slice(1)

    def infer(self, operands: Facts) -> Facts:
        images, size, rows = operands
        shape = rows.dim(0), *elements_of(size, 2, "sizes"), images.dims(4)[-1]
        return [Fact(self.dtype or images.dtype, shape)]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        result = self.infer(operands)[0].typed(operands[0].dtype)
        return Work(result.size * (2 * self.taps - 1), read_bytes=result.nbytes * self.taps)


@family
class DecodeImage(Op):
    """A file's bytes. The work depends on what they hold, so there is no rule for it."""

    channels: int  # 0: as many as the file has
    dtype: DType = DType.UINT8

    def infer(self, operands: Facts) -> Facts:
        return [Fact(self.dtype, (UNKNOWN, UNKNOWN, self.channels or UNKNOWN))]


@family
class Regions(Op):
    """Images with their channels first, a row for each region, and the size of a result."""

    ops_per_element: int
    arity = 3
    data = slice(2)

    def infer(self, operands: Facts) -> Facts:
        images, regions, size = operands
        return [images.like((regions.dim(0), images.dim(1), *elements_of(size, 2, "sizes")))]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return Work(self.infer(operands)[0].size * self.ops_per_element)
