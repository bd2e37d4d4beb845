"""A made-up model, layer by layer. Each runtime has a subclass that knows its native ops."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import count
from math import exp, log, prod
from random import Random
from typing import ClassVar, TypeVar

import numpy as np

from tensorplan.inference.evaluation import apply
from tensorplan.ir import (
    ABSENT,
    Array,
    ArrayData,
    Attribute,
    Data,
    DType,
    Fact,
    Graph,
    Model,
    Node,
    Op,
    Value,
)

_T = TypeVar("_T")
Pair = tuple[int, int]


class _Weights(Data):
    """Made up when they are written, so that a builder which is too large costs nothing."""

    def __init__(self, dtype: DType, shape: tuple[int, ...], scale: float) -> None:
        super().__init__(dtype, shape)
        self._scale = scale

    @property
    def is_at_hand(self) -> bool:
        return False

    def array(self) -> Array:
        return filled(self.dtype, self.shape, self._scale)


def filled(dtype: DType, shape: tuple[int, ...], scale: float) -> Array:
    """Noise that repeats, as drawing every element would take longer than the probe does."""
    noise = _noise()[: prod(shape)] * scale
    return np.resize((abs(noise) if dtype is DType.UINT8 else noise).astype(dtype.numpy), shape)


def feeds_of(model: Model) -> dict[str, Array]:
    """Indices are 0 or 1, which any table takes."""

    def drawn(fact: Fact) -> Array:
        if fact.dtype in (DType.INT32, DType.INT64):
            return np.ones(fact.static_shape, fact.dtype.numpy)
        return filled(fact.dtype, fact.static_shape, 1 if fact.dtype.is_float else 60)

    return {value.name: drawn(_fact(value)) for value in model.graph.inputs}


@cache
def _noise() -> Array:
    return np.random.default_rng(0).uniform(-1.7, 1.7, 65_521)  # of variance 1, and a prime length


class GraphBuilder(ABC):
    """Images are (batch, channels, height, width) here, whatever order the format keeps."""

    channel_axis: ClassVar[int]
    functions: ClassVar[dict[str, str]]  # the native op for each elementwise function
    reductions: ClassVar[dict[str, str]]

    def __init__(
        self,
        blank: Model,
        random: Random,
        *,
        is_quantized: bool = False,
        dtype: DType = DType.FLOAT32,
    ) -> None:
        self.random, self.is_quantized, self.dtype = random, is_quantized, dtype
        self.graph = Graph("probe")
        self._blank, self._names = blank, count()

    def model(self, outputs: Sequence[Value]) -> Model:
        self.graph.outputs = list(outputs)
        return replace(self._blank, graph=self.graph)

    # Sizes

    def between(self, low: float, high: float, step: int = 1) -> int:
        """A multiple of `step`, as likely in one octave as in another."""
        return max(round(exp(self.random.uniform(log(low), log(high))) / step), 1) * step

    def pick(self, *choices: _T) -> _T:
        return self.random.choice(choices)

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    # Tensors

    @staticmethod
    def shape(x: Value) -> tuple[int, ...]:
        return _fact(x).static_shape

    def channels(self, x: Value) -> int:
        return self.shape(x)[self.channel_axis]

    def input(self, *shape: int, dtype: DType | None = None) -> Value:
        self.graph.inputs.append(self.value(Fact(dtype or self.dtype, shape)))
        return self.graph.inputs[-1]

    def image(self, batch: int, channels: int, height: int, width: int) -> Value:
        return self.activations(*self.laid_out(batch, channels, height, width))

    def laid_out(self, batch: int, channels: int, height: int, width: int) -> tuple[int, ...]:
        dims = [batch, height, width]
        dims.insert(self.channel_axis % 4, channels)
        return tuple(dims)

    def value(self, fact: Fact) -> Value:
        return Value(f"t{next(self._names)}", declared=fact.typed())

    def constant(self, elements: object, dtype: DType | None = None) -> Value:
        return self._holding(ArrayData(np.array(elements, (dtype or self.dtype).numpy)))

    def weights(self, *shape: int, dtype: DType | None = None, fan_in: int = 1) -> Value:
        """Scaled so that activations neither overflow nor become denormal, which can be slow."""
        dtype = dtype or self.dtype
        return self._holding(_Weights(dtype, shape, fan_in**-0.5 if dtype.is_float else 60))

    def _holding(self, data: Data) -> Value:
        value = self.value(data.fact)
        value.data = data
        self.graph.initializers.append(value)
        return value

    # Nodes

    def node(
        self,
        op: str,
        inputs: Sequence[Value | None],
        attributes: dict[str, Attribute],
        results: int = 1,
        domain: str = "",
    ) -> list[Value]:
        node = Node("", op, domain, list(inputs), [None] * results, attributes, Op())
        self.rebind(node)
        facts = apply(node.spec, [_fact(value) if value else ABSENT for value in inputs])
        return self.place(node, facts[:results])

    def rebind(self, node: Node) -> None:
        node.spec = self._blank.dialect.bind(node)

    def place(self, node: Node, facts: Sequence[Fact]) -> list[Value]:
        values = [self.value(fact) for fact in facts]
        for value in values:
            value.producer = node
        node.outputs = list(values)
        self.graph.nodes.append(node)
        return values

    def op(self, op: str, *inputs: Value | None, **attributes: Attribute) -> Value:
        return self.node(op, inputs, attributes)[0]

    def apply(self, function: str, *operands: Value | float) -> Value:
        values = (x if isinstance(x, Value) else self.constant(x) for x in operands)
        return self.layer(self.op(self.functions[function], *values))

    @abstractmethod
    def activations(self, *shape: int) -> Value:
        """An input that layers can read: quantized, if the builder is."""

    @abstractmethod
    def layer(self, result: Value) -> Value:
        """A layer's result, as the next layer reads it."""

    @abstractmethod
    def conv(
        self, x: Value, channels: int, window: Pair, stride: int = 1, groups: int = 1
    ) -> Value:
        """Padded to keep the image's size."""

    @abstractmethod
    def conv_transpose(self, x: Value, channels: int, window: int, stride: int) -> Value: ...

    @abstractmethod
    def pool(self, function: str, x: Value, window: int, stride: int) -> Value: ...

    @abstractmethod
    def global_pool(self, x: Value) -> Value: ...

    @abstractmethod
    def upsample(self, mode: str, x: Value, factor: int) -> Value: ...

    @abstractmethod
    def linear(self, x: Value, columns: int, *, bias: bool = True) -> Value: ...

    @abstractmethod
    def matmul(self, a: Value, b: Value) -> Value: ...

    @abstractmethod
    def softmax(self, x: Value) -> Value: ...

    @abstractmethod
    def layer_norm(self, x: Value) -> Value: ...

    @abstractmethod
    def reduce(self, function: str, x: Value, *axes: int) -> Value:
        """The axes stay, at size 1."""

    @abstractmethod
    def reshape(self, x: Value, *shape: int) -> Value: ...

    @abstractmethod
    def transpose(self, x: Value, *order: int) -> Value: ...

    @abstractmethod
    def concat(self, axis: int, *parts: Value) -> Value: ...

    @abstractmethod
    def halves(self, x: Value, axis: int) -> list[Value]: ...

    @abstractmethod
    def slice(self, x: Value, axis: int, end: int, step: int = 1) -> Value: ...

    @abstractmethod
    def pad(self, x: Value, amounts: Sequence[int], *, reflects: bool = False) -> Value:
        """By the same amount at both ends of each axis."""

    @abstractmethod
    def tile(self, x: Value, repeats: Sequence[int]) -> Value: ...

    @abstractmethod
    def gather(self, table: Value, indices: Sequence[int], axis: int) -> Value: ...


def _fact(value: Value) -> Fact:
    return value.data.fact if value.data else value.declared or ABSENT
