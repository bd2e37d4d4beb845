"""Budgets for a microcontroller, which keeps its weights in flash and its arena in RAM."""

from contextlib import suppress
from dataclasses import replace

from tensorplan.arena.footprint import Footprint
from tensorplan.arena.sizing import ChipBudget, Sizer
from tensorplan.cost.budget import Budget, check_limit
from tensorplan.errors import LimitError, ModelError, UsageError, blaming, option, warn
from tensorplan.inference import Pins
from tensorplan.ir import Model
from tensorplan.report import text
from tensorplan.report.memory import breach_sentences

POINTER_BITS = (32, 64)


def limits_of(max_ram: float | None, max_flash: float | None) -> ChipBudget:
    check_limit(max_ram)
    check_limit(max_flash)
    return ChipBudget(max_ram, max_flash)


def sizer_for(
    model: Model, pins: Pins, pointer_bits: int = POINTER_BITS[0], kernels: str | None = None
) -> Sizer:
    """A .tflite file is sized for TFLite Micro, with the pins written into it."""
    if model.dialect.name != "tflite":
        if kernels is not None:
            raise UsageError(f"{option('kernels')} are TFLite Micro's, which runs .tflite files")
        from tensorplan.arena.portable import PortableSizer  # which `analyze` seldom needs

        return PortableSizer(model, pins)
    from tensorplan.arena.micro.sizer import MicroSizer
    from tensorplan.rewrite.specializing import specialized

    pinned = specialized(model, pins)
    with blaming(model.origin):
        return MicroSizer.of(pinned, pointer_bits, "reference" if kernels is None else kernels)


def check_decidable(footprint: Footprint, limits: ChipBudget) -> None:
    """Raises an error if a size is only a lower bound and is within its limit, as then nothing
    is known."""
    if limits.flash and footprint.flash_bytes is None:
        raise UsageError(f"{option('max_flash')} needs the model's file; save the model first")
    if limits.is_kept_by(footprint) is None:
        raise UsageError(
            f"{option('max_ram')} cannot be checked: the arena takes at least "
            f"{footprint.arena_bytes:,} bytes, and what the kernels of "
            f"{text.first_few(footprint.uncounted, 5)} add is unknown"
        )


def limit_breaches(model: Model, pins: Pins, limits: ChipBudget) -> list[str]:
    if limits == ChipBudget():
        return []
    sizer = sizer_for(model, pins)
    check_decidable(sizer.footprint, limits)
    if not (breaches := breach_sentences("the model needs", sizer.footprint, limits)):
        others = sizer.with_other_kernels(sizer.model)
        if doubts := [name for name, used in others.items() if not limits.is_kept_by(used)]:
            warn(
                "the model fits with TFLite Micro's reference kernels, but is not known to with "
                f"{' or '.join(doubts)}; `memory` has their figures"
            )
    return breaches


def is_for_microcontrollers(model: Model) -> bool:
    """Whether it is a quantized .tflite file that TFLite Micro can run."""
    results = (value for node in model.graph.nodes for value in node.outputs)
    return _runs_on_micro(model) and any(value and value.quantization for value in results)


def _runs_on_micro(model: Model) -> bool:
    if model.dialect.name != "tflite":
        return False
    from tensorplan.arena.micro.sizer import missing_kernels
    from tensorplan.formats.tflite import signature_of

    is_sized = not any(value.unsized_axes for value in model.graph.inputs)
    return is_sized and not signature_of(model) and not missing_kernels(model)


def arena_of(model: Model) -> int | None:
    """The model's arena in TFLite Micro, or None if that cannot run it."""
    if _runs_on_micro(model):
        with suppress(ModelError, LimitError):
            return sizer_for(model, Pins()).footprint.arena_bytes
    return None


def settle_memory(
    model: Model, pins: Pins, budget: Budget, device: object
) -> tuple[Budget, list[str]]:
    """Takes the limit on memory out of a budget, and judges it, if it may be a microcontroller's.

    It might then be RAM or flash or both, so there is a verdict only where all readings agree.
    """
    limit = budget.memory_bytes
    if not limit or device is not None or not is_for_microcontrollers(model):
        return budget, []
    footprint = sizer_for(model, pins).footprint
    ram, flash = footprint.arena_bytes, footprint.flash_bytes or 0
    if ram <= limit < ram + flash:
        raise UsageError(
            f"{option('max_memory_bytes')} cannot judge this model: on a microcontroller it needs "
            f"{ram:,} bytes of RAM and, apart from that, {flash:,} of flash. Give `analyze` or "
            f"`memory` {option('max_ram')} and {option('max_flash')}, or if the weights are "
            f"loaded into RAM, name the {option('device')}"
        )
    breaches = breach_sentences("the model needs", footprint, ChipBudget(ram=limit))
    return replace(budget, memory_bytes=None), breaches
