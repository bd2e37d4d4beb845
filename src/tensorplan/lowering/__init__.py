"""A model as a target runs it: constants folded, calls inlined, and ops fused into kernels."""

from tensorplan.lowering.graph import Kernel, Lowered, Site, Tensor
from tensorplan.lowering.lower import Lowering, lower
from tensorplan.lowering.rules import LoweringRules

__all__ = ["Kernel", "Lowered", "Lowering", "LoweringRules", "Site", "Tensor", "lower"]
