"""Rates from timings. Each timing is of some kernels together, so all rates are fitted at once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import hypot, log, log2
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import linalg, ndimage, sparse

from tensorplan.cost.latency.amounts import Feature
from tensorplan.cost.latency.calibration import Curve, Rates, neighbours
from tensorplan.cost.latency.features import (
    HANDOVER,
    OTHER,
    OTHER_PRODUCT,
    RUN,
    SHARED,
    KernelFeatures,
)
from tensorplan.ir import Array

Key: TypeAlias = tuple[str, str]  # a class of kernel, and one of its terms

_KNOTS, _FINE_KNOTS, _ROUGH_KNOTS = 12, 16, 5  # the most in a curve
_WITHOUT_WORK = (RUN, "view", "tiny", "subgraph")
_STIFFNESS = 0.15  # a step of 1 in a curve's logarithm weighs as much as this error in one timing
_STIFFNESS_BY_NOISE = 4  # the noisier the timings, the more of them it takes to bend a curve
_ANCHORING = 0.01  # keeps a rate that the timings say nothing about from wandering
_OUTLIER = 0.1  # errors past this count in proportion, not squared
_SPELL = 25  # timings in a row that are taken to have met the same conditions
_STEPS = 30
_MOST_LEVERAGE = 0.999
_DIGITS = 3


class TimedKernels(NamedTuple):
    kernels: Sequence[KernelFeatures]
    ns: float
    slowness: float = 0  # of passing data between threads meanwhile: 0 at its best, 1 at its worst


def fit(
    samples: Sequence[TimedKernels], *, noise: float = 0, in_turn: bool = False
) -> dict[str, Rates]:
    """The rates of each class of kernel. `noise` is how much one timing varies if it is repeated.

    `in_turn` says that the samples were timed one after another, in a shuffled order. Where many
    in a row are slow or fast, the machine had left its usual pace, which the rates are for.
    """
    kernels, slowdowns = _fitted(samples, _KNOTS, noise, in_turn)
    pairs = zip(samples, slowdowns, strict=True)
    usual = [
        _roughly(sample.kernels, sample.ns / by) for sample, by in pairs if not sample.slowness
    ]
    rough, _ = _fitted(usual, _ROUGH_KNOTS, noise, in_turn=False)
    return kernels | {name: rough[name] for name in (OTHER, OTHER_PRODUCT) if name in rough}


def fit_curves(samples: Sequence[TimedKernels]) -> dict[str, Rates]:
    """`fit` for kernels that come from no graph, so that no class stands in for the others."""
    return _fitted(samples, _FINE_KNOTS, 0, in_turn=False)[0]


def _roughly(kernels: Sequence[KernelFeatures], ns: float) -> TimedKernels:
    rough = (d if d.name in _WITHOUT_WORK else d.roughly() for d in kernels)
    return TimedKernels([features._replace(shared=()) for features in rough], ns)


def _fitted(
    samples: Sequence[TimedKernels], most_knots: int, noise: float, in_turn: bool
) -> tuple[dict[str, Rates], Array]:
    knots = _knots(samples, most_knots)
    starts = dict(zip(knots, np.cumsum([0, *(len(k) or 1 for k in knots.values())]), strict=False))
    spans = {key: slice(start, start + (len(knots[key]) or 1)) for key, start in starts.items()}
    design = _design(samples, knots, spans)
    rates, misses, slowdowns = _solved(design, list(spans.values()), noise, in_turn)
    parts = design.multiply(rates).tocsc()  # of each timing, as shares of what was measured

    curves: defaultdict[str, dict[str, Curve]] = defaultdict(dict)
    shares: defaultdict[str, Array] = defaultdict(lambda: np.zeros(len(samples)))
    for (name, term), span in spans.items():
        curves[name][term] = Curve(knots[name, term], tuple(map(_rounded, rates[span])))
        shares[name] += parts[:, span].sum(axis=1)
    kernels = {name: Rates(_error(misses, shares[name]), terms) for name, terms in curves.items()}
    return kernels, slowdowns


def _rounded(number: float) -> float:
    return float(f"{number:.{_DIGITS}g}")


def _terms(sample: TimedKernels) -> Iterator[tuple[Key, Feature, float]]:
    for features in sample.kernels:
        for name, terms in ((features.key, features.terms), (SHARED, features.shared)):
            yield from (((name, term.name), term, features.runs or 0) for term in terms)
        for term in features.handover if sample.slowness else ():
            yield (HANDOVER, term.name), term, (features.runs or 0) * sample.slowness


def _knots(samples: Sequence[TimedKernels], most: int) -> dict[Key, tuple[float, ...]]:
    """For each term, powers of 2, 4 or more over the sizes that were timed."""
    seen: defaultdict[Key, set[float]] = defaultdict(set)
    for sample in samples:
        for key, term, _ in _terms(sample):
            seen[key].add(term.size)

    def spread(low: float, high: float) -> tuple[float, ...]:
        first, last = (round(log2(max(size, 1))) for size in (low, high))
        step = (last - first) // most + 1
        powers = range(last, max(first - step // 2, 0) - 1, -step)
        return tuple(2**power for power in reversed(powers))

    return {key: spread(min(s), max(s)) if max(s) else () for key, s in sorted(seen.items())}


def _design(
    samples: Sequence[TimedKernels], knots: dict[Key, tuple[float, ...]], spans: dict[Key, slice]
) -> sparse.csr_array:
    """Times the rates, it gives each sample's prediction over its measurement."""
    entries = [
        (runs * term.amount * weight / sample.ns, row, spans[key].start + knot)
        for row, sample in enumerate(samples)
        for key, term, runs in _terms(sample)
        for knot, weight in neighbours(knots[key], term.size)
    ]
    amounts, rows, columns = zip(*entries, strict=True)
    width = max(span.stop for span in spans.values())
    return sparse.csr_array((amounts, (rows, columns)), shape=(len(samples), width))


