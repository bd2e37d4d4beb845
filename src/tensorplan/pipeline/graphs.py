"""From a tf.data graph to the streams that run it."""

from collections.abc import Generator, Iterator, Sequence
from functools import partial
from typing import Any

from tensorplan.errors import LimitError, ModelError, UsageError, blaming, option
from tensorplan.inference import Frame, infer
from tensorplan.ir import ABSENT, Array, DType, Fact, Model, Node, Value, needed_for
from tensorplan.limits import MAX_STAGES
from tensorplan.ops import datasets
from tensorplan.ops.control import Control
from tensorplan.pipeline import streams
from tensorplan.pipeline.functions import Function
from tensorplan.pipeline.operations import can_compute
from tensorplan.pipeline.streams import Batching, Stream, Upstream
from tensorplan.pipeline.tracing import Body, constant

_AUTOTUNED_DEPTH = 2
_OPS_NAMED = 5


def run(model: Model, *, threads: int | None = None) -> Generator[Any, None, None]:
    """The elements of a tf.data graph, made without TensorFlow. `close` stops its threads.

    An element is an array or a scalar, or a tuple of them where it has several components.
    `threads` is for each map that leaves its number open: by default, one a CPU. An op that cannot
    be run raises TensorplanError at once. So does a function that fails, when its element is due.
    """
    if not isinstance(model, Model):
        raise TypeError(f"expected a model from tensorplan.load, not {type(model).__name__}")
    if threads is not None and threads < 1:
        raise ValueError(f"threads must be 1 or more, not {threads}")
    root = infer(model).root
    with blaming(model.origin):
        return _elements(Upstream(_Planner(model, root, threads).streams()))


def _elements(upstream: Upstream) -> Generator[Any, None, None]:
    with upstream.blocks() as blocks:
        for block in blocks:
            yield from zip(*block, strict=True) if block[1:] else block[0]


def _nodes_behind(value: Value, order: Sequence[Node]) -> list[Node]:
    needed = needed_for([value.producer])
    return [node for node in order if node in needed]


