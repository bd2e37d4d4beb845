"""The report of `analyze` over several sizes or devices."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rich.console import Group
from rich.table import Table

from tensorplan.cost.budget import LargestSize
from tensorplan.cost.summary import Summary
from tensorplan.report import text
from tensorplan.report.documents import Json, document
from tensorplan.report.summary import caveats, coverage_of, summary_fields, time_range, totals_of
from tensorplan.report.terminal import line, page, table
from tensorplan.results import Case

_AMOUNTS = ("MACs", "Activations", "With weights")
_LIMITS = {"latency": "time", "memory": "memory", "model": "the model's shapes", None: "nothing"}


class SweptCase(NamedTuple):
    dims: Mapping[str, int | None]  # None: no size fits
    summary: Summary
    fit: LargestSize | None = None

    @property
    def label(self) -> str:
        return ", ".join(f"{name}={size}" for name, size in self.dims.items()) or "the model"

    def figures(self) -> Case:
        summary, limited_by = self.summary, self.fit.limited_by if self.fit else None
        totals, coverage = totals_of(summary), coverage_of(summary)
        return Case(dict(self.dims), summary.device.name, totals, coverage, limited_by)


def sweep_document(origin: str, cases: Sequence[SweptCase]) -> Json:
    def fields(case: SweptCase) -> Json:
        found = {"limited_by": case.fit.limited_by} if case.fit else {}
        return {"dims": dict(case.dims), **found, **summary_fields(case.summary)}

    return document(model=origin, cases=[fields(case) for case in cases])


def sweep_page(origin: str, cases: Sequence[SweptCase]) -> Group:
    body = _fits(cases) if cases[0].fit else _side_by_side(cases)
    return page([line(origin, "bold")], [body], caveats(*(case.summary for case in cases)))


def _side_by_side(cases: Sequence[SweptCase]) -> Table:
    """A row for each set of sizes, and a column for each device."""
    rows: dict[str, list[SweptCase]] = {}
    for case in cases:
        rows.setdefault(case.label, []).append(case)
    devices = [case.summary.device.name for case in rows[cases[0].label]]
    cells = (
        [*_sizes(row[0]), *_amounts(row[0].summary), *(_time(case.summary) for case in row)]
        for row in rows.values()
    )
    return table([*cases[0].dims, *_AMOUNTS, *devices], cells, names=0)


def _fits(cases: Sequence[SweptCase]) -> Table:
    def cells(case: SweptCase) -> list[str]:
        assert case.fit
        figures = [*_amounts(case.summary), _time(case.summary)]
        limit = _LIMITS[case.fit.limited_by]
        shown = figures if case.fit.size else [""] * len(figures)
        return [case.summary.device.name, *_sizes(case), *shown, limit]

    headings = ["Device", *cases[0].dims, *_AMOUNTS, "Time", "Limited by"]
    return table(headings, map(cells, cases))


def _sizes(case: SweptCase) -> list[str]:
    return ["none fits" if size is None else f"{size:,}" for size in case.dims.values()]


def _amounts(summary: Summary) -> list[str]:
    sizes = map(text.size, (summary.peak_activation_bytes, summary.memory_bytes))
    return [text.shortened(cell) for cell in (text.count(summary.totals.macs), *sizes)]


def _time(summary: Summary) -> str:
    time = text.duration(summary.totals.latency_ns)
    return f"{time} ({time_range(summary)})" if summary.range_ns else time
