"""`analyze`."""

from functools import cached_property
from os import PathLike
from typing import TypeAlias

from tensorplan.api.arguments import GivenDims, GivenShapes, GivenValues, pins_of
from tensorplan.api.budgeting import limit_breaches, limits_of, settle_memory
from tensorplan.api.models import ModelSource, load
from tensorplan.api.result import BudgetedResult, Deferred, PagedResult, result
from tensorplan.cost.budget import Budget
from tensorplan.cost.catalog import find_device
from tensorplan.cost.costs import costs_of
from tensorplan.cost.device import Device
from tensorplan.cost.summary import summary_of
from tensorplan.evaluation import measurement
from tensorplan.heap import gc_paused
from tensorplan.inference import infer
from tensorplan.report.analysis import analysis_document, analysis_page, node_figures
from tensorplan.report.documents import as_json
from tensorplan.report.html.analysis import analysis_html
from tensorplan.report.measurement import measured_figures
from tensorplan.report.spreadsheet import as_csv
from tensorplan.report.summary import breaches_text, coverage_of, totals_of
from tensorplan.results import Coverage, Measured, NodeFigures, Totals

DeviceSource: TypeAlias = Device | str | PathLike[str] | None


@result
class Analysis(PagedResult, BudgetedResult):
    """A model's work, memory and time. Each attribute is that field of `analyze --json`."""

    totals: Totals
    coverage: Coverage
    measured: Measured | None  # None unless the model was run
    _nodes: Deferred[list[NodeFigures]]

    @cached_property
    def nodes(self) -> list[NodeFigures]:
        return self._nodes()

    def to_csv(self) -> str:
        """A row for each node."""
        return as_csv(list(map(as_json, self.nodes)))


def analyze(
    model: ModelSource,
    *,
    device: DeviceSource = None,
    measure: bool = False,
    max_latency_ms: float | None = None,
    max_memory_bytes: float | None = None,
    max_ram: float | None = None,
    max_flash: float | None = None,
    shapes: GivenShapes = None,
    dims: GivenDims = None,
    values: GivenValues = None,
    ignore_stored_shapes: bool = False,
) -> Analysis:
    """Counts work and memory, and times them on `device`: a name, a profile's path or a Device.

    The default is this machine. `measure` also runs the model here, on seeded inputs. The limits
    are for `over_budget`, and that on memory is for weights and activations together. A
    microcontroller keeps them apart: `max_ram` and `max_flash` are as in `memory`. The other
    arguments are those of `infer`.
    """
    loaded = load(model)
    found, budget = find_device(device, loaded), Budget(max_latency_ms, max_memory_bytes)
    pins = pins_of(shapes, dims, values, ignore_stored_shapes)
    pins = pins.resolved(loaded.graph.inputs)
    with gc_paused():
        costs = costs_of(infer(loaded, pins), found)
        summary = summary_of(costs)
        budget, breaches = settle_memory(loaded, pins, budget, device)
        breaches += limit_breaches(loaded, pins, limits_of(max_ram, max_flash))
    measured = measurement.measure(loaded, pins, found) if measure else None
    breaches = breaches_text(summary, budget, "the model") + breaches
    return Analysis(
        Deferred(analysis_document, costs, measured),
        Deferred(analysis_page, costs, measured),
        over_budget=breaches,
        totals=totals_of(summary),
        coverage=coverage_of(summary),
        measured=measured_figures(costs, measured) if measured else None,
        _nodes=Deferred(node_figures, costs, measured),
        _html=Deferred(analysis_html, costs, measured, breaches),
    )
