"""Formulas over open dims, as instructions."""

from collections.abc import Callable
from functools import reduce
from typing import Any

from tensorplan.codegen.emitter import Function
from tensorplan.codegen.formulas import floor_div, floor_mod
from tensorplan.codegen.values import BOOL, I64, Val, least, most
from tensorplan.ir import Dim, Expr
from tensorplan.ir.dims import maximum, minimum
from tensorplan.ir.dims.compare import broadcast, is_positive
from tensorplan.ir.dims.expr import Atom, floordiv, mod

_ATOMS: dict[object, Callable[..., Any]] = {
    floordiv: floor_div,
    mod: floor_mod,
    minimum: lambda *parts: reduce(least, parts),
    maximum: lambda *parts: reduce(most, parts),
    broadcast: lambda *parts: reduce(most, parts),
    is_positive: lambda *parts: least(most(parts[0], 0), 1),
}


class DimEmitter:
    """Computes dims in a function, each once, and notes whether any overflows."""

    def __init__(self, fn: Function, symbol_slots: dict[str, int]) -> None:
        self.fn = fn
        self.is_sound = fn.lift(True, BOOL)
        self._slots, self._known = symbol_slots, dict[Dim | Atom, Val]()

    def __call__(self, dim: Dim) -> Val:
        if not isinstance(dim, Expr):
            return self.fn.lift(dim)
        if dim not in self._known:
            terms = (
                [*map(self._atom, atoms), *([] if k == 1 and atoms else [self(k)])]
                for atoms, k in dim.terms
            )
            products = [reduce(lambda a, b: self._checked("smul", a, b), term) for term in terms]
            self._known[dim] = reduce(lambda a, b: self._checked("sadd", a, b), products)
        return self._known[dim]

    def _atom(self, atom: Atom) -> Val:
        if atom not in self._known:
            if atom.function:
                self._known[atom] = self._applied(atom)
            else:
                self._known[atom] = (self.fn.parameters[0] + 8 * self._slots[atom.text]).load(I64)
        return self._known[atom]

    def _applied(self, atom: Atom) -> Val:
        operands, divisor = [*map(self, atom.operands)], atom.operands[-1]
        if atom.is_quotient and isinstance(divisor, int) and divisor.bit_count() == 1:
            return operands[0] >> divisor.bit_length() - 1
        return self.fn.lift(_ATOMS[atom.function](*operands))

    def _checked(self, op: str, a: Val, b: Val) -> Val:
        fn, name = self.fn, f"{{i64, i1}} @llvm.{op}.with.overflow.i64"
        fn.declare(f"{name}(i64, i64)")
        pair = fn.emit(f"call {name}({a}, {b})", I64).text
        self.is_sound &= ~fn.emit(f"extractvalue {{i64, i1}} {pair}, 1", BOOL)
        return fn.emit(f"extractvalue {{i64, i1}} {pair}, 0", I64)
