"""Whether a model has been quantized."""

from tensorplan.ir import DType, Model, Node
from tensorplan.ops.conv import Convolution
from tensorplan.ops.matmul import MatMul, PackedMatMul
from tensorplan.ops.quantize import Dequantize, DynamicQuantize, Quantize


def is_quantized(model: Model) -> bool:
    """Whether any tensor holds integers that stand for real numbers."""
    return any(
        any(value.quantization for value in graph.values()) or any(map(_uses_codes, graph.nodes))
        for graph in model.graph.walk()
    )


def _uses_codes(node: Node) -> bool:
    if isinstance(node.spec, Convolution | MatMul):
        return any(v and v.data and v.data.dtype in (DType.INT8, DType.UINT8) for v in node.inputs)
    return isinstance(node.spec, Quantize | Dequantize | DynamicQuantize | PackedMatMul)
