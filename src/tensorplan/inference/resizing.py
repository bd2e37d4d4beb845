"""The facts at other sizes, from the formulas and without solving again."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import cache

from tensorplan.errors import TensorplanError, blaming
from tensorplan.inference.evaluation import apply
from tensorplan.inference.lookups import check_lookups
from tensorplan.inference.loops import LoopShapes
from tensorplan.inference.pins import Pins
from tensorplan.inference.result import Inference, infer
from tensorplan.inference.solver import Frame, Visit
from tensorplan.ir import ABSENT, Dim, Fact, Node, Op
from tensorplan.ir.dims import at_least, substitute
from tensorplan.ops.control import Branch


def resized(inference: Inference, pins: Pins, sizes: Mapping[str, int]) -> Inference:
    """What `infer` gives with `sizes` added to the `pins` from which `inference` came.

    A formula assumes that the model runs, and may know less than a number does. Where that matters,
    as when a size is past a table's length or settles a branch, the model is solved anew.
    """
    wanted = replace(pins, dims={**pins.dims, **sizes})
    values, table = Pins(dims=sizes).dim_values(), inference.table
    is_open = all(name in table.by_name and name not in table.values for name in values)
    tied = (substitute(dim, values) for dim in table.values.values() if not isinstance(dim, int))
    # Formulas take an input's dims to be at least 1.
    if is_open and all(at_least(size, 1) for size in (*values.values(), *tied)):
        try:
            return _Resizer(inference, values).inference()
        except _UnsettledError:
            pass
    return infer(inference.model, wanted)


class _UnsettledError(Exception):
    """The formulas do not give the answer at these sizes."""


class _Resizer:
    def __init__(self, old: Inference, values: Mapping[str, Dim]) -> None:
        self._old, self._values = old, values
        self._loops: dict[Visit[Fact], LoopShapes] = {}
        self._fact = cache(lambda fact: fact.map_dims(lambda dim: substitute(dim, values)))
        self._check = cache(_check_rule)

    def inference(self) -> Inference:
        table = copy(self._old.table)
        given = {name: substitute(dim, self._values) for name, dim in table.values.items()}
        table.values = given | dict(self._values)
        table.by_name = {name: copy(symbol) for name, symbol in table.by_name.items()}
        root = self._frame(self._old.root, None)
        with blaming(self._old.model.origin):
            check_lookups(root)
        return replace(self._old, root=root, loops=self._loops, table=table)

    def _frame(self, old: Frame[Fact], caller: Visit[Fact] | None) -> Frame[Fact]:
        facts = {value: self._fact(fact) for value, fact in old.facts.items()}
        frame = Frame(old.graph, caller, facts)
        for node in old.graph.nodes:
            if node in old.visits:
                frame.visits[node] = self._visit(old.visits[node], frame)
            elif any(facts[value] != old.facts[value] for value in node.reads()):
                self._check(node.spec, *_facts_around(node, frame))
        return frame

    def _visit(self, old: Visit[Fact], frame: Frame[Fact]) -> Visit[Fact]:
        inputs, outputs = ([*map(self._fact, facts)] for facts in (old.inputs, old.outputs))
        visit = replace(old, frame=frame, inputs=inputs, outputs=outputs)
        visit.bodies = [
            self._frame(body, visit) if index in old.active else body
            for index, body in enumerate(old.bodies)
        ]
        if isinstance(old.node.spec, Branch) and len(old.active) > 1:
            raise _UnsettledError
        if loop := self._old.loops.get(old):
            if any(not fact.is_static for fact in outputs):
                raise _UnsettledError
            self._loops[visit] = copy(loop)
            self._loops[visit].trips = substitute(loop.trips, self._values)
            if not isinstance(self._loops[visit].trips, int):
                raise _UnsettledError
        return visit


def _facts_around(node: Node, frame: Frame[Fact]) -> list[tuple[Fact, ...]]:
    sides = node.inputs, node.outputs
    return [tuple(frame.facts[value] if value else ABSENT for value in side) for side in sides]


def _check_rule(spec: Op, inputs: tuple[Fact, ...], outputs: tuple[Fact, ...]) -> None:
    """A model has few distinct nodes, so asking each one's rule once costs little."""
    try:
        results = apply(spec, inputs)
    except TensorplanError as error:
        raise _UnsettledError from error
    for result, output in zip(results, outputs, strict=False):
        if output.present and result.is_static and result.shape != output.shape:
            raise _UnsettledError
