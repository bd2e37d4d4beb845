"""`optimize`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from os import PathLike
from pathlib import Path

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
from tensorplan.api.budgeting import arena_of
from tensorplan.api.models import ModelSource, load, load_runnable, save
from tensorplan.api.result import Deferred, Result, result
from tensorplan.comparison.locating import where_they_part
from tensorplan.cost.catalog import find_device
from tensorplan.cost.costs import Costs, costs_of
from tensorplan.cost.device import Device
from tensorplan.errors import UsageError, blaming
from tensorplan.evaluation.reference import Reference, reference_for, reference_for_pipeline
from tensorplan.evaluation.samples import given_sample
from tensorplan.evaluation.verdict import TURNED_OFF, Verdict
from tensorplan.evaluation.verification import verified
from tensorplan.formats.footprint import bytes_on_disk, outside_constants, require_weights
from tensorplan.formats.transforms import frozen, upgraded
from tensorplan.heap import gc_paused
from tensorplan.inference import Pins
from tensorplan.inference.assumptions import Assumptions
from tensorplan.inference.result import infer_for_any_size
from tensorplan.ir import Model
from tensorplan.ops.datasets import is_pipeline
from tensorplan.report.optimization import (
    ModelCosts,
    OptimizationOutcome,
    optimization_document,
    optimization_page,
)
from tensorplan.report.terminal import progress
from tensorplan.rewrite import RewriteStep, Rewritten, Rule, rewrite
from tensorplan.rewrite.rule import Rounding
from tensorplan.rewrite.rules import select
from tensorplan.rewrite.savings import saving_by_assuming
from tensorplan.rewrite.specializing import specialized


@dataclass
class SavedFile:
    """What the report says of files. Saving changes it."""

    bytes_before: int | None
    path: str | None = None
    bytes_after: int | None = None


@result
class Optimization(Result):
    """The optimized `model`, with what was done to it and how it was checked."""

    model: Model
    steps: Sequence[RewriteStep]  # each rewrite, in order
    is_verified: bool
    check: Verdict
    _file: SavedFile

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the model, and adds the size of its files to the report."""
        save(self.model, path)
        target = Path(path).expanduser()
        may_be_split = any(outside_constants(self.model)) or (self._file.bytes_before or 0) >> 31
        is_one_file = target.is_file() and not may_be_split
        written = replace(self.model, path=target) if is_one_file else load(target)
        self._file.path, self._file.bytes_after = str(path), bytes_on_disk(written)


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
    original = load_runnable(model)
    pins = pins.resolved(original.graph.inputs)
    found_device = find_device(device, original)
    with blaming(original.origin):
        require_weights(original)
        samples = None if given is None else [given_sample(original, pins, given)]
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

    reference, verdict, rounding = None, TURNED_OFF, Rounding.OF_RUNS
    with progress("optimize") as show:
        show("rewriting", None)
        latest = rewritten(rounding)
        with blaming(original.origin):
            if verify:
                show("running the original", None)
                reference = (
                    reference_for_pipeline(start, latest.model, pins)
                    if is_pipeline(original.graph)
                    else reference_for(original, pins, assumptions, samples)
                )
                show("comparing", None)
                feeds = [sample.feeds for sample in reference.samples]
                locate = partial(where_they_part, original, samples=feeds)
                latest, verdict, rounding = verified(original, reference, latest, rewritten, locate)
    optimized, steps = latest
    saving = cache(partial(saving_by_assuming, optimized, assumptions, rewriting(rounding)))
    costs = cache(
        partial(_costs_before_and_after, original, optimized, reference, pins, found_device)
    )
    arena = cache(arena_of)
    file, kept = SavedFile(bytes_on_disk(original)), {v.name for v in optimized.graph.inputs}

    def outcome() -> OptimizationOutcome:
        before, after = costs()
        return OptimizationOutcome(
            ModelCosts(before, file.bytes_before, arena(original)),
            ModelCosts(after, file.bytes_after, arena(optimized)),
            file.path,
            steps,
            [name for name in pins.values if name not in kept],
            reference,
            verdict,
            assumptions,
            saving(),
            [rule.name for rule in rules if rule.rounding > rounding],
        )

    document = Deferred(lambda: optimization_document(outcome()))
    page = Deferred(lambda: optimization_page(outcome()))
    return Optimization(document, page, optimized, steps, verdict.status == "passed", verdict, file)


def _costs_before_and_after(
    original: Model, optimized: Model, reference: Reference | None, pins: Pins, device: Device
) -> tuple[Costs, Costs]:
    """At the first size that was checked, as formulas give no time."""
    feeds = reference.samples[0].feeds if reference and reference.samples else {}
    optimized.files.check_mapped()

    def shapes(model: Model) -> dict[str, Sequence[int]]:
        names = {value.name for value in model.graph.inputs}
        return {name: x.shape for name, x in feeds.items() if name in names and hasattr(x, "shape")}

    # The original is taken as it was given, at the sizes that the result is fixed to.
    before = replace(pins, shapes={**pins.shapes, **shapes(original)}, trust_defaults=True)
    after = Pins(shapes(optimized), ignore_stored_shapes=pins.ignore_stored_shapes)
    return (
        costs_of(infer_for_any_size(original, before), device),
        costs_of(infer_for_any_size(optimized, after), device),
    )
