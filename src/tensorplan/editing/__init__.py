"""Changing a graph. Rewrites, lowering, decompositions and calibration's probes all do it here."""

from tensorplan.editing.builder import MatchFailure, NodeBuilder
from tensorplan.editing.editor import Editor

__all__ = ["Editor", "MatchFailure", "NodeBuilder"]