class _Planner:
    def __init__(self, model: Model, root: Frame[Fact], threads: int | None) -> None:
        self._model, self._root, self._threads = model, root, threads

    def streams(self) -> list[Stream]:
        """Maps in a row become one function, and write straight into a batch that follows."""
        planned: list[Stream] = []
        maps: list[Node] = []
        for node in self._stages():
            spec = node.spec
            if isinstance(spec, datasets.Map | datasets.MapAndBatch):
                maps.append(node)
            if isinstance(spec, datasets.Map):
                continue
            if maps:
                planned.append(self._mapped(maps, node))
            if not (maps and isinstance(spec, datasets.Batch)):
                planned += filter(None, [self._stream(node)])
            maps = []
        return [*planned, self._mapped(maps, None)] if maps else planned

    def _stages(self) -> list[Node]:
        graph = self._model.graph
        if not datasets.is_pipeline(graph):
            raise UsageError(
                "this is no input pipeline: its one output must be a dataset, as in the graph from "
                "dataset._as_serialized_graph()"
            )
        if inputs := [value.name for value in graph.inputs if not value.data]:
            raise UsageError(
                f"it needs input '{inputs[0]}'; `optimize` with {option('values')} writes one in"
            )
        nodes = _nodes_behind(graph.outputs[0], graph.nodes)
        if refused := {node.op: node for node in self._refused(nodes, self._root)}:
            named = ", ".join(map(str, [*refused.values()][:_OPS_NAMED]))
            raise UsageError(f"only TensorFlow can run {named}")
        stages = [node for node in nodes if isinstance(node.spec, datasets.Stage)]
        if len(stages) > MAX_STAGES:
            raise LimitError(f"it is past the limit of {MAX_STAGES} stages")
        if any(isinstance(s.spec, datasets.Source) != (s is stages[0]) for s in stages):
            raise ModelError("its stages do not form one chain from a source")
        return stages

    def _refused(self, nodes: Sequence[Node], frame: Frame[Fact]) -> Iterator[Node]:
        for node in nodes:
            spec = node.spec
            inputs, outputs = (
                [frame.facts[value] if value else ABSENT for value in values]
                for values in (node.inputs, node.outputs)
            )
            if isinstance(spec, datasets.Stage):
                is_inner = frame.caller is not None
                can_run = not (is_inner or isinstance(spec, datasets.OtherStage | datasets.Shuffle))
            else:
                can_run = can_compute(spec, spec.operands(inputs), outputs)
            if not can_run:
                yield node
            elif visit := frame.visits.get(node):
                for body in visit.active_bodies():
                    yield from self._refused(body.graph.nodes, body)

    def _stream(self, node: Node) -> Stream | None:
        """None for a stage that changes nothing."""
        match node.spec:
            case datasets.Count():
                start, stop, step = (self._number(node, operand) for operand in range(3))
                dtype = node.spec.element(())[0].dtype
                return partial(streams.counted, numbers=range(start, stop, step), dtype=dtype)
            case datasets.Slices():
                return partial(streams.sliced, tensors=list(map(self._array, node.inputs)))
            case datasets.Single():
                return partial(streams.sliced, tensors=[self._array(v)[None] for v in node.inputs])
            case datasets.Filter():
                return partial(streams.filtered, predicate=self._predicate(node))
            case datasets.Batch():
                return partial(streams.batched, batching=self._batching(node))
            case datasets.Cache():
                return partial(streams.cached, passes=[])
            case datasets.Repeat():
                return partial(streams.repeated, times=self._number(node, 1))
            case datasets.Prefetch() if depth := self._number(node, 1):
                return partial(streams.prefetched, depth=depth if depth > 0 else _AUTOTUNED_DEPTH)
            case datasets.Take() if (count := self._number(node, 1)) >= 0:
                return partial(streams.taken, left=count)
            case datasets.Skip():
                count = self._number(node, 1)
                stream = streams.taken if count < 0 else streams.skipped
                return partial(stream, left=max(count, 0))
        return None

    def _mapped(self, maps: Sequence[Node], after: Node | None) -> Stream:
        """A function without state may take more threads than its stage asks for."""
        calls = (self._number(n, 1 if isinstance(n.spec, datasets.Map) else 3, -1) for n in maps)
        threads = asked if (asked := max(calls)) > 0 else self._threads
        if any(isinstance(n.spec, datasets.Map) and n.spec.is_synchronous for n in maps):
            threads = 0
        is_batched = after is not None and isinstance(after.spec, datasets.Batch)
        return partial(
            streams.mapped,
            function=Function(list(map(self._body, maps))),
            threads=threads,
            batching=self._batching(after) if after and is_batched else None,
        )

    def _predicate(self, node: Node) -> Function:
        (body,) = self._root.visits[node].bodies
        results = [body.facts[value] for value in body.graph.outputs]
        if [(fact.dtype, fact.rank or 0) for fact in results] != [(DType.BOOL, 0)]:
            raise ModelError(f"{node}: its predicate must give one boolean")
        return Function([self._body(node)])

    def _body(self, node: Node) -> Body:
        assert isinstance(node.spec, Control)
        captured = [node.inputs[i] for i in node.spec.ports[0].parameters if i is not None]
        return Body(node, list(map(self._array, captured)))

    def _batching(self, node: Node) -> Batching:
        return Batching(node, self._number(node, 1), bool(self._number(node, 2, 0)))

    def _number(self, node: Node, operand: int, default: int | None = None) -> int:
        index = node.spec.input_of(operand)
        if index is not None and index < len(node.inputs):
            array = self._array(node.inputs[index])
            if array.size == 1 and array.dtype.kind in "biu":
                return int(array.item())
        elif default is not None:
            return default
        raise ModelError(f"{node}: input {index} must be one integer")

    def _array(self, value: Value | None) -> Array:
        assert value is not None
        graph = self._model.graph
        return constant(value, graph, [] if value.data else _nodes_behind(value, graph.nodes))
