"""The report of `diff`."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from rich.console import Group

from tensorplan.cost.costs import Costs, CostTotals
from tensorplan.cost.summary import Summary, summary_of
from tensorplan.ir import Dim, Fact
from tensorplan.ir.dims import typical
from tensorplan.ir.serializing import tensor
from tensorplan.report import text
from tensorplan.report.documents import Json, as_json, document, milliseconds
from tensorplan.report.summary import caveats, sum_fields, summary_fields
from tensorplan.report.terminal import facts, left_out, line, page, table
from tensorplan.results import Change, amount

_ROWS_SHOWN = 12
_NO_NODES = CostTotals.of(())


class DiffSide(NamedTuple):
    origin: str
    summary: Summary
    by_op: Mapping[str, CostTotals]
    interface: Mapping[tuple[str, str], Fact]  # by "input" or "output", and name

    @classmethod
    def of(cls, costs: Costs) -> "DiffSide":
        model, known = costs.inference.model, costs.inference.root.facts
        ends = {"input": model.graph.inputs, "output": model.graph.outputs}
        interface = {
            (end, v.name): known[v].typed() for end, values in ends.items() for v in values
        }
        return cls(model.origin, summary_of(costs), costs.by_op, interface)


class _Measure(NamedTuple):
    key: str
    label: str
    of: Callable[[Summary], Dim]
    shown: Callable[[Dim], str]


_MEASURES = (
    _Measure("nodes", "Nodes", lambda s: s.totals.nodes, "{:,}".format),
    _Measure("macs", "MACs", lambda s: s.totals.macs, text.count),
    _Measure("ops", "Ops", lambda s: s.totals.ops, text.count),
    _Measure("bytes", "Traffic", lambda s: s.totals.bytes, text.size),
    _Measure("parameters", "Parameters", lambda s: s.parameters.elements, text.count),
    _Measure("parameter_bytes", "Weights", lambda s: s.parameters.bytes, text.size),
    _Measure("peak_activation_bytes", "Activations", lambda s: s.peak_activation_bytes, text.size),
)


def change_of(a: DiffSide, b: DiffSide) -> Change:
    amounts = {m.key: amount(m.of(b.summary) - m.of(a.summary)) for m in _MEASURES}
    added_ns = _time_added(a.summary.totals, b.summary.totals)
    return Change(**amounts, latency_ms=milliseconds(added_ns))


def diff_document(a: DiffSide, b: DiffSide) -> Json:
    def fields(side: DiffSide) -> Json:
        by_op = {op: {"nodes": s.nodes, **sum_fields(s)} for op, s in side.by_op.items()}
        return {"model": side.origin, **summary_fields(side.summary), "op_types": by_op}

    interface = [
        {"kind": kind, "name": name, "a": old and tensor(old), "b": new and tensor(new)}
        for kind, name, old, new in interface_changes(a, b)
    ]
    return document(a=fields(a), b=fields(b), change=as_json(change_of(a, b)), interface=interface)


def diff_page(a: DiffSide, b: DiffSide) -> Group:
    ops, ends = list(_op_rows(a, b)), list(interface_changes(a, b))
    by_op = table(["Op type", "Nodes in A", "In B", "Time in A", "In B"], ops[:_ROWS_SHOWN])
    more = left_out(len(ops), _ROWS_SHOWN, "other op type")
    interface = (
        [f"{kind} {name}", str(old or "none"), str(new or "none")]
        for kind, name, old, new in ends[:_ROWS_SHOWN]
    )
    more_ends = left_out(len(ends), _ROWS_SHOWN, "other tensor")
    return page(
        [facts([("A", a.origin), ("B", b.origin)])],
        [table(["", "A", "B", "Change"], total_rows(a.summary, b.summary))],
        [by_op, *more] if ops else [line("No op type's cost differs.")],
        [table(["Interface", "A", "B"], interface, names=3), *more_ends] if ends else [],
        caveats(a.summary, b.summary),
    )


def total_rows(a: Summary, b: Summary) -> Iterator[list[str]]:
    for measure in _MEASURES:
        old, new = measure.of(a), measure.of(b)
        cells = (text.shortened(measure.shown(dim)) for dim in (old, new))
        yield [measure.label, *cells, text.change(old, new)]
    before, after = a.totals.latency_ns, b.totals.latency_ns
    if before is not None and after is not None:
        times = map(text.duration, (before, after))
        devices = " and ".join(dict.fromkeys((a.device.name, b.device.name)))
        yield [f"Time on {devices}", *times, text.change(before, after)]


def _time_added(old: CostTotals, new: CostTotals) -> float | None:
    if old.latency_ns is None or new.latency_ns is None:
        return None
    return new.latency_ns - old.latency_ns


def _op_rows(a: DiffSide, b: DiffSide) -> Iterator[list[str]]:
    """The op types that differ, those that change the most first."""
    pairs = {
        op: (a.by_op.get(op, _NO_NODES), b.by_op.get(op, _NO_NODES))
        for op in {**a.by_op, **b.by_op}
    }

    def weight(op: str) -> tuple[float, int]:
        old, new = pairs[op]
        return abs(_time_added(old, new) or 0), abs(typical(new.ops) - typical(old.ops))

    for op in sorted(pairs, key=weight, reverse=True):
        old, new = pairs[op]
        if old != new:
            times = (text.duration(s.latency_ns) if s.nodes else "" for s in (old, new))
            yield [op, f"{old.nodes:,}", f"{new.nodes:,}", *times]


def interface_changes(
    a: DiffSide, b: DiffSide
) -> Iterator[tuple[str, str, Fact | None, Fact | None]]:
    for key in {**a.interface, **b.interface}:
        old, new = a.interface.get(key), b.interface.get(key)
        if old != new:
            yield *key, old, new
