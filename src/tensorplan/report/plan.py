"""The document of `partition`, which is also plan.json."""

from collections import Counter
from collections.abc import Iterable
from math import isfinite

import numpy as np

from tensorplan.cost.device import Device
from tensorplan.ir import Node, Value
from tensorplan.placement.cost_model import CostModel
from tensorplan.placement.extraction import declared_type
from tensorplan.placement.folder import PLAN_VERSION, piece_files
from tensorplan.placement.plan import Plan, Rewrite
from tensorplan.report.documents import Json, document, milliseconds, tensor


def plan_document(plan: Plan) -> Json:
    """Where stand-in sizes were needed, times and bytes are null but under `assumed`."""
    model, delegate, cost_model = plan.loaded.model, plan.delegate, plan.cost_model

    def time(nanoseconds: float | None) -> float | None:
        return None if cost_model.stand_ins else milliseconds(nanoseconds)

    totals = {
        "host_only": plan.host_only_ns,
        "all_supported": plan.all_supported_ns,
        "planned": plan.planned_ns,
    }
    assumed = {
        "dims": cost_model.stand_ins,
        "latency_ms": {key: milliseconds(total) for key, total in totals.items()},
    }
    link, suggestion = delegate.link_gb_per_s, plan.suggestion
    return document(
        version=PLAN_VERSION,
        model=model.origin,
        format=model.dialect.name,
        strategy=plan.strategy,
        delegate={
            "name": delegate.name,
            "source": delegate.source,
            "backend": delegate.backend,
            "provider": delegate.provider,
            "link_gb_per_s": link if isfinite(link) else None,
            "call_us": delegate.call_us,
        },
        host=_side(cost_model, cost_model.host),
        device=_side(cost_model, cost_model.device),
        latency_ms={key: time(total) for key, total in totals.items()},
        assumed=assumed if cost_model.stand_ins else None,
        inaccurate_nodes=len(cost_model.inaccurate),
        inputs=[_input(plan, value) for value in model.graph.inputs],
        outputs=[value.name for value in model.graph.outputs],
        pieces=[
            {
                "delegated": piece.delegated,
                "nodes": _labels(piece.settled + plan.running(piece)),
                "inputs": [value.name for value in piece.inputs],
                "outputs": [value.name for value in piece.outputs],
                "file": file,
                "latency_ms": time(piece.time_ns),
            }
            for piece, file in zip(plan.pieces, piece_files(plan), strict=True)
        ],
        cuts=[
            {
                "piece": cut.piece,
                "direction": "to_delegate" if cut.is_inbound else "to_host",
                "tensors": [value.name for value in cut.tensors],
                "bytes": cut.bytes if _are_static(plan, cut.tensors) else None,
                "latency_ms": time(cut.time_ns),
            }
            for cut in plan.cuts
        ],
        fallbacks=[
            {
                "reason": fallback.reason,
                "refused": fallback.is_refused,
                "ops": dict(Counter(node.op for node in fallback.nodes).most_common()),
                "nodes": _labels(fallback.nodes),
                "host_ms": time(fallback.host_ns),
                "cost_ms": time(fallback.cost_ns),
            }
            for fallback in plan.fallbacks
        ],
        rewrites=_rewrites(plan.rewrites),
        suggestion=suggestion
        and {
            "rewrites": _rewrites(suggestion.rewrites),
            "delegated_pieces": suggestion.pieces,
            "planned_ms": time(suggestion.planned_ns),
        },
    )


def _side(cost_model: CostModel, device: Device | None) -> Json:
    name = device.name if device else f"{cost_model.speedup:g} times the host's speed"
    return {
        "name": name,
        "method": cost_model.method(device),
        "source": device.source if device else "",
        "missing_peaks": sorted(cost_model.missing_peaks.get(name, ())),
    }


def _input(plan: Plan, value: Value) -> Json:
    fields = {
        "name": value.name,
        **tensor(declared_type(plan, value)),
        "optional": value.is_optional,
    }
    if value.alias:
        fields["alias"] = value.alias
    if value.name in plan.values:
        given = np.asarray(plan.values[value.name])
        if given.dtype.kind != "f" or np.isfinite(given).all():  # JSON has no word for the others
            fields["value"] = given.tolist()
    return fields


def _are_static(plan: Plan, values: Iterable[Value]) -> bool:
    return all(isinstance(plan.timed.root.facts[value].nbytes, int) for value in values)


def _rewrites(rewrites: Iterable[Rewrite]) -> list[Json]:
    return [{"op": op, "into": list(into), "nodes": _labels(nodes)} for op, into, nodes in rewrites]


def _labels(nodes: Iterable[Node]) -> list[str]:
    return [node.label for node in nodes]
