"""For each family, how to compute it with the ops that TFLite Micro and Vela have kernels for."""

from tensorplan.conversion.rules import (
    attention,
    elementwise,
    lookups,
    movement,
    products,
    reductions,
    resizing,
    windows,
)
from tensorplan.conversion.rules.registry import RULES, Operation

__all__ = [
    "RULES",
    "Operation",
    "attention",
    "elementwise",
    "lookups",
    "movement",
    "products",
    "reductions",
    "resizing",
    "windows",
]
