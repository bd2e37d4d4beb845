"""The page of `analyze --html`."""

from collections.abc import Iterable, Sequence

from tensorplan.cost.costs import Costs, CostTotals, NodeCost
from tensorplan.cost.device import matrix_peak
from tensorplan.cost.summary import summary_of
from tensorplan.evaluation.measurement import Measurement
from tensorplan.ir import Dim
from tensorplan.lowering import Lowered
from tensorplan.lowering.graph import Site
from tensorplan.report.analysis import advice, coverage_text, headlines, inputs_text
from tensorplan.report.documents import Json
from tensorplan.report.html.graph import GraphData
from tensorplan.report.html.liveness import liveness_data
from tensorplan.report.html.page import formula_sizes, html_page
from tensorplan.report.measurement import best_known
from tensorplan.report.modules import modules_of, scope_of_instance
from tensorplan.report.summary import sum_fields

_SCRIPTS = ("inspector", "modules", "plot", "roofline", "liveness", "analysis")


def analysis_html(costs: Costs, measured: Measurement | None, over_budget: Sequence[str]) -> str:
    model, summary, graph = costs.inference.model, summary_of(costs), GraphData()
    timed = best_known(costs, measured)
    modules, kernels = modules_of(timed), _kernels(costs.lowered)
    innermost = {line.instance: at for at, module in enumerate(modules) for line in module.lines}
    nodes = [
        graph.node(line.instance.name, line.instance.site)
        | _figures(line)
        | {"module": innermost[line.instance], **kernels.get(line.instance.site, {})}
        for line in timed.lines
    ]
    sums = [CostTotals.of(module.lines) for module in modules]
    data = {
        "subtitle": f"{model.dialect.name} \u00b7 {inputs_text(costs)}",
        "headlines": list(headlines(costs, summary, measured)),
        "overBudget": over_budget,
        "coverage": coverage_text(costs),
        "notes": [str(note) for note in advice(costs, summary, measured)],
        "isTimed": bool(timed.totals.latency_ns),
        "timeLabel": "Time" if timed is costs else "Measured",
        "modules": [
            {"path": module.path, "repeats": module.repeats, "nodes": summed.nodes}
            | _sum_figures(summed)
            for module, summed in zip(modules, sums, strict=True)
        ],
        "nodes": nodes,
        "roofs": _roofs(timed),
        "memory": liveness_data(costs, graph.first_of),
        **graph.fields(),
        "formulaSizes": formula_sizes(_amounts(timed, sums)),
    }
    return html_page(model.origin, data, *_SCRIPTS)


def _figures(line: NodeCost) -> Json:
    instance = line.instance
    figures = _sum_figures(CostTotals.of_one(line))
    figures["countedMs"] = figures["latency_ms"] or 0  # its part of the modules' and the total time
    if instance.counts.unknown_shapes:  # its counts suppose the least sizes, which tell nothing
        figures |= dict.fromkeys(("macs", "ops", "bytes", "latency_ms", "bound"))
    return figures | {
        "scope": "/".join(scope_of_instance(instance)),
        "isAssumed": instance.is_assumed,
        "isUncalibrated": line.is_uncalibrated,
    }


def _sum_figures(summed: CostTotals) -> Json:
    return sum_fields(summed) | {"isPartial": summed.is_partial}


def _amounts(costs: Costs, sums: Iterable[CostTotals]) -> set[Dim]:
    found = {dim for summed in sums for dim in (summed.macs, summed.bytes)}
    for line in costs.lines:
        found.update((line.instance.counts.macs, line.on_target.bytes))
        found.update(fact.nbytes for fact in line.instance.inputs + line.instance.outputs)
    return found


def _kernels(lowered: Lowered) -> dict[Site, Json]:
    """What the target makes of each node. Nodes that are fused have the same `launch`."""
    found: dict[Site, Json] = {}
    for launch, kernel in enumerate(lowered.kernels()):
        for site in kernel.sites:
            found.setdefault(site, {"kernel": kernel.op, "launch": launch})
    elided = {site: {"kernel": "none: it never runs"} for site in lowered.elided}
    folded = {site: {"kernel": "none: it is computed on loading"} for site in lowered.folded}
    return elided | folded | found


def _roofs(costs: Costs) -> Json:
    device, counts = costs.target.peaks, [line.on_target for line in costs.lines]
    dtypes = sorted({count.dtype for count in counts if count.macs != 0})
    peaks = {device.gigaops: "others"}
    peaks |= {matrix_peak(device, dtype): f"{dtype} products" for dtype in dtypes}
    return {"device": device.name, "gbPerS": device.gb_per_s, "peaks": [*peaks.items()]}
