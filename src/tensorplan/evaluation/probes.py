"""Samples at other sizes and in a mixed batch, made from the user's own.

A model with open dims takes far more than the samples show. These cut and repeat the samples'
elements, so that they stay like real data.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorplan.engines.base import Tensors
from tensorplan.evaluation.arrays import shapes_of
from tensorplan.evaluation.sizes import is_modest
from tensorplan.ir import UNKNOWN, Fact, Model
from tensorplan.ops.elementwise import Elementwise

_MOST_DIMS = 4
_BATCH_ROWS = 5
_STRIDE = 32  # models with strides take only multiples of this

_Axes: TypeAlias = Sequence[tuple[str, int]]  # of inputs, by name and position


class ProbeSample(NamedTuple):
    feeds: Tensors
    rows: int = 1  # how many whole samples it holds, if it is a batch of them


def probes(model: Model, samples: Sequence[Tensors]) -> Iterator[list[ProbeSample]]:
    """Kinds of case. Of each list, the first that the original takes will do."""
    sample = samples[0]
    dims = _open_dims(model, sample)
    for axes in dims[:_MOST_DIMS]:
        size = sample[axes[0][0]].shape[axes[0][1]]
        if is_batch := axes is dims[0] and axes[0][1] == 0 and bool(samples[1:]):
            yield [_batch(samples, axes)]
        odd, smaller = size * 2 // 3 | 1, size // 2 // _STRIDE * _STRIDE
        cases = [[0], [1], [odd + 2 if odd == size else odd, smaller or size + _STRIDE]]
        for sizes in cases if is_batch else [*cases, [2 * size + 1, 2 * size, size + _STRIDE]]:
            resized = (_resized(sample, dict.fromkeys(axes, n)) for n in sizes if n != size)
            yield [ProbeSample(feeds) for feeds in resized if is_modest(shapes_of(feeds))]
    if dims[1:]:
        yield [ProbeSample(_resized(sample, {axis: 1 for axes in dims for axis in axes}))]


def nan_probes(model: Model, sample: Tensors) -> Iterator[list[ProbeSample]]:
    """For a model that looks for NaN, as PyTorch's attention does, a sample with one."""
    specs = (node.spec for graph in model.graph.walk() for node in graph.nodes)
    if any(isinstance(spec, Elementwise) and spec.function == "is_nan" for spec in specs):
        for name, array in sample.items():
            if isinstance(array, np.ndarray) and array.dtype.kind == "f" and array.size > 1:
                (spoiled := array.copy()).flat[0] = np.nan
                yield [ProbeSample({**sample, name: spoiled})]


def silenced(sample: Tensors) -> Tensors | None:
    """With zeros in its largest input, if that is of floats: silence, or a blank image."""
    name = max(sample, key=lambda name: np.size(sample[name]), default="")
    array = sample.get(name)
    is_signal = isinstance(array, np.ndarray) and array.dtype.kind == "f"
    return {**sample, name: np.zeros_like(array)} if is_signal else None


def takes(inputs: Mapping[str, Fact | None], feeds: Tensors) -> bool:
    """Whether a model's declared inputs allow a sample's sizes."""
    shapes = shapes_of(feeds)
    return not any(x and x.contradicts(x.like(shapes.get(name))) for name, x in inputs.items())


def _open_dims(model: Model, sample: Tensors) -> list[_Axes]:
    """The axes that change together: those with one name, or else at one place and size."""
    groups: defaultdict[object, list[tuple[str, int]]] = defaultdict(list)
    for value in model.graph.inputs:
        array, fact = sample.get(value.name), value.open_type
        if isinstance(array, np.ndarray) and array.size and fact:
            for axis, dim in enumerate(fact.shape or [UNKNOWN] * array.ndim):
                if not isinstance(dim, int):
                    key = axis if dim is UNKNOWN else dim, array.shape[axis]
                    groups[key].append((value.name, axis))
    return sorted(groups.values(), key=lambda axes: axes[0][1] > 0)


def _resized(sample: Tensors, sizes: Mapping[tuple[str, int], int]) -> dict[str, Any]:
    feeds = dict(sample)
    for (name, axis), size in sizes.items():
        feeds[name] = np.take(feeds[name], np.arange(size), axis, mode="wrap")
    return feeds


def _batch(samples: Sequence[Tensors], axes: _Axes) -> ProbeSample:
    """Samples of the first one's shapes, from the quietest to the loudest."""
    first = samples[0]

    def loudness(sample: Tensors) -> float:
        arrays = (sample[name] for name, _ in axes if sample[name].dtype.kind == "f")
        return sum(float(abs(array).max()) for array in arrays)

    alike = [sample for sample in samples if shapes_of(sample) == shapes_of(first)]
    ordered = sorted(alike, key=loudness)
    picked = [ordered[round(at)] for at in np.linspace(0, len(ordered) - 1, _BATCH_ROWS)]
    once = dict(reversed(axes))  # an input may have the dim on two axes
    joined = {name: np.concatenate([s[name] for s in picked], axis) for name, axis in once.items()}
    return ProbeSample({**first, **joined}, _BATCH_ROWS)
