"""Saying where a mismatch begins, for the commands that check what they run or write."""

from collections.abc import Sequence
from contextlib import ExitStack

from tensorplan.engines.base import Tensors
from tensorplan.engines.config import EngineConfig
from tensorplan.errors import TensorplanError, holding_warnings
from tensorplan.formats.scratch import written
from tensorplan.ir import Model
from tensorplan.ops.datasets import is_pipeline
from tensorplan.plans.plan import StoredPlan

_OWN_RUNTIME = EngineConfig()


def where_they_part(
    original: Model,
    other: Model | StoredPlan,
    samples: Sequence[Tensors],
    config: EngineConfig = _OWN_RUNTIME,
) -> str | None:
    """A sentence on the first node of `other` that diverges, if one can be found."""
    from tensorplan.comparison.diagnosis import compared  # which only a mismatch needs
    from tensorplan.comparison.subjects import ComparedPlan

    if is_pipeline(original.graph):
        return None
    with ExitStack() as stack, holding_warnings():

        def as_plan(model: Model) -> StoredPlan:
            return StoredPlan.of_model(model, stack.enter_context(written(model)))

        try:
            plan = as_plan(other) if isinstance(other, Model) else other
            reference = ComparedPlan(original.origin, as_plan(original), _OWN_RUNTIME)
            diagnosis = compared(reference, ComparedPlan("", plan, config), samples)
        except TensorplanError:  # the mismatch itself is still worth reporting
            return None
        if divergences := diagnosis.divergences():
            return f"They first part at {divergences[0]}."
        noisiest = next((layer for layer in diagnosis.layers().values() if layer.share), None)
        if noisiest is None:
            return None
        return f"No node is wrong; '{noisiest.node}' ({noisiest.op}) adds the most rounding."
