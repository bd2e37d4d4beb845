"""Graph rewrites: rules that say what may replace a node, and the driver that applies them."""

from tensorplan.rewrite.driver import RewriteStep, Rewritten, rewrite
from tensorplan.rewrite.rewriter import Match, Rewriter
from tensorplan.rewrite.rule import Phase, Replacement, Rule, rule

__all__ = [
    "Match",
    "Phase",
    "Replacement",
    "RewriteStep",
    "Rewriter",
    "Rewritten",
    "Rule",
    "rewrite",
    "rule",
]
