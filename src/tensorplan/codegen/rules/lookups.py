"""Reading and writing at indices that data decides. Each is checked once, before it is used."""

from tensorplan.codegen.builder import Builder
from tensorplan.codegen.expressions import Const, Unsupported
from tensorplan.codegen.rules.registry import Operation, rule
from tensorplan.codegen.steps import Scatter, Store, Stores
from tensorplan.codegen.tensors import Tensor, put
from tensorplan.ir import Dim, DType
from tensorplan.ops.exact import ExactScatter
from tensorplan.ops.indexing import Gather, GatherElements, GatherNd


def _offsets(
    b: Builder, indices: Tensor, length: Dim, stride: Dim, *, wraps: bool = True
) -> Tensor:
    index, end = indices.cast(DType.INT64), Tensor.scalar(length)
    if wraps:
        index = index.apply("less", 0).where(index + end, index)
    is_inside = index.apply("greater_equal", 0).apply("and", index.apply("less", end))
    is_inside = b.checked(is_inside, "an index is out of range")
    return is_inside.where(index * Tensor.scalar(stride), index.like(0))


@rule(Gather)
def gather(b: Builder, op: Operation[Gather]) -> Tensor:
    if op.spec.batch_dims:
        raise Unsupported("it has no lookup with batch dims")
    table, indices = op[0], op[1]
    axis = (op.ints(2)[0] if op.spec.axis is None else op.spec.axis) % table.rank
    return gathered(b, table, indices, axis)


def gathered(
    b: Builder, table: Tensor, indices: Tensor, axis: int = 0, *, wraps: bool = True
) -> Tensor:
    length, shape = table.shape[axis], put(table.shape, axis, *indices.shape)
    if isinstance(indices.expression, Const) and indices.size == 1 and wraps:
        index = int(indices.expression.value)
        b.require(length - max(index + 1, -index))
        return b.reshaped(table.at(axis, index if index >= 0 else index + length), shape)
    table = b.stored(table)
    strides = table.load.index.strides
    shift = b.stored(_offsets(b, indices, length, strides[axis], wraps=wraps))
    for _ in range(axis + 1, table.rank):
        shift = shift.with_axis(shift.rank)
    return b.looked_up(table, shape, put(strides, axis, *[0] * indices.rank), shift)


@rule(GatherElements)
def gather_elements(b: Builder, op: Operation[GatherElements]) -> Tensor:
    return elements_at(b, b.stored(op[0]), op[1], op.spec.axis)


def elements_at(b: Builder, table: Tensor, indices: Tensor, axis: int) -> Tensor:
    axis, strides = axis % table.rank, table.load.index.strides
    for other, (length, taken) in enumerate(zip(table.shape, indices.shape, strict=True)):
        b.require(0 if other == axis else length - taken)
    shift = b.stored(_offsets(b, indices, table.shape[axis], strides[axis]))
    return b.looked_up(table, indices.shape, put(strides, axis, 0), shift)


@rule(GatherNd)
def gather_nd(b: Builder, op: Operation[GatherNd]) -> Tensor:
    return _slices(b, b.stored(op[0]), op[1], op.spec)


def _slices(b: Builder, table: Tensor, indices: Tensor, spec: GatherNd) -> Tensor:
    indices, batch = b.shared(indices), spec.batch_dims
    strides, depth = table.load.index.strides, indices.shape[-1]
    if not isinstance(depth, int):
        raise Unsupported("it needs to know how many axes the indices are for")
    for pair in zip(table.shape[:batch], indices.shape, strict=False):
        b.same(*pair)
    shift = Tensor.scalar(0)
    for at, axis in enumerate(range(batch, batch + depth)):
        shift += _offsets(b, indices.at(-1, at), table.shape[axis], strides[axis], wraps=spec.wraps)
    shift, inner = b.stored(shift), table.shape[batch + depth :]
    for _ in inner:
        shift = shift.with_axis(shift.rank)
    steps = (*strides[:batch], *[0] * (indices.rank - 1 - batch), *strides[batch + depth :])
    return b.looked_up(table, indices.shape[:-1] + inner, steps, shift)


@rule(ExactScatter)
def scatter(b: Builder, op: Operation[ExactScatter]) -> Tensor:
    """It writes where the matching lookup would read."""
    y, axis = b.empty(op[0].shape, op[0].dtype), op.spec.axis
    b.assign(y, op[0])
    places = _slices(b, y, op[1], GatherNd()) if axis is None else elements_at(b, y, op[1], axis)
    shape = tuple(b.same(*pair) for pair in zip(places.shape, op[2].shape, strict=True))
    b.add(Scatter(Stores(shape, [Store(places.load, op[2].expression)])))
    return y
