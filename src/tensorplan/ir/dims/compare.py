"""Comparisons of dims, which are true, false or undecided (None), and the atoms built on them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce
from math import gcd

from tensorplan.ir.dims.expr import (
    UNKNOWN,
    Atom,
    Dim,
    Expr,
    Monomial,
    applied,
    bounds,
    from_terms,
    memoized,
    product,
    substitute,
    symbol,
    symbols,
    terms_of,
    total,
)
from tensorplan.ir.intervals import BOOLEAN, NATURAL, POSITIVE, Interval

_MAX_PROOF_DEPTH = 4
_MAX_RIVALS = 100
_MAX_RIVALS_PROVEN = 10  # proofs are tried between each pair
_TYPICAL_SIZE = 128
_TRIED_SIZES = (100_003, 0, 61)
_MAX_ATOMS_OPENED = 3  # at each step of a proof


def at_least(a: Dim, b: Dim) -> bool | None:
    if isinstance(a, int) and isinstance(b, int):
        return a >= b
    gap = a - b
    if _never_negative(gap, _MAX_PROOF_DEPTH):
        return True
    return False if _never_negative(-gap - 1, _MAX_PROOF_DEPTH) else None


def equal(a: Dim, b: Dim) -> bool | None:
    gap = a - b
    if isinstance(gap, int):
        return gap == 0
    step = gcd(*(k for monomial, k in gap.terms if monomial))
    is_off_grid = any(k % step for monomial, k in gap.terms if not monomial)  # as 2*n - 1 is
    return False if is_off_grid or at_least(gap, 1) or at_least(-1, gap) else None


def maximum(*dims: Dim) -> Dim:
    return _extreme(dims, maximum, Interval.maximum, at_least)


def minimum(*dims: Dim) -> Dim:
    return _extreme(dims, minimum, Interval.minimum, lambda a, b: at_least(b, a))


def broadcast(*dims: Dim) -> Dim:
    """The size that dims broadcast to: the largest, unless a 0 meets a 1."""
    if UNKNOWN in dims:
        return UNKNOWN
    parts = [part for part in dict.fromkeys(_flattened(dims, broadcast)) if part != 1]
    if not parts[1:] or any(isinstance(part, int) for part in parts):
        return next((part for part in parts if isinstance(part, int)), parts[0] if parts else 1)
    never_0_and_1 = len(parts) == 2 and equal(total(parts), 1) is False
    if never_0_and_1 or all(at_least(part, 1) for part in parts):
        return maximum(*parts)
    parts.sort(key=str)
    listed = ", ".join(map(str, parts))
    return applied(f"(max({listed})*min(1, {listed}))", broadcast, _broadcast_bounds, *parts)


def _broadcast_bounds(*parts: Interval) -> Interval:
    return Interval(0, max(part.hi for part in parts))


def _flattened(dims: Iterable[Dim], function: Callable[..., Dim]) -> Iterator[Dim]:
    """The operands of an associative function, with those of its nested calls in their place."""
    for dim in dims:
        atom = dim.atom if isinstance(dim, Expr) else None
        yield from atom.operands if atom and atom.function is function else (dim,)


def is_positive(dim: Dim) -> Dim:
    """1 where `dim > 0`, else 0. Conditions are formulas too, so a loop's can be solved."""
    if dim is UNKNOWN:
        return UNKNOWN
    if (decided := at_least(dim, 1)) is not None:
        return int(decided)
    if bounds(dim) == BOOLEAN:
        return dim
    return applied(f"min(1, max(0, {dim}))", is_positive, _positive_bounds, dim)


def negate(condition: Dim) -> Dim:
    if isinstance(condition, Expr) and condition.atom and condition.atom.function is is_positive:
        return is_positive(1 - condition.atom.operands[0])
    return 1 - condition


def linear_step(condition: Dim, index: str) -> list[tuple[Dim, int]] | None:
    """Pairs (n, k) such that `condition` holds exactly while every `n - k*index > 0`."""
    match terms_of(condition):
        case ((monomial, 1),) if all(atom.function is is_positive for atom in monomial):
            pairs = []
            for atom in monomial:
                margin = atom.operands[0]
                start = substitute(margin, {index: 0})
                step = start - substitute(margin, {index: 1})
                if not isinstance(step, int) or margin != start - step * symbol(index, NATURAL):
                    return None
                pairs.append((start, step))
            return pairs
    return None


def regardless_of_emptiness(test: Callable[[Dim], Dim], dim: Dim) -> Dim:
    """`test(dim)` without the usual assumption that an input's dims are at least 1.

    A graph's own comparisons go through this, so `past > 0` never picks a branch by assumption.
    """
    assumed = {atom.text for atom in _symbol_atoms(dim) if atom.bounds == POSITIVE}
    return test(substitute(dim, {name: symbol(name, NATURAL) for name in assumed}))


def symbols_by_name(dims: Iterable[Dim]) -> dict[str, Dim]:
    """Substituting these brings back what `regardless_of_emptiness` has dropped."""
    atoms = {atom for dim in dims for atom in _symbol_atoms(dim)}
    ordered = sorted(atoms, key=lambda atom: atom.bounds.lo)
    return {atom.text: symbol(atom.text, atom.bounds) for atom in ordered}


def _symbol_atoms(dim: Dim) -> Iterator[Atom]:
    for monomial, _ in terms_of(dim):
        for atom in monomial:
            if not atom.operands:
                yield atom
            for operand in atom.operands:
                yield from _symbol_atoms(operand)


