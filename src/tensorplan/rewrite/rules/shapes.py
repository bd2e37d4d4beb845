"""Shape arithmetic while dims stay open. Inference knows each element as a formula."""

from collections.abc import Iterator

import numpy as np

from tensorplan.ir import UNKNOWN, Dim, DType, Expr, Fact, Op, Operand, Shape, Value
from tensorplan.ir.dims import at_least
from tensorplan.ops.indexing import Gather
from tensorplan.ops.movement import Expand
from tensorplan.ops.shapes import axes_of
from tensorplan.ops.slicing import Slice
from tensorplan.ops.sources import ShapeOf
from tensorplan.ops.views import Identity, Reshape
from tensorplan.rewrite.rewriter import Match, Rewriter
from tensorplan.rewrite.rule import Replacement, rule
from tensorplan.rewrite.rules.views import reshaped

_MAX_ANCESTORS = 16
_MAX_INPUTS = 8  # that are searched for a run of dims


def _formulas(match: Match[Op]) -> Shape | None:
    """The elements of a node's one output, if each is a number or a formula."""
    fact = match.result
    if fact.value is None or len(match.node.outputs) != 1 or not fact.dtype.bits:
        return None
    elements = fact.elements if Expr in map(type, fact.value) else None
    return elements if elements and UNKNOWN not in elements else None


@rule(Op, needs_elements=True)
def share_shapes(rewriter: Rewriter, match: Match[Op]) -> Replacement:
    """Computes a size or a target shape once, however many ways the graph has of finding it."""
    twin = _formulas(match) and rewriter.twin(match.result)
    return twin.outputs if twin else None


@rule(Op, needs_elements=True)
def shorten_shapes(rewriter: Rewriter, match: Match[Op]) -> Replacement:
    """Reads dims straight from a tensor's shape, in place of a chain that picks them out."""
    dims, dtype = _formulas(match), match.result.dtype
    if not dims or match.result.rank != 1 or dtype not in (DType.INT32, DType.INT64):
        return None
    is_direct = isinstance(match.spec, ShapeOf)
    if isinstance(match.spec, Identity) or (is_direct and match.x in rewriter.inputs()):
        return None  # an Identity is what `share-shapes` leaves where an output needs a node
    measures = [] if is_direct else list(_measures(rewriter, match))
    for tensor in (*rewriter.inputs()[:_MAX_INPUTS], *(measure.x for measure in measures)):
        shape = rewriter.fact(tensor).shape or ()
        for start in range(len(shape) - len(dims) + 1):
            end = start + len(dims)
            spec = ShapeOf(dtype, start, None if end == len(shape) else end)
            if shape[start:end] == dims and (found := rewriter.attempt(spec, tensor)):
                return found
    for measure in () if isinstance(match.spec, Gather | Slice) else measures:
        whole = measure.result.elements or ()
        if measure.result.dtype is dtype and {*dims} <= {*whole}:
            indices = np.array([whole.index(dim) for dim in dims], dtype.numpy)
            return rewriter.build(Gather(), measure.output, indices)
    return None


def _measures(rewriter: Rewriter, match: Match[Op]) -> Iterator[Match[ShapeOf]]:
    """The nearby nodes that read the shapes from which `match` is computed."""
    values = [value for value in match.node.inputs if value]
    for count, value in enumerate(values):
        if count == _MAX_ANCESTORS:
            return
        if measure := rewriter.source(value, ShapeOf):
            yield measure
        elif value.producer and rewriter.fact(value).value is not None:
            values += filter(None, value.producer.inputs)


@rule(Reshape, Expand)
def constant_targets(rewriter: Rewriter, match: Match[Reshape | Expand]) -> Replacement:
    """Gives Reshape a constant target with 0 and -1 for open dims, and Expand one with 1."""
    x, target = match.facts
    if target.ints is not None or match.result.shape is None:
        return None
    if isinstance(match.spec, Reshape):
        return reshaped(rewriter, match.x, match.result.shape)
    if x.shape is None or not match.result.is_known:
        return None
    shape = match.result.shape
    pairs = zip((1,) * (len(shape) - len(x.shape)) + x.shape, shape, strict=True)
    sizes = Fact.vector([1 if old == new else new for old, new in pairs], target.dtype).array()
    return None if sizes is None else rewriter.build(Expand(), match.x, sizes)


@rule(Slice)
def constant_bounds(rewriter: Rewriter, match: Match[Slice]) -> Replacement:
    """Counts a slice's bounds back from the end of an open dim, which makes them constants."""
    x, starts, ends, axes, steps = match.facts
    if x.shape is None or (axes.present and axes.ints is None) or starts.elements is None:
        return None
    if steps.present and (steps.ints is None or min(steps.ints, default=1) < 1):
        return None
    listed = axes_of(axes.ints or range(len(starts.elements)), len(x.shape))
    lengths = [x.shape[axis] for axis in listed]
    for operand, bounds in zip(match.operands[1:3], (starts, ends), strict=True):
        if isinstance(operand, Value) and (fixed := _from_end(bounds, lengths)) is not None:
            return rewriter.rewired(match, operand, fixed)
    return None


def _from_end(bounds: Fact, lengths: list[Dim]) -> Operand:
    if bounds.ints is not None or bounds.elements is None:
        return None
    fixed = []
    for bound, length in zip(bounds.elements, lengths, strict=True):
        gap = bound - length
        if isinstance(bound, int):
            fixed.append(bound)
        elif isinstance(gap, int) and gap >= 0:
            fixed.append(int(bounds.dtype.range.hi))
        elif isinstance(gap, int) and at_least(bound, 0):
            fixed.append(gap)
        else:
            return None
    return np.array(fixed, bounds.dtype.numpy)
