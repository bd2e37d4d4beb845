"""How far to clip a tensor that a norm reads.

In a transformer, a few tokens have elements hundreds of times the size of the rest. A grid that
spans them leaves nothing of the other tokens. But a norm keeps only a row's direction, which
clipping those elements changes little. So clipping and rounding are weighed by that direction.
"""

import numpy as np

from tensorplan.ir import Array

LEVELS = np.exp2(np.arange(-48, 81) / 4)  # at which clipping is tried
_LEAST_SHARE = 1 / 2  # of a typical row's largest element, below which it is not
_TINY = 1e-30


def turning(rows: Array) -> Array:
    """For each level, two sums over the rows, of the squared change in their directions: what
    clipping there adds, and what noise of variance 1 then adds."""
    peaks, squares = abs(rows).max(1), np.square(rows).sum(1, dtype=float)
    rows, peaks, squares = (each[squares > _TINY] for each in (rows, peaks, squares))
    sums = np.array([np.zeros(len(LEVELS)), np.full(len(LEVELS), (1 / squares).sum())])
    least = np.median(peaks) * _LEAST_SHARE if len(peaks) else 0
    sums[0, least > LEVELS] = np.inf
    for at in np.flatnonzero((least <= LEVELS) & (peaks.max(initial=0) > LEVELS)):
        is_cut = peaks > LEVELS[at]
        whole, before = rows[is_cut], squares[is_cut]
        cut = whole.clip(-LEVELS[at], LEVELS[at], dtype=np.float32)
        after = np.square(cut).sum(1, dtype=float)
        cosines = (cut * whole).sum(1, dtype=float) / np.sqrt(before * after)
        sums[:, at] += (2 - 2 * cosines).sum(), (1 / after - 1 / before).sum()
    sums[1] *= rows.shape[1]
    return sums


def best_level(sums: Array, low: float, high: float, clipping_weight: float) -> float:
    """For 8 bits, from the sums of `turning` and the tensor's whole range."""
    steps = (np.minimum(LEVELS, high) + np.minimum(LEVELS, -low)) / 255
    at = int(np.argmin(clipping_weight * sums[0] + sums[1] * steps**2 / 12))
    return float(LEVELS[at]) if sums[0, at] and LEVELS[at] < LEVELS[-1] else np.inf
