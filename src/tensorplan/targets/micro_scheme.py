"""The integer scheme of a microcontroller, whose RAM decides where 16 bits cost the most."""

from tensorplan.analyses.liveness import lifetimes, live_bytes
from tensorplan.ir import Graph, Model, Node, Value
from tensorplan.quantization.integers.scheme import INT16, IntegerScheme
from tensorplan.quantization.integers.tflite_encoder import declared_facts
from tensorplan.quantization.statistics import Observer
from tensorplan.targets.micro_kernels import MicroKernels

_WIDE_BYTES = 2


class MicroScheme(IntegerScheme):
    """`room_bytes` is the RAM for activations, if there is a budget."""

    def __init__(
        self, model: Model, kernels: MicroKernels, observe: Observer, room_bytes: float | None
    ) -> None:
        super().__init__(model, kernels, observe)
        self._crowded = set() if room_bytes is None else crowded(self.model.graph, room_bytes)
        self._surcharge = sum(IntegerScheme.cost(self, layer, INT16) for layer in self.layers)

    def cost(self, layer: Node, precision: str) -> float:
        """A wide layer that may break the budget costs more than all the others together."""
        is_wide = precision == INT16 == self.widest_of(layer)
        is_crowded = not self._crowded.isdisjoint([*layer.inputs, *layer.outputs])
        return super().cost(layer, precision) + (self._surcharge if is_wide and is_crowded else 0)


def crowded(graph: Graph, room_bytes: float) -> set[Value]:
    """The tensors that are alive at a step which 16 bits would take past the room."""
    facts, steps = declared_facts(graph), range(len(graph.nodes))
    buffers = lifetimes(graph.nodes, graph.inputs, graph.outputs, {})
    sizes = live_bytes(buffers, lambda value: facts[value].size * _WIDE_BYTES, steps)
    is_over = [isinstance(size, int) and size > room_bytes for size in sizes]
    return {value for value, first, last in buffers if any(is_over[first : last + 1])}
