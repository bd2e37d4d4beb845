"""Which channels can be scaled without changing what a model computes.

Each channel that a layer with weights makes gets a variable, its scale. Variables flow through ops
that commute with scaling, such as ReLU and pooling, to the layers whose weights can undo it.
Channels that are added share a variable, and those that any other op reads keep a scale of 1.
"""

from collections.abc import Iterable

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tensorplan.ir import LEFT_OUT, Array, Node, Operand, Value
from tensorplan.ops.elementwise import Elementwise
from tensorplan.ops.indexing import Gather
from tensorplan.ops.matmul import MatMul
from tensorplan.ops.movement import Movement, Pad
from tensorplan.ops.norm import LayerNorm
from tensorplan.ops.pool import Pool
from tensorplan.ops.reduce import Reduce
from tensorplan.ops.resize import Resize
from tensorplan.ops.views import View
from tensorplan.quantization.integers.graph import FloatGraph
from tensorplan.quantization.integers.weights import Weighted

FIXED = 0  # the variable of the channels that keep their scale
_PIECEWISE_LINEAR = ("relu", "leaky_relu", "prelu", "neg", "abs")
_SUMS = ("add", "sub", "max", "min", "mean")


class Channels:
    def __init__(self, graph: FloatGraph) -> None:
        self._graph, self._count = graph, 1
        self._variables: dict[Value, Array] = {}
        self._pairs: list[Array] = [np.zeros((2, 1), int)]  # of variables that are equal
        self.weighted = [own for node in graph.nodes if (own := Weighted.of(graph, node))]
        self.constants: list[tuple[Node, int]] = []  # inputs that are scaled as the output is
        by_node = {own.node: own for own in self.weighted}
        for node in graph.model.graph.nodes:
            self._visit(node, by_node.get(node))
        self._fix(graph.model.graph.outputs)
        self._labels = components(self._count, self._pairs)

    def of(self, x: Operand) -> Array:
        """The variable of each element, as an array that broadcasts to the tensor."""
        return np.asarray(self._labels[self._of(x)])

    def __len__(self) -> int:
        return int(self._labels.max()) + 1

    def _of(self, x: Operand) -> Array:
        if isinstance(x, Value) and x in self._variables:
            return self._variables[x]
        rank = (self._graph.facts[x].rank or 0) if isinstance(x, Value) else 0
        return np.full((1,) * rank, FIXED)

    def _visit(self, node: Node, weighted: Weighted | None) -> None:
        graph, commutes = self._graph, node.spec.activation in (None, "relu")
        if weighted:
            self._only_along(weighted.x, weighted.channel_axis)
            found = [self._new(node, weighted.channel_axis)] if commutes else None
        else:
            is_known = commutes and not node.bodies and graph.results(node) == node.outputs
            found = self._through(node) if is_known and node.outputs else None
            self._fix(node.reads() if found is None else ())
        self._variables.update(zip(graph.results(node), found or (), strict=False))

    def _through(self, node: Node) -> list[Array] | None:
        """The outputs' variables, or None if the op does not commute with scaling."""
        graph, spec = self._graph, node.spec
        match = graph.match(node)
        x, result = match.x if match.operands else None, match.result
        if not (spec.is_exact or isinstance(spec, Pool | Resize)) or not result.is_static:
            return None
        if isinstance(spec, LayerNorm | Gather) and (places := self._constants_of(node)):
            self._fix(node.reads())
            self.constants += [(node, at) for at in places]
            return [self._new(node, -1)]
        if not any(value in self._variables for value in node.reads()):
            return []
        own, shape = self._of(x), match.facts[0].shape or ()
        keeps_axes = len(shape) == result.rank and all(
            size == 1 or before == after
            for size, before, after in zip(own.shape, shape, result.static_shape, strict=True)
        )
        match spec:
            case Elementwise():
                return self._through_function(node, spec)
            case Pool():
                self._only_along(x, -1 if spec.window.channels_last else 1)
                return [self._of(x)]
            case Pad() if match.facts[2].present and match.facts[2].value != (0,):
                return None
            case Resize() | Pad() if keeps_axes:
                return [own]
            case Reduce("mean" | "sum" | "max" | "min") if axes := match.facts[1].ints:
                is_constant = all(own.shape[axis] == 1 for axis in axes)
                return [own if spec.keep_dims else own.squeeze(axes)] if is_constant else None
            case MatMul(transpose_a=False, transpose_b=False) if match.operands[2] is None:
                values = self._of(match.operands[1])
                if values.ndim == result.rank and values.ndim > 1 and values.shape[-2] == 1:
                    self._fix([x])
                    return [values]
            case View() | Movement():
                return self._moved(node)
        return None

    def _constants_of(self, node: Node) -> list[int]:
        """The inputs by which a norm or a table can scale its last axis, if it has them."""
        spec, match = node.spec, self._graph.match(node)
        width = match.result.static_shape[-1:]
        if isinstance(spec, Gather):
            table = self._graph.constant(match.x)
            return [0] if table is not None and table.ndim > 1 and spec.axis == 0 else []
        arrays = {at: self._graph.constant(x) for at, x in enumerate(node.inputs) if at and x}
        is_own = all(array is not None and array.shape == width for array in arrays.values())
        return [*arrays] if is_own and 1 in arrays else []

    def _through_function(self, node: Node, spec: Elementwise) -> list[Array] | None:
        graph, inputs = self._graph, node.inputs
        if spec.function in _SUMS:
            terms = [self._of(x) for x in inputs if graph.constant(x) is None]
            first, *others = np.broadcast_arrays(*terms)
            self._pairs += [np.stack([first.ravel(), other.ravel()]) for other in others]
            constants = (at for at, x in enumerate(inputs) if graph.constant(x) is not None)
            self.constants += [(node, at) for at in constants]
            found = first
        elif spec.function in ("mul", "div", *_PIECEWISE_LINEAR):
            at = int(spec.function == "mul" and inputs[0] not in self._variables)
            self._fix(inputs[:at] + inputs[at + 1 :])
            found = self._of(inputs[at])
        else:
            return None
        rank = graph.match(node).result.rank or 0
        return [found.reshape((1,) * (rank - found.ndim) + found.shape)]

    def _moved(self, node: Node) -> list[Array] | None:
        """The op's own NumPy rule moves the variables as it would the elements."""
        match, arrays = self._graph.match(node), []
        for at, (operand, fact) in enumerate(zip(match.operands, match.facts, strict=True)):
            if at in range(len(match.operands))[node.spec.data] and fact.is_static:
                arrays.append(np.broadcast_to(self._of(operand), fact.static_shape))
            elif (array := self._graph.constant(operand) if fact.present else LEFT_OUT) is None:
                return None
            else:
                arrays.append(array)
        moved = node.spec.evaluate(arrays, match.results)
        return None if moved is None else [_collapsed(array) for array in moved]

    def _new(self, node: Node, axis: int) -> Array:
        result = self._graph.match(node).result
        shape, channels = [1] * (result.rank or 1), result.dim(axis)
        assert isinstance(channels, int)
        shape[axis], self._count = channels, self._count + channels
        return np.arange(self._count - channels, self._count).reshape(shape)

    def _only_along(self, x: Operand, axis: int) -> None:
        if (own := self._of(x)).ndim and own.size != own.shape[axis]:
            self._fix([x])

    def _fix(self, values: Iterable[Operand]) -> None:
        for own in (self._of(x).ravel() for x in values if isinstance(x, Value)):
            self._pairs.append(np.stack([own, np.full_like(own, FIXED)]))


def components(size: int, pairs: Iterable[Array]) -> Array:
    """A label for each of `size` items, which those that are paired share. Item 0 has label 0."""
    first, second = np.concatenate([*pairs], axis=1)
    links = coo_array((np.ones(len(first), bool), (first, second)), (size, size))
    return np.asarray(connected_components(links, directed=False)[1])


def _collapsed(array: Array) -> Array:
    """With a length of 1 along each axis on which nothing changes."""
    for axis in range(array.ndim):
        first = array.take([0], axis) if array.size else array
        array = first if (array == first).all() else array
    return array
