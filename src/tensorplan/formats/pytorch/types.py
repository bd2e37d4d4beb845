"""The types that a program stores: element types by number, and sizes as SymPy prints them."""

import ast
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from tensorplan.ir import UNKNOWN, Array, Data, Dim, DType, Fact, MissingDataError
from tensorplan.ir.dims import (
    ceil_div,
    maximum,
    minimum,
    parse,
    product,
    substitute,
    symbols,
    total,
)
from tensorplan.ir.dims.expr import floordiv, memoized, mod
from tensorplan.limits import MAX_FORMULA_CHARS

Json: TypeAlias = dict[str, Any]

# ScalarType in torch/_export/serde/schema.py
_DTYPES = {
    1: DType.UINT8,
    2: DType.INT8,
    3: DType.INT16,
    4: DType.INT32,
    5: DType.INT64,
    6: DType.FLOAT16,
    7: DType.FLOAT32,
    8: DType.FLOAT64,
    10: DType.COMPLEX64,
    11: DType.COMPLEX128,
    12: DType.BOOL,
    13: DType.BFLOAT16,
    28: DType.UINT16,
    29: DType.FLOAT8_E4M3FN,
    30: DType.FLOAT8_E5M2,
    31: DType.FLOAT8_E4M3FNUZ,
    32: DType.FLOAT8_E5M2FNUZ,
    33: DType.FLOAT8_E8M0FNU,
    34: DType.UINT32,
    35: DType.UINT64,
}
_FUNCTIONS: dict[str, Callable[..., Dim]] = {
    "Integer": int,
    "Add": lambda *terms: total(terms),
    "Mul": lambda *factors: product(factors),
    "Max": maximum,
    "Min": minimum,
    "CeilDiv": ceil_div,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), mod),
}
_MAX_POWER = 8


class Weight(Data):
    """A parameter, buffer or constant. No size depends on its elements, so they are not read."""

    __slots__ = ("_is_learned", "name")

    def __init__(self, name: str, fact: Fact, *, is_learned: bool) -> None:
        super().__init__(fact.dtype, fact.static_shape)
        self.name, self._is_learned = name, is_learned  # the name is that in the state dict

    @property
    def is_at_hand(self) -> bool:
        return False

    @property
    def is_weight(self) -> bool:
        return self._is_learned

    def array(self) -> Array:
        raise MissingDataError(f"the elements of '{self.name}' are not read from PyTorch")


def dtype_of(code: int) -> DType:
    return _DTYPES.get(code, DType.UNKNOWN)


def tensor_fact(meta: Json, names: Mapping[str, Dim]) -> Fact:
    """`names` stand for the inputs' symbols. A size with any other symbol depends on data."""

    def named(dim: Dim) -> Dim:
        return substitute(dim, names) if symbols(dim) <= names.keys() else UNKNOWN

    return Fact(dtype_of(meta["dtype"]), tuple(named(size_of(size)) for size in meta["sizes"]))


def size_of(size: Json) -> Dim:
    return int(size["as_int"]) if "as_int" in size else _parsed(size["as_expr"]["expr_str"])


@memoized
def _parsed(text: str) -> Dim:
    """Nothing is ever evaluated as code."""
    if len(text) > MAX_FORMULA_CHARS:
        return UNKNOWN
    if "Symbol(" not in text:  # as early releases wrote it
        return UNKNOWN if "(" in text else parse(text)
    return _formula(ast.parse(text, mode="eval").body)


def _formula(tree: ast.expr) -> Dim:
    match tree:
        case ast.Constant(value=int(number)):
            return number
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_formula(operand)
        case ast.Call(func=ast.Name(id="Symbol"), args=[ast.Constant(value=str(name))]):
            return parse(name)
        case ast.Call(func=ast.Name(id="Pow" | "PowByNatural"), args=[base, exponent]):
            if isinstance(power := _formula(exponent), int) and 0 <= power <= _MAX_POWER:
                return product([_formula(base)] * power)
        case ast.Call(func=ast.Name(id=name), args=arguments) if name in _FUNCTIONS:
            return _FUNCTIONS[name](*map(_formula, arguments))
    return UNKNOWN
