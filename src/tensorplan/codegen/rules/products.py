"""Matrix products, and the attention and the rotations that are written with them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tensorplan.codegen.builder import Builder
from tensorplan.codegen.expressions import (
    Apply,
    Const,
    Expression,
    Result,
    loads_in,
    rewritten,
)
from tensorplan.codegen.formulas import HADAMARD_SIZES
from tensorplan.codegen.isa import FLOAT
from tensorplan.codegen.rules.elementwise import F32, applied
from tensorplan.codegen.rules.reductions import floats
from tensorplan.codegen.rules.registry import Operation, rule
from tensorplan.codegen.rules.softmax import SoftmaxOf
from tensorplan.codegen.rules.windows import convolved, padded
from tensorplan.codegen.steps import Attention, Product
from tensorplan.codegen.tensors import Tensor, aligned_dims
from tensorplan.ir import Expr
from tensorplan.ir.dims import ceil_div, typical
from tensorplan.ops.exact import ScaledMatMul
from tensorplan.ops.matmul import MatMul
from tensorplan.ops.mobile import FlatteningMatMul


class _ProductOf(NamedTuple):
    """The note on a buffer that holds a product of two activations."""

    left: Tensor
    right: Tensor


@rule(MatMul, FlatteningMatMul)
def matmul(b: Builder, op: Operation[MatMul]) -> Tensor:
    y = _of_spec(b, op.spec, b.reshaped(op[0], op.facts[0].shape or ()), op[1])
    return y + b.expanded(floats(bias), y.shape) if (bias := op.optional(2)) else y


@rule(ScaledMatMul)
def scaled_matmul(b: Builder, op: Operation[ScaledMatMul]) -> Tensor:
    y, bias = _of_spec(b, op.spec.product, op[0], op[1]) * op.spec.alpha, op.optional(2)
    return y + b.expanded(bias * op.spec.beta, y.shape) if bias and op.spec.beta else y


def _of_spec(b: Builder, spec: MatMul, left: Tensor, right: Tensor) -> Tensor:
    left = left.moved(-1, -2) if spec.transpose_a else left
    right = right.moved(-1, -2) if spec.transpose_b else right
    y = multiplied(
        b,
        left if left.rank > 1 else left.with_axis(0),
        right if right.rank > 1 else right.with_axis(1),
    )
    y = y if left.rank > 1 else y.at(-2, 0)
    return y if right.rank > 1 else y.at(-1, 0)


def multiplied(b: Builder, left: Tensor, right: Tensor) -> Tensor:
    """Both have two axes or more."""
    b.same(floats(left).shape[-1], floats(right).shape[-2])
    if right.rank == 2 and right.is_constant:
        return _rotated(b, left, right) or convolved(b, left, right.moved(0, 1).with_axis(0))
    columns = aligned_dims([left.shape[:-2], right.shape[:-2]])
    batch = tuple(b.same(*[dim for dim in dims if dim != 1] or [1]) for dims in columns)
    whole = left.expanded(batch + left.shape[-2:]), right.expanded(batch + right.shape[-2:])
    if y := _attention(b, *whole):
        return y
    width, depth = right.shape[-1], right.shape[-2]
    tile = b.isa.tile(FLOAT, width if isinstance(width, int) else None, typical(depth))
    full, count = width // tile.columns, ceil_div(width, tile.columns)
    panels = b.empty((*right.shape[:-2], count, depth, tile.columns), F32)
    leading = right.sliced(-1, 0, full * tile.columns).split(-1, full, tile.columns)
    b.assign(panels.sliced(-3, 0, full), leading.moved(-2, -3))
    rest = width - full * tile.columns
    b.assign(panels.at(-3, full).sliced(-1, 0, rest), right.sliced(-1, full * tile.columns, rest))
    if not (left.is_stored and left.load.index.strides[-1] == 1):
        left = padded(b, left, (), left.like(0), left.shape[-1])
    rows = left.at(-1, 0).expanded((*batch, left.shape[-2]))
    firsts = panels.at(-1, 0).at(-1, 0).at(-1, 0)
    y, stores = b.results((*rows.shape, width), F32)
    b.add(
        Product(
            stores, tile, rows, (0,), depth, firsts.expanded(batch) if firsts.size != 1 else firsts
        )
    )
    b.notes[y.load.buffer] = _ProductOf(*whole)
    return y


def _rotated(b: Builder, x: Tensor, matrix: Tensor) -> Tensor | None:
    """A product with a Hadamard matrix, whose rows may be scaled, takes only n log n additions."""
    size = matrix.shape[0]
    if matrix.shape[1] != size or (function := f"hadamard_{size}") not in HADAMARD_SIZES:
        return None
    array, places = matrix.array(), np.arange(HADAMARD_SIZES[function])
    signs = np.where(np.bitwise_count(places[:, None] & places) % 2, -1, 1)
    if not np.array_equal(array, array[:, :1] * signs) or not array[:, 0].all():
        return None
    if (array[:, 0] != 1).any():
        x = applied(b, "mul", x, Tensor.constant(array[:, 0].copy()))
    return b.copied(x.apply(function))


def _attention(b: Builder, weights: Tensor, values: Tensor) -> Tensor | None:
    """If the weights are a softmax of scores that are elementwise in a product."""
    guard = weights.operands_of("where")
    zeroes_nan = bool(guard) and guard[0].operands_of("is_nan") == guard[2:]
    zeroes_nan = zeroes_nan and guard[1].expression == Const(0, F32)
    softmax = b.note_on(guard[2] if zeroes_nan else weights)
    if not isinstance(softmax, SoftmaxOf):
        return None
    scores = softmax.scores
    while isinstance(copied := b.note_on(scores), Tensor) and copied.shape[-1] == scores.shape[-1]:
        scores = copied
    scores = scores.reshaped(weights.shape) or scores
    loads = [
        x for x in loads_in(scores.expression) if isinstance(b.notes.get(x.buffer), _ProductOf)
    ]
    note = b.note_on(Tensor(scores.shape, loads[0])) if len(loads) == 1 else None
    if not isinstance(note, _ProductOf):
        return None
    queries, keys = note.left, note.right.moved(-1, -2)
    matrix = queries.shape[-2], keys.shape[-2]
    if not (scores.shape[-2:] == weights.shape[-2:] == matrix and scores.size == weights.size):
        return None
    depth, width = keys.shape[-1], values.shape[-1]
    if isinstance(depth, Expr) or isinstance(width, Expr):
        return None

    def from_result(part: Expression) -> Expression | None:
        match part:
            case Apply("div", (x, Const(divisor))) if divisor and part.dtype is F32:
                (x,) = rewritten([x], from_result)
                return replace(part, function="mul", operands=(x, Const(1 / divisor, F32)))
        return Result(F32) if part == loads[0] else None

    scores = Tensor(scores.shape, rewritten([scores.expression], from_result)[0])
    dot = (b.allows_bfloat16 and b.isa.bfloat16) or FLOAT
    y, stores = b.results((*weights.shape[:-1], width), F32)
    tiles = b.isa.tile(dot, None), b.isa.tile(dot, width)
    queries, keys, values, scores = map(b.folded, (queries, keys, values, scores))
    b.add(Attention(stores, queries, keys, values, scores, *tiles, zeroes_nan))
    return y
