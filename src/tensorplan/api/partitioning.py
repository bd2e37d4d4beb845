"""`partition`."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from rich.console import RenderableType

from tensorplan.api.analysis import DeviceSource
from tensorplan.api.arguments import GivenDims, GivenShapes, GivenValues, by_name, pins_of
from tensorplan.api.models import ModelSource, load
from tensorplan.api.result import Result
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
from tensorplan.report.plan import plan_document
from tensorplan.runtime.asking import backend_refusals


class Partition(Result):
    """A plan for a model on a delegate. Each attribute is that field of `partition --json`."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    @cached_property
    def pieces(self) -> list[SimpleNamespace]:
        return [SimpleNamespace(**fields) for fields in self._document["pieces"]]

    @cached_property
    def fallbacks(self) -> list[SimpleNamespace]:
        return [SimpleNamespace(**fields) for fields in self._document["fallbacks"]]

    @cached_property
    def latency_ms(self) -> SimpleNamespace:
        return SimpleNamespace(**self._document["latency_ms"])

    @cached_property
    def _document(self) -> dict[str, Any]:
        return self.to_dict()

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes plan.json, and each piece as a standalone model."""
        whole_model(self).files.check_mapped()
        with blaming(whole_model(self).origin):
            require_weights(whole_model(self))
        with blaming(folder), gc_paused():
            write_plan(self._plan, self.to_dict(), Path(folder).expanduser())

    def to_dict(self) -> dict[str, Any]:
        with gc_paused():
            return plan_document(self._plan)

    def to_html(self) -> str:
        """The report as a page that works offline."""
        return partition_html(self._plan)

    def __rich__(self) -> RenderableType:
        return partition_page(self._plan)


def whole_model(partition: Partition) -> Model:
    """The model that was split."""
    return partition._plan.loaded.model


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
        return Partition(make_plan(builder, strategy, pins.values, rewrite_to_fit=rewrite_to_fit))
