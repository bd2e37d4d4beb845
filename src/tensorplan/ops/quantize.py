"""Conversions between real numbers and their quantized form."""

from tensorplan.ir import NOT_COUNTED, Dim, DType, Fact, Facts, Op, Work, family
from tensorplan.ops.functions import weight
from tensorplan.ops.indexing import Gather

_QUANTIZE = weight("mul", "round", "add", "clip")
_DEQUANTIZE = weight("sub", "mul")


@family
class Quantize(Op):
    """x, and a tensor of the result's element type, such as the zero point. Else uint8."""

    arity = 2
    data = slice(1)

    def infer(self, operands: Facts) -> Facts:
        return [Fact(operands[1].dtype if operands[1].present else DType.UINT8, operands[0].shape)]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return Work(operands[0].size * _QUANTIZE)


@family
class QuantizeInRange(Quantize):
    """x, a tensor of the result's element type, the least value. Also gives the range it used."""

    arity = 3

    def infer(self, operands: Facts) -> Facts:
        return [*super().infer(operands), *[operands[2].typed()] * 2]


@family
class Dequantize(Op):
    """x, and a tensor of the result's element type, such as the scale."""

    arity = 2
    data = slice(1)

    def infer(self, operands: Facts) -> Facts:
        return [Fact(operands[1].dtype, operands[0].shape)]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return Work(operands[0].size * _DEQUANTIZE)


@family
class DynamicQuantize(Op):
    """x. Gives it as uint8, with the scale and the zero point that its range calls for."""

    def infer(self, operands: Facts) -> Facts:
        return [operands[0].typed(DType.UINT8), Fact(DType.FLOAT32, ()), Fact(DType.UINT8, ())]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        (x,) = operands
        return Work(x.size * (weight("min", "max") + _QUANTIZE), read_bytes=2 * x.nbytes)


@family
class QuantizedLookup(Op):
    """A quantized table, indices. Gives the rows that they pick, as real numbers."""

    dtype: DType = DType.FLOAT32
    arity = 2
    data = slice(1)

    def infer(self, operands: Facts) -> Facts:
        lookup = Gather()
        return [lookup.infer(lookup.operands(operands))[0].typed(self.dtype)]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        if not outputs:
            return NOT_COUNTED
        rows = outputs[0].typed(operands[0].dtype)
        return Work(rows.size * (1 + _DEQUANTIZE), read_bytes=rows.nbytes + operands[1].size)


@family
class BlockQuantizedLookup(Op):
    """A table that is quantized in blocks, indices, and the blocks' scales. Gives real numbers."""

    axis: int
    packed_axis: int
    per_element: int  # how many weights share one stored element, along `packed_axis`
    arity = 3

    def infer(self, operands: Facts) -> Facts:
        table, indices, scales = operands
        packing = self.per_element if table.dtype is DType.UINT8 else 1
        unpacked = table.with_dim(self.packed_axis, table.dim(self.packed_axis) * packing)
        lookup = Gather(self.axis)
        return [lookup.infer(lookup.operands([unpacked, indices]))[0].typed(scales.dtype)]

    def packing(self, operand: int, dtype: DType) -> int:
        return self.per_element if operand == 0 and dtype is DType.UINT8 else 1

    def lookup(self, operands: Facts) -> tuple[int, Dim] | None:
        return 1, operands[0].dim(self.axis)

    def work(self, operands: Facts, outputs: Facts) -> Work:
        table, indices, scales = operands
        rows = (fact.with_dim(self.axis, indices.size).nbytes for fact in (table, scales))
        return Work(self.infer(operands)[0].size * _DEQUANTIZE, read_bytes=sum(rows) + indices.size)
