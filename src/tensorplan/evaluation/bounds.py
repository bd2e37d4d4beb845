"""What errors on some samples say about other inputs."""

from collections.abc import Sequence
from math import exp, inf, log, pi, sqrt
from statistics import fmean, stdev

import numpy as np
import scipy  # which loads `special` on first use, as that takes 0.2 s

from tensorplan.engines.base import Tensors
from tensorplan.evaluation.metrics import Error, arrays_in, changes, relative_distance

_QUANTILE = 0.998
_GUMBEL_DEVIATIONS = (-log(-log(_QUANTILE)) - np.euler_gamma) * sqrt(6) / pi
CONFIDENCE = 0.95
_FAINT = 1e-3


def error_bound(errors: Sequence[Error], count: int) -> float:
    """The error to expect of fresh samples, with a margin. These may be the first of `count`."""
    scale = count / len(errors)
    shares = (share_bound(k * scale, n * scale) for k, n in changes(errors).values())
    return max([distance_bound([error.distance for error in errors], count), *shares])


def distance_bound(distances: Sequence[float], count: int) -> float:
    """An estimate of a distance that few fresh samples exceed. It is no guarantee.

    A sample's error comes mostly from its few worst tokens or pixels. So its logarithm is taken to
    have the tail of a maximum, Gumbel's; a normal tail is exceeded far more often than it says.
    """
    worst = max(distances)
    if not (0 < worst < inf and distances[1:]):
        return worst
    logs = [log(max(each, worst / 4)) for each in distances]  # small errors say nothing of large
    widening = float(
        scipy.special.stdtrit(count - 1, _QUANTILE) / scipy.special.ndtri(_QUANTILE)
    ) * sqrt(1 + 1 / count)
    return max(worst, exp(fmean(logs) + _GUMBEL_DEVIATIONS * widening * stdev(logs)))


def share_bound(count: float, total: float) -> float:
    """The largest true share that `count` of `total` allows, with 95% confidence."""
    return (
        float(scipy.special.betaincinv(count + 1, total - count, CONFIDENCE))
        if count < total
        else 1.0
    )


def informative_error(outputs: Sequence[Tensors], names: Sequence[str], is_seeded: bool) -> float:
    """The largest error that some samples can tell from a ruined model, by the outputs in `names`.

    An error as large as the outputs' own differences could hide a model that ignores its inputs.
    Outputs that are all but zero on seeded inputs show only that the model does not look for noise.
    """
    limits = []
    for name in names:
        first = outputs[0][name]
        floats = [array for array in arrays_in(first) if array.dtype.kind == "f" and array.size]
        if is_seeded and floats and not any(np.abs(array).mean() > _FAINT for array in floats):
            return 0
        distances = (relative_distance({name: first}, {name: other[name]}) for other in outputs[1:])
        limits.append(max(distances, default=0.0) / 2)
    # A real sample's outputs may include one that hardly depends on it, such as a mask.
    return (min if is_seeded else max)(limits, default=0.0)
