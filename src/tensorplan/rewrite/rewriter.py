"""What a rule sees of the graph, and how it drafts new nodes. Nothing here changes the graph."""

from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from math import prod
from typing import Any, Generic, TypeVar

from tensorplan.editing import NodeBuilder
from tensorplan.editing.editor import subgraphs
from tensorplan.inference.evaluation import apply
from tensorplan.ir import (
    ABSENT,
    LEFT_OUT,
    NOTHING_KNOWN,
    Array,
    Cloner,
    Data,
    Effect,
    Fact,
    Facts,
    Graph,
    MissingDataError,
    NativeOp,
    Node,
    Op,
    Operand,
    Value,
)
from tensorplan.ops.elementwise import Elementwise
from tensorplan.ops.movement import Expand
from tensorplan.ops.slicing import Slicing
from tensorplan.ops.sources import Constant, Fill
from tensorplan.rewrite.workspace import Workspace, holder, holders, stored_bytes

S = TypeVar("S", bound=Op, covariant=True)
F = TypeVar("F", bound=Op)

_FREE_VIEWS = (Expand, Fill, Slicing)
_MAX_VIEWED_ELEMENTS = 1 << 24
_MAX_GROWTH_BYTES = 1 << 16  # from one rewrite, even where others have saved more


class Match(Generic[S]):
    """A node in its family's terms, wherever its format keeps the operands."""

    __slots__ = ("_facts", "_known", "_operands", "node", "output", "result", "spec")

    def __init__(self, node: Node, spec: S, facts: dict[Value, Fact]) -> None:
        self.node, self.spec, self._known = node, spec, facts
        self.output = node.outputs[0] if node.outputs else None
        self.result = self._fact(self.output)
        self._operands: list[Operand] | None = None
        self._facts: Facts | None = None

    @property
    def operands(self) -> list[Operand]:
        """A setting that the node keeps in an attribute is an array."""
        if self._operands is None:
            self._operands = _operands_of(self.node, self.spec)
        return self._operands

    @property
    def facts(self) -> Facts:
        """What is known about each operand."""
        if self._facts is None:
            self._facts = self.spec.operands([self._fact(value) for value in self.node.inputs])
        return self._facts

    @property
    def results(self) -> Facts:
        return [self._fact(value) for value in self.node.outputs]

    @property
    def x(self) -> Operand:
        return self.operands[0]

    def _fact(self, value: Value | None) -> Fact:
        return self._known.get(value, NOTHING_KNOWN) if value else ABSENT


def _operands_of(node: Node, spec: Op) -> list[Operand]:
    operands: list[Operand] = [*node.inputs]
    if spec.wiring is not None:
        by_index = dict(enumerate(node.inputs))
        operands = [
            by_index.get(source) if isinstance(source, int) else source and source.array()
            for source in spec.wiring
        ]
    return operands if spec.arity is None else (operands + [None] * spec.arity)[: spec.arity]


