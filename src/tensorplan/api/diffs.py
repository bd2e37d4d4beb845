"""`diff`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

from tensorplan.api.analysis import DeviceSource
from tensorplan.api.arguments import GivenDims, GivenShapes, GivenValues, pins_of
from tensorplan.api.budgeting import settle_memory
from tensorplan.api.models import ModelSource, load
from tensorplan.api.result import BudgetedResult, Deferred, PagedResult, result
from tensorplan.cost.budget import Budget
from tensorplan.cost.catalog import find_device
from tensorplan.cost.costs import costs_of
from tensorplan.errors import no_such
from tensorplan.heap import gc_paused
from tensorplan.inference import Inference, Pins, infer
from tensorplan.inference.resizing import resized
from tensorplan.ir import Model
from tensorplan.report.diff import DiffSide, change_of, diff_document, diff_page
from tensorplan.report.html.diff import diff_html
from tensorplan.report.summary import breaches_text
from tensorplan.results import Change

_T = TypeVar("_T")


@result
class Diff(PagedResult, BudgetedResult):
    """How a second model's costs and interface differ from a first's. Budgets are the second's."""

    change: Change


def diff(
    a: ModelSource,
    b: ModelSource,
    *,
    device: DeviceSource = None,
    max_latency_ms: float | None = None,
    max_memory_bytes: float | None = None,
    shapes: GivenShapes = None,
    dims: GivenDims = None,
    values: GivenValues = None,
    ignore_stored_shapes: bool = False,
) -> Diff:
    """Compares two models, of any formats. A pinned input or dim need be in only one of them."""
    budget, models = Budget(max_latency_ms, max_memory_bytes), (load(a), load(b))
    inputs = [n for model in models for v in model.graph.inputs for n in (v.name, v.alias) if n]
    pins = pins_of(shapes, dims, values, ignore_stored_shapes)
    for name in (*pins.shapes, *pins.values):
        if name not in inputs:
            raise no_such("input", name, dict.fromkeys(inputs))
    with gc_paused():
        inferences = [_inferred(model, pins) for model in models]
        symbols = {name: None for inference in inferences for name in inference.table.by_name}
        if unknown := [name for name in pins.dim_names() if name not in symbols]:
            raise no_such("dim", unknown[0], symbols)
        costs = [costs_of(each, find_device(device, each.model)) for each in inferences]
        first, second = map(DiffSide.of, costs)
    budget, breaches = settle_memory(models[1], _own_pins(inferences[1]), budget, device)
    breaches = breaches_text(second.summary, budget, second.origin) + breaches
    return Diff(
        Deferred(diff_document, first, second),
        Deferred(diff_page, first, second),
        _html=Deferred(diff_html, *costs, breaches),
        over_budget=breaches,
        change=change_of(first, second),
    )


def _own_pins(inference: Inference) -> Pins:
    """The shapes of the inputs that were given other sizes than their own."""
    facts = {value: inference.root.facts[value] for value in inference.model.graph.inputs}
    changed = (v for v, fact in facts.items() if v.declared and v.declared.shape != fact.shape)
    return Pins({v.name: facts[v].static_shape for v in changed if facts[v].is_static})


def _inferred(model: Model, pins: Pins) -> Inference:
    """With those of the pins that name something in this model."""
    inputs, pins = {value.name for value in model.graph.inputs}, pins.resolved(model.graph.inputs)

    def own(given: Mapping[str, _T]) -> dict[str, _T]:
        return {name: item for name, item in given.items() if name in inputs}

    open_pins = Pins(own(pins.shapes), {}, own(pins.values), pins.ignore_stored_shapes)
    formulas = infer(model, open_pins)
    dims = {name: n for name, n in pins.dim_values().items() if name in formulas.table.by_name}
    sizes = {name: size for name, size in dims.items() if isinstance(size, int)}
    if sizes != dims:
        ties = {name: sizes.get(name, str(size)) for name, size in dims.items()}
        return infer(model, replace(open_pins, dims=ties))
    return resized(formulas, open_pins, sizes) if sizes else formulas
