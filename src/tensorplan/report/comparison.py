"""The report of `compare`."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from math import isfinite
from typing import Any

from rich.console import Group, RenderableType

from tensorplan.comparison.diagnosis import Diagnosis
from tensorplan.comparison.findings import ComparedLayer
from tensorplan.engines.base import Tensors
from tensorplan.evaluation.arrays import shapes_of
from tensorplan.evaluation.scoring import Score, score_fields
from tensorplan.report import text
from tensorplan.report.documents import Json, document
from tensorplan.report.scores import score_lines
from tensorplan.report.terminal import clipped, facts, left_out, line, page, table

_ROWS_SHOWN = 8
_NAME_CHARS = 52
_WORTH_SHOWING = 1e-4  # of a layer's own error


def comparison_document(
    diagnosis: Diagnosis,
    agrees: bool,
    max_error: float | None,
    scores: Sequence[Score],
    layers: Sequence[ComparedLayer],
    samples: Sequence[Tensors],
    *,
    is_seeded: bool,
) -> Json:
    divergences, coverage = list(map(asdict, diagnosis.divergences())), diagnosis.coverage()
    subjects, worst = (diagnosis.reference, diagnosis.other), diagnosis.outputs.worst_sample
    unfused = diagnosis.unfused
    paired = {value for pair in diagnosis.outputs.pairs for value in pair[:2]}
    reference, other = (
        {
            "model": subject.model.origin,
            "engines": subject.engines(),
            "unpaired_outputs": [y.name for y in subject.model.graph.outputs if y not in paired],
        }
        for subject in subjects
    )
    return document(
        agrees=agrees,
        reference=reference,
        other=other,
        max_error=max_error,
        samples=len(samples),
        seeded_inputs=is_seeded,
        examined={"sample": worst, "shapes": shapes_of(samples[worst])},
        outputs=list(map(asdict, diagnosis.compared_outputs())),
        metrics=list(map(score_fields, scores)),
        first_divergence=next(iter(divergences), None),
        divergences=divergences,
        layers=list(map(asdict, layers)),
        matched=coverage and asdict(coverage),
        if_unfused=unfused and f"{unfused.node}: {unfused.explanation}",
        not_examined=diagnosis.unsearched,
    )


def with_infinity_as(stand_in: str | None, item: Any) -> Any:
    """A copy for JSON, which has no infinity."""
    if isinstance(item, dict):
        return {key: with_infinity_as(stand_in, entry) for key, entry in item.items()}
    if isinstance(item, list):
        return [with_infinity_as(stand_in, entry) for entry in item]
    return stand_in if isinstance(item, float) and not isfinite(item) else item


def comparison_page(report: Json) -> Group:
    outputs = [
        [output["name"], output["reference"], _error(output["error"])]
        for output in report["outputs"][:_ROWS_SHOWN]
    ]
    first = report["first_divergence"]
    return page(
        [line(title(report), "bold"), facts(headlines(report))],
        [line("First divergence", "bold"), facts(divergence_lines(first))] if first else [],
        [
            table(["Output", "In the reference", "Error"], outputs, names=2),
            *left_out(len(report["outputs"]), _ROWS_SHOWN, "other output"),
        ],
        _layers(report["layers"]),
        [line(note, "yellow") for note in notes(report)],
    )


def title(report: Json) -> str:
    return f"{report['other']['model']} against {report['reference']['model']}"


def headlines(report: Json) -> Iterator[tuple[str, str]]:
    yield "Verdict", _verdict(report)
    yield from score_lines(report["metrics"])
    engines = (", ".join(report[side]["engines"]) for side in ("other", "reference"))
    yield "Engines", " against ".join(engines)
    samples = text.plural(
        report["samples"], "seeded sample" if report["seeded_inputs"] else "sample"
    )
    examined = f"; the layers are from number {report['examined']['sample']}, the worst"
    yield "Inputs", samples + (examined if report["samples"] > 1 and report["layers"] else "")
    if matched := report["matched"]:
        own = f"{matched['matched']:,} of its {text.plural(matched['tensors'], 'tensor')}"
        theirs = (
            f"{matched['reference_matched']:,} of the reference's {matched['reference_tensors']:,}"
        )
        yield "Matched", f"{own}, with {theirs}"


def _verdict(report: Json) -> str:
    error, limit = max(y["error"] for y in report["outputs"]), report["max_error"]
    found = f"the largest error is {error:.2g}" if isfinite(error) else "the outputs are unlike"
    if limit is not None:
        found += f" ({limit:.2g} is allowed)"
    elif report["agrees"] and error and not report["first_divergence"]:
        found += ", from rounding alone"
    if lost := report["reference"]["unpaired_outputs"]:
        found = f"it lacks {text.first_few(lost, _ROWS_SHOWN)}, and elsewhere {found}"
    return f"they {'agree' if report['agrees'] else 'do not agree'}; {found}"


def divergence_lines(found: Json) -> Iterator[tuple[str, str]]:
    yield "Node", f"{found['node']} ({found['op']})"
    yield "Tensor", f"{found['tensor']}, which is {found['reference_tensor']} in the reference"
    if found["nodes"][1:]:
        yield "Among", text.first_few(found["nodes"], _ROWS_SHOWN)
    yield "Cause", f"{found['cause']}: {found['explanation']}"
    yield "To do", found["advice"]


def notes(report: Json) -> Iterator[str]:
    for side in (report["reference"], report["other"]):
        if names := side["unpaired_outputs"]:
            yield f"Only {side['model']} has {text.first_few(names, _ROWS_SHOWN)}"
    if report["not_examined"]:
        yield f"The layers could not be examined: {report['not_examined']}"
    if report["if_unfused"]:
        yield f"The engine's fusions avoid a fault that others may meet at {report['if_unfused']}"
    first = report["first_divergence"]
    if report["seeded_inputs"] and first and first["cause"] in ("clipping", "overflow", "rounding"):
        yield "Seeded inputs may leave the range that the model was made for; try real ones."


def _layers(layers: Sequence[Json]) -> list[RenderableType]:
    erring = [x for x in layers if x["cause"] or (x["own_error"] or 0) > _WORTH_SHOWING]
    rows = (
        [
            clipped(layer["node"], _NAME_CHARS),
            layer["op"],
            layer["cause"] or "",
            _error(layer["own_error"]),
            _error(layer["error"]),
            "not measured" if layer["share"] is None else text.percent(layer["share"]),
        ]
        for layer in erring[:_ROWS_SHOWN]
    )
    headings = ["Layer", "Op", "Cause", "Own error", "In all", "Share"]
    shown = table(headings, rows, names=3)
    return [shown, *left_out(len(erring), _ROWS_SHOWN, "other layer")] if erring else []


def _error(error: float | None) -> str:
    return "not measured" if error is None else f"{error:.2g}"
