"""What the rewrites could still remove, if the user stated more about the inputs."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tensorplan.errors import TensorplanError
from tensorplan.heap import gc_paused
from tensorplan.inference.assumptions import Assumption, Assumptions
from tensorplan.ir import NOTHING_KNOWN, Expr, Model
from tensorplan.ops.custom import Opaque
from tensorplan.ops.sources import Constant
from tensorplan.rewrite.driver import Rewritten

_MAX_NODES_TO_NARROW = 5000  # each assumption that is tried alone rewrites the model once more


class Saving(NamedTuple):
    assumptions: Assumptions
    nodes: int


def running_ops(model: Model) -> Counter[str]:
    """Counts the ops in all subgraphs and functions, each once. Constants are left out."""
    nodes = (node for graph in model.graph.walk() for node in graph.nodes)
    return Counter(node.op for node in nodes if not isinstance(node.spec, Constant))


def saving_by_assuming(
    optimized: Model, stated: Assumptions, rewrite: Callable[..., Rewritten]
) -> Saving | None:
    """The fewest further assumptions that remove the most nodes. None if they remove none."""
    before = running_ops(optimized).total()

    def saved(further: set[Assumption]) -> int:
        assumptions = Assumptions(stated.stated | further, stated.nonempty_dims)
        try:
            with gc_paused():
                return (
                    before - running_ops(rewrite(optimized, assumptions=assumptions).model).total()
                )
        except TensorplanError:  # the model cannot run under them
            return 0

    further = set(_applicable(optimized)) - stated.stated
    if not further or (most := saved(further)) <= 0:
        return None
    for assumption in sorted(further) if before <= _MAX_NODES_TO_NARROW else ():
        if len(further) > 1 and saved(further - {assumption}) >= most:
            further.remove(assumption)
    return Saving(Assumptions(frozenset(further)), most)


def _applicable(model: Model) -> Iterator[Assumption]:
    inputs = model.graph.inputs
    dims = [dim for value in inputs for dim in (value.open_type or NOTHING_KNOWN).all_dims()]
    if any(isinstance(dim, Expr) for dim in dims):
        yield from (Assumption.NONEMPTY, Assumption.NAMED_DIMS, Assumption.SMALL_SIZES)
    has_unknown_ops = any(isinstance(node.spec, Opaque) for node in model.graph.nodes)
    if has_unknown_ops or any(value.is_resizable for value in inputs):
        yield Assumption.STORED_SHAPES