class Rewriter(NodeBuilder):
    """The rules' attempts at one node. Drafts reach the graph only if the driver accepts them."""

    def __init__(self, workspace: Workspace, node: Node, spare_bytes: int) -> None:
        self._workspace, self._node, self._spare_bytes = workspace, node, spare_bytes
        self.model = workspace.model
        self.added_bytes = 0
        self._absorbed: list[Node] = []
        super().__init__(workspace.model.dialect, workspace.facts, workspace.encoder)

    def discard_drafts(self) -> None:
        """Forgets an attempt that came to nothing."""
        if self.nodes or self._absorbed:
            self.nodes, self.constants, self._absorbed, self.added_bytes = [], [], [], 0

    def value_name(self, role: str) -> str:
        stem = next((value.name for value in self._node.outputs if value), self._node.name)
        return f"{stem}_{role}"

    def new_constant(self, data: Data, like: Value | None = None) -> Value:
        value = super().new_constant(data, like)
        self.nodes.append(holder(value))
        self.added_bytes += data.nbytes
        return value

    def _drafted(self, node: Node) -> None:
        """A new node is named after a node of the same op that it replaces, or else the root."""
        replaced = (self._node, *reversed(self._absorbed))
        node.name = next((old for old in replaced if old.op == node.op), self._node).name
        super()._drafted(node)

    def constant(self, operand: Operand) -> Array | None:
        """The elements, if no input can change them.

        A broadcast or a slice of a constant counts, though it is not folded for itself alone.
        """
        if not isinstance(operand, Value):
            return operand
        spec, fact = operand.producer and operand.producer.spec, self.fact(operand)
        if isinstance(spec, Constant) and spec.tensor:
            with suppress(MissingDataError):
                return spec.tensor.array()
        if isinstance(spec, _FREE_VIEWS) and fact.value is None and fact.is_static:
            view = self.source(operand, Op)
            is_modest = prod(fact.static_shape) <= _MAX_VIEWED_ELEMENTS
            if view and is_modest and (arrays := self.constant_operands(view)):
                return next(iter(spec.evaluate(arrays, [fact]) or ()), None)
        return fact.array()

    def constant_operands(self, match: Match[Op]) -> list[Array] | None:
        """All the operands, as NumPy rules take them, if each is a constant."""
        arrays = []
        for operand, fact in zip(match.operands, match.facts, strict=True):
            array = fact.array() if fact.present else LEFT_OUT
            if array is None and (array := self.constant(operand)) is None:
                return None
            arrays.append(array)
        return arrays

    def source(self, operand: Operand, *families: type[F], sole: bool = False) -> Match[F] | None:
        """The node that gives `operand`, if it is of these families and safe to look through.

        With `sole`, also only if it would go along with the one node that reads it.
        """
        workspace, is_exact = self._workspace, self._workspace.is_exact
        node = operand.producer if isinstance(operand, Value) else None
        if node is None or not isinstance(spec := node.spec, families) or spec.activation:
            return None
        if node.outputs[0] is not operand or not (self.is_pure(node) and is_exact(node)):
            return None
        if sole:
            assert isinstance(operand, Value)
            if self.uses(operand) != 1 or any(map(workspace.uses, node.outputs[1:])):
                return None
            if workspace.places[node].graph is not workspace.places[self._node].graph:
                return None  # its work would move into a loop
            self._absorbed.append(node)
        return Match(node, spec, workspace.facts)

    def function(
        self, operand: Operand, *names: str, sole: bool = True
    ) -> Match[Elementwise] | None:
        """`source`, for one of the named elementwise functions."""
        found = self.source(operand, Elementwise, sole=sole)
        return found if found and found.spec.function in names else None

    def is_pure(self, node: Node) -> bool:
        """Whether a node of the graph has no effects and no control edges."""
        workspace = self._workspace
        is_free = node in workspace.places and not workspace.is_ordered(node)
        return is_free and workspace.effects(node) is Effect.NONE

    def uses(self, value: Value | None) -> int:
        return self._workspace.uses(value)

    def is_dead(self) -> bool:
        return self._workspace.is_dead(self._node)

    def reads_alone(self) -> bool:
        """Whether the node is the only reader of one of its inputs."""
        return self._workspace.reads_alone(self._node)

    def twin(self, key: Hashable) -> Node | None:
        """An earlier node in scope for which this was asked with an equal key."""
        is_free = not self._workspace.is_ordered(self._node)
        return self._workspace.first(key, self._node) if is_free else None

    def inputs(self) -> list[Value]:
        """Those of the main graph, or of the function that the node is in."""
        graph = self._workspace.places[self._node].graph
        while graph in self._workspace.outer:
            graph = self._workspace.outer[graph]
        return graph.inputs

    def can_afford(self, nbytes: int, kept: Sequence[Value | None] = ()) -> bool:
        """Whether the file can take new constants in place of the node, if `kept` stay."""
        workspace, allowed = self._workspace, min(max(self._spare_bytes, 0), _MAX_GROWTH_BYTES)
        lost: Counter[Value] = Counter()
        doomed = [self._node]
        while doomed and nbytes > allowed:
            node = doomed.pop()
            nbytes -= stored_bytes(node)
            for value in dict.fromkeys(filter(None, node.inputs)):
                lost[value] += 1
                is_freed = lost[value] == self.uses(value) and value not in kept
                if is_freed and value.producer and len(value.producer.outputs) == 1:
                    doomed += [] if workspace.followers.get(value.producer) else [value.producer]
        return nbytes <= allowed

    def rewired(self, match: Match[Any], old: Operand, new: Operand) -> Value:
        """Drafts a node like `match`'s, that reads `new` for `old`."""
        return self.rebuilt(match, [new if value is old else value for value in match.node.inputs])

    def rebuilt(self, match: Match[Any], inputs: Sequence[Operand]) -> Value:
        """Drafts a node with the op and attributes of `match`'s, on other inputs."""
        node = match.node
        results = apply(node.spec, [self.fact(operand) for operand in inputs], is_strict=True)
        form = NativeOp(node.op, inputs, node.attributes, node.domain)
        (output,) = self.native(form, results[:1], like=match.output)
        self.nodes[-1].name, self.nodes[-1].source = node.name, node.source
        return output

    def function_copy(self, function: Graph) -> Graph:
        """A function as it is now, for a rule to look into or to build another from."""
        current = replace(function, nodes=self._workspace.nodes_of(function), initializers=[])
        return Cloner(share_functions=True).graph(current)

    def inline(self, body: Graph, arguments: Sequence[Value | None]) -> list[Value | None]:
        """Drafts a copy of a body's nodes, and gives its results."""
        cloner, facts = Cloner(share_functions=True), self._workspace.facts
        twin = cloner.graph(body)
        for original, value in cloner.values.items():
            value.declared = value.declared if self._workspace.encoder.declares_types else None
            if original in facts and (not body.is_function or original.data):
                facts[value] = facts[original]  # a function's are in symbols of its own
        bound = dict(zip(twin.inputs, arguments, strict=True))
        pending = list(twin.nodes)
        for node in pending:
            node.inputs = [value and bound.get(value, value) for value in node.inputs]
            pending += [inner for graph in subgraphs(node) for inner in graph.nodes]
        self.nodes += holders(twin) + twin.nodes
        return [bound.get(value, value) for value in twin.outputs]
