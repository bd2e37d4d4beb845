"""One timed run of a model or a plan, on inputs that are given or seeded."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import median
from time import perf_counter_ns
from typing import Any

from tensorplan.errors import UsageError, blaming, no_such
from tensorplan.inference import Pins
from tensorplan.inference.pins import input_facts, unaliased
from tensorplan.inference.symbols import Symbols
from tensorplan.ir import Graph, Model
from tensorplan.placement.folder import StoredPlan
from tensorplan.runtime.arrays import fitted, shapes_of
from tensorplan.runtime.backends import Options, RunError, Tensors, opened
from tensorplan.runtime.comparing import Difference, differences
from tensorplan.runtime.distances import distance
from tensorplan.runtime.feeds import seeded_feeds
from tensorplan.runtime.runner import OpenPiece, Runner
from tensorplan.runtime.tolerances import (
    nudged,
    on_backends,
    tolerances_of,
    with_noise,
)


@dataclass(frozen=True)
class Check:
    reference: str  # what the outputs were compared with
    differences: Sequence[Difference]
    shapes: Mapping[str, list[int]]  # of the inputs

    @property
    def mismatches(self) -> list[Difference]:
        return [difference for difference in self.differences if difference.is_mismatch]

    @property
    def worst(self) -> Difference:
        return max(self.differences, key=lambda gap: gap.severity, default=Difference("", 0, 0))


@dataclass(frozen=True)
class Trial:
    origin: str
    stages: Sequence[OpenPiece]
    outputs: Tensors
    is_seeded: bool
    runs: int
    piece_ns: Sequence[float]  # medians
    total_ns: float
    check: Check | None = None


def feeds_for(plan: StoredPlan, given: Tensors | None, pins: Pins) -> dict[str, Any]:
    """The inputs for a run: seeded ones, or else `given` with pinned values in its gaps."""
    names = [value.name for value in plan.inputs]
    given, pins = given and unaliased(given, plan.inputs), pins.resolved(plan.inputs)
    for name in (*(given or ()), *pins.shapes, *pins.values):
        if name not in names:
            raise no_such("input", name, names)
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
            raise UsageError(f"input '{name}' is missing; it must be {value.declared or 'given'}")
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
        shape = getattr(feeds.get(value.name), "shape", None)
        if is_pinned and not value.data and fact.contradicts(fact.like(shape)):
            raise UsageError(f"input '{value.name}' is pinned to {fact}, not {fact.like(shape)}")


def timed(runner: Runner, feeds: Tensors, runs: int) -> tuple[Tensors, list[float], float]:
    """The outputs of the first run, each piece's time, and the whole time.

    More than one run is timed only after that first, which warms the engines up.
    """
    times = []
    outputs: Tensors | None = None
    for _ in range(runs + (runs > 1)):
        start_ns = perf_counter_ns()
        results = runner(feeds)
        times.append((perf_counter_ns() - start_ns, *runner.piece_ns))
        outputs = outputs or results
    total_ns, *piece_ns = map(median, zip(*times[-runs:], strict=True))
    return outputs or {}, piece_ns, total_ns


def checked(
    whole: Model,
    reference: str,
    feeds: Tensors,
    outputs: Tensors,
    take: int | None = None,
    max_error: float | None = None,
    backends: Iterable[str] = (),
) -> Check:
    """Compares with the whole model on the CPU, in its format's own runtime.

    A tuned plan has a `max_error`, and is held to that as a relative L2 distance.
    """
    own = {value.name: feeds[value.name] for value in whole.graph.inputs if value.name in feeds}
    with (
        blaming(f"checking against {reference}"),
        opened(whole, None, Options(take=take)) as session,
    ):
        expected = session(own)
    if max_error is not None:
        gaps = [Difference(n, distance(y, outputs.get(n)), max_error) for n, y in expected.items()]
        return Check(reference, gaps, shapes_of(own))
    tolerances = on_backends(tolerances_of(whole), backends)
    check = Check(reference, differences(expected, outputs, tolerances), shapes_of(own))
    if not check.mismatches:
        return check
    for optimize in (False, True):  # some of LiteRT's custom ops run only in its delegate
        options = Options(optimize=optimize, take=take)
        with suppress(RunError), opened(whole, options=options) as session:
            movements = differences(expected, session(nudged(own)), tolerances)
            earned = with_noise(tolerances, movements)
            return replace(check, differences=differences(expected, outputs, earned))
    return check
