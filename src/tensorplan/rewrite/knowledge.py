"""The facts that a rewrite may rely on: those that hold in every run, whatever the caller feeds."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress

from tensorplan.analyses.routes import Routes
from tensorplan.errors import ShapeError
from tensorplan.inference import Frame, Pins
from tensorplan.inference.assumptions import Assumption, Assumptions
from tensorplan.inference.pins import input_facts
from tensorplan.inference.solver import Solver
from tensorplan.inference.strict import StrictDomain, positive_symbols, strict_inputs
from tensorplan.inference.symbols import Symbols
from tensorplan.ir import (
    NOTHING_KNOWN,
    UNKNOWN,
    Dialect,
    DType,
    Expr,
    Fact,
    Facts,
    Graph,
    Model,
    Node,
    Value,
)
from tensorplan.ir.dims import at_least
from tensorplan.ops.control import Branch

_NO_DEFAULTS = Pins(trust_defaults=False)
_MAX_TRIALS = 32  # each solves the graph twice
_MAX_TRIAL_VALUES = 100_000
_MAX_REFINEMENTS = 4
_OF_ALL_TENSORS = {Assumption.SMALL_SIZES, Assumption.STORED_SHAPES}


class Knowledge:
    """Finds a model's facts, again after each round of rewrites."""

    def __init__(self, assumptions: Assumptions, *, ignore_stored_shapes: bool = False) -> None:
        self._assumptions, self._ignore_stored_shapes = assumptions, ignore_stored_shapes
        self._positive: set[str] = set()  # the inputs' dims at whose 0 the original fails

    def facts_of(self, model: Model) -> dict[Value, Fact]:
        """A function is rewritten once for all its callers, so it is solved apart from them."""
        roots = [self._main_frame(model)]
        arguments: defaultdict[int, list[Facts]] = defaultdict(list)
        for frame in roots[0].walk():
            if frame.graph.is_function:  # a copy that is specialized for a call shares its source
                given = [frame.facts[value] for value in frame.graph.inputs]
                arguments[id(frame.graph.source)].append(given)
        # What the user states of the inputs says nothing of a function's arguments.
        assumptions = Assumptions(self._assumptions.stated & _OF_ALL_TENSORS)
        for function in model.functions:
            calls = arguments[id(function.source)] if function.source is not None else []
            given = [_common(column) for column in zip(*calls, strict=True)]
            solver = _GraphSolver(function, given, assumptions, self._ignore_stored_shapes)
            with suppress(ShapeError):
                roots.append(solver.with_settled_branches(solver.solve()))
        frames = (frame for root in roots for frame in _own_frames(root))
        return {value: fact for frame in frames for value, fact in frame.facts.items()}

    def _main_frame(self, model: Model) -> Frame[Fact]:
        graph, routed = model.graph, Routes(model.graph).of_node
        solver = _GraphSolver(graph, (), self._assumptions, self._ignore_stored_shapes)
        solver.positive = self._positive
        root = solver.solve(dialect=model.dialect)
        for _ in range(_MAX_REFINEMENTS):
            dims = (dim for value in graph.inputs for dim in root.facts[value].all_dims())
            may_be_zero = {str(dim) for dim in dims if not at_least(dim, 1)}
            if not may_be_zero or not (learned := may_be_zero & {*positive_symbols(root, routed)}):
                break
            self._positive |= learned
            root = solver.solve(dialect=model.dialect)
        return solver.with_settled_branches(root)


class _Supposing(StrictDomain):
    """Takes some conditions as given."""

    supposed: Mapping[Node, Fact]

    def rule(self, node: Node, inputs: Sequence[Fact], frame: Frame[Fact]) -> Facts:
        if node in self.supposed:
            return [self.supposed[node]]
        return super().rule(node, inputs, frame)


