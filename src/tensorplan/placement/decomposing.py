"""Replacing a node that a delegate refuses with nodes that it takes."""

from collections import ChainMap
from collections.abc import Hashable, Mapping
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from tensorplan.editing import MatchFailure, NodeBuilder
from tensorplan.inference import Inference, infer
from tensorplan.inference.evaluation import apply
from tensorplan.ir import (
    Cloner,
    Dialect,
    Fact,
    Graph,
    Node,
    Operand,
    Value,
)
from tensorplan.ops.equivalents import equivalents
from tensorplan.ops.formulas import Placeholder, Term
from tensorplan.placement.cost_model import CostModel
from tensorplan.placement.delegate import Delegate
from tensorplan.placement.support import Support
from tensorplan.rewrite import Match


class Decomposition(NamedTuple):
    nodes: list[Node]  # the last one gives the original's output
    constants: list[Value]


class DecompositionCost(NamedTuple):
    """What a replacement would be."""

    ops: tuple[str, ...]
    device_ns: float


class Decomposer:
    def __init__(self, loaded: Inference, constants: set[Value], delegate: Delegate) -> None:
        self._model, self._facts = loaded.model, loaded.root.facts
        self._constants, self._delegate = constants, delegate
        self._fits: dict[Hashable, DecompositionCost | None] = {}

    def fit(
        self, node: Node, timed: Mapping[Value, Fact], cost_model: CostModel
    ) -> DecompositionCost | None:
        """Large models repeat a few kinds of node, so each kind is tried and timed once."""
        if node.bodies or node.after or not node.outputs or any(node.outputs[1:]):
            return None
        values = [value for value in (*node.inputs, *node.outputs) if value]
        if not node.outputs[0] or any(value.quantization for value in values):
            return None  # the tensors between the new nodes would need scales of their own
        traits = [(_typed(timed[v]), v in self._constants, v.data is None) for v in values]
        key = node.op, node.spec, id(node.attributes), *traits
        if key not in self._fits:
            found = self.replacement(node)
            self._fits[key] = found and DecompositionCost(
                tuple(new.op for new in found.nodes),
                self._device_ns(node, found, timed, cost_model),
            )
        return self._fits[key]

    def replacement(self, node: Node) -> Decomposition | None:
        dialect, output = self._model.dialect, node.outputs[0]
        if not output or node.spec.activation or not node.spec.is_exact:
            return None
        if any(value.data and value not in self._constants for value in node.reads()):
            return None  # an input's default would be baked in
        draft = _Draft(dialect, self._delegate, self._facts, self._constants, output)
        term = Term(replace(node.spec, wiring=None), Match(node, node.spec, self._facts).operands)
        result = draft.by_equivalent(term, ())
        found = draft.finished(result) if result else None
        for new in found.nodes if found else ():
            new.origins = (node,)
        return found

    def _device_ns(
        self, node: Node, found: Decomposition, timed: Mapping[Value, Fact], cost_model: CostModel
    ) -> float:
        inputs = list(dict.fromkeys(node.reads()))
        outputs = list(filter(None, node.outputs))
        graph = Cloner().graph(Graph("", inputs, outputs, found.nodes, list(found.constants)))
        for value in graph.values():
            value.declared = None
        for original, value in zip(inputs, graph.inputs, strict=True):
            value.producer, value.declared = None, timed[original]
        graph.initializers += [value for value in graph.inputs if value.data]
        graph.inputs = [value for value in graph.inputs if not value.data]
        _, times = cost_model.both_ns(infer(replace(self._model, graph=graph)))
        return sum(times.values())


def _typed(fact: Fact) -> Fact:
    """Without the elements of a weight, which make no difference to what can replace its reader."""
    return fact.typed() if fact.shape and fact.dtype.is_float else fact


class _Draft(NodeBuilder):
    """Builds terms from nodes that the delegate takes. Those of a dead end are never reached."""

    _declares_types = True  # any of them may become a piece's border

    def __init__(
        self,
        dialect: Dialect,
        delegate: Delegate,
        facts: dict[Value, Fact],
        constants: set[Value],
        output: Value,
    ) -> None:
        super().__init__(dialect, ChainMap({}, facts))
        self._output, self._dtype, self._numbers = output, facts[output].dtype, count()
        self._built: dict[Term, Value] = {}
        self._support = Support(delegate, dialect, lambda v: v in constants or v in self.constants)

    def value_name(self, role: str) -> str:
        return f"{self._output.name.replace(':', '_')}_fit{next(self._numbers)}"

    def by_equivalent(self, term: Term, trying: tuple[Hashable, ...]) -> Value | None:
        """`trying` holds the kinds of op that this is already a way around, so that it ends."""
        if (operands := self._operands(term, trying)) is None:
            return None
        facts, kind = [self.fact(operand) for operand in operands], (term.spec, len(operands))
        for other in equivalents(term, facts, apply(term.spec, facts)[0]):
            if value := self._built_from(other, (*trying, kind)):
                return value
        return None

    def finished(self, result: Value) -> Decomposition:
        needed = {result}
        for node in reversed(self.nodes):
            if node.outputs[0] in needed:
                needed.update(node.reads())
        nodes = [node for node in self.nodes if node.outputs[0] in needed]
        nodes[-1].outputs = [self._output]
        return Decomposition(nodes, [value for value in self.constants if value in needed])

    def _built_from(self, term: Term, trying: tuple[Hashable, ...]) -> Value | None:
        if term not in self._built:
            if (operands := self._operands(term, trying)) is None:
                return None
            value = self.attempt(term.spec, *operands)
            if not value and (term.spec, len(operands)) not in trying:
                value = self.by_equivalent(term, trying)
            if not value:
                return None
            self._built[term] = value
        return self._built[term]

    def _operands(self, term: Term, trying: tuple[Hashable, ...]) -> list[Operand] | None:
        operands: list[Operand] = []
        for operand in term.operands:
            assert not isinstance(operand, Placeholder)
            if isinstance(operand, Term):
                if not (value := self._built_from(operand, trying)):
                    return None
                operands.append(value)
            elif isinstance(operand, int | float):
                operands.append(np.array(operand, self._dtype.numpy))
            else:
                operands.append(operand)
        return operands

    def _drafted(self, node: Node) -> None:
        if self._support.own_refusal(node, self.facts):
            raise MatchFailure
        node.name = next(value.name for value in node.outputs if value)
        super()._drafted(node)
