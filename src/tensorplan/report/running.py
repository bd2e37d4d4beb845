"""The report of `run`."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from rich.console import Group, RenderableType

from tensorplan.evaluation.scoring import score_fields
from tensorplan.evaluation.verdict import verdict_fields
from tensorplan.plans.runner import OpenPiece
from tensorplan.plans.trial import RunCheck, Trial
from tensorplan.report import text
from tensorplan.report.documents import Json, document, milliseconds
from tensorplan.report.handovers import handover_fields, handover_lines, handover_table
from tensorplan.report.scores import score_lines
from tensorplan.report.terminal import facts, left_out, line, page, table
from tensorplan.report.verdict import verdict_lines

_ROWS_SHOWN = 12


def run_document(trial: Trial) -> Json:
    return document(
        model=trial.origin,
        seeded_inputs=trial.is_seeded,
        runs=trial.runs,
        latency_ms=milliseconds(trial.total_ns),
        pieces=[
            {
                "file": stage.piece.path.name,
                "delegated": stage.piece.delegated,
                "backend": stage.backend,
                "provider": stage.provider,
                "cpu_fallback": stage.fallback or None,
                "latency_ms": milliseconds(time_ns),
            }
            for stage, time_ns in zip(trial.stages, trial.piece_ns, strict=True)
        ],
        handed_over=handover_fields(trial.handovers),
        outputs={name: _type_of(output) for name, output in trial.outputs.items()},
        check=trial.check and _check_fields(trial.check),
    )


def _check_fields(check: RunCheck) -> Json:
    verdict = check.verdict
    return verdict_fields(verdict) | {
        "reference": check.reference,
        "passed": verdict.status == "passed",
        "shapes": dict(verdict.shapes[0]) if verdict.shapes else {},
        "samples": len(verdict.shapes),
        "mismatches": check.mismatches,
        "divergence": check.divergence,
        "metrics": list(map(score_fields, check.scores)),
    }


def _type_of(output: Any) -> Json:
    if isinstance(output, list):
        return {"dtype": "sequence", "shape": [len(output)]}
    return {"dtype": np.asarray(output).dtype.name, "shape": list(np.shape(output))}


def run_page(trial: Trial) -> Group:
    types = [(name, _type_of(output)) for name, output in trial.outputs.items()]
    outputs = [(name, f"{t['dtype']}{t['shape']}") for name, t in types[:_ROWS_SHOWN]]
    reasons = Counter(stage.fallback for stage in trial.stages if stage.fallback)
    return page(
        [line(trial.origin, "bold"), facts(_headlines(trial))],
        _pieces(trial) if trial.stages[1:] else [],
        handover_table(handover_fields(trial.handovers)),
        [
            table(["Output", "Type"], outputs, names=2),
            *left_out(len(types), _ROWS_SHOWN, "other output"),
        ],
        [
            line(f"{text.plural(count, 'delegated piece')} ran on the CPU: {reason}", "yellow")
            for reason, count in reasons.most_common(_ROWS_SHOWN)
        ],
    )


def _headlines(trial: Trial) -> Iterator[tuple[str, str]]:
    method = f"the median of {trial.runs:,} runs" if trial.runs > 1 else "one run, not warmed up"
    yield "Time", f"{text.duration(trial.total_ns)} ({method})"
    yield "Engines", ", ".join(dict.fromkeys(map(_engine, trial.stages)))
    yield from handover_lines(handover_fields(trial.handovers), trial.total_ns / 1e6)
    if trial.is_seeded:
        yield "Inputs", "seeded; --inputs FILE.npz gives your own"
    if check := trial.check:
        yield from verdict_lines(check.verdict, f"it agrees with {check.reference}")
        yield from score_lines(list(map(score_fields, check.scores)))
        if check.divergence:
            yield "Where", check.divergence


def _pieces(trial: Trial) -> list[RenderableType]:
    slowest = sorted(range(len(trial.stages)), key=lambda index: -trial.piece_ns[index])
    rows = (
        [
            trial.stages[i].piece.path.name,
            _engine(trial.stages[i]),
            text.duration(trial.piece_ns[i]),
        ]
        for i in sorted(slowest[:_ROWS_SHOWN])
    )
    return [
        table(["Piece", "Engine", "Time"], rows, names=2),
        *left_out(len(slowest), _ROWS_SHOWN, "faster piece"),
    ]


def _engine(stage: OpenPiece) -> str:
    return f"{stage.backend} ({stage.provider})" if stage.provider else stage.backend
