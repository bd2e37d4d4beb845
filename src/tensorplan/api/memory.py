"""`memory`."""

from functools import cache, cached_property, partial
from os import PathLike
from pathlib import Path

from tensorplan.api.analysis import DeviceSource
from tensorplan.api.arguments import GivenDims, GivenShapes, GivenValues, pins_of
from tensorplan.api.budgeting import POINTER_BITS, check_decidable, limits_of, sizer_for
from tensorplan.api.models import ModelSource, load
from tensorplan.api.result import BudgetedResult, Deferred, PagedResult, result
from tensorplan.arena.largest_input import largest_input
from tensorplan.arena.sizing import ArenaPlan, Sizer
from tensorplan.cost.catalog import find_device
from tensorplan.cost.costs import costs_of
from tensorplan.cost.device import Device
from tensorplan.engines.config import EngineConfig
from tensorplan.errors import UsageError, blaming, holding_warnings, option
from tensorplan.evaluation.reference import reference_for
from tensorplan.evaluation.sizes import at_stored_sizes
from tensorplan.evaluation.verdict import NOT_WRITTEN, TURNED_OFF, Verdict, enforced
from tensorplan.evaluation.verification import Checker, check_bits
from tensorplan.formats import check_name
from tensorplan.heap import gc_paused
from tensorplan.inference import Pins, infer
from tensorplan.inference.assumptions import Assumption, Assumptions
from tensorplan.ir import Model
from tensorplan.report.html.arena import arena_html
from tensorplan.report.memory import (
    LibraryFit,
    MemoryOutcome,
    Micro,
    PlacedTensor,
    Price,
    library_fits,
    memory_document,
    over_budget,
    placed_tensors,
)
from tensorplan.report.memory_page import memory_page

_AS_STORED = Assumptions.of(Assumption.STORED_SHAPES)
NOMINAL_CORE = Device(
    0.1,
    0.4,
    overlap=False,
    matrix_gigaops=dict.fromkeys(("float32", "int8", "int16"), 0.2),
    name="a nominal 100 MHz core",
    source="assumed: it does one MAC or other op in a cycle, or moves four bytes",
)


@result
class MemoryPlan(PagedResult, BudgetedResult):
    """A model's arena and flash. Each attribute is that field of `memory --json`."""

    arena_bytes: int
    activation_bytes: int  # with the kernels' scratch
    persistent_bytes: int | None  # None unless the model is for TFLite Micro
    flash_bytes: int | None
    lower_bound_bytes: int  # of the activations
    inaccurate: bool  # some kernels' own memory is unknown, so the arena is a lower bound
    fits: bool | None  # None without limits
    output: str | None  # the file that was written
    check: Verdict  # on that file
    order: list[str]
    ops: list[str] | None  # to register
    missing_kernels: list[str] | None
    with_kernels: dict[str, LibraryFit] | None  # the same model with each library, by its name
    _tensors: Deferred[dict[str, PlacedTensor]]

    @cached_property
    def tensors(self) -> dict[str, PlacedTensor]:
        return self._tensors()


