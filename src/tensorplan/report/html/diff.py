"""The page of `diff --html`."""

from collections.abc import Iterator, Mapping

from tensorplan.cost.costs import Costs, CostTotals
from tensorplan.report.diff import Side, interface_changes, total_rows
from tensorplan.report.documents import Json
from tensorplan.report.html.page import formula_sizes, html_page
from tensorplan.report.modules import modules_of
from tensorplan.report.summary import caveats, sum_fields

_NO_NODES = CostTotals.of(())


def diff_html(first: Costs, second: Costs) -> str:
    a, b = Side.of(first), Side.of(second)
    modules = _by_module(first), _by_module(second)
    sums = [summed for side in (a.by_op, b.by_op, *modules) for summed in side.values()]
    data = {
        "subtitle": f"A is {a.origin}, and B is {b.origin}.",
        "totals": list(total_rows(a.summary, b.summary)),
        "notes": [str(note) for note in caveats(a.summary, b.summary)],
        "ops": list(_differences(a.by_op, b.by_op)),
        "modules": list(_differences(*modules)),
        "interface": [
            {"kind": kind, "name": name, "a": str(old or "none"), "b": str(new or "none")}
            for kind, name, old, new in interface_changes(a, b)
        ],
        "formulaSizes": formula_sizes({summed.macs for summed in sums}),
    }
    return html_page(f"{a.origin} and {b.origin}", data, "diff")


def _by_module(costs: Costs) -> dict[str, CostTotals]:
    return {"/".join(m.path): CostTotals.of(m.lines) for m in modules_of(costs) if m.path}


def _differences(a: Mapping[str, CostTotals], b: Mapping[str, CostTotals]) -> Iterator[Json]:
    def figures(summed: CostTotals) -> Json:
        return {"nodes": summed.nodes, "isPartial": summed.is_partial, **sum_fields(summed)}

    for name in {**a, **b}:
        if (old := a.get(name, _NO_NODES)) != (new := b.get(name, _NO_NODES)):
            yield {"name": name, "a": figures(old), "b": figures(new)}
