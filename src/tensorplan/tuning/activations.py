"""What the tensors around each layer hold when the model runs on samples."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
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
from tensorplan.quantization.normalized import turning
from tensorplan.quantization.statistics import (
    LARGEST,
    MASKED,
    Observed,
    Observer,
    Watch,
    counted,
    merged,
)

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
    taps: dict[Value, tuple[int, ...]] = {}
    for layer in layers:
        if with_examples and layer.kind != "table" and not layer.is_depthwise:
            taps[layer.x] = max(taps.get(layer.x, ()), layer.weights().shape[2:])
        if layer.kind == "conv":
            axes |= {value: 1 for value in (layer.x, layer.y) if value not in axes}
        elif layer.kind == "matmul":
            axes[layer.x] = -1
    watches = {value: Watch(axis, taps.get(value)) for value, axis in axes.items()}
    return watched(model, watches, samples, threads)


def observer(samples: Sequence[Tensors], threads: int | None = None) -> Observer:
    return partial(watched, samples=samples, threads=threads)


def watched(
    model: Model, watches: Mapping[Value, Watch], samples: Sequence[Tensors], threads: int | None
) -> dict[Value, Observed]:
    """Of any tensors of the main graph."""
    if not watches:
        return {}
    with isolated(exposing(model, watches), EngineConfig(threads=threads)) as session:
        model.files.release_pages()
        found = session.in_child(_observe, {v.name: w for v, w in watches.items()}, samples)
    return {value: found[value.name] for value in watches if value.name in found}


def _observe(
    session: IsolatedSession, watches: Mapping[str, Watch], samples: Sequence[Tensors]
) -> dict[str, Observed]:
    parts: defaultdict[str, list[Observed]] = defaultdict(list)
    for feeds in samples:
        for name, x in run_here(session, feeds).items():
            if x.size and (seen := _seen(np.atleast_1d(x), watches[name], len(samples))):
                parts[name].append(seen)
    return {name: merged(parts.pop(name)) for name in [*parts]}


def _seen(x: Array, watch: Watch, samples: int) -> Observed | None:
    others = tuple(np.delete(np.arange(x.ndim), watch.axis))
    low, high = x.min(others), x.max(others)
    if watch.counts and not -LARGEST <= low.min() <= high.max() <= LARGEST:
        x = np.nan_to_num(x).clip(-LARGEST, LARGEST)
        low, high = x.min(others), x.max(others)
    if not np.isfinite([low, high]).all():
        return None
    seen = Observed(x.mean(others), low, high, x.size // len(low), x.std(others))
    if watch.taps is not None:
        last = np.moveaxis(x, watch.axis, -1)
        seen = seen._replace(examples=_examples(last, watch.taps, samples))
    if watch.is_normalized:
        seen = seen._replace(turning=turning(x.reshape(-1, x.shape[-1])))
    if watch.is_scores:
        peaks = x.max(watch.axis)
        seen = seen._replace(least_peak=float(peaks.min(where=peaks > MASKED, initial=LARGEST)))
    return seen._replace(counts=counted(x).astype(np.float32)) if watch.counts else seen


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
