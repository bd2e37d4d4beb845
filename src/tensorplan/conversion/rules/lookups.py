"""Reading the elements at given indices. Each kind becomes a GATHER along one axis, or a slice."""

from math import prod

import numpy as np

from tensorplan.conversion.builder import Builder, Unsupported
from tensorplan.conversion.rules.elementwise import applied, as_type
from tensorplan.conversion.rules.movement import gathered, joined, sliced, taken
from tensorplan.conversion.rules.registry import Operation, rule
from tensorplan.conversion.tensors import USUAL_RANK, Tensor, in_order
from tensorplan.ir import DType, Value
from tensorplan.ops.exact import ExactScatter
from tensorplan.ops.indexing import Gather, GatherElements, GatherNd


@rule(Gather)
def gather(b: Builder, op: Operation[Gather]) -> Tensor:
    table, given = op[0], op.spec.axis
    if op.spec.batch_dims:
        raise Unsupported("it has batch axes")
    axis = (op.constant(2, "axis").item() if given is None else given) % table.rank
    indices, is_embedding = op[1], table.array is not None
    # Tokens that a caller feeds are taken not to be negative, which saves four nodes.
    if not (is_embedding and isinstance(indices.source, Value) and not indices.source.producer):
        indices = _from_the_front(b, indices, table.shape[axis])
    if is_embedding and indices.rank and len(op.shape) <= USUAL_RANK:
        stored = b.laid_out(indices, in_order(range(indices.rank)))
        result = b.emit(Gather(axis), table.array, stored)
        return b.tensor(result, op.shape, in_order(range(len(op.shape))))
    return b.reshaped(looked_up(b, table, axis, indices), op.shape)


@rule(GatherElements)
def gather_elements(b: Builder, op: Operation[GatherElements]) -> Tensor:
    table, axis = op[0], op.spec.axis % op[0].rank
    places = list(np.indices(op.shape, sparse=True))
    places[axis] = np.zeros_like(places[axis])
    firsts = Tensor.of(np.ravel_multi_index(places, table.shape).astype(np.int32))
    indices = _from_the_front(b, op[1], table.shape[axis])
    offsets = applied(b, "add", applied(b, "mul", indices, prod(table.shape[axis + 1 :])), firsts)
    return b.reshaped(looked_up(b, b.reshaped(table, (table.size,)), 0, offsets), op.shape)


@rule(GatherNd)
def gather_nd(b: Builder, op: Operation[GatherNd]) -> Tensor:
    table, indices, batch = op[0], op[1], op.spec.batch_dims
    batches = np.arange(prod(table.shape[:batch]), dtype=np.int32)
    rows = Tensor.of(batches.reshape(table.shape[:batch] + (1,) * (indices.rank - batch)))
    lengths = table.shape[batch : batch + indices.shape[-1]]
    for at, length in enumerate(lengths):
        column = sliced(b, indices, {indices.rank - 1: range(at, at + 1)})
        rows = applied(
            b, "add", applied(b, "mul", rows, length), _from_the_front(b, column, length)
        )
    count = batches.size * prod(lengths)
    matrix = b.reshaped(table, (count, table.size // count))
    return b.reshaped(looked_up(b, matrix, 0, rows), op.shape)


@rule(ExactScatter)
def scatter(b: Builder, op: Operation[ExactScatter]) -> Tensor:
    """With constant indices, each element is looked up among the old ones and the updates."""
    x, indices, updates = op[0], op.constant(1, "indices"), op[2]
    if op.spec.axis is None:
        places = list(np.moveaxis(indices, -1, 0))
    else:
        places = list(np.indices(indices.shape, sparse=True))
        places[op.spec.axis] = indices
    sources = np.arange(x.size).reshape(x.shape)
    sources[tuple(places)] = x.size + np.arange(updates.size).reshape(updates.shape)
    both = joined(b, [b.reshaped(part, (part.size,)) for part in (x, updates)], 0)
    return b.reshaped(taken(b, both, 0, sources.ravel()), x.shape)


def looked_up(b: Builder, table: Tensor, axis: int, indices: Tensor) -> Tensor:
    """The indices, none of which is negative, count as one vector."""
    vector = b.reshaped(indices, (indices.size,))
    if vector.array is None:
        return gathered(b, table, axis, vector)
    return taken(b, table, axis, vector.array)


def _from_the_front(b: Builder, indices: Tensor, length: int) -> Tensor:
    """ONNX counts a negative index from the back, and GATHER refuses one."""
    is_negative = as_type(b, applied(b, "less", indices, 0), DType.INT32)
    return applied(b, "add", indices, applied(b, "mul", is_negative, length))
