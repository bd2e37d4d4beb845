"""The arena of a model whose runtime is not known: its activations, and nothing else.

It is planned on the lowered graph, so constants are folded and a QDQ group is one op on integers.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise

from tensorplan.analyses.effects import Effects
from tensorplan.arena.dataflow import Dataflow, aligned
from tensorplan.arena.footprint import Footprint
from tensorplan.arena.layout import placed_in_order
from tensorplan.arena.ordering import lowest_peak_order
from tensorplan.arena.sizing import ArenaPlan, ChipBudget, Resized
from tensorplan.cost.memory import BufferSizes, aliases_of
from tensorplan.errors import ShapeError, UsageError, blaming, holding_warnings, option
from tensorplan.formats.footprint import bytes_on_disk
from tensorplan.inference import Pins, infer
from tensorplan.ir import UNKNOWN, Cloner, Dim, Effect, Fact, Model, Node, Value
from tensorplan.lowering import Kernel, Lowered, lower
from tensorplan.lowering.graph import kernels_of, outermost
from tensorplan.lowering.storage import built_in_rules
from tensorplan.ops.elementwise import Elementwise

_MAX_DIMS_NAMED = 6


@dataclass(frozen=True, eq=False)
class PortableSizer:
    model: Model
    pins: Pins

    @cached_property
    def _lowered(self) -> Lowered:
        return lower(infer(self.model, self.pins), built_in_rules("generic"))

    @cached_property
    def _flow(self) -> Dataflow:
        lowered = self._lowered
        with blaming(self.model.origin):
            return _dataflow_of(lowered)

    @cached_property
    def footprint(self) -> Footprint:
        return self._footprint_of(self._flow)

    def _footprint_of(self, flow: Dataflow) -> Footprint:
        return Footprint(flow.nodes, placed_in_order(flow), bytes_on_disk(self.model))

    @property
    def input_shapes(self) -> dict[Value, tuple[int, ...]]:
        facts = self._lowered.inference.root.facts
        fed = (value for value in self.model.graph.inputs if not value.data)
        return {value: facts[value].static_shape for value in fed if facts[value].is_static}

    def plan(self, limits: ChipBudget) -> ArenaPlan:
        flow, is_optimal = lowest_peak_order(self._flow)
        better = self.footprint if flow is self._flow else self._footprint_of(flow)
        if better.arena_bytes >= self.footprint.arena_bytes:
            write = partial(self.model.dialect.write, self.model)
            return ArenaPlan(
                self.model, self.footprint, write, False, is_optimal and flow is self._flow
            )
        has_calls = any(frame.caller for k in kernels_of(self._lowered.graph) for frame in k.frames)
        note = "the order inside functions is given, but is not written to a file"
        notes = [note] if has_calls else []
        model = _in_order(self.model, flow.nodes)
        return ArenaPlan(
            model, better, partial(model.dialect.write, model), True, is_optimal, (), notes
        )

    def with_other_kernels(self, model: Model) -> dict[str, Footprint]:
        return {}

    def resized(self, shapes: dict[Value, tuple[int, ...]]) -> Resized | None:
        cloner = Cloner()
        model, shapes = cloner.model(self.model), self.input_shapes | shapes
        for value, shape in shapes.items():
            cloner.values[value].declared = Fact(
                self._lowered.inference.root.facts[value].dtype, shape
            )
        sizer = PortableSizer(
            model, replace(self.pins, shapes={}, dims={}, ignore_stored_shapes=True)
        )
        try:
            with holding_warnings():
                _ = sizer._flow
        except (ShapeError, UsageError):
            return None
        return Resized(sizer, needs_export=False)


def _dataflow_of(lowered: Lowered) -> Dataflow:
    graph, kernels = lowered.graph, kernels_of(lowered.graph)
    if graph.feedback:
        raise UsageError(
            "its loops are made of Switch and Merge nodes, which have no fixed order to plan; "
            "export it with TensorFlow 2's control flow"
        )
    aliases, inside = aliases_of(graph), BufferSizes(lowered).inside
    sizes = {value: _size(lowered, value) for value in graph.inputs}
    views: dict[Value, Value] = {}
    overwritable: dict[Node, list[Value]] = {}
    for kernel in kernels:
        for value in kernel.results:
            source = aliases.get(value)
            if source is None or (source in sizes and not kernel.spec.is_view):
                sizes[value] = _size(lowered, value)
            elif source in sizes:  # otherwise it is a weight, or a view of one
                sizes[value], views[value] = sizes[source], source
        reads = [tensor for tensor in kernel.arguments if tensor in sizes]
        if isinstance(kernel.spec, Elementwise) and len(reads) <= 2 and kernel.y in sizes:
            overwritable[kernel] = [x for x in reads if _layout(x.fact) == _layout(kernel.y.fact)]
    scratch: dict[Node, int] = {
        kernel: _bytes(lowered, inside(kernel), f"the body of '{kernel.label}'")
        for kernel in kernels
        if kernel.bodies
    }
    waits = list(pairwise(_ordered(lowered, kernels)))
    return Dataflow(
        kernels, graph.inputs, graph.outputs, sizes, scratch, waits, views, overwritable
    )


def _layout(fact: Fact) -> object:
    return fact.shape, fact.dtype.bits


def _ordered(lowered: Lowered, kernels: Iterable[Kernel]) -> list[Kernel]:
    """The kernels that keep their order: those with effects, or with control edges."""
    nodes = [node for graph in lowered.inference.model.graphs() for node in graph.nodes]
    tied = {end for node in nodes for earlier in node.after for end in (earlier, node)}
    effects = Effects()
    return [
        kernel
        for kernel in kernels
        if effects.of_node(kernel) is not Effect.NONE or not tied.isdisjoint(kernel.origins)
    ]


def _size(lowered: Lowered, value: Value) -> int:
    fact = value.declared or Fact()
    return _bytes(lowered, fact.nbytes, f"tensor '{value.name}', which is {fact},")


def _bytes(lowered: Lowered, size: Dim, subject: str) -> int:
    if isinstance(size, int):
        return aligned(size)
    symbols = lowered.inference.symbols_in([size])[:_MAX_DIMS_NAMED]
    if size is UNKNOWN or not symbols:
        raise UsageError(f"an arena needs every size, and that of {subject} is unknown")
    wanted = option("dims", **{symbol.name: "N" for symbol in symbols})
    raise UsageError(f"an arena needs every size, and that of {subject} is open; add {wanted}")


def _in_order(model: Model, kernels: Iterable[Node]) -> Model:
    """A copy whose nodes run as the kernels do. The others run just before they are needed."""
    own, order = set(model.graph.nodes), dict[Node, None]()
    sites = (site for kernel in kernels if isinstance(kernel, Kernel) for site in kernel.sites)
    pending = [*map(outermost, sites), *model.graph.nodes][::-1]
    while pending:
        node = pending[-1]
        needed = (*node.after, *(value.producer for value in node.reads()))
        if missing := [n for n in needed if n and n in own and n not in order]:
            pending += missing
        else:
            order[pending.pop()] = None
    cloner = Cloner()
    copy = cloner.model(model)
    copy.graph.nodes = [cloner.nodes[node] for node in order]
    return copy
