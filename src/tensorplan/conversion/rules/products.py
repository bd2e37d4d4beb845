"""Matrix products: FULLY_CONNECTED where one side is a matrix of weights, or else BATCH_MATMUL."""

from math import prod

import numpy as np

from tensorplan.conversion.builder import Builder, Unsupported
from tensorplan.conversion.rules.elementwise import applied, broadcast_roles, with_rank
from tensorplan.conversion.rules.movement import expanded
from tensorplan.conversion.rules.reductions import reduced
from tensorplan.conversion.rules.registry import Operation, rule
from tensorplan.conversion.tensors import USUAL_RANK, Tensor, compacted, in_order
from tensorplan.ir import Array, Fact
from tensorplan.ops.einsum import Einsum, Labels
from tensorplan.ops.exact import ScaledMatMul
from tensorplan.ops.matmul import MatMul


@rule(MatMul)
def matmul(b: Builder, op: Operation[MatMul]) -> Tensor:
    return b.reshaped(product(b, *_oriented(op.spec, op[0], op[1]), op.optional(2)), op.shape)


@rule(ScaledMatMul)
def scaled_matmul(b: Builder, op: Operation[ScaledMatMul]) -> Tensor:
    (left, right), bias = _oriented(op.spec.product, op[0], op[1]), op.optional(2)
    right = applied(b, "mul", right, op.spec.alpha)
    return product(b, left, right, bias and applied(b, "mul", bias, op.spec.beta))


@rule(Einsum)
def einsum(b: Builder, op: Operation[Einsum]) -> Tensor:
    """The operands are multiplied in pairs, from the left."""
    terms, wanted, dims = op.spec.parse(op.match.facts)
    if any(len(set(labels)) < len(labels) for labels in terms):
        raise Unsupported("it takes a diagonal")
    sizes = dict(zip(dims, Fact(shape=tuple(dims.values())).static_shape, strict=True))

    def arranged(x: Tensor, labels: Labels, *groups: Labels) -> Tensor:
        """With an axis for each group of labels, and summed over the other labels."""
        kept = [label for group in groups for label in group]
        gone = [label for label in labels if label not in kept]
        x = expanded(b, x, tuple(sizes[label] for label in labels))
        x = reduced(b, "sum", x, [labels.index(label) for label in gone])
        x = x.transposed([labels.index(label) for label in kept + gone])
        return b.reshaped(x, tuple(prod(sizes[label] for label in group) for group in groups))

    x, labels = op[0], terms[0]
    for at, others in enumerate(terms[1:], 1):
        needed = set(wanted).union(*terms[at + 1 :])
        batch = [label for label in labels if label in others and label in needed]
        inner = [label for label in labels if label in others and label not in needed]
        rows = [label for label in labels if label not in others and label in needed]
        columns = [label for label in others if label not in labels and label in needed]
        leading = [[label] for label in batch]
        left = arranged(x, labels, *leading, rows, inner)
        x = product(b, left, arranged(op[at], others, *leading, inner, columns))
        labels = batch + rows + columns
        x = b.reshaped(x, tuple(sizes[label] for label in labels))
    return arranged(x, labels, *([label] for label in wanted))


def _oriented(spec: MatMul, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    return (
        left.swapped() if spec.transpose_a else left,
        right.swapped() if spec.transpose_b else right,
    )


def product(b: Builder, left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left @ right + bias. A vector counts as a matrix of one row, or of one column."""
    if left.size == 0 or not left.dtype.is_float:
        raise Unsupported("its operands must be floats, and not empty")
    left = with_rank(b, left, max(left.rank, 2))
    right = b.reshaped(right, (right.size, 1)) if right.rank == 1 else right
    rank = max(left.rank, right.rank)
    left, right = with_rank(b, left, rank), with_rank(b, right, rank)
    if (weights := _matrix(right)) is not None:
        row = _row(bias, weights.shape[1]) if bias else None
        y, bias = _fully_connected(b, left, weights.T, row), bias if row is None else None
    elif (weights := _matrix(left)) is not None:
        y = _fully_connected(b, right.swapped(), weights, None).swapped()
    else:
        y = _batch_matmul(b, left, right)
    return applied(b, "add", y, bias) if bias else y


def _matrix(x: Tensor) -> Array | None:
    is_matrix = x.array is not None and set(x.shape[:-2]) <= {1}
    return x.array.reshape(x.shape[-2:]) if x.array is not None and is_matrix else None


def _row(bias: Tensor, columns: int) -> Array | None:
    if bias.array is None or set(bias.shape[:-1]) - {1}:
        return None
    return np.broadcast_to(bias.array.ravel(), columns)


def _fully_connected(b: Builder, x: Tensor, weights: Array, bias: Array | None) -> Tensor:
    """`weights` has a row for each result. If x is a flattened image, its columns are reordered."""
    x, order = x.unshuffled(x.rank - 1)
    weights = weights if order is None else weights[:, order]
    bias = np.zeros(len(weights), weights.dtype) if bias is None else bias
    layout = x.layout_ending_in(x.rank - 1)
    result = b.emit(MatMul(transpose_b=True), b.laid_out(x, layout), weights, bias)
    return b.tensor(result, (*x.shape[:-1], len(weights)), layout)


def _batch_matmul(b: Builder, left: Tensor, right: Tensor) -> Tensor:
    """A side that is stored by columns is multiplied as it is."""
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    roles = broadcast_roles(batch, [left.shape, right.shape])
    leading = compacted(in_order(range(len(batch))), roles, USUAL_RANK - 2) if batch else ()
    layout = (*leading, (len(batch),), (len(batch) + 1,))
    flips = [0 < x.stride(-2) < x.stride(-1) for x in (left, right)]
    sides = zip((left, right), flips, strict=True)
    stored = [b.laid_out(x.swapped() if is_flipped else x, layout) for x, is_flipped in sides]
    result = b.emit(MatMul(flips[0], flips[1], vectors=False), *stored)
    return b.tensor(result, (*batch, left.shape[-2], right.shape[-1]), layout)
