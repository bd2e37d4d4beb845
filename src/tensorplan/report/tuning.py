"""The report of `tune`. Its JSON is also the plan's plan.json."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from math import isfinite
from pathlib import PurePath
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from tensorplan.cost.host import processor_name
from tensorplan.errors import option
from tensorplan.ir import NOTHING_KNOWN, Model, Value
from tensorplan.placement.engine import Engine
from tensorplan.placement.folder import TUNED_PLAN_VERSION
from tensorplan.report import text
from tensorplan.report.documents import Json, as_json, document, tensor
from tensorplan.report.snippets import running_lines
from tensorplan.report.terminal import clipped, facts, left_out, line, page, table
from tensorplan.runtime.arrays import shapes_of
from tensorplan.runtime.distances import relative_distance
from tensorplan.tuning.accuracy import ROUNDING
from tensorplan.tuning.candidates import Candidate
from tensorplan.tuning.contest import Contest
from tensorplan.tuning.mixing import reasons_to_stay_wide
from tensorplan.tuning.samples import FEW
from tensorplan.tuning.search import Outcome

_ROWS_SHOWN = 6
_NAME_CHARS = 48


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
    failure: str | None  # why it does not run


@dataclass(frozen=True)
class WideLayer:
    """A layer that keeps its float32 weights."""

    name: str
    op: str
    reason: str  # "sensitive", "no gain" or "not measured"
    error: float | None  # the least that narrowing it alone was measured to cause
    time_share: float | None  # of the original's


def tried_candidates(contest: Contest) -> list[TriedCandidate]:
    timed = [c for c in contest.candidates if c.speedup and _finite(c.error) is not None]

    def scores(c: Candidate) -> tuple[float, float, float]:
        """Lower is better. Rounding, and a hundredth of the size, make no difference."""
        size = round(100 * (c.file_bytes or 0) / (contest.original.file_bytes or 1))
        return -(c.speedup or 0), max(c.error or 0, ROUNDING), size

    def is_beaten(c: Candidate) -> bool:
        pairs = (list(zip(scores(other), scores(c), strict=True)) for other in timed)
        return any(all(a <= b for a, b in p) and any(a < b for a, b in p) for p in pairs)

    return [
        TriedCandidate(
            c.form,
            c.engine.as_json(),
            c.precisions,
            c.speedup,
            _finite(c.error),
            c.is_held_out,
            contest.is_within(c),
            c.file_bytes,
            c in timed and not is_beaten(c),
            c is contest.leader,
            c.failure,
        )
        for c in contest.candidates
    ]


def wide_layers(outcome: Outcome) -> list[WideLayer]:
    """Lists the layers that keep float32, the slowest first."""
    if not (mixer := outcome.mixer):
        return []
    found = [
        WideLayer(layer.op.label, layer.op.op, reason, _finite(error), mixer.times.get(layer))
        for layer, reason, error in reasons_to_stay_wide(mixer, outcome.contest.leader.mixture)
    ]
    return sorted(found, key=lambda layer: (-(layer.time_share or 0), -(layer.error or 0)))


def _finite(number: float | None) -> float | None:
    return number if number is not None and isfinite(number) else None


def tuning_document(original: Model, outcome: Outcome) -> Json:
    contest, model = outcome.contest, outcome.model
    leader, samples, graph = contest.leader, contest.samples, model.graph
    original_ms = contest.original_ns / 1e6
    latency_ms, outputs = original_ms / (leader.speedup or 1), [v.name for v in graph.outputs]
    is_l2 = contest.terms.metric is relative_distance
    return document(
        version=TUNED_PLAN_VERSION,
        model=original.origin,
        format=model.dialect.name,
        goal=contest.terms.goal.value,
        speedup=leader.speedup,
        error=leader.error,
        max_error=contest.terms.max_error if is_l2 else None,
        error_limit=contest.limit,
        latency_ms=latency_ms,
        original_ms=original_ms,
        samples={
            "given": samples.given,
            "fitted": len(samples.fitted),
            "held_out": len(samples.held_out),
            "shapes": shapes_of(samples.fitted[0]),
        },
        seeded_inputs=not samples.given,
        repeatable=contest.is_repeatable,
        busy=contest.is_busy,
        ending=outcome.ending,
        seconds=outcome.seconds,
        processor=processor_name(),
        inputs=list(map(_input, graph.inputs)),
        outputs=outputs,
        pieces=[
            {
                "delegated": False,
                "file": f"piece-0-host{model.dialect.suffix}",
                "inputs": [value.name for value in graph.inputs if not value.data],
                "outputs": outputs,
                "latency_ms": latency_ms,
                "engine": leader.engine.as_json(),
            }
        ],
        layers={layer.op.label: precision.name for layer, precision in leader.mixture.items()},
        wide_layers=list(map(as_json, wide_layers(outcome))),
        candidates=list(map(as_json, tried_candidates(contest))),
    )


def _input(value: Value) -> Json:
    fact = value.declared or NOTHING_KNOWN
    if value.is_resizable:
        fact = value.open_type or fact
    fields = {"name": value.name, **tensor(fact), "optional": value.is_optional}
    return fields | {"alias": value.alias} if value.alias else fields


def tuning_page(report: Json, folder: str | None) -> Group:
    candidates = [TriedCandidate(**fields) for fields in report["candidates"]]
    usage = usage_lines(report, folder)
    return page(
        [line(report["model"], "bold"), facts(headlines(report, candidates))],
        _front(candidates, report["error_limit"]),
        _wide([WideLayer(**fields) for fields in report["wide_layers"]]),
        [line("To run it without tensorplan:", "bold"), *(line(f"  {each}") for each in usage)],
        list(advice(report)),
    )


def usage_lines(report: Json, folder: str | None) -> list[str]:
    """The Python that runs the tuned model with its engine alone."""
    piece = report["pieces"][0]
    path = PurePath(folder or "DIR", piece["file"])
    return list(running_lines(Engine(**piece["engine"]), str(path)))


def layers_text(candidate: TriedCandidate) -> str:
    counts = (f"{count} {name}" for name, count in candidate.precisions.items())
    return " + ".join(counts) or "as they were"


def headlines(report: Json, candidates: list[TriedCandidate]) -> Iterator[tuple[str, str]]:
    original, chosen = candidates[0], next(c for c in candidates if c.chosen)
    before, after = (text.duration(report[key] * 1e6) for key in ("original_ms", "latency_ms"))
    samples, threads = report["samples"], text.plural(chosen.engine["threads"], "thread")
    if chosen is original:
        yield "Time", f"{before}: nothing that was tried is better within the error"
    else:
        yield "Time", f"{after}, from {before}: {chosen.speedup:.2f} times as fast"
        kind = "seeded" if report["seeded_inputs"] else "held-out"
        on = text.plural(samples["held_out"], f"{kind} sample")
        yield (
            "Error",
            f"{_error(chosen.error)} on {on} ({_error(report['error_limit'])} is allowed)",
        )
        yield "File", f"{_size(chosen)}, from {_size(original)}"
    yield "Engine", f"{Engine(**chosen.engine)}, on {threads}"
    yield "Graph", chosen.form
    if chosen.precisions:
        yield "Layers", "; ".join(f"{count} {name}" for name, count in chosen.precisions.items())
    yield "Timed at", text.first_few([f"{name} {s}" for name, s in samples["shapes"].items()], 3)


def _error(error: float | None) -> str:
    return "unlike" if error is None else f"{error:.2g}"


def _size(candidate: TriedCandidate) -> str:
    return "" if candidate.file_bytes is None else text.size(candidate.file_bytes)


def rejection(candidate: TriedCandidate, limit: float) -> str:
    """An error under the limit is "too close" if its spread says that other inputs may pass it."""
    return "too close" if candidate.error is not None and candidate.error <= limit else "over"


def _front(candidates: list[TriedCandidate], limit: float) -> list[RenderableType]:
    def row(c: TriedCandidate) -> list[str]:
        what = [c.form.rpartition(", ")[2], layers_text(c)]
        engine = f"{Engine(**c.engine)} x{c.engine['threads']}"
        if c.failure:
            return ["fails", engine, *what, "", "", ""]
        mark = "chosen" if c.chosen else "" if c.within_error else rejection(c, limit)
        return [mark, engine, *what, f"{c.speedup:.2f}x", _error(c.error), _size(c)]

    shown = [c for c in candidates if c.on_front or c.chosen or c.failure or c is candidates[0]]
    shown.sort(key=lambda c: -(c.speedup or 0))
    failures = Counter(c.failure for c in candidates if c.failure)
    return [
        table(
            ["", "Engine", "Graph", "Layers", "Speed", "Error", "File"], map(row, shown), names=4
        ),
        *left_out(len(candidates), len(shown), "other candidate"),
        *(line(text.shortened(str(failure), 200), "dim") for failure in failures),
    ]


def _wide(layers: list[WideLayer]) -> list[RenderableType]:
    def row(layer: WideLayer) -> list[str]:
        why = layer.reason
        if layer.error is not None:
            why = f"it alone would add an error of {layer.error:.2g}"
        share = "" if layer.time_share is None else f"{layer.time_share:.1%}"
        return [clipped(layer.name, _NAME_CHARS), layer.op, why, share]

    rows = list(map(row, layers[:_ROWS_SHOWN]))
    headings = ["Layer that stays wide", "Op", "Why", "Time"]
    return (
        [table(headings, rows, names=3), *left_out(len(layers), len(rows), "other layer")]
        if rows
        else []
    )


def advice(report: Json) -> Iterator[Text]:
    given, asked, limit = report["samples"]["given"], report["max_error"], report["error_limit"]
    real = f"Give real ones with {option('inputs')}"
    if not report["repeatable"]:
        note = "The model gives other outputs each time, so no error can be measured."
        yield line(f"{note} If an input sets its noise, make that 0.", "yellow")
    elif not given and asked and limit < asked:
        kept = "the model was kept exact" if limit <= ROUNDING else f"only {limit:.2g} was allowed"
        yield line(f"On seeded inputs the outputs tell too little, so {kept}. {real}.", "yellow")
    elif not given:
        yield line(f"The inputs were seeded, and errors on real ones may differ. {real}.", "yellow")
    elif given < FEW and limit > ROUNDING:
        few = f"With {text.plural(given, 'sample')}, the error may not hold on other inputs"
        yield line(f"{few}, and static int8 was not tried. Give 16 or more.", "yellow")
    if asked is not None and asked <= ROUNDING:
        more = option("max_error", 0.01)
        yield line(f"Only rounding was allowed. With {more}, narrower types are tried.", "dim")
    if report["busy"]:
        yield line("This machine was busy with other work, so the times are uncertain.", "yellow")
    if report["ending"] == "out of time":
        yield line(
            f"The search ran out of time; more {option('seconds')} may find better.", "yellow"
        )
    if report["ending"] == "interrupted":
        yield line("The search was interrupted. This is the best that it had found.", "yellow")
