"""A model that measures its own tensors, also inside branches and loops.

Each graph gives one vector of readings. A branch passes its vector out, with zeros for those of
the other branch, and a loop carries the largest readings so far.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from tensorplan.ir import Array, Cloner, DType, Fact, Graph, Model, Node, Operand, Value
from tensorplan.ops.control import Branch, Loop
from tensorplan.ops.reduce import Reduce
from tensorplan.quantization.halves.dataflow import FloatDataflow
from tensorplan.quantization.halves.drafts import Drafts
from tensorplan.quantization.halves.sums import has_open_terms, summed_axes
from tensorplan.rewrite.naming import make_names_unique

_MOST_AXES = 8


class Seen(NamedTuple):
    """A tensor on the samples. Its range always includes 0."""

    low: float = 0
    high: float = 0
    size: float = 0

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)


@dataclass(frozen=True)
class Ranges:
    tensors: dict[Value, Seen]  # of float32, without constants
    shapes: dict[Value, tuple[int, ...]]  # of what products read and give
    weights_sum: dict[tuple[Value, int], float]  # the largest L1 norm along an open summed axis
    runs: dict[Graph, float]  # for one sample, on average


class _Reading(NamedTuple):
    kind: Literal["high", "depth", "size", "dim", "l1", "runs"]
    subject: Value | Graph
    axis: int = 0


class RangeProbe:
    """`model` takes the original's inputs, and has one output, which `ranges` reads."""

    def __init__(self, flow: FloatDataflow) -> None:
        self._flow, self._cloner = flow, Cloner()
        self.model: Model = self._cloner.model(flow.model)
        self._drafts = Drafts(flow.model.dialect)
        products = [unit for unit in flow.units if unit.macs]
        self._shaped = {x for unit in products for x in unit.inputs + unit.settings + unit.outputs}
        self._axes: defaultdict[Value, set[int]] = defaultdict(set)
        for unit in products:
            for x, axis in summed_axes(flow, unit) if has_open_terms(flow, unit) else ():
                if flow.fact(x).rank:
                    self._axes[x].add(axis)
        self._flat, self._no_axes = self._stored([-1]), self._stored([-1] * _MOST_AXES)
        self._first_axes = self._stored(range(_MOST_AXES))
        vector, self._readings = self._measured(flow.model.graph)
        self.model.graph.outputs = [vector]
        make_names_unique(self.model)

    def ranges(self, vectors: Iterable[Array]) -> Ranges:
        """From the output on each sample. A tensor that was NaN on all of them has no limits."""
        rows = np.stack(list(vectors))
        largest = np.nan_to_num(np.fmax.reduce(rows), nan=np.inf, posinf=np.inf, neginf=0)
        ranges = Ranges({}, {}, {}, {})
        for at, (kind, subject, axis) in enumerate(self._readings):
            if isinstance(subject, Graph):
                ranges.runs[subject] = float(rows[:, at].mean())
            elif kind == "high":
                high, depth, size = np.maximum(largest[at : at + 3], 0).tolist()
                ranges.tensors[subject] = Seen(-depth, high, size)
            elif kind == "dim" and not axis:
                dims = largest[at : at + _MOST_AXES]
                ranges.shapes[subject] = tuple(int(dim) for dim in dims if dim >= 0)
            elif kind == "l1":
                ranges.weights_sum[subject, axis] = float(largest[at])
        return ranges

    def _stored(self, numbers: Iterable[int]) -> Value:
        value = self._drafts.value(np.array([*numbers], np.int64))
        self._drafts.move_into(self.model.graph)
        assert value
        return value

    def _measured(self, graph: Graph) -> tuple[Value, list[_Reading]]:
        """Adds nodes to the graph's copy. Gives their vector, and what its elements are."""
        drafts, twin = self._drafts, self._cloner.graphs[graph]
        twin.nodes, readings = [], [_Reading("runs", graph)]
        vector = drafts.op("Identity", np.ones(1, np.float32))
        for node in (None, *graph.nodes):
            parts: list[Value] = []
            if node:
                drafts.move_into(twin)
                if isinstance(node.spec, Branch | Loop):
                    parts.append(self._from_bodies(node, node.spec, readings))
                drafts.move_into(twin)
                twin.nodes.append(self._cloner.nodes[node])
            for value in filter(None, node.outputs if node else graph.inputs):
                parts += self._of_value(value, readings)
            if parts:
                # ONNX Runtime runs a node's latest input first. The Identity makes that the earlier
                # readings, so that no tensor has to be kept until the end.
                vector = drafts.op("Concat", drafts.op("Identity", vector), *parts, axis=0)
        drafts.move_into(twin)
        vector.declared = Fact(DType.FLOAT32, (len(readings),))
        return vector, readings

    def _of_value(self, value: Value, readings: list[_Reading]) -> list[Value]:
        drafts, x, parts = self._drafts, self._cloner.values[value], list[Value]()
        if value in self._flow.constants:
            return []
        if self._flow.is_float32(value):
            flat = drafts.op("Reshape", x, self._flat)
            parts += [drafts.op("ReduceMax", flat), drafts.op("Neg", drafts.op("ReduceMin", flat))]
            parts.append(drafts.cast(drafts.op("Shape", flat), DType.FLOAT32))
            readings += [_Reading("high", value), _Reading("depth", value), _Reading("size", value)]
            drafts.facts[x] = self._flow.fact(value)
            for axis in sorted(self._axes[value]):
                norms = drafts.build(Reduce("l1"), x, np.array([axis], np.int64))
                parts.append(drafts.op("ReduceMax", drafts.op("Reshape", norms, self._flat)))
                readings.append(_Reading("l1", value, axis))
        if value in self._shaped and self._flow.fact(value).dtype.bits:
            padded = drafts.op("Concat", drafts.op("Shape", x), self._no_axes, axis=0)
            parts.append(drafts.cast(drafts.op("Gather", padded, self._first_axes), DType.FLOAT32))
            readings += [_Reading("dim", value, axis) for axis in range(_MOST_AXES)]
        return parts

    def _from_bodies(self, node: Node, spec: Branch | Loop, readings: list[_Reading]) -> Value:
        """Gives the node's copy one more output."""
        drafts, twin = self._drafts, self._cloner.nodes[node]
        if isinstance(spec, Loop) and spec.over_sequences:
            return drafts.op("Identity", np.zeros(0, np.float32))
        measured = [self._measured(body) for body in node.bodies]
        inner = [reading for _, each in measured for reading in each]
        readings += inner
        fact = Fact(DType.FLOAT32, (len(inner),))
        unread = np.array([-(reading.kind == "dim") for reading in inner], np.float32)
        if isinstance(spec, Loop):
            so_far, vector = drafts.new_value("so_far", fact), measured[0][0]
            is_count = np.array([reading.kind == "runs" for reading in inner])
            merged = drafts.op(
                "Where",
                is_count,
                drafts.op("Add", so_far, vector),
                drafts.op("Max", so_far, vector),
            )
            so_far.declared = merged.declared = fact
            (body,), position = twin.bodies, len(spec.carried)
            before = 2 if node.op == "Loop" else 0
            drafts.move_into(body)
            body.inputs.insert(before + position, so_far)
            body.outputs.insert(before // 2 + position, merged)
            _insert(twin.inputs, before + position, drafts.value(unread))
        else:
            start, position = 0, len(twin.bodies[0].outputs)
            for body, (vector, own) in zip(twin.bodies, measured, strict=True):
                pieces: list[Operand] = [unread[:start], vector, unread[start + len(own) :]]
                body.outputs.append(drafts.op("Concat", *pieces, axis=0))
                body.outputs[-1].declared, start = fact, start + len(own)
                drafts.move_into(body)
        _insert(twin.outputs, position, result := drafts.new_value("readings", fact))
        return result


def _insert(values: list[Value | None], position: int, value: Value | None) -> None:
    values += [None] * (position - len(values))
    values.insert(position, value)
