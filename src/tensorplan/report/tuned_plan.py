"""The document of `tune`, which is also its plan's plan.json."""

from dataclasses import dataclass, field
from typing import Any

from tensorplan.cost.host import processor_name
from tensorplan.engines.config import config_fields
from tensorplan.evaluation.arrays import shapes_of
from tensorplan.evaluation.metrics import ROUNDING
from tensorplan.evaluation.scoring import score_fields
from tensorplan.evaluation.verdict import verdict_fields
from tensorplan.ir import NOTHING_KNOWN, Model
from tensorplan.plans.schema import piece_names, plan_fields, preprocessing_fields
from tensorplan.plans.trial import handovers_of
from tensorplan.preprocessing.stored import Preprocessing
from tensorplan.report.documents import Json, as_json, document
from tensorplan.report.handovers import handover_fields
from tensorplan.report.search import finite
from tensorplan.tuning.candidates import Candidate
from tensorplan.tuning.leaderboard import Leaderboard
from tensorplan.tuning.search import SearchResult


@dataclass(frozen=True)
class TriedCandidate:
    """One way to run the model. A figure that was not measured is None."""

    form: str  # how the graph was rewritten
    engine: dict[str, Any]
    precisions: dict[str, int]  # how many layers have each; the others are as they were
    speedup: float | None
    error: float | None  # None also if outputs differ in shape, or in where they are NaN
    held_out: bool  # whether `error` is on the held-out samples, or on the fitted ones
    within_error: bool
    file_bytes: int | None
    on_front: bool  # no other is as good in speed, error and size together
    chosen: bool
    failure: str | None  # why it does not run, or may not be trusted to
    samples: int  # behind `error`
    admitted_at: float | None  # the least `max_error` that it would be within; None if none is
    rejection: str | None  # what is wrong with its outputs, besides `error`
    metrics: dict[str, float | None] = field(default_factory=dict)  # those that have a target


@dataclass(frozen=True)
class WideLayer:
    """A layer that keeps its float32 weights."""

    name: str
    op: str
    reason: str  # "sensitive", "no gain" or "not measured"
    error: float | None  # the least that narrowing it alone was measured to cause
    time_share: float | None  # of the model's time before any layer is narrowed


def tried_candidates(board: Leaderboard) -> list[TriedCandidate]:
    timed = [c for c in board.candidates if c.speedup and finite(c.error) is not None]

    def scores(c: Candidate) -> tuple[float, float, float]:
        """Lower is better. Rounding, and a hundredth of the size, make no difference."""
        size = round(100 * (c.file_bytes or 0) / (board.original.file_bytes or 1))
        return -(c.speedup or 0), max(c.error or 0, ROUNDING), size

    def is_beaten(c: Candidate) -> bool:
        pairs = (list(zip(scores(other), scores(c), strict=True)) for other in timed)
        return any(all(a <= b for a, b in p) and any(a < b for a, b in p) for p in pairs)

    def admitted_at(c: Candidate) -> float | None:
        is_uninformed = c.is_lossy and board.judge.limit < min(c.bound or 0, board.judge.max_error)
        is_open = not (c.failure or c.rejection or is_uninformed or board.options.keep)
        return finite(c.bound) if is_open else None

    return [
        TriedCandidate(
            c.variant,
            config_fields(c.engine),
            c.precisions,
            c.speedup,
            finite(c.error),
            c.is_held_out,
            board.judge.is_within(c),
            c.file_bytes,
            c in timed and not is_beaten(c),
            c is board.leader,
            c.failure,
            c.samples,
            admitted_at(c),
            c.rejection,
            {s.metric: finite(s.value) for s in reversed(c.scores) if s.target},
        )
        for c in board.candidates
    ]


def wide_layers(result: SearchResult) -> list[WideLayer]:
    """Lists the layers that keep float32, the slowest first."""
    if not (mixer := result.mixer):
        return []
    speed = mixer.base.speedup or 1
    shares = {layer: min(time * speed, 1) for layer, time in mixer.times.items()}
    found = [
        WideLayer(layer.label, layer.op, reason, finite(error), shares.get(layer))
        for layer, reason, error in mixer.wide_layers(result.board.leader.mixture)
    ]
    return sorted(found, key=lambda layer: (-(layer.time_share or 0), -(layer.error or 0)))


def tuning_document(
    original: Model, result: SearchResult, preprocessing: Preprocessing | None
) -> Json:
    board, model = result.board, result.model
    leader, baseline, graph = board.leader, board.baseline, model.graph
    original_ms = board.original_ns / 1e6
    latency_ms = original_ms / (leader.speedup or 1)
    piece = {
        "delegated": False,
        "file": piece_names([False], model)[0],
        "inputs": [value.name for value in graph.inputs if not value.data],
        "outputs": [value.name for value in graph.outputs],
        "latency_ms": latency_ms,
    }
    inputs = {value: value.open_type or NOTHING_KNOWN for value in graph.inputs}
    loads = {candidate: load._asdict() for candidate, load in board.loads.items()}
    return document(
        model=original.origin,
        format=model.dialect.name,
        goal="tail" if board.options.is_for_tail else board.options.goal.value,
        speedup=leader.speedup,
        error=finite(leader.error),
        max_error=None if board.options.metric else finite(board.options.max_error),
        keep=dict(board.options.keep),
        metrics=list(map(score_fields, leader.scores)),
        error_limit=board.judge.limit,
        check=verdict_fields(board.judge.verdict(leader)),
        latency_ms=latency_ms,
        original_ms=original_ms,
        samples={
            "given": baseline.given,
            "fitted": len(baseline.fitted),
            "held_out": len(baseline.held_out),
            "shapes": shapes_of(baseline.fitted[0].feeds),
        },
        traffic={
            "requests": list(map(shapes_of, baseline.traffic.requests)),
            "clients": baseline.traffic.clients,
            "original": loads.get(board.original),
            "tuned": loads.get(leader),
        },
        seeded_inputs=not baseline.given,
        repeatable=baseline.is_repeatable,
        busy=board.is_busy,
        ending=result.ending,
        seconds=result.seconds,
        processor=processor_name(),
        **plan_fields(inputs, graph.outputs, [(piece, leader.engine)]),
        **preprocessing_fields(preprocessing),
        handed_over=handover_fields(handovers_of(model, leader.engine, baseline.fitted[0].feeds)),
        layers={layer.label: precision for layer, precision in leader.mixture.items()},
        wide_layers=list(map(as_json, wide_layers(result))),
        candidates=list(map(as_json, tried_candidates(board))),
    )
