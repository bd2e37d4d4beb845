"""Fused attention. MACs count the whole score matrix, masked or not, as the unfused graph does."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tensorplan.errors import ContradictionError, ShapeError
from tensorplan.ir import UNKNOWN, Dim, DType, Fact, Facts, Op, Shape, Work, family
from tensorplan.ir.dims import at_least, maximum, minimum, product
from tensorplan.ops.functions import weight
from tensorplan.ops.norm import SOFTMAX_WEIGHT
from tensorplan.ops.shapes import broadcast


class Heads(NamedTuple):
    """A query, key or value, whatever its layout."""

    batch: Dim
    heads: Dim
    length: Dim
    width: Dim

    @classmethod
    def of(cls, fact: Fact, heads: Dim) -> "Heads":
        if fact.rank == 4:
            return cls(*fact.dims(4))
        batch, length, hidden = fact.dims(3)
        if heads == 0:
            raise ShapeError("the number of heads must be given for 3-D operands")
        return cls(batch, heads, length, hidden // heads)


def _work(query: Heads, value: Heads, keys: Dim, dtype: DType, projections: Dim = 0) -> Work:
    scores = query.batch * query.heads * query.length * keys
    macs = scores * (query.width + value.width) + projections
    return Work.of_macs(macs, dtype, scores * SOFTMAX_WEIGHT)


def _bytes(facts: Facts) -> Dim:
    return sum(fact.nbytes for fact in facts)


def _check_positions(length: Dim, table: Fact) -> None:
    if table.rank == 2 and at_least(table.dim(0), length) is False:
        raise ContradictionError(f"its rotary table has {table.dim(0)} positions, not {length}")


@family
class Attention(Op):
    """query, key, value, past keys, past values, the total length, the past length, and a rotary
    table. A length is given where the cache may be a fixed buffer that is only partly in use.

    Gives the result, the keys and the values to cache, and the scores. Operands are
    [batch, length, hidden] or [batch, heads, length, width]. The key may hold the value too, and
    the query may hold both.
    """

    heads: int = 0
    kv_heads: int = 0
    window: int = 0  # a query looks at no more than this many keys; 0: at all of them
    evicts: bool = False  # the cache keeps its size, and drops its oldest keys
    arity = 8
    data = slice(5)

    def heads_of(self, operands: Facts) -> tuple[Heads, Heads, Heads]:
        """The query, and the new keys and values."""
        query, key, value = operands[:3]
        if query.rank == 5:
            batch, length, heads, _, width = query.dims(5)
            return (Heads(batch, heads, length, width),) * 3
        if not key.present:
            packed = Heads.of(query, self.heads + 2 * self.kv_heads)
            cached = packed._replace(heads=self.kv_heads)
            return packed._replace(heads=self.heads), cached, cached
        if key.rank == 5:
            batch, length, heads, _, width = key.dims(5)
            return Heads.of(query, self.heads), *(Heads(batch, heads, length, width),) * 2
        kv_heads = self.kv_heads or self.heads
        return Heads.of(query, self.heads), Heads.of(key, kv_heads), Heads.of(value, kv_heads)

    def lengths(self, operands: Facts, key: Heads) -> tuple[Dim, Dim]:
        """How many keys are attended to, and how many the cache has room for."""
        past, _, total, filled, _ = operands[3:]
        cached = past.dim(2) if past.present else 0
        if past.present and filled.present:
            return cached if filled.item is UNKNOWN else filled.item + key.length, cached
        if not total.present:
            return cached + key.length, cached + key.length
        attended = cached + key.length if total.item is UNKNOWN else total.item
        if self.evicts:
            return minimum(attended, cached), cached
        return attended, maximum(cached, total.item) if past.present else key.length

    def infer(self, operands: Facts) -> Facts:
        source, _, values, past_keys, past_values, total, _, table = operands
        if any(fact.shape is None for fact in operands[:3]):
            return [source.like(None)]
        query, key, value = self.heads_of(operands)
        attended, room = self.lengths(operands, key)
        if table.present and total.present:
            _check_positions(total.item, table)
        if at_least(room, attended) is False and past_keys.present:
            raise ContradictionError(f"a cache of {room} positions cannot hold {attended}")

        def cache(new: Heads, past: Fact, like: Fact) -> Fact:
            """A quantized cache has a type of its own, and at 4 bits half the width."""
            if past.present and past.rank == 4:
                return past.like(new._replace(length=room, width=past.dim(3))[:])
            return like.like(new._replace(length=room)[:])

        merged = (query.batch, query.length, query.heads * value.width)
        return [
            source.like(query._replace(width=value.width)[:] if source.rank == 4 else merged),
            cache(key, past_keys, source),
            cache(value, past_values, values if values.present else source),
            source.like((*query[:3], attended)),
        ]

    def shared_buffers(self, operands: Facts, outputs: Facts) -> Mapping[int, int]:
        past, _, total, filled, _ = operands[3:]
        is_buffer = past.present and (total.present or filled.present)
        is_kept = (
            is_buffer and outputs[1:] and outputs[1].is_known and outputs[1].shape == past.shape
        )
        return {1: 3, 2: 4} if is_kept else {}

    def work(self, operands: Facts, outputs: Facts) -> Work:
        """Of a buffer, only the positions in use are read, and only the new ones are written."""
        query, key, value = self.heads_of(operands)
        attended = self.lengths(operands, key)[0]
        work, table = _work(query, value, attended, operands[0].dtype), operands[7]
        if not (operands[5].present or operands[6].present):
            return work
        is_shared = bool(self.shared_buffers(operands, outputs))
        seen = (
            minimum(attended, self.window + key.length) if self.window and is_shared else attended
        )
        caches = [fact for fact in operands[3:5] if fact.present and fact.rank == 4]
        read = [*operands[:3], *(c.with_dim(2, maximum(seen - key.length, 0)) for c in caches)]
        if table.present:  # a row of cosines and a row of sines for each token
            read += [table.with_dim(0, query.batch * query.length)] * 2
        written = [
            fact.with_dim(2, key.length) if is_shared and at in (1, 2) and fact.present else fact
            for at, fact in enumerate(outputs)
        ]
        return work._replace(read_bytes=_bytes(read), written_bytes=_bytes(written))


@family
class BroadcastAttention(Op):
    """query, key and value [..., length, width], whose leading axes broadcast together."""

    is_grouped: bool = False  # several heads of the query share each of the key's, on axis -3
    arity = 3

    def _batch(self, operands: Facts) -> Shape | None:
        query, *others = (None if fact.shape is None else fact.shape[:-2] for fact in operands)
        if self.is_grouped:
            others = [shape and (*shape[:-1], 1) for shape in others]
        return broadcast(query, *others)

    def infer(self, operands: Facts) -> Facts:
        (query, _, value), batch = operands, self._batch(operands)
        return [query.like(None if batch is None else (*batch, query.dim(-2), value.dim(-1)))]

    def ranks(self, operands: Facts) -> Sequence[int | None]:
        return [fact.rank or 2 for fact in operands]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        batch = product(self._batch(operands) or ())
        query, _, value = (Heads(batch, 1, fact.dim(-2), fact.dim(-1)) for fact in operands)
        return _work(query, value, value.length, operands[0].dtype)


@family
class ProjectedAttention(Op):
    """x, the weights that make its query, key and value, the past, and the result's type.

    Gives the result, and the keys and values to cache, stacked.
    """

    heads: int
    hidden_sizes: tuple[int, ...] = ()
    shares_buffer: bool = False
    arity = 4
    data = slice(3)

    def _unpack(self, operands: Facts) -> tuple[Heads, Heads, Dim]:
        x, weights, past, _ = operands
        batch, length, _ = x.dims(3)
        sizes = self.hidden_sizes or (weights.dim(-1) // 3,)
        query, value = (
            Heads.of(x.like((batch, length, size)), self.heads) for size in (sizes[0], sizes[-1])
        )
        cached = past.dim(3) if past.present else 0
        return query, value, cached if self.shares_buffer else cached + length

    def infer(self, operands: Facts) -> Facts:
        query, value, keys = self._unpack(operands)
        like = operands[3] if operands[3].present else operands[0]
        return [
            like.like((query.batch, query.length, value.heads * value.width)),
            like.like((2, *query._replace(length=keys))),
        ]

    def ranks(self, operands: Facts) -> Sequence[int | None]:
        return 3, 2

    def shared_buffers(self, operands: Facts, outputs: Facts) -> Mapping[int, int]:
        return {1: 2} if self.shares_buffer and operands[2].present else {}

    def work(self, operands: Facts, outputs: Facts) -> Work:
        query, value, keys = self._unpack(operands)
        projections = query.batch * query.length * operands[1].size
        return _work(query, value, keys, operands[0].dtype, projections)


@family
class RaggedAttention(Op):
    """The queries of all sequences [tokens, hidden], their keys, and caches that are updated in
    place. Only data says how long each sequence is, so the products cannot be counted."""

    heads: int
    kv_heads: int = 0
    arity = 4

    def infer(self, operands: Facts) -> Facts:
        query, key, *caches = operands
        if query.rank == 4:  # [tokens, heads, 3, width]
            return [query.like((query.dim(0), query.dim(1) * query.dim(3)))]
        tokens, hidden = query.dims(2)
        if not key.present:
            hidden = hidden // (self.heads + 2 * self.kv_heads) * self.heads
        return [query.like((tokens, hidden)), *(cache.typed() for cache in caches)]

    def shared_buffers(self, operands: Facts, outputs: Facts) -> Mapping[int, int]:
        return {1: 2, 2: 3} if operands[2].present else {}


@family
class LinearAttention(Op):
    """query, key and value [batch, length, heads * width], and the past state.

    Gives the result, a state of a fixed size that stands for all past keys and values, and that
    state after each token.
    """

    heads: int
    kv_heads: int
    value_heads: int = 0  # 0: as many as the keys have
    corrects: bool = True  # the delta rule reads the state once more before it writes to it
    arity = 4

    def _state(self, operands: Facts) -> Heads:
        query = Heads.of(operands[0], self.heads)
        value = Heads.of(operands[2], self.value_heads or self.kv_heads)
        return Heads(query.batch, value.heads, query.width, value.width)

    def infer(self, operands: Facts) -> Facts:
        query, state = operands[0], self._state(operands)
        heads = self.value_heads or max(self.heads, self.kv_heads)
        like = operands[3] if operands[3].present else query
        history = like.like((state.batch, query.dim(1), *state[1:]))
        return [query.with_dim(-1, heads * state.width), like.like(state[:]), history]

    def ranks(self, operands: Facts) -> Sequence[int | None]:
        return 3, 3, 3

    def work(self, operands: Facts, outputs: Facts) -> Work:
        result, state, _ = self.infer(operands)
        updates = state.size * operands[0].dim(1) * (1 + self.corrects)
        return Work.of_macs(updates + result.size * state.dim(2), operands[0].dtype)


@family
class RotaryEmbedding(Op):
    """x, the tables of cosines and of sines, and the positions at which to look them up."""

    arity = 4
    data = slice(3)

    def infer(self, operands: Facts) -> Facts:
        x, table, _, positions = operands
        if positions.present and x.rank in (3, 4):
            _check_positions(max(positions.ints or (0,)) + 1, table)
            _check_positions(x.dim(-2), table)
        return [x.typed()]

    def lookup(self, operands: Facts) -> tuple[int, Dim] | None:
        return (3, operands[1].dim(0)) if operands[1].rank == 2 else None

    def work(self, operands: Facts, outputs: Facts) -> Work:
        x, table, _, positions = operands
        work = Work(x.size * weight("mul", "mul", "add"))
        if not (positions.present and table.rank == 2 and x.rank in (3, 4)):
            return work
        rows = table.with_dim(0, x.dim(0) * x.dim(-2))
        return work._replace(read_bytes=_bytes([x, rows, rows, positions]))
