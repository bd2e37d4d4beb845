"""Whether a model has been quantized."""

from tensorplan.ir import Model
from tensorplan.ops.quantize import Dequantize, DynamicQuantize, Quantize


def is_quantized(model: Model) -> bool:
    """Whether any tensor holds integers that stand for real numbers."""
    return any(
        any(value.quantization for value in graph.values())
        or any(isinstance(n.spec, Quantize | Dequantize | DynamicQuantize) for n in graph.nodes)
        for graph in model.graph.walk()
    )
