"""What is settled before a model runs. It goes with each piece that reads it, not across a cut."""

from collections.abc import Callable, Iterable, Iterator

from tensorplan.ir import Node, Value
from tensorplan.lowering import Lowered
from tensorplan.lowering.graph import is_constant
from tensorplan.lowering.splitting.lowering import source_of


class SettledValues:
    """A graph's constants, and what the runtime computes from them when it loads the model."""

    def __init__(self, lowered: Lowered) -> None:
        inputs = lowered.inference.model.graph.inputs
        self.defaults = {value for value in inputs if value.data}  # a caller may replace them
        self.constants = {source_of(t) for t in lowered.graph.initializers if is_constant(t)}
        self.nodes = {node for _, node in lowered.folded}

    def __contains__(self, value: Value) -> bool:
        return value in self.constants or value in self.defaults

    def behind(
        self, values: Iterable[Value], seen: set[Value], stop: Callable[[Value], bool] | None = None
    ) -> Iterator[Value]:
        """The weights among `values`, and those they are made from, but for any in `seen`."""
        pending = list(values)
        while pending:
            value = pending.pop()
            if value in self and value not in seen:
                seen.add(value)
                yield value
                if value.producer and not (stop and stop(value)):
                    pending += value.producer.reads()

    def stored_bytes(self, node: Node) -> int:
        values = self.behind(node.reads(), set())
        inner = (value for body in node.bodies for g in body.walk() for value in g.values())
        return sum(value.data.stored_bytes for value in (*values, *inner) if value.data)
