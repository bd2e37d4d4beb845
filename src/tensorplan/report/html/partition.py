"""The page of `partition --html`."""

from collections.abc import Iterator

from tensorplan.placement.plan import Plan
from tensorplan.report import text
from tensorplan.report.documents import Json, milliseconds
from tensorplan.report.html.graph import GraphData
from tensorplan.report.html.page import html_page
from tensorplan.report.partition import advice, headlines, ops_text
from tensorplan.report.plan import ram_breaches

_INPUTS_SHOWN = 8


def partition_html(plan: Plan) -> str:
    model, root, graph = plan.loaded.model, plan.timed.root, GraphData()
    reasons = {node: fallback.reason for fallback in plan.fallbacks for node in fallback.nodes}
    sides = "host", plan.delegate.name
    totals = zip(("Host only", "All supported", "Planned"), plan.totals_ns, strict=True)
    is_partial = plan.cost_model.is_partial
    data = {
        "subtitle": f"{model.dialect.name} \u00b7 on {sides[True]} \u00b7 {_inputs_text(plan)}",
        "overBudget": ram_breaches(plan),
        "facts": list(headlines(plan)),
        "notes": [str(note) for note in advice(plan)],
        "totals": [[label, milliseconds(ns)] for label, ns in totals if ns is not None],
        "isPartial": is_partial(plan.nodes),
        "sides": sides,
        "spans": list(_spans(plan)),
        "fallbacks": [
            {
                "reason": fallback.reason,
                "ops": ops_text(fallback.nodes),
                "nodes": len(fallback.nodes),
                "isPartial": is_partial(fallback.nodes),
                "hostMs": milliseconds(fallback.host_ns),
                "costMs": milliseconds(fallback.cost_ns),
            }
            for fallback in plan.fallbacks
        ],
        "nodes": [
            graph.node(node.label, (root, node))
            | {"piece": index, "side": sides[piece.delegated], "reason": reasons.get(node, "")}
            for index, piece in enumerate(plan.pieces)
            for node in plan.running(piece)
        ],
        **graph.fields(),
    }
    return html_page(model.origin, data, "inspector", "partition")


def _inputs_text(plan: Plan) -> str:
    """The shapes that the times are for."""
    root = plan.timed.root
    inputs = [f"{value.name} {root.facts[value]}" for value in root.graph.inputs if not value.data]
    supposed = ", ".join(f"{name} = {size}" for name, size in plan.cost_model.stand_ins.items())
    shown = text.first_few(inputs, _INPUTS_SHOWN)
    return f"{shown}, supposing {supposed}" if supposed else shown


def _spans(plan: Plan) -> Iterator[Json]:
    """Pieces and transfers, in the order in which they happen."""
    cuts = {(cut.piece, cut.is_inbound): cut for cut in plan.cuts}

    def transfer(index: int, *, is_inbound: bool) -> Iterator[Json]:
        if cut := cuts.get((index, is_inbound)):
            yield {
                "lane": "link",
                "piece": index,
                "side": "to the delegate" if is_inbound else "to the host",
                "label": text.first_few([value.name for value in cut.tensors], _INPUTS_SHOWN),
                "bytes": cut.bytes,
                "isPartial": not plan.is_sized(cut),
                "ms": milliseconds(cut.time_ns),
            }

    for index, piece in enumerate(plan.pieces):
        yield from transfer(index, is_inbound=True)
        yield {
            "lane": "delegate" if piece.delegated else "host",
            "piece": index,
            "side": plan.delegate.name if piece.delegated else "host",
            "label": ops_text(plan.running(piece)),
            "nodes": len(plan.running(piece)),
            "ms": milliseconds(piece.time_ns),
            "isPartial": plan.cost_model.is_partial(piece.nodes),
        }
        yield from transfer(index, is_inbound=False)
