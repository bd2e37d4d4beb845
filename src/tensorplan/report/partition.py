"""The report of `partition`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from math import isfinite

from rich.console import Group, RenderableType

from tensorplan.evaluation.verdict import NOT_WRITTEN
from tensorplan.ir import Node
from tensorplan.placement.cost_model import NOMINAL
from tensorplan.placement.plan import Cut, Plan, Rewrite
from tensorplan.report import text
from tensorplan.report.cures import cures
from tensorplan.report.summary import missing_peaks_advice
from tensorplan.report.terminal import Verbatim, facts, left_out, line, page, table
from tensorplan.report.verdict import verdict_lines

_ROWS_SHOWN = 8
_ITEMS_SHOWN = 3
_MAX_FLAGS_SHOWN = 8
_UNTIMED = "unknown: some nodes that the delegate takes lack a shape or a cost rule"


def partition_page(plan: Plan) -> Group:
    model = plan.loaded.model
    title = line(f"{model.origin}  ({model.dialect.name}) on {plan.delegate.name}", "bold")
    return page(
        [title, facts(headlines(plan))], _pieces(plan), _fallbacks(plan), list(advice(plan))
    )


def headlines(plan: Plan) -> Iterator[tuple[str, str]]:
    delegated = [piece for piece in plan.pieces if piece.delegated]
    nodes = sum(len(piece.nodes) for piece in plan.pieces)
    yield _verdict(plan)
    if lacks := sorted(set(plan.host_lacks.values())):
        yield "Host only", f"cannot run: TFLite Micro has no kernel for {_listed(lacks)}"
    else:
        yield "Host only", _time(plan, plan.host_only_ns, plan.nodes)
    yield "All supported", _time(plan, plan.all_supported_ns, plan.nodes)
    yield (
        "Planned",
        f"{_time(plan, plan.planned_ns, plan.nodes)}, "
        f"with {sum(len(p.nodes) for p in delegated):,} of "
        f"{text.plural(nodes, 'node')} in {text.plural(len(delegated), 'delegated piece')} "
        f"and {_crossing(plan, plan.cuts)} crossing",
    )
    if plan.steps or plan.rewrites:
        yield "Rewritten", _described(plan.steps, plan.rewrites)
    yield from _confirmation(plan)
    yield from _firmware(plan)
    if plan.verdict != NOT_WRITTEN:
        yield from verdict_lines(plan.verdict, "the pieces give the whole model's outputs on a CPU")
    yield "Times rest on", _basis(plan)


def _time(plan: Plan, ns: float | None, nodes: Sequence[Node]) -> str:
    if ns is None or not plan.cost_model.is_partial(nodes):
        return text.duration(ns)
    is_all_unknown = not ns or plan.cost_model.unsized.issuperset(nodes)
    return "unknown" if is_all_unknown else f"at least {text.duration(ns)}"


def _crossing(plan: Plan, cuts: Sequence[Cut]) -> str:
    size = text.size(sum(cut.bytes for cut in cuts))
    return size if all(map(plan.is_sized, cuts)) else f"at least {size}"


def _listed(names: Sequence[str]) -> str:
    return text.first_few(names, _ITEMS_SHOWN)


def _verdict(plan: Plan) -> tuple[str, str]:
    """A verdict needs both sides' speeds. Without the delegate's, the break-even point serves."""
    if missing := plan.missing_kernels:
        return "Verdict", f"it cannot run as planned: the host has no kernel for {_listed(missing)}"
    if plan.host_lacks:
        return "Verdict", "offload: the host cannot run it alone"
    if not plan.is_offloaded and all(fallback.is_refused for fallback in plan.fallbacks):
        return "Verdict", "stay on the host: it takes no node"
    if plan.cost_model.rests_on_assumed_speed:
        return "Breaks even", _break_even(plan)
    if plan.cost_model.is_partial(plan.nodes):
        return "Verdict", _partial_verdict(plan)
    if not plan.is_offloaded:
        verdict = "stay on the host: no piece would pay"
    elif 0 < plan.planned_ns < plan.host_only_ns:
        verdict = f"offloading pays: {plan.host_only_ns / plan.planned_ns:.2f} times as fast"
    else:
        slower = text.duration(plan.planned_ns - plan.host_only_ns)
        verdict = f"offloading does not pay: {slower} slower"
    if plan.race.rounds:
        return "Verdict", f"{verdict}, as measured"
    return "Verdict", f"{verdict}, on nominal figures" if _is_nominal(plan) else verdict


def _partial_verdict(plan: Plan) -> str:
    """Nodes that the delegate refuses take the same time in every plan, whatever that time is."""
    if _has_untimed_choices(plan):
        return _UNTIMED
    if not plan.is_offloaded:
        return "stay on the host: no piece would pay"
    gain_ns = plan.host_only_ns - plan.planned_ns
    change = f"{'saves' if gain_ns > 0 else 'costs'} {text.duration(abs(gain_ns))}"
    return f"offloading {change}, of a total that is unknown"


def _has_untimed_choices(plan: Plan) -> bool:
    return plan.cost_model.is_partial(set(plan.nodes).difference(plan.refused))


def _break_even(plan: Plan) -> str:
    name, speedup = plan.delegate.name, plan.break_even
    if _has_untimed_choices(plan) and (speedup is None or not isfinite(speedup)):
        return _UNTIMED
    if speedup is None or not isfinite(speedup):
        return "at no speed: calls and transfers alone take longer than its nodes do on the host"
    return f"if {name} runs its nodes {speedup:.2f} times as fast as the host; its speed is unknown"


def _confirmation(plan: Plan) -> Iterator[tuple[str, str]]:
    (compiler, skip_reason), chip = plan.confirmation, plan.delegate.chip
    if skip_reason:
        yield "Compiler", f"not confirmed, so this is from a table: {skip_reason}"
    elif compiler:
        target = f"{compiler} for {chip}" if chip else compiler
        outcome = "compiles each delegated piece whole" if plan.is_offloaded else "was asked"
        yield "Compiler", f"confirmed: {target} {outcome}"
    if estimates := [piece.estimate for piece in plan.pieces if piece.estimate]:
        yield (
            "Its estimate",
            f"{sum(e.cycles for e in estimates):,} cycles, "
            f"{text.size(max(e.sram_bytes for e in estimates))} of SRAM and "
            f"{text.size(sum(e.flash_bytes for e in estimates))} outside it "
            f"({estimates[0].system})",
        )


def _firmware(plan: Plan) -> Iterator[tuple[str, str]]:
    if plan.firmware_failure:
        yield "Compiled", f"no single file, as {plan.firmware_failure}"
    if built := plan.firmware:
        arena = f"{built.arena_bytes:,} bytes"
        if built.uncounted:
            arena = f"at least {arena}"
        if built.max_ram is not None:
            room = abs(int(built.max_ram) - built.arena_bytes)
            arena += f" ({room:,} {'over' if built.is_too_large else 'under'} the budget)"
        yield "Compiled", f"an arena of {arena} and {len(built.contents):,} bytes of flash"
        yield "Vela's flags", " ".join(built.flags)


def _basis(plan: Plan) -> str:
    cost_model, delegate = plan.cost_model, plan.delegate
    device, host = cost_model.device, cost_model.host
    if plan.race.rounds:
        return f"{plan.race.rounds} rounds on this machine, in which the plans took turns"
    if cost_model.estimator:
        side = f"{cost_model.estimator} (its estimate)"
    elif device:
        side = f"{device.name} ({cost_model.basis(device)})"
    else:
        side = f"{cost_model.speedup:g} x host (nominal)"
    link = "shared memory" if delegate.link_gb_per_s > 1e9 else f"{delegate.link_gb_per_s:g} GB/s"
    return (
        f"host {host.name} ({cost_model.basis(host)}), delegate {side}, "
        f"{link} and {delegate.call_us:g} us a call (nominal)"
    )


def _is_nominal(plan: Plan) -> bool:
    return NOMINAL in map(plan.cost_model.basis, (plan.cost_model.host, plan.cost_model.device))


def _pieces(plan: Plan) -> list[RenderableType]:
    if len(plan.pieces) == 1 and not plan.pieces[0].delegated:
        return []
    crossing = {(cut.piece, cut.is_inbound): _crossing(plan, [cut]) for cut in plan.cuts}
    slowest = sorted(range(len(plan.pieces)), key=lambda index: -plan.pieces[index].time_ns)

    def cells(index: int) -> list[str]:
        piece = plan.pieces[index]
        return [
            str(index),
            plan.delegate.name if piece.delegated else "host",
            ops_text(plan.running(piece)),
            f"{len(plan.running(piece)):,}",
            _time(plan, piece.time_ns, piece.nodes),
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
            _time(plan, f.host_ns, f.nodes),
            _time(plan, f.cost_ns, f.nodes) if f.is_refused else "",
        ]
        for f in plan.fallbacks[:_ROWS_SHOWN]
    ]
    shown = table(["Stays on the host", "Nodes", "Host time", "Cost"], rows)
    return [shown, *left_out(len(plan.fallbacks), _ROWS_SHOWN, "reason")] if rows else []


def advice(plan: Plan) -> Iterator[RenderableType]:
    if plan.delegate.deprecated:
        yield line(f"{plan.delegate.deprecated}.", "yellow")
    if plan.race.skip_reason:
        yield line(f"Nothing was measured: {plan.race.skip_reason}", "yellow")
    if plan.race.is_busy:
        yield line("Other programs were at work meanwhile, so these times may be off.", "yellow")
    if suggestion := plan.suggestion:
        yield line(
            f"--rewrite-to-fit would give {_time(plan, suggestion.planned_ns, plan.nodes)} in "
            f"{text.plural(suggestion.pieces, 'delegated piece')}: "
            + _described(suggestion.steps, suggestion.rewrites),
            "yellow",
        )
    yield from (Verbatim([cure], "yellow") for cure in cures(plan))
    if flags := [f"--dim {name}={size}" for name, size in plan.cost_model.stand_ins.items()]:
        supposed = text.first_few(flags, _MAX_FLAGS_SHOWN, " ")
        yield line(f"Dims are open, so the figures suppose {supposed}. Give yours.", "yellow")
    if plan.race.rounds:
        return
    for name, dtypes in plan.cost_model.missing_peaks.items():
        yield from missing_peaks_advice(name, dtypes)
    if inaccurate := len(plan.cost_model.inaccurate):
        nodes = text.plural(inaccurate, "node")
        yield line(f"Times leave out {nodes} without a shape or a cost rule.", "yellow")
    if _is_nominal(plan):
        yield line(
            "Nominal times come from peak rates and assumptions. For predictions, give --host and "
            "--device profiles from `tensorplan calibrate`.",
            "dim",
        )


def _described(steps: Sequence[str], rewrites: Sequence[Rewrite]) -> str:
    replaced = (f"{len(nodes):,} {op} as {', '.join(into)}" for op, into, nodes in rewrites)
    return "; ".join([*steps, *replaced])


def ops_text(nodes: Iterable[Node]) -> str:
    ops = [op for op, _ in Counter(node.op for node in nodes).most_common(_ITEMS_SHOWN + 1)]
    return ", ".join([*ops[:_ITEMS_SHOWN], "..."] if len(ops) > _ITEMS_SHOWN else ops)
