"""The nodes that an engine left to another, as every report shows them."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from tensorplan.engines.base import Handover
from tensorplan.lowering.splitting.pieces import LIGHT, TIED
from tensorplan.report import text
from tensorplan.report.documents import Json, milliseconds
from tensorplan.report.terminal import left_out, table

_PIECES_SHOWN, _OPS_SHOWN = 8, 4


def handover_fields(handovers: Sequence[Handover]) -> list[Json]:
    """The `handed_over` of a JSON document."""
    return [
        {
            "backend": each.backend,
            "latency_ms": None if each.ns is None else milliseconds(each.ns),
            "nodes": [
                {"name": n.label, "op": n.op, "reason": why} for n, why in each.nodes.items()
            ],
        }
        for each in handovers
    ]


def handover_lines(pieces: Sequence[Json], total_ms: float) -> Iterator[tuple[str, str]]:
    """`pieces` are from `handover_fields`, after a run that took `total_ms` in all."""
    if pieces:
        nodes = text.plural(sum(len(piece["nodes"]) for piece in pieces), "node")
        where = f"{nodes} in {text.plural(len(pieces), 'piece')}, to {pieces[0]['backend']}"
        times = [piece["latency_ms"] for piece in pieces]
        cost = "" if None in times else f": {min(sum(times) / total_ms, 1):.0%} of the time"
        yield "Handed over", where + cost


def handover_table(pieces: Sequence[Json]) -> list[RenderableType]:
    """The slowest first. Each has the reason for its first node that has one of its own."""

    def row(piece: Json) -> list[str]:
        counts = Counter(node["op"] for node in piece["nodes"])
        ops = [op if n == 1 else f"{op} x{n}" for op, n in counts.items()]
        cause = min(piece["nodes"], key=lambda node: node["reason"] in (LIGHT, TIED))
        time = "?" if piece["latency_ms"] is None else text.duration(piece["latency_ms"] * 1e6)
        return [text.first_few(ops, _OPS_SHOWN), f"{cause['name']}: {cause['reason']}", time]

    slowest = sorted((p for p in pieces if p["nodes"]), key=lambda p: -(p["latency_ms"] or 0))
    rows = map(row, slowest[:_PIECES_SHOWN])
    more = left_out(len(slowest), _PIECES_SHOWN, "faster piece")
    return [table(["Handed over", "Why", "Time"], rows, names=2), *more] if slowest else []