class _GraphSolver:
    """Solves one graph under one set of suppositions after another."""

    def __init__(self, graph: Graph, given: Facts, assumptions: Assumptions, is_stale: bool):
        """`given` stands in where an input declares nothing."""
        self._graph, self._assumptions = graph, assumptions
        self._is_stale = is_stale or any(value.open_axes for value in graph.inputs)
        self.positive: Container[str] = ()
        fallbacks = dict(zip(graph.inputs, given, strict=False))
        self._inputs = Graph(graph.name)
        for value in graph.inputs:
            declared = value.open_type or fallbacks.get(value)
            if declared and value.is_resizable and Assumption.STORED_SHAPES not in assumptions:
                declared = declared.with_unknown_dims()  # the caller may resize any axis
            self._inputs.inputs.append(Value(value.name, declared=declared, data=value.data))

    def solve(
        self, supposed: Mapping[Node, Fact] = {}, dialect: Dialect | None = None
    ) -> Frame[Fact]:
        table = Symbols({})
        stated = input_facts(self._inputs, _NO_DEFAULTS, table)
        inputs = strict_inputs(self._inputs, stated, table, self._assumptions, self.positive)
        domain = _Supposing(table, self._assumptions, dialect, is_stale=self._is_stale)
        domain.supposed = supposed
        root = Solver(domain).solve(self._graph, inputs)
        trusts_stored = Assumption.STORED_SHAPES in self._assumptions and not self._is_stale
        if trusts_stored and _stores_other_sizes(root):
            self._is_stale = True
            return self.solve(supposed, dialect)
        return root

    def with_settled_branches(self, root: Frame[Fact]) -> Frame[Fact]:
        """Exporters write `squeeze` as an If whose sides differ in rank, of which the nodes after
        it accept one. In any run that ends well, the condition is then what that side needs."""
        supposed, tried = dict[Node, Fact](), set[Node]()
        while len(tried) < min(_MAX_TRIALS, _MAX_TRIAL_VALUES // (len(root.facts) + 1)):
            untried = (pair for pair in _rank_tests(root) if pair[0] not in tried)
            test, fact = next(untried, (None, None))
            if test is None or fact is None:
                break
            tried.add(test)
            possible = []
            for truth in (fact.holding([True]), fact.holding([False])):
                with suppress(ShapeError):
                    trial = self.solve(supposed | {test: truth})
                    if any(test.outputs[0] in frame.facts for frame in _own_frames(trial)):
                        possible.append((truth, trial))
            if len(possible) == 1:
                ((supposed[test], root),) = possible
        return root


def _stores_other_sizes(root: Frame[Fact]) -> bool:
    """Whether the file has a number for an open dim, as it does once an input is opened by hand."""
    return any(
        isinstance(stored, int) and isinstance(dim, Expr)
        for value, fact in root.facts.items()
        if value.producer and value.declared
        for stored, dim in zip(value.declared.shape or (), fact.shape or (), strict=False)
    )


def _rank_tests(root: Frame[Fact]) -> Iterator[tuple[Node, Fact]]:
    """The nodes that give the condition of a branch whose sides leave a rank open."""
    for frame in _own_frames(root):
        for node, visit in frame.visits.items():
            if not isinstance(node.spec, Branch) or node.spec.by_index or len(visit.active) < 2:
                continue
            condition, sides = node.inputs[0], visit.active_bodies()
            ranks = {tuple(side.facts[v].rank for v in side.graph.outputs) for side in sides}
            is_by_size = node.spec.tests_size and visit.inputs[0].shape != ()
            if (
                is_by_size
                or len(ranks) < 2
                or any(None in side for side in ranks)
                or condition is None
            ):
                continue
            test, fact = condition.producer, frame.facts[condition]
            is_local = condition not in frame.graph.captures
            if (
                test
                and is_local
                and test.outputs == [condition]
                and fact.size == 1
                and fact.dtype is DType.BOOL
            ):
                yield test, fact


def _own_frames(frame: Frame[Fact]) -> Iterator[Frame[Fact]]:
    yield frame
    for visit in frame.visits.values():
        for body in visit.active_bodies():
            if not body.graph.is_function:
                yield from _own_frames(body)


def _common(facts: Facts) -> Fact:
    """The element type, rank and static dims that all of them have."""
    first = facts[0]
    if any(fact.dtype is not first.dtype for fact in facts) or not first.dtype.bits:
        return NOTHING_KNOWN
    if first.shape is None or any(fact.rank != first.rank for fact in facts):
        return first.like(None)
    columns = zip(*(fact.shape or () for fact in facts), strict=True)
    return first.like(
        c[0] if len({*c}) == 1 and isinstance(c[0], int) else UNKNOWN for c in columns
    )
