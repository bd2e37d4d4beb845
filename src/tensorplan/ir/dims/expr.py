"""Canonical integer polynomials over symbols and a few non-linear atoms.

Formulas are interned, so `==` and `hash` cost no more than an int's. `==` asks whether two dims
are the same formula. Whether they are the same *size* is `compare.equal`, which may be undecided.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby
from math import gcd, prod
from typing import TypeAlias
from weakref import WeakValueDictionary

from tensorplan.ir.intervals import ANY, BOOLEAN, POSITIVE, Interval
from tensorplan.limits import MAX_FORMULA_CHARS

_MAX_DEGREE = 32
_MAX_ADDED_IN_TURN = 4
_MAX_PRODUCT_TERMS = 4096

memoized = lru_cache(maxsize=1 << 14)


@dataclass(frozen=True, eq=False)
class Atom:
    """A factor that polynomials cannot open: a symbol, or `function(*operands)`."""

    text: str
    bounds: Interval
    symbols: frozenset[str]
    operands: tuple[Dim, ...] = ()
    function: Callable[..., Dim] | None = None
    function_of_bounds: Callable[..., Interval] | None = None

    @property
    def is_quotient(self) -> bool:
        return self.function is floordiv


Monomial: TypeAlias = tuple[Atom, ...]  # sorted; a power is a repeat
Terms: TypeAlias = Iterable[tuple[Monomial, int]]


class Expr:
    """A dim that is not static. `str` gives a Python expression over its symbols."""

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        self.terms = terms

    def __add__(self, other: Dim) -> Dim:
        return _add(self, other)

    def __sub__(self, other: Dim) -> Dim:
        return _add(self, -other)

    def __rsub__(self, other: Dim) -> Dim:
        return _add(other, -self)

    def __neg__(self) -> Dim:
        return _multiply(self, -1)

    def __mul__(self, other: Dim) -> Dim:
        return _multiply(self, other)

    def __pow__(self, exponent: int) -> Dim:
        return product([self] * exponent) if 0 <= exponent <= _MAX_DEGREE else UNKNOWN

    def __floordiv__(self, other: Dim) -> Dim:
        return floordiv(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return mod(self, other)

    def __rmod__(self, other: Dim) -> Dim:
        return mod(other, self)

    __radd__ = __add__
    __rmul__ = __mul__

    def __deepcopy__(self, memo: object) -> Expr:
        return self

    def __reduce__(self) -> tuple[Callable[..., Dim], tuple[object, ...]]:
        """Formulas are interned, so one is pickled as the steps that build it."""
        return _rebuilt, ([([*map(_recipe, monomial)], k) for monomial, k in self.terms],)

    def __repr__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        added_first = sorted(self.terms, key=lambda term: term[1] < 0)
        signed = [f"{'-' if k < 0 else '+'} {_term_text(m, abs(k))}" for m, k in added_first]
        text = " ".join(signed) or "+ ?"
        return text[2:] if text[0] == "+" else "-" + text[2:]

    @cached_property
    def symbols(self) -> frozenset[str]:
        return frozenset().union(*(atom.symbols for m, _ in self.terms for atom in m))

    @cached_property
    def bounds(self) -> Interval:
        return _bounds(self, lambda atom: atom.bounds)

    @property
    def atom(self) -> Atom | None:
        """The atom that this formula consists of, if it is just one."""
        match self.terms:
            case (((atom,), 1),):
                return atom
        return None


Dim: TypeAlias = int | Expr

UNKNOWN = Expr(())
"""A dim that nothing is known of. Like NaN it absorbs arithmetic, so rules need no special case."""

_atoms: WeakValueDictionary[object, Atom] = WeakValueDictionary()
_formulas: WeakValueDictionary[object, Expr] = WeakValueDictionary()


def symbol(name: str, within: Interval = POSITIVE) -> Dim:
    atom = _atoms.setdefault((name, within), Atom(name, within, frozenset([name])))
    return from_terms([((atom,), 1)])


def applied(
    text: str,
    function: Callable[..., Dim],
    function_of_bounds: Callable[..., Interval],
    *operands: Dim,
) -> Dim:
    """`function(*operands)` as an atom, for when it simplifies no further."""
    if len(text) > MAX_FORMULA_CHARS:
        return UNKNOWN
    within = function_of_bounds(*map(bounds, operands))
    if isinstance(within.lo, int) and within.lo == within.hi:
        return within.lo
    names = frozenset().union(*map(symbols, operands))
    atom = Atom(text, within, names, operands, function, function_of_bounds)
    return from_terms([((_atoms.setdefault((function, operands), atom),), 1)])


_Recipe: TypeAlias = tuple[Callable[..., Dim], tuple[object, ...]]


def _recipe(atom: Atom) -> _Recipe:
    return (atom.function, atom.operands) if atom.function else (symbol, (atom.text, atom.bounds))


def _rebuilt(terms: list[tuple[list[_Recipe], int]]) -> Dim:
    products = (k * product(make(*parts) for make, parts in factors) for factors, k in terms)
    return total(products) if terms else UNKNOWN


def terms_of(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    return dim.terms if isinstance(dim, Expr) else (((), dim),) if dim else ()


def from_terms(terms: Terms) -> Dim:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    kept = [term for term in sums.items() if term[1]]
    if not any(monomial for monomial, _ in kept):
        return sums.get((), 0)
    canonical = tuple(sorted(kept, key=lambda term: (-len(term[0]), [*map(_order, term[0])])))
    return _formulas.setdefault(canonical, Expr(canonical))


def symbols(dim: Dim) -> frozenset[str]:
    return dim.symbols if isinstance(dim, Expr) else frozenset()


def least_sizes(dim: Dim) -> dict[str, float]:
    """For each symbol, the least size for which the formula was worked out."""
    found: dict[str, float] = {}
    for atom in (atom for monomial, _ in terms_of(dim) for atom in monomial):
        for operand in atom.operands:
            found |= least_sizes(operand)
        if not atom.function:
            found[atom.text] = atom.bounds.lo
    return found


def product(dims: Iterable[Dim]) -> Dim:
    return prod(dims)


def total(dims: Iterable[Dim]) -> Dim:
    """The sum, in time linear in the number of terms."""
    number, formulas = 0, list[Dim]()
    for dim in dims:
        if isinstance(dim, int):
            number += dim
        else:
            formulas.append(dim)
    if len(formulas) <= _MAX_ADDED_IN_TURN:  # each such sum is remembered
        return sum(formulas, number)
    counts = Counter([number, *formulas])
    if UNKNOWN in counts:
        return UNKNOWN
    return from_terms((m, k * count) for dim, count in counts.items() for m, k in terms_of(dim))


def ceil_div(a: Dim, b: Dim) -> Dim:
    """`a / b` rounded up, for a positive `b`."""
    return (a + b - 1) // b


def bounds(dim: Dim, ranges: Mapping[str, Interval] | None = None) -> Interval:
    """What `dim` can be, with its symbols narrowed to `ranges`."""
    if not isinstance(dim, Expr):
        return Interval(dim, dim)
    if not ranges:
        return dim.bounds

    def narrowed(atom: Atom) -> Interval:
        if atom.function_of_bounds:
            return atom.function_of_bounds(*(bounds(part, ranges) for part in atom.operands))
        return ranges.get(atom.text, ANY) & atom.bounds

    return _bounds(dim, narrowed)


def substitute(dim: Dim, values: Mapping[str, Dim]) -> Dim:
    """`dim` with the named symbols replaced, and simplified again."""
    if not isinstance(dim, Expr) or not any(name in values for name in dim.symbols):
        return dim

    def replaced(atom: Atom) -> Dim:
        if atom.function:
            return atom.function(*(substitute(operand, values) for operand in atom.operands))
        return values[atom.text] if atom.text in values else from_terms([((atom,), 1)])

    return total(k * product(map(replaced, monomial)) for monomial, k in dim.terms)


@memoized
def floordiv(a: Dim, b: Dim) -> Dim:
    if a is UNKNOWN or b is UNKNOWN or b == 0:
        return UNKNOWN
    if isinstance(b, int):
        if isinstance(a, int):
            return a // b
        return _floordiv_by_constant(a, b) if b > 0 else floordiv(-a, -b)
    if (quotient := _exact_quotient(a, b)) is not None:
        return quotient
    a, b = _lowest_terms(a, b)
    return floordiv(a, b) if isinstance(b, int) else _quotient_atom(a, b)


@memoized
def mod(a: Dim, b: Dim) -> Dim:
    if a is UNKNOWN or b is UNKNOWN or b == 0:
        return UNKNOWN
    if isinstance(b, int):
        if isinstance(a, int):
            return a % b
        if b < 0:
            return -mod(-a, -b)
        a = from_terms((monomial, k % b) for monomial, k in a.terms)
    quotient = floordiv(a, b)
    if isinstance(quotient, int) or quotient * b == a:
        return a - quotient * b
    return applied(f"({_grouped(a)} % {_grouped(b)})", mod, Interval.__mod__, a, b)


@memoized
def _add(a: Dim, b: Dim) -> Dim:
    if a is UNKNOWN or b is UNKNOWN:
        return UNKNOWN
    return from_terms(terms_of(a) + terms_of(b))


@memoized
def _multiply(a: Expr, b: Dim) -> Dim:
    if b == 0:
        return 0
    if a is UNKNOWN or b is UNKNOWN or len(a.terms) * len(terms_of(b)) > _MAX_PRODUCT_TERMS:
        return UNKNOWN
    terms = [(_monomial(m + n), j * k) for m, j in a.terms for n, k in terms_of(b)]
    return UNKNOWN if any(len(m) > _MAX_DEGREE for m, _ in terms) else from_terms(terms)


def _order(atom: Atom) -> tuple[bool, str, float, float]:
    return bool(atom.operands), atom.text, atom.bounds.lo, atom.bounds.hi


def _monomial(atoms: Iterable[Atom]) -> Monomial:
    kept: list[Atom] = []
    for atom in sorted(atoms, key=_order):
        if not (kept and kept[-1] is atom and atom.bounds == BOOLEAN):  # x*x is x for 0 and 1
            kept.append(atom)
    return tuple(kept)


def _floordiv_by_constant(a: Expr, b: int) -> Dim:
    whole = from_terms((monomial, k // b) for monomial, k in a.terms)
    rest = from_terms((monomial, k % b) for monomial, k in a.terms)
    if not isinstance(rest, Expr):
        return whole
    common = gcd(b, *(k for monomial, k in rest.terms if monomial))
    rest, b = from_terms((monomial, k // common) for monomial, k in rest.terms), b // common
    for term in terms_of(rest):
        match term:
            case ((Atom(operands=(inner, int(c))) as atom,), 1) if atom.is_quotient:
                # (x//c + y)//b is (x + c*y)//(b*c)
                return whole + floordiv(inner + c * (rest - from_terms([term])), b * c)
    return whole + _quotient_atom(rest, b)


def _quotient_atom(a: Dim, b: Dim) -> Dim:
    return applied(f"({_grouped(a)}//{_grouped(b)})", floordiv, Interval.__floordiv__, a, b)


def _exact_quotient(a: Dim, b: Expr) -> Dim | None:
    """Long division: the polynomial `q` with `a == q*b`, if there is one."""
    divisor, scale = b.terms[0]
    quotient: Dim = 0
    for _ in range(_MAX_PRODUCT_TERMS):
        if not terms_of(a):
            return quotient if a == 0 else None
        leading, k = terms_of(a)[0]
        if k % scale or not Counter(divisor) <= Counter(leading):
            return None
        step = from_terms([(_without(leading, Counter(divisor)), k // scale)])
        quotient, a = quotient + step, a - step * b
    return None


def _lowest_terms(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    terms = terms_of(a) + terms_of(b)
    scale, shared = gcd(*(k for _, k in terms)), Counter(terms[0][0])
    for monomial, _ in terms:
        shared &= Counter(monomial)
    a, b = (from_terms((_without(m, shared), k // scale) for m, k in terms_of(d)) for d in (a, b))
    return a, b


def _without(monomial: Monomial, factors: Counter[Atom]) -> Monomial:
    return tuple((Counter(monomial) - factors).elements())


def _bounds(expr: Expr, of_atom: Callable[[Atom], Interval]) -> Interval:
    if expr is UNKNOWN:
        return ANY
    result = Interval(0, 0)
    for monomial, k in expr.terms:
        term = Interval(k, k)
        for atom in monomial:
            term *= of_atom(atom)
        result += term
    return result


def _term_text(monomial: Monomial, coefficient: int) -> str:
    factors = [str(coefficient)] if coefficient != 1 or not monomial else []
    for atom, repeats in groupby(monomial):
        power = len(list(repeats))
        factors.append(atom.text if power == 1 else f"{atom.text}**{power}")
    return "*".join(factors)


def _grouped(dim: Dim) -> str:
    return str(dim) if not isinstance(dim, Expr) or dim.atom else f"({dim})"
