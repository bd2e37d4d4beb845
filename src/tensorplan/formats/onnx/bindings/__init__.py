"""ONNX's ops as family specs. Attribute defaults are those of the operator specifications."""

from tensorplan.formats.onnx.bindings import (
    control,
    elementwise,
    layers,
    microsoft,
    ml,
    retired,
    tensors,
)
from tensorplan.formats.onnx.bindings.registry import BY_DOMAIN

__all__ = ["BY_DOMAIN", "control", "elementwise", "layers", "microsoft", "ml", "retired", "tensors"]
