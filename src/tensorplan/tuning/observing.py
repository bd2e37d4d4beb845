"""What the tensors around each layer hold when the model runs on samples."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tensorplan.ir import Array, Cloner, Model, Value
from tensorplan.runtime.backends import Options, Tensors, written
from tensorplan.runtime.isolated import IsolatedSession, isolated, opened_here
from tensorplan.tuning.layers import Layer

_TAIL = 512  # how many of the most extreme elements are kept from each sample
_STEPS = 255


class Observed(NamedTuple):
    """Of one tensor. The arrays have an entry for each channel."""

    mean: Array
    low: Array
    high: Array
    clipped: tuple[float, float]  # the range in which 8 bits lose the least

    @property
    def reach(self) -> Array:
        """How far each channel strays from its mean."""
        reach: Array = np.maximum(self.high - self.mean, self.mean - self.low)
        return reach


def observed(
    model: Model, layers: Iterable[Layer], samples: Sequence[Tensors], threads: int
) -> dict[Value, Observed]:
    """A tensor that is empty or not finite on every sample is left out."""
    axes: dict[Value, int] = {}
    for layer in layers:
        if layer.kind == "conv":
            axes |= {value: 1 for value in (layer.x, layer.y) if value not in axes}
        elif layer.kind == "matmul":
            axes[layer.x] = -1
    cloner = Cloner()
    probe = cloner.model(model)
    probe.graph = replace(probe.graph, outputs=[cloner.values[value] for value in axes])
    with written(probe) as path, isolated(probe, path, "onnxruntime", Options(threads)) as session:
        found = session.in_child(_observe, {v.name: axis for v, axis in axes.items()}, samples)
    return {value: found[value.name] for value in axes if value.name in found}


def _observe(
    session: IsolatedSession, axes: Mapping[str, int], samples: Sequence[Tensors]
) -> dict[str, Observed]:
    parts: defaultdict[str, list[tuple[Array, Array, Array, Array, int]]] = defaultdict(list)
    for feeds in samples:
        for name, x in opened_here(session)(feeds).items():
            if x.size and np.isfinite(x).all():
                others = tuple(np.delete(np.arange(x.ndim), axes[name]))
                ordered = np.sort(x, axis=None)
                tails = np.r_[ordered[:_TAIL], ordered[_TAIL:][-_TAIL:]]
                part = x.mean(others), x.min(others), x.max(others), tails, int(np.count_nonzero(x))
                parts[name].append(part)
    found = {}
    for name, seen in parts.items():
        means, lows, highs, tails, counts = zip(*seen, strict=True)
        clipped = _best_range(np.concatenate(tails), sum(counts))
        found[name] = Observed(np.mean(means, 0), np.min(lows, 0), np.max(highs, 0), clipped)
    return found


def _best_range(tails: Array, count: int) -> tuple[float, float]:
    """A narrower range has finer steps for all `count` elements, and cuts off the `tails`."""
    ends = [min(float(tails.min()), 0), max(float(tails.max()), 0)]
    for side, sign in ((1, 1), (0, -1)):
        tried = ends[side] * np.linspace(1, 0.5, 26)
        cut = np.square(np.maximum(sign * (tails - tried[:, None]), 0)).sum(axis=1)
        rounded = count * np.square((tried - ends[1 - side]) / _STEPS) / 12
        # Fresh inputs reach further than the samples did, so what is cut off counts double.
        ends[side] = float(tried[np.argmin(2 * cut + rounded)])
    return ends[0], ends[1]
