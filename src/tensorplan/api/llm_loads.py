"""`llm` for a load: its arguments, and the search among devices, precisions and splits."""

from collections.abc import Iterable, Sequence
from itertools import product
from math import ceil, inf

from tensorplan.api.arguments import several
from tensorplan.cost.device import Device, is_number
from tensorplan.errors import CheckError, UsageError, option
from tensorplan.generation.engine import Workload
from tensorplan.generation.language_model import as_traced
from tensorplan.generation.planning import Question, engine_name, setup_for
from tensorplan.generation.sizing import Demand, Deployment, cheapest_first, deployment
from tensorplan.ir import Model

_PERCENTILE, _MOST_PERCENTILE = 95, 99.5  # past which too few of the simulated requests decide it
_SPLITS = (1, 2, 4, 8)  # within one machine
_MOST_PER_S = 1e9


def load_of(
    rps: float | None,
    max_ttft_ms: float | None,
    max_tpot_ms: float | None,
    percentile: float | None,
    price: float | Iterable[float] | None,
) -> Demand | None:
    given = [("rps", rps), ("max_ttft_ms", max_ttft_ms), ("max_tpot_ms", max_tpot_ms)]
    given += [("percentile", percentile), *(("price", each) for each in several(price))]
    for name, number in given:
        if number is not None and not (is_number(number) and 0 < number < _MOST_PER_S):
            raise UsageError(f"{option(name)} must be a number above zero, not {number!r:.40}")
        if number is not None and rps is None:
            raise UsageError(f"{option(name)} goes with {option('rps')}, the requests a second")
    if percentile is not None and not 50 <= percentile <= _MOST_PERCENTILE:
        raise UsageError(f"{option('percentile')} must be from 50 to {_MOST_PERCENTILE}")
    return Demand(rps, max_ttft_ms, max_tpot_ms, percentile or _PERCENTILE) if rps else None


def cheapest_deployments(
    model: Model,
    devices: Sequence[Device],
    splits: Sequence[int] | None,
    questions: Sequence[Question],
    works: Sequence[Workload],
    load: Demand,
    price: float | Iterable[float] | None,
) -> list[Deployment]:
    """One for each device, precision and split that can keep the limits."""
    prices = several(price)
    if len(prices) not in (1, len(devices)):
        raise UsageError(f"give one {option('price')} for all the devices, or one for each")
    if len(works) > 1:
        raise UsageError(f"{option('rps')} takes one length of prompt, and one of answer")
    splits = splits or [*filter(as_traced(model).decoder.splits_among, _SPLITS)]
    priced = zip(devices, prices * (len(devices) // len(prices)), strict=True)
    found: list[Deployment] = []
    for (device, own), gpus, question in product(priced, splits, questions):
        if device.backend == "cuda":  # a load is a server's, even on a desk's GPU
            question = question._replace(engine=question.engine or "vllm")
        if engine_name(model, device, question) != "vllm":
            raise UsageError(
                f"{option('rps')} sizes a deployment of vLLM; name a GPU for it, as in "
                f"{option('device', 'h100-vllm')}"
            )
        setup = setup_for(model, device, gpus, question)
        found += filter(None, [deployment(setup, works[0], load, own)])
    if not found:
        raise CheckError(
            f"not even one request fits on {max(splits)} of these GPUs; try larger ones, or "
            f"{option('weights', 'fp8')}"
        )
    if kept := [each for each in found if each.excess <= 1]:
        return cheapest_first(kept)
    raise _nearest(min(found, key=lambda each: each.excess), load)


def _nearest(found: Deployment, load: Demand) -> CheckError:
    limits = {
        "max_ttft_ms": (load.max_first_token_ms, found.latencies.first_token_ns),
        "max_tpot_ms": (load.max_each_token_ms, found.latencies.each_token_ns),
    }
    raised = [
        option(name, ceil(ns / 1e5) / 10)
        for name, (limit, ns) in limits.items()
        if ns / 1e6 > (limit or inf)
    ]
    replica = found.replica
    return CheckError(
        f"no setup keeps these limits, however many replicas it has. The nearest is "
        f"{replica.gpus} x {replica.device.name} in {replica.subject.weights}, which keeps "
        f"{' and '.join(raised)} even when requests seldom overlap"
    )
