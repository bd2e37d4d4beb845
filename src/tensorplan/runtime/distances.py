"""The relative L2 distance between outputs, for models that are meant to differ a little."""

from collections.abc import Iterator, Mapping
from math import inf, sqrt
from typing import Any

import numpy as np

from tensorplan.ir import Array
from tensorplan.runtime.backends import Tensors

_CHUNK = 1 << 16


def relative_distance(expected: Tensors, found: Tensors) -> float:
    """The largest relative L2 distance of an output."""
    return max((distance(expected[name], found.get(name)) for name in expected), default=0.0)


def distance(expected: Any, found: Any) -> float:
    """NaN and infinities must be in the same places, and text must be the same."""
    wanted, given = list(arrays_in(expected)), list(arrays_in(found))
    if [array.shape for array in wanted] != [array.shape for array in given]:
        return inf
    gap = size = 0.0
    for a, b in zip(wanted, given, strict=True):
        if a.dtype.kind in "OSU" or b.dtype.kind in "OSU":
            gap += 0 if np.array_equal(a, b) else inf
            continue
        for start in range(0, a.size, _CHUNK):
            x, y = (array.reshape(-1)[start : start + _CHUNK] for array in (a, b))
            x, y = (part.astype(complex if a.dtype.kind == "c" else float) for part in (x, y))
            # A mask such as -1e9 would hide every error beside it.
            ordinary = abs(x) < 1e8
            if not ordinary.all():
                if not np.allclose(x[~ordinary], y[~ordinary], rtol=0.01, equal_nan=True):
                    return inf
                x, y = x[ordinary], y[ordinary]
            gap, size = gap + _squares(x - y), size + _squares(x)
    return 0.0 if gap == 0 else sqrt(gap / size) if size and gap == gap else inf


def _squares(vector: Array) -> float:
    with np.errstate(all="ignore"):
        return float(np.square(abs(vector)).sum())


def arrays_in(output: Any) -> Iterator[Array]:
    if isinstance(output, list | Mapping):
        for item in output.values() if isinstance(output, Mapping) else output:
            yield from arrays_in(item)
    else:
        yield np.asarray(output)
