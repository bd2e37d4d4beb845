"""The document of `quantize`, and its report."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf, isfinite

from rich.console import Group, RenderableType

from tensorplan.analyses.quantized import is_quantized
from tensorplan.errors import option
from tensorplan.evaluation.metrics import ROUNDING
from tensorplan.evaluation.samples import FEW
from tensorplan.evaluation.scoring import score_fields
from tensorplan.evaluation.verdict import verdict_fields
from tensorplan.ir import Model
from tensorplan.report import text
from tensorplan.report.documents import Json, as_json, document
from tensorplan.report.scores import score_lines
from tensorplan.report.search import check_lines, ending_notes, finite
from tensorplan.report.terminal import clipped, facts, left_out, line, page, table
from tensorplan.targets.base import Port
from tensorplan.targets.search import TargetResult

_ROWS_SHOWN, _CULPRITS_SHOWN = 10, 5
_NAME_CHARS = 48
_NARROW = "within the error"


@dataclass(frozen=True)
class QuantizedLayer:
    """One layer of the result, named by its main node."""

    name: str
    op: str
    precision: str
    reason: str  # "within the error", "sensitive", "no gain", "not measured", or a target's own
    error: float | None  # that a narrower precision in it alone was measured to add
    cost_share: float  # of the model's estimated cost with every layer at its widest


def quantized_layers(found: TargetResult) -> list[QuantizedLayer]:
    assert found.mixer
    scheme, mixture = found.mixer.scheme, found.search.board.leader.mixture
    wide = {each.layer: each for each in found.mixer.wide_layers(mixture)}
    if found.precision == scheme.widest:
        wide = {}
    costs = {layer: scheme.cost(layer, scheme.widest) for layer in scheme.layers}
    whole = sum(costs.values()) or 1
    return [
        QuantizedLayer(
            layer.label,
            layer.op,
            mixture.get(layer) or scheme.widest_of(layer),
            wide[layer].reason if layer in wide else _NARROW,
            finite(wide[layer].error) if layer in wide else None,
            costs[layer] / whole,
        )
        for layer in scheme.layers
    ]


def quantization_document(original: Model, target: str, found: TargetResult) -> Json:
    board, finished = found.search.board, found.finished
    leader, baseline, options = board.leader, board.baseline, board.options
    assert finished
    is_timed = options.goal == "speed"
    return document(
        model=original.origin,
        target=target,
        file=None,
        bytes_before=board.original.file_bytes,
        bytes_after=None,
        error=finite(leader.error),
        max_error=None if options.metric else finite(options.max_error),
        keep=dict(options.keep),
        metrics=list(map(score_fields, leader.scores)),
        speedup=leader.speedup if is_timed else None,
        layers=list(map(as_json, quantized_layers(found))),
        check=verdict_fields(board.judge.verdict(leader)),
        confirmations=list(map(as_json, finished.confirmations)),
        ports=list(map(as_json, finished.ports)),
        notes=[*finished.notes],
        samples={
            "given": baseline.given,
            "fitted": len(baseline.fitted),
            "held_out": len(baseline.held_out),
        },
        ending=found.search.ending,
        seconds=found.search.seconds,
    )


def quantization_page(report: Json) -> Group:
    layers = [QuantizedLayer(**fields) for fields in report["layers"]]
    return page(
        [line(f"{report['model']} for {report['target']}", "bold"), facts(_headlines(report))],
        _wide(layers),
        _ports([Port(**fields) for fields in report["ports"]]),
        [*(line(note) for note in report["notes"]), *(line(x, "yellow") for x in _advice(report))],
    )


def _headlines(report: Json) -> Iterator[tuple[str, str]]:
    if report["file"]:
        before = report["bytes_before"] and f", from {text.size(report['bytes_before'])}"
        yield "File", f"{report['file']}: {text.size(report['bytes_after'])}{before or ''}"
    counts, shares = Counter[str](), dict[str, float]()
    for layer in report["layers"]:
        counts[name := layer["precision"]] += 1
        shares[name] = shares.get(name, 0) + layer["cost_share"]
    parts = (f"{n} {name} ({text.percent(shares[name])} of the work)" for name, n in counts.items())
    yield "Layers", "; ".join(parts)
    if report["speedup"]:
        yield "Time", f"{report['speedup']:.2f} times as fast as the original, on this machine"
    yield from score_lines(report["metrics"])
    yield from check_lines(report)
    for each in report["confirmations"]:
        yield each["by"], f"{each['status']}: {each['finding']}"


def _wide(layers: Sequence[QuantizedLayer]) -> list[RenderableType]:
    def row(layer: QuantizedLayer) -> list[str]:
        why = layer.reason
        if layer.error is not None:
            why = f"narrower, it alone would add an error of {layer.error:.2g}"
        name = clipped(layer.name, _NAME_CHARS)
        return [name, layer.op, layer.precision, why, text.percent(layer.cost_share)]

    wide = [layer for layer in layers if layer.reason != _NARROW]
    wide.sort(key=lambda layer: (-(layer.error or 0), -layer.cost_share))
    if not (rows := list(map(row, wide[:_ROWS_SHOWN]))):
        return []
    headings = ["Layer that stays wide", "Op", "Precision", "Why", "Work"]
    return [table(headings, rows, names=4), *left_out(len(wide), len(rows), "other layer")]


def _ports(ports: Sequence[Port]) -> list[RenderableType]:
    def row(port: Port) -> list[str]:
        scale = "" if port.scale is None else f"{port.scale:.9g}"
        numbers = ("" if x is None else str(x) for x in (port.axes, port.zero_point))
        name = clipped(port.name, _NAME_CHARS)
        return [name, port.dtype, str(port.shape), *numbers, scale]

    headings = ["Input or output", "Type", "Shape", "The original's axes", "Zero point", "Scale"]
    return [table(headings, map(row, ports), names=4)] if ports else []


def _advice(report: Json) -> Iterator[str]:
    if not report["samples"]["given"]:
        yield f"The inputs were seeded, and errors on real ones may differ; see {option('inputs')}."
    for each in report["confirmations"]:
        if each["status"] == "differs":
            yield f"The error that was asked for does not hold in {each['by']}."
    yield from ending_notes(report)


def shortfall(found: TargetResult) -> str:
    """Why no file was written: the best that was reached, and the layers to blame."""
    board = found.search.board
    baseline, tried = board.baseline, board.candidates[1:]
    if not baseline.is_repeatable:
        return "it gives other outputs each time. If an input sets its noise, make that 0"
    if baseline.informative_error <= ROUNDING:
        return "its outputs hardly differ from sample to sample, so they show no error"
    if not (measured := [c for c in tried if c.bound is not None and not c.failure]):
        if failure := next((c.failure for c in tried if c.failure), None):
            return f"no quantized form of it runs: {failure}"
        if found.search.ending == "done":
            return "it has no layer that the target could narrow"
        return f"the search ended before it had tried anything; raise {option('seconds')}"
    best = min(measured, key=lambda c: (bool(c.rejection), c.bound))
    error = (
        "outputs unlike the original's" if best.error == inf else f"an error of {best.error:.2g}"
    )
    layers = " and ".join(f"{count} {name}" for name, count in best.precisions.items())
    widest = found.mixer.scheme.widest if found.mixer else "float32"
    lines = [
        "no quantized form of it is within the error, so nothing was written.",
        f"The best has {layers or f'only {widest}'} layers, and {error} on {best.samples} samples.",
        *(f"It has {s}, where {s.target} is the target." for s in best.scores if s.target),
    ]
    if best.rejection:
        lines.append(f"It was refused because {best.rejection}.")
    elif board.judge.limit < min(board.judge.max_error, best.bound or 0):
        lines.append(
            f"These samples differ so little that only {board.judge.limit:.2g} is allowed."
        )
    elif not board.options.keep and best.bound and isfinite(best.bound):
        cure = option("max_error", float(f"{best.bound * 1.05:.2g}"))
        lines.append(f"With a margin for other inputs, it would take {cure}.")
    if is_quantized(board.model):
        lines.append("It is quantized already, which magnifies any change. Give the float model.")
    elif baseline.given < 8 * FEW:
        lines.append("More samples narrow the margin.")
    if culprits := [each for each in found.culprits[:_CULPRITS_SHOWN] if each.error]:
        lines.append("The layers that add the most error:")
        lines += (f"  {clipped(c.layer.label, 70)} ({c.layer.op}): {c.error:.2g}" for c in culprits)
    if found.search.ending != "done":
        lines.append(f"The search ended early; more {option('seconds')} may find better.")
    return "\n".join(lines)
