"""Shapes that hold in every run that ends well, which is what rewrites and cuts may rely on.

Reports want the formulas that people expect: a dim is at least 1, a name stands for one size, and
arithmetic on sizes is exact. None of that is taken for granted here.
"""

from collections import Counter
from collections.abc import Container, Iterator

from tensorplan.inference.assumptions import Assumption, Assumptions
from tensorplan.inference.evaluation import apply
from tensorplan.inference.shapes import ShapeDomain
from tensorplan.inference.solver import Frame
from tensorplan.inference.stored import StoredShapes
from tensorplan.inference.symbols import Symbols
from tensorplan.ir import (
    ABSENT,
    UNKNOWN,
    Dialect,
    Dim,
    DType,
    Element,
    Expr,
    Fact,
    Facts,
    Graph,
    Interval,
    Node,
    Op,
    Ratio,
    Value,
    needed_for,
)
from tensorplan.ir.dims import at_least, substitute, symbol, symbols
from tensorplan.limits import MAX_DIM
from tensorplan.ops.sources import Measure

_MAX_SYMBOLS_TRIED = 8  # of one formula
_MAX_FACTOR, _MAX_POWER = 2**31, 2  # within these, int64 arithmetic on sizes is taken not to wrap


class StrictDomain(ShapeDomain):
    is_strict = True

    def __init__(
        self, table: Symbols, assumptions: Assumptions, dialect: Dialect | None, *, is_stale: bool
    ) -> None:
        """`is_stale`: the file's stored shapes are known to be for inputs of other sizes."""
        is_trusted = Assumption.STORED_SHAPES in assumptions and not is_stale
        super().__init__(table, _StoredForUnknownOps(table, only_dtypes=not is_trusted), dialect)
        self._is_exact = Assumption.SMALL_SIZES in assumptions

    def evaluate(self, spec: Op, inputs: Facts) -> Facts:
        outputs = apply(spec, inputs, is_strict=True)
        if self._is_exact or isinstance(spec, Measure):
            return outputs
        return [_without_overflows(output, inputs) for output in outputs]


class _StoredForUnknownOps(StoredShapes):
    """A size that data decides was stored as it came out in one run, so it proves nothing."""

    def applied(self, node: Node, outputs: Facts) -> Facts:
        pairs = zip(outputs, super().applied(node, outputs), strict=True)
        return [filled if own.shape is None else own for own, filled in pairs]

    def _adopted(self, dim: Dim, value: Value) -> Dim:
        return dim if isinstance(dim, int) else UNKNOWN


def _without_overflows(output: Fact, inputs: Facts) -> Fact:
    """Forgets each formula that the tensor's type may round or wrap."""
    if output.value is None or {Expr, Ratio}.isdisjoint(map(type, output.value)):
        return output
    moved = {e for fact in inputs if fact.dtype is output.dtype for e in fact.value or ()}
    return output.holding(
        e if e in moved or _is_held_exactly(e, output.dtype) else UNKNOWN for e in output.value
    )


def _is_held_exactly(element: Element, dtype: DType) -> bool:
    if not isinstance(element, Expr):
        return not isinstance(element, Ratio)
    if dtype is DType.BOOL or element.bounds & dtype.range == element.bounds:
        return True
    return dtype is DType.INT64 and all(
        abs(k) < _MAX_FACTOR and max(Counter(monomial).values(), default=0) <= _MAX_POWER
        for monomial, k in element.terms
    )


def strict_inputs(
    graph: Graph,
    facts: Facts,
    table: Symbols,
    assumptions: Assumptions,
    positive: Container[str] = (),
) -> list[Fact]:
    """The inputs' `facts`, with a symbol of its own for each open axis.

    Such a symbol may be 0, unless the user says otherwise or it is known to be `positive`.
    """
    seen: set[Dim] = set()

    def size(name: str, stated: str) -> Dim:
        return symbol(
            name, Interval(int(name in positive or assumptions.is_nonempty(stated)), MAX_DIM)
        )

    def own(value: Value, axis: int, dim: Dim) -> Dim:
        if isinstance(dim, int):
            return dim
        is_first = dim not in seen and symbols(dim) == {str(dim)}
        seen.add(dim)
        if is_first or Assumption.NAMED_DIMS in assumptions:
            return substitute(dim, {name: size(name, name) for name in symbols(dim)})
        meaning = f"axis {axis} of input '{value.name}'"
        return size(table.name((value, axis), f"{value.name}_{axis}", meaning), str(dim))

    return [
        fact._replace(
            shape=fact.shape and tuple(own(value, *pair) for pair in enumerate(fact.shape)),
            parts=tuple(part.map_dims(lambda _: UNKNOWN) for part in fact.parts),
        )
        for value, fact in zip(graph.inputs, facts, strict=True)
    ]


def positive_symbols(root: Frame[Fact], routed: Container[Node]) -> Iterator[str]:
    """The symbols at whose 0 a node that always runs would fail. `routed` ones may not run."""
    required: set[Dim] = set()
    for node in needed_for(value.producer for value in root.graph.outputs):
        if type(node.spec).positive_dims is not Op.positive_dims and node not in routed:
            inputs, outputs = (
                [root.facts[value] if value else ABSENT for value in side]
                for side in (node.inputs, node.outputs)
            )
            if all(fact.shape is not None for fact in (*inputs, *outputs)):
                required.update(node.spec.positive_dims(node.spec.operands(inputs), outputs))
    for dim in required:
        names = symbols(dim)
        for name in names if len(names) <= _MAX_SYMBOLS_TRIED else ():
            if at_least(0, substitute(dim, {name: 0})):
                yield name
