"""`sweep`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, product
from math import prod
from types import SimpleNamespace
from typing import Any

from rich.console import RenderableType

from tensorplan import inference
from tensorplan.api.analysis import DeviceSource
from tensorplan.api.arguments import (
    GivenShapes,
    GivenValues,
    by_name,
    pins_of,
    several,
    whole_number,
)
from tensorplan.api.models import ModelSource, load
from tensorplan.api.result import Result
from tensorplan.cost.budget import Budget, largest_size
from tensorplan.cost.catalog import find_device
from tensorplan.cost.costs import costs_of
from tensorplan.cost.device import Device
from tensorplan.cost.summary import summary_of
from tensorplan.errors import LimitError, UsageError, blaming
from tensorplan.inference import Inference, Pins
from tensorplan.inference.resizing import resized
from tensorplan.limits import MAX_SWEEP_CASES
from tensorplan.report.spreadsheet import as_csv
from tensorplan.report.summary import breaches_text
from tensorplan.report.sweep import Case, sweep_document, sweep_page


class Sweep(Result):
    """A model's totals for each set of sizes on each device."""

    over_budget: list[str]  # a sentence for each limit that a case breaks

    def __init__(self, origin: str, cases: Sequence[Case], budget: Budget) -> None:
        self._origin, self._cases = origin, cases
        breaches = (breaches_text(case.summary, budget, case.label) for case in cases)
        self.over_budget = list(chain.from_iterable(breaches))

    @property
    def cases(self) -> list[SimpleNamespace]:
        """Each has `dims`, the `device`'s name, `totals`, `coverage` and `limited_by`."""
        return [
            SimpleNamespace(
                dims=case["dims"],
                device=case["device"]["name"],
                totals=SimpleNamespace(**case["totals"]),
                coverage=SimpleNamespace(**case["coverage"]),
                limited_by=case.get("limited_by"),
            )
            for case in self.to_dict()["cases"]
        ]

    def to_dict(self) -> dict[str, Any]:
        return sweep_document(self._origin, self._cases) | {"over_budget": [*self.over_budget]}

    def to_csv(self) -> str:
        """A row for each case."""
        rows = [
            {f"dim {name}": size for name, size in case["dims"].items()}
            | {"device": case["device"]["name"], **case["totals"]}
            | {"first_blocked": case["coverage"]["first_blocked"]}
            for case in self.to_dict()["cases"]
        ]
        return as_csv(rows)

    def __rich__(self) -> RenderableType:
        return sweep_page(self._origin, self._cases)


def sweep(
    model: ModelSource,
    *,
    dims: Mapping[str, int | Iterable[int]] | None = None,
    devices: DeviceSource | Iterable[DeviceSource] = None,
    largest: str | None = None,
    max_latency_ms: float | None = None,
    max_memory_bytes: float | None = None,
    shapes: GivenShapes = None,
    values: GivenValues = None,
    ignore_stored_shapes: bool = False,
) -> Sweep:
    """The totals of `analyze` for every combination of the sizes in `dims`, on each device.

    With `largest`, each case has the largest size of that dim at which the model keeps the budget.
    `max_memory_bytes` is for weights and activations together.
    """
    budget = Budget(max_latency_ms, max_memory_bytes)
    if largest and not budget:
        raise UsageError("--largest needs a budget: --max-latency-ms or --max-memory")
    if largest in (dims or {}):
        raise UsageError(f"dim '{largest}' cannot be both given and searched for")
    choices = {name: _distinct(name, sizes) for name, sizes in by_name("dims", dims).items()}
    loaded = load(model)
    found = [find_device(device, loaded) for device in several(devices)]
    if not 0 < prod(map(len, choices.values())) * len(found) <= MAX_SWEEP_CASES:
        raise LimitError(f"a sweep takes from 1 to {MAX_SWEEP_CASES:,} cases")
    fixed = {name: sizes[0] for name, sizes in choices.items() if len(sizes) == 1}
    pins = pins_of(shapes, fixed, values, ignore_stored_shapes)
    pins = pins.resolved(loaded.graph.inputs, [*choices, largest or ""])
    formulas = inference.infer(loaded, pins)
    cases: list[Case] = []
    for combination in product(*choices.values()):
        sizes = dict(zip(choices, combination, strict=True))
        if largest:
            cases += (_search(formulas, pins, sizes, largest, d, budget) for d in found)
        else:
            cases += _cases(_at(formulas, pins, sizes), sizes, found)
    return Sweep(formulas.model.origin, cases, budget)


def _distinct(name: str, sizes: int | Iterable[int]) -> list[int]:
    return list(
        dict.fromkeys(whole_number(f"dim '{name}'", size, least=0) for size in several(sizes))
    )


def _at(formulas: Inference, pins: Pins, sizes: Mapping[str, int]) -> Inference:
    swept = {name: size for name, size in sizes.items() if name not in pins.dims}
    if not swept:
        return formulas
    with blaming("at " + ", ".join(f"{name}={size}" for name, size in swept.items())):
        return resized(formulas, pins, swept)


def _cases(sized: Inference, sizes: Mapping[str, int], devices: Sequence[Device]) -> Iterator[Case]:
    return (Case(sizes, summary_of(costs_of(sized, device))) for device in devices)


def _search(
    formulas: Inference,
    pins: Pins,
    sizes: Mapping[str, int],
    name: str,
    device: Device,
    budget: Budget,
) -> Case:
    fit = largest_size(
        lambda size: summary_of(costs_of(_at(formulas, pins, {**sizes, name: size}), device)),
        budget,
    )
    return Case({**sizes, name: fit.size}, fit.summary, fit)
