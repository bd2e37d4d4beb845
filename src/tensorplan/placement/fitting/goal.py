"""What a fitting rule knows: which nodes the delegate refuses, and what it would take."""

from collections.abc import Iterable

from tensorplan.editing import MatchFailure
from tensorplan.inference import Inference
from tensorplan.ir import Interval, Node, Operand, Value
from tensorplan.ir.intervals import ANY
from tensorplan.placement.delegate import Delegate
from tensorplan.placement.support import Support
from tensorplan.rewrite import Rewriter


class FitGoal:
    """Rules work on a copy of the model, so its values are known here by their names."""

    def __init__(self, delegate: Delegate, loaded: Inference, refused: Iterable[Node]) -> None:
        self._delegate, self._loaded = delegate, loaded
        self._refused = {value.name for node in refused for value in node.outputs if value}
        self._values = {value.name: value for value in loaded.model.graph.values()}

    def is_refused(self, rewriter: Rewriter, node: Node) -> bool:
        """Only nodes of the main graph with one output count."""
        if len(node.outputs) != 1 or rewriter.inputs() is not rewriter.model.graph.inputs:
            return False
        is_named = bool(node.outputs[0] and node.outputs[0].name in self._refused)
        return is_named and not node.bodies and not self._takes(rewriter, node)

    def taken(self, rewriter: Rewriter, drafted: Value) -> Value:
        """Ends the attempt unless the table takes the node that gives `drafted`."""
        if not (drafted.producer and self._takes(rewriter, drafted.producer)):
            raise MatchFailure
        return drafted

    def range_of(self, operand: Operand) -> Interval:
        """Bounds on a tensor's elements, whatever the model is fed."""
        value = self._values.get(operand.name) if isinstance(operand, Value) else None
        return self._loaded.ranges.facts.get(value, ANY) if value else ANY

    def _takes(self, rewriter: Rewriter, node: Node) -> bool:
        support = Support(
            self._delegate, rewriter.dialect, lambda v: rewriter.constant(v) is not None
        )
        return support.own_refusal(node, rewriter.facts) is None