def _positive_bounds(of: Interval) -> Interval:
    return Interval(int(of.lo > 0), int(of.hi > 0))


def _extreme(
    dims: tuple[Dim, ...],
    function: Callable[..., Dim],
    of_two_bounds: Callable[[Interval, Interval], Interval],
    beats: Callable[[Dim, Dim], bool | None],
) -> Dim:
    if UNKNOWN in dims:
        return UNKNOWN
    kept: list[Dim] = []
    for candidate in dict.fromkeys(_flattened(dims, function)):
        if len(kept) > _MAX_RIVALS_PROVEN:
            kept.append(candidate)
        elif not any(beats(rival, candidate) for rival in kept):
            kept = [rival for rival in kept if not beats(candidate, rival)] + [candidate]
    if len(kept) == 1:
        return kept[0]
    kept.sort(key=str)
    text = f"{function.__name__[:3]}({', '.join(map(str, kept))})"
    return applied(text, function, lambda *parts: reduce(of_two_bounds, parts), *kept)


@memoized
def _never_negative(dim: Dim, depth: int) -> bool:
    """A sound but incomplete proof that `dim >= 0`."""
    if bounds(dim).lo >= 0:
        return True
    if not isinstance(dim, Expr) or dim is UNKNOWN or bounds(dim).hi < 0:
        return False
    if any(isinstance(n := _value_at(dim, size), int) and n < 0 for size in _TRIED_SIZES):
        return False  # a counterexample costs far less than the search for a proof
    if _shifted_to_zero(dim).lo >= 0:
        return True
    if not depth:
        return False
    openable = [(m, k, atom) for m, k in dim.terms for atom in m if atom.operands]
    return any(
        all(_never_negative(case, depth - 1) for case in cases)
        for monomial, k, atom in openable[:_MAX_ATOMS_OPENED]
        for cases in _sufficient_cases(dim, monomial, k, atom)
    )


@memoized
def _value_at(dim: Dim, size: int) -> Dim:
    """With each symbol as near to `size` as its bounds allow."""

    def value(atom: Atom) -> Dim:
        if atom.function:
            return atom.function(*(_value_at(operand, size) for operand in atom.operands))
        return int(min(max(size, atom.bounds.lo), atom.bounds.hi))

    terms = (k * product(map(value, monomial)) for monomial, k in terms_of(dim))
    return UNKNOWN if dim is UNKNOWN else total(terms)


def _shifted_to_zero(expr: Expr) -> Interval:
    """Bounds after counting each atom from its least value, which shows that a*b >= b."""

    def shifted(atom: Atom) -> Dim:
        least = atom.bounds.lo
        if not isinstance(least, int):
            return from_terms([((atom,), 1)])
        return symbol(f"{atom.text} from {least}", Interval(0, atom.bounds.hi - least)) + least

    return bounds(total(k * product(map(shifted, monomial)) for monomial, k in expr.terms))


def _sufficient_cases(
    expr: Expr, monomial: tuple[Atom, ...], k: int, atom: Atom
) -> Iterator[list[Dim]]:
    """Lists of simpler formulas. If all in one list are never negative, neither is `expr`."""
    position = monomial.index(atom)
    weight = from_terms([(monomial[:position] + monomial[position + 1 :], k)])
    rest = expr - from_terms([(monomial, k)])
    rising, falling = bounds(weight).lo >= 0, bounds(weight).hi <= 0
    if atom.function in (minimum, maximum):
        cases = [rest + weight * operand for operand in atom.operands]
        if rising if atom.function is maximum else falling:
            yield from ([case] for case in cases)
        else:
            yield cases
    elif atom.is_quotient and (rising or falling):
        numerator, divisor = atom.operands
        if isinstance(divisor, int):
            extreme = numerator - divisor + 1 if rising else numerator
            yield [divisor * rest + weight * extreme + divisor - 1]


def largest_of(dims: Iterable[Dim]) -> Dim:
    """`maximum` for many dims. Most are ruled out by their coefficients, without a proof."""
    distinct = dict.fromkeys(dims)
    if UNKNOWN in distinct:
        return UNKNOWN
    kept: dict[Dim, dict[Monomial, int]] = {}
    for dim in distinct:
        terms = dict(terms_of(dim))
        if not any(_covers(rival, terms) for rival in kept.values()):
            kept = {d: rival for d, rival in kept.items() if not _covers(terms, rival)}
            kept[dim] = terms
            if len(kept) > _MAX_RIVALS:
                return UNKNOWN
    if len(kept) > _MAX_RIVALS_PROVEN:
        return _extreme(tuple(kept), maximum, Interval.maximum, lambda a, b: None)
    return maximum(*kept)


@memoized
def typical(dim: Dim) -> int:
    """A stand-in by which to rank formulas. It is never a figure to report."""
    size = substitute(dim, dict.fromkeys(symbols(dim), _TYPICAL_SIZE))
    return size if isinstance(size, int) else 0


def _covers(a: Mapping[Monomial, int], b: Mapping[Monomial, int]) -> bool:
    gaps = ((monomial, a.get(monomial, 0) - b.get(monomial, 0)) for monomial in {*a, *b})
    return all(
        gap == 0 or (gap > 0 and all(atom.bounds.lo >= 0 for atom in monomial))
        for monomial, gap in gaps
    )