def memory(
    model: ModelSource,
    *,
    max_ram: float | None = None,
    max_flash: float | None = None,
    kernels: str | None = None,
    pointer_bits: int = 32,
    output: str | PathLike[str] | None = None,
    verify: bool = True,
    device: DeviceSource = None,
    shapes: GivenShapes = None,
    dims: GivenDims = None,
    values: GivenValues = None,
    ignore_stored_shapes: bool = False,
) -> MemoryPlan:
    """The RAM and flash that a model needs on a microcontroller. The limits are in bytes.

    With `output`, a model that needs less and gives the same outputs is written there, and the
    figures are its own. If it breaks a limit, nothing is written, and `over_budget` says why.
    `kernels` is the firmware's library: "reference", "cmsis-nn", "cmsis-nn-helium" or "esp-nn".
    Without it, the figures are for the first, and `with_kernels` has the others'.
    `device` times the work that strips add. The other arguments are those of `infer`.
    """
    if pointer_bits not in POINTER_BITS:
        raise UsageError(f"{option('pointer_bits')} must be 32 or 64, not {pointer_bits!r:.40}")
    limits, loaded = limits_of(max_ram, max_flash), load(model)
    pins = pins_of(shapes, dims, values, ignore_stored_shapes).resolved(loaded.graph.inputs)
    found_device = NOMINAL_CORE if device is None else find_device(device, loaded)
    path = None if output is None else Path(output).expanduser()
    if path:
        with blaming(output):  # before the work
            check_name(loaded, path)
    with gc_paused():
        sizer = sizer_for(loaded, pins, pointer_bits, kernels)
        original, search = sizer.footprint, cache(partial(sizer.plan, limits))
        is_micro = original.persistent_bytes is not None
        is_planned = bool(path) or not is_micro
        plan = search() if is_planned or limits.breaches(original) else None
        judged = plan if plan and is_planned else sizer
        check_decidable(judged.footprint, limits)
        is_too_large = plan and limits.ram and plan.footprint.arena_bytes > limits.ram
        largest = largest_input(sizer, limits.ram) if limits.ram and is_too_large else None
    is_written, verdict = bool(path) and not limits.breaches(judged.footprint), NOT_WRITTEN
    if plan and path and is_written:
        verdict = _checked(sizer.model, plan.model, pins, is_micro) if verify else TURNED_OFF
        with blaming(output):
            path.parent.mkdir(parents=True, exist_ok=True)
            plan.write(path)
    micro = _micro(sizer, judged.model, pointer_bits, kernels is not None) if is_micro else None
    outcome = MemoryOutcome(
        loaded,
        original,
        search,
        is_planned,
        limits,
        str(output) if is_written else None,
        micro,
        _price(sizer, plan, found_device) if plan and plan.strips else None,
        verdict,
        largest,
    )
    footprint = outcome.footprint
    return MemoryPlan(
        Deferred(memory_document, outcome),
        Deferred(memory_page, outcome),
        over_budget=over_budget(outcome),
        arena_bytes=footprint.arena_bytes,
        activation_bytes=footprint.activation_bytes,
        persistent_bytes=footprint.persistent_bytes,
        flash_bytes=footprint.flash_bytes,
        lower_bound_bytes=footprint.lower_bound_bytes,
        inaccurate=bool(footprint.uncounted),
        fits=outcome.fits,
        output=outcome.path,
        check=verdict,
        order=[node.label for node in footprint.steps],
        ops=micro and micro.ops,
        missing_kernels=micro and micro.missing_kernels,
        with_kernels=micro and library_fits(outcome, micro),
        _tensors=Deferred(placed_tensors, footprint),
        _html=Deferred(arena_html, outcome),
    )


def _checked(original: Model, planned: Model, pins: Pins, is_micro: bool) -> Verdict:
    """LiteRT plans its own memory, so this checks the ops and their order, and not the offsets."""
    if is_micro:
        config = EngineConfig("litert", optimize=False, reference_kernels=True)
        reference = reference_for(
            original, at_stored_sizes(original, pins), _AS_STORED, config=config
        )
        return enforced(check_bits(planned, reference), "the smaller model")
    reference = reference_for(original, at_stored_sizes(original, pins), _AS_STORED)
    return enforced(Checker(original, reference).check(planned), "the reordered model")


def _micro(sizer: Sizer, model: Model, pointer_bits: int, is_library_chosen: bool) -> Micro:
    from tensorplan.arena.micro.sizer import MicroSizer, is_compiled, missing_kernels, ops_of

    assert isinstance(sizer, MicroSizer)
    return Micro(
        sizer.library.title,
        int(pointer_bits),
        ops_of(model),
        missing_kernels(model),
        sizer.library.name,
        is_library_chosen,
        sizer.with_other_kernels(model),
        is_compiled(model),
    )


def _price(sizer: Sizer, plan: ArenaPlan, device: Device) -> Price:
    with holding_warnings():  # they are about the file, and not about its memory
        before, after = (costs_of(infer(m), device) for m in (sizer.model, plan.model))
    return Price(before.totals, after.totals, device, after.target.time.method)
