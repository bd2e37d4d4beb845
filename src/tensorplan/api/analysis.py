"""`analyze`."""

from functools import cached_property
from os import PathLike
from types import SimpleNamespace
from typing import Any, TypeAlias

from rich.console import RenderableType

from tensorplan.api.arguments import GivenDims, GivenShapes, GivenValues, pins_of
from tensorplan.api.models import ModelSource, load
from tensorplan.api.result import Result
from tensorplan.cost.budget import Budget
from tensorplan.cost.catalog import find_device
from tensorplan.cost.costs import Costs, costs_of
from tensorplan.cost.device import Device
from tensorplan.cost.summary import summary_of
from tensorplan.heap import gc_paused
from tensorplan.inference import infer
from tensorplan.report.analysis import analysis_document, analysis_page
from tensorplan.report.html.analysis import analysis_html
from tensorplan.report.spreadsheet import as_csv
from tensorplan.report.summary import breaches_text
from tensorplan.runtime import measuring

DeviceSource: TypeAlias = Device | str | PathLike[str] | None


class Analysis(Result):
    """A model's work, memory and time. Each attribute is that field of `analyze --json`."""

    over_budget: list[str]  # a sentence for each limit that the model breaks

    def __init__(
        self, costs: Costs, budget: Budget, measured: measuring.Measurement | None
    ) -> None:
        self._costs, self._measured = costs, measured
        self.over_budget = breaches_text(summary_of(costs), budget, "the model") if budget else []

    @cached_property
    def totals(self) -> SimpleNamespace:
        return SimpleNamespace(**self._document["totals"])

    @cached_property
    def coverage(self) -> SimpleNamespace:
        return SimpleNamespace(**self._document["coverage"])

    @cached_property
    def nodes(self) -> list[SimpleNamespace]:
        return [SimpleNamespace(**fields) for fields in self._document["nodes"]]

    @cached_property
    def measured(self) -> SimpleNamespace | None:
        """None unless the model was run."""
        return self._measured and SimpleNamespace(**self._document["measured"])

    @cached_property
    def _document(self) -> dict[str, Any]:
        return self.to_dict()

    def to_dict(self) -> dict[str, Any]:
        with gc_paused():
            return analysis_document(self._costs, self._measured) | {
                "over_budget": [*self.over_budget]
            }

    def to_csv(self) -> str:
        """A row for each node."""
        return as_csv(self._document["nodes"])

    def to_html(self) -> str:
        """The report as a page that works offline."""
        with gc_paused():
            return analysis_html(self._costs, self._measured)

    def __rich__(self) -> RenderableType:
        return analysis_page(self._costs, self._measured)


def analyze(
    model: ModelSource,
    *,
    device: DeviceSource = None,
    measure: bool = False,
    max_latency_ms: float | None = None,
    max_memory_bytes: float | None = None,
    shapes: GivenShapes = None,
    dims: GivenDims = None,
    values: GivenValues = None,
    ignore_stored_shapes: bool = False,
) -> Analysis:
    """Counts work and memory, and times them on `device`: a name, a profile's path or a Device.

    The default is this machine. `measure` also runs the model here, on seeded inputs. The limits
    are for `over_budget`, and that on memory is for weights and activations together. The other
    arguments are those of `infer`.
    """
    loaded = load(model)
    found, budget = find_device(device, loaded), Budget(max_latency_ms, max_memory_bytes)
    pins = pins_of(shapes, dims, values, ignore_stored_shapes)
    pins = pins.resolved(loaded.graph.inputs)
    with gc_paused():
        costs = costs_of(infer(loaded, pins), found)
    return Analysis(costs, budget, measuring.measure(loaded, pins, found) if measure else None)
