"""Scaling channels to like sizes, so that none is lost on a grid that all of them share.

This covers equalizing across convolutions (Nagel et al., 2019) and smoothing the inputs of a
transformer's products (Xiao et al., 2023). The scales go into weights, and add no op.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from tensorplan.ir import Array, Node, Value
from tensorplan.quantization.integers.channels import FIXED, Channels, components
from tensorplan.quantization.integers.graph import FloatGraph
from tensorplan.quantization.integers.weights import Weighted
from tensorplan.quantization.statistics import Observed, Watch

_QUIETEST = 1 / 30  # of a tensor's range: a channel that was quiet on the samples may not stay so
_STRENGTHS = (0, 0.25, 0.5, 0.75)  # the power of its range by which a channel is divided
_LEFT_BY_GPTQ = 0.3  # of the noise of rounding weights


class Equalizer:
    def __init__(self, graph: FloatGraph) -> None:
        self._graph, self._channels = graph, Channels(graph)
        self.watches: dict[Value, Watch] = {}
        made = (y for node in graph.nodes if not graph.carried(node) for y in graph.results(node))
        for x in (*made, *(each.x for each in self._channels.weighted)):
            if (own := self._channels.of(x)).any() and own.size == max(own.shape):
                self.watches[x] = Watch(int(np.argmax(own.shape)))

    def constants(self, seen: Mapping[Value, Observed]) -> dict[tuple[Node, int], Array]:
        """The new weights, biases and other constants, by node and input."""
        channels, scales = self._channels, self._scales(seen)
        arrays: dict[tuple[Node, int], Array] = {}
        for each in channels.weighted:
            before, after = (scales[channels.of(x)] for x in (each.x, each.node.outputs[0]))
            if (before != 1).any() or (after != 1).any():
                inputs = each.by_input(self._by_channel(each, scales))
                outputs = np.broadcast_to(after.ravel(), len(each.biases))
                filters = each.filters() * (inputs / outputs.reshape(each.groups, -1, 1, 1))
                arrays[each.node, each.weights_at] = each.as_stored(filters)
                if each.bias_at is not None and each.biases.any():
                    arrays[each.node, each.bias_at] = each.biases / outputs
        for node, at in channels.constants:
            array = self._graph.constant(node.inputs[at])
            assert array is not None
            if ((after := scales[channels.of(node.outputs[0])]) != 1).any():
                while after.ndim > array.ndim and len(after) == 1:
                    after = after[0]
                arrays[node, at] = array / after
        return arrays

    def _by_channel(self, reader: Weighted, numbers: Array) -> Array:
        """Of a number for each variable, that of each of a layer's input channels."""
        own = self._channels.of(reader.x).ravel()
        count = reader.groups * reader.stored.shape[reader.axes[1]]
        return np.asarray(numbers[own if len(own) == count else np.full(count, own[0])])

    def _scales(self, seen: Mapping[Value, Observed]) -> Array:
        """What each variable's channels are divided by."""
        channels = self._channels
        tensors = {x: channels.of(x).ravel() for x in self.watches if x in seen}
        tensors = {x: own for x, own in tensors.items() if len(own) == len(seen[x].low)}
        ranges, links = np.zeros(len(channels), np.float32), [np.zeros((2, 1), int)]
        for x, own in tensors.items():
            reach = np.maximum(seen[x].high, -seen[x].low)
            np.maximum.at(ranges, own, np.maximum(reach / (reach.max() or 1), _QUIETEST))
            links.append(np.stack(np.broadcast_arrays(own.max(), own[own != FIXED])))
        ranges[ranges == 0] = ranges[FIXED] = 1
        regions, readers = components(len(channels), links), defaultdict(list)
        for each in channels.weighted:
            if each.x in tensors:
                readers[regions[tensors[each.x].max()]].append(each)
        scales = np.ones(len(channels), np.float32)
        for region, own_readers in readers.items():
            tried = [np.where(regions == region, ranges**power, 1) for power in _STRENGTHS]
            noise = sum(self._noise(each, seen[each.x], tried) for each in own_readers)
            scales *= tried[int(np.argmin(noise))]
        return scales

    def _noise(self, reader: Weighted, seen: Observed, tried: Sequence[Array]) -> Array:
        """What rounding the input and the weights adds to a layer's output, as a share of it."""
        filters = reader.filters()
        largest, squares = (
            abs(filters).max(2, keepdims=True),
            np.square(filters).sum((1, 2)).ravel(),
        )
        variances, found = np.square(seen.deviation), []
        for scales in (self._by_channel(reader, each) for each in tried):
            span = max((seen.high / scales).max(), 0) - min((seen.low / scales).min(), 0)
            of_input = (span / 255) ** 2 * (squares * scales**2).sum()
            steps = (largest * reader.by_input(scales)).max(3, keepdims=True) / 127
            met = reader.by_input(variances / scales**2).sum(3, keepdims=True) * filters.shape[2]
            found.append(of_input + _LEFT_BY_GPTQ * (steps**2 * met).sum())
        return np.asarray(np.array(found) / (variances @ squares or 1))
