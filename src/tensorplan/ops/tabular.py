"""Classical machine learning on tables, whose rows are samples. Parameters are in attributes."""

from tensorplan.ir import UNKNOWN, Dim, DType, Fact, Facts, Op, Work, family
from tensorplan.ir.dims import total
from tensorplan.ops.containers import repeated


def _rows(x: Fact) -> Dim:
    """A vector is one row."""
    return 1 if x.rank == 1 else x.dim(0)


@family
class Predictor(Op):
    """x. Gives a classifier's labels, and then `columns` scores for each row."""

    columns: int
    label: DType | None = None  # None: a regressor, which gives the scores alone
    macs: int = 0  # for each row
    other_ops: int = 0
    keeps_dtype: bool = False  # the scores are of x's type, not float32

    def infer(self, operands: Facts) -> Facts:
        (x,) = operands
        scores = Fact(x.dtype if self.keeps_dtype else DType.FLOAT32, (_rows(x), self.columns))
        return [Fact(self.label, (_rows(x),)), scores] if self.label else [scores]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        rows = _rows(operands[0])
        return Work.of_macs(rows * self.macs, DType.FLOAT32, rows * self.other_ops)


@family
class Encoder(Op):
    """Any operands. Gives float32 rows of `width` features: one row for each of the first's rows,
    or with `by_element` for each of its elements."""

    width: int
    by_element: bool = False
    arity = None

    def infer(self, operands: Facts) -> Facts:
        x = operands[0]
        if self.by_element:
            return [Fact(DType.FLOAT32, None if x.shape is None else (*x.shape, self.width))]
        return [Fact(DType.FLOAT32, (1 if x.dtype.is_container else _rows(x), self.width))]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return Work(total(operand.size for operand in operands))


@family
class SelectColumns(Op):
    """x, indices into its last axis. A vector is one row."""

    arity = 2
    data = slice(1)

    def infer(self, operands: Facts) -> Facts:
        x, indices = operands
        return [x.like((1, indices.size)) if x.rank == 1 else x.with_dim(-1, indices.size)]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        (result,) = self.infer(operands)
        return Work(result.size, read_bytes=result.nbytes + operands[1].nbytes)


@family
class RowsToMaps(Op):
    """Scores. Gives a sequence with a map from labels to scores for each row."""

    def infer(self, operands: Facts) -> Facts:
        rows = UNKNOWN if operands[0].shape is None else _rows(operands[0])
        return [repeated(Fact(DType.OPAQUE, ()), rows)]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return Work(operands[0].size, written_bytes=operands[0].nbytes)
