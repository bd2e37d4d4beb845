"""What all templates share: a kernel's arguments, its loops, and the value of an expression."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tensorplan.codegen.emitter import Function, Routine
from tensorplan.codegen.expressions import Apply, Buffer, Const, Expression, Index, Load
from tensorplan.codegen.formulas import FORMULAS, cast
from tensorplan.codegen.isa import Isa
from tensorplan.codegen.steps import Stores
from tensorplan.codegen.tensors import Tensor
from tensorplan.codegen.values import BOOL, F32, I32, I64, POINTER, Int, Number, Val, least, mangled
from tensorplan.ir import Dim, DType, Shape

_WIDEST_SHUFFLED_STRIDE = 4


class Span(NamedTuple):
    """Some neighbours along the last axis. Those that `mask` leaves out must not be touched."""

    start: Int
    lanes: int = 1
    mask: Val | None = None


class Launch(NamedTuple):
    """A kernel, and what to call it with. Threads may each take a range of its items."""

    routine: Routine
    arguments: list[Dim | Buffer]
    items: Dim


class KernelFunction(Function):
    """Sizes and addresses are arguments, so layers that differ in nothing else share their code.

    The run's table holds them all, and `slots` says where this call's are.
    """

    def __init__(self, stem: str, isa: Isa, threads: Dim) -> None:
        super().__init__(stem, [POINTER, POINTER, I64, I64, I64])
        self.isa, self._threads = isa, threads
        self._table, self._slots, self.begin, self.end, self._thread = self.parameters
        self._arguments: dict[Dim | Buffer, Val] = {}
        self._slots_used = 0

    def launch(self, items: Dim) -> Launch:
        return Launch(self.finish(), [*self._arguments], items)

    def _next_argument(self, dtype: DType) -> Val:
        slot = (self._slots + 4 * self._slots_used).load(I32, is_fixed=True)
        self._slots_used += 1
        return (self._table + cast(slot, I64) * 8).load(dtype)

    def dim(self, dim: Dim) -> Int:
        if isinstance(dim, int):
            return dim
        if dim not in self._arguments:
            with self.at_start():
                self._arguments[dim] = self._next_argument(I64)
        return self._arguments[dim]

    def start_of(self, buffer: Buffer) -> Val:
        if buffer not in self._arguments:
            with self.at_start():
                self._arguments[buffer] = self._next_argument(POINTER) + self._next_argument(I64)
        return self._arguments[buffer]

    def scratch(self, *sizes: Dim) -> list[Val]:
        """Areas of so many bytes, which belong to the thread."""
        starts: list[Dim] = [0]
        for size in sizes:
            starts.append(starts[-1] + (size + 63) // 64 * 64)
        whole = Buffer(DType.UINT8, starts[-1] * self._threads)
        own = self.start_of(whole) + self._thread * self.dim(starts[-1])
        return [own + self.dim(start) for start in starts[:-1]]

    # Loops

    def unravel(self, flat: Int, shape: Shape) -> list[Int]:
        position: list[Int] = []
        for dim in reversed(shape[1:]):
            size = self.dim(dim)
            outer = flat if size == 1 else self.lift(flat) // size
            position.append(0 if size == 1 else flat - outer * size)
            flat = outer
        return [flat, *position[::-1]] if shape else []

    @contextmanager
    def stretches(self, shape: Shape, begin: Int, end: Int) -> Iterator[tuple[list[Int], Int, Int]]:
        """Cuts a range of a shape's positions into stretches along its last axis.

        Gives the position of each one's start, its length, and its start within the range.
        """
        if len(shape) < 2:
            yield [begin], end - begin, 0
            return
        done = self.variable(self.lift(begin))
        with self.repeat() as goes_on:
            position = self.unravel(at := done.get(), shape)
            length = least(end - at, self.dim(shape[-1]) - position[-1])
            yield position, length, at - begin
            done.set(at + length)
            goes_on.set(at + length < end)

    @contextmanager
    def positions(self, shape: Shape, begin: Int, end: Int) -> Iterator[tuple[list[Int], Int]]:
        """Each position of a range that is not empty, and its number within the range."""
        with self.stretches(shape, begin, end) as (first, length, done), self.loop(0, length) as at:
            yield [*first[:-1], first[-1] + at][: len(shape)], done + at

    def spans(self, length: Int, widest: int, start: Int = 0) -> Iterator[Span]:
        """Covers an axis with vectors. The caller's block is written once for each form of span.

        LLVM splits a vector that is wider than a register, which is how loops here are unrolled.
        """
        lanes = min(self.isa.lanes, widest)
        if isinstance(length, Val):
            done: Int = 0
            for width in dict.fromkeys([widest, lanes]):
                with self.loop(done, done := length & -width, width) as at:
                    yield Span(start + at, width)
            if lanes > 1:
                with self.when(length > done):
                    yield Span(start + done, lanes, self.first_lanes(length - done, lanes))
            return
        if whole := length - length % widest:
            with self.loop(0, whole, widest) as at:
                yield Span(start + at, widest)
        while left := length - whole:
            width = 1 << (left.bit_length() - 1 if left >= lanes else (left - 1).bit_length())
            yield Span(
                start + whole, width, self.first_lanes(left, width) if width > left else None
            )
            whole += min(width, left)

    def first_lanes(self, count: Int, lanes: int) -> Val:
        if isinstance(count, int):
            return self.vector((lane < count for lane in range(lanes)), BOOL)
        return self.vector(range(lanes), I32) < cast(count, I32)

    # Memory

    def offset(self, index: Index, position: Sequence[Int]) -> Int:
        offset = self.dim(index.offset)
        for at, stride in zip(position, index.strides, strict=True):
            if stride != 0 and at != 0:
                offset = offset + at * self.dim(stride)
        return offset

    def address_of(self, load: Load, position: Sequence[Int]) -> Val:
        return self.start_of(load.buffer) + self.offset(load.index, position) * (
            load.dtype.bits // 8
        )

    def read(self, address: Val, dtype: DType, span: Span, *, is_fixed: bool = False) -> Val:
        """From neighbouring elements, or from a vector of addresses."""
        if not span.mask and address.lanes == 1:
            return address.load(dtype, span.lanes, is_fixed=is_fixed)
        kind = "load" if address.lanes == 1 else "gather"
        name = f"llvm.masked.{kind}.{mangled(dtype, span.lanes)}.{mangled(POINTER, address.lanes)}"
        mask = span.mask or self.first_lanes(span.lanes, span.lanes)
        zeros = self.lift(0, dtype).spread(span.lanes)
        return self.call(name, [address, self.lift(1, I32), mask, zeros], dtype, span.lanes)

    def write(self, address: Val, value: Val, span: Span) -> None:
        value = value.spread(span.lanes)
        if not span.mask:
            return address.store(value)
        kind = "store" if address.lanes == 1 else "scatter"
        types = f"{mangled(value.dtype, span.lanes)}.{mangled(POINTER, address.lanes)}"
        operands = [value, address, self.lift(1, I32), span.mask]
        self.call(f"llvm.masked.{kind}.{types}", operands, DType.ABSENT)
        return None

    def read_apart(self, address: Val, dtype: DType, stride: Int, span: Span) -> Val:
        """Gather instructions are slower than single loads."""
        lanes, size = span.lanes, dtype.bits // 8
        if span.mask:
            return self.read(
                address + self.vector(range(lanes), I64) * (stride * size), dtype, span
            )
        if isinstance(stride, int) and abs(stride) <= _WIDEST_SHUFFLED_STRIDE:
            reach = (lanes - 1) * abs(stride) + 1  # two vectors that overlap cover just this
            width, first = 1 << (reach.bit_length() - 1), min((lanes - 1) * stride, 0)
            low, high = (
                (address + (first + at) * size).load(dtype, width) for at in (0, reach - width)
            )
            picks = (lane * stride - first for lane in range(lanes))
            return low.shuffle((at if at < width else at + 2 * width - reach for at in picks), high)
        vector = self.lift(0, dtype).spread(lanes)
        for lane in range(lanes):
            element = (address + stride * (lane * size)).load(dtype)
            vector = self.emit(f"insertelement {vector}, {element}, i32 {lane}", dtype, lanes)
        return vector

    # Expressions

    def narrowed(self, x: Val, dtype: DType) -> Val:
        if (x.dtype, dtype) == (F32, DType.BFLOAT16) and self.isa.bfloat16 and x.lanes >= 8:
            halves = f"<{x.lanes} x bfloat>"
            rounded = self.emit(f"fptrunc {x} to {halves}", dtype).text
            return self.emit(f"bitcast {halves} {rounded} to <{x.lanes} x i16>", dtype, x.lanes)
        return cast(x, dtype)

    def masked(self, x: Val, span: Span, otherwise: Number) -> Val:
        return span.mask.select(x, otherwise) if span.mask else x.spread(span.lanes)

    def value(self, x: Tensor, outer: Sequence[Int], span: Span, result: Val | None = None) -> Val:
        return _Point(self, outer, span, result).value(x.expression).spread(span.lanes)

    def store(
        self, stores: Stores, outer: Sequence[Int], span: Span, result: Val | None = None
    ) -> None:
        point = _Point(self, outer, span, result)
        for target, value in [(target, point.value(value)) for target, value in stores.each]:
            address, stride = self.address_of(target, point.position), target.index.strides[-1]
            value = cast(value, DType.UINT8) if value.dtype is BOOL else value
            if target.shift:
                address += point.value(target.shift) * (value.dtype.bits // 8)
            step = self.dim(stride) * (value.dtype.bits // 8)
            if stride == 1 or span.lanes == 1:
                self.write(address, value, span)
            elif span.mask:
                self.write(address + self.vector(range(span.lanes), I64) * step, value, span)
            else:
                for lane in range(span.lanes):
                    (address + step * lane).store(value.spread(span.lanes).shuffle([lane]))

    def fail_unless(self, condition: Val, number: Val, span: Span) -> None:
        with self.when(~self.masked(condition, span, True).folded(1, Val.__and__)):
            self._table.store(number)


class _Point:
    """Evaluates expressions at one position. What is the same in all lanes stays a scalar."""

    def __init__(
        self, kernel: KernelFunction, outer: Sequence[Int], span: Span, result: Val | None
    ) -> None:
        self.position = [*outer, span.start]
        self._kernel, self._span, self._result = kernel, span, result
        self._known: dict[Expression, Val] = {}

    def value(self, part: Expression) -> Val:
        if part not in self._known:
            self._known[part] = self._computed(part)
        return self._known[part]

    def _computed(self, part: Expression) -> Val:
        k, span = self._kernel, self._span
        match part:
            case Const():
                return k.lift(part.value, part.dtype)
            case Index():
                first, stride = k.lift(k.offset(part, self.position)), k.dim(part.strides[-1])
                return first if stride == 0 else k.vector(range(span.lanes), I64) * stride + first
            case Load(dtype=DType.BOOL):
                return cast(self._loaded(part, DType.UINT8), BOOL)
            case Load():
                return self._loaded(part, part.dtype)
            case Apply(function="cast"):
                return k.narrowed(self.value(part.operands[0]), part.dtype)
            case Apply(function="check"):
                condition, number = map(self.value, part.operands)
                k.fail_unless(condition, number, span)
                return condition
            case Apply():
                return FORMULAS[part.function](*map(self.value, part.operands))
        assert self._result
        return self._result

    def _loaded(self, load: Load, dtype: DType) -> Val:
        k, span, size = self._kernel, self._span, dtype.bits // 8
        address, stride = k.address_of(load, self.position), k.dim(load.index.strides[-1])
        if load.shift:
            address += self.value(load.shift) * size
        if address.lanes > 1:
            return k.read(address + k.vector(range(span.lanes), I64) * (stride * size), dtype, span)
        if stride == 0 or span.lanes == 1:
            return address.load(dtype, is_fixed=True)
        if stride == 1:
            return k.read(address, dtype, span, is_fixed=True)
        return k.read_apart(address, dtype, stride, span)
