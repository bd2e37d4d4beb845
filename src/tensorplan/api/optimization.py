"""`optimize`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from tensorplan.api.analysis import DeviceSource
from tensorplan.api.arguments import (
    GivenDims,
    GivenInputs,
    GivenShapes,
    GivenValues,
    arrays_of,
    pins_of,
    several,
    whole_number,
)
from tensorplan.api.models import ModelSource, load, save
from tensorplan.api.result import Result
from tensorplan.cost.catalog import find_device
from tensorplan.cost.costs import Costs, costs_of
from tensorplan.cost.device import Device
from tensorplan.errors import UsageError, blaming
from tensorplan.formats.footprint import bytes_on_disk, outside_constants, require_weights
from tensorplan.formats.transforms import frozen, upgraded
from tensorplan.heap import gc_paused
from tensorplan.inference import Pins
from tensorplan.inference.assumptions import Assumptions
from tensorplan.inference.result import infer_for_any_size
from tensorplan.ir import Model
from tensorplan.ops.datasets import is_pipeline
from tensorplan.report.optimization import (
    Outcome,
    Side,
    optimization_document,
    optimization_page,
)
from tensorplan.report.terminal import progress
from tensorplan.rewrite import RewriteStep, Rewritten, Rule, rewrite
from tensorplan.rewrite.rule import Rounding
from tensorplan.rewrite.rules import select
from tensorplan.rewrite.savings import Saving, saving_by_assuming
from tensorplan.rewrite.specializing import specialized
from tensorplan.runtime.comparing import Difference
from tensorplan.runtime.samples import given_sample
from tensorplan.runtime.verification import (
    Reference,
    reference_for,
    reference_for_pipeline,
    verified,
)


class Optimization(Result):
    """The optimized `model`, with what was done to it and how it was checked."""

    model: Model
    steps: Sequence[RewriteStep]  # each rewrite in order, with the fields `rule`, `node` and `op`
    is_verified: bool

    def __init__(
        self,
        start: Model,
        rewritten: Rewritten,
        reference: Reference | None,
        worst: Difference | None,
        device: Device,
        pins: Pins,
        assumptions: Assumptions,
        saving: Callable[[], Saving | None],
        left_out: Sequence[str],
    ) -> None:
        self._left_out = left_out
        self._assumptions, self._saving = assumptions, cache(saving)
        self.model, self.steps, self.is_verified = *rewritten, worst is not None
        self._start, self._reference, self._worst = start, reference, worst
        self._device, self._pins = device, pins
        self._bytes_before = bytes_on_disk(start)
        self._saved: tuple[str, int | None] | None = None

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the model, and adds the size of its files to the report."""
        save(self.model, path)
        target = Path(path).expanduser()
        may_be_split = any(outside_constants(self.model)) or (self._bytes_before or 0) >> 31
        is_one_file = target.is_file() and not may_be_split
        written = replace(self.model, path=target) if is_one_file else load(target)
        self._saved = str(path), bytes_on_disk(written)

    @cached_property
    def _costs(self) -> tuple[Costs, Costs]:
        """At the first size that was checked, as formulas give no time."""
        samples = self._reference.samples if self._reference else ()
        feeds = samples[0].feeds if samples else {}
        self.model.files.check_mapped()

        def costs(model: Model) -> Costs:
            names = {value.name for value in model.graph.inputs}
            shapes = {k: x.shape for k, x in feeds.items() if k in names and hasattr(x, "shape")}
            pins = Pins(shapes, ignore_stored_shapes=self._pins.ignore_stored_shapes)
            if model is self._start:  # as it was given, at the sizes that the result is fixed to
                pins = replace(
                    self._pins, shapes={**self._pins.shapes, **shapes}, trust_defaults=True
                )
            return costs_of(infer_for_any_size(model, pins), self._device)

        with gc_paused():
            return costs(self._start), costs(self.model)

    def _outcome(self) -> Outcome:
        before, after = self._costs
        path, size = self._saved or (None, None)
        names = {value.name for value in self.model.graph.inputs}
        fixed = [name for name in self._pins.values if name not in names]
        sides = Side(before, self._bytes_before), Side(after, size)
        checked, assumed = (self._reference, self._worst), (self._assumptions, self._saving())
        return Outcome(*sides, path, self.steps, fixed, *checked, *assumed, self._left_out)

    def to_dict(self) -> dict[str, Any]:
        """What `tensorplan optimize --json` prints."""
        return optimization_document(self._outcome())

    def __rich__(self) -> RenderableType:
        return optimization_page(self._outcome())


def optimize(
    model: ModelSource,
    *,
    verify: bool = True,
    inputs: GivenInputs = None,
    only: str | Rule | Iterable[str | Rule] | None = None,
    add: str | Rule | Iterable[str | Rule] | None = None,
    skip: str | Iterable[str] | None = None,
    assume: str | Iterable[str] | None = None,
    opset: int | None = None,
    freeze: bool = False,
    device: DeviceSource = None,
    shapes: GivenShapes = None,
    dims: GivenDims = None,
    values: GivenValues = None,
    ignore_stored_shapes: bool = False,
) -> Optimization:
    """Rewrites a copy of a model, and raises TensorplanError if its outputs are not the same.

    Both versions run on `inputs`, which are arrays by name or a .npz file, or on seeded ones.
    `only`, `add` and `skip` choose rules. `opset` raises an ONNX model's, so that more ops can be
    fused. `freeze` makes one graph of a SavedModel's signature, with its variables as constants.
    `shapes`, `dims` and `values` are written into the model. The result holds wherever the original
    runs, unless you `assume` more: "nonempty", "named-dims", "small-sizes" or "stored-shapes".
    """
    rules = select(None if only is None else several(only), several(add or ()), several(skip or ()))
    pins = replace(pins_of(shapes, dims, values, ignore_stored_shapes), trust_defaults=False)
    if inputs is not None and not verify:
        raise UsageError("inputs serve only to verify, which is turned off")
    given, assumptions = arrays_of(inputs), Assumptions.parse(several(assume or ()))
    original = load(model)
    pins = pins.resolved(original.graph.inputs)
    found_device = find_device(device, original)
    with blaming(original.origin):
        require_weights(original)
        sample = None if given is None else given_sample(original, pins, given)
        raised = original if opset is None else upgraded(original, whole_number("opset", opset))
        raised = frozen(raised) if freeze else raised
    start = specialized(raised, pins)

    assumptions.check_dims(start.graph)

    def rewriting(rounding: Rounding) -> "partial[Rewritten]":
        allowed = [rule for rule in rules if rule.rounding <= rounding]
        return partial(rewrite, rules=allowed, ignore_stored_shapes=ignore_stored_shapes)

    def rewritten(rounding: Rounding, limit: int | None = None) -> Rewritten:
        with gc_paused():
            return rewriting(rounding)(start, limit=limit, assumptions=assumptions)

    reference, worst, rounding = None, None, Rounding.OF_RUNS
    with progress("optimize") as show:
        show("rewriting", None)
        result = rewritten(rounding)
        with blaming(original.origin):
            if verify:
                show("running the original", None)
                reference = (
                    reference_for_pipeline(start, result.model, pins)
                    if is_pipeline(original.graph)
                    else reference_for(original, pins, assumptions, sample)
                )
            if reference and reference.samples:
                show("comparing", None)
                result, worst, rounding = verified(original, reference, result, rewritten)
    saving = partial(saving_by_assuming, result.model, assumptions, rewriting(rounding))
    left_out = [rule.name for rule in rules if rule.rounding > rounding]
    return Optimization(
        original, result, reference, worst, found_device, pins, assumptions, saving, left_out
    )
