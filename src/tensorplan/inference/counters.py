"""How many trips a loop of Switch and Merge makes, from the counters that its condition tests."""

from collections.abc import Mapping

from tensorplan.analyses.routes import Routes, Trips
from tensorplan.errors import ShapeError
from tensorplan.inference.evaluation import apply
from tensorplan.inference.loops import tests_passed
from tensorplan.inference.symbols import Symbol, Symbols
from tensorplan.ir import ABSENT, UNKNOWN, Dim, Fact, Value
from tensorplan.ir.dims import substitute, symbol, symbols, symbols_by_name
from tensorplan.ir.intervals import NATURAL
from tensorplan.ops.dataflow import Enter, Merge

_TRIP = "_trip"
_MAX_DEPTH = 32  # of the arithmetic behind a step or a condition


def trips_of(loop: str, routes: Routes, facts: Mapping[Value, Fact], table: Symbols) -> Dim:
    """A symbol, unless each counter that matters moves by the same step in every trip."""
    condition, trip = routes.conditions[loop], symbol(_TRIP, NATURAL)
    invariant = {name for name, known in table.by_name.items() if not _is_in(loop, routes, known)}

    def evaluated(value: Value | None, known: dict[Value, Fact], depth: int = _MAX_DEPTH) -> Fact:
        """The fact of a value of the loop, in a trip where some values are `known`."""
        if value is None:
            return ABSENT
        node = value.producer
        if value not in known and node and depth and facts[value].is_small:
            if node.bodies or isinstance(node.spec, Merge | Enter):
                return facts[value]
            try:
                results = apply(node.spec, [evaluated(v, known, depth - 1) for v in node.inputs])
            except ShapeError:
                results = []
            known[value] = dict(zip(node.outputs, results, strict=False)).get(value, facts[value])
        return known.get(value, facts[value])

    counters: dict[Value, Fact] = {}
    for merge in routes.carried[loop]:
        match merge.outputs[:1], merge.inputs:
            case [Value() as counter], [Value() as first, following] if facts[first].size == 1:
                start = facts[first]
                if start.dtype.is_integer:
                    step = evaluated(following, {counter: start.holding([trip])}).item - trip
                    if step is not UNKNOWN and symbols(step) <= invariant:
                        counters[counter] = start.holding([start.item + step * trip])
    test = evaluated(condition.reads()[0], counters).item
    if isinstance(test, int) and not test:
        return 0
    is_predictable = test is not UNKNOWN and symbols(test) <= {_TRIP, *invariant}
    if is_predictable and (trips := tests_passed(test, _TRIP)) is not UNKNOWN:
        sizes = (dim for fact in facts.values() for dim in fact.all_dims())
        return substitute(trips, symbols_by_name(sizes))
    name = loop.removesuffix("/while_context")
    return table.size((condition, "trips"), f"{name}_trips", f"the trips of '{name}'", condition)


def _is_in(loop: str, routes: Routes, size: Symbol) -> bool:
    return size.node is not None and Trips(loop) in routes.of_node.get(size.node, ())
