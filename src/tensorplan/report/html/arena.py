"""The page of `memory --html`."""

from tensorplan.arena.footprint import Footprint
from tensorplan.ir import Node
from tensorplan.report.documents import Json
from tensorplan.report.html.page import html_page
from tensorplan.report.memory import (
    MemoryOutcome,
    name_of,
    over_budget,
    type_of,
)
from tensorplan.report.memory_page import advice, headlines

_TILES = ("Arena", "Activations", "Persistent", "Flash")


def arena_html(outcome: MemoryOutcome) -> str:
    model, shown, planned = outcome.model, outcome.footprint, outcome.plan.footprint
    sizes = shown.arena_bytes, shown.activation_bytes, shown.persistent_bytes, shown.flash_bytes
    facts = list(headlines(outcome))
    captions = dict(facts)
    arenas = [_arena("As it is", shown, is_shown=True)]
    if planned.arena_bytes != outcome.original.arena_bytes:
        arenas = [
            _arena("As it is", outcome.original, is_shown=not outcome.is_planned),
            _arena("Planned", planned, is_shown=outcome.is_planned),
        ]
    data = {
        "subtitle": model.dialect.name + (f" \u00b7 {outcome.path}" if outcome.path else ""),
        "tiles": [
            [label, size, captions[label]]
            for label, size in zip(_TILES, sizes, strict=True)
            if size is not None
        ],
        "facts": [fact for fact in facts if fact[0] not in _TILES],
        "overBudget": over_budget(outcome),
        "notes": list(map(str, advice(outcome))),
        "limit": outcome.limits.ram,
        "arenas": arenas,
    }
    return html_page(model.origin, data, "plot", "arena")


def _arena(title: str, footprint: Footprint, *, is_shown: bool) -> Json:
    return {
        "title": title,
        "isShown": is_shown,
        "isPartial": bool(footprint.uncounted),
        "bytes": footprint.arena_bytes,
        "activations": footprint.activation_bytes,
        "peak": footprint.peak_step,
        "steps": [[node.label, node.op] for node in footprint.steps],
        "tensors": [
            {
                "name": name_of(item),
                "type": type_of(item, footprint),
                "isScratch": isinstance(item.owner, Node),
                "offset": item.offset,
                "bytes": item.size,
                "first": item.first,
                "last": item.last,
            }
            for item in footprint.placed
        ],
    }
