"""`sweep`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, product
from math import prod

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
from tensorplan.api.budgeting import is_for_microcontrollers
from tensorplan.api.models import ModelSource, load
from tensorplan.api.result import BudgetedResult, Deferred, result
from tensorplan.cost.budget import Budget, largest_size
from tensorplan.cost.catalog import find_device
from tensorplan.cost.costs import costs_of
from tensorplan.cost.device import Device
from tensorplan.cost.summary import summary_of
from tensorplan.errors import LimitError, UsageError, blaming, option, warn
from tensorplan.inference import Inference, Pins
from tensorplan.inference.resizing import resized
from tensorplan.ir.dims import identifier
from tensorplan.limits import MAX_SWEEP_CASES
from tensorplan.report.documents import as_json
from tensorplan.report.spreadsheet import as_csv
from tensorplan.report.summary import breaches_text
from tensorplan.report.sweep import SweptCase, sweep_document, sweep_page
from tensorplan.results import Case


@result
class Sweep(BudgetedResult):
    """A model's totals for each set of sizes on each device."""

    cases: list[Case]

    def to_csv(self) -> str:
        """A row for each case."""
        rows = [
            {f"dim {name}": size for name, size in case.dims.items()}
            | {"device": case.device, **as_json(case.totals)}
            | {"first_blocked": case.coverage.first_blocked}
            for case in self.cases
        ]
        return as_csv(rows)


def sweep(
    model: ModelSource,
    *,
    dims: Mapping[str, int | str | Iterable[int]] | None = None,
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
    `max_memory_bytes` is for weights and activations together. A search without a budget takes
    each device's capacity for it. A dim that is a formula, such as "past+1", follows the others.
    """
    budget = Budget(max_latency_ms, max_memory_bytes)
    if largest in (dims or {}):
        raise UsageError(f"dim '{largest}' cannot be both given and searched for")
    given = {name: several(sizes) for name, sizes in by_name("dims", dims).items()}
    ties = {name: s[0] for name, s in given.items() if len(s) == 1 and isinstance(s[0], str)}
    choices = {name: _distinct(name, sizes) for name, sizes in given.items() if name not in ties}
    loaded = load(model)
    found = [find_device(device, loaded) for device in several(devices)]
    if budget.memory_bytes and None in several(devices) and is_for_microcontrollers(loaded):
        warn(
            f"{option('max_memory_bytes')} adds weights to activations here; for a "
            f"microcontroller, give `memory` {option('max_ram')} and {option('max_flash')}"
        )
    if largest and not (budget or all(device.memory_gb for device in found)):
        limits = f"{option('max_latency_ms')} or {option('max_memory_bytes')}"
        raise UsageError(f"{option('largest')} needs a budget: {limits}")
    if not 0 < prod(map(len, choices.values())) * len(found) <= MAX_SWEEP_CASES:
        raise LimitError(f"a sweep takes from 1 to {MAX_SWEEP_CASES:,} cases")
    fixed = {name: sizes[0] for name, sizes in choices.items() if len(sizes) == 1}
    pins = pins_of(shapes, fixed | ties, values, ignore_stored_shapes)
    pins = pins.resolved(loaded.graph.inputs, [*choices, largest or ""])
    formulas = inference.infer(loaded, pins)
    cases: list[SweptCase] = []
    for combination in product(*choices.values()):
        sizes = dict(zip(choices, combination, strict=True))
        if largest:
            cases += (_search(formulas, pins, sizes, largest, d, budget) for d in found)
        else:
            cases += _cases(_at(formulas, pins, sizes), sizes, found)
    cases = [_with_ties(case, ties) for case in cases]
    breaches = (breaches_text(case.summary, budget, case.label) for case in cases)
    return Sweep(
        Deferred(sweep_document, loaded.origin, cases),
        Deferred(sweep_page, loaded.origin, cases),
        over_budget=list(chain.from_iterable(breaches)),
        cases=[case.figures() for case in cases],
    )


def _with_ties(case: SweptCase, ties: Mapping[str, str]) -> SweptCase:
    """Also lists each tied dim, where the case's own sizes settle it."""
    sizes = {name: size for name, size in case.dims.items() if size is not None}
    values = Pins(dims={**sizes, **ties}).dim_values()
    tied = {name: size for name in ties if isinstance(size := values[identifier(name)], int)}
    is_empty = len(sizes) < len(case.dims)
    return case._replace(dims={**case.dims, **(dict.fromkeys(ties) if is_empty else tied)})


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


def _cases(
    sized: Inference, sizes: Mapping[str, int], devices: Sequence[Device]
) -> Iterator[SweptCase]:
    return (SweptCase(sizes, summary_of(costs_of(sized, device))) for device in devices)


def _search(
    formulas: Inference,
    pins: Pins,
    sizes: Mapping[str, int],
    name: str,
    device: Device,
    budget: Budget,
) -> SweptCase:
    fit = largest_size(
        lambda size: summary_of(costs_of(_at(formulas, pins, {**sizes, name: size}), device)),
        budget or Budget(memory_bytes=(device.memory_gb or 0) * 1e9),
    )
    return SweptCase({**sizes, name: fit.size}, fit.summary, fit)
