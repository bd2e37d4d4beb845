"""The document of `partition`, which is also plan.json."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from math import isfinite

from tensorplan.cost.device import Device
from tensorplan.cost.timing import Profiled
from tensorplan.engines.compilers import CompilerEstimate
from tensorplan.engines.litert import without_default_delegate
from tensorplan.evaluation.verdict import verdict_fields
from tensorplan.ir import Node, Value
from tensorplan.placement.cost_model import COMPILED, CostModel
from tensorplan.placement.extraction import declared_type, piece_files
from tensorplan.placement.firmware import FIRMWARE_FILE
from tensorplan.placement.plan import Plan, Rewrite
from tensorplan.plans.schema import plan_fields
from tensorplan.report.cures import cures
from tensorplan.report.documents import Json, as_json, document, milliseconds
from tensorplan.results import Fallback, Piece, PlanLatency


@dataclass(frozen=True)
class CompiledFile:
    """The whole model as Vela compiled it."""

    file: str  # in the plan's folder
    arena_bytes: int  # TFLite Micro's, with the NPU's scratch
    flash_bytes: int
    inaccurate: bool  # some of the host's kernels are not counted, so the arena is a lower bound
    flags: list[str]  # that Vela was given


def compiled_of(plan: Plan) -> CompiledFile | None:
    if (built := plan.firmware) is None:
        return None
    sizes = built.arena_bytes, len(built.contents)
    return CompiledFile(FIRMWARE_FILE, *sizes, bool(built.uncounted), list(built.flags))


def ram_breaches(plan: Plan) -> list[str]:
    if not (plan.firmware and plan.firmware.is_too_large):
        return []
    return [
        f"the least that Vela reached is {plan.firmware.arena_bytes:,} bytes of RAM, "
        f"over the budget of {int(plan.firmware.max_ram or 0):,} bytes"
    ]


def pieces_of(plan: Plan) -> list[Piece]:
    return [
        Piece(
            delegated=piece.delegated,
            nodes=_labels(piece.settled + plan.running(piece)),
            inputs=[value.name for value in piece.inputs],
            outputs=[value.name for value in piece.outputs],
            file=file,
            latency_ms=_time(plan, piece.time_ns, piece.nodes),
        )
        for piece, file in zip(plan.pieces, piece_files(plan), strict=True)
    ]


def fallbacks_of(plan: Plan) -> list[Fallback]:
    return [
        Fallback(
            reason=fallback.reason,
            refused=fallback.is_refused,
            ops=dict(Counter(node.op for node in fallback.nodes).most_common()),
            nodes=_labels(fallback.nodes),
            host_ms=_time(plan, fallback.host_ns, fallback.nodes),
            cost_ms=_time(plan, fallback.cost_ns, fallback.nodes),
        )
        for fallback in plan.fallbacks
    ]


def latency_of(plan: Plan) -> PlanLatency:
    return PlanLatency(*(_time(plan, total, plan.nodes) for total in plan.totals_ns))


def break_even_of(plan: Plan) -> float | None:
    is_known = plan.break_even is not None and not plan.cost_model.stand_ins
    return plan.break_even if is_known and isfinite(plan.break_even or 0) else None


def _estimate(estimate: CompilerEstimate) -> Json:
    fields = estimate._asdict()
    return {"latency_ms": milliseconds(fields.pop("time_ns")), **fields}


def _time(plan: Plan, nanoseconds: float | None, nodes: Iterable[Node]) -> float | None:
    is_known = not (plan.cost_model.stand_ins or plan.cost_model.is_unknown(nodes))
    return milliseconds(nanoseconds) if is_known else None


def plan_document(plan: Plan) -> Json:
    """Where stand-in sizes were needed, times and bytes are null but under `assumed`."""
    model, delegate, cost_model = plan.loaded.model, plan.delegate, plan.cost_model

    supposed = PlanLatency(*map(milliseconds, plan.totals_ns))
    assumed = {"dims": cost_model.stand_ins, "latency_ms": as_json(supposed)}
    is_bound = cost_model.is_partial(plan.nodes) and not cost_model.stand_ins
    engine = None
    if plan.race.rounds:  # the plan runs as it was timed
        engine = without_default_delegate(delegate.backend, delegate.provider)
    link, suggestion = delegate.link_gb_per_s, plan.suggestion
    return document(
        model=model.origin,
        format=model.dialect.name,
        strategy=plan.strategy,
        delegate={
            "name": delegate.name,
            "source": delegate.source,
            "backend": delegate.backend,
            "provider": delegate.provider,
            "chip": delegate.chip,
            "link_gb_per_s": link if isfinite(link) else None,
            "call_us": delegate.call_us,
        },
        host=_side(cost_model, cost_model.host),
        device=_side(cost_model, cost_model.device),
        latency_ms=as_json(latency_of(plan)),
        break_even_speedup=break_even_of(plan),
        confirmed_by=plan.confirmation.compiler,
        unconfirmed=plan.confirmation.skip_reason or None,
        measured={"rounds": plan.race.rounds, "busy": plan.race.is_busy}
        if plan.race.rounds
        else None,
        estimates=[
            {"piece": index, **_estimate(piece.estimate)}
            for index, piece in enumerate(plan.pieces)
            if piece.estimate
        ],
        assumed=assumed if cost_model.stand_ins else None,
        at_least_ms=as_json(supposed) if is_bound else None,
        missing_kernels=plan.missing_kernels,
        compiled=(compiled := compiled_of(plan)) and as_json(compiled),
        inaccurate_nodes=len(cost_model.inaccurate),
        check=verdict_fields(plan.verdict),
        **plan_fields(
            {value: declared_type(plan.loaded, plan.timed, value) for value in model.graph.inputs},
            model.graph.outputs,
            [(as_json(piece), None if piece.delegated else engine) for piece in pieces_of(plan)],
            plan.values,
        ),
        cuts=[
            {
                "piece": cut.piece,
                "direction": "to_delegate" if cut.is_inbound else "to_host",
                "tensors": [value.name for value in cut.tensors],
                "bytes": cut.bytes if _are_static(plan, cut.tensors) else None,
                "latency_ms": _time(plan, cut.time_ns, ())
                if _are_static(plan, cut.tensors)
                else None,
            }
            for cut in plan.cuts
        ],
        fallbacks=list(map(as_json, fallbacks_of(plan))),
        cures=list(cures(plan)),
        steps=list(plan.steps),
        rewrites=_rewrites(plan.rewrites),
        suggestion=suggestion
        and {
            "steps": list(suggestion.steps),
            "rewrites": _rewrites(suggestion.rewrites),
            "delegated_pieces": suggestion.pieces,
            "planned_ms": _time(plan, suggestion.planned_ns, plan.nodes),
        },
    )


def _side(cost_model: CostModel, device: Device | None) -> Json:
    name = device.name if device else f"{cost_model.speedup:g} times the host's speed"
    if (method := cost_model.method(device)) in (COMPILED, Profiled.method):
        name = cost_model.estimator or "this machine"
        return {"name": name, "method": method, "source": "", "missing_peaks": []}
    return {
        "name": name,
        "method": method,
        "source": device.source if device else "",
        "missing_peaks": sorted(cost_model.missing_peaks.get(name, ())),
    }


def _are_static(plan: Plan, values: Iterable[Value]) -> bool:
    return all(isinstance(plan.timed.root.facts[value].nbytes, int) for value in values)


def _rewrites(rewrites: Iterable[Rewrite]) -> list[Json]:
    return [{"op": op, "into": list(into), "nodes": _labels(nodes)} for op, into, nodes in rewrites]


def _labels(nodes: Iterable[Node]) -> list[str]:
    return [node.label for node in nodes]
