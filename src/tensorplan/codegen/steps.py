"""What a compiled model does, in order. Each `Step` becomes one call of a kernel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from tensorplan.codegen.expressions import Apply, Buffer, Expression, Load, loads_in, parts_of
from tensorplan.codegen.formulas import HADAMARD_SIZES
from tensorplan.codegen.isa import Tile
from tensorplan.codegen.tensors import Tensor
from tensorplan.ir import Dim, DType, Node, Shape
from tensorplan.ir.dims import product


class Store(NamedTuple):
    target: Load
    value: Expression


class Stores(NamedTuple):
    """What is written at each position of a shape."""

    shape: Shape
    each: Sequence[Store]

    def as_tensor(self) -> Tensor:
        """All its expressions as one, so that a view changes them together."""
        parts = tuple(part for store in self.each for part in store)
        return Tensor(self.shape, Apply("", parts, DType.ABSENT))

    @classmethod
    def of(cls, tensor: Tensor) -> Stores:
        assert isinstance(tensor.expression, Apply)
        parts = tensor.expression.operands
        targets = (Tensor((), part).load for part in parts[::2])
        return cls(tensor.shape, list(map(Store, targets, parts[1::2])))

    def reshaped(self, shape: Shape) -> Stores | None:
        tensor = self.as_tensor().reshaped(shape)
        return Stores.of(tensor) if tensor else None

    def permuted(self, order: Sequence[int]) -> Stores:
        return Stores.of(self.as_tensor().permuted(order))

    @property
    def loads(self) -> list[Load]:
        return loads_in(*(store.value for store in self.each))

    @property
    def block(self) -> int:
        """How many neighbours along the last axis must be computed together."""
        parts = parts_of(*(store.value for store in self.each))
        sizes = (HADAMARD_SIZES.get(p.function, 1) for p in parts if isinstance(p, Apply))
        return max(sizes, default=1)


@dataclass(eq=False)
class Step:
    """Alone, a loop over elements. A subclass first computes the `Result` that its stores use."""

    stores: Stores
    origin: Node | None = field(default=None, kw_only=True)

    @property
    def kind(self) -> str:
        return "Loop" if type(self) is Step else type(self).__name__

    def operands(self) -> Sequence[Tensor]:
        """What it reads, beside what its stores do."""
        return ()

    def reads(self) -> list[Buffer]:
        loads = [*self.stores.loads, *loads_in(*(x.expression for x in self.operands()))]
        return list(dict.fromkeys(load.buffer for load in loads))

    def writes(self) -> list[Buffer]:
        return [store.target.buffer for store in self.stores.each]

    @property
    def work(self) -> Dim:
        """Its time, roughly, counted in elements copied. Only an empty step may have none."""
        return product(self.stores.shape)


@dataclass(eq=False)
class Scatter(Step):
    """A loop that writes over an earlier step's elements, where a lookup says. The last stays."""

    def operands(self) -> Sequence[Tensor]:
        return [Tensor(self.stores.shape, store.target) for store in self.stores.each]


@dataclass(eq=False)
class Reduction(Step):
    """`min` and `max` give NaN if any element is NaN, and `max_number` only if all are. `quick_min`
    and `quick_max` never do, and take half the instructions."""

    function: str  # one of those, `add` or `mul`
    operand: Tensor  # with the stores' axes, and then those that are reduced

    def operands(self) -> Sequence[Tensor]:
        return [self.operand]

    @property
    def work(self) -> Dim:
        return self.operand.size


@dataclass(eq=False)
class Product(Step):
    """A matrix product or a convolution. The stores' axes are the groups, the rows and the columns.

    A row is some runs of memory, as a window on an image with its channels last is.
    """

    tile: Tile
    rows: Tensor  # the first element of each, by group and position
    runs: Shape  # where each of a row's runs starts
    steps: Dim  # of the tile's dot product, in a run
    panels: Tensor  # the first of each group's; one holds a tile's columns, step after step

    def operands(self) -> Sequence[Tensor]:
        return self.rows, self.panels

    @property
    def work(self) -> Dim:
        return super().work * (1 + self.steps * len(self.runs) // 8)


@dataclass(eq=False)
class Depthwise(Step):
    """Images are [batch, height, width, channels]."""

    image: Tensor  # padded at the sides, but not above or below
    weights: Tensor  # [height, width, channels]
    strides: tuple[int, int]
    dilations: tuple[int, int]
    above: Dim  # the rows of padding

    def operands(self) -> Sequence[Tensor]:
        return self.image, self.weights

    @property
    def work(self) -> Dim:
        return super().work * (1 + product(self.weights.shape[:2]) // 8)


@dataclass(eq=False)
class Winograd(Step):
    """A 3x3 convolution that gives squares of 2x2 pixels, each from 16 products in place of 36.

    Images are [batch, height, width, channels].
    """

    tile: Tile
    image: Tensor  # padded for whole squares
    panels: Tensor  # the first of all. Each of the 16 has a product's.

    def operands(self) -> Sequence[Tensor]:
        return self.image, self.panels

    @property
    def work(self) -> Dim:
        return super().work * (1 + self.image.shape[-1] // 2)


@dataclass(eq=False)
class Attention(Step):
    """Each tensor is a matrix for each head, after leading axes of its own that count the heads."""

    queries: Tensor
    keys: Tensor  # a row for each, as of the other two
    values: Tensor
    scores: Tensor  # scaled and masked, from the `Result` of queries times keys
    key_tile: Tile
    value_tile: Tile
    zeroes_nan: bool  # in the weights, as PyTorch does for rows that are all masked

    def operands(self) -> Sequence[Tensor]:
        return self.queries, self.keys, self.values, self.scores

    @property
    def work(self) -> Dim:
        return self.scores.size * (1 + self.values.shape[-1] // 4)


@dataclass(eq=False)
class Block:
    """Steps that are right only for sizes at which no guard is negative."""

    items: list[Item] = field(default_factory=list)
    guards: dict[Dim, None] = field(default_factory=dict)

    def steps(self) -> Iterator[Step]:
        for item in self.items:
            if isinstance(item, Step):
                yield item
            else:
                for block in item.blocks:
                    yield from block.steps()

    def walk(self) -> Iterator[Block]:
        yield self
        for item in self.items:
            for block in () if isinstance(item, Step) else item.blocks:
                yield from block.walk()


@dataclass(eq=False)
class Control:
    blocks: list[Block]

    def reads(self) -> list[Buffer]:
        return [buffer for b in self.blocks for item in b.items for buffer in item.reads()]

    def writes(self) -> list[Buffer]:
        return [buffer for b in self.blocks for item in b.items for buffer in item.writes()]


@dataclass(eq=False)
class Choice(Control):
    """Runs the first block if a stored boolean is true, and else the second."""

    condition: Load

    def reads(self) -> list[Buffer]:
        return [self.condition.buffer, *super().reads()]


@dataclass(eq=False)
class Repeat(Control):
    """Runs its block again and again. The symbol `counter` counts the trips."""

    trips: Dim
    counter: str


Item: TypeAlias = Step | Control


class ProgramPort(NamedTuple):
    """An input or an output of the model. Its elements are in row-major order."""

    name: str
    shape: Shape
    buffer: Buffer


class Program(NamedTuple):
    inputs: list[ProgramPort]
    outputs: list[ProgramPort]
    body: Block
    failures: list[str]  # what each check means if it fails, in the order of their numbers
