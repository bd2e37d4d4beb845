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

_HEADROOM = 1.05  # fresh inputs reach a little further than the samples did


class Observed(NamedTuple):
    """What the samples showed of one tensor. The arrays have an entry for each channel."""

    mean: Array
    low: Array
    high: Array
    rows: int  # the most elements that a channel had

    @property
    def limits(self) -> tuple[float, float]:
        """The range to quantize in. Cutting off outliers made errors on fresh inputs larger."""
        return float(self.low.min()) * _HEADROOM, float(self.high.max()) * _HEADROOM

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
        model.files.release_pages()
        found = session.in_child(_observe, {v.name: axis for v, axis in axes.items()}, samples)
    return {value: found[value.name] for value in axes if value.name in found}


def _observe(
    session: IsolatedSession, axes: Mapping[str, int], samples: Sequence[Tensors]
) -> dict[str, Observed]:
    parts: defaultdict[str, list[Observed]] = defaultdict(list)
    for feeds in samples:
        for name, x in opened_here(session)(feeds).items():
            if x.size and np.isfinite(x).all():
                others = tuple(np.delete(np.arange(x.ndim), axes[name]))
                rows = x.size // x.shape[axes[name]]
                parts[name].append(Observed(x.mean(others), x.min(others), x.max(others), rows))
    return {name: _merged(seen) for name, seen in parts.items()}


def _merged(parts: Sequence[Observed]) -> Observed:
    means, lows, highs, rows = zip(*parts, strict=True)
    return Observed(np.mean(means, 0), np.min(lows, 0), np.max(highs, 0), max(rows))
