"""A model and its subgraphs as one flow of values between units that each have one float type."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from tensorplan.cost.counting import count
from tensorplan.errors import ShapeError
from tensorplan.formats.onnx.dialect import Onnx
from tensorplan.inference.result import infer_quietly
from tensorplan.ir import (
    ABSENT,
    NOTHING_KNOWN,
    Data,
    Dim,
    DType,
    Fact,
    Graph,
    Model,
    Node,
    Op,
    Value,
)
from tensorplan.ops.control import Branch, Loop
from tensorplan.ops.elementwise import Elementwise
from tensorplan.ops.sources import Constant, Measure
from tensorplan.ops.views import Identity
from tensorplan.quantization.halves.signatures import convertible, signature_of

_T = TypeVar("_T")


class Use(NamedTuple):
    """One of a node's inputs, or of a subgraph's outputs."""

    value: Value
    owner: Node | Graph
    position: int


@dataclass(eq=False)
class Unit:
    """A node, or one value's way across the border of a branch or a loop.

    A border counts as an Identity. That of a carried value reads the first value and the body's
    result, and gives the body's parameter and the loop's output.
    """

    node: Node
    graph: Graph
    spec: Op
    inputs: list[Value] = field(default_factory=list)  # whose elements reach the outputs
    settings: list[Value] = field(default_factory=list)  # the others, such as indices and sizes
    outputs: list[Value] = field(default_factory=list)
    reads: list[Use] = field(default_factory=list)  # float32 that may become 16 bits
    writes: list[Value] = field(default_factory=list)  # likewise
    macs: Dim = 0

    @property
    def function(self) -> str | None:
        return self.spec.function if isinstance(self.spec, Elementwise) else None

    @property
    def tensors(self) -> list[Value]:
        """Those whose type changes with the unit's."""
        return [*(use.value for use in self.reads), *self.writes]


