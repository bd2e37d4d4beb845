"""Writing a program: lazy tensors become buffers and steps only where they must."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from tensorplan.codegen.expressions import (
    Apply,
    Buffer,
    Expression,
    Index,
    Load,
    Result,
    Unsupported,
    loads_in,
    rewritten,
)
from tensorplan.codegen.isa import Isa
from tensorplan.codegen.steps import Block, Item, Reduction, Step, Store, Stores
from tensorplan.codegen.tensors import Tensor, aligned_dims, inverse, put
from tensorplan.errors import ShapeError
from tensorplan.ir import Dim, DType, Node, Shape
from tensorplan.ir.dims import at_least, product, total, typical

_T = TypeVar("_T")
DTYPES = frozenset(map(DType, ("bool", "int8", "uint8", "int16", "uint16", "int32", "int64"))) | {
    DType.FLOAT32,
    DType.BFLOAT16,
}
_MOST_PARTS = 64  # of one expression


class Builder:
    def __init__(self, isa: Isa, *, allows_bfloat16: bool) -> None:
        self.isa, self.allows_bfloat16 = isa, allows_bfloat16
        self.block, self.failures = Block(), list[str]()
        self.node: Node | None = None  # that is being compiled
        self.notes: dict[Buffer, object] = {}  # what some buffers hold, for rules that look back
        self._made: dict[Hashable, Any] = {}

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer = self.block, self._made
        self.block, self._made = block, dict(self._made)
        try:
            yield
        finally:
            self.block, self._made = outer

    def once(self, key: Hashable, make: Callable[[], _T]) -> _T:
        if key not in self._made:
            self._made[key] = make()
        return cast(_T, self._made[key])

    # What must hold

    def note_on(self, x: Tensor) -> object:
        """What is noted of a buffer, if `x` is the whole of it, in order."""
        is_whole = (
            x.is_stored and x == Tensor.of(x.load.buffer, x.shape) and x.size == x.load.buffer.size
        )
        return self.notes.get(x.load.buffer) if is_whole else None

    def require(self, margin: Dim) -> None:
        """The program is only for sizes at which this is not negative."""
        if (holds := at_least(margin, 0)) is False:
            raise ShapeError("its operands' sizes do not fit")
        if not holds:
            self.block.guards[margin] = None

    def same(self, *dims: Dim) -> Dim:
        chosen = next((dim for dim in dims if isinstance(dim, int)), dims[0])
        for dim in dims:
            self.require(dim - chosen)
            self.require(chosen - dim)
        return chosen

    def checked(self, condition: Tensor, failure: str) -> Tensor:
        """The condition again. Where it is false, the run goes on but ends in an error."""
        self.failures.append(f"{self.node}: {failure}")
        return condition.apply("check", Tensor.scalar(len(self.failures)))

    # Steps

    def add(self, item: Item) -> None:
        if isinstance(item, Step):
            item.origin, item.stores = self.node, Stores.of(self.folded(item.stores.as_tensor()))
            for buffer in (*item.reads(), *item.writes()):
                if buffer.dtype not in DTYPES:
                    raise Unsupported(f"it does not compute with {buffer.dtype}")
        self.block.items.append(item)

    def folded(self, x: Tensor) -> Tensor:
        """With each part that is constant computed beforehand."""

        def computed(part: Expression) -> Expression | None:
            if not (isinstance(part, Apply) and part.function):
                return None
            if not (small := Tensor(x.shape, part).compact()).is_constant:
                return None
            if small.size == 1:
                return Tensor.constant(small.array()).expression
            return Tensor.deferred(small.dtype, small.shape, small.array).expression

        return Tensor(x.shape, rewritten([x.expression], computed)[0])

    def empty(self, shape: Shape, dtype: DType, layout: Sequence[int] | None = None) -> Tensor:
        layout = range(len(shape)) if layout is None else layout
        stored = tuple(shape[at] for at in layout)
        return Tensor.of(Buffer(dtype, product(shape)), stored).permuted(inverse(layout))

    def results(self, shape: Shape, dtype: DType) -> tuple[Tensor, Stores]:
        """A tensor for a step's results, and the stores that fill it."""
        y = self.empty(shape, dtype)
        return y, Stores(shape, [Store(y.load, Result(dtype))])

    def assign(self, target: Tensor, value: Tensor) -> None:
        if target.size != 0:
            value = value.expanded(target.shape)
            self.add(Step(Stores(target.shape, [Store(target.load, value.expression)])))

    def copied(self, x: Tensor, layout: Sequence[int] | None = None) -> Tensor:
        self.assign(y := self.empty(x.shape, x.dtype, layout), x)
        self.notes[y.load.buffer] = x if layout is None else x.permuted(layout)
        return y

    def stored(self, x: Tensor) -> Tensor:
        """The same tensor as a view of a buffer."""
        if x.is_stored:
            return x
        if (small := x.compact()).is_constant:
            return Tensor.deferred(x.dtype, small.shape, small.array).expanded(x.shape)
        return self.once(x, lambda: self.copied(small, small.layout).expanded(x.shape))

    def shared(self, x: Tensor) -> Tensor:
        """The same tensor, cheap to read again. Narrow values stay narrow, for products to find."""
        root = x.expression
        if x.compact().is_constant or not (isinstance(root, Apply) or loads_in(root)):
            return x
        operands = x.operands_of("dequantize") or x.operands_of("cast")
        if isinstance(root, Apply) and operands and operands[0].dtype.bits < x.dtype.bits:
            parts = tuple(self.shared(operand).expression for operand in operands)
            return Tensor(x.shape, Apply(root.function, parts, root.dtype))
        return self.stored(x)

    def limited(self, x: Tensor) -> Tensor:
        return self.stored(x) if len(x.parts) > _MOST_PARTS else x

    # Shapes

    def aligned(self, *operands: Tensor) -> list[Tensor]:
        """Broadcast together. Open dims that meet must be equal."""
        columns = aligned_dims(x.shape for x in operands)
        shape = tuple(self.same(*[dim for dim in dims if dim != 1] or [1]) for dims in columns)
        return [self.expanded(x, shape) for x in operands]

    def expanded(self, x: Tensor, shape: Shape) -> Tensor:
        pairs = list(aligned_dims([x.shape, shape]))
        if len(pairs) > len(shape):
            raise ShapeError("an operand has too many axes")
        for own, wanted in pairs:
            if own != 1:
                self.same(own, wanted)
        is_repeated = any(own == 1 != wanted for own, wanted in pairs)
        return (self.shared(x) if is_repeated else x).expanded(shape)

    def reshaped(self, x: Tensor, shape: Iterable[Dim]) -> Tensor:
        self.same(x.size, product(shape := tuple(shape)))
        if y := x.reshaped(shape):
            return y
        if x.is_constant:
            return Tensor.deferred(x.dtype, shape, x.array)
        return Tensor.of(self.copied(x).load.buffer, shape)

    def joined(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        axis %= parts[0].rank
        others = zip(*(put(part.shape, axis, 1) for part in parts), strict=True)
        length = total(part.shape[axis] for part in parts)
        shape = put(tuple(self.same(*dims) for dims in others), axis, length)
        largest = max(parts, key=lambda part: typical(part.compact().size))
        y, start = self.empty(shape, largest.dtype, largest.layout), cast(Dim, 0)
        for part in parts:
            self.assign(y.sliced(axis, start, part.shape[axis]), part)
            start += part.shape[axis]
        return y

    def pad_into(self, y: Tensor, x: Tensor, starts: Shape, fill: Tensor) -> Tensor:
        """Writes x into y from `starts` on, and `fill` all around it."""
        inner = y
        for axis, (start, length) in enumerate(zip(starts, x.shape, strict=True)):
            end = start + length
            self.require(start)
            self.require(y.shape[axis] - end)
            self.assign(inner.sliced(axis, 0, start), fill)
            self.assign(inner.sliced(axis, end, y.shape[axis] - end), fill)
            inner = inner.sliced(axis, start, length)
        self.assign(inner, x)
        return y

    def reduced(self, function: str, x: Tensor, axes: Iterable[int]) -> Tensor:
        """The axes stay, with a length of 1."""
        gone = {axis % x.rank for axis in axes}
        order = sorted(x.layout, key=gone.__contains__)
        operand, kept = self.folded(x.permuted(order)), x.rank - len(gone)
        if product(operand.shape[kept:]) == 1:
            return x
        y, stores = self.results(operand.shape[:kept], x.dtype)
        self.add(Reduction(stores, function, operand))
        for _ in gone:
            y = y.with_axis(y.rank)
        return y.permuted(inverse(order))

    def looked_up(self, table: Tensor, shape: Shape, strides: Shape, shift: Tensor) -> Tensor:
        """Reads a stored table at its own offset, plus `strides`, plus `shift` elements."""
        index = Index(table.load.index.offset, strides)
        load = Load(table.load.buffer, index, shift.expanded(shape).expression)
        return Tensor(shape, load).viewed(shape, lambda same: same)
