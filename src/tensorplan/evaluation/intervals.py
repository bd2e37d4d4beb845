"""Estimates from samples, with confidence intervals. Each end holds with 95% confidence."""

from collections.abc import Sequence
from math import atanh, ceil, hypot, inf, log, sqrt, tanh
from typing import NamedTuple

import numpy as np
import scipy  # which loads `special` on first use, as that takes 0.2 s

from tensorplan.evaluation.bounds import CONFIDENCE, share_bound

FEWEST_FOR_A_MEAN = 8  # errors are skewed, so fewer say too little of their spread
_RANK_VARIANCE = 1.06  # of Spearman's correlation over Pearson's (Fieller, Hartley and Pearson)


class Interval(NamedTuple):
    value: float
    low: float
    high: float

    def clipped(self, least: float, most: float) -> "Interval":
        return Interval(*(min(max(each, least), most) for each in self))


def mean_interval(values: Sequence[float]) -> Interval:
    """Student's."""
    mean = float(np.mean(values))
    if not np.isfinite(mean):
        return Interval(mean, mean, mean)
    if len(values) < FEWEST_FOR_A_MEAN:
        return Interval(mean, -inf, inf)
    reach = (
        scipy.special.stdtrit(len(values) - 1, CONFIDENCE)
        * np.std(values, ddof=1)
        / sqrt(len(values))
    )
    return Interval(mean, mean - float(reach), mean + float(reach))


def share_interval(counts: Sequence[tuple[float, float]]) -> Interval:
    """Clopper and Pearson's, from each sample's hits and trials.

    A sample's trials, such as its tokens, tend to fail together. They then count as fewer, by
    Korn and Graubard's effective sample size.
    """
    hits, trials = np.array(counts, float).reshape(-1, 2).T
    if not (total := float(trials.sum())):
        return Interval(1, 0, 1)
    share = float(hits.sum()) / total
    if 0 < share < 1:
        variance = float(np.square(hits - share * trials).sum())
        total /= max(variance / (total * share * (1 - share)), 1)
    return Interval(
        share, 1 - share_bound((1 - share) * total, total), share_bound(share * total, total)
    )


def difference_interval(a: Interval, b: Interval) -> Interval:
    """Of a - b, by Newcombe's method."""
    value = a.value - b.value
    below, above = (
        hypot(a.value - a.low, b.high - b.value),
        hypot(a.high - a.value, b.value - b.low),
    )
    return Interval(value, value - below, value + above)


def correlation_interval(correlation: float, count: int) -> Interval:
    """Of a rank correlation, by Fisher's transformation."""
    if count < FEWEST_FOR_A_MEAN:
        return Interval(correlation, -1, 1)
    if abs(correlation) >= 1:
        return Interval(correlation, correlation, correlation)
    reach = float(scipy.special.ndtri(CONFIDENCE)) * sqrt(_RANK_VARIANCE / (count - 3))
    return Interval(correlation, tanh(atanh(correlation) - reach), tanh(atanh(correlation) + reach))


def trials_to_show(share: float) -> int:
    """How many trials, with no miss among them, show that the true share is at least this."""
    return ceil(log(1 - CONFIDENCE) / log(share))
