"""What `memory` found: its records, its JSON, and the sentences for a broken budget."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tensorplan.arena.footprint import Footprint, Placed
from tensorplan.arena.largest_input import LargestInput
from tensorplan.arena.sizing import ArenaPlan, ChipBudget
from tensorplan.cost.costs import CostTotals
from tensorplan.cost.device import Device
from tensorplan.errors import option
from tensorplan.evaluation.verdict import Verdict, verdict_fields
from tensorplan.ir import Model, Node, Value
from tensorplan.ir.serializing import amount
from tensorplan.report import text
from tensorplan.report.documents import Json, as_json, document, milliseconds
from tensorplan.report.hints import quantize_command
from tensorplan.report.summary import device_fields
from tensorplan.report.terminal import clipped

_TENSORS_NAMED = 3
NAME_CHARS = 60


@dataclass(frozen=True)
class PlacedTensor:
    """A tensor's place in the arena. Steps index the order; -1 is before the run."""

    offset: int
    bytes: int  # rounded up to the arena's alignment
    first: int
    last: int
    buffer: str  # tensors that share memory on purpose, as a view does, name the same one


@dataclass(frozen=True)
class LibraryFit:
    """A model's arena with one library of kernels."""

    arena_bytes: int
    inaccurate: bool  # some of the library's kernels are not counted, so this is a lower bound
    fits: bool | None  # None without limits, or where what is not counted could decide it


class Micro(NamedTuple):
    kernels: str  # the library's title
    pointer_bits: int
    ops: list[str]
    missing_kernels: list[str]
    library: str
    is_library_chosen: bool
    with_others: Mapping[str, Footprint]  # by library
    is_compiled: bool  # by Vela, whose plan cannot be changed


class Price(NamedTuple):
    """The work and the time that strips add."""

    before: CostTotals
    after: CostTotals
    device: Device
    method: str


class MemoryOutcome(NamedTuple):
    model: Model
    original: Footprint
    search: Callable[[], ArenaPlan]  # searches on its first call, which is most of the time taken
    is_planned: bool  # whether the report is about the plan, or about the model as it is
    limits: ChipBudget
    path: str | None
    micro: Micro | None
    price: Price | None
    verdict: Verdict  # on the model that was written
    largest: LargestInput | None

    @property
    def plan(self) -> ArenaPlan:
        return self.search()

    @property
    def footprint(self) -> Footprint:
        return self.plan.footprint if self.is_planned else self.original

    @property
    def fits(self) -> bool | None:
        return None if self.limits == ChipBudget() else not self.limits.breaches(self.footprint)


def library_fits(outcome: MemoryOutcome, micro: Micro) -> dict[str, LibraryFit]:
    def fit(footprint: Footprint) -> LibraryFit:
        fits = None if outcome.fits is None else outcome.limits.is_kept_by(footprint)
        return LibraryFit(footprint.arena_bytes, bool(footprint.uncounted), fits)

    footprints = {micro.library: outcome.footprint, **micro.with_others}
    return {name: fit(footprint) for name, footprint in footprints.items()}


def name_of(item: Placed) -> str:
    return f"scratch of {item.owner.label}" if isinstance(item.owner, Node) else item.owner.name


def type_of(item: Placed, footprint: Footprint) -> str:
    return str(footprint.type_of(item.owner) or "") if isinstance(item.owner, Value) else ""


def placed_tensors(footprint: Footprint) -> dict[str, PlacedTensor]:
    sharers, names, found = footprint.sharers(), dict[Value, str](), {}
    for value, offset, size, first, last in footprint.placed:
        if isinstance(value, Value):
            name = value.name
            while name in found:  # subgraphs may repeat a name
                name += "'"
            names[value] = name
            found[name] = (offset, size, first, last), sharers[value]
    return {name: PlacedTensor(*place, names[v]) for name, (place, v) in found.items()}


