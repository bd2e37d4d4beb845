"""What samples showed of a tensor, to which ranges and scales are fitted."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from tensorplan.ir import Array, Model, Value

_HEADROOM = 1.05  # fresh inputs reach a little further than the samples did
_BULK = 3  # deviations around a channel's mean in one sample
_DRIFT = 4.4  # deviations of that from sample to sample: Gumbel's quantile of 99.8%

_DROPPED_BITS = 18  # of a float32 in a histogram, which leaves 32 bins to each doubling
LARGEST = 1e9  # magnitude that a histogram records
MASKED = -1000  # scores below this are masked


class Watch(NamedTuple):
    """What to record of a tensor."""

    axis: int = -1  # of its channels
    taps: tuple[int, ...] | None = None  # of the window that examples are taken in, if they are
    counts: bool = False  # how many elements have each size
    is_scores: bool = False  # a softmax reads it along `axis`
    is_normalized: bool = False  # a norm reads it along its last axis


class Observed(NamedTuple):
    """What the samples showed of one tensor. The arrays have an entry for each channel."""

    mean: Array
    low: Array
    high: Array
    rows: int  # the most elements that a channel had
    deviation: Array
    examples: Array | None = None  # some rows of a product's input, or windows of a convolution's
    counts: Array | None = None  # of the elements that are nearest to each of `bin_middles()`
    least_peak: float | None = None  # of the rows of scores that are not wholly masked
    turning: Array | None = None  # see `normalized.turning`

    @property
    def limits(self) -> tuple[float, float]:
        """The range to quantize in. Cutting off outliers made errors on fresh inputs larger."""
        return float(self.low.min()) * _HEADROOM, float(self.high.max()) * _HEADROOM

    @property
    def reach(self) -> Array:
        """How far each channel strays from its mean."""
        reach: Array = np.maximum(self.high - self.mean, self.mean - self.low)
        return reach


def merged(parts: Sequence[Observed]) -> Observed:
    """Of all the samples, from each one's own.

    The ranges reach as far as a fresh sample's bulk may. Cutting off a lone outlier does little
    harm, but a whole channel can move with an input's brightness or loudness, and cutting that off
    multiplies the error. Scores move with their mask, which says nothing of how high they may go.
    """
    means, lows, highs, rows, deviations, examples, counts, peaks, turns = zip(*parts, strict=True)
    centres, reaches = np.array(means), _BULK * np.array(deviations)
    low, high = np.min(lows, 0), np.max(highs, 0)
    if parts[1:] and peaks[0] is None:
        bottoms, tops = np.maximum(lows, centres - reaches), np.minimum(highs, centres + reaches)
        least = np.minimum(low, bottoms.mean(0) - _DRIFT * bottoms.std(0, ddof=1))
        low = least if low.min() < 0 else np.maximum(least, 0)  # as after a ReLU
        most = np.maximum(high, tops.mean(0) + _DRIFT * tops.std(0, ddof=1))
        high = most if high.max() > 0 else np.minimum(most, 0)  # as in a mask
    deviation = np.sqrt(np.mean(np.square(deviations), 0) + np.var(means, 0))
    taken = [each for each in examples if each is not None]
    return Observed(
        centres.mean(0),
        low,
        high,
        max(rows),
        deviation,
        np.concatenate(taken) if taken else None,
        None if counts[0] is None else np.sum(counts, 0),
        None if peaks[0] is None else min(peaks),
        None if turns[0] is None else np.sum(turns, 0),
    )


Observer: TypeAlias = Callable[[Model, Mapping[Value, Watch]], Mapping[Value, Observed]]
"""Runs a model on the samples."""


def counted(x: Array) -> Array:
    """A histogram by the floats' leading bits, which needs no range beforehand."""
    return np.bincount(
        x.ravel().view(np.uint32) >> _DROPPED_BITS, minlength=1 << 32 - _DROPPED_BITS
    )


def bin_middles() -> Array:
    leading = np.arange(1 << 32 - _DROPPED_BITS, dtype=np.uint32) << _DROPPED_BITS
    return np.asarray((leading | 1 << _DROPPED_BITS - 1).view(np.float32))
