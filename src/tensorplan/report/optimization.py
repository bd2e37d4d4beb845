"""The report of `optimize`."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from rich.console import Group, RenderableType

from tensorplan.cost.costs import Costs
from tensorplan.errors import option
from tensorplan.evaluation.reference import Reference
from tensorplan.evaluation.verdict import Verdict, verdict_fields
from tensorplan.inference.assumptions import Assumptions
from tensorplan.ir import UNKNOWN, Model
from tensorplan.ir.dims import at_least
from tensorplan.ir.serializing import amount
from tensorplan.report import text
from tensorplan.report.documents import Json, document, milliseconds
from tensorplan.report.summary import device_fields
from tensorplan.report.terminal import facts, left_out, line, page, table
from tensorplan.report.verdict import verdict_lines
from tensorplan.rewrite import RewriteStep, Rule
from tensorplan.rewrite.savings import Saving, running_ops

_OPS_SHOWN = 10
_CELL_CHARS = 36
_WEAK_TOLERANCE = 0.25


class ModelCosts(NamedTuple):
    costs: Costs
    file_bytes: int | None
    arena_bytes: int | None  # in TFLite Micro, for a model that is meant for it

    @property
    def model(self) -> Model:
        return self.costs.inference.model

    @property
    def ops(self) -> Counter[str]:
        return running_ops(self.model)


class OptimizationOutcome(NamedTuple):
    before: ModelCosts
    after: ModelCosts
    path: str | None
    steps: Sequence[RewriteStep]
    fixed_inputs: Sequence[str]
    reference: Reference | None  # None if no check was asked for
    verdict: Verdict
    assumptions: Assumptions
    saving: Saving | None
    left_out: Sequence[str]  # rules that would round otherwise, in a model that amplifies that


def optimization_document(outcome: OptimizationOutcome) -> Json:
    reference, verdict, saving = outcome.reference, outcome.verdict, outcome.saving
    target = outcome.after.costs.target
    return document(
        model=outcome.before.model.origin,
        output=outcome.path,
        device=device_fields(target.device, target.time.method),
        before=_side_fields(outcome.before),
        after=_side_fields(outcome.after),
        rules=dict(Counter(step.rule for step in outcome.steps)),
        raises_memory=list(memory_rises(outcome.before, outcome.after)),
        fixed_inputs=list(outcome.fixed_inputs),
        assumed=outcome.assumptions.names(),
        rules_left_out=list(outcome.left_out),
        suggestion=saving and {"assume": saving.assumptions.names(), "nodes_saved": saving.nodes},
        check=(check := verdict_fields(verdict)),
        verification={
            "checked": verdict.status == "passed",
            **{
                key: check[key]
                for key in ("reason", "backend", "shapes", "largest_error", "tolerance")
            },
            "random_outputs": list(reference.random_outputs) if reference else [],
        },
    )


def _side_fields(side: ModelCosts) -> Json:
    totals, ops = side.costs.totals, side.ops
    return {
        "nodes": ops.total(),
        "macs": amount(totals.macs),
        "ops": amount(totals.ops),
        "bytes": amount(totals.bytes),
        "peak_activation_bytes": amount(side.costs.peak_activation_bytes),
        "arena_bytes": side.arena_bytes,
        "latency_ms": milliseconds(totals.latency_ns),
        "inaccurate": side.costs.blocker is not None,
        "file_bytes": side.file_bytes,
        "op_types": dict(ops.most_common()),
    }


def memory_rises(before: ModelCosts, after: ModelCosts) -> Iterator[str]:
    """A sentence for each measure of memory that the rewrites have raised, or may have."""
    old, new = before.costs.peak_activation_bytes, after.costs.peak_activation_bytes
    if isinstance(old, int) and isinstance(new, int):
        if new > old:
            yield f"the peak of the activations rises from {old:,} to {new:,} bytes"
    elif UNKNOWN not in (old, new) and not at_least(old, new):
        yield "the peak of the activations may be higher at some sizes; `diff` compares them"
    if before.arena_bytes and after.arena_bytes and after.arena_bytes > before.arena_bytes:
        yield (
            f"TFLite Micro's arena rises from {before.arena_bytes:,} to {after.arena_bytes:,} "
            "bytes; plan it last, with `memory`"
        )


def optimization_page(outcome: OptimizationOutcome) -> Group:
    model = outcome.before.model
    title = model.origin + (f" -> {outcome.path}" if outcome.path else "")
    made = Counter(step.rule for step in outcome.steps).most_common()
    return page(
        [line(f"{title}  ({model.dialect.name})", "bold"), facts(_headlines(outcome))],
        [table(["", "Before", "After", "Change"], _totals(outcome.before, outcome.after))],
        list(_op_changes(outcome.before.ops, outcome.after.ops)),
        [table(["Rule", "Rewrites"], ([name, f"{n:,}"] for name, n in made))] if made else [],
    )


def _headlines(outcome: OptimizationOutcome) -> Iterator[tuple[str, str]]:
    verdict = outcome.verdict
    yield from verdict_lines(verdict, f"{verdict.backend} gives the same outputs")
    if (verdict.tolerance or 0) > _WEAK_TOLERANCE:
        yield "Weak check", f"an output is nearly 0 on these inputs; try {option('inputs')}"
    if outcome.reference and verdict.status == "skipped":
        yield "", f"{option('inputs')} or {option('values')} may allow a check"
    for at, rise in enumerate(memory_rises(outcome.before, outcome.after)):
        yield "" if at else "More memory", rise
    if outcome.left_out:
        names = ", ".join(outcome.left_out)
        yield "Left out", f"{names}: this model turns a change in rounding into other outputs"
    if assumed := outcome.assumptions.names():
        yield "Assumed", ", ".join(assumed)
    if saving := outcome.saving:
        flag = option("assume", ",".join(saving.assumptions.names()))
        yield "Could save", f"{text.plural(saving.nodes, 'more node')} with {flag}"
    if outcome.fixed_inputs:
        yield "Fixed", f"no longer inputs: {', '.join(outcome.fixed_inputs)}"
    if blocker := outcome.before.costs.blocker:
        yield "Coverage", f"the figures leave out some nodes, such as '{blocker.name}'"


def _totals(before: ModelCosts, after: ModelCosts) -> Iterator[list[str]]:
    time = f"Time on {after.costs.device.name}"
    rows: list[tuple[str, Callable[[ModelCosts], Any], Callable[[Any], str]]] = [
        ("Nodes, less constants", lambda side: side.ops.total(), "{:,}".format),
        ("MACs", lambda side: side.costs.totals.macs, text.count),
        ("Ops", lambda side: side.costs.totals.ops, text.count),
        ("Traffic", lambda side: side.costs.totals.bytes, text.size),
        ("Peak memory", lambda side: side.costs.peak_activation_bytes, text.size),
        ("TFLite Micro's arena", lambda side: side.arena_bytes, text.size),
        (time, lambda side: side.costs.totals.latency_ns, text.duration),
        ("File", lambda side: side.file_bytes, text.size),
    ]
    for label, figure, shown in rows:
        old, new = figure(before), figure(after)
        if old is not None and new is not None:
            cells = [c if len(c) <= _CELL_CHARS else "a formula" for c in (shown(old), shown(new))]
            yield [label, *cells, text.change(old, new)]


def _op_changes(before: Counter[str], after: Counter[str]) -> Iterator[RenderableType]:
    changed = [op for op in before | after if before[op] != after[op]]
    changed.sort(key=lambda op: -abs(before[op] - after[op]))
    if changed:
        rows = ([op, f"{before[op]:,}", f"{after[op]:,}"] for op in changed[:_OPS_SHOWN])
        yield table(["Op type", "Before", "After"], rows)
    yield from left_out(len(changed), _OPS_SHOWN, "other op type")


def rules_document(rules: Sequence[Rule]) -> Json:
    listed = [{"name": r.name, "summary": r.summary, "default": not r.on_request} for r in rules]
    return document(rules=listed)


def rules_page(rules: Sequence[Rule]) -> RenderableType:
    return facts(
        (rule.name, f"{rule.summary} (Only with --add.)" if rule.on_request else rule.summary)
        for rule in rules
    )
