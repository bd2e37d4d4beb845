"""The stages of an input pipeline. Each gives a dataset: a stream of tuples of tensors.

A stage's work is that of making each of its elements once.
"""

from dataclasses import field
from typing import ClassVar, TypeAlias

from tensorplan.errors import ShapeError
from tensorplan.ir import (
    NO_WORK,
    NOT_COUNTED,
    UNKNOWN,
    Dim,
    DType,
    Effect,
    Element,
    Fact,
    Facts,
    Graph,
    Op,
    Work,
    family,
)
from tensorplan.ir.dims import at_least, ceil_div, maximum, minimum, total
from tensorplan.ops.control import Control
from tensorplan.ops.shapes import agree, with_axis, without_axis
from tensorplan.ops.sources import Range

AUTOTUNE = -1  # a count that is left to whatever runs the pipeline

_Ending: TypeAlias = tuple[Element, ...] | None  # a dataset's `value`: None if it may end
_ENDLESS, _ENDLESS_OR_EMPTY = (True,), (False,)


def is_pipeline(graph: Graph) -> bool:
    """Whether all that a graph gives is one dataset."""
    producers = [value.producer for value in graph.outputs]
    return len(producers) == 1 and producers[0] is not None and isinstance(producers[0].spec, Stage)


def is_endless(dataset: Fact) -> bool:
    """Whether it never ends, once it has begun. Its length stands for the elements drawn."""
    return dataset.value is not None


def _copying(count: Dim, element: Facts) -> Work:
    nbytes = count * total(part.nbytes for part in element) if element else UNKNOWN
    return Work(read_bytes=nbytes, written_bytes=nbytes)


@family
class Stage(Op):
    """A dataset, which it hands on as it is."""

    declared: tuple[Fact, ...] = field(default=(), kw_only=True)  # an element, as the file has it

    is_complete = True

    def length(self, operands: Facts) -> Dim:
        return operands[0].size

    def element(self, operands: Facts) -> Facts:
        return operands[0].parts

    def ending(self, operands: Facts) -> _Ending:
        return operands[0].value

    def infer(self, operands: Facts) -> Facts:
        parts = [part.typed() for part in self.element(operands)] or self.declared
        if len(parts) == len(self.declared):
            parts = list(map(_filled, parts, self.declared))
        return [Fact(DType.DATASET, (self.length(operands),), self.ending(operands), tuple(parts))]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return NO_WORK


def _filled(found: Fact, declared: Fact) -> Fact:
    dtype = declared.dtype if found.dtype is DType.UNKNOWN else found.dtype
    if found.shape is None or declared.shape is None or found.rank != declared.rank:
        return Fact(dtype, declared.shape if found.shape is None else found.shape)
    pairs = zip(found.shape, declared.shape, strict=True)
    return Fact(dtype, tuple(stored if dim is UNKNOWN else dim for dim, stored in pairs))


@family
class Source(Stage):
    """A stage that reads no other."""

    arity: ClassVar[int | None] = None

    def ending(self, operands: Facts) -> _Ending:
        return None


@family
class Count(Source):
    """start, stop, step."""

    arity = 3

    def length(self, operands: Facts) -> Dim:
        return Range().infer(operands)[0].size

    def element(self, operands: Facts) -> Facts:
        return [Fact(self.declared[0].dtype if self.declared else DType.INT64, ())]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        (counted,) = outputs
        return _copying(counted.size, counted.parts)._replace(ops=counted.size, read_bytes=0)


@family
class Slices(Source):
    """Any number of tensors. An element holds a row of each."""

    def length(self, operands: Facts) -> Dim:
        length = operands[0].dim(0)
        for tensor in operands[1:]:
            length = agree(length, tensor.dim(0), "the numbers of rows")
        return length

    def element(self, operands: Facts) -> Facts:
        return [without_axis(tensor, 0) for tensor in operands]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return _copying(outputs[0].size, outputs[0].parts)


@family
class Single(Source):
    """Any number of tensors, which are its one element."""

    def length(self, operands: Facts) -> Dim:
        return 1

    def element(self, operands: Facts) -> Facts:
        return operands


