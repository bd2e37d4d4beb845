"""The inputs whose values decide a model's branches, so that a report can ask for them."""

from tensorplan.inference import Frame
from tensorplan.ir import DType, Fact, Node, Value
from tensorplan.ops.control import Branch
from tensorplan.ops.sources import Measure

_MAX_VALUES = 64  # behind one condition


def deciding_inputs(branch: Node, root: Frame[Fact]) -> dict[str, str]:
    """By name, each with a value that a user could type. It is empty if other data takes part."""
    condition, inputs = (
        branch.inputs[0 if isinstance(branch.spec, Branch) else 1],
        root.graph.inputs,
    )
    leaves = [value for value in _leaves(condition) if value in inputs or not value.data]
    if not all(value in inputs and root.facts[value].size == 1 for value in leaves):
        return {}
    return {
        value.alias or value.name: "true" if root.facts[value].dtype is DType.BOOL else "N"
        for value in leaves
    }


def _leaves(condition: Value | None) -> list[Value]:
    """The values without a producer that it is computed from, but not through their shapes."""
    behind = [condition] if condition else []
    for value in behind:
        if len(behind) > _MAX_VALUES:
            return []
        if value.producer and not isinstance(value.producer.spec, Measure):
            behind += [read for read in value.producer.reads() if read not in behind]
    return [value for value in behind if not value.producer]
