"""The report of `memory`, as the terminal shows it."""

from collections.abc import Iterator

from rich.console import Group, RenderableType

from tensorplan.arena.footprint import Footprint
from tensorplan.errors import option
from tensorplan.evaluation.verdict import NOT_WRITTEN
from tensorplan.report import text
from tensorplan.report.memory import (
    NAME_CHARS,
    MemoryOutcome,
    Micro,
    exact,
    figures,
    library_fits,
    name_of,
    quantize_hint,
    type_of,
)
from tensorplan.report.terminal import Verbatim, clipped, facts, left_out, line, page, table
from tensorplan.report.verdict import verdict_lines

_TENSORS_SHOWN = 6


def memory_page(outcome: MemoryOutcome) -> Group:
    model = outcome.model
    title = model.origin + (f" -> {outcome.path}" if outcome.path else "")
    return page(
        [line(f"{title}  ({model.dialect.name})", "bold"), facts(headlines(outcome))],
        list(_comparison(outcome)),
        list(_peak(outcome.footprint)),
        list(advice(outcome)),
    )


def headlines(outcome: MemoryOutcome) -> Iterator[tuple[str, str]]:
    footprint, micro, limits = outcome.footprint, outcome.micro, outcome.limits
    at_least = "at least " if footprint.uncounted else ""
    yield "Arena", at_least + _against(footprint.arena_bytes, limits.ram)
    scratch = footprint.scratch_bytes
    within = f"; an op's scratch takes up to {scratch:,} of them" if scratch else ""
    yield "Activations", f"{exact(footprint.activation_bytes)}, {_gap(footprint)}{within}"
    if footprint.persistent_bytes is not None:
        yield "Persistent", exact(footprint.persistent_bytes)
        if (
            more := footprint.arena_bytes - footprint.activation_bytes - footprint.persistent_bytes
        ) > 0:
            yield "Loading", f"{exact(more)} more, which the interpreter needs while it plans"
    if footprint.flash_bytes is not None:
        yield "Flash", f"{_against(footprint.flash_bytes, limits.flash)}, for the file without code"
    if micro:
        yield "For", f"{micro.kernels}, with {micro.pointer_bits}-bit pointers"
        if not micro.is_library_chosen:
            yield from _libraries(outcome, micro)
        yield "Register", f"{text.plural(len(micro.ops), 'op')}: {', '.join(micro.ops)}"
        if micro.missing_kernels:
            yield "No kernel", ", ".join(micro.missing_kernels)
    if outcome.is_planned:
        yield from _changes(outcome)


def _libraries(outcome: MemoryOutcome, micro: Micro) -> Iterator[tuple[str, str]]:
    """Firmware is often built with a vendor's kernels, so a verdict names those it holds for."""
    labels = {True: "Fits with", False: "Too large with", None: "Not known with"}
    groups: dict[str, list[str]] = {}
    for name, fit in library_fits(outcome, micro).items():
        label = "By kernels" if outcome.fits is None else labels[fit.fits]
        size = f"at least {fit.arena_bytes:,}" if fit.inaccurate else f"{fit.arena_bytes:,}"
        groups.setdefault(label, []).append(f"{name} ({size})")
    return ((label, ", ".join(entries)) for label, entries in groups.items())


def _against(size: int, limit: float | None) -> str:
    shown = f"{exact(size)} ({size / 1024:,.1f} KiB)"
    if limit is None:
        return shown
    return f"{shown}, {abs(int(limit) - size):,} {'over' if size > limit else 'under'} the budget"


def _gap(footprint: Footprint) -> str:
    bound = footprint.lower_bound_bytes
    if footprint.activation_bytes == bound:
        return "which is the lower bound"
    return (
        f"{text.change(bound, footprint.activation_bytes).lstrip('+')} over the bound of {bound:,}"
    )


