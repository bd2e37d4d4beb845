"""The page of `analyze --html`."""

from heapq import nlargest

from tensorplan.cost.costs import Costs, Line, Sum
from tensorplan.cost.device import matrix_peak
from tensorplan.cost.rows import Row
from tensorplan.cost.summary import summary_of
from tensorplan.errors import printable
from tensorplan.formats.scopes import scope_of
from tensorplan.ir.dims import typical
from tensorplan.report.analysis import advice, coverage_text, headlines, inputs_text
from tensorplan.report.documents import Json
from tensorplan.report.html.page import html_page
from tensorplan.report.summary import sum_fields
from tensorplan.runtime.measuring import Measurement

_LIVE_TENSORS_SHOWN = 200


def analysis_html(costs: Costs, measured: Measurement | None) -> str:
    model, summary = costs.inference.model, summary_of(costs)
    modules: dict[tuple[str, ...], int] = {}
    nodes = [
        _node(line) | {"module": modules.setdefault(_module(line.row), len(modules))}
        for line in costs.lines
    ]
    data = {
        "subtitle": f"{model.dialect.name} \u00b7 {printable(inputs_text(costs))}",
        "headlines": [
            [*map(printable, headline)] for headline in headlines(costs, summary, measured)
        ],
        "coverage": printable(coverage_text(costs)),
        "notes": [str(note) for note in advice(costs, summary, measured)],
        "isTimed": bool(costs.totals.latency_ns),
        "modules": [[*map(printable, path)] for path in modules],
        "nodes": nodes,
        "roofs": _roofs(costs),
        "memory": _memory(costs),
    }
    return html_page(model.origin, data, "flame", "plot", "roofline", "memory", "analysis")


def _node(line: Line) -> Json:
    row = line.row
    return {
        "name": printable(row.name),
        "op": printable(row.node.op),
        "output": ", ".join(str(fact) for fact in row.outputs[:2] if fact.present),
        **sum_fields(Sum.of_one(line)),
        "inaccurate": row.inaccurate,
        "uncalibrated": line.is_uncalibrated,
    }


def _module(row: Row) -> tuple[str, ...]:
    """The node's scope. Where the file gives it none, that of the node that it runs inside."""
    scope, caller = scope_of(row.node), row.frame.caller
    while caller and not scope:
        scope, caller = scope_of(caller.node), caller.frame.caller
    return scope


def _roofs(costs: Costs) -> Json:
    device = costs.device
    dtypes = sorted({line.row.count.dtype for line in costs.lines if line.row.count.macs != 0})
    peaks = {device.gigaops: "other ops"}
    peaks |= {matrix_peak(device, dtype): f"{dtype} MACs" for dtype in dtypes}
    return {
        "device": printable(device.name),
        "isPredicted": costs.prediction is not None,
        "gbPerS": device.gb_per_s,
        "peaks": [*peaks.items()],
    }


def _memory(costs: Costs) -> Json | None:
    memory, root = costs.memory, costs.inference.root
    if memory.peak_node is None or not all(isinstance(step, int) for step in memory.steps):
        return None
    peak = memory.steps.index(memory.peak_bytes)
    live = [lifetime for lifetime in memory.lifetimes if lifetime.first <= peak <= lifetime.last]
    return {
        "steps": memory.steps,
        "nodes": [printable(node.label) for node in root.graph.nodes],
        "peak": peak,
        "liveCount": len(live),
        "live": [
            {
                "name": printable(value.name),
                "type": str(root.facts[value]),
                "bytes": size,
                "span": f"{first + 1:,} to {last + 1:,}",
            }
            for value, size, first, last in nlargest(
                _LIVE_TENSORS_SHOWN, live, key=lambda lifetime: typical(lifetime.bytes)
            )
        ],
    }
