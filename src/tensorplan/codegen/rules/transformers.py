"""The fused ops of transformers, written out. Fusion then finds the attention in them again."""

import math

from tensorplan.codegen.builder import Builder
from tensorplan.codegen.expressions import Unsupported
from tensorplan.codegen.rules.elementwise import F32, applied
from tensorplan.codegen.rules.lookups import gathered
from tensorplan.codegen.rules.products import multiplied
from tensorplan.codegen.rules.reductions import floats, normalized
from tensorplan.codegen.rules.registry import Operation, rule
from tensorplan.codegen.rules.softmax import softmax_of
from tensorplan.codegen.tensors import Tensor
from tensorplan.ir import Dim, DType
from tensorplan.ops.exact import (
    ExactAttention,
    ExactEmbedLayerNorm,
    ExactRotary,
    ExactSkipLayerNorm,
    PaddedAttention,
)
from tensorplan.ops.norm import LayerNorm

_ZERO, _NEVER = Tensor.scalar(0, F32), Tensor.scalar(-math.inf, F32)


def _by_head(b: Builder, x: Tensor, heads: int) -> Tensor:
    """As [batch, heads, length, width]."""
    if x.rank == 4:
        return x
    if x.rank != 3 or not heads:
        raise Unsupported("it cannot tell the heads")
    return b.reshaped(x, (*x.shape[:2], heads, x.shape[2] // heads)).moved(2, 1)


def _like(b: Builder, by_head: Tensor, rank: int) -> Tensor:
    batch, heads, length, width = by_head.shape
    return by_head if rank == 4 else b.reshaped(by_head.moved(1, 2), (batch, length, heads * width))


def _attended(
    b: Builder, qkv: list[Tensor], scale: float | None, addends: Tensor, softcap: float = 0
) -> Tensor:
    """Neighbouring heads of the queries may share one of the keys and the values."""
    queries, keys, values = qkv
    batch, heads, length, depth = queries.shape
    shared, total = keys.shape[1:3]
    if not isinstance(depth, int):
        raise Unsupported("it needs the heads' width to be constant")
    groups = shared, heads // shared
    b.same(groups[0] * groups[1], heads)
    scores = multiplied(b, queries.split(1, *groups), keys.with_axis(2).moved(-1, -2))
    scores *= depth**-0.5 if scale is None else scale
    if softcap:
        scores = (scores / softcap).apply("tanh") * softcap
    scores += b.expanded(addends, (batch, heads, length, total)).split(1, *groups)
    y = multiplied(b, softmax_of(b, scores, [4]), values.with_axis(2))
    return b.reshaped(y, (batch, heads, length, values.shape[-1]))


@rule(ExactAttention)
def attention(b: Builder, op: Operation[ExactAttention]) -> list[Tensor]:
    spec, counts = op.spec, (op.spec.heads, op.spec.kv_heads, op.spec.kv_heads)
    queries, *cache = (_by_head(b, floats(op[at]), count) for at, count in enumerate(counts))
    past: Dim = 0
    if op.optional(4):
        past, cache = op[4].shape[2], [b.joined([op[4 + at], cache[at]], 2) for at in (0, 1)]
    length, total, addends = queries.shape[2], cache[0].shape[2], _ZERO
    if mask := op.optional(3):
        b.same(mask.shape[-1], total)  # a shorter one is padded, not broadcast
        addends = mask.where(_ZERO, _NEVER) if mask.dtype is DType.BOOL else floats(mask)
    if spec.is_causal:
        is_past = Tensor.count(total).apply("less_equal", Tensor.count(length, past).with_axis(1))
        addends = applied(b, "add", addends, is_past.where(_ZERO, _NEVER))
    addends = b.shared(addends)
    y = _attended(b, [queries, *cache], spec.scale, addends, spec.softcap)
    if mask:  # a query that may look at no key gives zeros
        is_blind = b.reduced("max", addends, [-1]).apply("equal", _NEVER)
        y = b.expanded(is_blind, y.shape).where(_ZERO, y)
    return [_like(b, y, op[0].rank), *cache]


@rule(PaddedAttention)
def padded_attention(b: Builder, op: Operation[PaddedAttention]) -> Tensor:
    spec, weights, biases = op.spec, op.optional(6), op.optional(3)
    if any(fact.rank != 3 for fact in op.facts[:3]):
        raise Unsupported("it needs queries, keys and values of three axes each")
    sizes = [op[at].shape[-1] for at in range(3)]
    if weights:
        sizes = [*spec.hidden_sizes] or [weights.shape[-1] // 3] * 3
    for whole in filter(None, (weights, biases)):
        b.same(whole.shape[-1], sum(sizes))
    qkv = []
    for at, size in enumerate(sizes):
        x, start = floats(op[at]), sum(sizes[:at])
        x = multiplied(b, x, weights.sliced(-1, start, size)) if weights else x
        qkv.append(_by_head(b, x + biases.sliced(-1, start, size) if biases else x, spec.heads))
    addends = op.optional(5) or _ZERO
    if mask := op.optional(4):
        batch, _, total, _ = qkv[1].shape
        if mask.rank == 1 and mask.shape == (batch,):
            is_seen = Tensor.count(total).apply("less", mask.cast(DType.INT64).with_axis(1))
        elif mask.rank == 2:
            is_seen = b.expanded(mask, (batch, total)).apply("greater", 0)
        else:
            raise Unsupported("it needs a length or a row of the mask for each sequence")
        padding = is_seen.where(_ZERO, _ZERO.like(spec.padding_score)).with_axis(1).with_axis(1)
        addends = applied(b, "add", addends, padding)
    return _like(b, _attended(b, qkv, spec.scale, addends), 3)


@rule(ExactRotary)
def rotary(b: Builder, op: Operation[ExactRotary]) -> Tensor:
    spec, x = op.spec, b.shared(_by_head(b, floats(op[0]), op.spec.heads))
    batch, _, length, whole = x.shape
    width, positions = spec.width or whole, op.optional(3)
    half = width // 2
    b.same(2 * half, width)
    b.require(whole - width)
    tables = (gathered(b, op[at], positions, wraps=False) if positions else op[at] for at in (1, 2))
    cos, sin = (b.expanded(table, (batch, length, half)).with_axis(1) for table in tables)
    pair, part = -1 if spec.is_interleaved else -2, x.sliced(-1, 0, width)
    part = part.split(-1, half, 2) if spec.is_interleaved else part.split(-1, 2, half)
    real, imaginary = part.at(pair, 0), part.at(pair, 1)
    turned = real * cos - imaginary * sin, real * sin + imaginary * cos
    y = b.joined([each.with_axis(5 + pair) for each in turned], pair)
    y = b.reshaped(y, (*x.shape[:3], width))
    if width != whole:
        y = b.joined([y, x.sliced(-1, width, whole - width)], -1)
    return _like(b, y, op[0].rank)


@rule(ExactSkipLayerNorm)
def skip_layer_norm(b: Builder, op: Operation[ExactSkipLayerNorm]) -> list[Tensor]:
    """Its statistics are left out, as ONNX Runtime does not fill them."""
    x = op[0] + b.expanded(op[1], op.shape)
    x = b.shared(x + b.expanded(bias, op.shape) if (bias := op.optional(4)) else x)
    norm = LayerNorm(-1, op.spec.centers, F32, op.spec.epsilon)
    nothing = Tensor.scalar(0, DType.ABSENT)
    return [normalized(b, norm, x, op[2], op.optional(3))[0], nothing, nothing, x]


@rule(ExactEmbedLayerNorm)
def embed_layer_norm(b: Builder, op: Operation[ExactEmbedLayerNorm]) -> list[Tensor]:
    batch, length = op[0].shape
    x = gathered(b, op[2], op[0], wraps=False)
    for table, ids in ((3, op.optional(8) or Tensor.count(length)), (4, op.optional(1))):
        x += b.expanded(gathered(b, op[table], ids, wraps=False), x.shape) if ids else _ZERO
    x, norm = b.shared(x), LayerNorm(-1, True, F32, op.spec.epsilon)
    lengths = Tensor.scalar(0, DType.INT32).expanded((batch,))
    if mask := op.optional(7):
        is_token = b.expanded(mask, (batch, length)).apply("equal", 1).cast(DType.INT32)
        lengths = b.reduced("add", is_token, [1]).at(1, 0)
    return [normalized(b, norm, x, op[5], op[6])[0], lengths, x]
