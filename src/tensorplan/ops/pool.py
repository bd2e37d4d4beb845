"""Pooling."""

from collections.abc import Sequence
from dataclasses import replace

from tensorplan.ir import UNKNOWN, DType, Fact, Facts, Op, Work, family
from tensorplan.ir.dims import maximum, product
from tensorplan.ops.window import Window


@family
class Pool(Op):
    """x. Without a kernel, the window is the whole image. A max pool also gives indices."""

    function: str  # max, average or norm
    kernel: tuple[int, ...] | None = None
    window: Window = Window()

    def infer(self, operands: Facts) -> Facts:
        (x,) = operands
        shape = x.shape if self.kernel is None else x.dims(len(self.kernel) + 2)
        if shape is None:
            return [x.typed()]
        batch, channels, spatial = self.window.split(shape)
        pooled = self.window.positions(spatial, self.kernel) if self.kernel else [1] * len(spatial)
        result = x.like(self.window.join(batch, channels, pooled))
        return [result, result.typed(DType.INT64)]

    def guaranteed(self, operands: Facts, outputs: Facts) -> Facts:
        if not self.kernel or operands[0].shape is None:
            return outputs
        image, pooled = (self.window.split(x.shape or ()) for x in (operands[0], outputs[0]))
        pairs = zip(pooled.spatial, self.window.is_regular(image.spatial, self.kernel), strict=True)
        spatial = [dim if is_regular else UNKNOWN for dim, is_regular in pairs]
        shape = self.window.join(pooled.batch, pooled.channels, spatial)
        return [output.like(shape) for output in outputs]

    def ranks(self, operands: Facts) -> Sequence[int | None]:
        return [len(self.kernel) + 2 if self.kernel else operands[0].rank or 4]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        x, result = operands[0], self.infer(operands)[0]
        image, pooled = (self.window.split(fact.shape or ()) for fact in (x, result))
        area = product(self.window.taps(image.spatial, self.kernel or image.spatial))
        each = {"max": maximum(area - 1, 1), "average": area, "norm": 2 * area}[self.function]
        read = x.nbytes
        if self.kernel and self.window.strides and self.kernel[0] < self.window.strides[0]:
            rows = pooled.spatial[0] * self.kernel[0]  # the others are skipped
            read = x.like((image.batch, image.channels, rows, *image.spatial[1:])).nbytes
        return Work(result.size * each, read_bytes=read)


@family
class PoolByOperands(Op):
    """x, then the kernel and the strides of `pool`, each with an entry for every axis."""

    pool: Pool
    arity = 3
    data = slice(1)

    def _settled(self, operands: Facts) -> Pool | None:
        window = self.pool.window
        if operands[1].ints is None or operands[2].ints is None:
            return None
        sizes, steps = window.split(operands[1].ints), window.split(operands[2].ints)
        if (sizes.batch, sizes.channels) != (1, 1):
            return None  # it pools across channels
        kernel, strides = (Fact(shape=axes.spatial).static_shape for axes in (sizes, steps))
        return Pool(self.pool.function, kernel, replace(window, strides=strides))

    def infer(self, operands: Facts) -> Facts:
        pool = self._settled(operands)
        return pool.infer(operands[:1])[:1] if pool else [operands[0].with_unknown_dims()]

    def ranks(self, operands: Facts) -> Sequence[int | None]:
        return [4]

    def work(self, operands: Facts, outputs: Facts) -> Work | None:
        pool = self._settled(operands)
        return pool.work(operands[:1], outputs) if pool else None
