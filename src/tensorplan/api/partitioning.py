"""`partition`."""

import os
from collections.abc import Mapping
from pathlib import Path

from tensorplan.api.analysis import DeviceSource
from tensorplan.api.arguments import GivenDims, GivenShapes, GivenValues, by_name, pins_of
from tensorplan.api.models import ModelSource, load
from tensorplan.api.result import Deferred, Result, Transient, result
from tensorplan.cost.catalog import find_device
from tensorplan.errors import UsageError, blaming
from tensorplan.formats.footprint import require_weights
from tensorplan.formats.transforms import frozen
from tensorplan.heap import gc_paused
from tensorplan.inference.result import infer_for_any_size
from tensorplan.ir import Model
from tensorplan.placement.catalog import find_delegate
from tensorplan.placement.cost_model import CostModel
from tensorplan.placement.folder import write_plan
from tensorplan.placement.plan import Plan
from tensorplan.placement.planning import make_plan
from tensorplan.placement.problem_builder import ProblemBuilder, as_loaded
from tensorplan.placement.support import check_attribute_names
from tensorplan.report.html.partition import partition_html
from tensorplan.report.partition import partition_page
from tensorplan.report.plan import fallbacks_of, latency_of, pieces_of, plan_document
from tensorplan.results import Fallback, Piece, PlanLatency
from tensorplan.runtime.asking import backend_refusals


@result
class Partition(Result):
    """A plan for a model on a delegate. Each attribute is that field of `partition --json`."""

    pieces: list[Piece]
    fallbacks: list[Fallback]
    latency_ms: PlanLatency
    _html: Deferred[str]
    _plan: Transient[Plan]

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes plan.json, and each piece as a standalone model."""
        whole_model(self).files.check_mapped()
        with blaming(whole_model(self).origin):
            require_weights(whole_model(self))
        with blaming(folder), gc_paused():
            write_plan(self._plan(), self.to_dict(), Path(folder).expanduser())

    def to_html(self) -> str:
        """The report as a page that works offline."""
        return self._html()


def whole_model(partition: Partition) -> Model:
    """The model that was split."""
    return partition._plan().loaded.model


def partition(
    model: ModelSource,
    delegate: str | os.PathLike[str],
    *,
    strategy: str = "best",
    rewrite_to_fit: bool = False,
    pin: Mapping[str, str] | None = None,
    device: DeviceSource = None,
    host: DeviceSource = None,
    shapes: GivenShapes = None,
    dims: GivenDims = None,
    values: GivenValues = None,
    ignore_stored_shapes: bool = False,
) -> Partition:
    """Splits a model between the host and `delegate`: a built-in name, or a TOML file's path.

    `strategy` is "best", the least predicted time, or "all" that is supported. `pin` maps a node,
    an op or a pattern of names to "host" or "delegate". `device` and `host` replace the delegate's
    own profiles. The other arguments are those of `infer`.
    """
    target, whole = find_delegate(delegate), load(model)
    if target.formats and whole.dialect.name not in target.formats:
        raise UsageError(
            f"{target.name} takes {' and '.join(target.formats)} models, and {whole.origin} is in "
            f"the {whole.dialect.name} format; `tensorplan delegates` lists the others"
        )
    with blaming(whole.origin), gc_paused():
        whole = frozen(whole)  # or a SavedModel would be one call
    if not target.is_built_in:
        check_attribute_names(target, whole)
    device = device or target.device
    devices = (
        find_device(host or target.host, whole),
        find_device(device, whole) if device else None,
    )
    pins = pins_of(shapes, dims, values, ignore_stored_shapes)
    pins = pins.resolved(whole.graph.inputs)
    with gc_paused():
        timed = infer_for_any_size(whole, pins)
        loaded, cost_model = as_loaded(timed, pins), CostModel(timed, *devices, target.speedup)
        sides, answers = by_name("pin", pin), backend_refusals(loaded, target)
        builder = ProblemBuilder(loaded, timed, target, cost_model, sides, answers)
        plan = make_plan(builder, strategy, pins.values, rewrite_to_fit=rewrite_to_fit)
        return Partition(
            Deferred(plan_document, plan),
            Deferred(partition_page, plan),
            pieces=pieces_of(plan),
            fallbacks=fallbacks_of(plan),
            latency_ms=latency_of(plan),
            _html=Deferred(partition_html, plan),
            _plan=Transient(plan),
        )
