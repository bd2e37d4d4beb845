"""The range that each activation's grid must span."""

from collections.abc import Mapping
from math import inf, log
from typing import NamedTuple

import numpy as np

from tensorplan.ir import Array, Node, Value
from tensorplan.ops.elementwise import Elementwise, Where
from tensorplan.ops.norm import LayerNorm, Softmax
from tensorplan.ops.resize import Resize
from tensorplan.quantization.integers.graph import FloatGraph
from tensorplan.quantization.normalized import best_level
from tensorplan.quantization.statistics import LARGEST, MASKED, Observed, Watch, bin_middles

_HEADROOM = {8: 1.1, 16: 2}  # past the samples' ends. Sixteen bits can spare one.
_CUTS = np.geomspace(1, 1 / 16, 65)  # the shares of an end that are tried
_FEWEST_TO_CUT = 1 << 16  # elements on all the samples; fewer say too little of the tails
_CLIPPING_WEIGHT = 4  # a large activation matters more than its square says
_MASK_MARGIN = 4
# Before a norm, clipping weighs more still, as all tokens attend to those with large elements. But
# a residual stream that goes on past its norms is clipped once, and rounded again at each sum.
_WEIGHT_AT_NORM, _WEIGHT_IN_STREAM = 16, 2
_OUTLYING = 1.5  # times the level; a tensor that reaches less far is clipped as any other


class Span(NamedTuple):
    low: float = -inf
    high: float = inf


def softmax_watches(graph: FloatGraph) -> dict[Value, Watch]:
    return {
        x: Watch(node.spec.axis, counts=True, is_scores=True)
        for node in graph.nodes
        if isinstance(node.spec, Softmax) and "log" not in node.op.lower() and (x := node.inputs[0])
    }


def normalized(graph: FloatGraph) -> list[Value]:
    """The tensors whose rows a norm reads."""
    return [
        x
        for node in graph.nodes
        if isinstance(node.spec, LayerNorm)
        and (x := node.inputs[0])
        and node.spec.axis in (-1, (graph.facts[x].rank or 0) - 1)
    ]


def softer_masks(
    graph: FloatGraph, seen: Mapping[Value, Observed]
) -> dict[tuple[Node, int], Array]:
    """Constants such as -1e38 that only hide scores from a softmax, as numbers that integer kernels
    can add to those scores, and that still hide them."""
    depths: dict[Value, float] = {}  # how far down a score must go, for tensors that only mask
    watches, found = softmax_watches(graph), {}
    for node in reversed(graph.model.graph.nodes):
        spec, results = node.spec, graph.results(node)
        adds = isinstance(spec, Elementwise) and spec.function in ("add", "mul")
        if not (adds or isinstance(spec, Where | Softmax) or graph.carried(node)):
            continue
        x = node.inputs[0]
        if isinstance(spec, Softmax):
            own = seen.get(x) if x in watches and x else None
            if x and own and own.least_peak is not None and own.least_peak < LARGEST:
                depths[x] = depths[results[0]] = _MASK_MARGIN * (
                    own.high.max() - own.least_peak + 8
                )
            continue
        readers = [reader for y in results for reader in graph.readers[y]]
        if results and readers and all(r and r.outputs[0] in depths for r in readers):
            depth = max(depths[y] for r in readers if r and (y := r.outputs[0]))
            scaled = graph.scaled(node)  # scores that shrink after masking need a deeper mask
            depths.update(dict.fromkeys(results, depth / min(scaled[1], 1) if scaled else depth))
            for at, array in enumerate(map(graph.constant, node.inputs)):
                if array is not None and array.size and array.min() < min(MASKED, -depth):
                    found[node, at] = np.maximum(array, np.float32(-depth))
    return found


