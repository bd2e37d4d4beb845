"""Subgraphs and sequences that need not be there when the model runs."""

import numpy as np

from tensorplan.ir import Fact, Operand
from tensorplan.ops.containers import SequenceAt, SequenceOf, SplitToSequence, items_of
from tensorplan.ops.control import Branch, Call, Control
from tensorplan.ops.movement import Split
from tensorplan.ops.views import Squeeze
from tensorplan.rewrite.rewriter import Match, Rewriter
from tensorplan.rewrite.rule import Replacement, rule


def _inlined(rewriter: Rewriter, match: Match[Control], index: int) -> Replacement:
    node = match.node
    body, ports = node.bodies[index], match.spec.ports[index]
    if body.feedback or (body.is_function and not rewriter.model.dialect.encoder.can_inline(body)):
        return None
    results = rewriter.inline(
        body, [None if i is None else node.inputs[i] for i in ports.parameters]
    )
    by_output = dict(zip(ports.results, results, strict=True))
    return [by_output.get(output) for output in range(len(node.outputs))]


@rule(Branch, minds_effects=True)
def inline_branches(rewriter: Rewriter, match: Match[Branch]) -> Replacement:
    """Replaces an If whose condition is known by the branch that it takes."""
    taken = match.spec.taken(match.facts[0])
    return None if taken is None or match.spec.by_batch_size else _inlined(rewriter, match, taken)


@rule(Call, minds_effects=True, on_request=True)
def inline_calls(rewriter: Rewriter, match: Match[Call]) -> Replacement:
    """Replaces each call by a copy of its function, so that other rules see across it."""
    return _inlined(rewriter, match, 0)


@rule(SequenceAt)
def unpack_sequences(rewriter: Rewriter, match: Match[SequenceAt]) -> Replacement:
    """Takes an item straight from what built a sequence: its tensors, or a Split."""
    position = match.facts[1].item
    if not isinstance(position, int):
        return None
    if built := rewriter.source(match.x, SequenceOf):
        return built.operands[position]
    split = rewriter.source(match.x, SplitToSequence)
    items = split and items_of(split.result)
    if not (split and items):
        return None
    axis, is_dropped = split.spec.axis, items[0].rank != split.facts[0].rank
    sizes = Fact.vector(1 if is_dropped else item.dim(axis) for item in items).array()
    if sizes is None:
        return None
    # Each item builds the same Split, and `merge-duplicates` keeps the first.
    part: Operand = rewriter.build_all(Split(axis, len(items)), [split.x, sizes], len(items))[
        position
    ]
    return rewriter.build(Squeeze(), part, np.array([axis], np.int64)) if is_dropped else part
