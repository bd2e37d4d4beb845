"""Pieces of a model that run one after another."""

from collections.abc import Sequence
from time import perf_counter_ns

from tensorplan.analyses.liveness import last_uses
from tensorplan.engines.base import Executable, Tensors
from tensorplan.ir import Graph


class Chain:
    """Hands each engine's arrays to the next as they are, and drops them after their last use."""

    def __init__(self, pieces: Sequence[tuple[Graph, Executable]], outputs: list[str]) -> None:
        self.piece_ns = [0] * len(pieces)  # of the last run
        self._outputs = outputs
        self._steps: list[tuple[Executable, list[str], list[str]]] = [
            (run, [value.name for value in graph.inputs], []) for graph, run in pieces
        ]
        touched = ([value.name for value in (*g.inputs, *g.outputs)] for g, _ in pieces)
        for name, position in last_uses([*touched, outputs]).items():
            if position < len(pieces):
                self._steps[position][2].append(name)

    def __call__(self, inputs: Tensors) -> Tensors:
        tensors = dict(inputs)
        for index, (run, reads, spent) in enumerate(self._steps):
            feeds = {name: tensors[name] for name in reads if name in tensors}
            start_ns = perf_counter_ns()
            tensors.update(run(feeds))
            self.piece_ns[index] = perf_counter_ns() - start_ns
            for name in spent:
                tensors.pop(name, None)
        return {name: tensors[name] for name in self._outputs}
