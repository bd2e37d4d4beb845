"""Fused attention and rotary embeddings, written out."""

import numpy as np

from tensorplan.conversion.builder import Builder, Unsupported
from tensorplan.conversion.rules.elementwise import applied, as_type, selected, with_rank
from tensorplan.conversion.rules.lookups import looked_up
from tensorplan.conversion.rules.movement import joined, padded, sliced
from tensorplan.conversion.rules.products import product
from tensorplan.conversion.rules.reductions import reduced, softmax_of
from tensorplan.conversion.rules.registry import Operation, rule
from tensorplan.conversion.tensors import Tensor
from tensorplan.ir import Array, DType
from tensorplan.ops.exact import ExactAttention, ExactRotary

_SWAP = (0, 2, 1, 3)


@rule(ExactAttention)
def attention(b: Builder, op: Operation[ExactAttention]) -> list[Tensor]:
    """The queries of the heads that share keys are stacked, so that the keys need no copies."""
    spec, counts = op.spec, (op.spec.heads, op.spec.kv_heads, op.spec.kv_heads)
    queries, keys, values = (_by_head(b, op[at], count) for at, count in enumerate(counts))
    new = keys.shape[2]
    if op.has(4):
        keys, values = joined(b, [op[4], keys], 2), joined(b, [op[5], values], 2)
    (batch, heads, length, depth), (shared, total) = queries.shape, keys.shape[1:3]
    stacked = batch, shared, heads // shared * length
    scores = product(b, b.reshaped(queries, (*stacked, depth)), keys.swapped())
    scores = b.reshaped(scores, (batch, heads, length, total))
    scale = depth**-0.5 if spec.scale is None else spec.scale
    scores = applied(b, "mul", scores, scale / (spec.softcap or 1))
    if spec.softcap:
        scores = applied(b, "mul", applied(b, "tanh", scores), spec.softcap)
    is_seen = np.tri(length, total, total - new, bool) if spec.is_causal else None
    addends = _addends(b, op.optional(3), is_seen, total)
    shares = softmax_of(b, applied(b, "add", scores, addends) if addends else scores, 3)
    if addends:  # a query that may look at no key gives zeros
        is_blind = applied(b, "equal", reduced(b, "max", addends, [addends.rank - 1]), -np.inf)
        shares = selected(b, is_blind, 0, shares)
    y = product(b, b.reshaped(shares, (*stacked, total)), values)
    y = b.reshaped(y, (batch, heads, length, values.shape[3]))
    return [b.reshaped(y if op[0].rank == 4 else y.transposed(_SWAP), op.shape), keys, values]


def _addends(b: Builder, mask: Tensor | None, is_seen: Array | None, total: int) -> Tensor | None:
    """What the mask and causality add to the scores. A mask that is too short hides the rest."""
    causal = None if is_seen is None else selected(b, Tensor.of(is_seen), 0, -np.inf)
    if mask is None:
        return causal
    mask = with_rank(b, mask, max(mask.rank, 1))
    mask = (
        selected(b, mask, 0, -np.inf)
        if mask.dtype is DType.BOOL
        else as_type(b, mask, DType.FLOAT32)
    )
    mask = padded(b, mask, {mask.rank - 1: (0, total - mask.shape[-1])}, fill=-np.inf)
    return applied(b, "add", mask, causal) if causal else mask


@rule(ExactRotary)
def rotary(b: Builder, op: Operation[ExactRotary]) -> Tensor:
    x = _by_head(b, op[0], op.spec.heads)
    *leading, whole = x.shape
    half = (op.spec.width or whole) // 2
    tables = (looked_up(b, op[at], 0, op[3]) if op.has(3) else op[at] for at in (1, 2))
    rows = op[3].shape if op.has(3) else op[1].shape[:-1]
    cos, sin = (b.reshaped(table, (*rows[:-1], 1, rows[-1], half)) for table in tables)
    spans = (
        (range(0, 2 * half, 2), range(1, 2 * half, 2))
        if op.spec.is_interleaved
        else (range(half), range(half, 2 * half))
    )
    real, imaginary = (sliced(b, x, {3: span}) for span in spans)
    turned = [
        applied(b, "sub", applied(b, "mul", real, cos), applied(b, "mul", imaginary, sin)),
        applied(b, "add", applied(b, "mul", real, sin), applied(b, "mul", imaginary, cos)),
    ]
    if op.spec.is_interleaved:
        pairs = joined(b, [b.reshaped(part, (*leading, half, 1)) for part in turned], 4)
        turned = [b.reshaped(pairs, (*leading, 2 * half))]
    y = joined(b, [*turned, sliced(b, x, {3: range(2 * half, whole)})], 3)
    return b.reshaped(y if op[0].rank == 4 else y.transposed(_SWAP), op.shape)


def _by_head(b: Builder, x: Tensor, heads: int) -> Tensor:
    """As [batch, heads, length, width]."""
    if x.rank == 4:
        return x
    if x.rank != 3 or not heads:
        raise Unsupported("it does not state its number of heads")
    return b.reshaped(x, (*x.shape[:2], heads, x.shape[2] // heads)).transposed(_SWAP)
