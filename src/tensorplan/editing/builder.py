"""Making nodes: a spec is encoded as a native op, bound again, and its outputs are inferred."""

from collections.abc import MutableMapping, Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np

from tensorplan.inference.evaluation import apply
from tensorplan.ir import (
    ABSENT,
    NOTHING_KNOWN,
    ArrayData,
    Data,
    Dialect,
    Fact,
    Facts,
    Graph,
    NativeOp,
    Node,
    Op,
    OpEncoder,
    Operand,
    Request,
    Value,
)
from tensorplan.ops.movement import Movement
from tensorplan.ops.views import View


class MatchFailure(Exception):
    """What a pass wants to build cannot be built, as when the format has no op for it."""


class NodeBuilder:
    """Drafts nodes and constants. They belong to no graph until their maker puts them in one."""

    def __init__(
        self,
        dialect: Dialect,
        facts: MutableMapping[Value, Fact],
        encoder: OpEncoder | None = None,
    ) -> None:
        """`facts` has those of the values that will be read, and gets those of the new ones."""
        self.dialect, self.facts, self.encoder = dialect, facts, encoder or dialect.encoder
        self.nodes: list[Node] = []
        self.constants: list[Value] = []

    def value_name(self, role: str) -> str:
        return f"{role}{len(self.facts)}"

    def fact(self, operand: Operand) -> Fact:
        if isinstance(operand, Value):
            return self.facts.get(operand, NOTHING_KNOWN)
        return ABSENT if operand is None else Fact.of_array(operand)

    def build(self, spec: Op, *operands: Operand) -> Value:
        """Drafts a node, and gives its output. Raises MatchFailure if the format lacks the op."""
        return self.build_all(spec, operands, 1)[0]

    def attempt(self, spec: Op, *operands: Operand) -> Value | None:
        """`build`, for a caller that has another way."""
        with suppress(MatchFailure):
            return self.build(spec, *operands)
        return None

    def build_all(self, spec: Op, operands: Sequence[Operand], outputs: int) -> list[Value]:
        facts = [self.fact(operand) for operand in operands]
        results = _padded(_inferred(spec, tuple(facts)), outputs)
        if (op := self.encoder.encode(Request(spec, operands, facts, results))) is None:
            raise MatchFailure
        only_moves = isinstance(spec, View | Movement) and isinstance(operands[0], Value)
        return self.native(op, results, like=operands[0] if only_moves else None)

    def native(
        self,
        op: NativeOp,
        results: Facts | int = 1,
        bodies: Sequence[Graph] = (),
        like: Operand = None,
    ) -> list[Value]:
        """Drafts a node in the format's own terms. Its outputs are quantized as `like` is.

        `results` are the outputs' facts, or their number if they are to be inferred.
        """
        facts = [NOTHING_KNOWN] * results if isinstance(results, int) else results
        inputs = [self.value(operand) for operand in op.inputs]
        outputs = [self.new_value(op.op.lower(), fact, like) for fact in facts]
        node = Node("", op.op, op.domain, inputs, [*outputs], op.attributes, Op(), tuple(bodies))
        for value in outputs:
            value.producer = node
        node.spec = self.dialect.bind(node)
        if isinstance(results, int):
            inferred = apply(node.spec, [self.fact(value) for value in inputs], is_strict=True)
            for value, fact in zip(outputs, inferred, strict=False):
                self._learn(value, fact)
        self._drafted(node)
        return outputs

    def give(self, result: Value) -> None:
        """Makes the latest node give this value in place of its own."""
        result.producer = self.nodes[-1]
        result.producer.outputs = [result]

    def value(self, operand: Operand, like: Value | None = None) -> Value | None:
        """Drafts a constant for an array. It is named and quantized as `like` is."""
        if operand is None or isinstance(operand, Value):
            return operand
        return self.new_constant(ArrayData(np.asarray(operand)), like)

    def new_constant(self, data: Data, like: Value | None = None) -> Value:
        value = self.new_value("constant", data.fact, like)
        value.name, value.data, value.declared = like.name if like else value.name, data, None
        self.constants.append(value)
        return value

    def new_value(self, role: str, fact: Fact, like: Operand = None) -> Value:
        value = Value(self.value_name(role))
        value.quantization = like.quantization if isinstance(like, Value) else None
        self._learn(value, fact)
        return value

    def _learn(self, value: Value, fact: Fact) -> None:
        value.declared = fact.typed() if self._declares_types else None
        self.facts[value] = fact

    @property
    def _declares_types(self) -> bool:
        return self.encoder.declares_types

    def _drafted(self, node: Node) -> None:
        self.nodes.append(node)


@lru_cache(maxsize=1024)
def _inferred(spec: Op, operands: tuple[Fact, ...]) -> Facts:
    """A pass builds the same few nodes in every layer of a model."""
    return apply(spec, operands, is_strict=True)


def _padded(facts: Facts, count: int) -> Facts:
    return [*facts, *[NOTHING_KNOWN] * count][:count]
