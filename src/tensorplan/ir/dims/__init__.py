"""The dim algebra. A static dim is a plain int; any other is a canonical formula."""

from tensorplan.ir.dims.compare import (
    at_least,
    broadcast,
    equal,
    is_positive,
    largest_of,
    linear_step,
    maximum,
    minimum,
    negate,
    regardless_of_emptiness,
    symbols_by_name,
    typical,
)
from tensorplan.ir.dims.expr import (
    UNKNOWN,
    Dim,
    Expr,
    bounds,
    ceil_div,
    product,
    substitute,
    symbol,
    symbols,
    total,
)
from tensorplan.ir.dims.names import DimNames, identifier, parse
from tensorplan.ir.dims.series import sum_over

__all__ = [
    "UNKNOWN",
    "Dim",
    "DimNames",
    "Expr",
    "at_least",
    "bounds",
    "broadcast",
    "ceil_div",
    "equal",
    "identifier",
    "is_positive",
    "largest_of",
    "linear_step",
    "maximum",
    "minimum",
    "negate",
    "parse",
    "product",
    "regardless_of_emptiness",
    "substitute",
    "sum_over",
    "symbol",
    "symbols",
    "symbols_by_name",
    "total",
    "typical",
]
