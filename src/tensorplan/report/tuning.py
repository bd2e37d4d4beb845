"""The report of `tune`, which is a view of its document."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import ceil, floor, log10

from rich.console import Group, RenderableType
from rich.text import Text

from tensorplan.engines.config import EngineConfig
from tensorplan.errors import option
from tensorplan.evaluation.bounds import share_bound
from tensorplan.evaluation.metrics import ROUNDING
from tensorplan.evaluation.samples import FEW
from tensorplan.report import text
from tensorplan.report.documents import Json
from tensorplan.report.handovers import handover_lines, handover_table
from tensorplan.report.scores import score_lines
from tensorplan.report.search import check_lines, ending_notes
from tensorplan.report.terminal import Verbatim, clipped, facts, left_out, line, page, table
from tensorplan.report.tuned_plan import TriedCandidate, WideLayer

_ROWS_SHOWN = 6
_NAME_CHARS = 48


def tuning_page(report: Json, usage: Sequence[str]) -> Group:
    """`usage` is the Python that runs the tuned model with its engine alone."""
    candidates = [TriedCandidate(**fields) for fields in report["candidates"]]
    heading = line("To run it without tensorplan, on `inputs`, a dict of arrays by name:", "bold")
    return page(
        [line(report["model"], "bold"), facts(headlines(report, candidates))],
        _front(candidates, report),
        _wide([WideLayer(**fields) for fields in report["wide_layers"]]),
        handover_table(report["handed_over"]),
        _prediction(report),
        [heading, Verbatim(usage)] if usage else [],
        list(advice(report)),
    )


def _prediction(report: Json) -> list[RenderableType]:
    hint = line("The plan takes raw inputs too: tensorplan.Session(DIR).predict([...])", "bold")
    return [hint] if report["preprocessing"] else []


def layers_text(candidate: TriedCandidate) -> str:
    counts = (f"{count} {name}" for name, count in candidate.precisions.items())
    return " + ".join(counts) or "as they were"


def headlines(report: Json, candidates: list[TriedCandidate]) -> Iterator[tuple[str, str]]:
    original, chosen = candidates[0], next(c for c in candidates if c.chosen)
    before, after = (text.duration(report[key] * 1e6) for key in ("original_ms", "latency_ms"))
    threads = text.plural(chosen.engine["threads"], "thread")
    if chosen is original:
        yield "Time", f"{before}: nothing that was tried is better within the error"
    else:
        yield "Time", f"{after}, from {before}: {chosen.speedup:.2f} times as fast"
        yield "File", f"{_size(chosen)}, from {_size(original)}"
    yield "Engine", f"{EngineConfig(**chosen.engine)}, on {threads}"
    yield from handover_lines(report["handed_over"], report["latency_ms"])
    yield "Graph", chosen.form
    if chosen.precisions:
        yield "Layers", "; ".join(f"{count} {name}" for name, count in chosen.precisions.items())
    yield from _traffic(report["traffic"])
    yield from score_lines(report["metrics"])
    yield from check_lines(report)


def _traffic(traffic: Json) -> Iterator[tuple[str, str]]:
    first, *others = traffic["requests"]
    shapes = [f"{name} {shape}" for name, shape in first.items()]
    if others and first:
        name = next(iter(first))
        shapes = [f"{name} " + ", ".join(str(each.get(name)) for each in (first, *others))]
    yield "Timed at", text.first_few(shapes, 3)
    clients = text.plural(traffic["clients"] or 1, "client")
    for label, load in ((clients, traffic["tuned"]), ("The original", traffic["original"])):
        if load:
            median, tail = (text.duration(load[key] * 1e6) for key in ("median_ms", "p99_ms"))
            rate = f"{load['requests_per_s']:,.1f} requests a second"
            yield label, f"{rate}; median {median}, 99th percentile {tail}, of {load['requests']:,}"


def _error(error: float | None) -> str:
    return "unlike" if error is None else f"{error:.2g}"


def _rounded_up(error: float | None) -> str:
    """To two digits, so that giving it as the limit is enough."""
    if not error:
        return "none" if error is None else "0"
    unit = 10 ** (floor(log10(error)) - 1)
    return f"{ceil(error / unit) * unit:.2g}"


def _size(candidate: TriedCandidate) -> str:
    return "" if candidate.file_bytes is None else text.size(candidate.file_bytes)


def rejection(candidate: TriedCandidate, limit: float) -> str:
    """An error under the limit is "too close" if the margin, or another size, takes it over."""
    if candidate.rejection:
        return "differs"
    if candidate.metrics:
        return "not kept"
    return "too close" if candidate.error is not None and candidate.error <= limit else "over"


def _front(candidates: list[TriedCandidate], report: Json) -> list[RenderableType]:
    chosen = next(c for c in candidates if c.chosen)

    def mark(c: TriedCandidate) -> str:
        if not c.within_error:
            return "fails" if c.failure else rejection(c, report["error_limit"])
        is_ahead = report["goal"] == "speed" and (c.speedup or 0) > (chosen.speedup or 1)
        return "chosen" if c.chosen else "as fast" if is_ahead else ""

    def row(c: TriedCandidate) -> list[str]:
        engine = f"{EngineConfig(**c.engine)} x{c.engine['threads']}"
        what = [mark(c), engine, c.form.rpartition(", ")[2], layers_text(c)]
        if c.failure or not c.speedup:
            return what
        values = (c.metrics.get(name) for name in report["keep"])
        needs = ["" if x is None else f"{x:.5g}" for x in values] or [_rounded_up(c.admitted_at)]
        errors = [_error(c.error), str(c.samples), *needs]
        return [*what, f"{c.speedup:.2f}x", *errors, _size(c)]

    shown = [c for c in candidates if c.on_front or c.chosen or c.failure or c is candidates[0]]
    shown.sort(key=lambda c: -(c.speedup or 0))
    faults = Counter(fault for c in shown if (fault := c.failure or c.rejection))
    needs = [*report["keep"]] or ["Needs"]
    headings = ["", "Engine", "Graph", "Layers", "Speed", "Error", "Samples", *needs, "File"]
    legend = f"Needs is the {option('max_error')} that would admit a row, with the margin."
    if report["keep"]:
        legend = "A target is kept if the worse end of its interval (95% confidence) reaches it."
        if any(c.held_out and not c.within_error for c in shown):
            legend += " A check takes near ties first, and ends once its target is out of reach."
    return [
        table(headings, map(row, shown), names=4),
        *left_out(len(candidates), len(shown), "other candidate"),
        line(legend, "dim"),
        *(line(text.shortened(fault, 200), "dim") for fault in faults),
    ]


def _wide(layers: list[WideLayer]) -> list[RenderableType]:
    """Layers that were not measured get advice, and no row."""

    def row(layer: WideLayer) -> list[str]:
        why = layer.reason
        if layer.error is not None:
            why = f"it alone would add an error of {layer.error:.2g}"
        share = "" if layer.time_share is None else f"{layer.time_share:.1%}"
        return [clipped(layer.name, _NAME_CHARS), layer.op, why, share]

    measured = [layer for layer in layers if layer.reason != "not measured"]
    if not (rows := list(map(row, measured[:_ROWS_SHOWN]))):
        return []
    headings = ["Layer that stays in floats", "Op", "Why", "Time"]
    return [table(headings, rows, names=3), *left_out(len(measured), len(rows), "other layer")]


def advice(report: Json) -> Iterator[Text]:
    for note in _on_samples(report):
        yield line(note, "yellow")
    chosen = next(c for c in report["candidates"] if c["chosen"])
    is_lossy = chosen["precisions"] or chosen["engine"]["precision"]
    if report["samples"]["given"] >= FEW and is_lossy and not report["keep"]:
        count = report["samples"]["held_out"]
        yield line(
            f"With none of {count} samples over the limit, at most {share_bound(0, count):.0%} of "
            "inputs like them are (95% confidence). More samples narrow that.",
            "dim",
        )
    if unmeasured := sum(layer["reason"] == "not measured" for layer in report["wide_layers"]):
        yield line(f"{text.plural(unmeasured, 'layer')} not measured: {_cure(report)}.", "dim")
    if report["max_error"] is not None and report["max_error"] <= ROUNDING:
        more = f"{option('keep')} or {option('max_error', 0.01)}"
        yield line(f"Only rounding was allowed. With {more}, narrower types are tried.", "dim")
    if report["busy"]:
        yield line("This machine was busy with other work, so the times are uncertain.", "yellow")
    yield from (line(note, "yellow") for note in ending_notes(report))


def _on_samples(report: Json) -> Iterator[str]:
    given, asked, limit = report["samples"]["given"], report["max_error"], report["error_limit"]
    real = f"Give real ones with {option('inputs')}"
    if not report["repeatable"]:
        yield "No error can be measured. If an input sets the model's noise, make that 0."
    elif limit <= ROUNDING if report["keep"] else asked and limit < asked:
        kept = "the model was kept exact" if limit <= ROUNDING else f"only {limit:.2g} was allowed"
        if given:
            yield f"The outputs hardly differ from sample to sample, so {kept}. Give varied ones."
        else:
            yield f"On seeded inputs the outputs show too little, so {kept}. {real}."
    elif not given:
        yield f"The inputs were seeded, and errors on real ones may differ. {real}."
    elif given < FEW and limit > ROUNDING:
        few = f"With {text.plural(given, 'different sample')}, the error may not hold on others"
        yield f"{few}, and static int8 was not tried. Give 16 or more."


def _cure(report: Json) -> str:
    """What would have let the search measure the layers that it did not."""
    if report["ending"] != "done":
        return f"the search ended first, so give it more {option('seconds')}"
    if report["samples"]["given"] < FEW:
        return f"convolutions need {FEW} or more real samples in {option('inputs')}"
    return "the engine has no faster kernel for them, so there is nothing to gain"
