"""The page of `analyze --html`."""

from heapq import nlargest

from tensorplan.cost.costs import Costs, CostTotals, NodeCost
from tensorplan.cost.counting import least_bytes
from tensorplan.cost.device import matrix_peak
from tensorplan.cost.instances import NodeInstance
from tensorplan.cost.summary import summary_of
from tensorplan.errors import printable
from tensorplan.formats.scopes import scope_of
from tensorplan.ir.dims import typical
from tensorplan.lowering.graph import kernels_of, outermost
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
        _node(line) | {"module": modules.setdefault(_module(line.instance), len(modules))}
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


def _node(line: NodeCost) -> Json:
    instance = line.instance
    return {
        "name": printable(instance.name),
        "op": printable(instance.node.op),
        "output": ", ".join(str(fact) for fact in instance.outputs[:2] if fact.present),
        **sum_fields(CostTotals.of_one(line)),
        "inaccurate": instance.inaccurate,
        "uncalibrated": line.is_uncalibrated,
    }


def _module(instance: NodeInstance) -> tuple[str, ...]:
    """The node's scope. Where the file gives it none, that of the node that it runs inside."""
    scope, caller = scope_of(instance.node), instance.frame.caller
    while caller and not scope:
        scope, caller = scope_of(caller.node), caller.frame.caller
    return scope


def _roofs(costs: Costs) -> Json:
    device, counts = costs.target.peaks, [line.on_target for line in costs.lines]
    dtypes = sorted({count.dtype for count in counts if count.macs != 0})
    peaks = {device.gigaops: "other ops"}
    peaks |= {matrix_peak(device, dtype): f"{dtype} MACs" for dtype in dtypes}
    return {
        "device": printable(device.name),
        "isPredicted": costs.prediction is not None,
        "gbPerS": device.gb_per_s,
        "peaks": [*peaks.items()],
    }


def _memory(costs: Costs) -> Json | None:
    memory, peak = costs.memory, costs.memory.peak_position
    if peak is None or not isinstance(memory.peak_bytes, int):
        return None
    steps = memory.steps()
    if not all(isinstance(step, int) for step in steps):
        return None
    live = [
        (least_bytes(value.declared), value, first, last)
        for value, first, last in memory.buffers
        if value.declared and first <= peak <= last
    ]
    return {
        "steps": steps,
        "nodes": [printable(outermost(k.sites[0]).label) for k in kernels_of(costs.lowered.graph)],
        "peak": peak,
        "liveCount": len(live),
        "live": [
            {
                "name": printable(value.name),
                "type": str(value.declared),
                "bytes": size,
                "span": f"{first + 1:,} to {last + 1:,}",
            }
            for size, value, first, last in nlargest(
                _LIVE_TENSORS_SHOWN, live, key=lambda buffer: typical(buffer[0])
            )
        ],
    }
