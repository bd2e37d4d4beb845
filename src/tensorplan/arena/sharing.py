"""Which tensors share memory, once the order of the nodes is settled."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from tensorplan.arena.buffers import Buffers
from tensorplan.arena.dataflow import Dataflow
from tensorplan.ir import Node, Value


@dataclass(eq=False)
class Block:
    """Memory that is placed as one. It holds tensors, each at an offset, or a node's scratch."""

    size: int
    first: int
    last: int
    offsets: dict[Value, int] = field(default_factory=dict)
    scratch_of: Node | None = None


def buffers_of(blocks: Iterable[Block]) -> Buffers:
    return Buffers.of((block.first, block.last, block.size) for block in blocks)


def ways_to_share(flow: Dataflow) -> list[list[Block]]:
    """Blocks without parts and with them. A part keeps its whole alive, so either may need less."""
    choices = [False, True] if flow.slices or flow.pieces else [False]
    return [_Sharing(flow, with_parts).blocks() for with_parts in choices]


def is_worth_sharing(size: int, block_size: int) -> bool:
    """Whether a tensor is large enough to keep a block alive for."""
    return 2 * size >= block_size


class _Sharing:
    def __init__(self, flow: Dataflow, with_parts: bool) -> None:
        self._flow, self._lifetimes = flow, flow.lifetimes
        self._slices, self._pieces = (flow.slices, flow.pieces) if with_parts else ({}, {})
        self._block_of: dict[Value, Block] = {}
        self._sliced_bytes: Counter[Value] = Counter()
        for value, part in self._slices.items():
            self._sliced_bytes[part.whole] += flow.sizes[value]

    def blocks(self) -> list[Block]:
        flow = self._flow
        for value in flow.given:
            if value in flow.sizes:
                self._place(value, None)
        for step, node in enumerate(flow.nodes):
            for value in flow.outputs_of(node):
                self._place(value, self._host(value, node, step))
            for value in flow.inputs_of(node) if self._pieces else ():
                if (part := self._pieces.get(value)) and part.whole in node.outputs:
                    self._absorb(value, part.whole, part.offset)
        scratch = [
            Block(flow.scratch[node], step, step, scratch_of=node)
            for step, node in enumerate(flow.nodes)
            if flow.scratch.get(node)
        ]
        return [*dict.fromkeys(self._block_of.values()), *scratch]

    def _host(self, value: Value, node: Node, step: int) -> tuple[Value, int] | None:
        """The tensor in whose bytes a new one can lie, and how far in."""
        if source := self._flow.views.get(value):
            return source, 0
        if (part := self._slices.get(value)) and value not in self._pieces:
            block = self._block_of[part.whole]
            is_free = block.last >= self._lifetimes[value].last
            if is_free or is_worth_sharing(self._sliced_bytes[part.whole], block.size):
                return part
        for source in self._flow.overwritable.get(node, ()):
            block = self._block_of[source]
            if (
                block.last == step
                and self._suits(value, block)
                and self._is_read_once(source, node)
            ):
                return source, 0
        return None

    def _is_read_once(self, source: Value, node: Node) -> bool:
        """Whether the node reads each byte of the source's block only for the same output byte."""
        offsets, same_shape = self._block_of[source].offsets, self._flow.overwritable[node]
        reads = (value for value in self._flow.inputs_of(node) if value in offsets)
        return all(value in same_shape and offsets[value] == offsets[source] for value in reads)

    def _suits(self, value: Value, block: Block) -> bool:
        size = self._flow.sizes[value]
        return size == block.size if value in self._pieces else is_worth_sharing(size, block.size)

    def _place(self, value: Value, host: tuple[Value, int] | None) -> None:
        _, first, last = self._lifetimes[value]
        if host is None:
            self._block_of[value] = Block(self._flow.sizes[value], first, last, {value: 0})
            return
        source, offset = host
        block = self._block_of[value] = self._block_of[source]
        block.offsets[value], block.last = block.offsets[source] + offset, max(block.last, last)

    def _absorb(self, piece: Value, whole: Value, offset: int) -> None:
        """Moves a piece's block into its whole's, so that the piece is made where it belongs."""
        old, new = self._block_of[piece], self._block_of[whole]
        if old is not new and old.size == self._flow.sizes[piece]:
            new.first, new.last = min(new.first, old.first), max(new.last, old.last)
            for value, inner in old.offsets.items():
                new.offsets[value], self._block_of[value] = offset + inner, new
