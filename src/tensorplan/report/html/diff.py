"""The page of `diff --html`."""

from collections.abc import Iterator, Mapping, Sequence

from tensorplan.cost.costs import Costs, CostTotals
from tensorplan.formats.footprint import bytes_on_disk
from tensorplan.report import text
from tensorplan.report.analysis import inputs_text
from tensorplan.report.diff import DiffSide, interface_changes, total_rows
from tensorplan.report.documents import Json
from tensorplan.report.html.page import formula_sizes, html_page
from tensorplan.report.modules import modules_of
from tensorplan.report.summary import caveats, sum_fields

_NO_NODES = CostTotals.of(())


def diff_html(first: Costs, second: Costs, over_budget: Sequence[str]) -> str:
    a, b = DiffSide.of(first), DiffSide.of(second)
    modules = _by_module(first), _by_module(second)
    sums = [summed for side in (a.by_op, b.by_op, *modules) for summed in side.values()]
    data = {
        "models": [list(_model_facts(costs, side)) for costs, side in ((first, a), (second, b))],
        "overBudget": over_budget,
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


def _model_facts(costs: Costs, side: DiffSide) -> Iterator[tuple[str, str]]:
    """Which model it is, and the sizes that its figures are for."""
    model = costs.inference.model
    yield "Model", f"{side.origin} ({model.dialect.name})"
    yield "Inputs", inputs_text(costs)
    if (file_bytes := bytes_on_disk(model)) is not None:
        yield "File", text.size(file_bytes)
    least = "at least " if side.summary.first_blocked else ""
    yield "Memory", f"{least}{text.size(side.summary.memory_bytes)} for weights and activations"


def _by_module(costs: Costs) -> dict[str, CostTotals]:
    return {"/".join(m.path): CostTotals.of(m.lines) for m in modules_of(costs) if m.path}


def _differences(a: Mapping[str, CostTotals], b: Mapping[str, CostTotals]) -> Iterator[Json]:
    def figures(summed: CostTotals) -> Json:
        return {"nodes": summed.nodes, "isPartial": summed.is_partial, **sum_fields(summed)}

    for name in {**a, **b}:
        if (old := a.get(name, _NO_NODES)) != (new := b.get(name, _NO_NODES)):
            yield {"name": name, "a": figures(old), "b": figures(new)}
