"""How far a tensor is from the reference's."""

from math import inf, sqrt

import numpy as np

from tensorplan.evaluation.arrays import widened
from tensorplan.ir import Array

EXACT = 3e-5  # what one layer in float32 may be off by, for sums in another order
_MASK, _HUGE_MASK = -5e3, -1e8  # attention adds -10000, -1e9 or the least float
_MOST_MASK_LEVELS = 4  # in steps of an eighth of a doubling; two masks may be added together


def is_masked(expected: Array, found: Array) -> Array:
    """Where both hold a mask, of whatever size. Only a huge one may have become infinite."""
    is_mask = (expected < (_HUGE_MASK if _reaches_masks(expected) else _MASK)) & (found < _MASK)
    return np.asarray(is_mask & (np.isfinite(found) | (expected < _HUGE_MASK)))


def _reaches_masks(array: Array) -> bool:
    """Whether ordinary values are as low as a small mask. Masks lie together, far from the rest."""
    low = array[(array < _MASK / 10) & (array >= _HUGE_MASK)].astype(np.float64)
    levels = np.unique(np.round(8 * np.log2(-low)))
    return bool((low >= _MASK).any()) or len(levels) > _MOST_MASK_LEVELS


def comparable(expected: Array, found: Array) -> tuple[Array, Array]:
    """The elements, flat, without masks and without NaN or infinities that both have."""
    x, y = expected.ravel(), found.ravel()
    if np.isfinite(x).all() and x.min(initial=0) >= _MASK:
        return x, y
    is_alike = ~np.isfinite(x) & ((x == y) | (np.isnan(x) & np.isnan(y)))
    kept = ~(is_alike | is_masked(x, y))
    return x[kept], y[kept]


def distance(expected: Array, found: Array) -> float:
    """The relative L2 distance. It is infinite where NaN or infinities differ, or the sizes."""
    if expected.size != found.size:
        return inf
    x, y = comparable(expected, found)
    squares, gaps = 0.0, 0.0
    with np.errstate(all="ignore"):
        for a, b in zip(widened(x), widened(y), strict=True):
            squares, gaps = squares + float(a @ a), gaps + float((b - a) @ (b - a))
    if not gaps < inf:
        return inf
    return sqrt(gaps / squares) if squares else min(sqrt(gaps), 1)


def root_mean_square(array: Array) -> float:
    return sqrt(sum(float(chunk @ chunk) for chunk in widened(array)) / max(array.size, 1))
