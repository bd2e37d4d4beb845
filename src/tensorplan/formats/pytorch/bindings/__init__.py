"""ATen's ops, and the arithmetic on sizes between them, as specs of the shared families."""

from tensorplan.formats.pytorch.bindings import elementwise, layers, tensors
from tensorplan.formats.pytorch.bindings.registry import BINDINGS

__all__ = ["BINDINGS", "elementwise", "layers", "tensors"]
