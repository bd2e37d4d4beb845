"""Sequences and optionals. They hold references, so only splitting and joining move bytes."""

from tensorplan.errors import ShapeError
from tensorplan.ir import NO_WORK, NOTHING_KNOWN, UNKNOWN, Dim, DType, Fact, Facts, Op, Work, family
from tensorplan.ir.dims import ceil_div
from tensorplan.limits import MAX_SEQUENCE_ITEMS
from tensorplan.ops.movement import Concat
from tensorplan.ops.shapes import either, with_axis, without_axis


def sequence_of(items: Facts) -> Fact:
    if len(items) > MAX_SEQUENCE_ITEMS or len(set(items)) == 1:
        return repeated(either(items), len(items))
    return Fact(DType.SEQUENCE, (len(items),), None, tuple(items))


def repeated(item: Fact, length: Dim) -> Fact:
    return Fact(DType.SEQUENCE, (length,), None, (item,))


def items_of(sequence: Fact) -> list[Fact] | None:
    length = sequence.size
    if not isinstance(length, int) or length > MAX_SEQUENCE_ITEMS:
        return None
    return list(sequence.parts) if len(sequence.parts) == length else [any_item(sequence)] * length


def any_item(sequence: Fact) -> Fact:
    return either(sequence.parts) if sequence.parts else NOTHING_KNOWN


@family
class Container(Op):
    is_complete = True

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return NO_WORK


@family
class SequenceOf(Container):
    """Any number of tensors."""

    dtype: DType = DType.UNKNOWN  # of an empty sequence's items
    arity = None

    def infer(self, operands: Facts) -> Facts:
        return [sequence_of(operands) if operands else repeated(Fact(self.dtype), 0)]


@family
class SequenceAt(Container):
    """sequence, position."""

    arity = 2
    is_view = True

    def infer(self, operands: Facts) -> Facts:
        items, position = items_of(operands[0]), operands[1].item
        if items is None or not isinstance(position, int):
            return [any_item(operands[0])]
        return [items[_checked(position, len(items), len(items) - 1)]]


@family
class SequenceInsert(Container):
    """sequence, tensor, position. Without a position it appends."""

    arity = 3

    def infer(self, operands: Facts) -> Facts:
        sequence, tensor, where = operands
        items, position = items_of(sequence), where.item if where.present else sequence.size
        if items is None or not isinstance(position, int):
            others = [] if sequence.size == 0 else [any_item(sequence)]
            return [repeated(either([*others, tensor]), sequence.size + 1)]
        items.insert(_checked(position, len(items), len(items)), tensor)
        return [sequence_of(items)]


@family
class SequenceErase(Container):
    """sequence, position. Without a position it drops the last item."""

    arity = 2

    def infer(self, operands: Facts) -> Facts:
        sequence, where = operands
        items, position = items_of(sequence), where.item if where.present else -1
        if items is None or not isinstance(position, int) or len(items) == 1:
            return [repeated(any_item(sequence), sequence.size - 1)]
        del items[_checked(position, len(items), len(items) - 1)]
        return [sequence_of(items)]


def _checked(position: int, length: int, last: int) -> int:
    if not -length <= position <= last:
        raise ShapeError(f"position {position} is out of range for a sequence of {length}")
    return position


@family
class SplitToSequence(Op):
    """x, and one size for all the parts or a size for each. Without either, parts have size 1."""

    axis: int
    keep_dims: bool = True
    arity = 2
    data = slice(1)
    is_complete = True

    def infer(self, operands: Facts) -> Facts:
        x, sizes = operands
        length = x.dim(self.axis)
        if not sizes.present:
            item = x.with_dim(self.axis, 1) if self.keep_dims else without_axis(x, self.axis)
            return [repeated(item, length)]
        if sizes.rank == 1 and sizes.elements:
            return [sequence_of([x.with_dim(self.axis, size) for size in sizes.elements])]
        size = sizes.item if sizes.rank == 0 and sizes.item != 0 else UNKNOWN
        count = ceil_div(length, size)
        if length % size == 0:
            return [repeated(x.with_dim(self.axis, size), count)]
        if isinstance(count, int) and count <= MAX_SEQUENCE_ITEMS:
            parts = [size] * (count - 1) + [length - size * (count - 1)]
            return [sequence_of([x.with_dim(self.axis, part) for part in parts])]
        return [repeated(x.with_dim(self.axis, UNKNOWN), count)]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return Work(written_bytes=operands[0].nbytes)


@family
class ConcatFromSequence(Op):
    """sequence. Joins its items along `axis`, or stacks them along a new one."""

    axis: int
    stacks: bool = False

    def infer(self, operands: Facts) -> Facts:
        items = items_of(operands[0])
        parts = items or [any_item(operands[0])]
        if self.stacks:
            parts = [with_axis(part, self.axis, 1) for part in parts]
        if items:
            return Concat(self.axis).infer(parts)
        return [parts[0].with_dim(self.axis, parts[0].dim(self.axis) * operands[0].size)]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return Work(read_bytes=sum(output.nbytes for output in outputs))


@family
class Wrap(Container):
    """x, or nothing. Gives an optional."""

    empty: Fact = NOTHING_KNOWN  # what it would hold

    def infer(self, operands: Facts) -> Facts:
        (x,) = operands
        return [Fact(DType.OPTIONAL, (), (x.present,), (x if x.present else self.empty,))]


@family
class HasElement(Container):
    """An optional, a plain value, or nothing."""

    def infer(self, operands: Facts) -> Facts:
        (x,) = operands
        if x.dtype in (DType.OPTIONAL, DType.UNKNOWN):
            return [Fact(DType.BOOL, (), x.value)]
        return [Fact.scalar(x.present, DType.BOOL)]


@family
class Unwrap(Container):
    """An optional, or a plain value."""

    is_view = True

    def infer(self, operands: Facts) -> Facts:
        return operands[0].parts if operands[0].dtype is DType.OPTIONAL else operands
