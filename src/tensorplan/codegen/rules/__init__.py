"""What each family of ops computes, in terms of lazy tensors and steps."""

from tensorplan.codegen.rules import (
    einsum,
    elementwise,
    images,
    lookups,
    movement,
    products,
    quantized,
    recurrent,
    reductions,
    resizing,
    transformers,
)
from tensorplan.codegen.rules.registry import RULES, Operation

__all__ = [
    "RULES",
    "Operation",
    "einsum",
    "elementwise",
    "images",
    "lookups",
    "movement",
    "products",
    "quantized",
    "recurrent",
    "reductions",
    "resizing",
    "transformers",
]