def _solved(
    design: sparse.csr_array, spans: Sequence[slice], noise: float, in_turn: bool
) -> tuple[Array, Array, Array]:
    """The rates; each sample's miss, had it been left out of the fit; and its slowdown.

    Gauss-Newton works on the rates' logarithms, which keeps them positive and errors relative.
    """
    width = design.shape[1]
    by_column, start = design.tocsc(), np.zeros(width)
    for span in spans:  # no term can take longer than the whole of any sample
        start[span] = log(0.1 / by_column[:, span].sum(axis=1).max())
    inner = np.array([knot for span in spans for knot in range(span.start + 1, span.stop)], int)
    identity = sparse.eye_array(width, format="csr")
    stiffness = hypot(_STIFFNESS, _STIFFNESS_BY_NOISE * noise)
    slopes = stiffness * (identity[inner] - identity[inner - 1])
    penalty = slopes.T @ slopes + _ANCHORING**2 * identity

    logs, delays = start.copy(), np.zeros(design.shape[0])
    for step in range(_STEPS):
        parts = design.multiply(np.exp(logs)).tocsr()
        totals = parts.sum(axis=1)
        if in_turn and step >= _STEPS // 2:
            delays = _delays(-np.log(totals))
        misses = np.log(totals) + delays
        trust = (1 + (misses**2 + delays**2) / _OUTLIER**2) ** -0.25
        jacobian = parts.multiply((trust / totals)[:, None]).tocsr()
        normal = (jacobian.T @ jacobian + penalty + identity * 0.65**step).toarray()
        gradient = jacobian.T @ (trust * misses) + penalty @ (logs - start)
        logs -= np.clip(linalg.cho_solve(linalg.cho_factor(normal), gradient), -0.5, 0.5)
    leverages = jacobian.multiply(jacobian @ linalg.inv(normal)).sum(axis=1)
    return np.exp(logs), misses / (1 - np.minimum(leverages, _MOST_LEVERAGE)), np.exp(delays)


def _delays(lateness: Array) -> Array:
    """How much later each timing's neighbours were than is usual. Logarithms."""
    local = ndimage.median_filter(lateness, _SPELL)
    delays: Array = local - np.median(local)
    return delays


def _error(misses: Array, shares: Array) -> float:
    """The standard deviation that a normal distribution with this mean miss would have."""
    mean = np.average(np.minimum(np.abs(misses), 1), weights=shares)
    return round(float(mean * np.sqrt(np.pi / 2)), _DIGITS)