class FloatDataflow:
    def __init__(self, model: Model, half: DType) -> None:
        assert isinstance(model.dialect, Onnx)
        self.model, self.half, self.opsets = model, half, model.dialect.opsets
        self.facts = facts_of(model)
        self.constants: dict[Value, Data] = {}
        self.homes: dict[Value, Graph] = {}
        self.units = list(self._units(model.graph))  # in running order
        self.writer = {value: unit for unit in self.units for value in unit.outputs}
        self.readers: defaultdict[Value, list[Unit]] = defaultdict(list)
        for unit in self.units:
            for value in dict.fromkeys(unit.inputs + unit.settings):
                self.readers[value].append(unit)

    def fact(self, value: Value | None) -> Fact:
        return self.facts.get(value, NOTHING_KNOWN) if value else ABSENT

    def is_float32(self, value: Value | None) -> bool:
        return self.fact(value).dtype is DType.FLOAT32

    def macs(self, node: Node, fact: Callable[[Value | None], Fact]) -> Dim:
        with suppress(ShapeError):
            return count(node.spec, [*map(fact, node.inputs)], [*map(fact, node.outputs)]).macs
        return 0

    def downstream(
        self, marks: Mapping[Value, _T], passes: Callable[[Unit, Value, Mapping[Value, _T]], bool]
    ) -> dict[Value, _T]:
        """`marks`, also on the outputs of each unit that `passes` one on from an input."""
        marks, known = dict(marks), 0
        while len(marks) > known:  # a loop's body feeds earlier units
            known = len(marks)
            for unit in self.units:
                for x in unit.inputs:
                    if x in marks and passes(unit, x, marks):
                        fresh = (y for y in unit.outputs if y not in marks and self._varies(y))
                        marks |= dict.fromkeys(fresh, marks[x])
        return marks

    def upstream(self, values: Iterable[Value], passes: Callable[[Unit], bool]) -> set[Unit]:
        """The units that give these values, and those before each unit that `passes`."""
        pending, found = list(values), set[Unit]()
        while pending:
            if (unit := self.writer.get(pending.pop())) and unit not in found:
                found.add(unit)
                pending += unit.inputs if passes(unit) else ()
        return found

    def _varies(self, value: Value) -> bool:
        """Whether it holds numbers that are not known beforehand."""
        return self.fact(value).dtype is not DType.BOOL and self.fact(value).array() is None

    def _units(self, graph: Graph) -> Iterator[Unit]:
        self.homes |= dict.fromkeys(graph.values(), graph)
        stored = set(graph.initializers).difference(graph.inputs)
        self.constants |= {v: v.data for v in graph.initializers if v in stored and v.data}
        for node in graph.nodes:
            if isinstance(node.spec, Constant) and node.spec.tensor and node.outputs[0]:
                self.constants[node.outputs[0]] = node.spec.tensor
            elif isinstance(node.spec, Branch | Loop):
                borders = self._borders(node, node.spec, graph)
                entering = [unit for unit in borders if unit.inputs[0] in node.inputs]
                yield from entering
                for body in node.bodies:
                    yield from self._units(body)
                yield from (unit for unit in borders if unit not in entering)
            else:
                yield self._unit(node, graph)

    def _unit(self, node: Node, graph: Graph) -> Unit:
        spec, given = node.spec, {at: x for at, x in enumerate(node.inputs) if x}
        unit = Unit(node, graph, spec, outputs=[y for y in node.outputs if y])
        operands = range(spec.arity or len(node.inputs))
        settings = {spec.input_of(at) for at in operands if at not in operands[spec.data]}
        data = [at for at in given if at not in settings]
        is_typed = all(
            self.fact(v).dtype is not DType.UNKNOWN for v in (*node.inputs, *node.outputs)
        )
        if is_typed and not node.bodies and (signature := signature_of(node, self.opsets)):
            floats = [at for at, x in given.items() if self.is_float32(x)]
            inputs, outputs = convertible(node, signature, floats, data, self.half)
            unit.reads = [Use(given[at], node, at) for at in inputs]
            unit.writes = [y for at in outputs if (y := node.outputs[at]) and self.is_float32(y)]
            data += inputs
        if not isinstance(spec, Measure):  # which reads no elements
            unit.inputs = [x for at, x in given.items() if at in data]
            unit.inputs += [x for body in node.bodies for x in body.captures]
            unit.settings = [x for at, x in given.items() if at not in data]
        unit.macs = self.macs(node, self.fact)
        return unit

    def _borders(self, node: Node, spec: Branch | Loop, graph: Graph) -> list[Unit]:
        carried = {result: at for at, result in spec.carried} if isinstance(spec, Loop) else {}
        units: defaultdict[tuple[str, int], Unit] = defaultdict(
            lambda: Unit(node, graph, Identity())
        )
        for body, ports in zip(node.bodies, spec.ports, strict=True):
            for parameter, at in zip(body.inputs, ports.parameters, strict=False):
                if at is not None and (given := node.inputs[at]):
                    units["input", at].reads.append(Use(given, node, at))
                    units["input", at].outputs.append(parameter)
            for position, (result, at) in enumerate(zip(body.outputs, ports.results, strict=False)):
                if position in carried or at is not None:
                    key = (
                        ("input", carried[position])
                        if position in carried
                        else ("result", position)
                    )
                    units[key].reads.append(Use(result, body, position))
                    if at is not None and (y := node.outputs[at]) and y not in units[key].outputs:
                        units[key].outputs.append(y)
        signature = signature_of(node, self.opsets)
        for unit in units.values():
            unit.inputs, unit.writes = [use.value for use in unit.reads], unit.outputs
            is_allowed = signature and signature.allows("V", self.half)
            if not (is_allowed and all(map(self.is_float32, unit.tensors))):
                unit.reads, unit.writes = [], []
        return list(units.values())


def facts_of(model: Model) -> dict[Value, Fact]:
    """Of the values in every graph that can run, with the inputs' open dims left open."""
    frames = infer_quietly(model).root.walk()
    return {value: fact for frame in frames for value, fact in frame.facts.items()}
