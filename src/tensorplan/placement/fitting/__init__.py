"""Rewrites that change more than one node so that a delegate takes them, for `--rewrite-to-fit`.

Each applies only where the delegate refuses a node, and where its table takes the result.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from tensorplan.ir import Op
from tensorplan.ops.elementwise import Cast
from tensorplan.ops.quantize import Dequantize, Quantize
from tensorplan.placement.fitting import indices, quantized, ranks
from tensorplan.placement.fitting.goal import FitGoal
from tensorplan.rewrite import Match, Replacement, Rewriter, Rule
from tensorplan.rewrite.rule import Rounding


class _Entry(NamedTuple):
    root: type[Op]
    apply: Callable[[FitGoal, Rewriter, Match[Any]], Replacement]
    phrase: str  # for reports, with a count and the root's op
    rounding: Rounding = Rounding.SAME


RULES = {
    "lower-ranks": _Entry(
        Op, ranks.on_fewer_axes, "{count} {op} put on fewer axes", Rounding.OF_RUNS
    ),
    "cast-first": _Entry(Cast, indices.cast_first, "{count} {op} moved ahead of refused reshapes"),
    "narrow-indices": _Entry(Op, indices.in_int32, "{count} {op} narrowed from int64 to int32"),
    "stay-in-int8": _Entry(
        Quantize,
        quantized.on_integers,
        "{count} float ops between int8 tensors made an int8 MUL",
        Rounding.OF_RUNS,
    ),
    "wrap-in-qdq": _Entry(
        Dequantize, quantized.as_qdq_group, "{count} integer lookups or reshapes put in QDQ groups"
    ),
}


def fitting_rule(name: str, goal: FitGoal) -> Rule:
    root, apply, _, rounding = RULES[name]
    return Rule(name, "", (root,), partial(apply, goal), reads_spec=False, rounding=rounding)
