"""Replacing a node that a delegate refuses with nodes that it takes."""

from collections import ChainMap
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tensorplan import ir
from tensorplan.inference import Inference, infer
from tensorplan.inference.evaluation import apply
from tensorplan.ir import ABSENT, ArrayData, Cloner, Fact, Graph, Node, Op, Request, Value
from tensorplan.placement.delegate import Delegate
from tensorplan.placement.equivalents import Term, equivalents
from tensorplan.placement.support import Support
from tensorplan.placement.timing import Clock
from tensorplan.placement.weights import Weights
from tensorplan.rewrite import Match


class Replacement(NamedTuple):
    nodes: list[Node]  # the last one gives the original's output
    constants: list[Value]


class Fit(NamedTuple):
    """What a replacement would be."""

    ops: tuple[str, ...]
    device_ns: float


class Fitter:
    def __init__(self, loaded: Inference, weights: Weights, delegate: Delegate) -> None:
        self._model, self._facts = loaded.model, loaded.root.facts
        self._constants, self._delegate = weights.constants, delegate
        self._fits: dict[Hashable, Fit | None] = {}

    def fit(self, node: Node, timed: Mapping[Value, Fact], clock: Clock) -> Fit | None:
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
            self._fits[key] = found and Fit(
                tuple(new.op for new in found.nodes), self._device_ns(node, found, timed, clock)
            )
        return self._fits[key]

    def replacement(self, node: Node) -> Replacement | None:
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
        self, node: Node, found: Replacement, timed: Mapping[Value, Fact], clock: Clock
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
        _, times = clock.both_ns(infer(replace(self._model, graph=graph)))
        return sum(times.values())


def _typed(fact: Fact) -> Fact:
    """Without the elements of a weight, which make no difference to what can replace its reader."""
    return fact.typed() if fact.shape and fact.dtype.is_float else fact


class _Draft:
    """Builds terms from native nodes. Those of a dead end are simply never reached again."""

    def __init__(
        self,
        dialect: ir.Dialect,
        delegate: Delegate,
        facts: dict[Value, Fact],
        constants: set[Value],
        output: Value,
    ) -> None:
        self._dialect, self._output, self._dtype = dialect, output, facts[output].dtype
        self._new: dict[Value, Fact] = {}  # in the order in which they were made
        self._facts = ChainMap(self._new, facts)
        self._built: dict[Term, Value] = {}
        self._support = Support(
            delegate, dialect, lambda v: v in constants or (v in self._new and bool(v.data))
        )

    def by_equivalent(self, term: Term, trying: tuple[Hashable, ...]) -> Value | None:
        """`trying` holds the kinds of op that this is already a way around, so that it ends."""
        if not (request := self._request(term, trying)):
            return None
        kind = term.spec, len(term.operands)
        for other in equivalents(term, request.facts, request.results[0]):
            if value := self._lowered(other, (*trying, kind)):
                return value
        return None

    def finished(self, result: Value) -> Replacement:
        needed = {result}
        for value in reversed(self._new):
            if value in needed and value.producer:
                needed.update(value.producer.reads())
        values = [value for value in self._new if value in needed]
        nodes = [value.producer for value in values if value.producer]
        nodes[-1].outputs = [self._output]
        return Replacement(nodes, [value for value in values if value.data])

    def _lowered(self, term: Term, trying: tuple[Hashable, ...]) -> Value | None:
        if term not in self._built:
            request = self._request(term, trying)
            value = request and self._native(request)
            if request and not value and (term.spec, len(term.operands)) not in trying:
                value = self.by_equivalent(term, trying)
            if not value:
                return None
            self._built[term] = value
        return self._built[term]

    def _request(self, term: Term, trying: tuple[Hashable, ...]) -> Request | None:
        operands: list[ir.Operand] = []
        for operand in term.operands:
            if isinstance(operand, Term):
                if not (value := self._lowered(operand, trying)):
                    return None
                operands.append(value)
            elif isinstance(operand, int | float):
                operands.append(np.array(operand, self._dtype.numpy))
            else:
                operands.append(operand)
        facts = [self._fact(operand) for operand in operands]
        return Request(term.spec, operands, facts, apply(term.spec, facts)[:1])

    def _native(self, request: Request) -> Value | None:
        if not (form := self._dialect.builder.form(request)):
            return None
        inputs = [
            self._value(Fact.of_array(given), ArrayData(given))
            if isinstance(given, np.ndarray)
            else given
            for given in form.inputs
        ]
        result = self._value(request.results[0])
        node = Node(result.name, form.op, form.domain, inputs, [result], form.attributes, Op())
        node.spec, result.producer = self._dialect.bind(node), node
        return None if self._support.own_refusal(node, self._facts) else result

    def _value(self, fact: Fact, data: ArrayData | None = None) -> Value:
        name = f"{self._output.name.replace(':', '_')}_fit{len(self._new)}"
        value = Value(name, declared=None if data else fact.typed(), data=data)
        self._new[value] = fact
        return value

    def _fact(self, operand: ir.Operand) -> Fact:
        if operand is None:
            return ABSENT
        return self._facts[operand] if isinstance(operand, Value) else Fact.of_array(operand)