def _changes(outcome: MemoryOutcome) -> Iterator[tuple[str, str]]:
    plan, price = outcome.plan, outcome.price
    quality = "no other has a lower peak" if plan.is_order_optimal else "the best that was found"
    yield "Order", f"{'changed' if plan.is_reordered else 'as in the file'}; {quality}"
    for at, (nodes, strips) in enumerate(plan.strips):
        last = clipped(nodes[-1], NAME_CHARS)
        yield "" if at else "Strips", f"{len(nodes)} layers in {strips} strips, up to '{last}'"
    if price:
        before, after, device, method = price
        macs, time = (
            text.change(before.macs, after.macs),
            text.change(before.latency_ns or 0, after.latency_ns or 0),
        )
        times = " to ".join(text.duration(totals.latency_ns) for totals in (before, after))
        yield "Price", f"MACs {macs}; time {time}, from {times} on {device.name} ({method})"
    if outcome.verdict != NOT_WRITTEN:
        passed = (
            "LiteRT's reference kernels give the same bits" if outcome.micro else "it is the same"
        )
        yield from verdict_lines(outcome.verdict, passed)


def _comparison(outcome: MemoryOutcome) -> Iterator[RenderableType]:
    before, after = figures(outcome.original), figures(outcome.footprint)
    if before != after:
        labels = {
            "arena": "Arena",
            "activation": "Activations",
            "persistent": "Persistent",
            "flash": "Flash",
        }
        pairs = ((label, before[f"{k}_bytes"], after[f"{k}_bytes"]) for k, label in labels.items())
        rows = ([label, f"{a:,}", f"{b:,}", text.change(a, b)] for label, a, b in pairs if a)
        yield table(["Bytes", "Before", "After", "Change"], rows)


def _peak(footprint: Footprint) -> Iterator[RenderableType]:
    if footprint.steps and (alive := footprint.at_peak()):
        node = footprint.steps[footprint.peak_step]
        rows = (
            [
                clipped(name_of(item), NAME_CHARS),
                type_of(item, footprint),
                f"{item.offset:,}",
                f"{item.size:,}",
            ]
            for item in alive[:_TENSORS_SHOWN]
        )
        heading = f"Alive at the peak: step {footprint.peak_step}, {node.op}"
        yield table([heading, "Type", "Offset", "Bytes"], rows, names=2)
        yield from left_out(len(alive), _TENSORS_SHOWN, "other tensor")


def advice(outcome: MemoryOutcome) -> Iterator[RenderableType]:
    if uncounted := outcome.footprint.uncounted:
        yield line(
            f"The arena leaves out what these kernels keep: {', '.join(uncounted)}.", "yellow"
        )
    if outcome.micro and outcome.micro.missing_kernels:
        yield line(
            "TFLite Micro cannot run this model until you add the missing kernels.", "yellow"
        )
    has_searched = outcome.is_planned or outcome.fits is False
    for note in (notes := outcome.plan.notes if has_searched else ()):
        yield line(f"{note[0].upper()}{note[1:]}.", "yellow")
    if outcome.micro is None:
        yield line("A runtime's own structs and its kernels' scratch come on top.", "dim")
        return
    if outcome.fits is None and (hint := quantize_hint(outcome)):
        yield Verbatim([f"{hint[0].upper()}{hint[1:]}"])
    can_move = not (outcome.micro.is_compiled or notes)
    if can_move and not has_searched:
        yield line(f"{option('output')} searches for an order and offsets that need less.")
    if can_move and outcome.limits.ram is None:
        yield line(
            f"With {option('max_ram')}, layers are computed in strips where that helps to fit."
        )
    if not outcome.micro.is_library_chosen:
        yield line(f"Name your firmware's library with {option('kernels')} to plan for it.", "dim")
    if outcome.path and outcome.footprint is not outcome.original:
        yield line(
            "Do not give this file to Vela, which would keep offsets that no longer hold. "
            "For an Ethos-U, use `partition` with --max-ram.",
            "dim",
        )
