"""The report of `partition`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Group, RenderableType

from tensorplan.ir import Node
from tensorplan.placement.cost_model import NOMINAL
from tensorplan.placement.plan import Plan, Rewrite
from tensorplan.placement.support import NEEDS_STATIC_SHAPES
from tensorplan.report import text
from tensorplan.report.summary import missing_peaks_advice
from tensorplan.report.terminal import facts, left_out, line, page, table

_ROWS_SHOWN = 8
_ITEMS_SHOWN = 3
_MAX_FLAGS_SHOWN = 8


def partition_page(plan: Plan) -> Group:
    model = plan.loaded.model
    title = line(f"{model.origin}  ({model.dialect.name}) on {plan.delegate.name}", "bold")
    return page(
        [title, facts(headlines(plan))], _pieces(plan), _fallbacks(plan), list(advice(plan))
    )


def headlines(plan: Plan) -> Iterator[tuple[str, str]]:
    delegated = [piece for piece in plan.pieces if piece.delegated]
    nodes = sum(len(piece.nodes) for piece in plan.pieces)
    is_timed = not all(fallback.is_refused for fallback in plan.fallbacks) or bool(delegated)
    basis = ", on nominal figures" if is_timed and _is_nominal(plan) else ""
    yield "Verdict", _verdict(plan) + basis
    yield "Host only", text.duration(plan.host_only_ns)
    yield "All supported", text.duration(plan.all_supported_ns)
    yield (
        "Planned",
        f"{text.duration(plan.planned_ns)}, with {sum(len(p.nodes) for p in delegated):,} of "
        f"{text.plural(nodes, 'node')} in {text.plural(len(delegated), 'delegated piece')} "
        f"and {text.size(sum(cut.bytes for cut in plan.cuts))} crossing",
    )
    if plan.rewrites:
        yield "Rewritten", _described(plan.rewrites)
    cost_model, delegate = plan.cost_model, plan.delegate
    device = cost_model.device
    side = (
        f"{device.name} ({cost_model.basis(device)})"
        if device
        else f"{cost_model.speedup:g} x host (nominal)"
    )
    link = "shared memory" if delegate.link_gb_per_s > 1e9 else f"{delegate.link_gb_per_s:g} GB/s"
    yield (
        "Times rest on",
        f"host {cost_model.host.name} ({cost_model.basis(cost_model.host)}), delegate {side}, "
        f"{link} and {delegate.call_us:g} us a call (nominal)",
    )


def _is_nominal(plan: Plan) -> bool:
    return NOMINAL in map(plan.cost_model.basis, (plan.cost_model.host, plan.cost_model.device))


def _verdict(plan: Plan) -> str:
    if not any(piece.delegated for piece in plan.pieces):
        is_refused = all(fallback.is_refused for fallback in plan.fallbacks)
        return "stay on the host: " + ("it takes no node" if is_refused else "no piece would pay")
    if 0 < plan.planned_ns < plan.host_only_ns:
        return f"offloading pays: {plan.host_only_ns / plan.planned_ns:.2f} times as fast"
    return f"offloading does not pay: {text.duration(plan.planned_ns - plan.host_only_ns)} slower"


def _pieces(plan: Plan) -> list[RenderableType]:
    if len(plan.pieces) == 1 and not plan.pieces[0].delegated:
        return []
    crossing = {(cut.piece, cut.is_inbound): text.size(cut.bytes) for cut in plan.cuts}
    slowest = sorted(range(len(plan.pieces)), key=lambda index: -plan.pieces[index].time_ns)

    def cells(index: int) -> list[str]:
        piece = plan.pieces[index]
        return [
            str(index),
            plan.delegate.name if piece.delegated else "host",
            ops_text(plan.running(piece)),
            f"{len(plan.running(piece)):,}",
            text.duration(piece.time_ns),
            *(crossing.get((index, is_inbound), "") for is_inbound in (True, False)),
        ]

    headings = ["Piece", "Side", "Ops", "Nodes", "Time", "Bytes in", "Bytes out"]
    shown = table(headings, map(cells, sorted(slowest[:_ROWS_SHOWN])), names=3)
    return [shown, *left_out(len(slowest), _ROWS_SHOWN, "faster piece")]


def _fallbacks(plan: Plan) -> list[RenderableType]:
    rows = [
        [
            f.reason if f.nodes[0].op in f.reason else f"{f.reason} ({ops_text(f.nodes)})",
            f"{len(f.nodes):,}",
            text.duration(f.host_ns),
            text.duration(f.cost_ns) if f.is_refused else "",
        ]
        for f in plan.fallbacks[:_ROWS_SHOWN]
    ]
    shown = table(["Stays on the host", "Nodes", "Host time", "Cost"], rows)
    return [shown, *left_out(len(plan.fallbacks), _ROWS_SHOWN, "reason")] if rows else []


def advice(plan: Plan) -> Iterator[RenderableType]:
    if suggestion := plan.suggestion:
        yield line(
            f"--rewrite-to-fit would give {text.duration(suggestion.planned_ns)} in "
            f"{text.plural(suggestion.pieces, 'delegated piece')}, by writing "
            + _described(suggestion.rewrites),
            "yellow",
        )
    if flags := [f"--dim {name}={size}" for name, size in plan.cost_model.stand_ins.items()]:
        supposed = text.first_few(flags, _MAX_FLAGS_SHOWN, " ")
        yield line(f"Dims are open, so the figures suppose {supposed}. Give yours.", "yellow")
    facts_of = plan.loaded.root.facts
    open_inputs = [v.name for v in plan.loaded.model.graph.inputs if not facts_of[v].is_static]
    if open_inputs and any(NEEDS_STATIC_SHAPES in f.reason for f in plan.fallbacks):
        yield line(f"For static shapes, add --shape {open_inputs[0]}=...", "yellow")
    for name, dtypes in plan.cost_model.missing_peaks.items():
        yield from missing_peaks_advice(name, dtypes)
    if inaccurate := len(plan.cost_model.inaccurate):
        nodes = text.plural(inaccurate, "node")
        yield line(f"Times are too low for {nodes} without a shape or a cost rule.", "yellow")
    if _is_nominal(plan):
        yield line(
            "Nominal times come from peak rates and assumptions. For predictions, give --host and "
            "--device profiles from `tensorplan calibrate`.",
            "dim",
        )


def _described(rewrites: Sequence[Rewrite]) -> str:
    return "; ".join(f"{len(nodes):,} {op} as {', '.join(into)}" for op, into, nodes in rewrites)


def ops_text(nodes: Iterable[Node]) -> str:
    ops = [op for op, _ in Counter(node.op for node in nodes).most_common(_ITEMS_SHOWN + 1)]
    return ", ".join(ops[:_ITEMS_SHOWN] + ["..."] * len(ops[_ITEMS_SHOWN:]))
