"""Drafts TFLite nodes, and stores a view in the layout that an op needs."""

from collections.abc import Hashable

import numpy as np

from tensorplan.conversion.tensors import (
    USUAL_RANK,
    Layout,
    Run,
    Sizes,
    Tensor,
    coalesced,
    in_order,
    shape_in,
)
from tensorplan.editing import NodeBuilder
from tensorplan.formats.tflite import Tflite
from tensorplan.inference.evaluation import apply
from tensorplan.ir import LEFT_OUT, Array, DType, Fact, Node, Op, Operand, Request, Value
from tensorplan.ir.graph import origins_of
from tensorplan.ops.movement import Transpose
from tensorplan.ops.views import Reshape, Squeeze

_FEWEST_SHARED = 1024  # a smaller constant is written for each reader, which may scale it its way


class Unsupported(Exception):
    """A node cannot be written in TFLite. The message says why."""


def narrow_type(dtype: DType) -> DType:
    """The type that a converted model computes in."""
    if dtype.is_float and dtype.bits >= 16:
        return DType.FLOAT32
    if dtype is DType.INT64:
        return DType.INT32
    if dtype not in (DType.BOOL, DType.UINT8, DType.INT8, DType.INT16, DType.INT32):
        raise Unsupported(f"TFLite's kernels do not compute in {dtype.name.lower()}")
    return dtype


def narrowed(array: Array) -> Array:
    with np.errstate(over="ignore"):
        narrow = array.astype(narrow_type(Fact.of_array(array).dtype).numpy, copy=False)
    if array.dtype == np.int64 and not np.array_equal(narrow, array):
        raise Unsupported(f"{array[narrow != array].flat[0]} does not fit in int32")
    return narrow


class Builder(NodeBuilder):
    """New nodes and tensors are named after `origin`, the node that is being converted."""

    def __init__(self) -> None:
        super().__init__(Tflite(), {})
        self.origin: Node | None = None
        self.scope = ""
        self._copies: dict[Hashable, Value] = {}

    def value_name(self, role: str) -> str:
        return f"{self.scope}/{role}"

    def emit(self, spec: Op, *operands: Operand, result: Fact | None = None) -> Value | Array:
        """A node's output, or its elements if they are known. An exact family needs `result`."""
        facts = [self.fact(operand) for operand in operands]
        results = [result] if result else [apply(spec, facts)[0].typed()]
        if not any(isinstance(operand, Value) for operand in operands):
            given = [x if isinstance(x, np.ndarray) else LEFT_OUT for x in operands]
            with np.errstate(all="ignore"):
                known = spec.evaluate(
                    given + [LEFT_OUT] * ((spec.arity or 0) - len(given)), results
                )
            if known:
                return known[0].astype(results[0].dtype.numpy)
        if (op := self.encoder.encode(Request(spec, operands, facts, results))) is None:
            raise Unsupported(f"TFLite has no such op for {facts[0].typed()}")
        return self.native(op, results)[0]

    def tensor(self, source: Value | Array, shape: Sizes, layout: Layout) -> Tensor:
        return Tensor.stored(source, self.fact(source).dtype, shape, layout)

    def reshaped(self, x: Tensor, shape: Sizes) -> Tensor:
        layout = in_order(range(len(shape)))
        return x.viewed(shape) or self.tensor(self._in_order(x, shape), shape, layout)

    def laid_out(self, x: Tensor, layout: Layout) -> Value | Array:
        """A TFLite tensor that holds x in `layout`."""
        order, shape = [axis for group in layout for axis in group], shape_in(layout, x.shape)
        return self._in_order(x.transposed(order), shape)

    def _in_order(self, x: Tensor, shape: Sizes) -> Value | Array:
        """x's elements in the order of its own axes, under any shape."""
        if isinstance(x.source, np.ndarray):
            return x.source.reshape(shape)
        runs = [run for axis in x.axes for run in axis]
        if len(fewest := coalesced(runs)) <= 1:
            return self._reshape(x.source, shape)
        if (x.source, fewest) not in self._copies:
            moved = runs if len(runs) <= USUAL_RANK else list(fewest)
            self._copies[x.source, fewest] = self._transpose(x.source, moved, len(shape))
        return self._reshape(self._copies[x.source, fewest], shape)

    def _transpose(self, source: Value, runs: list[Run], wanted_rank: int) -> Value:
        """Leading axes of one element are added where they save a reshape before or after."""
        stored = sorted(runs, key=lambda run: -run.stride)
        sizes, shape = tuple(run.size for run in stored), self.fact(source).static_shape
        rank = len(shape) if shape[-len(sizes) :] == sizes else wanted_rank
        ones = max(min(rank, USUAL_RANK) - len(sizes), 0)
        order = [*range(ones), *(ones + stored.index(run) for run in runs)]
        return self._moved(Transpose(), self._reshape(source, (1,) * ones + sizes), order)

    def _reshape(self, source: Value, shape: Sizes) -> Value:
        if self.fact(source).shape == shape:
            return source
        if source.producer and source.producer.spec.is_view and source.producer.inputs[0]:
            return self._reshape(source.producer.inputs[0], shape)
        if (source, shape) not in self._copies:
            self._copies[source, shape] = (
                self._moved(Reshape(), source, list(shape))
                if shape
                else self._moved(Squeeze(), self._reshape(source, (1,)), [0])
            )
        return self._copies[source, shape]

    def _moved(self, spec: Op, source: Value, setting: list[int]) -> Value:
        result = self.emit(spec, source, np.array(setting, np.int32))
        assert isinstance(result, Value)
        return result

    def value(self, operand: Operand, like: Value | None = None) -> Value | None:
        """Weights that several layers share are written once."""
        if not isinstance(operand, np.ndarray) or operand.ndim < 2 or operand.size < _FEWEST_SHARED:
            return super().value(operand, like)
        memory = operand.ctypes.data, operand.dtype, operand.shape, operand.strides
        if memory not in self._copies and (value := super().value(operand, like)):
            self._copies[memory] = value
        return self._copies[memory]

    def _drafted(self, node: Node) -> None:
        node.name = self.origin.label if self.origin else self.scope
        node.origins = origins_of(filter(None, [self.origin]))
        super()._drafted(node)