def memory_document(outcome: MemoryOutcome) -> Json:
    footprint, plan, micro, price = outcome.footprint, outcome.plan, outcome.micro, outcome.price
    largest, step = outcome.largest, footprint.peak_step
    scratch = (item for item in footprint.placed if isinstance(item.owner, Node))
    return document(
        check=verdict_fields(outcome.verdict),
        model=outcome.model.origin,
        output=outcome.path,
        **figures(footprint),
        inaccurate=bool(footprint.uncounted),
        uncounted_ops=list(footprint.uncounted),
        fits=outcome.fits,
        kernels=micro and micro.kernels,
        pointer_bits=micro and micro.pointer_bits,
        ops=micro and micro.ops,
        missing_kernels=micro and micro.missing_kernels,
        with_kernels=micro and {k: as_json(fit) for k, fit in library_fits(outcome, micro).items()},
        original=figures(outcome.original),
        planned=figures(plan.footprint)
        | {
            "reordered": plan.is_reordered,
            "order_is_optimal": plan.is_order_optimal,
            "strips": [run._asdict() for run in plan.strips],
            "price": price and _price_fields(price),
            "outputs_checked": outcome.verdict.status == "passed",
            "notes": list(plan.notes),
        },
        largest_input=largest and largest._asdict() | {"shape": list(largest.shape)},
        peak={
            "node": footprint.steps[step].label if footprint.steps else None,
            "tensors": list(map(name_of, footprint.at_peak())),
        },
        order=[node.label for node in footprint.steps],
        tensors={name: as_json(tensor) for name, tensor in placed_tensors(footprint).items()},
        scratch=[{"step": s.first, "offset": s.offset, "bytes": s.size} for s in scratch],
    )


def figures(footprint: Footprint) -> Json:
    return {
        "arena_bytes": footprint.arena_bytes,
        "activation_bytes": footprint.activation_bytes,
        "scratch_bytes": footprint.scratch_bytes,
        "persistent_bytes": footprint.persistent_bytes,
        "flash_bytes": footprint.flash_bytes,
        "lower_bound_bytes": footprint.lower_bound_bytes,
    }


def _price_fields(price: Price) -> Json:
    sides = {
        side: {"macs": amount(totals.macs), "latency_ms": milliseconds(totals.latency_ns)}
        for side, totals in (("before", price.before), ("after", price.after))
    }
    return sides | {"device": device_fields(price.device, price.method)}


def exact(size: float) -> str:
    return f"{int(size):,} bytes"


def breach_sentences(opening: str, footprint: Footprint, limits: ChipBudget) -> list[str]:
    return [
        f"{opening} {exact(used)} of {name}, over the budget of {exact(allowed)}"
        for name, used, allowed in limits.breaches(footprint)
    ]


def over_budget(outcome: MemoryOutcome) -> list[str]:
    """Each limit that is broken, and then what would help."""
    if outcome.fits is not False:
        return []
    limits, least = outcome.limits, outcome.plan.footprint
    as_it_is = (
        [] if outcome.is_planned else breach_sentences("the model needs", outcome.original, limits)
    )
    if not (broken := {name for name, *_ in limits.breaches(least)}):
        return [
            *as_it_is,
            f"{option('output')} writes one that fits, in {exact(least.arena_bytes)}",
        ]
    found = breach_sentences("the least that was reached is", least, limits)
    if "RAM" in broken:
        found.append(_what_sets_the_arena(least))
    if hint := quantize_hint(outcome):
        return [*found, hint]
    if "RAM" in broken:
        found.append(_smaller_input(least, outcome.largest, limits.ram or 0))
    if "flash" in broken:
        found.append("flash holds the weights, so only fewer or narrower ones would fit")
    return found


def quantize_hint(outcome: MemoryOutcome) -> str | None:
    """For a model whose peak is of floats, and that `quantize` takes."""
    model, footprint = outcome.model, outcome.original
    has_floats = any(type_of(item, footprint).startswith("float32") for item in footprint.at_peak())
    limits = zip(("--max-ram", "--max-flash"), outcome.limits, strict=True)
    flags = [word for flag, limit in limits if limit for word in (flag, str(int(limit)))]
    command = quantize_command(model, "tflite-micro", *flags) if has_floats else None
    return command and f"int8 takes a quarter of float32's room: {command}"


def _what_sets_the_arena(least: Footprint) -> str:
    alive = [f"'{clipped(name_of(item), NAME_CHARS)}' ({item.size:,})" for item in least.at_peak()]
    kept = f", and {least.persistent_bytes:,} persistent bytes" if least.persistent_bytes else ""
    return f"it is set by {text.first_few(alive, _TENSORS_NAMED)}{kept}"


def _smaller_input(least: Footprint, largest: LargestInput | None, ram: float) -> str:
    if largest:
        cure = "; its last layers fix the size, so export it again" if largest.needs_export else ""
        return (
            f"the largest input that would fit is '{largest.name}' at "
            f"{'x'.join(map(str, largest.shape))}, in {exact(largest.arena_bytes)}{cure}"
        )
    if (least.persistent_bytes or 0) >= ram:
        return "no input size would fit: the persistent bytes follow the layers and their channels"
    return "no smaller input was found that it runs on and that would fit"
