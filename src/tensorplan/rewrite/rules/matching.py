"""Finding a formula in a graph, whichever way an exporter grouped and ordered its products."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import permutations
from math import isclose
from typing import NamedTuple, TypeAlias

import numpy as np

from tensorplan.ir import DType, Op, Operand, Value
from tensorplan.ops.elementwise import Clip, Elementwise
from tensorplan.ops.formulas import Expression, Placeholder, Term
from tensorplan.ops.reduce import Reduce
from tensorplan.ops.shapes import axes_of
from tensorplan.rewrite.rewriter import Match, Rewriter
from tensorplan.rewrite.rules.no_ops import spans

FUSED_DTYPES = (DType.FLOAT16, DType.FLOAT32)
Bindings: TypeAlias = Mapping[Placeholder, Expression]

_MAX_DEPTH = 4  # of one product
_EXPONENTS = {"sqrt": 0.5, "rsqrt": -0.5, "reciprocal": -1}
_PRODUCTS = ("mul", "div", "pow", "square", *_EXPONENTS)


class _Product(NamedTuple):
    coefficient: float
    factors: list[tuple[Expression, float]]  # each with its exponent; a whole power is a repeat


def is_float_product(match: Match[Elementwise]) -> bool:
    return match.spec.function in ("mul", "div") and match.result.dtype in FUSED_DTYPES


class Matcher:
    """Looks through only the nodes that nothing else reads, as the others would stay anyway."""

    def __init__(self, rewriter: Rewriter, root: Match[Op]) -> None:
        self._rewriter, self._root = rewriter, self._term(root, rewriter)
        # To the precision of the constants' type, and of exporters' printing.
        self._precision = max(2 * float(np.finfo(root.result.dtype.numpy).eps), 1e-6)
        self._terms: dict[Value, Term | None] = {}
        self._root_product: _Product | None = None  # which every formula asks for

    def find(self, formula: Term) -> Bindings | None:
        """What each placeholder stands for. A mean's axes are the first of the last axes, as a
        number from the end."""
        return next(self._unify(formula, self._root, {}), None)

    def _unify(self, wanted: Expression, found: Expression, bound: Bindings) -> Iterator[Bindings]:
        if isinstance(wanted, Placeholder):
            known = bound.get(wanted, found)
            is_same = known == found if isinstance(found, int | float) else known is found
            if is_same and wanted.is_number == isinstance(found, int | float):
                yield {**bound, wanted: found}
        elif not isinstance(wanted, Term):
            if self._is_about(found, wanted):
                yield bound
        elif isinstance(wanted.spec, Elementwise) and wanted.spec.function in _PRODUCTS:
            yield from self._unify_products(_wanted_product(wanted), self._product(found), bound)
        elif (term := self._opened(found)) and self._is_alike(term, wanted):
            is_sum = isinstance(term.spec, Elementwise) and term.spec.function == "add"
            for order in permutations(term.operands) if is_sum else [term.operands]:
                yield from self._unify_all(wanted.operands, order, bound)

    def _unify_all(
        self, wanted: Sequence[Expression], found: Sequence[Expression], bound: Bindings
    ) -> Iterator[Bindings]:
        if not wanted:
            yield bound
        for further in self._unify(wanted[0], found[0], bound) if wanted else ():
            yield from self._unify_all(wanted[1:], found[1:], further)

    def _unify_products(
        self, wanted: _Product, found: _Product, bound: Bindings
    ) -> Iterator[Bindings]:
        is_alike = len(found.factors) == len(wanted.factors)
        if is_alike and self._is_about(found.coefficient, wanted.coefficient):
            bases, exponents = zip(*wanted.factors, strict=True)
            for order in permutations(found.factors):
                if tuple(exponent for _, exponent in order) == exponents:
                    yield from self._unify_all(bases, [base for base, _ in order], bound)

    def _product(self, item: Expression) -> _Product:
        if item is not self._root:
            return _product_of(item, self._opened)
        self._root_product = self._root_product or _product_of(item, self._opened)
        return self._root_product

    def _opened(self, item: Expression) -> Term | None:
        if not isinstance(item, Value):
            return item if isinstance(item, Term) else None
        if item not in self._terms:
            match = self._rewriter.source(item, Elementwise, Reduce, sole=True)
            self._terms[item] = self._term(match, self._rewriter) if match else None
        return self._terms[item]

    @staticmethod
    def _term(match: Match[Op], rewriter: Rewriter) -> Term:
        """A node, with a number for each constant that is one."""
        spec, facts = match.spec, match.facts
        if isinstance(spec, Reduce):
            return Term(
                Reduce(spec.function, spec.keep_dims), (match.x, _first_of_last_axes(match))
            )
        if isinstance(spec, Clip):
            bounds = spec.parameters or [n for fact in facts[1:] for n in fact.value or [None]]
            return Term(Elementwise("relu6") if tuple(bounds) == (0, 6) else spec, [match.x])

        def operand(place: int) -> Operand | float:
            is_scalar = len(facts) == 2 and facts[place].size == 1
            is_number = is_scalar and spans(facts[1 - place], facts[place])
            array = rewriter.constant(match.operands[place]) if is_number else None
            return match.operands[place] if array is None else float(array.item())

        return Term(spec, [operand(place) for place in range(len(facts))])

    def _is_alike(self, found: Term, wanted: Term) -> bool:
        a, b = found.spec, wanted.spec
        if not (isinstance(a, Elementwise) and isinstance(b, Elementwise)):
            return a == b
        is_same = (a.function, len(found.operands)) == (b.function, len(wanted.operands))
        return is_same and all(map(self._is_about, a.parameters, b.parameters))

    def _is_about(self, found: Expression, wanted: Expression) -> bool:
        if not (isinstance(found, int | float) and isinstance(wanted, int | float)):
            return False
        return isclose(found, wanted, rel_tol=self._precision)


def _product_of(
    item: Expression,
    opened: Callable[[Expression], Term | None],
    exponent: float = 1,
    depth: int = _MAX_DEPTH,
) -> _Product:
    """Nothing is opened under a root: the root of a product is not that of its factors."""
    if isinstance(item, int | float) and item > 0:
        return _Product(item**exponent, [])
    term = opened(item) if depth and abs(exponent) == 1 else None
    if not (powers := term and _powers(term)):
        return _Product(1, [(item, exponent)])
    coefficient, factors = 1.0, []
    for base, power in powers:
        inner = _product_of(base, opened, exponent * power, depth - 1)
        coefficient *= inner.coefficient
        factors += inner.factors
    return _Product(coefficient, factors)


@lru_cache
def _wanted_product(formula: Term) -> _Product:
    return _product_of(formula, lambda item: item if isinstance(item, Term) else None)


def _powers(term: Term) -> list[tuple[Expression, float]] | None:
    """The bases and exponents of which a term is the product, if it is one."""
    match getattr(term.spec, "function", None), term.operands:
        case "mul", [a, b]:
            return [(a, 1), (b, 1)]
        case "div", [a, b]:
            return [(a, 1), (b, -1)]
        case "pow", [x, int() | float() as exponent] if exponent in (2, 3):
            return [(x, 1)] * int(exponent)
        case "square", [x]:
            return [(x, 1)] * 2
        case str(name), [x] if name in _EXPONENTS:
            return [(x, _EXPONENTS[name])]
    return None


def _first_of_last_axes(match: Match[Op]) -> int | None:
    x, axes = match.facts
    if x.rank is None or not axes.ints:
        return None
    are_last = sorted(axes_of(axes.ints, x.rank)) == [*range(x.rank - len(axes.ints), x.rank)]
    return -len(axes.ints) if are_last else None


def tensor_at(bindings: Bindings, placeholder: Placeholder) -> Operand:
    found = bindings[placeholder]
    return found if isinstance(found, Value | np.ndarray) else None