@family
class Prefetch(Stage):
    """dataset, how many elements to make ahead."""

    arity = 2


@family
class Cache(Stage):
    """dataset, the name of a file or an empty one for memory."""

    arity = 2


@family
class Take(Stage):
    """dataset, count. A negative count is all."""

    arity = 2

    def length(self, operands: Facts) -> Dim:
        source, count = operands[0], operands[1].item
        if at_least(count, 0):
            return count if source.value == _ENDLESS else minimum(source.size, count)
        return source.size if at_least(-1, count) else UNKNOWN

    def ending(self, operands: Facts) -> _Ending:
        return operands[0].value if at_least(-1, operands[1].item) else None


@family
class Skip(Stage):
    """dataset, count. A negative count is all."""

    arity = 2

    def length(self, operands: Facts) -> Dim:
        source, count = operands[0], operands[1].item
        if at_least(count, 0):
            return source.size if is_endless(source) else maximum(source.size - count, 0)
        return 0 if at_least(-1, count) else UNKNOWN

    def ending(self, operands: Facts) -> _Ending:
        return operands[0].value if at_least(operands[1].item, 0) else None


@family
class Repeat(Stage):
    """dataset, count. A negative count is for ever."""

    arity = 2

    def length(self, operands: Facts) -> Dim:
        size, count = operands[0].size, operands[1].item
        return 0 if size == 0 else size * count if at_least(count, 0) else UNKNOWN

    def ending(self, operands: Facts) -> _Ending:
        source, count = operands[0], operands[1].item
        if count == 0 or source.size == 0:
            return None
        if is_endless(source) or not at_least(-1, count):
            return source.value
        return _ENDLESS if at_least(source.size, 1) else _ENDLESS_OR_EMPTY


@family
class Batch(Stage):
    """dataset, size, whether to drop a short last batch."""

    arity: ClassVar[int | None] = 3

    def length(self, operands: Facts) -> Dim:
        source, size, drops = operands[:3]
        if at_least(0, size.item):
            raise ShapeError(f"the batch size must be 1 or more, not {size.item}")
        if self._is_full(operands):
            return source.size // size.item
        return ceil_div(source.size, size.item) if not drops.present or drops.item == 0 else UNKNOWN

    def element(self, operands: Facts) -> Facts:
        source, size = operands[0], operands[1].item
        rows = source.size if source.size != 0 and at_least(size, source.size) else UNKNOWN
        return [with_axis(x, 0, size if self._is_full(operands) else rows) for x in source.parts]

    def _is_full(self, operands: Facts) -> bool:
        source, size, drops = operands[:3]
        return drops.item == 1 or is_endless(source) or source.size % size.item == 0

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return _copying(operands[0].size, [without_axis(part, 0) for part in outputs[0].parts])


@family
class Applying(Stage, Control):
    """Calls its one body on each element. The body's unbound parameters are the components."""


@family
class Filter(Applying):
    """dataset."""

    arity = 1

    def length(self, operands: Facts) -> Dim:
        return 0 if operands[0].size == 0 else UNKNOWN


@family
class Map(Applying):
    """dataset, parallel calls. Its rules see a dataset of the body's results."""

    is_synchronous: bool = False  # it is not to be given threads
    arity = 2


@family
class MapAndBatch(Batch, Applying):
    """Batch's operands, then parallel calls. Its rules see a dataset of the body's results."""

    is_numa_aware: bool = False
    is_retired: bool = False  # its format's own runtime no longer has this op
    arity = 4


@family
class OtherStage(Source):
    """Any operands. Only what the file says of its elements is known."""

    effect: Effect = Effect.ANY

    @property
    def effects(self) -> Effect:
        return self.effect

    def length(self, operands: Facts) -> Dim:
        return UNKNOWN

    def element(self, operands: Facts) -> Facts:
        return self.declared

    def work(self, operands: Facts, outputs: Facts) -> Work:
        return NOT_COUNTED


@family
class Shuffle(Stage):
    """dataset."""

    @property
    def effects(self) -> Effect:
        return Effect.RANDOM
