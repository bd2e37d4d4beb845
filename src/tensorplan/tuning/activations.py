"""What the tensors around each layer hold when the model runs on samples."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import prod

import numpy as np
from ml_dtypes import bfloat16
from numpy.lib.stride_tricks import sliding_window_view

from tensorplan.editing.parts import exposing
from tensorplan.engines.base import Tensors
from tensorplan.engines.config import EngineConfig
from tensorplan.engines.isolated import IsolatedSession, isolated, run_here
from tensorplan.ir import Array, Model, Value
from tensorplan.quantization.layers import Layer
from tensorplan.quantization.statistics import Observed, merged

_EXAMPLES_PER_TERM, _MOST_EXAMPLES = 8, 2048


def observed(
    model: Model,
    layers: Iterable[Layer],
    samples: Sequence[Tensors],
    threads: int | None,
    *,
    with_examples: bool = False,
) -> dict[Value, Observed]:
    """A tensor that is empty or not finite on every sample is left out."""
    axes: dict[Value, int] = {}
    taps: dict[str, tuple[int, ...]] = {}  # of the window that examples are taken in
    for layer in layers:
        if with_examples and layer.kind != "table" and not layer.is_depthwise:
            taps[layer.x.name] = max(taps.get(layer.x.name, ()), layer.weights().shape[2:])
        if layer.kind == "conv":
            axes |= {value: 1 for value in (layer.x, layer.y) if value not in axes}
        elif layer.kind == "matmul":
            axes[layer.x] = -1
    with isolated(exposing(model, axes), EngineConfig(threads=threads)) as session:
        model.files.release_pages()
        found = session.in_child(
            _observe, {v.name: axis for v, axis in axes.items()}, taps, samples
        )
    return {value: found[value.name] for value in axes if value.name in found}


def _observe(
    session: IsolatedSession,
    axes: Mapping[str, int],
    taps: Mapping[str, tuple[int, ...]],
    samples: Sequence[Tensors],
) -> dict[str, Observed]:
    parts: defaultdict[str, list[Observed]] = defaultdict(list)
    for feeds in samples:
        for name, x in run_here(session, feeds).items():
            if x.size and np.isfinite(x).all():
                others = tuple(np.delete(np.arange(x.ndim), axes[name]))
                ends, rows = (x.min(others), x.max(others)), x.size // x.shape[axes[name]]
                seen = Observed(x.mean(others), *ends, rows, x.std(others))
                if name in taps:
                    last = np.moveaxis(x, axes[name], -1)
                    seen = seen._replace(examples=_examples(last, taps[name], len(samples)))
                parts[name].append(seen)
    return {name: merged(seen) for name, seen in parts.items()}


def _examples(x: Array, taps: tuple[int, ...], samples: int) -> Array | None:
    """One sample's share of them, as [count, *taps, channels]. The channels of `x` are last."""
    if any(size < count for size, count in zip(x.shape[1:], taps, strict=False)):
        return None
    windows = sliding_window_view(x[None], taps, tuple(range(2, 2 + len(taps))))
    windows = np.moveaxis(windows, x.ndim, -1)
    places, terms = windows.shape[: x.ndim], prod(windows.shape[x.ndim :])
    count = min(-(-min(_EXAMPLES_PER_TERM * terms, _MOST_EXAMPLES) // samples), prod(places))
    picks = np.random.default_rng(x.size).choice(prod(places), count, replace=False)
    return np.asarray(windows[np.unravel_index(picks, places)], bfloat16)