class GridSpans:
    """For grids of one width. No range reaches past what the tensor's readers can tell apart."""

    def __init__(self, graph: FloatGraph, seen: Mapping[Value, Observed], bits: int) -> None:
        self._graph, self._seen, self._bits = graph, seen, bits
        self._informative: dict[Value, Span] = {}
        self._levels: dict[Value, float] = {}  # to clip at, for tensors that only lead to norms
        for node in reversed(graph.model.graph.nodes):
            for y in graph.results(node):
                spans = [self._informative_span(y, reader) for reader in graph.readers[y]] or [
                    Span()
                ]
                self._informative[y] = Span(min(s.low for s in spans), max(s.high for s in spans))
                if bits == 8 and (level := self._level_of(y)):
                    self._levels[y] = level

    def of(self, x: Value) -> Span:
        seen, informative = self._seen.get(x), self._informative.get(x, Span())
        if seen is None:  # it is always empty
            return Span(0, 1)
        ends = np.array([min(seen.low.min(), 0), max(seen.high.max(), 0)], float)
        ends *= _HEADROOM[self._bits]
        limits = self._limits_of(x)
        low, high = np.clip(
            ends, max(informative.low, limits.low), min(informative.high, limits.high)
        )
        if (level := self._levels.get(x, inf)) * _OUTLYING < max(-low, high):
            return Span(max(low, -level), min(high, level))
        if self._bits > 8 or seen.counts is None or seen.counts.sum() < _FEWEST_TO_CUT:
            return Span(low, high)
        return _least_error(seen.counts, Span(low, high), keeps_low=low == informative.low)

    def _level_of(self, x: Value) -> float | None:
        """The terms of a sum are clipped where the sum is."""
        graph, seen, levels = self._graph, self._seen.get(x), list[float]()
        own = None
        if seen and seen.turning is not None:
            weight = _WEIGHT_IN_STREAM if graph.readers[x][1:] else _WEIGHT_AT_NORM
            own = best_level(seen.turning, min(seen.low.min(), 0), max(seen.high.max(), 0), weight)
        for reader in graph.readers[x]:
            if own and reader and isinstance(reader.spec, LayerNorm):
                continue
            passes = reader and (graph.carried(reader) or reader.spec == Elementwise("add"))
            if not (reader and passes and (level := self._levels.get(graph.results(reader)[0]))):
                return None
            levels.append(level)
        return own or max(levels, default=None)

    def _limits_of(self, x: Value) -> Span:
        """What the op that makes a tensor can give."""
        spec = x.producer.spec if x.producer else None
        function = spec and (spec.activation or getattr(spec, "function", None))
        if isinstance(spec, Softmax) and x.producer and "log" not in x.producer.op.lower():
            return Span(0, 1)
        return _RESULTS.get(function or "", Span())

    def _informative_span(self, x: Value, reader: Node | None) -> Span:
        """Beyond this span, the reader's result changes by less than its grid shows."""
        graph, step = self._graph, log(2) * (self._bits + 1)
        if reader is None or not graph.results(reader):
            return Span()
        spec, after = reader.spec, self._informative[graph.results(reader)[0]]
        if limits := graph.clamp_limits(reader):
            return Span(max(limits[0], after.low), min(limits[1], after.high))
        if graph.carried(reader) and len(reader.outputs) == 1 and not _interpolates(reader):
            return after
        if scaled := graph.scaled(reader):
            return Span(after.low / scaled[1], after.high / scaled[1])
        if (
            (seen := self._seen.get(x))
            and seen.least_peak is not None
            and isinstance(spec, Softmax)
        ):
            return Span(min(seen.least_peak, 0) - step - log(len(seen.low)))
        if not isinstance(spec, Elementwise) or spec.activation:
            return Span()
        if spec.function == "add" and len(reader.inputs) == 2 and after.low > -inf:
            other = self._seen.get(root_of(graph, reader.inputs[1 if reader.inputs[0] is x else 0]))
            is_mask = other and other.high.max() <= 0
            return Span(after.low) if is_mask else Span()
        if spec.function == "hard_sigmoid" and spec.parameters[0] > 0:
            slope, shift = spec.parameters
            return Span(-shift / slope, (1 - shift) / slope)
        return {
            "hard_swish": Span(-3),
            "sigmoid": Span(-step, step),
            "tanh": Span(-step / 2, step / 2),
            **dict.fromkeys(("gelu", "gelu_tanh"), Span(-((2 * step) ** 0.5))),
        }.get(spec.function, Span())


_RESULTS = {
    **dict.fromkeys(("sigmoid", "hard_sigmoid"), Span(0, 1)),
    **dict.fromkeys(("tanh", "relu_n1_to_1"), Span(-1, 1)),
    "relu6": Span(0, 6),
    "hard_swish": Span(-0.375),
    **dict.fromkeys(("gelu", "gelu_tanh"), Span(-0.171)),
}


def root_of(graph: FloatGraph, x: Value | None) -> Value:
    """The first tensor that has the grid of this one."""
    assert x
    while x.producer and (carried := graph.carried(x.producer)):
        x = carried
    return x


def _interpolates(node: Node) -> bool:
    return isinstance(node.spec, Resize) and node.spec.mode != "nearest"


def _least_error(counts: Array, whole: Span, *, keeps_low: bool) -> Span:
    """The span for which rounding and clipping together add the least squared error."""
    values, counts = bin_middles()[counts > 0].astype(float), counts[counts > 0]
    values = values.clip(*whole)
    lows, highs = whole.low * (_CUTS[:1] if keeps_low else _CUTS), whole.high * _CUTS
    below = np.square(np.minimum(values - lows[:, None], 0)) @ counts
    above = np.square(np.maximum(values - highs[:, None], 0)) @ counts
    rounded = counts[(abs(values) > 1e-30) & (values > whole.low)].sum()  # the others are exact
    noise = np.square((highs - lows[:, None]) / 255) / 12 * rounded
    errors = noise + _CLIPPING_WEIGHT * (below[:, None] + above)
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return Span(float(lows[low]), float(highs[high]))
