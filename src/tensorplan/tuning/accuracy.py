"""What errors on some samples say about other inputs."""

from collections.abc import Callable, Sequence
from math import exp, inf, log, pi, sqrt
from statistics import fmean, stdev
from typing import TypeAlias

import numpy as np
from scipy.special import ndtri, stdtrit

from tensorplan.runtime.backends import Tensors
from tensorplan.runtime.distances import arrays_in, distance

Metric: TypeAlias = Callable[[Tensors, Tensors], float]
"""The error of one sample, from the original's outputs and a candidate's."""

ROUNDING = 1e-4  # what float32 is allowed, for sums in another order
_CONFIDENCE = 0.998
_GUMBEL_DEVIATIONS = (-log(-log(_CONFIDENCE)) - np.euler_gamma) * sqrt(6) / pi
_FAINT = 1e-3


def expected_bound(errors: Sequence[float], count: int) -> float:
    """An error that about 1 in 500 fresh samples should exceed.

    A sample's error comes mostly from its few worst tokens or pixels. So its logarithm is taken to
    have the tail of a maximum, Gumbel's; a normal tail is exceeded far more often than it says.
    The bound is as tight as `count` errors allow, of which these may be only the first.
    """
    worst = max(errors)
    if not (0 < worst < inf and errors[1:]):
        return worst
    logs = [log(max(error, worst / 4)) for error in errors]  # small errors say nothing of large
    doubt = float(stdtrit(count - 1, _CONFIDENCE) / ndtri(_CONFIDENCE)) * sqrt(1 + 1 / count)
    return max(worst, exp(fmean(logs) + _GUMBEL_DEVIATIONS * doubt * stdev(logs)))


def telling_error(first: Tensors, second: Tensors, computed: Sequence[str]) -> float:
    """The largest error that means something, by the outputs of two seeded samples.

    An error as large as the outputs' own difference could hide a model that ignores its inputs.
    Outputs that are all but zero show only that noise is not what the model looks for.
    """
    for name in computed:
        floats = [
            array for array in arrays_in(first[name]) if array.dtype.kind == "f" and array.size
        ]
        if floats and not any(np.abs(array).mean() > _FAINT for array in floats):
            return 0
    return min((distance(first[name], second[name]) / 2 for name in computed), default=0.0)
