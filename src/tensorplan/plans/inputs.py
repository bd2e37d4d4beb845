"""The inputs of a run: checked against what a plan takes, or seeded."""

from dataclasses import replace
from typing import Any

from tensorplan.engines.base import Tensors
from tensorplan.errors import UsageError, no_such
from tensorplan.evaluation.arrays import check_input_names, check_pinned, fitted, missing_input
from tensorplan.evaluation.feeds import seeded_feeds
from tensorplan.inference import Pins
from tensorplan.inference.pins import input_facts, unaliased
from tensorplan.inference.symbols import Symbols
from tensorplan.ir import Graph, Model
from tensorplan.plans.plan import StoredPlan


def feeds_for(plan: StoredPlan, given: Tensors | None, pins: Pins) -> dict[str, Any]:
    """The inputs for a run: seeded ones, or else `given` with pinned values in its gaps."""
    given, pins = given and unaliased(given, plan.inputs), pins.resolved(plan.inputs)
    check_input_names([*(given or ()), *pins.shapes, *pins.values], plan.inputs)
    feeds = fitted(plan.inputs, given or {})
    _check_sizes(plan, feeds, pins)
    values = {**plan.values, **pins.values}
    drawn = []
    for value in plan.inputs:
        name = value.name
        if name in feeds and name in pins.values:
            raise UsageError(f"input '{name}' is given both as an array and as a value")
        if name in feeds or (name in plan.optional and name not in (*values, *pins.shapes)):
            continue
        if given is not None and name not in values:
            raise missing_input(value)
        drawn.append(value)
    wanted = {value.name for value in drawn}
    shapes = {name: shape for name, shape in pins.shapes.items() if name in wanted}
    values = {name: value for name, value in values.items() if name in wanted}
    inputs = Model(Graph("", drawn), plan.pieces[0].model.dialect)
    return feeds | seeded_feeds(inputs, replace(pins, shapes=shapes, values=values))


def _check_sizes(plan: StoredPlan, feeds: Tensors, pins: Pins) -> None:
    """A plan may have a size written in where its model had a dim, so it takes any name."""
    table = Symbols(pins.dim_values())
    facts = input_facts(Graph("", plan.inputs), replace(pins, values={}), table)
    for name in () if plan.delegate else pins.dim_names():
        if name not in table.by_name:
            raise no_such("dim of an input", name, table.by_name)
    for value, fact in zip(plan.inputs, facts, strict=True):
        is_pinned = value.name in pins.shapes or (pins.dims and not value.is_resizable)
        if is_pinned and not value.data:
            check_pinned(value.name, fact, feeds.get(value.name))
