"""Made-up models, layer by layer.

Layers are specs, which each format's encoder turns into its own ops. A subclass adds how its
format lays out and quantizes tensors, and the ops that only probes need.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import exp, log
from random import Random
from typing import ClassVar, TypeVar

import numpy as np

from tensorplan.editing import MatchFailure, NodeBuilder
from tensorplan.evaluation.feeds import noise
from tensorplan.inference.evaluation import apply
from tensorplan.ir import (
    Array,
    ArrayData,
    Attribute,
    Data,
    DType,
    Fact,
    Graph,
    Model,
    NativeOp,
    Op,
    Request,
    Value,
)
from tensorplan.ops.elementwise import Elementwise
from tensorplan.ops.matmul import MatMul
from tensorplan.ops.movement import Concat, Transpose
from tensorplan.ops.reduce import Reduce
from tensorplan.ops.views import Reshape

_T = TypeVar("_T")
Pair = tuple[int, int]
_INTEGER_SCALE = 25  # at which noise stays within int8


class _Weights(Data):
    """Made up when they are written, so that a probe which is too large costs nothing.

    Each has a seed of its own. A runtime keeps one copy of equal weights, which stays in its cache.
    """

    def __init__(self, dtype: DType, shape: tuple[int, ...], scale: float, seed: int) -> None:
        super().__init__(dtype, shape)
        self._scale, self._seed = scale, seed

    @property
    def is_at_hand(self) -> bool:
        return False

    def array(self) -> Array:
        return noise(self.shape, np.random.default_rng(self._seed), self.dtype, self._scale)


class GraphBuilder(NodeBuilder, ABC):
    """Images are (batch, channels, height, width) here, whatever order the format keeps."""

    channel_axis: ClassVar[int]
    weight_bits: ClassVar[int] = 32  # in a linear layer that is not quantized
    index_dtype: ClassVar[DType]
    other_functions: ClassVar[Mapping[str, NativeOp]]  # those that the encoder does not build

    _declares_types = True

    def __init__(
        self,
        blank: Model,
        random: Random,
        *,
        is_quantized: bool = False,
        dtype: DType = DType.FLOAT32,
    ) -> None:
        super().__init__(blank.dialect, {})
        self.random, self.is_quantized, self.dtype = random, is_quantized, dtype
        self._blank, self._inputs = blank, list[Value]()

    def model(self, outputs: Sequence[Value]) -> Model:
        graph = Graph("probe", self._inputs, list(outputs), self.nodes, list(self.constants))
        graph.drop_unread_constants()
        return replace(self._blank, graph=graph)

    # Sizes

    def between(self, low: float, high: float, step: int = 1) -> int:
        """A multiple of `step`, as likely in one octave as in another."""
        return max(round(exp(self.random.uniform(log(low), log(high))) / step), 1) * step

    def pick(self, *choices: _T) -> _T:
        return self.random.choice(choices)

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    # Tensors

    def shape(self, x: Value) -> tuple[int, ...]:
        return self.facts[x].static_shape

    def channels(self, x: Value) -> int:
        return self.shape(x)[self.channel_axis]

    def input(self, *shape: int, dtype: DType | None = None) -> Value:
        self._inputs.append(self.new_value("input", Fact(dtype or self.dtype, shape)))
        return self._inputs[-1]

    def image(self, batch: int, channels: int, height: int, width: int) -> Value:
        return self.activations(*self.laid_out(batch, channels, height, width))

    def laid_out(self, batch: int, channels: int, height: int, width: int) -> tuple[int, ...]:
        dims = [batch, height, width]
        dims.insert(self.channel_axis % 4, channels)
        return tuple(dims)

    def constant(self, elements: object, dtype: DType | None = None) -> Value:
        return self.new_constant(ArrayData(np.array(elements, (dtype or self.dtype).numpy)))

    def indices(self, *elements: object) -> Value:
        return self.constant(elements, self.index_dtype)

    def weights(self, *shape: int, dtype: DType | None = None, fan_in: int = 1) -> Value:
        """Scaled so that activations neither overflow nor become denormal, which can be slow."""
        dtype = dtype or self.dtype
        scale = fan_in**-0.5 if dtype.is_float else _INTEGER_SCALE
        return self.new_constant(_Weights(dtype, shape, scale, len(self.constants)))

    # Nodes

    def encoded(self, spec: Op, *operands: Value) -> Value:
        """The op that the format has for float32. Encoders refuse the other types that probes use,
        since for those a rewrite would have to choose scales, or might not run."""
        facts = [self._as_float(operand) for operand in operands]
        if (op := self.encoder.encode(Request(spec, operands, facts, apply(spec, facts)))) is None:
            raise MatchFailure
        return self.native(op)[0]

    def _as_float(self, operand: Value) -> Fact:
        fact = self.facts[operand]
        is_index = fact.dtype is self.index_dtype and not operand.quantization
        return fact if is_index or fact.dtype is DType.BOOL else fact.typed(DType.FLOAT32)

    def op(self, op: str, *inputs: Value | None, **attributes: Attribute) -> Value:
        return self.native(NativeOp(op, inputs, attributes))[0]

    # Layers

    def apply(self, function: str, *operands: Value | float) -> Value:
        values = [x if isinstance(x, Value) else self.constant(x) for x in operands]
        if op := self.other_functions.get(function):
            return self.layer(self.native(op._replace(inputs=values))[0])
        return self.layer(self.encoded(Elementwise(function), *values))

    def matmul(self, a: Value, b: Value) -> Value:
        return self.layer(self.encoded(MatMul(vectors=False), a, b))

    def reduce(self, function: str, x: Value, *axes: int) -> Value:
        """The axes stay, at size 1."""
        return self.layer(self.encoded(Reduce(function, keep_dims=True), x, self.indices(*axes)))

    def reshape(self, x: Value, *shape: int) -> Value:
        return self.layer(self.encoded(Reshape(), x, self.indices(*shape)))

    def transpose(self, x: Value, *order: int) -> Value:
        return self.layer(self.encoded(Transpose(), x, self.indices(*order)))

    def concat(self, axis: int, *parts: Value) -> Value:
        return self.layer(self.encoded(Concat(axis), *parts))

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
    def softmax(self, x: Value) -> Value: ...

    @abstractmethod
    def layer_norm(self, x: Value) -> Value: ...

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
