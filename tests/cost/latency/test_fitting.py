"""The fit finds the rates that made-up timings were drawn from."""

from random import Random
from types import SimpleNamespace

import pytest

from tensorplan.cost.latency.amounts import CALL, Feature
from tensorplan.cost.latency.features import KernelFeatures
from tensorplan.cost.latency.fitting import TimedKernels, fit
from tensorplan.cost.latency.prediction import time_of

CACHE = 1 << 20


def features(name, size):
    rows = [SimpleNamespace(runs=1, counts=SimpleNamespace(macs=0, bytes=size))]
    return KernelFeatures(name, rows, 1, name, terms=[CALL, Feature("bytes_by_bytes", size, size)])


def true_ns(name, size):
    """A copy is four times as slow once it leaves the cache."""
    return {"copy": 500 + size * (0.05 if size < CACHE else 0.2), "tanh": 900 + size * 0.5}[name]


def samples(slowdown=lambda index: 1):
    random = Random(0)
    for index in range(400):
        names = random.choices(["copy", "tanh"], k=random.randint(1, 2))
        kernels = [(name, round(2 ** random.uniform(6, 26))) for name in names]
        ns = sum(true_ns(*kernel) for kernel in kernels) * random.lognormvariate(0, 0.03)
        yield TimedKernels([features(*kernel) for kernel in kernels], ns * slowdown(index))


@pytest.mark.parametrize(
    "slowdown",
    [lambda i: 1, lambda i: 5 if i % 17 == 0 else 1, lambda i: 1.5 if 100 < i < 250 else 1],
    ids=["calm", "outliers", "a busy spell"],
)
def test_rates_are_recovered(slowdown):
    rates = fit(list(samples(slowdown)), in_turn=True)
    for name in ("copy", "tanh"):
        for size in (100, CACHE // 16, CACHE * 16):
            found = time_of(features(name, size).terms, rates[name])
            assert found == pytest.approx(true_ns(name, size), rel=0.06)


def test_the_error_is_that_of_the_timings():
    assert fit(list(samples()))["tanh"].error == pytest.approx(0.03, abs=0.015)
